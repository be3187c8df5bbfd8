"""One intensity scale for a whole folder, so that a brighter picture stays brighter."""

import colorsys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_flock.errors import InputError
from napari_flock.features.archive import pack, reading, unpack

# Above the few hundred bands of a hyperspectral camera, and the same as for classifying pixels.
MAX_CHANNELS = 1024
DEPTHS = {"byte": "8-bit", "integer": "16- or 32-bit", "float": "floating-point"}
"""The bit depths that are told apart, with what people call them."""
# Keeps hot pixels from setting the range. More would also compress small bright objects.
_TAIL_PERCENT = 0.1
# 8-bit pictures keep their own range, unless the folder uses less than half of it.
_DIM_BYTE = 128
_NO_DATA_CODES = (-999, -9999, -32767, -32768, -99999, -(2**31))


@dataclass(frozen=True, eq=False)
class IntensityScale:
    """Maps each channel of a folder's pictures to about 0..1.

    Attributes
    ----------
    n_channels : int
        The channel count of the folder. Grey and RGB pictures may be mixed.
    ranges : dict of str to ndarray of shape (2, n_channels)
        The values that become 0 and 1, for each bit depth in the folder: "byte", "integer" or "float".
    """

    n_channels: int
    ranges: dict[str, NDArray[np.float64]]

    @classmethod
    def fit(cls, pictures: Sequence[NDArray[Any]]) -> "IntensityScale":
        """Fit to a sample of (channels, height, width) pictures."""
        counts = Counter(len(checked(picture)) for picture in pictures)
        if not counts:
            raise InputError("There is no readable picture to fit the intensity scale to.")
        if counts[3]:
            counts[3] += counts.pop(1, 0)
        n_channels = counts.most_common(1)[0][0]
        by_depth: dict[str, list[NDArray[Any]]] = {}
        for picture in pictures:
            if _comparable(len(picture), n_channels):
                by_depth.setdefault(depth_of(picture), []).append(picture)
        return cls(n_channels, {depth: _range(group, n_channels) for depth, group in sorted(by_depth.items())})

    def extended(self, pictures: Sequence[NDArray[Any]]) -> "IntensityScale":
        """Return the scale with a range for each further bit depth among the pictures."""
        ranges = dict(self.ranges)
        for depth in set(map(depth_of, pictures)) - ranges.keys():
            ranges[depth] = _range([picture for picture in pictures if depth_of(picture) == depth], self.n_channels)
        return IntensityScale(self.n_channels, ranges)

    def accepts(self, picture: NDArray[Any]) -> bool:
        """Say whether the picture's channels can be compared with the folder's."""
        return _comparable(len(picture), self.n_channels)

    def to_unit(self, picture: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.float32]:
        """Return the picture as float32 (n_channels, *shape).

        Values above 1 are compressed, not cut, so that unusually bright pictures still differ. Missing
        values become 0.
        """
        picture = checked(picture)
        if not self.accepts(picture):
            raise InputError(
                f"This picture has {len(picture)} channels and the folder's pictures have {self.n_channels}, "
                "so they cannot be compared. Keep each kind in a folder of its own."
            )
        low, high = self.limits(picture)
        if len(picture) > self.n_channels:
            picture = picture.mean(axis=0, keepdims=True)
        unit = np.empty((self.n_channels, *shape), np.float32)
        for channel, plane in enumerate(np.broadcast_to(picture, (self.n_channels, *picture.shape[1:]))):
            unit[channel] = _resized(plane, low[channel], high[channel], shape)
        inside = unit.clip(0, 1)
        if not np.array_equal(inside, unit):
            return inside + np.arcsinh(unit - inside)
        return unit

    def to_rgb(
        self, picture: NDArray[Any], longest: int | None = None, *, channels: Sequence[int] | None = None
    ) -> NDArray[np.uint8]:
        """Return a (height, width, 3) view of ``channels``, by default all, at most ``longest`` pixels on a side."""
        height, width = checked(picture).shape[1:]
        factor = min(1.0, longest / max(height, width)) if longest else 1.0
        unit = self.to_unit(picture, (max(1, round(height * factor)), max(1, round(width * factor))))
        rgb = composite(unit[list(channels)] if channels else unit)
        return (np.moveaxis(rgb, 0, -1).clip(0, 1) * 255 + 0.5).astype(np.uint8, order="C")

    def limits(self, picture: NDArray[Any]) -> NDArray[np.float64]:
        """Return the (2, n_channels) values that become 0 and 1 in pictures of this one's bit depth."""
        depth = depth_of(picture)
        return self.ranges[depth] if depth in self.ranges else _range([picture], self.n_channels)

    def to_bytes(self) -> bytes:
        """Return the scale in its stored form."""
        return pack("intensity scale", {}, self.ranges)

    @classmethod
    def from_bytes(cls, data: bytes) -> "IntensityScale":
        """Rebuild a scale from `to_bytes`."""
        ranges = unpack("intensity scale", data)[1]
        with reading("intensity scale"):
            ((_, n_channels),) = {limits.shape for limits in ranges.values()}
            if not 0 < n_channels <= MAX_CHANNELS or not all((low < high).all() for low, high in ranges.values()):
                raise ValueError("its ranges are empty")
        return cls(n_channels, ranges)


