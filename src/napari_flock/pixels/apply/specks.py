"""Removing patches of a class that are smaller than a given size."""

import numpy as np

from napari_flock.pixels.prepare.blocks import Block

_MOST_GROWTH = 32  # A round speck of the largest `min_size` has a radius of 18 pixels.


def speck_halo(min_size: int) -> int:
    """Return the margin within which `remove_specks` sees all that decides a pixel."""
    return min_size + min(min_size, _MOST_GROWTH)


def remove_specks(min_size: int, block: Block) -> np.ndarray:
    """Return the core of a block of labels in which larger patches have grown over those under ``min_size`` pixels.

    Pixels touch by their faces. A speck that touches only pixels that are left out stays.
    """
    from skimage.measure import label

    padded = block.read()[0][0]
    framed = np.pad(np.atleast_1d(padded.squeeze()), 1)
    patches = label(framed, connectivity=1).ravel()
    small = np.bincount(patches) < min_size
    small[0] = False
    labels = framed.ravel()
    open_ = np.flatnonzero(small[patches])
    before, labels[open_] = labels[open_], 0
    strides = np.array(framed.strides)[:, None] // framed.itemsize
    for _ in range(min(min_size, _MOST_GROWTH)):
        around = labels[open_ + np.vstack([strides, -strides])]
        votes = (around[:, None] == around).sum(axis=1) * (around > 0)
        labels[open_] = around[votes.argmax(axis=0), np.arange(len(open_))]
        still = labels[open_] == 0
        open_, before = open_[still], before[still]
        if still.all():
            break
    labels[open_] = before
    return labels.reshape(framed.shape)[(slice(1, -1),) * framed.ndim].reshape(padded.shape)[block.inner]
