"""Validity indices: how good is the partition that a subset of a pool of centroids makes? Lower is better.

An index is bound to its points once, and to a pool once a round. That gives a fitness, which scores many
subsets at a time from distances that are already known.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from napari_flock.clustering.kmeans import nearest, squared_distances
from napari_flock.compilation import kernel

INDICES = ("turi", "dunn", "s_dbw")
TURI_C = 25.0

Fitness = Callable[[np.ndarray], np.ndarray]
"""From subsets, as bool of shape (n_subsets, pool size), to their values."""
Index = Callable[[np.ndarray], Fitness]
"""From a pool, of shape (pool size, n_features), to its fitness."""
OwnIndex = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
"""A caller's index: ``(X, centres, labels)`` to a value to minimise."""


def bind_index(validity: str | OwnIndex, points: np.ndarray, weights: np.ndarray, turi_c: float) -> Index:
    """Return the named index, or a caller's own, on ``points`` of shape (n_features, n_points)."""
    if validity == "turi":
        return partial(turi, points, weights, c=turi_c)
    rows = np.ascontiguousarray(points.T, np.float64)
    if validity == "dunn":
        measure = _inverse_dunn(points)
    else:
        measure = partial(_s_dbw if isinstance(validity, str) else _own(validity), rows)
    return partial(_subset_by_subset, points, measure)


def quantisation_error(points: np.ndarray, weights: np.ndarray, pool: np.ndarray) -> Fitness:
    """Return the mean squared distance from a point to its nearest chosen centroid."""
    distances = squared_distances(points, pool) * (weights / weights.sum()).astype(np.float32)

    def fitness(subsets: np.ndarray) -> np.ndarray:
        errors = np.empty(len(subsets))
        _sum_least(distances, np.ascontiguousarray(subsets), np.empty(distances.shape[1], np.float32), errors)
        return errors

    return fitness


def turi(points: np.ndarray, weights: np.ndarray, pool: np.ndarray, *, c: float) -> Fitness:
    """Return Turi's V = (c g(K) + 1) intra / inter, where g is the N(2, 1) density; c = 0 gives Xie-Beni."""
    intra = quantisation_error(points, weights, pool)
    first, second = np.triu_indices(len(pool), 1)
    gaps = squared_distances(pool.T, pool)[first, second]
    order = np.argsort(gaps, kind="stable")
    first, second, gaps = first[order], second[order], gaps[order]

    def fitness(subsets: np.ndarray) -> np.ndarray:
        counts = subsets.sum(axis=1)
        inter = gaps[(subsets[:, first] & subsets[:, second]).argmax(axis=1)]
        prior = c * np.exp(-0.5 * (counts - 2.0) ** 2) / np.sqrt(2 * np.pi) + 1
        usable = (counts >= 2) & (inter > 0)
        return np.divide(prior * intra(subsets), inter, out=np.full(len(subsets), np.inf), where=usable)

    return fitness


_Measure = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


def _subset_by_subset(points: np.ndarray, measure: _Measure, pool: np.ndarray) -> Fitness:
    distances = squared_distances(points, pool)
    known: dict[bytes, float] = {}

    def value(subset: np.ndarray) -> float:
        key = subset.tobytes()
        if key not in known:
            known[key] = np.inf
            if (count := np.count_nonzero(subset)) >= 2:
                labels, least = nearest(distances[subset])
                if np.bincount(labels, minlength=count).all():
                    known[key] = measure(pool[subset], labels, least)
        return known[key]

    return lambda subsets: np.array([value(subset) for subset in subsets])


def _own(index: OwnIndex) -> Callable[..., float]:
    return lambda rows, centres, labels, _: float(np.nan_to_num(index(rows, centres, labels), nan=np.inf))


def _inverse_dunn(points: np.ndarray) -> _Measure:
    """Return 1 / D: the largest cluster diameter over the least distance between points of different clusters."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    pairs = np.sqrt(squared_distances(points, points.T))
    # The closest pair across any partition is an edge of the minimum spanning tree.
    tree = minimum_spanning_tree(pairs).tocoo()

    def measure(centres: np.ndarray, labels: np.ndarray, least: np.ndarray) -> float:
        separation = tree.data[labels[tree.row] != labels[tree.col]].min()
        return _largest_diameter(pairs, labels, np.sqrt(least), np.zeros(len(centres), np.float32)) / separation

    return measure


def _s_dbw(rows: np.ndarray, centres: np.ndarray, labels: np.ndarray, _: np.ndarray) -> float:
    """Return Scat + Dens_bw (Halkidi and Vazirgiannis 2001). A density of zero at both means counts as one."""
    count = len(centres)
    means, variances = np.zeros((2, count, rows.shape[1]))
    sizes = np.bincount(labels)[:, None]
    _add_powers(rows, labels, means, variances)
    whole = variances.sum(axis=0) / len(rows) - (means.sum(axis=0) / len(rows)) ** 2
    means /= sizes
    spreads = np.linalg.norm(variances / sizes - means**2, axis=1)
    near = np.zeros((count, count))
    _count_near_midpoints(rows, labels, means, spreads.sum() / count**2, near)
    at_means = np.maximum(near.diagonal(), 1)
    between = (near + near.T) / np.maximum.outer(at_means, at_means)
    return float(spreads.mean() / np.linalg.norm(whole) + (between.sum() - between.trace()) / (count * (count - 1)))


@kernel
def _sum_least(distances: np.ndarray, subsets: np.ndarray, least: np.ndarray, errors: np.ndarray) -> None:
    for subset in range(subsets.shape[0]):
        for i in range(len(least)):
            least[i] = np.inf
        for k in range(subsets.shape[1]):
            if subsets[subset, k]:
                for i in range(len(least)):
                    least[i] = min(least[i], distances[k, i])
        total = np.float32(0)
        for i in range(len(least)):
            total += least[i]
        errors[subset] = total


@kernel
def _largest_diameter(pairs: np.ndarray, labels: np.ndarray, radii: np.ndarray, reach: np.ndarray) -> float:
    for i in range(len(labels)):
        reach[labels[i]] = max(reach[labels[i]], radii[i])
    diameter = 0.0
    for i in range(len(labels)):
        if radii[i] + reach[labels[i]] > diameter:  # Else the triangle inequality rules this point out.
            for j in range(len(labels)):
                diameter = max(diameter, pairs[i, j] * (labels[j] == labels[i]))
    return diameter


@kernel
def _add_powers(rows: np.ndarray, labels: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    for i in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            sums[labels[i], feature] += rows[i, feature]
            squares[labels[i], feature] += rows[i, feature] ** 2


@kernel
def _count_near_midpoints(
    rows: np.ndarray, labels: np.ndarray, means: np.ndarray, squared_radius: float, near: np.ndarray
) -> None:
    for i in range(rows.shape[0]):
        own = labels[i]
        for other in range(means.shape[0]):
            squared = 0.0
            for feature in range(rows.shape[1]):
                squared += (rows[i, feature] - 0.5 * (means[own, feature] + means[other, feature])) ** 2
            near[own, other] += squared <= squared_radius
