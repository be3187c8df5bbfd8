"""What takes one image to a model's classes."""

from dataclasses import dataclass, replace

import numpy as np

from napari_flock.clustering.mixture import Mixture, posteriors

_WHITES = np.array([1, 255, 4095, 65535])  # Of floats, and of 8, 12 and 16 bits.
OTHER_UNITS = 8.0
"""Exposure changes values and noise by less than this factor, and another bit depth by 16 or more."""


@dataclass(frozen=True, eq=False)
class ScaleMatch:
    """``gain * value + offset`` takes an image to the model's scale, where its classes lie ``moves`` (K, D) away.

    ``gain`` and ``offset`` have shape (n_channels,), or (n_frames, n_channels) for a time series. ``basis`` is what
    they were found on: "classes", "unchanged ground", "bit depth", or "nothing" if the values are taken as they are.
    One on ground of which most has changed, or agrees only roughly, ``is_doubtful``.
    """

    gain: np.ndarray
    offset: np.ndarray
    basis: str
    moves: np.ndarray | None = None
    is_doubtful: bool = False

    @classmethod
    def none(cls, n_channels: int) -> "ScaleMatch":
        """Return the match that changes nothing."""
        return cls(np.ones(n_channels), np.zeros(n_channels), "nothing")

    @classmethod
    def of_depth(cls, ours: np.ndarray, theirs: np.ndarray) -> "ScaleMatch":
        """Return what changes only the bit depth, from that of the ends ``theirs`` (2, n_channels) to ``ours``."""
        tops, none = np.array([np.abs(ours).max(), np.abs(theirs).max()]), cls.none(ours.shape[1])
        if tops.max() <= OTHER_UNITS * tops.min() or tops.max() > _WHITES[-1]:
            return none
        # Matched images reach somewhat past white.
        white, other = _WHITES[np.searchsorted(_WHITES, tops / 1.5)]
        return none if white == other else replace(none, gain=none.gain * white / other, basis="bit depth")

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return ``values`` (n_channels, n) on the model's scale."""
        return values * self.gain[:, None] + self.offset[:, None]


def moved(mixture: Mixture, anchors: Mixture, moves: np.ndarray) -> Mixture:
    """Return any classes moved as those of the ``anchors`` around them are, by ``moves`` (len(anchors), D)."""
    return replace(mixture, means=mixture.means + posteriors(anchors.costs(mixture.means.T)).T @ moves)
