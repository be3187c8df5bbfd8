"""Reading a mask onto the grid of its image."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.axes import with_axes
from napari_flock.io.formats import StrPath
from napari_flock.io.grids import on_grid
from napari_flock.io.lazy import Derived
from napari_flock.io.opening import open_file
from napari_flock.io.record import ImageRecord, Window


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
