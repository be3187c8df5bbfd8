"""Reading a mask onto the grid of its image."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import formats, quality
from napari_flock.io.axes import with_axes
from napari_flock.io.formats import StrPath
from napari_flock.io.grids import on_grid
from napari_flock.io.lazy import Derived
from napari_flock.io.opening import open_file
from napari_flock.io.record import ImageRecord, Window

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
    return not (formats.is_folder(path) and (formats.is_zarr(path) or formats.is_dicom(path)))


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
    path: StrPath, like: ImageRecord, *, exclude: bool = False, values: Collection[float] | None = None
) -> Any:
    """Open a mask on an image's grid.

    Parameters
    ----------
    path : path
        A file whose non-zero pixels are marked. A georeferenced one may have another resolution.
    like : ImageRecord
        The image that it belongs to.
    exclude : bool, default False
        Whether the marked pixels are left out, as by a cloud mask, rather than kept, as by a brain mask.
    values : collection of numbers, optional
        The values that are marked, such as the cloud classes of a scene classification.

    Returns
    -------
    array-like of bool
        True where pixels count. It is False wherever the mask itself has no data.
    """
    mask = open_file(Path(path), None, indexed=True)
    if mask.shape != like.shape and tuple(mask.data.shape) == like.shape:
        mask = with_axes(mask, like.pixel_axes)  # The slices or frames of a plain TIFF were taken for channels.
    if mask.n_channels > 1 and mask.geometry.scanner is not None:
        raise InputError(f"{path} holds {mask.n_channels} volumes; a mask must be one.")
    # Masks are often tagged with nodata 0, though 0 is one of their two answers.
    nodata = mask.nodata and tuple(gap or None for gap in mask.nodata)
    mask = on_grid(replace(mask, nodata=nodata), like)
    counts = Derived(mask.shape, partial(_counts, mask, exclude, None if values is None else list(values)))
    return np.asarray(counts) if isinstance(like.data, np.ndarray) else counts


def _counts(mask: ImageRecord, exclude: bool, values: list[float] | None, window: Window) -> np.ndarray:
    stored, known = mask.read(window)
    if mask.value_scale and mask.value_offset:
        stored = np.round(stored * mask.value_scale[0] + mask.value_offset[0], 4)
    marked = (stored != 0 if values is None else np.isin(stored, values)).any(axis=0)
    counts = np.asarray(marked != exclude)
    return counts if known is None else counts & known
