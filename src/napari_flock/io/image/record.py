"""The one record in which every image travels, and the boundary at which arrays become one."""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.image.axes import evident_channel_axis
from napari_flock.io.image.gaps import StandIns
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.lazy import Derived, Window, load, repeated
from napari_flock.io.image.sampled import has_data, sampled_values
from napari_flock.io.image.spectra import Band


class Unset(enum.Enum):
    """Tells an argument that was left out from one given as None."""

    UNSET = enum.auto()


UNSET = Unset.UNSET


@dataclass(frozen=True, eq=False)
class ImageRecord:
    """An image with what is known about it.

    Attributes
    ----------
    data : array-like
        Stored values: a NumPy, dask or zarr array, or anything with ``shape``, ``dtype`` and slicing.
    axes : str
        A letter for each axis of ``data``, in any order: T (time), C (channel), Z, Y and X.
    channel_names : tuple of str, optional
        None if the source does not name its channels.
    nodata : tuple of float or None, optional
        For each channel, the stored value that means "missing".
    valid : array-like of bool, optional
        False where pixels do not count; of shape `shape`.
    value_scale, value_offset : tuple of float, optional
        For each channel, ``real value = stored value * value_scale + value_offset``.
    geometry : Geometry
        Pixel size and position.
    kind : {"mri", "scene"}, optional
        What the file's format says that the image is.
    path : Path, optional
        The file that it came from.
    levels : tuple of array-like
        Ever coarser copies of ``data``, if the source has them.
    notes : tuple of str
        What reading decided or left out, in plain sentences for the person.
    bands : tuple of Band, optional
        For each channel, what it measures and in which unit.
    left_out : tuple of (str, Band)
        The name of each band of the source that is not among the channels, though nobody chose so.
    reopen : callable, optional
        Reads the source again with those bands, or with the ``channels`` that it is given.
    keeps_gaps : bool
        Whether `read` leaves the gaps of a thermal band as they are, for those who measure it.
    white : int, optional
        If the file stores white as 0: the value from which reading has subtracted the file's.
    indexed : ImageRecord, optional
        If reading has looked up the palette of a raster on a map: the record of its stored numbers.
    sources : list of Path
        The files that it is made of, beside ``path``. Records made from it share the list, and `read_mask` adds
        to it, so that none is ever written over.
    """

    data: Any
    axes: str
    channel_names: tuple[str, ...] | None = None
    nodata: tuple[float | None, ...] | None = None
    valid: Any = None
    value_scale: tuple[float, ...] | None = None
    value_offset: tuple[float, ...] | None = None
    geometry: Geometry = field(default_factory=Geometry)
    kind: Literal["mri", "scene"] | None = None
    path: Path | None = None
    levels: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    bands: tuple[Band, ...] | None = None
    left_out: tuple[tuple[str, Band], ...] = ()
    reopen: "Callable[..., ImageRecord] | None" = None
    keeps_gaps: bool = False
    white: int | None = None
    indexed: "ImageRecord | None" = None
    sources: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Refuse what no later step could use."""
        shape = tuple(self.data.shape)
        if not len(shape) == len(self.axes) == len(set(self.axes) & set("TCZYX")):
            raise InputError(f"Axes {self.axes!r} do not fit shape {shape}: give each axis its own letter of TCZYX.")
        if np.dtype(self.data.dtype).kind not in "biuf":
            raise InputError(f"The image holds {self.data.dtype} values; it must hold real numbers.")
        if 0 in shape:
            raise InputError(f"The image is empty: its shape is {shape}.")

    @property
    def pixel_axes(self) -> str:
        """The axes without the channel: those of a label image."""
        return self.axes.replace("C", "")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the channel: that of a label image."""
        return tuple(int(size) for size, axis in zip(self.data.shape, self.axes, strict=True) if axis != "C")

    @property
    def n_channels(self) -> int:
        """The number of channels."""
        return int(self.data.shape[self.axes.index("C")]) if "C" in self.axes else 1

    @property
    def each_band(self) -> tuple[Band, ...]:
        """`bands`, with a blank one for each channel if nothing is known."""
        return self.bands or (Band(),) * self.n_channels

    @property
    def may_have_gaps(self) -> list[int]:
        """The channels without which a pixel still counts: thermal bands beside others."""
        thermal = [at for at, band in enumerate(self.bands or ()) if band.is_thermal]
        return thermal if len(thermal) < self.n_channels else []

    def stored(self, window: Window) -> np.ndarray:
        """Return a window of ``data`` as it is, of shape (n_channels, ...)."""
        channel = self.axes.find("C")
        stored = load(self.data[window if channel < 0 else (*window[:channel], slice(None), *window[channel:])])
        return stored[None] if channel < 0 else np.moveaxis(stored, channel, 0)

    def read(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Read part of the image, or all of it.

        Returns
        -------
        values : ndarray of shape (n_channels, ...)
            Stored values in native byte order. It may be a view of the user's array: never write to it.
        valid : ndarray of bool of shape (...), or None if every pixel is sure to count
            False where the pixel is masked, or where any channel is nodata, NaN or infinite. A picture's pixel
            is missing only if every colour is nodata, and a gap in a thermal band is given a stand-in value.
        """
        window = window or (slice(None),) * len(self.shape)
        stored = self.stored(window)
        values = np.asarray(stored).astype(stored.dtype.newbyteorder("="), copy=False)

        valid = None
        for test in self._tests(window, stored, values):
            valid = test if valid is None else np.logical_and(valid, test, out=valid)
        for at in () if self.keeps_gaps else self.may_have_gaps:
            gaps = ~has_data(values[at], self.nodata[at] if self.nodata else None) & (True if valid is None else valid)
            if gaps.any() and (stand_ins := self._stand_ins[at]):
                values = values.copy()
                values[at, gaps] = stand_ins.of(values[:, gaps])
            elif gaps.any():
                valid = ~gaps if valid is None else valid & ~gaps
        return values, valid

    def _tests(self, window: Window, stored: np.ndarray, values: np.ndarray) -> Iterator[np.ndarray]:
        if self.valid is not None:
            yield _is_set(np.asarray(load(self.valid[window])))
        if np.ma.is_masked(stored):
            yield np.logical_not(np.ma.getmaskarray(stored).any(axis=0))
        spared, nodata = self.may_have_gaps, self.nodata or (None,) * len(values)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            yield np.asarray(np.delete(finite, spared, axis=0).all(axis=0))
        shows = None
        for at, (band, gap) in enumerate(zip(values, nodata, strict=False)):
            if gap is not None and self.bands and self.bands[at].is_colour:
                shows = has_data(band, gap) if shows is None else shows | has_data(band, gap)
            elif gap is not None and at not in spared:
                yield has_data(band, gap)
        if shows is not None:
            yield shows

    @cached_property
    def _stand_ins(self) -> dict[int, StandIns]:
        sample, nodata = sampled_values(self), self.nodata or (None,) * self.n_channels
        others = [at for at in range(self.n_channels) if at not in self.may_have_gaps]
        return {at: StandIns(sample, nodata, at, others) for at in self.may_have_gaps}

    def masked(self, mask: Any) -> "ImageRecord":
        """Return the record in which only the pixels count that count here and in ``mask``.

        A time series also takes a mask of one frame's shape.
        """
        if mask is None:
            return self
        if isinstance(mask, ImageRecord):
            mask = mask.data
        mask = mask if hasattr(mask, "shape") else np.asarray(mask)
        frame = tuple(size for size, axis in zip(self.shape, self.pixel_axes, strict=True) if axis != "T")
        if tuple(mask.shape) not in (self.shape, frame):
            raise InputError(f"The mask has shape {tuple(mask.shape)}, but the image's pixels have {self.shape}.")
        if len(mask.shape) < len(self.shape):
            at = self.pixel_axes.index("T")
            mask = repeated(Derived(frame, partial(_in_both, None, mask)), at, self.shape[at])
        return replace(self, valid=Derived(self.shape, partial(_in_both, self.valid, mask)))


def _in_both(first: Any, second: Any, window: Window) -> np.ndarray:
    """Join two masks within a window, so that neither is read or copied whole."""
    part = load(second[window])
    counts = np.asarray(_is_set(part) & (part == part) if part.dtype.kind == "f" else _is_set(part))  # NaN is outside.
    return counts if first is None else counts & _is_set(load(first[window]))


def _is_set(mask: np.ndarray) -> np.ndarray:
    """Return ``mask != 0``. Against a plain 0, NumPy would first make 64-bit integers of booleans."""
    return mask != mask.dtype.type(0)


def as_record(image: Any, *, channel_axis: int | Unset | None = UNSET, time_axis: int | None = None) -> ImageRecord:
    """Return ``image`` as a record. A record knows its own axes."""
    if isinstance(image, ImageRecord):
        return image
    data = image if hasattr(image, "shape") else np.asarray(image)
    shape = tuple(data.shape)
    if channel_axis is UNSET:
        channel_axis = evident_channel_axis(shape, np.dtype(data.dtype), time_axis)
    letters: dict[int, str] = {}
    for letter, name, axis in (("C", "channel_axis", channel_axis), ("T", "time_axis", time_axis)):
        if axis is None:
            continue
        if not -len(shape) <= axis < len(shape) or axis % len(shape) in letters:
            raise InputError(f"{name}={axis} is not a free axis of an image of shape {shape}.")
        letters[axis % len(shape)] = letter
    rest, n_rest = "ZYX" if time_axis is not None else "TZYX", len(shape) - len(letters)
    if not 1 <= n_rest <= len(rest):
        raise InputError(f"An image has 1 to 3 spatial axes, beside time and channels; this one has shape {shape}.")
    spatial = iter(rest[-n_rest:])
    return ImageRecord(data, "".join(letters.get(axis) or next(spatial) for axis in range(len(shape))))
