"""Dividing a label into its unlike looks."""

import numpy as np
from numpy.typing import NDArray

from napari_flock.ranking.linear import Floats, some
from napari_flock.ranking.tree import k_means

# As many as the published tree has branches. Each further count costs a run of k-means in every round.
MAX_CONCEPTS = 8
# A silhouette compares all pairs, so it is taken on this many marks and as many likely images, in a few leading
# directions. More of either would find smaller looks, and slow every round.
_POINTS = 200
_WIDTH = 16
# By the usual reading of silhouettes, less than this shows no real structure.
_LEAST_SILHOUETTE = 0.25
# For each look, on average. With fewer, any stray image would be a look.
_LEAST_POINTS = 3


def find_concepts(yes: Floats, likely: Floats, rng: np.random.Generator) -> Floats:
    """Return the centre of each sub-concept, from the yes marks and the unmarked images that are likely a yes.

    The count is the one whose k-means clusters have the best silhouette, or 1 if none are clearly apart.
    """
    points = np.vstack([some(yes, _POINTS), some(likely, _POINTS)])
    centred = points - points.mean(axis=0)
    span = centred.T @ rng.standard_normal((len(points), _WIDTH), np.float32)
    for _ in range(2):
        span = np.linalg.qr(centred.T @ (centred @ span))[0]
    flat = centred @ span
    squares = np.einsum("ij,ij->i", flat, flat)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * flat @ flat.T, 0))

    chosen, highest = np.zeros(len(points), int), _LEAST_SILHOUETTE
    for count in range(2, min(MAX_CONCEPTS, len(points) // _LEAST_POINTS) + 1):
        labels = k_means(flat, count, rng)[1]
        if labels.any() and (score := silhouette(distances, labels)) > highest:
            chosen, highest = labels, score
    # A look that no mark confirms joins its nearest neighbour.
    return np.array([points[chosen == label].mean(axis=0) for label in np.unique(chosen[: min(len(yes), _POINTS)])])


def silhouette(distances: Floats, labels: NDArray[np.integer]) -> float:
    """Return the mean silhouette of clusters numbered from 0, without scikit-learn's checks of each input."""
    members = labels[:, None] == np.arange(labels.max() + 1)
    sums, sizes = distances @ members.astype(np.float32), members.sum(axis=0)
    within = sums[members] / np.maximum(sizes[labels] - 1, 1)
    between = np.where(members, np.inf, sums / sizes).min(axis=1)
    return float(np.mean((sizes[labels] > 1) * (between - within) / np.maximum(np.maximum(within, between), 1e-12)))
