"""What the estimators share: checking input, searching on a sample, and labelling by the nearest centre."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state, check_scalar, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from napari_flock.clustering.kmeans import nearest, squared_distances
from napari_flock.errors import InputError
from napari_flock.execution import one_blas_thread


class CentroidClusterer(ClusterMixin, BaseEstimator, ABC):
    """A clusterer whose subclass finds centres on a sample."""

    n_clusters: Any
    max_samples: int
    random_state: Any

    @abstractmethod
    def _search(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return centres for ``points`` (n_features, n_points), which are centred and at most 1 in size."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters of ``X``, of shape (n_samples, n_features). ``y`` is ignored."""
        X = validate_data(self, X, dtype="numeric")
        check_scalar(self.max_samples, "max_samples", Integral, min_val=2)
        if self.n_clusters is not None and check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1) > len(X):
            raise InputError(f"n_samples={len(X)} is fewer than n_clusters={self.n_clusters}.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        sample = X[rng.choice(len(X), min(len(X), self.max_samples), replace=False)].astype(np.float64)
        # Kernels work in float32, which a large offset or scale would defeat.
        self._origin = sample.mean(axis=0)
        self._width = np.abs(sample - self._origin).max() or 1.0
        with one_blas_thread:
            centres = self._search(self._points(sample), rng)
        self.cluster_centers_ = self._restored(centres[np.argsort(centres.mean(axis=1), kind="stable")])
        used, self.labels_ = np.unique(self._labels(X), return_inverse=True)
        self.cluster_centers_, self.labels_ = self.cluster_centers_[used], self.labels_.astype(np.int32)
        self.n_clusters_ = len(used)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the cluster of each row of ``X``, from 0."""
        check_is_fitted(self)
        return self._labels(validate_data(self, X, dtype="numeric", reset=False))

    def _labels(self, X: np.ndarray) -> np.ndarray:
        centres = self._points(self.cluster_centers_).T
        return np.concatenate(
            [nearest(squared_distances(self._points(X[rows]), centres))[0] for rows in gen_batches(len(X), 8192)]
        )

    def _points(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self._origin) / self._width).T.astype(np.float32, order="C")

    def _restored(self, rows: np.ndarray) -> np.ndarray:
        return rows * self._width + self._origin
