"""Where a stroke would teach most: in the middle of a large patch about which the model is unsure."""

from functools import partial
from typing import Any

import numpy as np

from napari_flock.execution import Job
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.prepare.blocks import Block

_DAB = 9  # Pixels across. Doubt along an edge is thinner than this, and a stroke there would straddle two classes.
_APART = 24  # Pixels. Two places that are nearer would teach the same.


def places_to_paint(
    labeller: Any, blocks: list[Block], examples: Examples | None, n: int, job: Job
) -> list[tuple[int, ...]]:
    """Return up to ``n`` pixels of the blocks, the most useful first."""
    parts = job.map(partial(_in_block, labeller, examples, n), blocks, "Looking for doubt")
    chosen: list[tuple[int, ...]] = []
    for _, pixel in sorted((each for part in parts for each in part), reverse=True):
        if all(np.abs(np.subtract(pixel, other)).max() > _APART for other in chosen):
            chosen.append(pixel)
    return chosen[:n]


def _in_block(labeller: Any, examples: Examples | None, n: int, block: Block) -> list[tuple[float, tuple[int, ...]]]:
    from scipy.ndimage import uniform_filter

    confidence = labeller.confidence(block)
    is_open = (confidence > 0) & (True if examples is None else examples[block.core] == 0)
    size = [_DAB if axis in "YX" else 1 for axis in block.record.pixel_axes]
    doubt = np.where(is_open, uniform_filter((1 - confidence) * is_open, size, mode="constant"), -1)
    found: list[tuple[float, tuple[int, ...]]] = []
    while len(found) < n and doubt.max() >= 0:
        at = np.unravel_index(doubt.argmax(), doubt.shape)
        found.append((float(doubt[at]), tuple(int(a + part.start) for a, part in zip(at, block.core, strict=True))))
        doubt[tuple(slice(max(a - _APART, 0), a + _APART + 1) for a in at)] = -1
    return found
