"""A quick look at an image's values, from a few windows."""

import itertools
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from napari_flock.io.image.chunks import reading_ahead

_SIDE = 128  # 25 such windows are 400,000 pixels, and each lies within few of a file's tiles.
_PLACES = (0.5, 0.1, 0.9, 0.3, 0.7)  # The middle of each fifth of a side.


class Sampleable(Protocol):
    """What is needed of an `ImageRecord`, which itself samples its gaps' stand-ins."""

    @property
    def pixel_axes(self) -> str:
        """The axes without the channel."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the channel."""

    def stored(self, window: tuple[slice, ...]) -> np.ndarray:
        """Return a window, of shape (n_channels, ...)."""


def sampled_parts(record: Sampleable) -> Iterator[np.ndarray]:
    """Yield the stored values, of shape (n_channels, n), in up to 25 windows over the image, the middle one first."""
    seen = set()
    for down, across in itertools.product(_PLACES, repeat=2):
        window = []
        for axis, size in zip(record.pixel_axes, record.shape, strict=True):
            side = min(size, _SIDE if axis in "YX" else 1)
            start = int(np.clip(size * (across if axis in "XT" else down) - side / 2, 0, size - side))
            window.append((start, start + side))
        if tuple(window) not in seen:
            seen.add(tuple(window))
            with reading_ahead():
                stored = np.asarray(record.stored(tuple(slice(*ends) for ends in window)))
            yield stored.reshape(len(stored), -1)


def sampled_values(record: Sampleable) -> np.ndarray:
    """Return the stored values of all those windows, of shape (n_channels, n)."""
    return np.hstack(list(sampled_parts(record)))


def has_data(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Return where the values of one band are neither nodata, NaN nor infinite."""
    if nodata is None:
        return np.asarray(np.isfinite(values))
    with np.errstate(over="ignore"):  # A nodata value may lie outside the dtype's range.
        if values.dtype.kind == "f":
            return np.asarray(np.isfinite(values) & (values != nodata))
        # Against a float, every integer of the band would first be converted to one.
        return np.asarray(values != (int(nodata) if float(nodata).is_integer() else nodata))
