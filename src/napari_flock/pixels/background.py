"""Telling a zero surround, which is not part of the picture, from a dark background, which is a class."""

import math

import numpy as np

from napari_flock.pixels.sampling import Sample

_LEAST_COHERENCE = 0.8
_LEAST_SOLIDITY = 0.65
_LEAST_RIM = 0.03
_MANY_BANDS = 5


def is_surround(sample: Sample, *, from_scanner: bool) -> bool:
    """Return whether the pixels that are zero in every channel were cut away and not measured.

    A cut leaves whole regions at zero, with a step at their rim, around one compact body: a brain or a swath.
    Fluorescence fades or flickers into zero, between scattered objects. ``from_scanner`` says that the
    file is an MRI or a scene, whose body may have any shape.
    """
    blank, around = sample.blank[0], sample.blank[1:]
    if not blank.any() or blank.all() or not around.size or around[:, blank].mean() < _LEAST_COHERENCE:
        return False
    body = sample.take(~blank)
    if not np.ptp(body.values, axis=1).any() or (body.values == body.patches[1:]).all(axis=1).mean() > 0.85:
        return False  # A drawing of flat colours, in which zero is one more.
    if from_scanner:
        return True
    level, rim = np.abs(body.values).mean(axis=0), body.blank[1:].any(axis=0)
    if rim.any() and np.median(level[rim]) < _LEAST_RIM * np.quantile(level, 0.95):
        return False
    return (
        len(sample.values) >= _MANY_BANDS
        or _solidity(body.positions, sample.valid_share * (1 - blank.mean())) > _LEAST_SOLIDITY
    )


def _solidity(positions: np.ndarray, share: float) -> float:
    """Return the body's volume over that of the ellipsoid with the same second moments."""
    n = len(positions)
    ball = math.pi ** (n / 2) / math.gamma(n / 2 + 1)
    ellipsoid = ball * math.sqrt(max(np.linalg.det((n + 2) * np.atleast_2d(np.cov(positions))), 1e-18))
    return share * 2**n / ellipsoid
