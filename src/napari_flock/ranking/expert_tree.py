"""The default scoring: a tree of a label's sub-concepts, with a kernel expert at each leaf.

The root divides the label into sub-concepts. A node with more marks than one expert takes is divided again, so
training grows in step with the marks, where one expert for all of them would grow with their cube.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job
from napari_flock.ranking.concepts import find_concepts
from napari_flock.ranking.expert import NO, YES, Expert, weigh
from napari_flock.ranking.linear import Floats, Rows, best, in_chunks, some
from napari_flock.ranking.tree import Node, closest, k_means, tree_arrays, tree_from_arrays

# Each trial of weights factors a matrix of this side, so more marks weigh better at a cubic cost.
_WEIGHING_MARKS = 256
# How many marks the unmarked images count for in the threshold: they steady the first few, and soon give way.
_STAND_INS = 2
# Of an expert's capacity, the most for its own leaf and the part for marks from everywhere. The rest goes to its
# neighbours' nearest. More of its own means fewer experts, which agree less at their borders.
_OWN_SHARE = 0.75
_COMMON_SHARE = 0.15
# A split has only to divide the marks, so it is found on a sample, in the columns that vary most. More of either gives
# tidier leaves and slower rounds.
_SPLIT_POINTS = 600
_SPLIT_WIDTH = 48
# Even splits never get this deep. It ends a run of splits that each shed a few marks.
_MAX_DEPTH = 24
# Spreads the scores over 0 to 1: half the way from a no's target to a yes's comes to 0.98. It changes no order.
_LOGIT_SLOPE = 6.0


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
        cls, rows: Floats, marks: NDArray[np.integer], views: Sequence[int], capacity: int, seed: int
    ) -> "ExpertTree":
        """Train on marked rows and a sample of unmarked ones (-1), with at most ``capacity`` marks to an expert."""
        targets = np.where(marks == 1, YES, NO).astype(np.float32)
        weighing = _fair_sample(marks, _WEIGHING_MARKS, seed)
        weights, ridge = weigh(rows[weighing], targets[weighing], views)
        metric = np.repeat(np.sqrt(weights), views)
        points = rows * metric
        marked, unmarked = np.flatnonzero(marks >= 0), points[marks < 0]

        # A first expert tells which unmarked images are likely a yes, and they help to find the sub-concepts.
        taught = marked if len(marked) <= capacity else _fair_sample(marks, capacity // 2, seed)
        pilot, left_out = Expert.fit(points[taught], targets[taught], ridge)
        guesses = _of_each(pilot, unmarked)
        threshold = _threshold(left_out, marks[taught], guesses)
        rng = np.random.default_rng(seed)
        centres = find_concepts(points[marks == 1], unmarked[guesses > threshold], rng)

        root = _node(points.mean(axis=0), marks)
        most = len(marked) if len(marked) <= capacity else int(_OWN_SHARE * capacity)
        _branch(root, centres, points, marks, most, rng)
        tree = cls(metric, root, [pilot], threshold)
        if len(marked) > capacity:
            experts, left_out = _leaf_experts(root, points[marked], targets[marked], ridge, capacity)
            tree = replace(tree, experts=experts)
            tree = replace(tree, threshold=_threshold(left_out, marks[marked], _of_each(tree._scores, unmarked)))
        return replace(tree, left_out=tree._logit(left_out))

    def decide(self, rows: Floats) -> Floats:
        """Return a score for each row, like a logit: positive for yes."""
        return self._logit(self._scores(rows * self.metric))

    def tangents(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the offsets and slopes of the planes that touch `decide` at each of ``rows``."""
        points = rows * self.metric
        values, slopes = np.empty(len(rows), np.float32), np.empty_like(points)
        for number, inside in self._by_expert(points):
            values[inside], slopes[inside] = self.experts[number].tangents(points[inside])
        slopes *= self.metric * np.float32(_LOGIT_SLOPE)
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

    def _scores(self, points: Floats) -> Floats:
        if len(self.experts) == 1:
            return self.experts[0](points)
        values = np.empty(len(points), points.dtype)
        for number, inside in self._by_expert(points):
            values[inside] = self.experts[number](points[inside])
        return values

    def _by_expert(self, points: Floats) -> list[tuple[int, Rows]]:
        leaves = self.root.route(points) if len(self.experts) > 1 else np.zeros(len(points), np.intp)
        return [(number, np.flatnonzero(leaves == number)) for number in np.unique(leaves)]

    def _logit(self, values: Floats) -> Floats:
        return (values - np.float32(self.threshold)) * np.float32(_LOGIT_SLOPE)


def _of_each(score: Callable[[Floats], Floats], points: Floats) -> Floats:
    return in_chunks(lambda part: score(points[part]), np.empty(len(points), np.float32), 512)


def _node(centre: Floats, marks: NDArray[np.integer]) -> Node:
    return Node(centre, int(np.count_nonzero(marks == 1)), int(np.count_nonzero(marks == 0)))


def _fair_sample(marks: NDArray[np.integer], most: int, seed: int) -> Rows:
    """Return at most ``most`` marks, cutting down the commoner answer first."""
    rare, common = sorted((np.flatnonzero(marks == answer) for answer in (1, 0)), key=len)
    rare = some(rare, most // 2, seed)
    return np.append(rare, some(common, most - len(rare), seed))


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


def _leaf_experts(
    root: Node, points: Floats, targets: Floats, ridge: float, capacity: int
) -> tuple[list[Expert], Floats]:
    """Return an expert for each leaf, and each mark's score, without that mark, by the expert of its leaf."""
    leaves = root.route(points)
    closeness = np.array([leaf.centre for leaf in root.leaves()]) @ points.T
    # All experts share some marks from everywhere. One that had met only yes would say yes to any stray image.
    closeness[:, _fair_sample((targets == YES).astype(int), int(_COMMON_SHARE * capacity), 0)] += 50
    left_out = targets.copy()

    def train(leaf: int) -> Expert:
        # It also learns from the nearest marks beyond its leaf, so that neighbours agree at their border.
        taught = best(closeness[leaf] + 100 * (leaves == leaf), capacity)
        expert, scores = Expert.fit(points[taught], targets[taught], ridge)
        own = leaves[taught] == leaf
        left_out[taught[own]] = scores[own]
        return expert

    return list(Job(scheduler="threads").map(train, range(len(closeness)), "Training")), left_out


def _branch(
    node: Node,
    centres: Floats,
    points: Floats,
    marks: NDArray[np.integer],
    most: int,
    rng: np.random.Generator,
    depth: int = 0,
) -> None:
    """Give ``node`` a child at each centre, and divide those that hold more than ``most`` marks."""
    choices = closest(points, centres)
    for number, centre in enumerate(centres):
        inside = choices == number
        node.children.append(child := _node(centre, marks[inside]))
        count = child.n_yes + child.n_no
        if count > most and depth < _MAX_DEPTH:
            own, own_marks = points[inside], marks[inside]
            sample = some(own[own_marks >= 0], _SPLIT_POINTS)
            parts = k_means(sample[:, best(sample.var(axis=0), _SPLIT_WIDTH)], min(8, -(-count // most)), rng)[1]
            if parts.any():
                means = np.array([sample[parts == part].mean(axis=0) for part in range(parts.max() + 1)])
                _branch(child, means, own, own_marks, most, rng, depth + 1)
