"""Turning a TIFF's palette indices, inks and inverted greys into amounts of light, as every other format has them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from napari_flock.io.image.lazy import LazyArray, Window, rearranged
from napari_flock.io.image.record import ImageRecord


def has_colours(tiff: Any, series: Any) -> bool:
    """Whether a series's values only number the colours of a palette.

    The palette of an ImageJ or OME file, and one that only brightens, is a tint over measurements or labels.
    """
    page = series.keyframe
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None or tiff.is_imagej or tiff.is_ome:
        return False
    return not {"C", "S"} & set(series.axes) and not is_tint(page.colormap)


def in_palette(record: ImageRecord, colormap: np.ndarray) -> ImageRecord:
    """Return a record of indices as red, green and blue."""
    return _converted(
        record, partial(np.take, palette_of(colormap), axis=0, mode="clip"), f"{record.axes}C", 3, np.uint8
    )


def palette_of(colormap: np.ndarray) -> np.ndarray:
    """Return a colour map of shape (3, n), in 8 or 16 bits, as bytes of shape (n, 3)."""
    return (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T


def is_tint(colormap: np.ndarray) -> bool:
    """Whether a colour map of shape (3, n) only brightens, so that the stored values say all that it does."""
    return bool((np.diff(colormap.astype(int)) >= 0).all())


def in_light(record: ImageRecord, tiff: Any, page: Any) -> ImageRecord:
    """Return CMYK as RGB, and greys in which 0 is white as greys in which it is black."""
    dtype = np.dtype(record.data.dtype)
    if page.photometric == PHOTOMETRIC.SEPARATED and dtype.kind == "u" and page.samplesperpixel >= 4:
        return _converted(record, partial(_from_inks, record.axes.index("C")), record.axes, 3, dtype)
    # ImageJ marks an inverting tint in this way, and tifffile any array of booleans.
    as_stored = tiff.is_imagej or (dtype.kind == "b" and tiff.is_shaped)
    if page.photometric != PHOTOMETRIC.MINISWHITE or dtype.kind not in "bu" or as_stored:
        return record
    white = 2**page.bitspersample - 1
    return replace(_turned_over(record, white), white=white, notes=(*record.notes, _turned_note(white)))


def turned_back(record: ImageRecord) -> ImageRecord:
    """Undo what reading did to a TIFF that stores white as 0. Pixel models of format 1 were fitted to those values."""
    if (white := record.white) is None:
        return record
    notes = tuple(note for note in record.notes if note != _turned_note(white))
    return replace(_turned_over(record, white), white=None, notes=notes)


def _turned_note(white: int) -> str:
    return f"The file stores white as 0. Its values are turned over, so that white is {white}."


def _turned_over(record: ImageRecord, white: int) -> ImageRecord:
    dtype = np.dtype(record.data.dtype)
    inverted = _converted(record, partial(np.bitwise_xor, dtype.type(white)), record.axes, record.n_channels, dtype)
    return replace(inverted, channel_names=record.channel_names)


def samples_as_channels(array: Any, axes: str) -> Any:
    """Return an array that has both channels (C) and colours (S) with a channel for each colour of each."""
    rest = axes.replace("S", "")
    array, channel = rearranged(array, [*map(axes.index, rest), axes.index("S")]), rest.index("C")
    shape = [size * array.shape[-1] if at == channel else size for at, size in enumerate(array.shape[:-1])]
    return _Converted(array, partial(_merged, channel), channel, shape, array.dtype)


def _merged(axis: int, stored: np.ndarray) -> np.ndarray:
    return np.moveaxis(stored, -1, axis + 1).reshape(*stored.shape[:axis], -1, *stored.shape[axis + 1 : -1])


def _from_inks(axis: int, stored: np.ndarray) -> np.ndarray:
    inks, top = np.moveaxis(stored, axis, 0), np.iinfo(stored.dtype).max
    return np.moveaxis(np.rint((top - inks[:3]) * (1 - inks[3] / np.float32(top))).astype(stored.dtype), 0, axis)


def _converted(
    record: ImageRecord, convert: Callable[[np.ndarray], np.ndarray], axes: str, n_channels: int, dtype: Any
) -> ImageRecord:
    def converted(array: Any) -> Any:
        shape = [n_channels if axis == "C" else array.shape[at] for at, axis in enumerate(axes)]
        return _Converted(array, convert, axes.find("C"), shape, dtype)

    levels = tuple(map(converted, record.levels))
    return replace(record, data=converted(record.data), axes=axes, channel_names=None, levels=levels)


class _Converted(LazyArray):
    """An array whose channels, which it may lack, are turned into others pixel by pixel."""

    def __init__(self, array: Any, convert: Any, channel: int, shape: Sequence[int], dtype: Any) -> None:
        super().__init__(shape, dtype)
        self._array, self._convert, self._channel = array, convert, channel

    def fill(self, window: Window, out: np.ndarray) -> None:
        every = tuple(slice(None) if at == self._channel else part for at, part in enumerate(window))
        wanted = tuple(part if at == self._channel else slice(None) for at, part in enumerate(window))
        out[...] = self._convert(self._array[every[: len(self._array.shape)]])[wanted]
