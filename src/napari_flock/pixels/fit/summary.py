"""A few thousand weighted points that stand for a sample, rare kinds of pixel included."""

import numpy as np

from napari_flock.clustering.kmeans import nearest, squared_distances
from napari_flock.clustering.mixture import Mixture, MixtureFitter
from napari_flock.clustering.search import renewed_pool
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.space import FeatureSpace

_SIZE = 4096  # With half of them spread over the regions, a class of 0.1% of the pixels keeps all its sampled ones.
_ANCHORS = 24  # As many regions as the swarm's pool has centroids.
_MULTISPECTRAL = 4  # More independent channels than a colour picture has.
_LEAST_VARIANCE = 1e-5  # Of the image's. It gives a flat colour a width that float32 can still resolve.


class Summary:
    """The points on which classes are fitted: of the whole sample, or of the pixels ``drawn`` from it.

    Attributes
    ----------
    clean, raw : MixtureFitter
        On the denoised features, where classes are found, and on the pixels' own, where they are applied.
    around : ndarray of shape (2 * n_axes, D, n)
        The neighbours' features.
    brightness : ndarray of shape (n,)
        The mean of each pixel's channels.
    positions : ndarray of shape (n_axes, n)
        As in the sample.
    """

    def __init__(self, sample: Sample, space: FeatureSpace, drawn: np.ndarray | None = None) -> None:
        rng = np.random.default_rng(0)
        self.is_spatial, self.is_multispectral = sample.is_spatial, len(space.shift) >= _MULTISPECTRAL
        self.is_rooted = space.roots > 0
        self._sample, self._space, self._drawn = sample, space, np.arange(len(sample)) if drawn is None else drawn
        chances = _chances(space.project(sample.denoised).take(self._drawn, axis=1), rng)
        is_kept = np.diff(np.floor(np.cumsum(chances) + 1e-6), prepend=0) > 0
        weights, kept = 1 / chances[is_kept], self._drawn[is_kept]
        denoised, patches = sample.denoised.take(kept, axis=1), sample.patches.take(kept, axis=2)
        self.positions, self.brightness = sample.positions[:, kept], denoised.mean(axis=0)

        # Spread over their rounding step, the grey levels of a quiet background cannot pass for classes.
        dither = sample.rounding[:, None] * rng.uniform(-0.5, 0.5, denoised.shape)
        features = np.array([space.project(values + dither) for values in patches])
        # A median taken band by band would shift an edge pixel in every band, enough to make a class of edges.
        clean, raw, around = sample.median(features), features[0], features[1:]
        # Where three classes meet, the median may be like none of them; the nearest real pixel takes its place.
        closest, gaps = nearest(((features - clean) ** 2).sum(axis=1))
        clean = np.where(
            gaps > 9 * np.median(gaps), np.take_along_axis(features, closest[None, None], axis=0)[0], clean
        )
        # A hot pixel lies farther from its median than the whole image is wide; it would blow up its class.
        reach = 9 * np.average((clean**2).sum(axis=0), weights=weights) + _LEAST_VARIANCE
        raw, self.around = (
            np.where(((x - clean) ** 2).sum(axis=-2, keepdims=True) > reach, clean, x) for x in (raw, around)
        )

        least = _LEAST_VARIANCE * np.eye(len(clean))
        self.clean = MixtureFitter(clean, weights, least + self._noise(raw))
        self.raw = MixtureFitter(raw, weights, least)

    def pixels(self, count: int) -> np.ndarray:
        """Return the (D, count) features of some pixels as they are, each with an equal chance."""
        return self._space.project(self._sample.values[:, self._drawn[:count]])

    def darkest_first(self, mixture: Mixture) -> Mixture:
        """Return the mixture with its classes in the order of their points' brightness."""
        labels, _ = nearest(mixture.costs(self.clean.points))
        weights = self.clean.weights
        sums, sizes = (np.bincount(labels, values, len(mixture)) for values in (weights * self.brightness, weights))
        brightness = np.divide(sums, sizes, out=np.full(len(mixture), np.inf), where=sizes > 0)
        return mixture.take(np.lexsort([mixture.means[:, 0], brightness]))

    def _noise(self, raw: np.ndarray) -> np.ndarray | float:
        """Return the covariance below which a class would be tighter than the image's quietest half."""
        if not self.is_spatial:
            return 0.0
        steps = np.hstack([self.around[0] - raw, self.around[-1] - raw]).astype(np.float64)
        sizes = (steps**2).sum(axis=0)
        quiet = steps[:, sizes <= np.median(sizes)]
        return 0.25 * quiet @ quiet.T / quiet.shape[1]


def _chances(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each point's chance to be kept: half is spread evenly over points, half over regions of the space."""
    n = points.shape[1]
    if n <= _SIZE:
        return np.ones(n)
    anchors = renewed_pool(np.empty((0, len(points))), points, np.ones(n), _ANCHORS, rng, spread=True)
    regions, _ = nearest(squared_distances(points, anchors))
    return np.minimum(0.5 * _SIZE * (1 / n + 1 / (len(anchors) * np.bincount(regions)[regions])), 1)
