"""Images whose classes are known, and the check of a result against them, in the manner of Omran's SIGT."""

import math
from typing import Any, Literal

import numpy as np

from napari_flock.errors import InputError
from napari_flock.pixels.settings import MOST_CLASSES

# The distance from a class's mean to the nearest other, in standard deviations of the noise.
_APART, _CLOSE = 8.0, 3.0


def synthetic_image(
    n_classes: int = 5,
    *,
    kind: Literal["separated", "overlapping", "mixed"] = "separated",
    shape: tuple[int, ...] = (256, 256),
    n_channels: int = 1,
    random_state: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image of flat patches with Gaussian noise, and its true classes.

    Parameters
    ----------
    n_classes : int
        Each has four patches, the cells of random points.
    kind : {"separated", "overlapping", "mixed"}
        Whether neighbouring class means lie 8 noise deviations apart, 3, or each by turns.
    shape : tuple of int
        Of a plane or a volume.
    n_channels : int
        With more than one, channels are the last axis.
    random_state : int
        The seed.

    Returns
    -------
    image : ndarray of float32
    truth : ndarray of uint8
        Classes from 1, the darkest first.
    """
    from scipy.ndimage import distance_transform_edt

    gaps = {"separated": [_APART], "overlapping": [_CLOSE], "mixed": [_CLOSE, _APART]}.get(kind)
    if gaps is None:
        raise InputError(f"kind is {kind!r}; choose from separated, overlapping, mixed.")
    if not 1 <= n_classes <= min(MOST_CLASSES, math.prod(shape) // 4) or n_channels < 1:
        raise InputError(
            f"Cannot make {n_classes} classes in {n_channels} channels of shape {shape}; the most is {MOST_CLASSES}."
        )
    rng = np.random.default_rng(random_state)
    means = np.zeros((1, n_channels))
    while len(means) < n_classes:  # A walk that never comes back closer than its step.
        gap, direction = gaps[(len(means) - 1) % len(gaps)], rng.standard_normal(n_channels)
        step = means[-1] + gap * direction * np.sign(direction.sum()) / np.linalg.norm(direction)
        if np.linalg.norm(means - step, axis=1).min() > gap - 1e-9:
            means = np.vstack([means, step])

    seeds = np.zeros(shape, np.uint8)
    seeds.flat[rng.choice(seeds.size, 4 * n_classes, replace=False)] = np.arange(4 * n_classes) % n_classes + 1
    truth = seeds[tuple(distance_transform_edt(seeds == 0, return_distances=False, return_indices=True))]
    image = (10 + means - means.min()).astype(np.float32)[truth - 1]
    image += rng.standard_normal(image.shape, np.float32)
    return image[..., 0] if n_channels == 1 else image, truth


def label_accuracy(labels: Any, truth: Any) -> float:
    """Return the share of pixels in the right class, under the best one-to-one pairing of classes.

    Pixels whose ``truth`` is 0 are not counted. A pixel that ``labels`` leaves out is wrong.
    """
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    labels, truth = np.asarray(labels), np.asarray(truth)
    if labels.shape != truth.shape or not truth.any():
        raise InputError(
            f"The truth must have classes and the labels' shape {labels.shape}; its shape is {truth.shape}."
        )
    both = (truth > 0) & (labels > 0)
    overlap = contingency_matrix(truth[both], labels[both])
    return float(overlap[linear_sum_assignment(overlap, maximize=True)].sum() / np.count_nonzero(truth))
