"""A few thousand weighted points that stand for a sample, rare kinds of pixel included."""

import numpy as np

from napari_flock.clustering.kmeans import nearest, squared_distances
from napari_flock.clustering.mixture import MixtureFitter
from napari_flock.clustering.search import renewed_pool
from napari_flock.pixels.sampling import Sample
from napari_flock.pixels.shading import polynomial_terms
from napari_flock.pixels.space import FeatureSpace

_SIZE = 4096
_ANCHORS = 24
_MULTISPECTRAL = 4
_LEAST_VARIANCE = 1e-5


class Summary:
    """The points on which classes are fitted.

    Attributes
    ----------
    clean, raw : MixtureFitter
        On the denoised features, where classes are found, and on the pixels' own, where they are applied.
    around : ndarray of shape (2 * n_axes, D, n)
        The neighbours' features.
    brightness : ndarray of shape (n,)
        The mean of each pixel's channels.
    """

    def __init__(self, sample: Sample, space: FeatureSpace) -> None:
        rng = np.random.default_rng(0)
        self.is_spatial, self.is_multispectral = sample.is_spatial, len(space.shift) >= _MULTISPECTRAL
        chances = _chances(space.project(sample.denoised), rng)
        kept = np.diff(np.floor(np.cumsum(chances) + 1e-6), prepend=0) > 0
        weights, denoised, patches = 1 / chances[kept], sample.denoised[:, kept], sample.patches[..., kept]
        self._positions = sample.positions[:, kept]
        self.brightness = denoised.mean(axis=0)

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

    @property
    def is_gradient(self) -> bool:
        """Whether a smooth function of position explains all but noise, or all but a trace."""
        terms, points = polynomial_terms(self._positions), self.clean.points
        residual = points - points @ terms.T @ np.linalg.pinv(terms @ terms.T) @ terms
        noise = ((self.around - self.raw.points) ** 2).sum(axis=1).mean() / 2
        return bool((residual**2).sum(axis=0).mean() < max(0.5 * noise, 0.01))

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
