"""Clustering into a given count by a real-valued particle swarm: the "PSO" of Omran's Table 5.2."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.utils import check_scalar

from napari_flock.clustering.estimator import CentroidClusterer
from napari_flock.clustering.kmeans import nearest, squared_distances

_INERTIA, _ACCELERATION = 0.72, 1.49  # As in Omran's thesis; with these a swarm converges.


class FixedCountPSO(CentroidClusterer):
    """A swarm in which each particle is ``n_clusters`` centroids.

    It minimises ``w1 * dmax + w2 * (zmax - dmin) + w3 * Je``. dmax and Je are the largest and the mean of the
    clusters' mean distances to their centroids, dmin is the least distance between centroids, and zmax, the
    largest value, is a constant.

    Parameters
    ----------
    n_clusters : int, default=8
    weights : tuple of float, default=(0.3, 0.3, 0.4)
        w1, w2 and w3.
    swarm_size : int, default=20
    max_iter : int, default=100
    max_samples : int, default=2048
        The search runs on a sample of this size.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    n_clusters_, cluster_centers_, labels_
        As for `DCPSO`.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        weights: tuple[float, float, float] = (0.3, 0.3, 0.4),
        swarm_size: int = 20,
        max_iter: int = 100,
        max_samples: int = 2048,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.weights = weights
        self.swarm_size = swarm_size
        self.max_iter = max_iter
        self.max_samples = max_samples
        self.random_state = random_state

    def _search(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for name in ("n_clusters", "swarm_size", "max_iter"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        low, high = points.min(axis=1), points.max(axis=1)
        starts = [rng.choice(points.shape[1], self.n_clusters, replace=False) for _ in range(self.swarm_size)]
        position = points.T[np.array(starts)].astype(np.float64)
        velocity, own_best, own_value = np.zeros_like(position), position.copy(), np.full(self.swarm_size, np.inf)
        self.n_iter_ = self.max_iter
        for _ in range(self.max_iter):
            values = np.array([fitness(points, centres, self.weights) for centres in position])
            better = values < own_value
            own_best[better], own_value[better] = position[better], values[better]
            own, social = _ACCELERATION * rng.random((2, *position.shape))
            velocity = (
                _INERTIA * velocity + own * (own_best - position) + social * (own_best[own_value.argmin()] - position)
            )
            position = np.clip(position + velocity, low, high)
        return own_best[own_value.argmin()]


def fitness(points: np.ndarray, centres: np.ndarray, weights: tuple[float, float, float]) -> float:
    """Return a particle's fitness without its constant term; infinite if a cluster is empty."""
    labels, least = nearest(squared_distances(points, centres))
    sizes = np.bincount(labels, minlength=len(centres))
    if not sizes.all():
        return np.inf
    spreads = np.bincount(labels, np.sqrt(least)) / sizes
    return float(np.dot(weights, [spreads.max(), -min(pdist(centres), default=0.0), spreads.mean()]))
