"""Splitting the pixels of a class into objects, at necks and at dark seams, with no size given.

Each object is a hill in the distance to the class's edge. Every rule is a ratio, or is scaled by the depth that the
class has in this image, so the same objects come out at any magnification.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_flock.analysis.objects import kernels

# Two discs are split once their centres are 0.7 radii apart. An ellipse, a bean or a rod has no such waist.
NECK = 0.94
_LEAST_DIP = 0.4  # In pixels. Less is made by the steps along a straight edge.
# A blurred edge lies at half height. A little under that, the grain within an object is not taken for one.
_SEAM = 0.4
_BRIGHTEST = 3.0  # Of the class's mean: a bright spot in an object must not turn the rest of it into a seam.
_SEAM_REACH = 0.7  # In typical depths: from a seam to the inside of the objects on either side.
_OUTLINE_WEIGHT = 0.2  # Enough for the pixels of a seam to climb to an object, and too little to hide the seam.
_HOLLOW = 0.25  # A hole whose values lie this far from the outside's toward the class's is part of an object.
_SAMPLED = 4096  # Enough for a quantile to within a percent or two.
DEEPEST = 256.0
"""In pixels. What is thicker than twice this is not told apart."""


def split(mask: np.ndarray, values: np.ndarray | None, steps: Sequence[float]) -> tuple[np.ndarray, float]:
    """Return a number for each object of ``mask``, not consecutive, and the depth of the thickest.

    ``values`` are the image's, of shape (n_channels, ...). ``steps`` is a pixel's size along each axis, with 1 as
    the least.
    """
    solid, depths = mask, _depths(mask, steps)
    typical = float(np.quantile(_some(depths[mask]), 0.9))
    likeness, noise = (None, 0.0) if values is None else _likeness(values, mask)
    holes = _holes(mask, likeness, typical**mask.ndim / math.prod(steps))
    if holes is not None:
        solid = mask | holes
        depths = _depths(solid, steps)
    padded = np.pad(solid, 1)
    places, heights = np.flatnonzero(padded), depths
    if likeness is not None:
        core = _without_seams(solid, likeness, noise, places, steps, typical)
        heights = _depths(core if holes is None else core | holes, steps) + np.float32(_OUTLINE_WEIGHT) * depths
    heights = _blurred(heights, places, steps) * padded

    ways = np.array([way for way in itertools.product((-1, 0, 1), repeat=mask.ndim) if any(way)])
    jumps, flat = ways @ padded.strides, heights.ravel()
    hills, tops = kernels.hills(flat, places, jumps, np.linalg.norm(ways * steps, axis=1))
    pairs, levels = kernels.passes(flat, hills, places, jumps)
    order = np.argsort(-levels, kind="stable")
    owners = kernels.joined(flat[tops], pairs[order], levels[order], NECK, _LEAST_DIP)
    hills[places] = owners[hills[places]]
    numbers = hills.reshape(padded.shape)[(slice(1, -1),) * mask.ndim]
    return numbers if holes is None else numbers * mask, float(depths.max())


def pieces(mask: np.ndarray) -> np.ndarray:
    """Return a number for each connected piece. Pixels that share a corner are connected."""
    return np.asarray(ndimage.label(mask, np.ones((3,) * mask.ndim))[0])


def _some(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _SAMPLED + 1]


def _lines(array: np.ndarray, axis: int) -> np.ndarray:
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)


def _depths(mask: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    """Return each pixel's distance to the outside. The image's border is no edge: objects go on beyond it."""
    rows = np.ascontiguousarray(mask).reshape(-1, mask.shape[-1])
    squares = kernels.squared_row_depths(rows, float(steps[-1]), DEEPEST).reshape(mask.shape)
    for axis, step in enumerate(steps[:-1]):
        kernels.squared_depths(_lines(squares, axis), float(step))
    return np.asarray(np.sqrt(squares, out=squares))


def _blurred(values: np.ndarray, places: np.ndarray, steps: Sequence[float]) -> np.ndarray:
    """Return ``values`` with a border, blurred at ``places`` by about one of the finest pixels."""
    padded = np.pad(values, 1, "edge")
    for stride, step in zip(padded.strides, steps, strict=True):
        for _ in range(round(2 / step**2)):
            kernels.blur(padded.ravel(), places, stride // padded.itemsize)
    return padded


def _likeness(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray | None, float]:
    """Return how much each pixel looks like the class, 0 outside and 1 inside on average, and its scatter outside."""
    flat, every = values.reshape(len(values), -1), (mask.size // (8 * _SAMPLED)) | 1
    sample, is_inside = flat[:, ::every].astype(np.float64), mask.ravel()[::every]
    known = np.isfinite(sample).all(axis=0)
    inside, outside = sample[:, is_inside & known], sample[:, ~is_inside & known]
    if not inside.size or not outside.size:
        return None, 0.0
    outside = outside[:, :: outside.shape[1] // _SAMPLED + 1]
    ground = np.median(outside, axis=1)
    contrast = inside.mean(axis=1) - ground
    if not contrast.any():
        return None, 0.0
    weights = contrast / (inside.var(axis=1) + outside.var(axis=1) + 1e-6 * contrast.dot(contrast))
    weights /= weights @ contrast
    likeness = np.full(mask.shape, -weights @ ground, np.float32)
    with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
        for weight, band in zip(weights.astype(np.float32), values, strict=True):
            likeness += weight * band
    if values.dtype.kind == "f":
        np.nan_to_num(likeness, copy=False, posinf=0, neginf=0)
    return likeness, 1.4826 * float(np.median(np.abs(weights @ outside - weights @ ground)))


def _holes(mask: np.ndarray, likeness: np.ndarray | None, most: float) -> np.ndarray | None:
    """Return the small holes that are no gaps between objects, such as nucleoli; None if there are none."""
    gaps, count = ndimage.label(~mask)
    if count < 2:
        return None
    is_hole = np.bincount(gaps.ravel()) <= most
    is_hole[0] = False
    for axis in range(mask.ndim):
        is_hole[gaps.swapaxes(0, axis)[[0, -1]]] = False
    if not is_hole.any():
        return None
    holes = is_hole.take(gaps)
    if likeness is not None:
        numbers = gaps[holes]
        holes[holes] = (np.bincount(numbers, likeness[holes] - _HOLLOW) > 0)[numbers]
    return np.asarray(holes) if holes.any() else None


def _without_seams(
    mask: np.ndarray, likeness: np.ndarray, noise: float, places: np.ndarray, steps: Sequence[float], typical: float
) -> np.ndarray:
    """Return the mask less the pixels that look far less like the class than those nearby, and not by chance."""
    smooth = _blurred(likeness, places, steps)
    own, nearby = smooth.ravel()[places], np.zeros_like(smooth)
    nearby.ravel()[places] = own.clip(1e-3, _BRIGHTEST)
    for axis, step in enumerate(steps):
        kernels.spread_highest(_lines(nearby, axis), round(_SEAM_REACH * typical / step))
    core = np.zeros(smooth.shape, bool)
    highest = nearby.ravel()[places]
    core.ravel()[places] = own > np.minimum(_SEAM * highest, highest - 3 * noise)
    return core[(slice(1, -1),) * mask.ndim]
