"""Reading the blocks of an image with its corrections."""

from dataclasses import dataclass

import numpy as np

from napari_flock.io.image.record import ImageRecord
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
