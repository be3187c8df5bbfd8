"""Reading a mask onto the grid of its image: a raster, polygons, a band, or a product's cloud layer."""

import os
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands import quality
from napari_flock.io.filenames import StrPath
from napari_flock.io.formats.opening import open_file
from napari_flock.io.image.channels import channel_indices, picked, with_axes, without_axes
from napari_flock.io.image.lazy import Derived, Window, reading
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks import marking
from napari_flock.io.masks.warping import Warped, grid_shape, placed

POLYGON_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml")
"""The files of polygons that serve as masks."""

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
_LIKE_A_PATH = re.compile(r"[/\\*]|\.[A-Za-z]\w*$|^\.*$")


def is_band_name(text: StrPath) -> bool:
    """Whether ``text`` names a band or a quality layer, such as ``SCL`` or ``clouds``, and not a path or pattern.

    A name has no folder, ``*`` or suffix. An image of that name in the working folder goes first.
    """
    path = Path(text)
    if _LIKE_A_PATH.search(os.fspath(text)) or os.path.isfile(path):  # noqa: PTH113 (a name may be too long)
        return False
    return not (filenames.is_folder(path) and (filenames.is_zarr(path) or filenames.is_dicom(path)))


def mask_files(source: StrPath, image_path: StrPath | None) -> list[Path]:
    """Return the files that a mask is read from; none for a band inside the image's own file.

    ``image_path`` is the image's file, one of its band files, or its folder.
    """
    if is_band_name(source):
        beside = None if image_path is None else quality.file_beside(os.fspath(source).strip(), Path(image_path))
        return [] if beside is None else [beside]
    path = Path(source)
    if path.suffix.lower() == ".shp":
        parts = (path.with_suffix(spelled) for part in _SHAPEFILE_PARTS for spelled in (part, part.upper()))
        return [path, *filter(os.path.isfile, parts)]
    return [path]


def read_mask(
    path: StrPath,
    like: ImageRecord,
    *,
    exclude: bool = False,
    values: Collection[float] | None = None,
    notes: list[str] | None = None,
) -> Any:
    """Open a mask on an image's grid. Several combine with ``like.masked(first).masked(second)``.

    Parameters
    ----------
    path : path or str
        A raster whose non-zero pixels are marked, on any map or scanner grid that touches the image; a file of
        polygons; the name of one of the image's bands; or that of its product's cloud layer, such as ``"SCL"``
        or ``"QA_PIXEL"``, or ``"clouds"`` for whichever it has. Unless ``values`` are given, a cloud layer
        leaves out cloud, cirrus and shadow, with or without ``exclude``.
    like : ImageRecord
        The image that it belongs to.
    exclude : bool, default False
        Whether the marked pixels are left out, as by a mask of lesions, rather than kept, as by a brain mask.
    values : collection of numbers, optional
        The values that are marked.
    notes : list of str, optional
        Gets a sentence if a listed value matches nothing, or the mask covers only part of the image. Without
        it, these are warnings.

    Returns
    -------
    array-like of bool
        True where pixels count.
    """
    said: list[str] = [] if notes is None else notes
    listed = [] if values is None else list(values)
    if not is_band_name(path) and Path(path).suffix.lower() in POLYGON_SUFFIXES:
        counts = _polygon_mask(Path(path), like, exclude, listed, said)
    else:
        mask, name = named_band(os.fspath(path).strip(), like) if is_band_name(path) else _opened(Path(path), like)
        counts = raster_mask(mask, like, name, exclude, listed, said)
    like.sources.extend({file.absolute() for file in mask_files(path, like.path)} - set(like.sources))
    for note in said if notes is None else ():
        warnings.warn(note, stacklevel=2)
    return counts


def _opened(path: Path, like: ImageRecord) -> tuple[ImageRecord, str]:
    mask = open_file(path, None, indexed=True)
    if mask.shape != like.shape and tuple(mask.data.shape) == like.shape:
        mask = with_axes(mask, like.pixel_axes)  # The slices or frames of a plain TIFF were taken for channels.
    if mask.n_channels > 1 and mask.geometry.scanner is not None:
        raise InputError(f"{path} holds {mask.n_channels} volumes; a mask must be one.")
    return mask, path.name


