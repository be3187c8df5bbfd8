"""A block of an image at ever coarser scales, which are equal in real length along every axis."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.describe.stencils import Reach, blurred
from napari_flock.pixels.prepare.blocks import spatial_axes

_MOST_FINER = 2  # Octaves. Each doubles the margin of every block, and pixels 4 times as fine are another survey.
_NEVER = 64  # The lag of an axis along which nothing is filtered.


@dataclass(frozen=True)
class Ruler:
    """The length of a pixel at level 0: the finest of the image that a model was fitted on, in its ``unit``.

    The blur of level n is a triangle that reaches 2**n - 1 such pixels. One that ``is_flat`` never leaves its slice.
    """

    length: float
    unit: str | None
    is_flat: bool

    @classmethod
    def of(cls, record: ImageRecord) -> "Ruler":
        """Return the ruler of an image."""
        return cls(min(_spacing(record).values(), default=1.0), record.geometry.unit, len(spatial_axes(record)) < 3)

    def lags(self, record: ImageRecord, level: ImageRecord | None = None) -> tuple[int, ...]:
        """Return by how many octaves pixels are longer than the ruler's, along each axis that has neighbours.

        They are those of an image's coarser ``level``, if one is given.
        """
        spacing, shape = _spacing(record), (level or record).shape
        is_comparable = self.unit is not None and self.unit == record.geometry.unit
        length = self.length if is_comparable else min(spacing.values(), default=1.0)
        return tuple(
            _NEVER
            if self.is_flat and len(spacing) == 3 and record.pixel_axes[at] == "Z"
            else max(round(math.log2(size / length * record.shape[at] / shape[at])), -_MOST_FINER)
            for at, size in spacing.items()
        )


def _spacing(record: ImageRecord) -> dict[int, float]:
    in_space = [at for at, axis in enumerate(record.pixel_axes) if axis != "T"]
    known = dict(zip(in_space, record.geometry.spacing or (), strict=False))
    return {at: abs(known.get(at, 1.0)) or 1.0 for at in spatial_axes(record)}


def reach_of(level: int, lags: tuple[int, ...]) -> int:
    """Return the margin, in an image's own pixels, of filters that reach two pixels past the blur of a ``level``."""
    return math.ceil((2**level + 2) * 2.0 ** -min(lags, default=_NEVER))


class Scales:
    """Blurs arrays of shape (n, Z, Y, X), among the pixels that count.

    ``valid`` has shape (Z, Y, X), and the ``lags`` are those of its last axes.
    """

    def __init__(self, valid: np.ndarray, lags: tuple[int, ...]) -> None:
        self.lags = dict(zip(range(3 - len(lags), 3), lags, strict=True))
        self.counts, self._is_full = valid[None].astype(np.float32), bool(valid.all())

    def steps(self, level: int) -> list[Reach]:
        """Return the passes that lead from the blur of the level before to that of ``level``."""
        return [
            _along(axis, 2**octave)
            for axis, lag in self.lags.items()
            for octave in range(0 if level == 1 else level - 1 - lag, level - lag)
            if octave >= 0
        ]

    def differences(self, level: int) -> list[tuple[Reach, np.float32]]:
        """Return, for each axis, the span of a derivative of this level, and what makes up for one that is too long."""
        octaves = {axis: level - 1 - lag for axis, lag in self.lags.items() if lag < _NEVER}
        return [(_along(axis, 2 ** max(n, 0)), np.float32(2.0 ** min(n, 0))) for axis, n in octaves.items()]

    def levels(self, values: np.ndarray, last: int) -> list[np.ndarray]:
        """Return finite ``values`` at each level up to the ``last``."""
        sums = self._sums(values if self._is_full else values * self.counts, last)
        if self._is_full:
            return sums
        return [sums[0], *(part * share for part, share in zip(sums[1:], self._inverse_shares, strict=False))]

    def _sums(self, values: np.ndarray, last: int) -> list[np.ndarray]:
        found = [np.ascontiguousarray(values, np.float32)]
        for level in range(1, last + 1):
            found.append(blurred(found[-1], self.steps(level)))
        return found

    @cached_property
    def _inverse_shares(self) -> list[np.ndarray]:
        return [1 / np.maximum(share, np.float32(1e-12)) for share in self._sums(self.counts, 5)[1:]]


def _along(axis: int, pixels: int) -> Reach:
    return pixels * (axis == 0), pixels * (axis == 1), pixels * (axis == 2)


def as_volume(array: np.ndarray, long: list[int]) -> np.ndarray:
    """Return (n, ...) values of a block as (n, Z, Y, X), of which the last are the ``long`` axes."""
    sizes = [array.shape[1 + at] for at in long]
    return array.reshape(len(array), *[1] * (3 - len(sizes)), *sizes)
