"""One model for classes that exclude each other.

A linear discriminant, trained on the marks and on its own guesses for the unmarked images, finds where each class lies
in the folder. Kernel experts, on the same tree as a label's, learn what it gets wrong of the marks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import softmax

from napari_flock.ranking.examples import MarkedRows
from napari_flock.ranking.expert import Expert, solver, weigh
from napari_flock.ranking.expert_tree import WEIGHING_MARKS
from napari_flock.ranking.leaves import OWN_SHARE, branch, fair_sample, leaf_experts, leaf_scores, node_of
from napari_flock.ranking.linear import Floats
from napari_flock.ranking.tree import Node, tree_arrays, tree_from_arrays

# As many as a label's expert takes by default.
CAPACITY = 768
# Each of these five was halved and doubled on seven folders, and the share wrong moved little more than between runs.
# The discriminant's part of a score. The experts make up the rest, so a class that no plane bounds is still learned.
_LINEAR_SHARE = 0.6
# Rounds of guessing and fitting to the guesses.
_ROUNDS = 5
# Turns scores into guesses: a lead of 0.2 makes a class 20 times as likely.
_GUESS_SHARPNESS = 15.0
# The discriminant takes its many columns for independent evidence, and is far too sure without this.
_TEMPERING = 0.2
# Of the covariance within classes, toward a sphere.
_SHRINKAGE = 0.1
# The discriminant smooths already, so the experts may trust a mark more than a label's do.
RIDGE_SHARE = 0.3
# Lower than any score, for a class that has no example.
_NEVER = -1e4


@dataclass(frozen=True, eq=False)
class ClassTree:
    """A fitted model, on rows as `Embedding` makes them.

    Attributes
    ----------
    metric, root, experts
        As in `ExpertTree`. An expert has a column of coefficients for each class.
    slopes, offsets : ndarray of shape (width, n_classes) and (n_classes,)
        The discriminant.
    """

    metric: Floats
    root: Node
    experts: list[Expert]
    slopes: Floats
    offsets: Floats

    @classmethod
    def fit(
        cls,
        examples: MarkedRows,
        unmarked: Floats,
        views: Sequence[int],
        start: "ClassTree | None" = None,
        kept: float = 0,
    ) -> "ClassTree":
        """Train on examples, at least one of which has a class, and a sample of unmarked rows.

        The share ``kept`` of the discriminant is that of ``start``, which holds what another folder's unmarked images
        taught. It counts only while both know the same classes.
        """
        rows, marks = examples
        kinds, taught = examples.classes(), (marks == 1).any(axis=0)
        even = np.float32(1 / taught.sum()) * taught
        answers = (marks == 1).astype(np.float32)
        weighing = fair_sample(kinds, WEIGHING_MARKS, 0)
        weights, ridge = weigh(rows[weighing], answers[weighing] - even, views)
        metric, ridge = np.repeat(np.sqrt(weights), views), RIDGE_SHARE * ridge
        points, every = rows * metric, np.vstack([rows, unmarked])

        # An image with only noes takes part like an unmarked one, but is never guessed to be what it is not.
        allowed = np.vstack([marks != 0, np.ones((len(unmarked), len(taught)), bool)]) & taught
        known, pilot = np.flatnonzero(kinds >= 0), fair_sample(kinds, CAPACITY, 0)
        solve, likeness = solver(points[pilot], ridge), Expert(points[pilot], answers[pilot]).kernel(every * metric)
        placed = every[allowed.any(axis=1)]
        products, linear = placed.T @ placed, np.zeros(allowed.shape, np.float32) + even
        for _ in range(_ROUNDS):
            scores = linear + likeness @ solve(answers[pilot] - linear[pilot])
            guesses = softmax(np.where(allowed, _GUESS_SHARPNESS * scores, _NEVER), axis=1) * allowed
            guesses[known] = answers[known]
            slopes, offsets = _discriminant(every, guesses, products)
            if start and np.array_equal(start.offsets != _NEVER, taught):
                slopes += kept * (start.slopes - slopes)
                offsets += kept * (start.offsets - offsets)
            offsets[~taught] = _NEVER
            linear = _linear_scores(every, slopes, offsets)

        model = cls(metric, node_of(points.mean(axis=0), (kinds >= 0).astype(int)), [], slopes, offsets)
        residuals = (guesses - linear)[: len(rows)]
        if len(rows) <= CAPACITY:
            return replace(model, experts=[Expert(points, solver(points, ridge)(residuals))])
        most, rng = int(OWN_SHARE * CAPACITY), np.random.default_rng(0)
        branch(model.root, model.root.centre[None], points, (kinds >= 0).astype(int), most, rng)
        return replace(model, experts=leaf_experts(model.root, points, residuals, kinds + 1, ridge, CAPACITY)[0])

    def scores(self, rows: Floats) -> Floats:
        """Return (n_rows, n_classes) scores of about 0 to 1, and minus infinity for a class with no example."""
        scores = _linear_scores(rows, self.slopes, self.offsets)
        scores += leaf_scores(self.root, self.experts, rows * self.metric)
        scores[:, self.offsets == _NEVER] = -np.inf
        return scores

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return what scoring needs, as plain arrays."""
        return {
            **tree_arrays(self.root),
            **{name: getattr(self, name) for name in ("metric", "slopes", "offsets")},
            "points": np.array([expert.points for expert in self.experts]),
            "coefficients": np.array([expert.coefficients for expert in self.experts]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], width: int) -> "ClassTree":
        """Rebuild the model from `to_arrays`, for rows of ``width`` numbers."""
        root = tree_from_arrays(arrays["node_centres"], arrays["node_counts"], width)
        parts = [np.asarray(arrays[n], np.float32) for n in ("metric", "slopes", "offsets", "points", "coefficients")]
        metric, slopes, offsets, points, coefficients = parts
        n_experts, n_points, count = coefficients.shape
        shapes = [(width,), (width, count), (count,), (n_experts, n_points, width), coefficients.shape]
        if [part.shape for part in parts] != shapes or n_experts not in (1, len(root.leaves())) or not n_points:
            raise ValueError("its experts do not fit its tree")
        return cls(metric, root, list(map(Expert, points, coefficients)), slopes, offsets)


def _linear_scores(rows: Floats, slopes: Floats, offsets: Floats) -> Floats:
    taught = offsets != _NEVER
    rest = np.float32((1 - _LINEAR_SHARE) / taught.sum()) * taught
    return np.asarray(_LINEAR_SHARE * softmax(rows @ slopes + offsets, axis=1) + rest, np.float32)


def _discriminant(rows: Floats, guesses: Floats, products: Floats) -> tuple[Floats, Floats]:
    """Return the slopes and offsets of a linear discriminant for rows with soft classes, all equally likely."""
    sizes = np.maximum(guesses.sum(axis=0), 1e-6)
    means = guesses.T @ rows / sizes[:, None]
    within = (products - (means.T * sizes) @ means).astype(np.float64) / sizes.sum()
    # With few images for their dimensions, the covariance is a poor estimate. The floor is for identical images.
    shrinkage = _SHRINKAGE + len(within) / len(rows)
    within.flat[:: len(within) + 1] += shrinkage * np.trace(within) / len(within) + 1e-5
    slopes = _TEMPERING * linalg.cho_solve(linalg.cho_factor(within, check_finite=False), means.T, check_finite=False)
    return slopes.astype(np.float32), (-np.einsum("kw,wk->k", means, slopes) / 2).astype(np.float32)
