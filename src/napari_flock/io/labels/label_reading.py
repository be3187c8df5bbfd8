"""Reading labels as whole numbers, with the names and colours of their classes, on their own grid or an image's."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.filenames import StrPath
from napari_flock.io.formats.opening import open_file
from napari_flock.io.image.channels import with_axes, without_axes
from napari_flock.io.image.grids import mismatch, size_text
from napari_flock.io.image.lazy import Derived, Window, reading, rearranged, repeated
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.labels.headers import stated_classes
from napari_flock.io.labels.lookup_tables import ClassKey, own_tables, read_lookup, shared_tables
from napari_flock.io.masks.mask_reading import POLYGON_SUFFIXES, mask_files
from napari_flock.io.masks.warping import Warped, grid_shape, locator, placed
from napari_flock.io.reading import EAGER_BYTES

BEYOND, GAP, COVERED = range(3)
# Whole numbers up to 25 that a program has stored in 8 bits with a scale factor come back within this.
_MOST_DRIFT = 0.05
_NAMED_AS_LABELS = re.compile(r"(?i)(?:^|[_.\- +])(?:[ad]?seg|segmentation|labels?|classes|masks?)$")
_NO_CLASS = re.compile(r"(?i)background|bg|unknown|unclassified|unlabell?ed|undefined|no.?data|none|clear label|0")


@dataclass(frozen=True, eq=False)
class LabelImage:
    """Labels with what is known about them. NumPy takes it as the array.

    Attributes
    ----------
    record : ImageRecord
        The labels on their grid, with no channel axis. Its ``levels`` are the file's overviews, if it is lazy.
    names, colors : dict of int to str
        The name, and the colour as ``"#rrggbb"``, of each class for which the source gives one.
    notes : tuple of str
        What reading decided or left out, in plain sentences for the person.
    found_by : str, optional
        What gave the classes their numbers, if no person did: the model that found them, or the alphabet.
    coverage : array-like, optional
        What each 0 of a raster stands for: `BEYOND` its edge, a `GAP` in its data, or `COVERED` by no class.
    is_drawn : bool
        Whether they are shapes, which say nothing of the pixels between them.
    """

    record: ImageRecord
    names: dict[int, str]
    colors: dict[int, str]
    notes: tuple[str, ...] = ()
    found_by: str | None = None
    coverage: Any = None
    is_drawn: bool = False

    @property
    def data(self) -> Any:
        """Unsigned whole numbers, 0 where there is no class: a NumPy array, or a lazy one that is sliced like it."""
        return self.record.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype) if copy else np.asarray(self.data, dtype)


def read_labels(
    path: StrPath,
    like: ImageRecord | None = None,
    *,
    field: str | None = None,
    layer: str | None = None,
    names: Mapping[int, str] | None = None,
    axes: str | None = None,
    lazy: bool | None = None,
) -> LabelImage:
    """Open a label file, or shapes that have a class, with the names and colours of the classes.

    Parameters
    ----------
    path : path
        A raster or volume of whole numbers, or a GeoPackage, Shapefile, GeoJSON, FlatGeobuf or KML file.
    like : ImageRecord, optional
        The image on whose grid the labels are wanted, from any map or scanner grid that touches it. Shapes need it.
    field, layer : str, optional
        For shapes: the field of classes, if it has no usual name, and the layer, if the file has several.
    names : dict of int to str, optional
        For shapes whose classes are text: classes that have a number already. Others follow in alphabetical order.
    axes : str, optional
        A letter of TZYX for each axis of a raster, in place of those that the file gives.
    lazy : bool, optional
        Whether labels are read only as they are needed. By default they are, above 256 MB.

    Returns
    -------
    LabelImage
    """
    path, notes = Path(path), list[str]()
    files = [file.absolute() for file in mask_files(path.absolute(), None)]
    if path.suffix.lower() in POLYGON_SUFFIXES:
        from napari_flock.io.labels.shapes import burnt_classes

        if like is None:
            raise InputError(f"{path} holds shapes, which have no pixels. Give the image that they belong to.")
        burnt, key = burnt_classes(path, like, field, layer, names or {}, notes)
        record, coverage = ImageRecord(burnt, like.pixel_axes, geometry=like.geometry, path=path), None
        if math.prod(like.shape[:-2]) > 1:
            notes.append(f"The shapes of {path.name} go through every slice and frame.")
    elif path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".zip"):
        raise InputError(f"{path} cannot be read as labels. Save points or polygons as {', '.join(POLYGON_SUFFIXES)}.")
    else:
        stored = open_file(path, None, indexed=True)
        key = _key(path, notes)
        stored = _without_channels(stored, like, axes, is_named=bool(key.names))
        record, coverage = whole_numbers(stored), coverage_of(stored, like)
        record = record if like is None else on_grid_of(like, record, notes)
        if not _NO_CLASS.fullmatch(key.names.get(0, "0")):
            notes.append(f"{path.name} calls 0 “{key.names[0]}”. Here 0 is no class; renumber it to use it.")
    if like is not None:
        like.sources.extend(set(files) - set(like.sources))
    if not (lazy or (lazy is None and record.data.nbytes > EAGER_BYTES)):
        with reading(path):
            data = np.asarray(record.data)
        record = replace(record, data=data.astype(np.min_scalar_type(data.max()), copy=False), levels=())
    named, colors = ({code: part[code] for code in sorted(part) if code > 0} for part in (key.names, key.colors))
    record = replace(record, sources=files, notes=())
    return LabelImage(record, named, colors, tuple(notes), key.found_by, coverage, is_drawn=coverage is None)


def is_label_file(path: StrPath) -> bool:
    """Tell whether a raster or volume holds labels: by its header, a lookup table of its name, or its own name.

    A file that cannot be read does not.
    """
    path = Path(path)
    with suppress(InputError, OSError):
        if not (filenames.suffix(path) or filenames.is_zarr(path)):
            return False
        if stated_classes(path)[1]:
            return True
        if _NAMED_AS_LABELS.search(filenames.stem(path)) or any(read_lookup(each).names for each in own_tables(path)):
            return filenames.is_nifti(path) or not open_file(path, None, indexed=True).axes.endswith("C")
    return False


def _key(path: Path, notes: list[str]) -> ClassKey:
    """Return the classes. A table of the file's own name goes before its header, and that before a folder's table."""

    def looked_up(table: Path) -> ClassKey:
        try:
            return read_lookup(table)
        except InputError as error:
            notes.append(f"No class names are taken from {table.name}. {error}")
            return ClassKey()

    key = ClassKey()
    for found in map(looked_up, own_tables(path)):
        key = key.over(found)
    stated = stated_classes(path)[0]
    # In BIDS it is the folder's table that people edit.
    shared = None if key.names or (stated.names and not filenames.is_nifti(path)) else next(shared_tables(path), None)
    return key.over(stated) if shared is None else looked_up(shared).over(key.over(stated))


def _without_channels(
    record: ImageRecord, like: ImageRecord | None, axes: str | None, *, is_named: bool
) -> ImageRecord:
    """Take what was read as channels for the dates of a GeoTIFF or the slices of a plain TIFF; but not colours."""
    record = without_axes(record, "C")
    if axes is not None:
        record = with_axes(record, axes.upper())
    if "C" not in record.axes:
        return record
    if like is not None and tuple(record.data.shape) == like.shape:
        return with_axes(record, like.pixel_axes)
    if record.axes.endswith("C") and record.data.nbytes <= EAGER_BYTES:
        colours = np.asarray(record.data)
        if (colours == colours[..., :1]).all():  # Painting programs save greys as RGB.
            return replace(record, data=colours[..., 0], axes=record.pixel_axes, levels=())
    is_placed = record.geometry.map is not None or record.geometry.scanner is not None
    free = [axis for axis in ("TZ" if is_placed else "ZT") if axis not in record.axes]
    if record.axes.endswith("C") or not free or (record.geometry.map is not None and not is_named):
        raise InputError(
            f"{record.path} has {record.n_channels} channels, and labels have one. If it is an image, classify it "
            "first; if its colours stand for classes, save it with a number for each."
        )
    return with_axes(record, record.axes.replace("C", free[0]))


def whole_numbers(record: ImageRecord) -> ImageRecord:
    """Return the labels as unsigned numbers, however a program has stored them, with 0 for nodata."""
    stored, plain = np.dtype(record.data.dtype), ImageRecord(record.data, record.axes, geometry=record.geometry)
    plain = replace(plain, kind=record.kind, path=record.path)
    if stored.kind == "u" and not (_has_gaps(record) or record.value_scale):
        return replace(plain, levels=record.levels)
    dtype = np.dtype(f"u{4 if record.value_scale else min(stored.itemsize, 4)}")
    record = replace(record, bands=None)
    levels = [replace(record, data=level) for level in record.levels if record.valid is None and stored.kind != "f"]
    data, *coarser = (Derived(each.shape, partial(_rounded, each), dtype) for each in (record, *levels))
    return replace(plain, data=data, levels=tuple(coarser))


def coverage_of(stored: ImageRecord, like: ImageRecord | None = None, known: Any = None) -> Any:
    """Return the `LabelImage.coverage` of stored labels, or the ``known`` one of them, on the grid of ``like``."""
    if known is None and (_has_gaps(stored) or stored.data.dtype.kind == "f"):
        nodata = stored.nodata if any(stored.nodata or ()) else None  # A tag of 0 only makes the background clear.
        known = Derived(stored.shape, partial(_covered, replace(stored, nodata=nodata, bands=None)), np.uint8)
    data = np.broadcast_to(np.uint8(COVERED), stored.shape) if known is None else known
    own = ImageRecord(data, stored.axes, geometry=stored.geometry, path=stored.path)
    return data if like is None else on_grid_of(like, own, []).data


def _has_gaps(record: ImageRecord) -> bool:
    return record.valid is not None or any(record.nodata or ()) or np.ma.isMaskedArray(record.data)


def _covered(record: ImageRecord, window: Window) -> np.ndarray:
    valid = record.read(window)[1]
    return np.where(True if valid is None else valid, COVERED, GAP)


def _rounded(record: ImageRecord, window: Window) -> np.ndarray:
    (values,), valid = record.read(window)
    if record.value_scale:
        values = values * record.value_scale[0] + (record.value_offset or (0,))[0]
    if valid is not None:
        values = np.where(valid, values, values.dtype.type(0))
    whole = np.rint(values) if values.dtype.kind == "f" else values
    if whole is not values and np.abs(values - whole).max() > _MOST_DRIFT:
        raise InputError(f"{record.path} holds values that are not whole numbers, and so not classes.")
    for extreme in (int(whole.min()), int(whole.max())):
        if not 0 <= extreme < 2**32:
            raise InputError(f"{record.path} holds {extreme:,}, which is no class. If it marks gaps, make those 0.")
    return np.asarray(whole)


def on_grid_of(like: ImageRecord, record: ImageRecord, notes: list[str]) -> ImageRecord:
    """Give each pixel of the image the label under its centre, or 0 where the labels do not reach."""
    name, wanted = record.path.name if record.path else "The file", like.pixel_axes
    if like.geometry.scanner is not None:
        from napari_flock.io.formats.nifti import on_same_voxels

        record = on_same_voxels(record, like)
    data, axes = record.data, record.axes
    if locator(like.geometry, record.geometry) is not None:
        locate, share, _ = placed(record, like)
        data = data if locate is None else Warped(data, grid_shape(like), locate)
        if share < 1:
            notes.append(f"{name} covers about {np.clip(share, 0.01, 0.99):.0%} of the image.")
    else:  # Formats differ in the order of their axes, and in whether they keep one of length 1.
        record = without_axes(record, "TZ")
        data, axes = record.data, record.axes
        long = "".join(axis for axis, size in zip(wanted, like.shape, strict=True) if size > 1 or axis in "YX")
        if set(axes) == set(long):
            data, axes = rearranged(data, [axes.index(axis) for axis in long]), long
        elif len(axes) in (len(long), len(long.replace("T", ""))):
            axes = long if len(axes) == len(long) else long.replace("T", "")
    for at, (axis, size) in enumerate(zip(wanted, like.shape, strict=True)):
        if len(data.shape) < len(wanted) and axis not in axes and (axis == "T" or size == 1):
            data = repeated(data, at, size)
            notes += [f"{name} has one frame, which is taken for all {size}."] * (size > 1)
    if tuple(data.shape) != like.shape:
        raise mismatch(record, like, f"it has {size_text(record.shape)} pixels, not {size_text(like.shape)}")
    return ImageRecord(data, wanted, geometry=like.geometry, kind=like.kind, path=record.path)
