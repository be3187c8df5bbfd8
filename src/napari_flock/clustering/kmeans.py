"""Distances to centroids, and Lloyd's k-means from given starts.

Points are held as columns, of shape (n_features, n_points), so that inner loops run over points and vectorise.
"""

import numpy as np

from napari_flock.compilation import kernel

_MOST_STEPS = 100  # It only bounds the time; the tolerance is what ends a run.
_TOLERANCE = 1e-3  # Of the error. Centres are refined in every round of a search, so they need not be exact.


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the (n_centres, n_points) squared distances from ``centres``, of shape (n_centres, n_features)."""
    out = np.zeros((len(centres), points.shape[1]), np.float32)
    _add_squares(np.ascontiguousarray(points, np.float32), np.ascontiguousarray(centres, np.float32), out)
    return out


def nearest(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest centre and the distance to it, from `squared_distances`."""
    labels, least = np.zeros(distances.shape[1], np.int32), distances[0].copy()
    _keep_least(distances, labels, least)
    return labels, least


def refine(points: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, float]:
    """Run k-means from ``centres``; return the centres that kept points, and the weighted squared error."""
    weighted = np.vstack([points * weights, weights]).T.astype(np.float64, order="C")
    error = np.inf
    for _ in range(_MOST_STEPS):
        labels, least = nearest(squared_distances(points, centres))
        sums = np.zeros((len(centres), weighted.shape[1]))
        _add_rows(weighted, labels, sums)
        sums = sums[sums[:, -1] > 0]
        centres = sums[:, :-1] / sums[:, -1:]
        previous, error = error, float(least @ weights)
        if previous - error <= _TOLERANCE * error:
            break
    return centres, error


@kernel
def _add_squares(points: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    for k in range(centres.shape[0]):
        for feature in range(points.shape[0]):
            centre = centres[k, feature]
            for i in range(points.shape[1]):
                gap = points[feature, i] - centre
                out[k, i] += gap * gap


@kernel
def take_if_nearer(k: int, distances: np.ndarray, labels: np.ndarray, least: np.ndarray) -> None:
    """Give centre ``k``, which follows all that were tried, the points that are nearer to it."""
    for i in range(len(distances)):
        # No branch: it would compile to masked stores, which are slow.
        labels[i] = max(labels[i], np.int32(k * (distances[i] < least[i])))
        least[i] = min(least[i], distances[i])


@kernel
def _keep_least(distances: np.ndarray, labels: np.ndarray, least: np.ndarray) -> None:
    for k in range(distances.shape[0]):
        take_if_nearer(k, distances[k], labels, least)


@kernel
def _add_rows(rows: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            sums[labels[i], column] += rows[i, column]
