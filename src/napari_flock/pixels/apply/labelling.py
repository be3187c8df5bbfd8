"""Applying classes to an image block by block, with no float copy of it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.rule import ClassRule
from napari_flock.pixels.classes.smoothing import neighbour_pulls
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.blocks import Block
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.reader import BlockReader


@dataclass(frozen=True, eq=False)
class Labeller:
    """All that a thread, or another machine, needs to label any block of one image.

    ``pulls`` gives the weight of the neighbours along each axis, and ``halo`` the margin that a block needs.
    Two labellers of one image and fit label alike if they have the same ``key``.
    """

    reader: BlockReader
    rule: ClassRule
    pulls: dict[int, int]
    halo: int
    key: Hashable

    @classmethod
    def of(cls, model: ModelData, image: PreparedImage, level: ImageRecord) -> "Labeller":
        """Return the labeller of an image, or of a coarser ``level`` of it, for the classes before any teaching."""
        reader, rule, smoothing = BlockReader.of(image, level), model.rule(image.match), model.settings.smoothing
        pulls = neighbour_pulls(level, smoothing * model.is_spatial)
        halo = reader.halo + rule.halo(level, is_smoothed=bool(pulls))
        return cls(reader, rule, pulls, halo, (model.count, model.edits, model.parts, smoothing))

    def labels(self, block: Block) -> np.ndarray:
        """Return the labels of a block's core."""
        return self.decide(block, with_chances=False)[0][block.inner]

    def probabilities(self, block: Block) -> np.ndarray:
        """Return the (n_classes, ...) probabilities in a block's core; all are 0 where a pixel is left out."""
        labels, chances = self.decide(block, with_chances=True)
        return np.array([chance[block.inner] for chance in chances]) * (labels[block.inner] > 0)

    def confidence(self, block: Block) -> np.ndarray:
        """Return the probability of each pixel's own class in a block's core."""
        labels, chances = self.decide(block, with_chances=True)
        return np.select([labels == number + 1 for number in range(len(chances))], chances)[block.inner]

    def decide(self, block: Block, *, with_chances: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the labels of the whole padded block and, if asked, each class's probability."""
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
