"""Validity indices: how good is the partition that a subset of a pool of centroids makes? Lower is better.

An index is bound to its points once, and to a pool once a round. That gives a fitness, which scores many
subsets at a time from distances that are already known.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_flock.clustering.kmeans import squared_distances, take_if_nearer
from napari_flock.compilation import kernel

INDICES = ("turi", "dunn", "s_dbw")
TURI_C = 25.0  # As in Omran's thesis.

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
        return partial(_by_partition, points, _inverse_dunn(points))
    return partial(
        _by_partition, points, partial(_s_dbw, rows) if isinstance(validity, str) else partial(_own, validity, rows)
    )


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


@dataclass(frozen=True, eq=False)
class _Partitions:
    """Subsets of a pool, with each point's nearest centroid and squared distance, of shape (n_subsets, n_points)."""

    pool: np.ndarray
    subsets: np.ndarray
    labels: np.ndarray
    least: np.ndarray


def _by_partition(points: np.ndarray, measure: Callable[[_Partitions], np.ndarray], pool: np.ndarray) -> Fitness:
    distances = squared_distances(points, pool)

    def fitness(subsets: np.ndarray) -> np.ndarray:
        shape = len(subsets), points.shape[1]
        labels, least, used = (
            np.zeros(shape, np.int32),
            np.full(shape, np.inf, np.float32),
            np.zeros(subsets.shape, bool),
        )
        _partition(distances, np.ascontiguousarray(subsets), labels, least, used)
        usable = (subsets.sum(axis=1) >= 2) & (used == subsets).all(axis=1)
        values = np.full(len(subsets), np.inf)
        if usable.any():
            values[usable] = measure(_Partitions(pool, subsets[usable], labels[usable], least[usable]))
        return values

    return fitness


def _own(index: OwnIndex, rows: np.ndarray, batch: _Partitions) -> np.ndarray:
    pairs = zip(batch.subsets, batch.labels, strict=True)
    values = np.array(
        [index(rows, batch.pool[subset], np.cumsum(subset)[labels] - 1) for subset, labels in pairs], float
    )
    return np.where(np.isnan(values), np.inf, values)


def _inverse_dunn(points: np.ndarray) -> Callable[[_Partitions], np.ndarray]:
    """Return 1 / D: the largest cluster diameter over the least distance between points of different clusters."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    pairs = np.sqrt(squared_distances(points, points.T))
    # The closest pair across any partition is an edge of the minimum spanning tree.
    tree = minimum_spanning_tree(pairs).tocoo()
    order = np.argsort(tree.data)
    ends, lengths = (tree.row[order], tree.col[order]), tree.data[order]

    def measure(batch: _Partitions) -> np.ndarray:
        diameters = np.zeros(len(batch.labels), np.float32)
        _largest_diameters(
            pairs, batch.labels, np.sqrt(batch.least), np.zeros(batch.subsets.shape, np.float32), diameters
        )
        return (
            diameters
            / lengths[(batch.labels.take(ends[0], axis=1) != batch.labels.take(ends[1], axis=1)).argmax(axis=1)]
        )

    return measure


def _s_dbw(rows: np.ndarray, batch: _Partitions) -> np.ndarray:
    """Return Scat + Dens_bw (Halkidi and Vazirgiannis 2001). A density of zero at both means counts as one."""
    counts = batch.subsets.sum(axis=1)
    means, squares = np.zeros((2, *batch.subsets.shape, rows.shape[1]))
    sizes = np.zeros((*batch.subsets.shape, 1))
    _add_powers(rows, batch.labels, sizes, means, squares)
    means /= np.maximum(sizes, 1)
    spreads = np.linalg.norm(squares / np.maximum(sizes, 1) - means**2, axis=2).sum(axis=1)
    near = np.zeros((*batch.subsets.shape, len(batch.pool)))
    by_feature = np.ascontiguousarray(means.mT)
    _count_near_midpoints(rows, batch.labels, by_feature, spreads / counts**2, np.empty(len(batch.pool)), near)
    near *= batch.subsets[:, None]
    at_means = np.maximum(near.diagonal(axis1=1, axis2=2), 1)
    between = (near + near.mT) / np.maximum(at_means[:, None], at_means[:, :, None])
    density = (between.sum(axis=(1, 2)) - between.trace(axis1=1, axis2=2)) / (counts * (counts - 1))
    return spreads / counts / np.linalg.norm(rows.var(axis=0)) + density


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
def _partition(
    distances: np.ndarray, subsets: np.ndarray, labels: np.ndarray, least: np.ndarray, used: np.ndarray
) -> None:
    for subset in range(subsets.shape[0]):
        for k in range(subsets.shape[1]):
            if subsets[subset, k]:
                take_if_nearer(k, distances[k], labels[subset], least[subset])
        for i in range(labels.shape[1]):
            used[subset, labels[subset, i]] = True


@kernel
def _largest_diameters(
    pairs: np.ndarray, every_labels: np.ndarray, every_radii: np.ndarray, reaches: np.ndarray, diameters: np.ndarray
) -> None:
    # Floats that are not negative order as their bits do, and a maximum of integers vectorises.
    bits, largest = pairs.view(np.int32), diameters.view(np.int32)
    for subset in range(len(diameters)):
        labels, radii, reach = every_labels[subset], every_radii[subset], reaches[subset]
        for i in range(len(labels)):
            reach[labels[i]] = max(reach[labels[i]], radii[i])
        for i in range(len(labels)):
            if radii[i] + reach[labels[i]] > diameters[subset]:  # Else the triangle inequality rules this point out.
                own, most = labels[i], largest[subset]
                for j in range(len(labels)):
                    most = max(most, np.int32(bits[i, j] * (labels[j] == own)))
                largest[subset] = most


@kernel
def _add_powers(rows: np.ndarray, labels: np.ndarray, sizes: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    for subset in range(labels.shape[0]):
        for i in range(rows.shape[0]):
            sizes[subset, labels[subset, i], 0] += 1
            for feature in range(rows.shape[1]):
                sums[subset, labels[subset, i], feature] += rows[i, feature]
                squares[subset, labels[subset, i], feature] += rows[i, feature] ** 2


@kernel
def _count_near_midpoints(
    rows: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    squared_radii: np.ndarray,
    squared: np.ndarray,
    near: np.ndarray,
) -> None:
    for subset in range(labels.shape[0]):
        for i in range(rows.shape[0]):
            own = labels[subset, i]
            for feature in range(rows.shape[1]):
                mirrored = 2 * rows[i, feature] - means[subset, feature, own]
                for other in range(len(squared)):
                    squared[other] = (squared[other] if feature else 0.0) + (
                        mirrored - means[subset, feature, other]
                    ) ** 2
            limit = 4 * squared_radii[subset]
            for other in range(len(squared)):
                near[subset, own, other] += squared[other] <= limit
