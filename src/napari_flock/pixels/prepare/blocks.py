"""Cutting an image into blocks. The cut follows the shape alone, so results never depend on chunks or threads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import SupportsInt

import numpy as np

from napari_flock.execution import OnDemand
from napari_flock.io.image.lazy import Window
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.surround import Surround

_PLANE_EDGE = 512  # A megabyte for each float32 feature, of which smoothing's margin is about 2%.
_VOLUME_EDGE = 128  # Eight times a plane block's pixels, since a cube's margin is a larger part: 15%.


@dataclass(frozen=True, eq=False)
class Block:
    """A window of an image, with the margin that is read around it.

    Attributes
    ----------
    record : ImageRecord
        The whole image, which is cut down only when the block travels to another process.
    core, padded : Window
        The block in the whole image, without and with its margin.
    """

    record: ImageRecord
    core: Window
    padded: Window
    is_cut: bool = False

    @property
    def inner(self) -> Window:
        """The core within the padded block."""
        return within(self.core, self.padded)

    def read(self, surround: Surround | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Read the padded block as `ImageRecord.read` does; the pixels of a ``surround`` do not count."""
        values, valid = self.record.read(None if self.is_cut else self.padded)
        if surround is not None:
            spared = surround.spares(values)
            valid = spared if valid is None else valid & spared
        return values, valid

    def __reduce__(self) -> tuple[type, tuple[ImageRecord, Window, Window, bool]]:
        """Send a cluster this block's pixels alone if the image is in memory, and else the way to read them."""
        record, cut = self.record, self.is_cut
        if isinstance(record.data, np.ndarray) and not cut:
            values, valid = self.read()
            record, cut = replace(record, data=values, axes="C" + record.pixel_axes, valid=valid, levels=()), True
        return Block, (record, self.core, self.padded, cut)


def block_shape(record: ImageRecord, halo: int = 0, least_edge: int = 0) -> tuple[int, ...]:
    """Return the shape of a whole block: one frame long, and large enough that the margin stays a small part."""
    sizes = [size for size, axis in zip(record.shape, record.pixel_axes, strict=True) if axis != "T"]
    edge = _VOLUME_EDGE if len(sizes) == 3 and min(sizes) > 8 else _PLANE_EDGE
    edge *= max(1, math.ceil(max(2 * halo, least_edge) / edge))
    return tuple(1 if axis == "T" else edge for axis in record.pixel_axes)


def block_at(record: ImageRecord, core: Window, halo: int) -> Block:
    """Return the block of ``core`` with a margin of ``halo`` pixels in space."""
    padded = tuple(
        part if axis == "T" else slice(max(part.start - halo, 0), min(part.stop + halo, size))
        for part, size, axis in zip(core, record.shape, record.pixel_axes, strict=True)
    )
    return Block(record, core, padded)


def block_in_cell(record: ImageRecord, cell: Iterable[SupportsInt], steps: tuple[int, ...], halo: int) -> Block:
    """Return the block at position ``cell`` in a grid of blocks of shape ``steps``."""
    cuts = zip(map(int, cell), steps, record.shape, strict=True)
    return block_at(record, tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in cuts), halo)


def blocks_of(record: ImageRecord, halo: int = 0, least_edge: int = 0) -> Sequence[Block]:
    """Return the blocks that cover the image, row by row."""
    steps = block_shape(record, halo, least_edge)
    grid = [math.ceil(size / step) for size, step in zip(record.shape, steps, strict=True)]
    return OnDemand(lambda at: block_in_cell(record, np.unravel_index(at, grid), steps, halo), math.prod(grid))


def spatial_axes(record: ImageRecord) -> list[int]:
    """Return the positions, in a label image, of the axes along which a pixel has neighbours."""
    return [at for at, axis in enumerate(record.pixel_axes) if axis != "T" and record.shape[at] > 1]


def window_size(window: Window) -> int:
    """Return the number of pixels in a window."""
    return math.prod(part.stop - part.start for part in window)


def within(part: Window, whole: Window) -> Window:
    """Return where a window lies within a larger one."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True))
