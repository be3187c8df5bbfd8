"""The tree that both scorings share: nodes with a centre, split by k-means."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from napari_flock.clustering.kmeans import nearest, refine, squared_distances
from napari_flock.ranking.linear import Floats, Rows


@dataclass(eq=False)
class Node:
    """A part of feature space.

    Attributes
    ----------
    centre : ndarray of shape (n_features,)
        The mean of the images, marked or not, that formed the node.
    n_yes, n_no : int
        The marks in it.
    children : list of Node
        Empty for a leaf.
    """

    centre: Floats
    n_yes: int
    n_no: int
    children: list["Node"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> list["Node"]:
        """Return the leaves below this node, in the order of `walk`."""
        return [node for node in self.walk() if not node.children]

    def child_centres(self) -> Floats:
        """Return the (n_children, n_features) centres of the children."""
        return np.array([child.centre for child in self.children])

    def route(self, points: Floats) -> Rows:
        """Return the number of the leaf that each point reaches by always taking the nearest child."""
        leaves = np.zeros(len(points), np.intp)
        if self.children:
            choices, first = closest(points, self.child_centres()), 0
            for number, child in enumerate(self.children):
                inside = choices == number
                leaves[inside] = first + (child.route(points[inside]) if child.children else 0)
                first += len(child.leaves())
        return leaves


def closest(points: Floats, centres: Floats) -> Rows:
    """Return the nearest centre of each point, for points near the origin such as rows of length 1."""
    products = points @ centres.T
    products -= np.einsum("ij,ij->i", centres, centres) / 2
    return products.argmax(axis=1)


def k_means(points: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, NDArray[np.integer]]:
    """Return at most ``count`` centres, from greedy k-means++ starts, and each point's nearest."""
    columns = np.ascontiguousarray(points.T, np.float32)
    starts = [rng.integers(len(points))]
    least = squared_distances(columns, points[starts])[0].astype(np.float64)
    while len(starts) < count and least.sum() > 0:
        trials = rng.choice(len(points), 4, p=least / least.sum())
        remaining = np.minimum(least, squared_distances(columns, points[trials]))
        winner = remaining.sum(axis=1).argmin()
        starts.append(trials[winner])
        least = remaining[winner]
    centres = refine(columns, np.ones(len(points), np.float32), points[starts])[0].astype(np.float32)
    used, labels = np.unique(nearest(squared_distances(columns, centres))[0], return_inverse=True)
    return centres[used], labels


def tree_arrays(root: Node) -> dict[str, NDArray[np.generic]]:
    """Return a tree as plain arrays."""
    nodes = list(root.walk())
    counts = [(node.n_yes, node.n_no, len(node.children)) for node in nodes]
    return {"node_centres": np.array([node.centre for node in nodes]), "node_counts": np.array(counts)}


def tree_from_arrays(centres: NDArray[np.generic], counts: NDArray[np.generic], width: int) -> Node:
    """Rebuild a tree from `tree_arrays`; raise ValueError or LookupError if they are not one."""
    if centres.shape != (len(counts), width) or counts.dtype.kind != "i" or counts.astype(int).min() < 0:
        raise ValueError("its tree has the wrong shape")
    pending = list(zip(centres.astype(np.float32), counts.tolist(), strict=True))[::-1]

    def take() -> Node:
        centre, (n_yes, n_no, n_children) = pending.pop()
        return Node(centre, n_yes, n_no, [take() for _ in range(n_children)])

    root = take()
    if pending or not root.n_yes:
        raise ValueError("its nodes are not one tree")
    return root
