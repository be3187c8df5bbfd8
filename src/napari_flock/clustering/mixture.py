"""Gaussian clusters with their own shapes, fitted by EM from a given partition."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_flock.compilation import kernel

MOST_FEATURES = 8  # `_costs` is unrolled for so many. Another kind of classifier may take more.
_STRIP = 512  # Points at a time: eight features of them are 16 kB, within the fastest cache.
_OWN_SHAPE, _OWN_SHAPE_IF_BALANCED = 0.5, 0.8  # From a quarter to 0.8, agreement with true classes hardly changes.
_TOLERANCE = 3e-3  # EM ends once fewer than this share of the points change cluster in a step.


@dataclass(frozen=True, eq=False)
class Mixture:
    """Gaussians of the given shares (K,), means (K, D) and covariances (K, D, D), where D is at most 8."""

    shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def __len__(self) -> int:
        return len(self.shares)

    @classmethod
    def around(cls, centres: np.ndarray, variance: float) -> "Mixture":
        """Return the mixture that gives each point to its nearest centre."""
        count, size = centres.shape
        return cls(np.full(count, 1 / count), centres, np.tile(variance * np.eye(size), (count, 1, 1)))

    def with_equal_shares(self) -> "Mixture":
        """Return the mixture in which no component is likelier for being larger."""
        return replace(self, shares=np.full(len(self), 1 / len(self)))

    def take(self, components: np.ndarray) -> "Mixture":
        """Return the mixture of the given components, in that order."""
        return Mixture(self.shares[components], self.means[components], self.covariances[components])

    def costs(self, points: np.ndarray) -> np.ndarray:
        """Return the (K, n_points) negative log of share times density, up to a constant, at points (D, n_points)."""
        out = np.empty((len(self), points.shape[1]), np.float32)
        self.write_costs(np.ascontiguousarray(points, np.float32), 0, out)
        return out

    def write_costs(self, points: np.ndarray, start: int, out: np.ndarray) -> None:
        """Fill ``out`` (K, n) with the costs of n of the contiguous float32 ``points``, from ``start`` on."""
        _costs(points, start, *self._terms, out)

    @property
    def base_costs(self) -> np.ndarray:
        """Each component's cost at its own mean."""
        return self._terms[1]

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        matrices = np.zeros((len(self), MOST_FEATURES, 1 + MOST_FEATURES), np.float32)
        bases, room = np.empty(len(self), np.float32), np.empty((2, MOST_FEATURES, MOST_FEATURES))
        terms = (np.ascontiguousarray(term, np.float64) for term in (self.shares, self.means, self.covariances))
        _whiten(room, matrices, bases, *terms)
        return matrices, bases


