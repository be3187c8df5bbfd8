"""Applying classes to an image block by block, with no float copy of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_flock.execution import Job
from napari_flock.pixels.classes.edits import Split
from napari_flock.pixels.classes.rule import ClassRule
from napari_flock.pixels.classes.smoothing import STEPS
from napari_flock.pixels.prepare.blocks import Block
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.sampling import unit_position
from napari_flock.pixels.prepare.shading import Shading
from napari_flock.pixels.prepare.space import FeatureSpace
from napari_flock.pixels.prepare.surround import Surround

_SLAB_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Labeller:
    """All that a thread, or another machine, needs to label any block of one image.

    ``scale`` and ``offset`` take stored values to real ones, and ``match`` takes those, after shading, to the
    model's. ``grid`` gives the length of each spatial axis by its position in the label image, and ``pulls`` the
    weight of the neighbours along it.
    """

    space: FeatureSpace
    classes: ClassRule
    scale: np.ndarray
    offset: np.ndarray
    match: ScaleMatch
    shading: Shading | None
    surround: Surround | None
    grid: dict[int, int]
    pulls: dict[int, int]

    @property
    def halo(self) -> int:
        """The margin that makes a block's labels those of the whole image."""
        smoothed = STEPS * (1 + sum(isinstance(edit, Split) for edit in self.classes.edits)) if self.pulls else 0
        return smoothed + (self.surround.halo if self.surround else 0)

    def labels(self, block: Block) -> np.ndarray:
        """Return the labels of a block's core."""
        return self._decide(block, with_chances=False)[0][block.inner]

    def probabilities(self, block: Block) -> np.ndarray:
        """Return the (n_classes, ...) probabilities in a block's core; all are 0 where a pixel is left out."""
        labels, chances = self._decide(block, with_chances=True)
        return np.array([chance[block.inner] for chance in chances]) * (labels[block.inner] > 0)

    def confidence(self, block: Block) -> np.ndarray:
        """Return the probability of each pixel's own class in a block's core."""
        labels, chances = self._decide(block, with_chances=True)
        return np.select([labels == number + 1 for number in range(len(chances))], chances)[block.inner]

    def _decide(self, block: Block, *, with_chances: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        values, valid = block.read(self.surround)
        shape = values.shape[1:]
        if valid is not None and not with_chances and not valid.any():
            return np.zeros(shape, np.uint8), []
        gain, lift = self.match.gain, self.match.offset
        if gain.ndim == 2:  # A block lies in one frame.
            frame = block.core[block.record.pixel_axes.index("T")].start
            gain, lift = gain[frame], lift[frame]
        scale, offset, factors = self.scale * gain, self.offset * gain, None
        if self.shading is not None:
            along = [unit_position(np.arange(size)[block.padded[at]], size) for at, size in self.grid.items()]
            factors = self.shading.on_grid(along).reshape(-1, *shape)
        # Slabs along the first long axis keep the float copy small enough to stay in the cache.
        features = np.empty((len(self.space.shift), math.prod(shape)), np.float32)
        axis = next((at for at, size in enumerate(shape) if size > 1), 0)
        row = math.prod(shape[axis + 1 :])
        step = max(1, _SLAB_VALUES // (row * len(values)))
        for start in range(0, shape[axis], step):
            slab = (slice(None),) * (axis + 1) + (slice(start, start + step),)
            stored, part = values[slab], None if factors is None else factors[slab]
            if part is None or not lift.any():
                self.space.write_features(stored, scale, offset + lift, part, features, start * row)
            else:  # The match's offset comes after shading.
                column = (-1,) + (1,) * len(shape)
                with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
                    shaded = (stored * scale.reshape(column) + offset.reshape(column)) * part
                self.space.write_features(shaded, np.ones_like(lift), lift, None, features, start * row)
        return self.classes.decide(features, shape, valid, self.pulls, with_chances=with_chances)


def assemble(
    function: Callable[[Block], np.ndarray], blocks: Sequence[Block], out: np.ndarray, job: Job, step: str
) -> np.ndarray:
    """Fill ``out``, whose last axes are the image's, with ``function`` of each block."""
    for block, part in zip(blocks, job.map(function, blocks, step), strict=True):
        out[(slice(None),) * (out.ndim - len(block.core)) + block.core] = part
    return out
