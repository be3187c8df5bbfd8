"""What a model's classes look like in a sample: the statistics by which images are compared."""

from dataclasses import dataclass

import numpy as np

from napari_flock.clustering.kmeans import nearest
from napari_flock.clustering.mixture import Mixture
from napari_flock.pixels.prepare.picking import quantiles
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.space import FeatureSpace

_MOST_VALUES = 2**14  # Enough to meet one nucleus in a field; more channels need fewer pixels.
_LEAST_PIXELS = 2048  # A class of 1% still has 20 pixels.


@dataclass(frozen=True, eq=False)
class Probe:
    """The part of a sample on which an image is matched.

    Attributes
    ----------
    values, positions : ndarray of shape (n_channels, n) and (n_axes, n)
        The values are denoised.
    ends : ndarray of shape (2, n_channels)
        The darkest and brightest values, short of the odd speck.
    quartiles : ndarray of shape (3, n_channels)
    noise : ndarray of shape (n_channels,)
        The usual step between neighbours with no edge between them.
    roughness : ndarray of shape (n,)
        Each pixel's step to its neighbours, as a multiple of that.
    detail : ndarray of shape (n_channels,)
        How much more a pixel's two neighbours differ from each other than from it. Noise on a smooth ground has 0,
        sharp edges have 1, and blurred ones up to 3.
    """

    values: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    quartiles: np.ndarray
    noise: np.ndarray
    roughness: np.ndarray
    detail: np.ndarray
    is_spatial: bool

    @classmethod
    def of(cls, sample: Sample) -> "Probe":
        """Return the probe of a sample."""
        return sample.remembered("probe", lambda: cls._of(sample))

    @classmethod
    def _of(cls, sample: Sample) -> "Probe":
        size = max(_LEAST_PIXELS, _MOST_VALUES // len(sample.values))
        values, patches = sample.denoised[:, :size], sample.patches[..., :size]
        centre, before, after = patches[0], patches[-min(2, len(patches))], patches[-1]
        steps = np.abs(np.hstack([after - centre, before - centre]))
        noise = steps.mean(axis=1)
        for _ in range(3):  # Unlike a median, this is not 0 where most neighbours round to the same value.
            noise = np.minimum(steps, 3 * noise[:, None]).mean(axis=1)
        across, beside = ((after - before) ** 2).mean(axis=1), (steps**2).mean(axis=1)
        ends, quartiles = np.split(quantiles(values, [0.002, 0.998, 0.25, 0.5, 0.75]), [2])
        roughness = (steps / np.where(noise > 0, noise, 1)[:, None]).mean(axis=0).reshape(2, -1).mean(axis=0)
        detail = ratio(across, beside) - 1
        return cls(values, sample.positions[:, :size], ends, quartiles, noise, roughness, detail, sample.is_spatial)


@dataclass(frozen=True, eq=False)
class Profile:
    """The pixels of each of K classes.

    Attributes
    ----------
    shares : ndarray of shape (K,)
    levels, spreads : ndarray of shape (K, n_channels)
        The mean and the standard deviation of their values.
    means, covariances : ndarray of shape (K, D) and (K, D, D)
        Of their features.
    """

    shares: np.ndarray
    levels: np.ndarray
    spreads: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, ends: np.ndarray, space: FeatureSpace, mixture: Mixture) -> "Profile":
        """Describe ``values`` (n_channels, n). Those far beyond the model's ``ends`` count as just beyond them."""
        low, high = ends[:, :, None]
        values = np.clip(values, low - (high - low) / 4, high + (high - low) / 4)
        features = space.project(values)
        members = Members(features, mixture)
        values -= low  # Else a large offset would swallow the variance.
        exact = features.astype(np.float64)
        means, products = members.means(exact), members.means((exact[:, None] * exact).reshape(len(exact) ** 2, -1))
        levels, variances = members.moments(values)
        covariances = products.reshape(mixture.covariances.shape) - means[:, :, None] * means[:, None]
        return cls(members.shares, levels + low.T, np.sqrt(variances), means, covariances)

    def unlikeness(self, other: "Profile", floor: np.ndarray) -> np.ndarray:
        """Return each class's Kullback-Leibler divergence in ``other`` from this, in nats a feature.

        ``floor`` (K, D, D) is added to the covariances of both.
        """
        inverse = np.linalg.inv(self.covariances + floor)
        widening, gap = inverse @ (other.covariances + floor), other.means - self.means
        nats = widening.trace(axis1=1, axis2=2) - np.linalg.slogdet(widening)[1]
        return ((nats + np.einsum("ki,kij,kj->k", gap, inverse, gap)) / gap.shape[1] - 1) / 2


class Members:
    """The pixels of each of K classes, among those with the given (D, n) features, and their ``shares``."""

    def __init__(self, features: np.ndarray, mixture: Mixture) -> None:
        belongs = nearest(mixture.costs(features))[0] == np.arange(len(mixture), dtype=np.int32)[:, None]
        self._belongs = belongs.astype(np.float64)
        sizes = np.array([np.count_nonzero(row) for row in belongs])
        self.shares, self._sizes = sizes / sizes.sum(), np.maximum(sizes, 1)[:, None]

    def means(self, rows: np.ndarray) -> np.ndarray:
        """Return the (K, m) means of m rows over each class's pixels; 0 for a class that has none."""
        return self._belongs @ rows.T / self._sizes

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those `means`, and the variances."""
        means = self.means(rows)
        return means, np.maximum(self.means(rows**2) - means**2, 0)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return the ratio of two sizes, or 1 where either is 0 and so says nothing."""
    return np.divide(above, below, out=np.ones(np.shape(above)), where=(above > 0) & (below > 0))
