"""The default scoring: a tree of a label's sub-concepts, with a kernel expert at each leaf.

The root divides the label into sub-concepts. A node with more marks than one expert takes is divided again, so
training grows in step with the marks, where one expert for all of them would grow with their cube.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_flock.ranking.concepts import find_concepts
from napari_flock.ranking.embedding import Embedding
from napari_flock.ranking.expert import NO, YES, Expert, weigh
from napari_flock.ranking.leaves import OWN_SHARE, branch, by_expert, fair_sample, leaf_experts, leaf_scores, node_of
from napari_flock.ranking.linear import Floats, Rows, in_chunks
from napari_flock.ranking.tree import Node, closest, tree_arrays, tree_from_arrays

# Each trial of weights factors a matrix of this side, so more marks weigh better at a cubic cost.
WEIGHING_MARKS = 256
# How many marks the unmarked images count for in the threshold: they steady the first few, and soon give way.
_STAND_INS = 2
# Spreads the scores over 0 to 1: half the way from a no's target to a yes's comes to 0.98. It changes no order.
LOGIT_SLOPE = 6.0


@dataclass(frozen=True, eq=False)
class ExpertTree:
    """A fitted tree, on rows as `Embedding` makes them.

    Attributes
    ----------
    metric : ndarray of shape (width,)
        Multiplies a row into a point, in which each view has its learned weight.
    root : Node
        Its children are the sub-concepts.
    experts : list of Expert
        One for each leaf, or a single one that all leaves share while it can take every mark.
    threshold : float
        The experts' score above which a row is a yes.
    left_out : ndarray
        `decide` for each marked row given to `fit`, as if it had no mark. It is not stored.
    """

    metric: Floats
    root: Node
    experts: list[Expert]
    threshold: float
    left_out: Floats = field(default_factory=lambda: np.empty(0, np.float32), repr=False)

    @classmethod
    def fit(
        cls, rows: Floats, marks: NDArray[np.integer], embedding: Embedding, capacity: int, seed: int
    ) -> "ExpertTree":
        """Train on marked rows and a sample of unmarked ones (-1), with at most ``capacity`` marks to an expert."""
        targets = np.where(marks == 1, YES, NO).astype(np.float32)
        weighing = fair_sample(marks, WEIGHING_MARKS, seed)
        weights, ridge = weigh(rows[weighing], targets[weighing], embedding.views, scene=bool(embedding.scene))
        metric = np.repeat(np.sqrt(weights), embedding.views)
        points = rows * metric
        marked, unmarked = np.flatnonzero(marks >= 0), points[marks < 0]

        # A first expert tells which unmarked images are likely a yes, and they help to find the sub-concepts.
        taught = marked if len(marked) <= capacity else fair_sample(marks, capacity // 2, seed)
        pilot, left_out = Expert.fit(points[taught], targets[taught], ridge)
        guesses = _of_each(pilot, unmarked)
        threshold = _threshold(left_out, marks[taught], guesses)
        rng = np.random.default_rng(seed)
        centres = find_concepts(points[marks == 1], unmarked[guesses > threshold], rng)

        root = node_of(points.mean(axis=0), marks)
        most = len(marked) if len(marked) <= capacity else int(OWN_SHARE * capacity)
        branch(root, centres, points, marks, most, rng)
        tree = cls(metric, root, [pilot], threshold)
        if len(marked) > capacity:
            experts, left_out = leaf_experts(root, points[marked], targets[marked], marks[marked], ridge, capacity)
            guesses = _of_each(partial(leaf_scores, root, experts), unmarked)
            tree = cls(metric, root, experts, _threshold(left_out, marks[marked], guesses))
        return replace(tree, left_out=tree._logit(left_out))

    def decide(self, rows: Floats) -> Floats:
        """Return a score for each row, like a logit: positive for yes."""
        return self._logit(leaf_scores(self.root, self.experts, rows * self.metric))

    def tangents(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the offsets and slopes of the planes that touch `decide` at each of ``rows``."""
        points = rows * self.metric
        values, slopes = np.empty(len(rows), np.float32), np.empty_like(points)
        for number, inside in by_expert(self.root, self.experts, points):
            values[inside], slopes[inside] = self.experts[number].tangents(points[inside])
        slopes *= self.metric * np.float32(LOGIT_SLOPE)
        return self._logit(values) - np.einsum("ij,ij->i", slopes, rows), slopes

    def concept_of(self, rows: Floats) -> Rows:
        """Return the sub-concept nearest to each row."""
        return closest(rows * self.metric, self.root.child_centres())

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return what scoring needs, as plain arrays."""
        return {
            **tree_arrays(self.root),
            "metric": self.metric,
            "threshold": np.array([self.threshold]),
            "points": np.array([expert.points for expert in self.experts]),
            "coefficients": np.array([expert.coefficients for expert in self.experts]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], width: int) -> "ExpertTree":
        """Rebuild the tree from `to_arrays`, for rows of ``width`` numbers."""
        root = tree_from_arrays(arrays["node_centres"], arrays["node_counts"], width)
        metric, points, coefficients = (np.asarray(arrays[n], np.float32) for n in ("metric", "points", "coefficients"))
        if (
            (metric.shape, points.ndim, points.shape) != ((width,), 3, (*coefficients.shape, width))
            or len(points) not in (1, len(root.leaves()))
            or max(np.abs(points).max(), np.abs(metric).max()) > 2
        ):
            raise ValueError("its experts do not fit its tree")
        (threshold,) = map(float, arrays["threshold"])
        return cls(metric, root, list(map(Expert, points, coefficients)), threshold)

    def _logit(self, values: Floats) -> Floats:
        return (values - np.float32(self.threshold)) * np.float32(LOGIT_SLOPE)


def _of_each(score: Callable[[Floats], Floats], points: Floats) -> Floats:
    return in_chunks(lambda part: score(points[part]), np.empty(len(points), np.float32), 512)


def _threshold(left_out: Floats, marks: NDArray[np.integer], unmarked: Floats) -> float:
    """Return the score midway between a typical yes and a hard no, neither helped by its own mark.

    Pages of likeliest images give many a yes and few a no, so the middle of the targets is far too low. Unmarked
    images stand in for missing marks: the very highest for a yes, and the usual ones for a no.
    """
    yes, no = left_out[marks == 1], left_out[marks == 0]
    yes = yes[: len(yes) * (len(yes) > 1)]  # A lone yes has nothing else to be scored by.
    top, usual = np.quantile(unmarked, [0.995, 0.5]) if len(unmarked) else (YES / 2, 0.0)
    high = (yes.sum() + _STAND_INS * top) / (len(yes) + _STAND_INS)
    low = (no.sum() + _STAND_INS * min(usual, high)) / (len(no) + _STAND_INS)
    rest = unmarked[unmarked <= (high + low) / 2]
    return float(high + max(low, np.quantile(rest, 0.8) if len(rest) else low)) / 2
