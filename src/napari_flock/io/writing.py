"""Writing labels on the grid of the image that they came from."""

import colorsys
import itertools
import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io import filenames
from napari_flock.io.atomic import replacing
from napari_flock.io.filenames import StrPath
from napari_flock.io.image.lazy import BLOCK, Window, load, rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.sources import opened_for, refuse_replacing

MOST_PIXELS_IN_ONE_PIECE = 1 << 33  # 8 GB of bytes.
"""The most labels in a NIfTI or PNG file, which are written from memory."""

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def write_labels(
    path: StrPath,
    labels: Any,
    like: ImageRecord,
    *,
    names: Sequence[str] | Mapping[int, str] = (),
    colors: Sequence[str] | Mapping[int, str] = (),
    found_by: str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> None:
    """Write labels in the format that the suffix picks. A failure leaves the target as it was.

    Parameters
    ----------
    path : path
        Ends in ``.tif`` (a GeoTIFF if ``like`` is on a map, else an OME-TIFF), ``.ome.tif``, ``.nii``,
        ``.nii.gz``, ``.zarr`` or ``.png``.
    labels : array-like of shape ``like.shape``
        0 for pixels left out. A dask array is computed part by part as it is written.
    like : ImageRecord
        The image that was classified. No file that it or its masks were read from is replaced.
    names, colors : list or dict of str, optional
        Those of classes 1 to n, or by class number; colours as ``"#rrggbb"``.
    found_by : str, optional
        That of the model. By it, `change` and `assess` know whether the numbers of two files mean the same.
    progress, cancel, scheduler
        As for `classify`.
    """
    path, job = Path(path), Job(progress, cancel, scheduler)
    if tuple(labels.shape) != like.shape:
        raise InputError(f"The labels have shape {tuple(labels.shape)}, but the image's pixels have {like.shape}.")
    suffix = check_target(path, like)
    named, colors = by_number(names), by_number(colors)
    count = max(*named, *colors, _highest(labels), 0)
    dtype = np.dtype(np.uint8 if count < 256 else np.uint16)
    if suffix == ".png" and count > 255:
        raise InputError(f"A palette PNG holds labels up to 255, and these go up to {count}. Save a .tif instead.")
    # A number that lies between the named ones is no class, and has no name.
    names = [_NOT_IN_XML.sub(" ", named.get(value, "")) for value in range(1, max(named, default=0) + 1)]
    names += [f"Class {value + 1}" for value in range(len(names), count)]
    palette = _palette(colors, count)
    legend = "\n".join(f"{value}: {name}" for value, name in enumerate(names, 1) if name)
    legend += f"\nfound by: {found_by}" if found_by else ""
    labels, like = in_file_order(labels, like, keep_order=suffix in filenames.TIFF)

    with replacing(path) as temporary, closing(_slabs(labels, dtype, job)) as slabs:  # type: ignore[type-var]
        if suffix in filenames.ZARR:
            from napari_flock.io.formats.zarrs import write_zarr

            write_zarr(temporary, slabs, like, dtype, names, palette, found_by)
        elif suffix in filenames.TIFF:
            from napari_flock.io.formats.tiff.labels import write_geotiff, write_ome_tiff

            if like.geometry.map is not None and suffix not in filenames.OME_TIFF:
                write_geotiff(temporary, slabs, like, dtype, names, palette, found_by)
            else:
                write_ome_tiff(temporary, slabs, like, dtype, legend, palette)
        else:
            whole = np.empty(like.shape, dtype)
            for window, slab in slabs:
                whole[window] = slab
            if suffix == ".png":
                from napari_flock.io.formats.photos import write_png

                write_png(temporary, whole.reshape(like.shape[-2:]), palette, legend, like.geometry)
            else:
                from napari_flock.io.formats.nifti import write_nifti

                missing = [position for position, axis in enumerate("TZ") if axis not in like.axes]
                write_nifti(temporary, np.expand_dims(whole, missing), like.geometry, count, legend)
        job.report(1.0, "Writing labels")


def by_number(texts: Sequence[str] | Mapping[int, str]) -> dict[int, str]:
    """Return the names or colours of classes by class number. A list has those of classes 1 to n."""
    return dict(texts) if isinstance(texts, Mapping) else dict(enumerate(texts, 1))


def suffix_for(like: ImageRecord) -> str:
    """Return the suffix of the format in which people expect the labels of an image."""
    if like.geometry.scanner is not None:
        return ".nii.gz"
    if like.geometry.map is not None:
        return ".tif"
    return filenames.label_suffix(like.path) if like.path is not None else ".ome.tif"


def check_target(path: Path, like: ImageRecord) -> str:
    """Refuse a path that cannot take the labels of ``like``, before any work is spent on them; return its suffix."""
    suffix = filenames.checked_label_suffix(path)
    refuse_replacing([path], opened_for(like))
    if filenames.is_folder(path) and not (
        suffix in filenames.ZARR and (filenames.is_zarr(path) or not any(path.iterdir()))
    ):
        raise InputError(f"{path} is a folder, which the labels would replace. Give them another name.")
    if not {"Y", "X"} <= set(like.axes):
        raise InputError(f"Labels with axes {like.pixel_axes} cannot be written as an image: it needs Y and X.")
    if suffix == ".png" and any(
        size > 1 for size, axis in zip(like.shape, like.pixel_axes, strict=True) if axis in "TZ"
    ):
        raise InputError(f"A PNG holds one plane, and these labels have shape {like.shape}. Save .ome.tif or .nii.gz.")
    if suffix in (".png", *filenames.NIFTI) and math.prod(like.shape) > MOST_PIXELS_IN_ONE_PIECE:
        raise InputError(
            f"{math.prod(like.shape):,} labels are too many for {suffix}, which takes {MOST_PIXELS_IN_ONE_PIECE:,}. "
            "Save .tif or .ome.zarr."
        )
    return suffix


def _highest(labels: Any) -> int:
    """Return the highest label; 0 for lazy bytes, which fit every format and would be costly to look through."""
    if np.dtype(labels.dtype).kind not in "biu":
        raise InputError(f"Labels must be whole numbers; these are {labels.dtype}.")
    if labels.dtype == np.uint8 and not isinstance(labels, np.ndarray):
        return 0
    values = labels if hasattr(labels, "max") else np.asarray(labels)
    lowest, highest = int(values.min()) if labels.dtype.kind == "i" else 0, int(values.max())
    if lowest < 0 or highest >= 2**16:
        raise InputError(f"Labels must lie from 0 to 65,535; these run from {lowest:,} to {highest:,}.")
    return highest


def _palette(colors: dict[int, str], count: int) -> np.ndarray:
    """Return RGB bytes of shape (count + 1, 3). Labels without a colour get hues a golden angle apart."""
    for color in colors.values():
        if not re.fullmatch("#[0-9a-fA-F]{6}", color):
            raise InputError(f"The colour {color!r} is not of the form #rrggbb.")
    entries = [
        tuple(bytes.fromhex(colors[at + 1][1:]))
        if at + 1 in colors
        else colorsys.hsv_to_rgb(at * 0.381966 % 1, 0.7, 230)
        for at in range(count)
    ]
    return np.array([(0, 0, 0), *entries]).astype(np.uint8)


def in_file_order(labels: Any, like: ImageRecord, *, keep_order: bool) -> tuple[Any, ImageRecord]:
    """Return an array of the image's shape, and its grid, with the axes in the order in which files hold them."""
    axes = like.pixel_axes
    wanted = axes if keep_order and axes.endswith("YX") else "".join(axis for axis in "TZYX" if axis in axes)
    order = [axes.index(axis) for axis in wanted]
    labels = labels.transpose(order) if hasattr(labels, "dask") else rearranged(labels, order)
    spatial = [axes.replace("T", "").index(axis) for axis in wanted.replace("T", "")]
    geometry = like.geometry
    for name in ("spacing", "origin"):
        if (values := getattr(geometry, name)) is not None:
            geometry = replace(geometry, **{name: tuple(values[position] for position in spatial)})  # type: ignore[arg-type]
    shape = tuple(labels.shape)
    if geometry.map is not None and geometry.map.shape != shape[-2:]:
        raise InputError(f"The labels' planes have shape {shape[-2:]}, but the map grid has {geometry.map.shape}.")
    if (grid := geometry.scanner) is not None and tuple(grid.shape[axis] for axis in grid.order) != shape[-3:]:
        raise InputError(f"The labels have shape {shape}, which is not that of the volume in the source file.")
    return labels, ImageRecord(labels, wanted, geometry=geometry)


def _slabs(labels: Any, dtype: np.dtype, job: Job) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield the labels in file order: runs of whole planes, or bands of whole rows of one plane.

    Each chunk of a dask array is computed once, on whatever the job runs on.
    """
    shape = tuple(labels.shape)
    chunks = getattr(labels, "chunksize", None) or (*[1] * (len(shape) - 2), BLOCK, shape[-1])
    steps = [*chunks[:-2], BLOCK * math.ceil(chunks[-2] / BLOCK), chunks[-1] * math.ceil(4 * BLOCK / chunks[-1])]
    split = next((axis for axis in range(len(shape) - 2) if min(steps[axis], shape[axis]) > 1), len(shape) - 2)
    cuts = [
        [slice(at, min(at + step, size)) for at in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    ]
    windows = list(itertools.product(*cuts))
    if isinstance(labels, np.ndarray):
        for done, window in enumerate(windows):
            job.report(done / len(windows), "Writing labels")
            yield window, labels[window].astype(dtype, copy=False)
        return
    parts = zip(windows, job.map(partial(_part, labels), windows, "Writing labels"), strict=True)
    for outer, group in itertools.groupby(parts, key=lambda pair: pair[0][: split + 1]):
        window = (*outer, *(slice(0, size) for size in shape[split + 1 :]))
        slab = np.empty([part.stop - part.start for part in window], dtype)
        for inner, part in group:
            slab[(slice(None),) * (split + 1) + inner[split + 1 :]] = part
        yield window, slab


def _part(labels: Any, window: Window) -> np.ndarray:
    return load(labels[window])
