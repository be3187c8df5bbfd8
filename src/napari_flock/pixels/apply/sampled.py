"""A few whole blocks that stand for an image, where a pixel cannot be judged without its surroundings."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from napari_flock.io.image.record import load
from napari_flock.pixels.prepare.blocks import Block, block_in_cell, block_shape, spatial_axes
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.sampling import SAMPLE_SIZE, Sample, real_units

_MOST_SAMPLED_BLOCKS = 9  # All of a plane of 1,536 pixels a side, and few enough for their features to be kept.
_MOST_SAMPLED_PIXELS = 2**22  # The same for a volume, whose blocks are larger.


def sampled_blocks(image: PreparedImage, halo: int) -> list[Block]:
    """Return all the blocks of a small image that have pixels which count, or a fair draw of a large one's."""
    record = image.record
    steps, shape = block_shape(record, halo), np.array(record.shape)
    pixels = _sampled_pixels(image)
    if "T" in record.axes:
        frames = list(image.frames) or range(shape[record.pixel_axes.index("T")])
        pixels[:, record.pixel_axes.index("T")] = np.random.default_rng(0).choice(frames, len(pixels))
    cells = list(dict.fromkeys(map(tuple, (pixels[:1024] // steps).tolist())))
    most = min(_MOST_SAMPLED_BLOCKS, max(1, _MOST_SAMPLED_PIXELS // math.prod(np.minimum(steps, shape))))
    return [block_in_cell(record, cell, steps, halo) for cell in cells[:most]]


def sample_with_labels(image: PreparedImage, labels: Any, halo: int) -> tuple[Sample, np.ndarray]:
    """Return some pixels, without neighbours, and their labels. Of lazy labels only `sampled_blocks` are computed."""
    if isinstance(labels, np.ndarray) and "T" not in image.record.axes:
        return image.sample, labels[tuple(_sampled_pixels(image).T)]
    blocks, values, classes = sampled_blocks(image, halo), [], []
    for block in blocks:
        found = load(labels[block.core]).ravel()
        pixels = np.flatnonzero(found)
        pixels = pixels[:: len(pixels) * len(blocks) // SAMPLE_SIZE | 1]
        values.append(image.record.read(block.core)[0].reshape(-1, len(found))[:, pixels])
        classes.append(found[pixels])
    patches = np.concatenate(values, axis=1, dtype=float)[None]
    sample = replace(image.sample.take(np.zeros(patches.shape[2], int)), patches=patches)
    return sample.scaled(*real_units(image.record)), np.concatenate(classes)


def _sampled_pixels(image: PreparedImage) -> np.ndarray:
    """Return the (n, n_axes) indices of the sample's pixels, all in the first frame."""
    shape, axes = np.array(image.record.shape), spatial_axes(image.record)
    pixels = np.zeros((len(image.sample), len(shape)), int)
    pixels[:, axes] = (image.sample.positions.T + 1) * shape[axes] / 2
    return pixels
