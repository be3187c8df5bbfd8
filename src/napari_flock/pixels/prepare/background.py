"""Telling a surround, which was filled in and is no part of the picture, from a background, which is a class.

A surround is one value with no noise, that lies around a picture and meets it in a cut. A measured background
flickers, or the picture fades into it, or it lies between small objects.
"""

import math

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.picking import columns, quantiles
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.surround import Surround

# Distances from the fill, as shares of the picture's typical distance from it.
_SAME = 1e-4  # Below a camera's offset, and a step of 12-bit data.
_QUIET = 0.02  # What is left of ringing two pixels from a cut.
_RINGING = 0.12  # A cubic spline overshoots a step by up to a tenth.
_LEAST_STEP = 0.03  # Just above `_QUIET`: a rim that is lower fades into the fill, as light does.

_LEAST_COHERENCE = 0.8  # Of a fill's neighbours. In whole regions only the rim has others, and noise has many.
_MOST_FLAT = 0.85  # Of all neighbours. A measured picture has noise, so far fewer of them are exactly equal.
_LEAST_SOLIDITY = 0.65  # A brain or a swath has over 0.8; scattered nuclei have under 0.4.
_MOST_RIM = 0.07  # Of the pixels of pieces that are 50 pixels across.
_LEAST_RIM_RANK = 0.2  # A blind cut gives 0.5, and a threshold under 0.1.
_MANY_BANDS = 5  # More than RGBA has. A measurement is hardly ever the same in so many bands at once.


