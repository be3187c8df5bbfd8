"""Applying classes to an image block by block, with no float copy of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.rule import ClassRule
from napari_flock.pixels.prepare.block_values import BlockValues
from napari_flock.pixels.prepare.blocks import Block, spatial_axes
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.sampling import real_units, unit_position
from napari_flock.pixels.prepare.shading import Shading
from napari_flock.pixels.prepare.surround import Surround


@dataclass(frozen=True, eq=False)
class BlockReader:
    """Reads any block of one image with its corrections.

    ``scale`` and ``offset`` take stored values to real ones, and ``match`` takes those, after shading, to the
    model's. ``grid`` gives the length of each spatial axis by its position in the label image.
    """

    scale: np.ndarray
    offset: np.ndarray
    match: ScaleMatch
    shading: Shading | None
    surround: Surround | None
    grid: dict[int, int]

    @classmethod
    def of(cls, image: PreparedImage, level: ImageRecord) -> "BlockReader":
        """Return the reader of ``level``, which is the image's record or a coarser one."""
        grid = {at: level.shape[at] for at in spatial_axes(image.record)}
        return cls(*real_units(level), image.match, image.shading, image.surround, grid)

    @property
    def halo(self) -> int:
        """The margin that it takes to tell which pixels are surround."""
        return self.surround.halo if self.surround else 0

    def read(self, block: Block) -> BlockValues:
        """Return the values of a padded block."""
        stored, valid = block.read(self.surround)
        gain, lift, factors = self.match.gain, self.match.offset, None
        if gain.ndim == 2:  # A block lies in one frame.
            frame = block.core[block.record.pixel_axes.index("T")].start
            gain, lift = gain[frame], lift[frame]
        if self.shading is not None:
            along = [unit_position(np.arange(size)[block.padded[at]], size) for at, size in self.grid.items()]
            factors = self.shading.on_grid(along).reshape(-1, *stored.shape[1:])
        return BlockValues(block, stored, valid, self.scale * gain, self.offset * gain, factors, lift)


@dataclass(frozen=True, eq=False)
class Labeller:
    """All that a thread, or another machine, needs to label any block of one image.

    ``pulls`` gives the weight of the neighbours along each axis, and ``halo`` the margin that a block needs.
    """

    reader: BlockReader
    rule: ClassRule
    pulls: dict[int, int]
    halo: int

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
        values = self.reader.read(block)
        if values.valid is not None and not with_chances and not values.valid.any():
            return np.zeros(values.shape, np.uint8), []
        return self.rule.of_block(values, self.pulls, with_chances=with_chances)


def assemble(
    function: Callable[[Block], np.ndarray], blocks: Sequence[Block], out: np.ndarray, job: Job, step: str
) -> np.ndarray:
    """Fill ``out``, whose last axes are the image's, with ``function`` of each block."""
    for block, part in zip(blocks, job.map(function, blocks, step), strict=True):
        out[(slice(None),) * (out.ndim - len(block.core)) + block.core] = part
    return out