class MixtureFitter:
    """Fits mixtures to weighted points of shape (D, n_points).

    Each covariance is the mean of the cluster's own and the pooled one. Wholly free shapes let one
    cluster take every tail and edge; one shared shape cannot fit tight water beside varied land.
    ``floor``, of shape (D, D), is added to each, so that clusters of equal points keep a width.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray, floor: np.ndarray) -> None:
        self.points = np.ascontiguousarray(points, np.float32)
        self.weights = weights / weights.sum()
        self._floor = floor
        rows, columns = np.triu_indices(len(points))
        exact = self.points.astype(np.float64)
        self._powers = (np.vstack([np.ones(len(weights)), exact, exact[rows] * exact[columns]]) * self.weights).T
        self._products = np.empty((len(points), len(points)), np.intp)  # Where each lies among the powers.
        self._products[rows, columns] = self._products[columns, rows] = 1 + len(points) + np.arange(len(rows))
        self._weights32 = self.weights.astype(np.float32)

    def estimate(self, memberships: np.ndarray, own_shape: float = _OWN_SHAPE) -> Mixture:
        """Return the mixture for the given (K, n_points) memberships."""
        moments = memberships.astype(np.float64) @ self._powers
        shares = moments[:, 0] + 1e-12
        moments /= shares[:, None]
        means, own = moments[:, 1 : len(self.points) + 1].copy(), moments.take(self._products, axis=1)
        own -= means[:, :, None] * means[:, None, :]
        shares /= shares.sum()
        pooled = shares.dot(own.reshape(len(own), -1)).reshape(own.shape[1:])
        return Mixture(shares, means, own_shape * own + ((1 - own_shape) * pooled + self._floor))

    def fit(self, memberships: np.ndarray, steps: int, *, balanced: bool = False) -> tuple[Mixture, np.ndarray]:
        """Run EM from (K, n_points) memberships; return the mixture and its memberships.

        ``balanced`` clusters have equal shares and freer shapes, so that a large one cannot swallow its neighbour.
        """
        for step in range(1, steps + 1):
            mixture = self.estimate(memberships, _OWN_SHAPE_IF_BALANCED if balanced else _OWN_SHAPE)
            mixture = mixture.with_equal_shares() if balanced else mixture
            previous, memberships = memberships, posteriors(mixture.costs(self.points))
            if step == steps or np.abs(memberships - previous).dot(self._weights32).sum() < _TOLERANCE:
                break
        return mixture, memberships


def posteriors(costs: np.ndarray) -> np.ndarray:
    """Return the probability of each cluster, from costs of shape (K, ...)."""
    chances = costs.min(axis=0) - costs
    # The cut-off keeps the exponentials clear of subnormal numbers, which are slow.
    np.exp(np.maximum(chances, -40, out=chances), out=chances)
    chances *= 1 / chances.sum(axis=0)
    return chances


def one_hot(labels: np.ndarray, count: int) -> np.ndarray:
    """Return the (count, n_points) memberships of a hard partition."""
    return (labels == np.arange(count)[:, None]).astype(np.float32)


@kernel
def _whiten(
    room: np.ndarray,
    matrices: np.ndarray,
    bases: np.ndarray,
    shares: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """Write what `_costs` takes: the inverse of each Cholesky factor. LAPACK's calls cost far more than their sums."""
    for k in range(len(shares)):
        base = -math.log(shares[k])
        for i in range(means.shape[1]):
            for j in range(i + 1):  # The factor goes into room[0], and its inverse into room[1].
                rest = covariances[k, i, j]
                for at in range(j):
                    rest -= room[0, i, at] * room[0, j, at]
                room[0, i, j] = math.sqrt(rest) if i == j else rest / room[0, j, j]
            shift = 0.0
            for j in range(i + 1):
                rest = 1.0 if i == j else 0.0
                for at in range(j, i):
                    rest -= room[0, i, at] * room[1, at, j]
                room[1, i, j] = weight = rest / room[0, i, i]
                matrices[k, i, 1 + j] = np.float32(weight) * np.float32(0.5**0.5)
                shift -= weight * means[k, j]
            matrices[k, i, 0] = np.float32(shift) * np.float32(0.5**0.5)
            base += math.log(room[0, i, i])
        bases[k] = base


@kernel
def _costs(points: np.ndarray, first: int, matrices: np.ndarray, bases: np.ndarray, out: np.ndarray) -> None:
    """Add up the squares of each whitened feature. A matrix row holds a shift, then weights; zeros pad both."""
    last = len(points) - 1
    for start in range(0, out.shape[1], _STRIP):  # A strip stays in the fastest cache.
        n, at = min(_STRIP, out.shape[1] - start), first + start
        x0, x1, x2, x3 = points[0, at:], points[min(1, last), at:], points[min(2, last), at:], points[min(3, last), at:]
        x4, x5, x6, x7 = (
            points[min(4, last), at:],
            points[min(5, last), at:],
            points[min(6, last), at:],
            points[last, at:],
        )
        for k in range(len(bases)):
            cost, base, m = out[k, start:], bases[k], matrices[k]
            # Four rows of the triangle at a time, whose weights stay in registers.
            a, b, c, d = _weights(m[0]), _weights(m[1]), _weights(m[2]), _weights(m[3])
            for i in range(n):
                z0 = a[0] + a[1] * x0[i]
                z1 = b[0] + b[1] * x0[i] + b[2] * x1[i]
                z2 = c[0] + c[1] * x0[i] + c[2] * x1[i] + c[3] * x2[i]
                z3 = d[0] + d[1] * x0[i] + d[2] * x1[i] + d[3] * x2[i] + d[4] * x3[i]
                cost[i] = base + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
            if last < 4:
                continue
            a, b, c, d = _weights(m[4]), _weights(m[5]), _weights(m[6]), _weights(m[7])
            for i in range(n):
                p, q, r, s, t, u, v = x0[i], x1[i], x2[i], x3[i], x4[i], x5[i], x6[i]
                z0 = a[0] + a[1] * p + a[2] * q + a[3] * r + a[4] * s + a[5] * t
                z1 = b[0] + b[1] * p + b[2] * q + b[3] * r + b[4] * s + b[5] * t + b[6] * u
                z2 = c[0] + c[1] * p + c[2] * q + c[3] * r + c[4] * s + c[5] * t + c[6] * u + c[7] * v
                z3 = d[0] + d[1] * p + d[2] * q + d[3] * r + d[4] * s + d[5] * t + d[6] * u + d[7] * v + d[8] * x7[i]
                cost[i] += z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3


@kernel
def _weights(row: np.ndarray) -> tuple[float, ...]:
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8]
