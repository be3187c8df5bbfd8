"""Seeing an array from the pixels of an image on another grid, in another coordinate system if need be.

Each pixel takes the value under its centre, so classes and bits stay exact.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.image.geometry import METRES, Geometry
from napari_flock.io.image.grids import bounds_text, crs_text, map_matrix, mismatch, on_grid, same_crs, size_text
from napari_flock.io.image.lazy import LazyArray, Window, load, reading
from napari_flock.io.image.record import ImageRecord

Locator = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""From the indices along each axis of one grid to their positions in another, as arrays that broadcast together."""

_MOST_LOCATED = 1 << 20  # Positions are float64: 8 MB for each axis.
_MOST_READ = 1 << 24  # Bounds the memory for a window over a much finer mask.
_PROBES = 1 << 16  # 256 along each side of a plane, which tells the covered share to the percent that is reported.
_LATTICE_STEP = 32  # Projects one pixel in a thousand. `_LATTICE_ERROR` checks that this is enough.
_LATTICE_ERROR = 0.01  # Of a pixel. GDAL's warper allows itself 0.125.


@dataclass(frozen=True, eq=False)
class Linear:
    """A `Locator` for a homogeneous matrix."""

    matrix: np.ndarray

    def __call__(self, indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the positions. One that depends on a single axis is as small as that axis."""
        grids = np.ix_(*indices)
        return [
            sum((weight * grid for weight, grid in zip(weights, grids, strict=True) if abs(weight) > 1e-12), start)
            for *weights, offset in self.matrix[:-1]
            for start in [np.full((1,) * len(grids), offset)]
        ]


@dataclass(frozen=True, eq=False)
class _Projected:
    """A `Locator` between two coordinate systems. It projects a lattice, and interpolates where that is exact."""

    to_map: np.ndarray
    crs: str
    other_crs: str
    from_map: np.ndarray

    def __call__(self, indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        knots = [np.arange(each[0] // _LATTICE_STEP, each[-1] // _LATTICE_STEP + 2) * _LATTICE_STEP for each in indices]
        if 4 * math.prod(map(len, knots)) < math.prod(map(len, indices)):
            lattice, middles = self._exact(knots), [each[:-1] + _LATTICE_STEP // 2 for each in knots]
            if np.abs(_between(lattice, knots, middles) - self._exact(middles)).max() < _LATTICE_ERROR:
                return list(_between(lattice, knots, indices))
        return list(self._exact(indices))

    def _exact(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        x, y = (np.array(each) for each in np.broadcast_arrays(*Linear(self.to_map)(indices)))
        places = np.array(transformer(self.crs, self.other_crs).transform(x, y))
        places[~np.isfinite(places)] = np.nan  # Beyond the projection's reach.
        return np.tensordot(self.from_map[:2, :2], places, 1) + self.from_map[:2, 2, None, None]


def _between(lattice: np.ndarray, knots: Sequence[np.ndarray], indices: Sequence[np.ndarray]) -> np.ndarray:
    for axis in (2, 1):
        cell, rest = np.divmod(indices[axis - 1] - knots[axis - 1][0], _LATTICE_STEP)
        share = np.expand_dims(rest / _LATTICE_STEP, 2 - axis)
        lattice = lattice.take(cell, axis) + np.diff(lattice, axis=axis).take(cell, axis) * share
    return lattice


@lru_cache(maxsize=16)
def transformer(crs: str, other_crs: str) -> Any:
    """Return pyproj's transformer from one system to another, with x before y. Threads may share it."""
    from pyproj import Transformer

    return Transformer.from_crs(crs, other_crs, always_xy=True)


def locator(grid: Geometry, other: Geometry) -> Locator | None:
    """Return where the pixels of ``grid`` lie in ``other``; None unless both are on a map, or both in a scanner."""
    if grid.scanner is not None and other.scanner is not None:
        return Linear(np.linalg.solve(_scanner_matrix(other), _scanner_matrix(grid)))
    if grid.map is None or other.map is None or not (grid.map.is_rectified and other.map.is_rectified):
        return None
    to_map, from_map = map_matrix(grid.map), np.linalg.inv(map_matrix(other.map))
    if same_crs(grid.map.crs, other.map.crs):
        return Linear(from_map @ to_map)
    return _Projected(to_map, str(grid.map.crs), str(other.map.crs), from_map)


def _scanner_matrix(geometry: Geometry) -> np.ndarray:
    """Return the homogeneous matrix from a record's (z, y, x) to RAS+ in metres."""
    assert geometry.scanner is not None
    first, *others = geometry.scanner.position(np.eye(4, 3, -1, int)) * METRES.get(geometry.unit or "mm", 1e-3)
    return np.vstack([np.column_stack([*(others - first), first]), [0, 0, 0, 1]])


def _nearest(places: Sequence[np.ndarray], sizes: Sequence[int]) -> tuple[list[np.ndarray], Any]:
    """Return the index under each position, held within ``sizes``, and whether it lies within them."""
    picks, inside = [], np.True_
    for place, size in zip(places, sizes, strict=True):
        index = np.floor(place + (0.5 + 1e-6))  # A centre on an edge goes the same way everywhere.
        within = (index >= 0) & (index < size)
        if not within.all():
            inside = inside & within
            index = np.where(within, index, index[within][0] if within.any() else 0)
        picks.append(index.astype(np.intp))
    return picks, inside


def _overlap(locate: Locator, shape: Sequence[int], sizes: Sequence[int]) -> tuple[float, Window]:
    """Estimate the share of a grid of ``shape`` that lies within one of ``sizes``, and the window of that it spans."""
    count = round(_PROBES ** (1 / len(shape)))
    places = locate([np.unique(np.linspace(0, size - 1, count).round().astype(int)) for size in shape])
    share = float(np.mean(_nearest(places, sizes)[1]))
    window = []
    for place, size in zip(places, sizes, strict=True):
        low, high = (place.min() - 1, place.max() + 2) if np.isfinite(place).all() else (0, size)
        window.append(slice(int(np.clip(low, 0, size - 1)), int(np.clip(high, 1, size))))
    return share, tuple(window)


def grid_shape(record: ImageRecord) -> tuple[int, ...]:
    """Return the size of the axes that a record's map or scanner grid places."""
    return record.shape[-3:] if record.geometry.scanner is not None else record.shape[-2:]


def placed(mask: ImageRecord, like: ImageRecord) -> tuple[Locator | None, float, Window]:
    """Return where the image's pixels lie in the mask, the share that do, and the mask's window under the image.

    The first is None for a mask on the image's own grid.
    """
    locate, back = locator(like.geometry, mask.geometry), locator(mask.geometry, like.geometry)
    whole = (slice(None),) * len(mask.shape)
    try:
        if on_grid(mask, like) is mask and mask.shape == like.shape[-len(mask.shape) :]:
            return None, 1.0, whole
    except InputError:
        if locate is None:
            raise
    if locate is None or back is None:
        return None, 1.0, whole
    own, wanted = grid_shape(mask), grid_shape(like)
    if mask.shape[: -len(own)] not in ((), like.shape[: -len(wanted)]):
        raise mismatch(mask, like, f"it has {size_text(mask.shape)} pixels, not {size_text(like.shape)}")
    _refuse_lost_header(mask, like)
    with reading(mask.path or Path("the mask")):  # PROJ may know no way between two systems.
        share, under = _overlap(locate, wanted, own)
        touches = share > 0 or _overlap(back, own, wanted)[0] > 0
    if not touches:
        places = [
            f"{bounds_text(grid)} in {crs_text(grid.crs)}" for each in (mask, like) if (grid := each.geometry.map)
        ]
        why = "one covers {}, the other {}".format(*places) if len(places) == 2 else "their affines put them apart"
        raise InputError(f"{mask.path or 'The mask'} does not touch {like.path or 'the image'}: {why}.")
    return locate, share, (*whole[: -len(own)], *under)


def _refuse_lost_header(mask: ImageRecord, like: ImageRecord) -> None:
    """Refuse to go by an affine that only stands in for a missing one: it would put the mask in a wrong place."""
    if mask.geometry.scanner is None or like.geometry.scanner is None:
        return
    from napari_flock.io.formats.nifti_header import stated_affines

    is_alike = sorted(grid_shape(mask)) == sorted(grid_shape(like))
    for record, grid in ((mask, mask.geometry.scanner), (like, like.geometry.scanner)):
        is_analyze = grid.header is None and filenames.suffix(record.path or "") in filenames.RAW
        is_unplaced = is_analyze or (grid.header is not None and not stated_affines(grid.header))
        if is_unplaced or (record is mask and is_alike and not np.array(grid.affine)[:3, 3].any()):
            raise InputError(
                f"{mask.path or 'The mask'} is not on the grid of {like.path or 'the image'}, and cannot be resampled: "
                f"{record.path or 'one of them'} seems to have been saved without its position. Copy the header to it."
            )


class Warped(LazyArray):
    """``array`` with its last axes on a grid of ``shape``; ``outside`` is the value where it does not reach."""

    def __init__(self, array: Any, shape: Sequence[int], locate: Locator, outside: int = 0) -> None:
        super().__init__((*array.shape[: len(array.shape) - len(shape)], *shape), array.dtype)
        self._array, self._locate, self._outside, self._first = array, locate, outside, self.ndim - len(shape)

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``, in halves while it or the part of the array under it is large."""
        first, n_pixels = self._first, math.prod(out.shape[self._first :])
        if n_pixels <= _MOST_LOCATED:
            places = self._locate([np.arange(part.start, part.stop, part.step) for part in window[first:]])
            picks, inside = _nearest(places, self._array.shape[first:])
            box = [slice(int(pick.min()), int(pick.max()) + 1) for pick in picks]
            if not inside.any():
                out[...] = self._outside
                return
            if math.prod(part.stop - part.start for part in box) <= _MOST_READ:
                part = load(self._array[(*window[:first], *box)])
                out[...] = _gathered(part, [pick - edge.start for pick, edge in zip(picks, box, strict=True)])
                np.copyto(out, self._outside, casting="unsafe", where=~inside)
                return
        axis = first + int(np.argmax(out.shape[first:]))
        half, indices = out.shape[axis] // 2, range(window[axis].start, window[axis].stop, window[axis].step)
        for own in (slice(None, half), slice(half, None)):
            part_window = slice(indices[own][0], indices[own][-1] + 1, indices.step)
            self.fill((*window[:axis], part_window, *window[axis + 1 :]), out[(slice(None),) * axis + (own,)])


def _gathered(part: np.ndarray, picks: list[np.ndarray]) -> np.ndarray:
    if any(pick.size != pick.shape[axis] for axis, pick in enumerate(picks)):
        index: list[Any] = [..., *picks]
        return np.asarray(part[tuple(index)])
    for axis in range(-1, -len(picks) - 1, -1):  # Grids that are not turned: far quicker, axis by axis.
        part = part.take(picks[axis].ravel(), axis)
    return part