def checked(picture: Any) -> NDArray[Any]:
    """Return ``picture`` as a real (channels, height, width) array, or say why it is not one."""
    picture = np.asarray(picture)
    if picture.ndim != 3 or not picture.size or picture.dtype.kind not in "buif":
        raise InputError(
            f"A picture is a real array of (channels, height, width), not {picture.dtype} of shape {picture.shape}."
        )
    if len(picture) > MAX_CHANNELS:
        raise InputError(f"This picture has {len(picture):,} channels; the limit is {MAX_CHANNELS:,}.")
    return picture


def thinned(picture: NDArray[Any], side: int) -> NDArray[Any]:
    """Return a copy with every n-th row and column, under twice ``side`` long, and the values unchanged."""
    return picture[:, :: max(1, picture.shape[1] // side), :: max(1, picture.shape[2] // side)].copy()


def composite(unit: NDArray[np.float32]) -> NDArray[np.float32]:
    """Mix any number of scaled channels into red, green and blue, each channel in a hue of its own."""
    count = len(unit)
    if count in (1, 3):
        return np.broadcast_to(unit, (3, *unit.shape[1:]))
    hues = [5 / 6, 1 / 3] if count == 2 else np.linspace(2 / 3, 0, count)
    mixing = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues], np.float32).T
    return np.einsum("kc,cyx->kyx", mixing / mixing.sum(axis=1, keepdims=True), unit)


def _comparable(count: int, n_channels: int) -> bool:
    return count == n_channels or {count, n_channels} == {1, 3}


def depth_of(picture: NDArray[Any]) -> str:
    """Return which of `DEPTHS` a picture has."""
    return "byte" if picture.dtype == np.uint8 else "float" if picture.dtype.kind in "fb" else "integer"


def _range(pictures: Sequence[NDArray[Any]], n_channels: int) -> NDArray[np.float64]:
    samples = [thinned(picture, 64).reshape(len(picture), -1) for picture in pictures]
    limits = np.empty((2, n_channels))
    for channel in range(n_channels):
        values = np.concatenate([sample[channel % len(sample)] for sample in samples], dtype=np.float64)
        values = _without_codes(values)
        low, high = np.percentile(values, [_TAIL_PERCENT, 100 - _TAIL_PERCENT]) if len(values) else (0, 0)
        if high == low:  # Sparse spots, or nothing at all.
            high = values.max(initial=low)
        limits[:, channel] = low, high if high > low else low + (abs(low) or 1)
    # 8-bit pictures are left as they were exposed, unless the whole folder is dim.
    if depth_of(pictures[0]) == "byte" and n_channels in (1, 3):
        brightest = limits[1].max()
        limits[0], limits[1] = 0, 255 if brightest >= _DIM_BYTE or brightest <= 1 else brightest
    return limits


def _without_codes(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Leave out what stands for no data: NaN, the ends of the float range, and a lone level such as -9999."""
    values = values[np.abs(values) < 1e30]
    lowest = values.min(initial=0)
    rest = values[values > lowest]
    return rest if lowest in _NO_DATA_CODES and len(rest) and rest.min() > lowest / 2 else values


def _resized(plane: NDArray[Any], low: float, high: float, shape: tuple[int, int]) -> NDArray[np.float32]:
    def resize(values: NDArray[Any]) -> NDArray[np.float32]:
        image = Image.fromarray(values).resize(shape[::-1], Image.Resampling.BICUBIC, reducing_gap=3.0)
        return np.asarray(image, np.float32)

    if plane.dtype == np.uint8 and high - low == 255:
        return resize(plane) / np.float32(255)
    with np.errstate(over="ignore", invalid="ignore"):
        unit = np.subtract(plane, low, dtype=np.result_type(plane.dtype, np.float32))
        unit = (unit / float(high - low)).astype(np.float32, copy=False)
    if plane.dtype.kind == "f":
        unit[~(np.abs(unit) < 1e20)] = 0
    return resize(np.maximum(unit, -1, out=unit))
