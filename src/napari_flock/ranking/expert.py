"""Kernel ridge regression on a bounded number of marks, and the weights of the views that it compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import lapack

from napari_flock.ranking.linear import Floats

# An image far from every mark scores 0, and so leans to no: most of a folder lacks any one label.
YES, NO = 1.0, -0.3
MIDDLE = (YES + NO) / 2
RIDGE = 0.3
SHARPNESS = 2.0


def similarity(products: Floats) -> Floats:
    """Turn inner products of unit rows, already multiplied by `SHARPNESS`, into kernel values, in place."""
    products -= np.float32(SHARPNESS)
    return np.exp(products, out=products)


@dataclass(frozen=True, eq=False)
class Expert:
    """The score ``sum_i coefficient_i exp(SHARPNESS (x . point_i - 1))`` of a row x of length 1."""

    points: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, points: Floats, targets: Floats) -> "Expert":
        """Solve for the coefficients that bring the points' scores near their targets."""
        return cls(points, lapack.spotrs(_factor(points @ points.T), targets, lower=True)[0])

    def __call__(self, rows: Floats) -> Floats:
        """Return the score of each row."""
        return self._kernel(rows) @ self.coefficients

    def tangents(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the score at each row, and its gradient."""
        terms = self._kernel(rows) * self.coefficients
        return terms.sum(axis=1), np.float32(SHARPNESS) * (terms @ self.points)

    def left_out(self, targets: Floats) -> Floats:
        """Return the score that each point would have had without its own mark."""
        inverse = lapack.spotri(_factor(self.points @ self.points.T), lower=True)[0]
        return targets - self.coefficients / np.diag(inverse)

    def _kernel(self, rows: Floats) -> Floats:
        return similarity((rows * np.float32(SHARPNESS)) @ self.points.T)


def view_weights(rows: Floats, targets: Floats, views: Sequence[int]) -> Floats:
    """Return how much each view should count, summing to 1.

    All views together, each alone and each pair are tried. Their weights are averaged by how likely each makes the
    marks, as a Gaussian process; so a few marks move the weights a little, and many move them far.
    """
    each = np.eye(len(views), dtype=np.float32)
    mixes = [each.mean(axis=0), *each]
    if len(views) > 2:
        mixes += [(first + second) / 2 for first, second in combinations(each, 2)]
    if np.ptp(targets) == 0:
        return mixes[0]
    products = np.array([view @ view.T for view in np.split(rows, np.cumsum(views)[:-1], axis=1)])
    evidence = np.empty(len(mixes))
    for number, mix in enumerate(mixes):
        factor = _factor(np.tensordot(mix, products, 1))
        misfit = targets @ lapack.spotrs(factor, targets, lower=True)[0]
        evidence[number] = -len(targets) / 2 * np.log(misfit) - np.log(np.diag(factor)).sum()
    belief = np.exp(evidence - evidence.max())
    return (belief @ np.array(mixes) / belief.sum()).astype(np.float32)


def _factor(products: Floats) -> Floats:
    """Return the lower Cholesky factor of the kernel plus the ridge; ``products`` is overwritten."""
    products *= np.float32(SHARPNESS)
    matrix = similarity(products)
    matrix.flat[:: len(matrix) + 1] += RIDGE
    return lapack.spotrf(matrix.T, lower=True, overwrite_a=True, clean=False)[0]
