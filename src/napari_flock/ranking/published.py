"""The tree and confidence of Chiang, Hung, Hung and Leow (2008), step by step.

Marks are 1 for yes, 0 for no and -1 for unmarked. Equation numbers are the paper's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from napari_flock.clustering.kmeans import squared_distances
from napari_flock.ranking.linear import Floats, Rows
from napari_flock.ranking.tree import Node, k_means, tree_arrays, tree_from_arrays

# The paper has no limit. This one only ends a run of splits that each shed a few points.
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Rules:
    """The paper's b, H_s and H_d."""

    max_branches: int = 8
    purity: float = 0.8
    min_marks: int = 5


def balanced(marks: NDArray[np.integer], rng: np.random.Generator) -> Rows:
    """Return the images that are kept when the no marks are cut down, at random, to as many as the yes marks."""
    dropped = rng.permutation(np.flatnonzero(marks == 0))[np.count_nonzero(marks == 1) :]
    return np.delete(np.arange(len(marks)), dropped)


def stops(n_yes: int, n_no: int, rules: Rules) -> bool:
    """Equation 1: a node is a leaf when it has few marks, or when they mostly agree."""
    total = n_yes + n_no
    return total < max(1, rules.min_marks) or max(n_yes, n_no) / total > rules.purity


def entropy(n_yes: int, n_no: int) -> float:
    """Equation 2, in bits. A node with no marks says nothing of the label, and so is never the best."""
    if not n_yes + n_no:
        return np.inf
    share = n_yes / (n_yes + n_no)
    return float((entr(share) + entr(1 - share)) / np.log(2))


def split_score(children: NDArray[np.integer], marks: NDArray[np.integer]) -> float:
    """Equation 3: the entropy of the purest child, given each image's child."""
    return min(entropy(*_counts(marks[children == child])) for child in np.unique(children))


def grow(points: Floats, marks: NDArray[np.integer], rules: Rules, rng: np.random.Generator, depth: int = 0) -> Node:
    """Table 1: split by k-means, with the branch count of equation 4, until equation 1 says stop.

    The root is always split. After a first example it would be a leaf, and all images would score the same.
    """
    node = Node(points.mean(axis=0, dtype=np.float64).astype(np.float32), *_counts(marks))
    if depth == _MAX_DEPTH or (depth and stops(node.n_yes, node.n_no, rules)):
        return node
    chosen, least = None, np.inf
    for count in range(2, rules.max_branches + 1):
        children = k_means(points, count, rng)[1]
        if children.any() and (score := split_score(children, marks)) < least:
            chosen, least = children, score
        if least == 0:  # Nothing beats a pure child, and of equal scores the fewest branches win.
            break
    for child in () if chosen is None else np.unique(chosen):
        node.children.append(grow(points[chosen == child], marks[chosen == child], rules, rng, depth + 1))
    return node


def child_weights(points: Floats, centres: Floats) -> NDArray[np.float64]:
    """Equation 6: (n_children, n_points) normalised inverse distances. A point on a centre belongs to it alone."""
    distances = np.sqrt(squared_distances(points.T, centres), dtype=np.float64)
    inverse = np.divide(distances.min(axis=0), distances, out=np.ones_like(distances), where=distances > 0)
    return inverse / inverse.sum(axis=0)


def confidence(node: Node, points: Floats, root_yes: int) -> NDArray[np.float64]:
    """Equation 5: a leaf's share of all yes marks, weighed upward by `child_weights`."""
    if not node.children or not node.n_yes:
        return np.full(len(points), node.n_yes / root_yes)
    below = [confidence(child, points, root_yes) for child in node.children]
    return (child_weights(points, node.child_centres()) * below).sum(axis=0)


@dataclass(frozen=True, eq=False)
class PublishedTree:
    """The paper's classifier. The paper only ranks; the threshold is ours, and best separates the marks."""

    root: Node
    threshold: float
    spread: float

    @classmethod
    def fit(cls, points: Floats, marks: NDArray[np.integer], rules: Rules, seed: int) -> "PublishedTree":
        """Balance the marks and grow the tree on them and the unmarked points."""
        rng = np.random.default_rng(seed)
        kept = balanced(marks, rng)
        root = grow(points[kept], marks[kept], rules, rng)
        values = confidence(root, np.asfortranarray(points), root.n_yes)
        others = values[marks == 0] if (marks == 0).any() else values[marks < 0]
        return cls(root, _threshold(values[marks == 1], others), float(values.std()) or 1.0)

    def confidence(self, points: Floats) -> NDArray[np.float64]:
        """Return equation 5 at the root."""
        return confidence(self.root, np.asfortranarray(points), self.root.n_yes)

    def decide(self, points: Floats) -> Floats:
        """Return the confidence past the threshold, in standard deviations."""
        return ((self.confidence(points) - self.threshold) / self.spread).astype(np.float32)

    def concept_of(self, points: Floats) -> Rows:
        """Return each point's sub-concept: the nearest leaf that holds a yes mark."""
        centres = np.array([leaf.centre for leaf in self.root.leaves() if leaf.n_yes])
        return squared_distances(points.T, centres).argmin(axis=0)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the classifier as plain arrays."""
        return {**tree_arrays(self.root), "threshold": np.array([self.threshold, self.spread])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], width: int) -> "PublishedTree":
        """Rebuild the classifier from `to_arrays`, for rows of ``width`` numbers."""
        threshold, spread = map(float, arrays["threshold"])
        if spread <= 0:
            raise ValueError("its spread is not positive")
        return cls(tree_from_arrays(arrays["node_centres"], arrays["node_counts"], width), threshold, spread)


def _counts(marks: NDArray[np.integer]) -> tuple[int, int]:
    return int(np.count_nonzero(marks == 1)), int(np.count_nonzero(marks == 0))


def _threshold(yes: NDArray[np.float64], others: NDArray[np.float64]) -> float:
    """Return the cut with the best balanced accuracy."""
    values = np.unique(np.append(yes, others))
    if not len(others) or len(values) == 1:
        return float(yes.min()) * (1 - 1e-6)
    cuts = (values[1:] + values[:-1]) / 2
    below = [np.searchsorted(np.sort(side), cuts) / len(side) for side in (others, yes)]
    return float(cuts[np.argmax(below[0] - below[1])])