def find_surround(stored: Sample, record: ImageRecord, zero_is_class: bool) -> Surround | None:
    """Return the surround that a sample of stored values shows, if any."""
    if len(stored.patches) == 1:
        return None
    reach = np.abs(stored.positions).max(axis=0)
    on_frame = reach >= quantiles(reach, 0.98)
    values = stored.values
    brightness = values.sum(axis=0)
    (frame,) = np.nonzero(on_frame)
    ordered = frame[brightness[frame].argsort()]
    # Whatever holds two fifths of the frame is at one of these ranks in it.
    found = [brightness.argmin(), ordered[-1], *ordered[[len(frame) // 3, 2 * len(frame) // 3]]]
    repeated = [values[:, at] for at in found if np.count_nonzero(brightness == brightness[at]) > 4]
    for fill in dict.fromkeys(map(tuple, [*repeated, np.zeros(len(values))])):
        if (any(fill) or not zero_is_class) and (surround := _tried(stored, np.array(fill), on_frame, record.kind)):
            return surround
    return None


def _tried(sample: Sample, fill: np.ndarray, on_frame: np.ndarray, kind: str | None) -> Surround | None:
    """Return the surround of this value, if it is one."""
    own = np.abs(sample.values - fill[:, None]).max(axis=0)
    if not own.any():
        return None
    contrast = float(quantiles(own[own > 0.1 * quantiles(own, 0.98)], 0.5))
    is_picture = own > _RINGING * contrast
    low, high = quantiles(columns(sample.values, is_picture)[:, :2048], [0.02, 0.98])
    is_far = np.maximum(low - fill, fill - high) > (high - low) / 2
    is_impossible = bool((is_far & (fill < 0) & (fill < low)).all())
    # Zero and impossible values mark gaps anywhere. Any other has to lie around the picture, and not be a patch in it.
    is_marker = is_impossible or not fill.any()
    least_frame = 0.0 if is_marker else 0.25 if (is_far & (fill > high)).all() else 0.4
    if np.mean(own[on_frame] <= _SAME * contrast) < least_frame or own.min() > _SAME * contrast:
        return None

    offsets = sample.patches - fill[:, None]
    distances = np.abs(offsets).max(axis=1)
    blank = distances <= _SAME * contrast
    if is_flat_drawing(sample.take(~blank[0])) or not (is_marker or sample.take(is_picture).is_spatial):
        return None
    surround = Surround(fill, _SAME * contrast * bool(distances[blank].any()), in_patches=not is_marker)
    faint = ~blank[0] & ~is_picture
    is_apart = ((fill <= low) | (fill >= high)).any()
    rim, wide = _rim(distances, blank), distances <= _RINGING * contrast
    is_blurred = is_apart and (not is_coherent(blank) or np.count_nonzero(rim < _RINGING * contrast) > len(rim) / 3)
    # Nothing faint lies beside an MRI's surround but its blur. Elsewhere it may be water, or fading light.
    if (
        is_blurred
        and faint.any()
        and (kind == "mri" or _rings(offsets[..., faint], _SAME * contrast) or _is_blind_cut(distances, wide))
    ):
        # Ringing dies away from the cut, and noise does not. Only a trace of noise about zero is no measurement.
        is_about_zero = not fill.any() and (sample.values[:, faint] < 0).mean() > 0.25
        if _farthest(sample.positions, own, is_picture) <= (_QUIET / 2 if is_about_zero else _SAME) * contrast:
            surround = Surround(fill, _QUIET * contrast, in_patches=True, ringing=_RINGING * contrast)
            blank = wide
        elif not is_marker:
            return None
    if is_impossible:
        return surround
    if not is_coherent(blank):
        return None
    is_any_shape = kind == "mri" or (kind == "scene" and is_marker)
    return surround if is_any_shape or _is_cut(sample, distances, blank) else None


def _rings(offsets: np.ndarray, same: float) -> bool:
    """Return whether faint pixels swing about the fill, as they do beside a cut that was resampled or compressed."""
    centre = offsets[0] * (np.abs(offsets[0]) > same)
    beyond = (offsets[1:] * np.sign(centre) <= same) & (centre != 0)
    return bool((beyond[0::2] & beyond[1::2]).any(axis=(0, 1)).mean() > 0.25)


def _farthest(positions: np.ndarray, own: np.ndarray, is_picture: np.ndarray) -> float:
    """Return how far values stray from the fill in the third of its pixels that lie farthest from the picture."""
    body, rest = positions[:, is_picture][:, :512], positions[:, ~is_picture][:, :512]
    away = ((body[:, :, None] - rest[:, None]) ** 2).sum(axis=0).min(axis=0)
    return float(np.quantile(own[~is_picture][:512][away >= np.quantile(away, 2 / 3)], 0.97))


def _rim(distances: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """Return the distances from the fill of the pixels that lie beside a region of it, and not beside a speck."""
    inside = blank[0] & (blank[1:].mean(axis=0) >= 0.5)
    return distances[1:, inside][~blank[1:, inside]]


def _is_cut(sample: Sample, distances: np.ndarray, blank: np.ndarray) -> bool:
    """Return whether the picture ends in a step, and is one body or was cut blindly."""
    if fades(distances[0, ~blank[0]], _rim(distances, blank)):
        return False
    return is_one_body(sample, blank[0]) or _is_blind_cut(distances, blank)


def _is_blind_cut(distances: np.ndarray, blank: np.ndarray) -> bool:
    """Return whether the picture is wide pieces whose rims are like their insides, as no threshold leaves them."""
    level, rim = distances[0, ~blank[0]], _rim(distances, blank)
    is_wide = 0 < len(rim) < _MOST_RIM * len(level)
    return bool(is_wide and np.searchsorted(np.sort(level), rim).mean() > _LEAST_RIM_RANK * len(level))


def is_coherent(blank: np.ndarray) -> bool:
    """Return whether some, but not all, of the (1 + n_neighbours, n) pixels are blank, and form whole regions."""
    return bool(0 < blank[0].mean() < 1 and len(blank) > 1 and blank[1:, blank[0]].mean() >= _LEAST_COHERENCE)


def is_flat_drawing(body: Sample) -> bool:
    """Return whether the rest of the image is flat colours too, so that the fill is one more."""
    is_flat = (body.values == body.patches[1:]).all(axis=1)
    return bool(not np.ptp(body.values, axis=1).any() or is_flat.mean() > _MOST_FLAT)


def fades(level: np.ndarray, rim: np.ndarray) -> bool:
    """Return whether the picture's distances from the fill at its ``rim`` are next to nothing beside all of them."""
    return bool(len(rim) and np.median(rim) < _LEAST_STEP * np.quantile(level, 0.95))


def is_one_body(sample: Sample, blank: np.ndarray) -> bool:
    """Return whether the other pixels fill most of the ellipsoid with their second moments, or have many bands."""
    n, positions = len(sample.positions), sample.positions[:, ~blank]
    if len(sample.values) >= _MANY_BANDS:
        return True
    ball = math.pi ** (n / 2) / math.gamma(n / 2 + 1)
    ellipsoid = ball * math.sqrt(max(np.linalg.det((n + 2) * np.atleast_2d(np.cov(positions))), 1e-18))
    return bool(sample.valid_share * (1 - blank.mean()) * 2**n / ellipsoid > _LEAST_SOLIDITY)
