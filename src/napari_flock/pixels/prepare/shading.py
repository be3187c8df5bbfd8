"""Estimating a smooth gain across an image: an MRI bias field, or uneven illumination.

The gain's logarithm is a cubic polynomial of position. It is fitted so that pixels that lie fairly near each
other and are nearly equal become equal. A robust loss passes over pairs from different classes, so no classes
are needed, and a step between two large regions is not taken for shading.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyvander

from napari_flock.pixels.prepare.picking import columns
from napari_flock.pixels.prepare.sampling import Sample

_DEGREE = 3  # A cubic follows a lamp's or a coil's falloff, and is too stiff to follow objects.
_CELL = 4 / 3  # The edge of the cells within which pixels are paired, in standard deviations of position.
_STIFFNESS = 0.2  # Holds curvature back, since anatomy is often radial as well.
_LEAST_TIGHTENING = 0.125  # In nats: any two pixels become 13% likelier to agree.
_LEAST_TIGHTENING_OF_VOLUMES = 0.055  # An MRI nearly always has a field, so less evidence will do.
_MOST_CONTRASTS = 4  # As in T1, T2, FLAIR and PD. More channels are a spectrum, whose brightness is signal.
_MOST_STEPS = 30  # It only bounds the time of a reweighted fit that does not settle.


@dataclass(frozen=True, eq=False)
class Shading:
    """The correction of one image.

    Attributes
    ----------
    coefficients : ndarray of shape (1 or n_channels, 4, ...)
        Of the log gain, by power of each axis's standardised position.
    centre, spread : ndarray of shape (n_axes,)
        What standardises a position.
    limit : float
        The largest log gain in the sample; beyond the sample the polynomial is held to it.
    """

    coefficients: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    limit: float

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the (1 or n_channels, n) factors that correct pixels at ``positions`` (n_axes, n)."""
        terms = polynomial_terms((positions - self.centre[:, None]) / self.spread[:, None])
        return self._factors(self.coefficients[(slice(None), *_powers(len(positions)).T)] @ terms)

    def on_grid(self, positions: list[np.ndarray]) -> np.ndarray:
        """Return the factors on the grid that has the given positions along each axis."""
        field = self.coefficients.astype(np.float32)
        for along, centre, spread in zip(positions, self.centre, self.spread, strict=True):
            field = np.tensordot(field, polyvander((along - centre) / spread, _DEGREE).astype(np.float32), (1, 1))
        return self._factors(field)

    def _factors(self, log_gain: np.ndarray) -> np.ndarray:
        return np.exp(-np.clip(log_gain, -self.limit, self.limit))


def estimate_shading(sample: Sample, setting: str, *, is_scene: bool) -> Shading | None:
    """Return the correction that ``setting`` (auto, on or off) asks for, if any.

    The few contrasts of a volume each get their own field; otherwise one field serves every channel.
    """
    n_axes, n_channels = len(sample.positions), len(sample.values)
    few = n_channels <= _MOST_CONTRASTS
    if setting == "off" or n_axes == 0 or (setting == "auto" and (is_scene or not few or not sample.is_spatial)):
        return None
    centre, spread = sample.positions.mean(axis=1), 2 * sample.positions.std(axis=1) + 1e-9
    positions = (sample.positions - centre[:, None]) / spread[:, None]
    terms, powers = polynomial_terms(positions), _powers(n_axes)
    intensities = sample.denoised if n_axes == 3 and few else sample.denoised.mean(axis=0, keepdims=True)
    fields, tightenings = zip(
        *(_fit(row, positions, terms, powers.sum(axis=1) > 1) for row in intensities), strict=True
    )
    if setting == "auto" and max(tightenings) < (_LEAST_TIGHTENING_OF_VOLUMES if n_axes == 3 else _LEAST_TIGHTENING):
        return None
    coefficients = np.zeros((len(fields), *[_DEGREE + 1] * n_axes))
    coefficients[(slice(None), *powers.T)] = fields
    return Shading(coefficients, centre, spread, float(np.abs(np.array(fields) @ terms).max()))


def _fit(
    intensity: np.ndarray, positions: np.ndarray, terms: np.ndarray, curved: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the field, and the log of how much likelier it makes any two pixels to agree."""
    field, (lit,) = np.zeros(len(terms)), np.nonzero(intensity > 0)
    if len(lit) < 20 * len(terms):
        return field, 0.0
    lit = lit[_by_cell(columns(positions, lit), _CELL)]
    intensity, positions, terms = (columns(part, lit) for part in (intensity, positions, terms))
    logs = np.log(intensity)
    steps, slopes = np.diff(logs), np.diff(terms[1:])
    width = max(0.5 * float(np.median(np.abs(steps))), 0.01)
    # The ratio of two dark pixels is mostly noise.
    root_brightness, weighted = np.sqrt(np.minimum(intensity[1:], intensity[:-1])), np.empty_like(slopes)
    for _ in range(_MOST_STEPS):
        roots = root_brightness / (1 + ((steps - field[1:] @ slopes) / width) ** 2)  # Of the weights.
        roots /= np.sqrt(roots @ roots)
        np.multiply(slopes, roots, out=weighted)
        normal = weighted @ weighted.T
        normal += np.diag(_STIFFNESS * curved[1:] * normal.diagonal() + 1e-12)
        previous, field[1:] = field[1:].copy(), np.linalg.solve(normal, weighted @ (roots * steps))
        if np.abs(field[1:] - previous).max() < 1e-3:
            break
    field[0] = -(field @ terms).mean()
    corrected = logs - field @ terms

    def tightening(one: np.ndarray, other: np.ndarray, width: float) -> float:
        weights = np.minimum(intensity[one], intensity[other])
        before, after = (np.sum(weights / (1 + ((u[one] - u[other]) / width) ** 2)) for u in (logs, corrected))
        return float(np.log(after / before))

    # A stair of flat classes is like a slope from afar, but its close pixels agree better as they are.
    close = _by_cell(positions, _CELL / 6)
    if tightening(close[1:], close[:-1], max(float(np.median(np.abs(np.diff(logs[close])))), 0.01)) < -0.005:
        return field, 0.0
    return field, tightening(
        np.arange(len(logs)), np.random.default_rng(0).integers(len(logs), size=(3, len(logs))), width
    )


def _by_cell(positions: np.ndarray, edge: float) -> np.ndarray:
    cells = np.floor(2 * positions / edge + 0.5)
    return np.lexsort(cells.astype(np.int16))  # NumPy sorts 16 bits by counting.


@cache
def _powers(n_axes: int) -> np.ndarray:
    return np.array([p for p in itertools.product(range(_DEGREE + 1), repeat=n_axes) if sum(p) <= _DEGREE])


def polynomial_terms(positions: np.ndarray) -> np.ndarray:
    """Return the (n_terms, n) terms of a cubic at ``positions`` (n_axes, n), the constant first."""
    powers = _powers(len(positions)).tolist()
    terms = np.ones((len(powers), positions.shape[1]))
    for at, power in enumerate(powers[1:], 1):  # Each is an earlier term times one position.
        axis = power.index(max(power))
        lower = [*power[:axis], power[axis] - 1, *power[axis + 1 :]]
        np.multiply(terms[powers.index(lower)], positions[axis], out=terms[at])
    return terms
