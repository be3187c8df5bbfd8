"""Colour, texture and layout measurements that need no download and do not mind a turn or a mirror."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_flock.compilation import kernel
from napari_flock.features.scale import composite

# These define the features: with other values, stored vectors and saved labels would no longer fit.

# Texture is measured at this many scales, each half the last; the fourth leaves 16 pixels of a 128-pixel side.
_LEVELS = 4
# The five radii of `_rings` make six. The inner two, out to a fifth of the side, hold the subject of a crop.
_RINGS = 6
_CENTRE_RINGS = 2
# Closer together in the tails, where small bright or dark things show.
_QUANTILES = np.array([0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995])
# Levels at which shapes are measured. Each is a pass over the picture, and close ones say much the same.
_THRESHOLDS = 6
# Arcs of 0 to 8 neighbours, and one class for all other patterns.
_PATTERNS = 10
# The powers of the gradient and the Laplacian that `_add_moments` sums.
_MOMENTS = 8
# A quarter of an 8-bit step: less is no contrast, and would only blow up logarithms and ratios.
_FLOOR = 1e-3
# Past this, neighbouring channels are averaged: each lengthens the vector, and those of a spectrum are much alike.
_MOST_BANDS = 48
_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0.5, -0.5, 0], [0.25, 0.25, -0.5]], np.float32)


def classic_blocks(unit: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Measure a scaled (channels, side, side) picture whose side is a multiple of 8.

    Returns
    -------
    list of ndarray
        Colour and texture of the whole picture, the same of its middle and, unless the picture is grey
        or RGB, the intensity and texture of each channel.
    """
    pyramid = _pyramid(np.einsum("kc,cyx->kyx", _OPPONENT, composite(unit)), _LEVELS)
    textures = [_texture(level) for level in pyramid]
    patterns = [_patterns(level[0]) for level in pyramid]
    whole, middle = (_region(pyramid[1], textures, patterns, n_rings) for n_rings in (_RINGS, _CENTRE_RINGS))
    value, edge = (textures[1][:, :, moment] / textures[1][:, :, 0] for moment in (1, 2))
    return [*whole, _joined(*middle, value, np.log(edge + _FLOOR))] + ([] if len(unit) in (1, 3) else [_channels(unit)])


