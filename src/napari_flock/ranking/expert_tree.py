"""The default scoring: a tree of a label's sub-concepts, with a kernel expert at each leaf.

The root divides the label into sub-concepts. A node with more marks than one expert takes is divided again, so
training grows in step with the marks, where one expert for all of them would grow with their cube.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job
from napari_flock.ranking.concepts import find_concepts
from napari_flock.ranking.expert import MIDDLE, NO, YES, Expert, view_weights
from napari_flock.ranking.linear import Floats, Rows, best, some
from napari_flock.ranking.tree import Node, closest, k_means, tree_arrays, tree_from_arrays

_WEIGHING_MARKS = 256
_OWN_SHARE = 0.75
_BACKGROUND = 24
_SPLIT_POINTS = 600
_SPLIT_WIDTH = 48
_MAX_DEPTH = 24
_LOGIT_SLOPE = 6.0


@dataclass(frozen=True, eq=False)
class ExpertTree:
    """A fitted tree, on rows as `Embedding` makes them.

    Attributes
    ----------
    metric : ndarray of shape (width,)
        Multiplies a row into a point of length 1, in which each view has its learned weight.
    root : Node
        Its children are the sub-concepts.
    experts : list of Expert
        One for each leaf, or a single one that all leaves share while it can take every mark.
    """

    metric: Floats
    root: Node
    experts: list[Expert]
    _trained_on: list[tuple[Rows, Floats]] = field(default_factory=list, repr=False)

    @classmethod
    def fit(
        cls, rows: Floats, marks: NDArray[np.integer], views: Sequence[int], capacity: int, seed: int
    ) -> "ExpertTree":
        """Train on marked rows and a sample of unmarked ones (-1), with at most ``capacity`` marks to an expert."""
        targets = np.where(marks == 1, YES, NO).astype(np.float32)
        marked = np.flatnonzero(marks >= 0)
        weighing = _fair_sample(marks, _WEIGHING_MARKS, seed)
        metric = np.repeat(np.sqrt(view_weights(rows[weighing], targets[weighing], views)), views)
        points = rows * metric

        taught = np.append(_fair_sample(marks, capacity, seed), _background(points, marks))
        pilot = Expert.fit(points[taught], targets[taught])
        unmarked = np.flatnonzero(marks < 0)
        likely = unmarked[pilot(points[unmarked]) > MIDDLE]
        rng = np.random.default_rng(seed)
        centres = find_concepts(points[marks == 1], points[likely], rng)

        root = _node(points.mean(axis=0), marks)
        most = len(marked) if len(marked) <= capacity else max(1, int(_OWN_SHARE * capacity))
        _branch(root, centres, points, marks, most, rng)
        if len(marked) <= capacity:
            return cls(metric, root, [pilot], [(taught, targets[taught])])

        marked_points = points[marked]
        leaves = root.route(marked_points)
        closeness = np.array([leaf.centre for leaf in root.leaves()]) @ marked_points.T
        # Each expert also learns from the nearest marks beyond its leaf, so that neighbours agree at their border.
        lessons = [marked[best(near + 4 * (leaves == leaf), capacity)] for leaf, near in enumerate(closeness)]
        experts = Job(scheduler="threads").map(lambda own: Expert.fit(points[own], targets[own]), lessons, "")
        return cls(metric, root, list(experts), [(own, targets[own]) for own in lessons])

    def decide(self, rows: Floats) -> Floats:
        """Return a score for each row, like a logit: positive for yes."""
        points = rows * self.metric
        values = np.empty(len(rows), np.float32)
        for number, inside in self._by_expert(points):
            values[inside] = self.experts[number](points[inside])
        return _logit(values)

    def tangents(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the offsets and slopes of the planes that touch `decide` at each of ``rows``."""
        points = rows * self.metric
        values, slopes = np.empty(len(rows), np.float32), np.empty_like(points)
        for number, inside in self._by_expert(points):
            values[inside], slopes[inside] = self.experts[number].tangents(points[inside])
        slopes *= self.metric * np.float32(_LOGIT_SLOPE)
        return _logit(values) - np.einsum("ij,ij->i", slopes, rows), slopes

    def left_out(self, rows: Floats) -> Floats:
        """Return `decide` for the rows given to `fit`, each as if it had no mark."""
        values = self.decide(rows)
        for number, inside in self._by_expert(rows * self.metric):
            taught, targets = self._trained_on[number]
            own = np.isin(taught, inside)
            values[taught[own]] = _logit(self.experts[number].left_out(targets)[own])
        return values

    def concept_of(self, rows: Floats) -> Rows:
        """Return the sub-concept nearest to each row."""
        return closest(rows * self.metric, self.root.child_centres())

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return what scoring needs, as plain arrays."""
        return {
            **tree_arrays(self.root),
            "metric": self.metric,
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
            or max(np.abs(points).max(), np.abs(metric).max()) > 1.001
        ):
            raise ValueError("its experts do not fit its tree")
        return cls(metric, root, list(map(Expert, points, coefficients)))

    def _by_expert(self, points: Floats) -> list[tuple[int, Rows]]:
        leaves = self.root.route(points) if len(self.experts) > 1 else np.zeros(len(points), np.intp)
        return [(number, np.flatnonzero(leaves == number)) for number in np.unique(leaves)]


def _logit(values: Floats) -> Floats:
    return (values - np.float32(MIDDLE)) * np.float32(_LOGIT_SLOPE)


def _node(centre: Floats, marks: NDArray[np.integer]) -> Node:
    return Node(centre, int(np.count_nonzero(marks == 1)), int(np.count_nonzero(marks == 0)))


def _fair_sample(marks: NDArray[np.integer], most: int, seed: int) -> Rows:
    """Return at most ``most`` marks, cutting down the commoner answer first."""
    rare, common = sorted((np.flatnonzero(marks == answer) for answer in (1, 0)), key=len)
    rare = some(rare, most // 2, seed)
    return np.append(rare, some(common, most - len(rare), seed))


def _background(points: Floats, marks: NDArray[np.integer]) -> Rows:
    """Return unmarked images that stand in for no marks while there are few: some of those unlike every yes."""
    unmarked = np.flatnonzero(marks < 0)
    wanted = _BACKGROUND - np.count_nonzero(marks == 0)
    if wanted <= 0 or not len(unmarked):
        return unmarked[:0]
    yes = some(points[marks == 1], _WEIGHING_MARKS)
    closeness = (points[unmarked] @ yes.T).max(axis=1)
    return some(unmarked[closeness <= min(np.median(closeness), 0.3)], int(wanted))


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
