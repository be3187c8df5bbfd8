"""Bringing several files onto one grid: bands, contrasts and masks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.image.geometry import METRES, MapGrid
from napari_flock.io.image.lazy import Resampled
from napari_flock.io.image.record import ImageRecord

_TOLERANCE = 0.1  # Of a pixel. Headers keep positions as float32, and programs round them.


def on_grid(record: ImageRecord, like: ImageRecord) -> ImageRecord:
    """Return ``record`` on the grid of ``like``, or raise an error that names the mismatch.

    A raster that covers the same ground at another resolution is resampled to its nearest pixel, which keeps
    nodata and mask values exact. Nothing else is resampled.
    """
    ours, theirs = record.geometry, like.geometry
    if ours.map is not None and theirs.map is not None and ours.map.is_rectified and theirs.map.is_rectified:
        picks = nearest_pixels(record, like, ours.map, theirs.map)
        if picks is None:
            return record
        valid = None if record.valid is None else picked_pixels(record.valid, record.pixel_axes, picks)
        return replace(record, data=picked_pixels(record.data, record.axes, picks), valid=valid, geometry=theirs)
    frame = tuple(size for size, axis in zip(like.shape, like.pixel_axes, strict=True) if axis != "T")
    if record.shape not in (like.shape, frame):
        raise mismatch(record, like, f"it has {size_text(record.shape)} pixels, not {size_text(like.shape)}")
    if ours.scanner is not None and theirs.scanner is not None and theirs.spacing is not None:
        corners = np.array(list(itertools.product(*((0, size - 1) for size in frame))))
        here, there = (
            grid.position(corners) * METRES.get(unit or "mm", 1e-3) * 1e3
            for grid, unit in ((ours.scanner, ours.unit), (theirs.scanner, theirs.unit))
        )
        gap = np.linalg.norm(here - there, axis=1).max()
        if gap > _TOLERANCE * min(theirs.spacing) * METRES.get(theirs.unit or "mm", 1e-3) * 1e3:
            raise mismatch(record, like, f"their affines put the same voxel up to {gap:.3g} mm apart")
    return record


def nearest_pixels(
    record: ImageRecord, like: ImageRecord, ours: MapGrid, theirs: MapGrid
) -> dict[str, np.ndarray] | None:
    """Return the row and column of ``record`` under each of those of ``like``; None if the grids are one."""
    if not same_crs(ours.crs, theirs.crs):
        raise mismatch(record, like, f"its coordinate system is {crs_text(ours.crs)}, not {crs_text(theirs.crs)}")
    own_matrix, matrix = (np.reshape((*grid.transform, 0, 0, 1), (3, 3)) for grid in (ours, theirs))
    a, b, c, d, e, f = np.linalg.solve(own_matrix, matrix)[:2].ravel()
    if max(abs(b) * theirs.shape[0], abs(d) * theirs.shape[1]) > _TOLERANCE:
        raise mismatch(record, like, "it is turned at another angle")
    picks = {}
    for axis, step, start, size, own_size in zip("YX", (e, a), (f, c), theirs.shape, ours.shape, strict=True):
        centres = start + step * (np.arange(size) + 0.5)
        # Landsat's bands share pixel centres, not edges, so another resolution may fall a little short.
        slack = 0.0 if math.isclose(abs(step), 1, rel_tol=1e-3) else 0.5
        if centres.min() < -slack or centres.max() > own_size + slack:
            raise mismatch(record, like, f"it covers {bounds_text(ours)}, not all of {bounds_text(theirs)}")
        picks[axis] = np.clip(np.floor(centres + 1e-6), 0, own_size - 1).astype(np.int32)
    same = all(np.array_equal(picks[axis], np.arange(size)) for axis, size in zip("YX", ours.shape, strict=True))
    return None if same else picks


@lru_cache(maxsize=64)
def same_crs(one: str | None, other: str | None) -> bool:
    """Whether two WKT texts mean one coordinate system. A file that names none is taken to share the other's."""
    if not one or not other or one == other:
        return True
    from rasterio.crs import CRS

    own, wanted = CRS.from_wkt(one), CRS.from_wkt(other)
    return bool(own == wanted or (own.to_authority() is not None and own.to_authority() == wanted.to_authority()))


def crs_text(wkt: str | None) -> str:
    """Return a coordinate system by its code, if it has one."""
    from rasterio.crs import CRS

    return str(CRS.from_wkt(wkt).to_string()) if wkt else "no coordinate system"


def map_matrix(grid: MapGrid) -> np.ndarray:
    """Return the homogeneous matrix from a row and column to the x and y of that pixel's centre."""
    a, b, c, d, e, f = grid.transform
    return np.array([[b, a, c + (a + b) / 2], [e, d, f + (d + e) / 2], [0, 0, 1]])


def picked_pixels(array: Any, axes: str, picks: dict[str, np.ndarray]) -> Resampled:
    """Return the rows and columns of an array that `nearest_pixels` picked."""
    return Resampled(array, {axes.index(axis): indices for axis, indices in picks.items()})


def bounds_text(grid: MapGrid) -> str:
    """Return the corners of a raster, for a message."""
    a, b, c, d, e, f = grid.transform
    rows, columns = grid.shape
    return f"({c:.10g}, {f:.10g}) to ({a * columns + b * rows + c:.10g}, {d * columns + e * rows + f:.10g})"


def size_text(shape: Sequence[int]) -> str:
    """Return a shape as people write it."""
    return " x ".join(map(str, shape))


def mismatch(record: ImageRecord, like: ImageRecord, reason: str) -> InputError:
    """Return the error for an image that is not on the grid of another."""
    return InputError(
        f"{record.path or 'One image'} is not on the grid of {like.path or 'the image'}: {reason}. "
        "Resample it onto that grid first."
    )