def grouped(unit: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Average neighbouring channels until at most ``most`` are left."""
    if len(unit) <= most:
        return unit
    return np.array([group.mean(axis=0) for group in np.array_split(unit, most)])


def _region(
    planes: NDArray[np.float32], textures: list[NDArray[np.float64]], patterns: list[NDArray[np.float64]], n_rings: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the colour and the texture of the innermost rings."""
    inside = _rings(planes.shape[1]) < n_rings
    values = planes.reshape(len(planes), -1).compress(inside.ravel(), axis=1)
    colour = _quantiles(values)
    shapes = [_level_sets(planes[number], inside, *colour[number, [0, -1]]) for number in range(2)]
    counts = np.array([counts[:n_rings].sum(axis=0) for counts in patterns])
    moments = _summary(np.vstack([sums[:, :n_rings].sum(axis=1) for sums in textures]))
    texture = _joined(moments, np.sqrt(counts / counts.sum(axis=1, keepdims=True)), *shapes)
    return _joined(colour, _colour_spread(values)), texture


def _channels(unit: NDArray[np.float32]) -> NDArray[np.float32]:
    levels = _pyramid(grouped(unit, _MOST_BANDS), _LEVELS)
    values = levels[1].reshape(len(levels[1]), -1)
    centred = values - values.mean(axis=1, keepdims=True)
    centred /= centred.std(axis=1, keepdims=True) + _FLOOR
    # Where channels light up together: every pair of a few, near neighbours of many.
    first, second = np.triu_indices(len(values), 1)
    near = second - first < 6
    together = np.einsum("an,bn->ab", centred, centred)[first[near], second[near]] / values.shape[1]
    textures = [_summary(_texture(level).sum(axis=1))[:, :3] for level in levels[1:]]
    return _joined(_quantiles(values)[:, ::2], values.mean(axis=1), together, *textures)


def _joined(*parts: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)


def _pyramid(planes: NDArray[np.float32], count: int) -> list[NDArray[np.float32]]:
    levels = [np.ascontiguousarray(planes)]
    while len(levels) < count:
        rows = levels[-1][:, ::2] + levels[-1][:, 1::2]
        levels.append(np.multiply(rows[:, :, ::2] + rows[:, :, 1::2], 0.25, dtype=np.float32))
    return levels


@cache
def _rings(side: int) -> NDArray[np.uint8]:
    offsets = (np.arange(side) + 0.5) / side - 0.5
    return np.digitize(np.hypot(*np.meshgrid(offsets, offsets)), [0.1, 0.2, 0.28, 0.36, 0.46]).astype(np.uint8)


def _quantiles(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.sort(values, axis=1)[:, (_QUANTILES * values.shape[1]).astype(int)]


def _colour_spread(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the spread of each plane, their correlations, and the colour of the dark and the light parts."""
    centred = values - values.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1) + _FLOOR
    correlation = np.einsum("an,bn->ab", centred, centred) / values.shape[1] / np.outer(spread, spread)
    tones = np.exp(-0.5 * (centred[0] / spread[0] - np.array([[-3], [-1.5], [0], [1.5]], np.float32)) ** 2) + 1e-12
    tints = np.einsum("tn,cn->tc", tones, values[1:]) / tones.sum(axis=1, keepdims=True)
    return _joined(np.log(spread), correlation[np.triu_indices(3, 1)], tints)


def _texture(planes: NDArray[np.float32]) -> NDArray[np.float64]:
    sums = np.zeros((len(planes), _RINGS, _MOMENTS + 2))
    for plane, out in zip(planes, sums, strict=True):
        _add_moments(plane, _rings(len(plane)), out)
    return sums


def _summary(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn the sums of `_add_moments` into edge strength, sparseness, spot polarity and directedness."""
    _, edge, energy, along, across, spot, polarity, faint, ridge = (sums[:, 1:] / sums[:, :1]).T
    power = energy + _FLOOR**2
    return np.column_stack(
        [
            np.log(edge + _FLOOR),
            np.log(spot + _FLOOR),
            np.log(np.sqrt(power) / (edge + _FLOOR)),
            polarity / (spot**2 + _FLOOR**2) / (1 + np.abs(polarity) / (spot**2 + _FLOOR**2)),
            np.hypot(along, across) / power,
            np.log(faint**2 + _FLOOR),
            ridge / (spot + _FLOOR),
        ]
    )


@kernel
def _add_moments(plane: NDArray[np.float32], rings: NDArray[np.uint8], sums: NDArray[np.float64]) -> None:
    """Add up, for each ring: count, value, and powers of the gradient g and the Laplacian l."""
    half = np.float32(0.5)
    for y in range(1, plane.shape[0] - 1):
        start = 1
        while start < plane.shape[1] - 1:
            end = start + 1
            while end < plane.shape[1] - 1 and rings[y, end] == rings[y, start]:
                end += 1
            above, row, below = plane[y - 1, start:end], plane[y, start:end], plane[y + 1, start:end]
            left, right = plane[y, start - 1 : end - 1], plane[y, start + 1 : end + 1]
            value = edge = energy = along = across = spot = polarity = faint = ridge = np.float32(0)
            for x in range(end - start):
                gx, gy = (right[x] - left[x]) * half, (below[x] - above[x]) * half
                xx, yy = right[x] + left[x] - row[x] - row[x], below[x] + above[x] - row[x] - row[x]
                square = gx * gx + gy * gy
                length = np.sqrt(square)
                value += row[x]
                edge += length
                energy += square
                along += gx * gx - gy * gy
                across += (gx + gx) * gy
                spot += abs(xx + yy)
                polarity += (xx + yy) * abs(xx + yy)
                faint += np.sqrt(length)
                ridge += abs(xx - yy)
            out = sums[rings[y, start]]
            out[0] += end - start
            for index, total in enumerate((value, edge, energy, along, across, spot, polarity, faint, ridge)):
                out[index + 1] += total
            start = end


def _patterns(plane: NDArray[np.float32]) -> NDArray[np.float64]:
    counts = np.zeros((_RINGS, _PATTERNS))
    _count_patterns(plane, _rings(len(plane)), _pattern_classes(), counts)
    return counts


@cache
def _pattern_classes() -> NDArray[np.uint8]:
    """Class each 8-bit local binary pattern: an unbroken arc by its length, all the others together."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    breaks = (bits != np.roll(bits, 1, axis=1)).sum(axis=1)
    return np.where(breaks <= 2, bits.sum(axis=1), _PATTERNS - 1).astype(np.uint8)


@kernel
def _count_patterns(
    plane: NDArray[np.float32], rings: NDArray[np.uint8], classes: NDArray[np.uint8], counts: NDArray[np.float64]
) -> None:
    for y in range(1, plane.shape[0] - 1):
        above, row, below = plane[y - 1], plane[y], plane[y + 1]
        for x in range(1, plane.shape[1] - 1):
            level = row[x] + np.float32(_FLOOR)
            code = (above[x - 1] > level) + 2 * (above[x] > level) + 4 * (above[x + 1] > level)
            code += 8 * (row[x + 1] > level) + 16 * (below[x + 1] > level) + 32 * (below[x] > level)
            code += 64 * (below[x - 1] > level) + 128 * (row[x - 1] > level)
            counts[rings[y, x], classes[code]] += 1


def _level_sets(plane: NDArray[np.float32], inside: NDArray[np.bool_], low: float, high: float) -> NDArray[np.float32]:
    """Return the area, outline and Euler number of the part of ``plane`` above each of some thresholds."""
    thresholds = np.linspace(low, high, _THRESHOLDS + 2, dtype=np.float32)[1:-1]
    cells = inside[:-1, :-1] & inside[1:, 1:] & inside[1:, :-1] & inside[:-1, 1:]
    counts, total = _count_corners(plane, cells.view(np.uint8), thresholds), np.count_nonzero(cells)
    area, outline = counts @ np.arange(1, 5) / 4 / total, counts[:, :3].sum(axis=1) / total
    return _joined(area, np.sqrt(outline), np.arcsinh((counts[:, 0] - counts[:, 2]) / 8))


@kernel
def _count_corners(
    plane: NDArray[np.float32], cells: NDArray[np.uint8], thresholds: NDArray[np.float32]
) -> NDArray[np.int64]:
    """Count, for each threshold, the 2 x 2 cells with one, two, three and four corners above it."""
    counts = np.zeros((len(thresholds), 4), np.int64)
    for number in range(len(thresholds)):
        level = thresholds[number]
        one = two = three = four = 0
        for y in range(cells.shape[0]):
            a, b, c, d, used = plane[y, :-1], plane[y, 1:], plane[y + 1, :-1], plane[y + 1, 1:], cells[y]
            for x in range(len(used)):
                corners = used[x] * ((a[x] > level) + (b[x] > level) + (c[x] > level) + (d[x] > level))
                one += corners == 1
                two += corners == 2
                three += corners == 3
                four += corners == 4
        counts[number, 0], counts[number, 1], counts[number, 2], counts[number, 3] = one, two, three, four
    return counts
