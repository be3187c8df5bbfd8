"""A block's pixels as they were read, with what takes them to a model's scale."""

from dataclasses import dataclass

import numpy as np

from napari_flock.pixels.prepare.blocks import Block


@dataclass(frozen=True, eq=False)
class BlockValues:
    """The values of a padded block. On the model's scale they are ``(stored * scale + offset) * shading + lift``.

    The terms are kept apart, so that features can be had with no float copy of the block.

    Attributes
    ----------
    block : Block
        Where it lies, and in which image.
    stored : ndarray of shape (n_channels, ...)
        Of any dtype and layout.
    valid : ndarray of bool or None
        False where a pixel does not count, and may hold anything; None if all count.
    scale, offset, lift : ndarray of shape (n_channels,)
    shading : ndarray of shape (n_channels or 1, ...) or None
    """

    block: Block
    stored: np.ndarray
    valid: np.ndarray | None
    scale: np.ndarray
    offset: np.ndarray
    shading: np.ndarray | None
    lift: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the padded block, without channels."""
        return self.stored.shape[1:]

    def corrected(self, window: tuple[slice, ...] = ()) -> np.ndarray:
        """Return the (n_channels, ...) values on the model's scale, of the whole padded block or a window of it."""
        column, part = (-1,) + (1,) * len(self.shape), (slice(None), *window)
        with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
            real = self.stored[part] * self.scale.reshape(column) + self.offset.reshape(column)
            return (real if self.shading is None else real * self.shading[part]) + self.lift.reshape(column)
