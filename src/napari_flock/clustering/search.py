"""The rounds of DCPSO (Omran's Figure 6.1): choose from a pool, refine by k-means, renew the pool."""

from dataclasses import dataclass

import numpy as np

from napari_flock.clustering.kmeans import nearest, refine, squared_distances
from napari_flock.clustering.optimizers import Swarm, best_subsets
from napari_flock.clustering.validity import Index, quantisation_error, turi
from napari_flock.execution import Job

_MOST_ROUNDS = 50  # It only bounds the time; a search ends when it stalls.
_LEAST_SHARE = 0.005  # Smaller clusters are outliers, whose distance from the rest would flatter the index.
_STRONG_COMPONENT = 0.01  # Of the variance. K clusters span K - 1 directions, and weaker ones count as noise.


@dataclass(frozen=True)
class Candidate:
    """A partition, by its centres of shape (count, n_features), and its index value; lower is better."""

    centres: np.ndarray
    value: float


def search_by_index(
    points: np.ndarray,
    index: Index,
    pool_size: int,
    swarm: Swarm,
    rng: np.random.Generator,
    *,
    count: int | None = None,
    round_patience: int = 2,
    job: Job = Job(),  # noqa: B008
) -> dict[int, Candidate]:
    """Run the published algorithm on ``points`` (n_features, n_points); return the best refined partition by count.

    Rounds end when ``round_patience`` of them in a row have not lowered the index.
    """
    weights = np.ones(points.shape[1])
    counts = None if count is None else np.array([count])
    centres = np.empty((0, len(points)))
    found: dict[int, Candidate] = {}
    least, stalled = np.inf, 0
    for round_ in range(_MOST_ROUNDS):
        job.report(round_ / (round_ + 3), "Searching")
        pool = renewed_pool(centres, points, weights, pool_size, rng, spread=False)
        if len(pool) < 2:
            return {1: Candidate(pool, np.inf)}
        (subset,) = best_subsets(index(pool), len(pool), swarm, rng, _within(counts, len(pool)), job.check)
        centres, _ = refine(points, weights, pool[subset] if subset.sum() >= 2 else pool)
        value = index_value(index, centres)
        _keep_better(found, Candidate(centres, value))
        least, stalled = (value, 0) if value < least else (least, stalled + 1)
        if stalled >= round_patience:
            break
    return found


def search_each_count(
    points: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    pool_size: int,
    swarm: Swarm,
    rng: np.random.Generator,
    *,
    rounds: int = 2,
    job: Job = Job(),  # noqa: B008
) -> dict[int, Candidate]:
    """Run a swarm for each of ``counts``; return the refined partition with the least squared error by count.

    Raw subsets of different sizes are never compared, for that rewards outlying centroids. Counts above the
    number of distinct points are cut down to it.
    """
    centres = np.empty((0, len(points)))
    found: dict[int, Candidate] = {}
    for round_ in range(rounds):
        job.report(round_ / rounds, "Searching")
        pool = renewed_pool(centres, points, weights, pool_size, rng, spread=True)
        fitness = quantisation_error(points, weights, pool)
        for subset in best_subsets(fitness, len(pool), swarm, rng, _within(counts, len(pool)), job.check):
            job.check()
            _keep_better(found, Candidate(*refine(points, weights, pool[subset])))
        centres = found[min(found, key=lambda count: abs(2 * count - pool_size))].centres
    return dict(sorted(found.items()))


def rate_counts(points: np.ndarray, found: dict[int, Candidate]) -> dict[int, Candidate]:
    """Rate refined partitions by Xie-Beni; the value is infinite for too few clusters, or for a tiny one.

    K centres span at most K - 1 directions, so strong principal components set a floor on K, as far as they
    stand well above the weakest, which is taken for noise.
    """
    weights = np.ones(points.shape[1])
    variances = np.linalg.svd(points - points.mean(axis=1, keepdims=True), compute_uv=False) ** 2
    strong = (variances > _STRONG_COMPONENT * variances.sum()) & (variances > 3 * variances[-1])
    floor = min(int(strong.sum()) + 1, max(found))
    rated = {}
    for count, candidate in found.items():
        labels, _ = nearest(squared_distances(points, candidate.centres))
        usable = count >= max(floor, 2) and np.bincount(labels).min() >= _LEAST_SHARE * len(labels)
        value = index_value(lambda pool: turi(points, weights, pool, c=0), candidate.centres) if usable else np.inf
        rated[count] = Candidate(candidate.centres, value)
    return rated


def index_value(index: Index, centres: np.ndarray) -> float:
    """Return the index of the partition that all of ``centres`` make."""
    return float(index(centres)(np.ones((1, len(centres)), bool))[0]) if len(centres) > 1 else np.inf


def renewed_pool(
    kept: np.ndarray, points: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator, *, spread: bool
) -> np.ndarray:
    """Return ``kept`` centres followed by distinct points drawn at random, up to ``size`` in all.

    With ``spread`` a point's chance grows with its squared distance from the pool, so small clusters get a centroid.
    """
    pool = list(kept)
    least = squared_distances(points, kept).min(axis=0) if pool else np.full(points.shape[1], np.inf)
    while len(pool) < size and least.any():
        chances = np.cumsum(weights * (least if spread and pool else least > 0))
        pool.append(points[:, np.searchsorted(chances, rng.random() * chances[-1], side="right")])
        least = np.minimum(least, squared_distances(points, pool[-1][None])[0])
    return np.array(pool, np.float64)


def _within(counts: np.ndarray | None, pool_size: int) -> np.ndarray | None:
    return None if counts is None else np.unique(np.minimum(counts, pool_size))


def _keep_better(found: dict[int, Candidate], candidate: Candidate) -> None:
    count = len(candidate.centres)
    if count not in found or candidate.value < found[count].value:
        found[count] = candidate
