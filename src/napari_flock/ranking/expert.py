"""Kernel ridge regression on a bounded number of marks, and the weights of the views that it compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.special import expit, softmax

from napari_flock.ranking.linear import Floats

# An image far from every mark scores 0, and so leans to no: most of a folder lacks any one label.
YES, NO = 1.0, -0.3
# For marks that are clean, somewhat noisy and very noisy. A larger ridge trusts each mark less.
RIDGES = (0.5, 1.0, 2.5)
# For each ridge, how far the views' weights go back to being even, or to `_BROAD`: noisy marks say little of them.
_RETREATS = (0.0, 0.5, 0.8)
# The natural groups are tight, and suit a narrow kernel. A trait that cuts across them needs a wide one.
GROUP_SHARPNESS = 2.5
BLOCK_SHARPNESS = 1.2
# With a scene view: the parts of the group view, the first block, each other block and the scene view. The first serve
# until there is a no. The second, with its ridge, suits a broad label such as sky, and was chosen on photos.
_SCENE_START = (2, 1, 1, 0.5)
_BROAD, _BROAD_RIDGE = (0.8, 2, 0.4, 6), 1.5
# Log odds that a label is broad, times the share of its marks that are a no. Pages of many noes are typical of such a
# label. More helps it little, and costs labels for small objects, which start with such pages too.
_BROAD_ODDS = 4.0


@dataclass(frozen=True, eq=False)
class Expert:
    """The score ``sum_i coefficient_i exp(-|x - point_i|^2 / 2)``, where x and the points are equally long."""

    points: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, points: Floats, targets: Floats, ridge: float) -> tuple["Expert", Floats]:
        """Return the expert for these marks, and the score that each point would have had without its own.

        ``targets`` may have a column for each of several classes, and the scores then have too.
        """
        factor = _factor(points @ points.T, ridge)
        coefficients = lapack.spotrs(factor, targets, lower=True)[0]
        inverse = lapack.strtri(factor, lower=True, overwrite_c=True)[0]
        return cls(points, coefficients), targets - (coefficients.T / np.einsum("ij,ij->j", inverse, inverse)).T

    def __call__(self, rows: Floats) -> Floats:
        """Return the score of each row."""
        return self.kernel(rows) @ self.coefficients

    def tangents(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the score at each row, and its gradient."""
        terms = self.kernel(rows) * self.coefficients
        return terms.sum(axis=1), terms @ self.points

    def answers(self) -> NDArray[np.bool_]:
        """Tell which points were a yes. Each target is the point's score plus the ridge times its coefficient."""
        scores, surest = self(self.points), np.abs(self.coefficients).argmax()
        ridge = ((YES if self.coefficients[surest] > 0 else NO) - scores[surest]) / self.coefficients[surest]
        return np.asarray(scores + ridge * self.coefficients > (YES + NO) / 2)

    def kernel(self, rows: Floats) -> Floats:
        """Return how like each point each row is, from 0 to 1."""
        return _gaussian(rows @ self.points.T, self.points[0] @ self.points[0])


def weigh(rows: Floats, targets: Floats, views: Sequence[int], *, scene: bool = False) -> tuple[Floats, float]:
    """Return how much each view should count, and the ridge that suits the marks' noise.

    All views together, each alone and each pair are tried, and then each of `RIDGES`. The trials are averaged by how
    likely each makes the marks, as a Gaussian process; so a few marks move the result a little, and many move it far.
    If the last view is a ``scene``, the settings for a broad label are one more trial.
    """
    each = np.eye(len(views), dtype=np.float32)
    sharpness = np.where(each[0], GROUP_SHARPNESS, BLOCK_SHARPNESS).astype(np.float32)
    start, fallback = (_shares(len(views), parts) for parts in ((_SCENE_START, _BROAD) if scene else (None, None)))
    if np.ptp(targets) == 0:
        return start * sharpness, RIDGES[0]
    products = np.array([view @ view.T for view in np.split(rows, np.cumsum(views)[:-1], axis=1)])

    def evidence(share: Floats, ridge: float) -> float:
        factor = _factor(np.tensordot(share * sharpness, products, 1), ridge)
        misfit = np.sum(targets * lapack.spotrs(factor, targets, lower=True)[0])
        return -len(targets) / 2 * np.log(misfit) - np.log(np.diag(factor)).sum(dtype=float)

    trials = [start, *each]
    if len(views) > 2:
        trials += [(first + second) / 2 for first, second in combinations(each, 2)]
    # The group view is right for most labels, and starts a little ahead.
    shares = (softmax([evidence(trial, RIDGES[0]) + trial[0] for trial in trials]) @ trials).astype(np.float32)
    broad = 0.0
    if scene:
        odds = _BROAD_ODDS * np.mean(targets == NO) + evidence(fallback, RIDGES[1]) - evidence(shares, RIDGES[1])
        broad = float(expit(odds))
        shares += broad * (fallback - shares)
    noise = softmax([evidence(shares, ridge) for ridge in RIDGES])
    # Where no view explains the marks well, all together do better than the least bad alone.
    shares += np.float32(noise @ _RETREATS) * (fallback - shares)
    return shares * sharpness, float(np.exp(noise @ np.log(RIDGES)) ** (1 - broad) * _BROAD_RIDGE**broad)


def solver(points: Floats, ridge: float) -> Callable[[Floats], Floats]:
    """Return the function from targets to an expert's coefficients, for fitting the same points many times."""
    factor = _factor(points @ points.T, ridge)
    return lambda targets: lapack.spotrs(factor, targets, lower=True)[0]


def _shares(n_views: int, parts: tuple[float, float, float, float] | None) -> Floats:
    """Return each view's share by the ``parts`` of the four kinds of view, or even shares."""
    weights = np.ones(n_views) if parts is None else np.repeat(parts, [1, 1, n_views - 3, 1])
    return (weights / weights.sum()).astype(np.float32)


def _gaussian(products: Floats, squared_length: np.float32) -> Floats:
    """Turn the inner products of equally long points into kernel values, in place."""
    products -= squared_length
    return np.exp(products, out=products)


def _factor(products: Floats, ridge: float) -> Floats:
    """Return the lower Cholesky factor of the kernel plus the ridge; ``products`` is overwritten."""
    matrix = _gaussian(products, products[0, 0])
    matrix.flat[:: len(matrix) + 1] += ridge
    return lapack.spotrf(matrix.T, lower=True, overwrite_a=True)[0]
