"""Picking pixels and ranks from arrays. Each frame of a series pays for these, so NumPy's plain ways are too slow."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided


def columns(array: np.ndarray, which: np.ndarray | slice) -> np.ndarray:
    """Return ``array[..., which]`` with its rows in one piece. NumPy's would be transposed in memory, and slow."""
    if isinstance(which, slice):
        return array[..., which]
    return array.take(np.flatnonzero(which) if which.dtype == bool else which, axis=-1)


def quantiles(values: np.ndarray, shares: float | Sequence[float]) -> np.ndarray:
    """Do as ``np.quantile`` along the last axis, by a sort, which NumPy vectorises."""
    ordered = np.sort(values).T
    ranks = np.multiply(shares, len(ordered) - 1)
    low, high = ordered[np.floor(ranks).astype(int)], ordered[np.ceil(ranks).astype(int)]
    return low + ((high - low).T * (ranks % 1)).T


def patches_at(values: np.ndarray, where: np.ndarray, axes: list[int], moves: np.ndarray) -> np.ndarray:
    """Return the patches of ``values`` (n_channels, ...) at the pixels ``where``. Only ``moves`` reach a neighbour.

    They are taken by their places in memory, which is quicker than by an index along each axis.
    """
    if any(stride % values.itemsize for stride in values.strides):  # A field of a structured array.
        values = values.copy()
    strides, last = np.array(values.strides) // values.itemsize, np.array(values.shape) - 1
    forward = values[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in strides)]
    memory = as_strided(forward, (np.abs(strides) @ last + 1,), (values.itemsize,), writeable=False)
    steps = np.array([0, *(side * strides[1 + axis] for axis in axes for side in (-1, 1))])
    starts = np.arange(len(values)) * strides[0]
    places = moves * steps[:, None]
    places += (strides[1:, None] * where).sum(axis=0) + (starts.min() - np.minimum(strides, 0) @ last)
    patches = np.empty((len(moves), len(values), where.shape[1]), values.dtype)
    for channel, start in enumerate(starts - starts.min()):
        patches[:, channel] = memory[start:][places]
    return patches
