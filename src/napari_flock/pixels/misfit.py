"""How unlike an image is to those on which a model was fitted."""

from dataclasses import dataclass

import numpy as np

from napari_flock.clustering.mixture import Mixture

_FAR = 3.0
_RESHAPED = 0.25


@dataclass(frozen=True, eq=False)
class Reference:
    """The fitted pixels' mean distance from their classes, their features' deciles (9, D), and the shares between."""

    distance: float
    deciles: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, mixture: Mixture) -> "Reference":
        """Describe the (D, n) features to which ``mixture`` was fitted."""
        deciles = np.quantile(features[:, :4096], np.arange(1, 10) / 10, axis=1).astype(np.float64)
        return cls(_distance(features, mixture), deciles, _shares(features, deciles))

    def misfit(self, features: np.ndarray, mixture: Mixture, *, same_makeup: bool) -> float:
        """Return a measure that is near 0 for pixels like the fitted ones, and above 1 for a poor fit.

        Pixels far from every class always count. A histogram of another shape counts only where images are
        expected to have the ``same_makeup``, as brains are; a flooded scene is a change, and not a poor fit.
        """
        far = (_distance(features, mixture) / max(self.distance, 0.25 * len(features)) - 1) / (_FAR - 1)
        reshaped = 0.5 * np.abs(_shares(features, self.deciles) - self.shares).sum(axis=1).max() / _RESHAPED
        return float(max(0.0, far, reshaped * same_makeup))


def _distance(features: np.ndarray, mixture: Mixture) -> float:
    halved_squares = (mixture.costs(features) - mixture.base_costs[:, None]).min(axis=0)
    return float(np.fmin(halved_squares, 10 + 2 * len(features)).mean())  # A few wild pixels are no poor fit.


def _shares(features: np.ndarray, deciles: np.ndarray) -> np.ndarray:
    bins = (np.searchsorted(edges, row[:4096]) for row, edges in zip(features, deciles.T, strict=True))
    return np.array([np.bincount(found, minlength=10) / len(found) for found in bins])
