"""Bringing several files onto one grid: bands, contrasts and masks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.geometry import METRES, Geometry, MapGrid
from napari_flock.io.lazy import Resampled, Stacked, rearranged
from napari_flock.io.record import ImageRecord

_TOLERANCE = 0.1  # Of a pixel. Headers keep positions as float32, and programs round them.


def on_grid(record: ImageRecord, like: ImageRecord) -> ImageRecord:
    """Return ``record`` on the grid of ``like``, or raise an error that names the mismatch.

    A raster that covers the same ground at another resolution is resampled to its nearest pixel, which keeps
    nodata and mask values exact. Nothing else is resampled.
    """
    ours, theirs = record.geometry, like.geometry
    if ours.map is not None and theirs.map is not None and not (ours.map.control_points or theirs.map.control_points):
        picks = _nearest(record, like, ours.map, theirs.map)
        if picks is None:
            return record
        valid = None if record.valid is None else _resampled(record.valid, record.pixel_axes, picks)
        return replace(record, data=_resampled(record.data, record.axes, picks), valid=valid, geometry=theirs)
    frame = tuple(size for size, axis in zip(like.shape, like.pixel_axes, strict=True) if axis != "T")
    if record.shape not in (like.shape, frame):
        raise _mismatch(record, like, f"it has {_size(record.shape)} pixels, not {_size(like.shape)}")
    if ours.scanner is not None and theirs.scanner is not None and theirs.spacing is not None:
        corners = np.array(list(itertools.product(*((0, size - 1) for size in frame))))
        here, there = (
            grid.position(corners) * METRES.get(unit or "mm", 1e-3) * 1e3
            for grid, unit in ((ours.scanner, ours.unit), (theirs.scanner, theirs.unit))
        )
        gap = np.linalg.norm(here - there, axis=1).max()
        if gap > _TOLERANCE * min(theirs.spacing) * METRES.get(theirs.unit or "mm", 1e-3) * 1e3:
            raise _mismatch(record, like, f"their affines put the same voxel up to {gap:.3g} mm apart")
    return record


def _nearest(record: ImageRecord, like: ImageRecord, ours: MapGrid, theirs: MapGrid) -> dict[str, np.ndarray] | None:
    """Return the row and column of ``record`` under each of those of ``like``; None if the grids are one."""
    from rasterio.crs import CRS

    if ours.crs and theirs.crs and ours.crs != theirs.crs:
        own, wanted = CRS.from_wkt(ours.crs), CRS.from_wkt(theirs.crs)
        if own != wanted and (own.to_authority() is None or own.to_authority() != wanted.to_authority()):
            raise _mismatch(record, like, f"its coordinate system is {own.to_string()}, not {wanted.to_string()}")
    own_matrix, matrix = (np.reshape((*grid.transform, 0, 0, 1), (3, 3)) for grid in (ours, theirs))
    a, b, c, d, e, f = np.linalg.solve(own_matrix, matrix)[:2].ravel()
    if max(abs(b) * theirs.shape[0], abs(d) * theirs.shape[1]) > _TOLERANCE:
        raise _mismatch(record, like, "it is turned at another angle")
    picks = {}
    for axis, step, start, size, own_size in zip("YX", (e, a), (f, c), theirs.shape, ours.shape, strict=True):
        centres = start + step * (np.arange(size) + 0.5)
        # Landsat's bands share pixel centres, not edges, so another resolution may fall a little short.
        slack = 0.0 if math.isclose(abs(step), 1, rel_tol=1e-3) else 0.5
        if centres.min() < -slack or centres.max() > own_size + slack:
            raise _mismatch(record, like, f"it covers {_bounds(ours)}, not all of {_bounds(theirs)}")
        picks[axis] = np.clip(np.floor(centres + 1e-6), 0, own_size - 1).astype(np.int32)
    same = all(np.array_equal(picks[axis], np.arange(size)) for axis, size in zip("YX", ours.shape, strict=True))
    return None if same else picks


def _resampled(array: Any, axes: str, picks: dict[str, np.ndarray]) -> Resampled:
    return Resampled(array, {axes.index(axis): indices for axis, indices in picks.items()})


def _bounds(grid: MapGrid) -> str:
    a, b, c, d, e, f = grid.transform
    rows, columns = grid.shape
    return f"({c:.10g}, {f:.10g}) to ({a * columns + b * rows + c:.10g}, {d * columns + e * rows + f:.10g})"


def _size(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _mismatch(record: ImageRecord, like: ImageRecord, reason: str) -> InputError:
    return InputError(
        f"{record.path or 'One image'} is not on the grid of {like.path or 'the image'}: {reason}. "
        "Resample it onto that grid first."
    )


def stacked(records: Sequence[ImageRecord], names: Sequence[str] | None = None) -> ImageRecord:
    """Return one record with the channels of all, on the finest of their grids. No pixel is copied.

    ``names`` has one for each record. Without it, channels keep their own names if all have one.
    """
    like = min(records, key=lambda record: _pixel_area(record.geometry))
    parts = [on_grid(record, like) for record in records]
    for record, part in zip(records, parts, strict=True):
        if part is not record:
            on_grid(like, record)  # A mask may reach further than the image, but no band is to be cropped.
        if part.shape != like.shape:
            raise _mismatch(part, like, f"it has {_size(part.shape)} pixels, not {_size(like.shape)}")

    def joined(field: str, default: float | None) -> tuple[Any, ...] | None:
        if all(getattr(part, field) is None for part in parts):
            return None
        return tuple(value for part in parts for value in getattr(part, field) or (default,) * part.n_channels)

    if names is None:
        channels = joined("channel_names", None) if all(part.channel_names for part in parts) else None
    else:
        channels = tuple(
            name if part.n_channels == 1 else f"{name} {own}"
            for name, part in zip(names, parts, strict=True)
            for own in part.channel_names or range(1, part.n_channels + 1)
        )
    ndim = len(like.shape) + 1
    record = ImageRecord(
        Stacked([_channels_first(part.data, part.axes) for part in parts], ndim),
        "C" + like.pixel_axes,
        channels,
        nodata=joined("nodata", None),
        value_scale=joined("value_scale", 1.0),
        value_offset=joined("value_offset", 0.0),
        geometry=like.geometry,
        kind=like.kind,
        path=records[0].path,
        levels=tuple(Stacked(arrays, ndim) for arrays in _levels(records, parts, like)),
    )
    for part in parts:
        record = record.masked(part.valid)
    return record


def _pixel_area(geometry: Geometry) -> float:
    if geometry.map is None:
        return math.inf
    a, b, _, d, e, _ = geometry.map.transform
    return float(f"{abs(a * e - b * d):.5g}")


def _channels_first(array: Any, axes: str) -> Any:
    return rearranged(array, sorted(range(len(axes)), key=lambda position: axes[position] != "C"))


def _levels(records: Sequence[ImageRecord], parts: Sequence[ImageRecord], like: ImageRecord) -> list[list[Any]]:
    """For each overview of the finest band, the nearest overview of every band brought to its size."""
    if like.pixel_axes != "YX" or like.geometry.map is None or not all(record.levels for record in records):
        return []
    levels = []
    for level in like.levels:
        shape = [level.shape[like.axes.index(axis)] for axis in "YX"]
        arrays = []
        for record, part in zip(records, parts, strict=True):
            if record.geometry.map is None:
                return []
            under = None if part is record else _nearest(record, like, record.geometry.map, like.geometry.map)
            rows = record.axes.index("Y")
            source = next((each for each in record.levels[::-1] if each.shape[rows] >= shape[0] - 1), record.data)
            picks = {}
            for axis, size, full, own in zip("YX", shape, like.shape, record.shape, strict=True):
                fine = ((np.arange(size) + 0.5) * full / size).astype(int)
                centres = (under[axis][fine] if under else fine) + 0.5
                picks[axis] = (centres * source.shape[record.axes.index(axis)] / own).astype(int)
            arrays.append(_channels_first(_resampled(source, record.axes, picks), record.axes))
        levels.append(arrays)
    return levels
