"""The loops behind the filters. Each takes contiguous float32 of shape (n, Z, Y, X), and repeats the edge pixels."""

import numpy as np

from napari_flock.compilation import kernel

Single = np.float32
Reach = tuple[int, int, int]
"""A number of pixels along Z, Y and X."""


def blurred(values: np.ndarray, reaches: list[Reach]) -> np.ndarray:
    """Return the values after the filter (1, 2, 1) / 4, with its outer taps at each of the ``reaches`` in turn."""
    for reach in reaches:
        values = _filtered(values, reach, 0.25, 0.5, 0.25)
    return values


def blurred_within_edges(values: np.ndarray, counts: np.ndarray, reaches: list[Reach], edge: float) -> np.ndarray:
    """Blur likewise, but give little weight to a tap whose squared difference exceeds ``edge``.

    ``counts``, of shape (1, Z, Y, X), is 0 at the pixels that get none at all.
    """
    for reach in reaches:
        values, source = np.empty_like(values), values
        _blur_within_edges(source, counts, *reach, np.float32(edge), np.empty((4, values.shape[3]), np.float32), values)
    return values


def slope(values: np.ndarray, reach: Reach) -> np.ndarray:
    """Return the difference between the pixels ``reach`` after and before each."""
    return _filtered(values, reach, -1, 0, 1)


def bend(values: np.ndarray, reach: Reach) -> np.ndarray:
    """Return the second difference over ``reach``."""
    return _filtered(values, reach, 1, -2, 1)


def _filtered(values: np.ndarray, reach: Reach, *taps: float) -> np.ndarray:
    out = np.empty_like(values)
    _stencil(values, *reach, np.array(taps, np.float32), np.empty((2, values.shape[3]), np.float32), out)
    return out


@kernel
def _row(volume: np.ndarray, z: int, y: int, shift: int, spare: np.ndarray) -> np.ndarray:
    """Return a row as seen ``shift`` pixels farther along, which is put in ``spare`` if it has to move."""
    row = volume[min(max(z, 0), volume.shape[0] - 1), min(max(y, 0), volume.shape[1] - 1)]
    if shift == 0:
        return row
    n = len(row)
    gap = min(abs(shift), n)
    source, target = (row[gap:], spare) if shift > 0 else (row, spare[gap:])
    for x in range(n - gap):
        target[x] = source[x]
    for x in range(gap):
        spare[n - 1 - x if shift > 0 else x] = row[n - 1 if shift > 0 else 0]
    return spare


@kernel
def _stencil(
    values: np.ndarray, dz: int, dy: int, dx: int, taps: np.ndarray, spare: np.ndarray, out: np.ndarray
) -> None:
    first, middle, last = taps[0], taps[1], taps[2]
    for c in range(len(values)):
        for z in range(values.shape[1]):
            for y in range(values.shape[2]):
                before = _row(values[c], z - dz, y - dy, -dx, spare[0])
                after = _row(values[c], z + dz, y + dy, dx, spare[1])
                own, target = values[c, z, y], out[c, z, y]
                for x in range(len(own)):
                    target[x] = first * before[x] + last * after[x] + middle * own[x]


@kernel
def _blur_within_edges(
    values: np.ndarray, counts: np.ndarray, dz: int, dy: int, dx: int, edge: Single, spare: np.ndarray, out: np.ndarray
) -> None:
    n, one = values.shape[3], np.float32(1)
    for z in range(values.shape[1]):
        for y in range(values.shape[2]):
            for side in range(2):
                sign, weight = 2 * side - 1, spare[2 + side]
                for x in range(n):
                    weight[x] = 0
                for c in range(len(values)):
                    other, own = _row(values[c], z + sign * dz, y + sign * dy, sign * dx, spare[0]), values[c, z, y]
                    for x in range(n):
                        weight[x] += (other[x] - own[x]) * (other[x] - own[x])
                present = _row(counts[0], z + sign * dz, y + sign * dy, sign * dx, spare[0])
                for x in range(n):
                    nearness = edge / (edge + weight[x])
                    weight[x] = present[x] * nearness * nearness
            first, second = spare[2], spare[3]
            for c in range(len(values)):
                before = _row(values[c], z - dz, y - dy, -dx, spare[0])
                after = _row(values[c], z + dz, y + dy, dx, spare[1])
                own, target = values[c, z, y], out[c, z, y]
                for x in range(n):
                    target[x] = (own[x] + first[x] * before[x] + second[x] * after[x]) / (one + first[x] + second[x])
