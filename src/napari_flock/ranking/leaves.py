"""Dividing a tree until no leaf holds more marks than an expert takes, and training an expert for each leaf."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job
from napari_flock.ranking.expert import Expert
from napari_flock.ranking.linear import Floats, Rows, best, some
from napari_flock.ranking.tree import Node, closest, k_means

# Of an expert's capacity, the most for its own leaf and the part for marks from everywhere. The rest goes to its
# neighbours' nearest. More of its own means fewer experts, which agree less at their borders.
OWN_SHARE = 0.75
_COMMON_SHARE = 0.15
# A split has only to divide the marks, so it is found on a sample, in the columns that vary most. More of either gives
# tidier leaves and slower rounds.
_SPLIT_POINTS = 600
_SPLIT_WIDTH = 48
# Even splits never get this deep. It ends a run of splits that each shed a few marks.
_MAX_DEPTH = 24


def node_of(centre: Floats, marks: NDArray[np.integer]) -> Node:
    """Return a leaf that counts some marks."""
    return Node(centre, int(np.count_nonzero(marks == 1)), int(np.count_nonzero(marks == 0)))


def fair_sample(kinds: NDArray[np.integer], most: int, seed: int) -> Rows:
    """Return at most ``most`` marks, cutting down the commoner answers first. Negative ``kinds`` are no marks."""
    groups = sorted((np.flatnonzero(kinds == kind) for kind in np.unique(kinds[kinds >= 0])[::-1]), key=len)
    chosen = np.empty(0, np.intp)
    for place, group in enumerate(groups):
        chosen = np.append(chosen, some(group, (most - len(chosen)) // (len(groups) - place), seed))
    return chosen


def leaf_experts(
    root: Node, points: Floats, targets: Floats, kinds: NDArray[np.integer], ridge: float, capacity: int
) -> tuple[list[Expert], Floats]:
    """Return an expert for each leaf, and each mark's score, without that mark, by the expert of its leaf."""
    leaves = root.route(points)
    closeness = np.array([leaf.centre for leaf in root.leaves()]) @ points.T
    # All experts share some marks from everywhere. One that had met only yes would say yes to any stray image.
    closeness[:, fair_sample(kinds, int(_COMMON_SHARE * capacity), 0)] += 50
    left_out = targets.copy()

    def train(leaf: int) -> Expert:
        # It also learns from the nearest marks beyond its leaf, so that neighbours agree at their border.
        taught = best(closeness[leaf] + 100 * (leaves == leaf), capacity)
        expert, scores = Expert.fit(points[taught], targets[taught], ridge)
        own = leaves[taught] == leaf
        left_out[taught[own]] = scores[own]
        return expert

    return list(Job(scheduler="threads").map(train, range(len(closeness)), "Training")), left_out


def branch(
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
        node.children.append(child := node_of(centre, marks[inside]))
        count = child.n_yes + child.n_no
        if count > most and depth < _MAX_DEPTH:
            own, own_marks = points[inside], marks[inside]
            sample = some(own[own_marks >= 0], _SPLIT_POINTS)
            parts = k_means(sample[:, best(sample.var(axis=0), _SPLIT_WIDTH)], min(8, -(-count // most)), rng)[1]
            if parts.any():
                means = np.array([sample[parts == part].mean(axis=0) for part in range(parts.max() + 1)])
                branch(child, means, own, own_marks, most, rng, depth + 1)


def by_expert(root: Node, experts: Sequence[Expert], points: Floats) -> list[tuple[int, Rows]]:
    """Return the number of each expert that is needed, with the points that fall to it."""
    leaves = root.route(points) if len(experts) > 1 else np.zeros(len(points), np.intp)
    return [(number, np.flatnonzero(leaves == number)) for number in np.unique(leaves)]


def leaf_scores(root: Node, experts: Sequence[Expert], points: Floats) -> Floats:
    """Return each point's score by the expert of its leaf."""
    if len(experts) == 1:
        return experts[0](points)
    values = np.empty((len(points), *experts[0].coefficients.shape[1:]), points.dtype)
    for number, inside in by_expert(root, experts, points):
        values[inside] = experts[number](points[inside])
    return values