def raster_mask(
    mask: ImageRecord, like: ImageRecord, name: str, exclude: bool, values: Sequence[float], notes: list[str]
) -> Any:
    """Do as `read_mask` for a raster that is open already, and is called ``name``."""
    if like.geometry.scanner is not None:
        from napari_flock.io.formats.nifti import on_same_voxels

        mask = on_same_voxels(mask, like)
    mask = marking.with_answers(mask, values)
    locate, share, under = placed(mask, like)
    layer = None if values else _cloud_layer(mask, name)
    marks = marking.clouds(mask, layer, under) if layer else None
    if marks is not None:
        counting = [marking.UNMARKED]
    else:
        marks = marking.Marks(mask, marking.equal_to(mask, values) if values else marking.not_zero(mask))
        counting = [marking.UNMARKED, marking.BEYOND] if exclude else [marking.MARKED]
        if values:
            matched = marking.found(mask, under, [marking.equal_to(mask, [value]) for value in values])
            notes += unmatched(name, values, matched, exclude=exclude)
        elif exclude and not marking.found(mask, under, [marking.equal_to(mask, [0])])[0]:
            counting.append(marking.NO_DATA)  # It has only marks and gaps, so a gap is its way of saying no.
    if share < 1 and counting != [marking.MARKED]:
        rest = "nothing is left out of the rest" if marking.BEYOND in counting else "the rest is left out"
        notes.append(f"{name} covers about {np.clip(share, 0.01, 0.99):.0%} of the image; {rest}.")
    if locate is None:
        return _finished(marks, like, counting)
    if mask.geometry.scanner and grid_shape(mask) == grid_shape(like):
        notes.append(f"{name} has the image's shape but another affine, by which it was placed.")
    return _finished(Warped(marks, grid_shape(like), locate, marking.BEYOND), like, counting)


def unmatched(name: str, values: Sequence[float], matched: Sequence[bool], *, exclude: bool) -> list[str]:
    """Return a note on the listed values that match nothing, or refuse if nothing is then left to classify."""
    missing = [f"{value:g}" for value, is_there in zip(values, matched, strict=True) if not is_there]
    listing = ", ".join(missing if len(missing) <= 12 else [*missing[:10], "…", missing[-1]])
    text = f"Within the image, {name} has no value {listing}"
    if not exclude and not any(matched):
        raise InputError(f"{text}, so no pixel would be kept. List values that it holds.")
    return [f"{text}."] if missing else []


def named_band(name: str, like: ImageRecord) -> tuple[ImageRecord, str]:
    """Return a band and its name: a channel of the image, one of its file that was not read, or a file beside it."""
    if (band := _channel(like, name)) is not None:
        return band
    if like.path is not None:
        with reading(like.path):
            beside = quality.file_beside(name, like.path)
        if beside is not None:
            return open_file(beside, None, indexed=True), beside.name
        if like.path.is_file() and (band := _channel(open_file(like.path, None, indexed=True), name)) is not None:
            return band
    image = like.path or "The image"
    if name.casefold() == quality.CLOUDS:
        raise InputError(f"{image} has no cloud layer ({', '.join(quality.CODES)}), in it or beside it.")
    held = ", ".join(like.channel_names) if like.channel_names else f"numbered 1 to {like.n_channels}"
    raise InputError(f"There is no file {name}, and {image} has no band of that name; its bands are {held}.")


def _channel(record: ImageRecord, name: str) -> tuple[ImageRecord, str] | None:
    names = record.channel_names
    if name.casefold() == quality.CLOUDS:
        layers = {quality.layer_named(own): own for own in names or ()}
        name = next((layers[layer] for layer in quality.CODES if layer in layers), name)
    try:
        (index,) = channel_indices(names, record.n_channels, [name], record.path, record.bands)
    except ValueError:  # No such channel, or a range of several.
        return None
    return without_axes(picked(replace(record, levels=()), [index]), "C"), names[index] if names else f"band {name}"


def _cloud_layer(mask: ImageRecord, name: str) -> str | None:
    if mask.geometry.map is None and mask.kind != "scene":
        return None  # SCL is also a protein.
    own = mask.channel_names[0] if mask.channel_names and mask.n_channels == 1 else ""
    return quality.layer_named(own) or quality.layer_named(name)


def _polygon_mask(path: Path, like: ImageRecord, exclude: bool, values: list[float], notes: list[str]) -> Any:
    from napari_flock.io.masks.polygons import Burnt, elsewhere, read_features

    features = read_features(path, like)
    polygons = features.polygons()
    if not len(polygons.shapes):
        if len(features.shapes):
            raise InputError(f"{path} has only points or lines on the image; a mask needs polygons.")
        if not exclude:
            raise elsewhere(path, like)
        notes.append(f"No polygon of {path.name} lies on the image, so it leaves nothing out.")
    elif values:
        numbers = polygons.class_numbers()
        notes += unmatched(path.name, values, np.isin(values, numbers).tolist(), exclude=exclude)
        polygons = polygons.where(np.isin(numbers, values))
    marks = Burnt(polygons.shapes, np.full(len(polygons.shapes), marking.MARKED, np.uint8), like.shape)
    return _finished(marks, like, [marking.UNMARKED if exclude else marking.MARKED])


def _finished(marks: Any, like: ImageRecord, counting: Sequence[int]) -> Any:
    counts = Derived(marks.shape, partial(_counts, marks, counting))
    return np.asarray(counts) if isinstance(like.data, np.ndarray) else counts


def _counts(marks: Any, counting: Sequence[int], window: Window) -> np.ndarray:
    return marking.is_among(counting, marks[window])
