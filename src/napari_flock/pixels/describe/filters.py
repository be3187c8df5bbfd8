"""A pixel's values, contrast, shape and texture, at scales from one pixel to about thirty."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.describe.scales import Ruler, Scales, reach_of
from napari_flock.pixels.describe.stencils import bend, blurred_within_edges, slope
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.space import FeatureSpace

# Each kind of feature, with its view and the most components of the values that it is taken of.
KINDS = {
    **{f"value {level}": ("values", 8) for level in (0, 1, 2)},
    "value within edges": ("values", 8),
    "value 3": ("surroundings", 8),
    "value far": ("surroundings", 4),
    **{f"contrast {distance}": ("shape", 2) for distance in ("near", "middle", "far")},
    **{f"{name} {level}": ("shape", 1) for level in (1, 2, 3) for name in ("slope", "valley", "ridge")},
    **{f"roughness {name}": ("texture", 1) for name in (0, 1, 2, "far")},
    "grain": ("texture", 1),
}
_MOST_VALUE = 30.0  # In standard deviations of the image. Farther out, a hot pixel would swamp its surroundings.
_FLOOR = 0.1  # Of the usual step between neighbours: what is smoother than this is simply flat.


@dataclass(frozen=True, eq=False)
class FilterBank:
    """Filters of the principal components of the values.

    Attributes
    ----------
    rotation : ndarray of shape (D, D)
        From a `FeatureSpace` to the components, the strongest first.
    variances : ndarray of shape (D,)
    edge : float
        The usual squared difference across a pixel. One that is much larger is an edge.
    """

    rotation: np.ndarray
    variances: np.ndarray
    edge: float
    ruler: Ruler

    @classmethod
    def fit(cls, sample: Sample, space: FeatureSpace, record: ImageRecord) -> "FilterBank":
        """Return the filters for an image, from its sample on the model's scale."""
        variances, axes = principal_axes(space.project(sample.denoised).T)
        rotation = axes.T[::-1] * np.where(axes.sum(axis=0)[::-1, None] < 0, -1, 1)
        before, after = (space.project(sample.patches[at % len(sample.patches), :, :4096]) for at in (-2, -1))
        edge = float(np.median(((after - before) ** 2).sum(axis=0))) + 1e-3
        return cls(rotation, np.maximum(variances[::-1], 1e-12), edge, Ruler.of(record))

    @property
    def columns(self) -> list[tuple[str, float]]:
        """The kind of each feature, and its share of that kind's variance."""
        kept = ((kind, self.variances[:most]) for kind, (_, most) in KINDS.items())
        return [(kind, float(share)) for kind, variances in kept for share in variances / variances.sum()]

    @property
    def far(self) -> int:
        """The level of the widest blur."""
        return 5 if self.ruler.is_flat else 4  # In a volume the wider margin would double the work.

    def halo(self, lags: tuple[int, ...]) -> int:
        """Return how many pixels away a value still changes a feature."""
        return reach_of(self.far, lags)

    def planes(self, in_space: np.ndarray, valid: np.ndarray, lags: tuple[int, ...]) -> Iterator[np.ndarray]:
        """Yield the (n, Z, Y, X) features of each of the `KINDS` in turn, from values of that shape."""
        scales, far = Scales(valid, lags), self.far
        levels = self._levels(in_space, valid, scales)
        yield from levels[:3]
        steps = [reach for level in range(1, far) for reach in scales.steps(level)]
        yield blurred_within_edges(levels[1], scales.counts, steps, self.edge)
        yield from (levels[3], levels[far][:4])
        yield from (levels[1][:2] - levels[level][:2] for level in (2, far - 1, far))
        for level in (1, 2, 3):
            yield from _shape(levels[level][:3], scales, level)
        yield from _textures(levels, scales, self._floor, [(0, 2), (1, 3), (2, far - 1), (0, far)], far - 1)

    @property
    def n_textures(self) -> int:
        """The number of `textures`."""
        return self.far + min(len(self.variances), 3)

    def texture_halo(self, lags: tuple[int, ...]) -> int:
        """Return how many pixels away a value still changes the `textures`."""
        return reach_of(self.far, lags) + reach_of(self.far - 1, lags)

    def textures(self, in_space: np.ndarray, valid: np.ndarray, lags: tuple[int, ...]) -> np.ndarray:
        """Return the detail at each level, the grain and the values, all averaged over the widest blur."""
        scales, far = Scales(valid, lags), self.far
        levels = self._levels(in_space, valid, scales)
        pairs = [(level, far) for level in range(far - 1)]
        return np.concatenate([*_textures(levels, scales, self._floor, pairs, far), levels[far][:3]])

    @property
    def _floor(self) -> np.float32:
        return np.float32(_FLOOR * self.edge**0.5)

    def _levels(self, in_space: np.ndarray, valid: np.ndarray, scales: Scales) -> list[np.ndarray]:
        finite = np.where(valid, in_space, 0).clip(-_MOST_VALUE, _MOST_VALUE)
        return scales.levels(np.einsum("dc,c...->d...", self.rotation.astype(np.float32), finite), self.far)


def principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances of (n, D) points along their principal axes, the weakest first, and the axes as columns."""
    return np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))


def _textures(
    levels: list[np.ndarray], scales: Scales, floor: np.float32, pairs: list[tuple[int, int]], wide: int
) -> Iterator[np.ndarray]:
    """Yield the logarithm of the detail at one level, averaged at another, for each of the ``pairs``.

    Last comes the grain: how far the edges within the blur of level ``wide`` run one way, from 0 to 1.
    """
    for level, pooled in pairs:
        detail = np.sqrt(_squares(levels[level] - levels[level + 1]))
        yield np.log(scales.levels(detail, pooled)[-1] + floor)
    slopes = [slope(levels[1][:1], reach) * factor for reach, factor in scales.differences(1)[-2:]]
    down, across = slopes if len(slopes) == 2 else np.zeros((2, *levels[0][:1].shape), np.float32)
    size = np.sqrt(down * down + across * across) + np.float32(1e-6)
    tensor = np.concatenate([size, (across * across - down * down) / size, 2 * across * down / size])
    tensor = scales.levels(tensor, wide)[-1]
    yield np.sqrt(_squares(tensor[1:])) / (tensor[:1] + floor)


def _shape(values: np.ndarray, scales: Scales, level: int) -> Iterator[np.ndarray]:
    """Yield the root of the slope of the values, and the greatest and least curvature of their first component.

    In a plane those are the Hessian's eigenvalues; in a volume, their mean plus and minus their spread.
    """
    spans, first = scales.differences(level), values[:1]
    zero = np.zeros_like(first)
    slopes = [slope(values, reach) * factor for reach, factor in spans]
    yield np.sqrt(np.sqrt(sum(map(_squares, slopes), zero)))
    bends = [bend(first, reach) * factor**2 for reach, factor in spans]
    mean = sum(bends, zero) / np.float32(max(len(bends), 1))
    spread = sum(((each - mean) ** 2 for each in bends), zero) / 2
    for one, other in combinations(range(len(spans)), 2):
        spread += (slope(slopes[one][:1], spans[other][0]) * (spans[other][1] / 4)) ** 2
    np.sqrt(spread, out=spread)
    yield from (mean + spread, mean - spread)


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("c...,c...->...", values, values)[None]
