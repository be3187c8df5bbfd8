"""A quick look at an image's values, from a few windows."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from napari_flock.io.image.record import ImageRecord

_SIDE = 128
_PLACES = (0.5, 0.1, 0.9, 0.3, 0.7)


def sampled_parts(record: "ImageRecord") -> Iterator[np.ndarray]:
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
            yield np.asarray(record.stored(tuple(slice(*ends) for ends in window))).reshape(record.n_channels, -1)


def sampled_values(record: "ImageRecord") -> np.ndarray:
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
