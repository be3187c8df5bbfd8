"""The image of a work file: what is known about it, its mask, and its pixels or the way to its files.

Files are only pointed to if reading them has been seen to give the very same pixels. Any other image is kept inside.
"""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import xxhash

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job
from napari_flock.io import filenames
from napari_flock.io.formats.opening import series_of
from napari_flock.io.image.channels import PER_CHANNEL, picked, without_axes
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.lazy import load, rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.sampled import sampled_values
from napari_flock.io.image.spectra import Band
from napari_flock.io.reading import EAGER_BYTES, read_image
from napari_flock.io.sources import opened_for

MOST_BYTES_INSIDE = 2 << 30  # An array is held in memory as it is written and read.
_MOST_SERIES_TRIED = 64  # Each is read to be compared; one field of a larger plate is sooner kept inside.
_SLAB_PIXELS = 1 << 24  # A mask that is worked out from other files takes several times this in bytes.


@dataclass(frozen=True)
class Link:
    """The way to a file: from the work file's folder if there is one, and from the root."""

    relative: str | None
    absolute: str

    @classmethod
    def to(cls, file: Path, folder: Path) -> "Link":
        """Return the link to ``file`` for a work file in ``folder``."""
        file = file.absolute()
        with suppress(ValueError):  # Another drive.
            return cls(Path(os.path.relpath(file, folder.absolute())).as_posix(), file.as_posix())
        return cls(None, file.as_posix())

    def places(self, folder: Path) -> list[Path]:
        """Return where the file may be now: moved with the work file, left behind, or put beside it."""
        absolute = Path(self.absolute)
        moved = Path(os.path.normpath(folder.absolute() / self.relative)) if self.relative else absolute
        return [moved, absolute, folder / absolute.name]


@dataclass(frozen=True)
class Reading:
    """How files give an image's pixels: the arguments of `read_image`, the channels to take, and their digests."""

    files: tuple[Link, ...]
    series: int | None
    every_band: bool
    channels: tuple[int, ...] = ()
    digests: tuple[str, ...] = ()


@dataclass(frozen=True)
class ImagePart:
    """A record without its arrays. Without a ``reading``, the pixels are in the work file."""

    axes: str
    shape: tuple[int, ...]
    channel_names: tuple[str, ...] | None
    nodata: tuple[float | None, ...] | None
    value_scale: tuple[float, ...] | None
    value_offset: tuple[float, ...] | None
    bands: tuple[Band, ...] | None
    geometry: Geometry
    kind: Literal["mri", "scene"] | None
    reading: Reading | None = None

    @classmethod
    def of(cls, record: ImageRecord) -> "ImagePart":
        """Describe a record."""
        known = {name: getattr(record, name) for name in (*PER_CHANNEL, "geometry", "kind")}
        return cls(record.axes, tuple(record.data.shape), **known)

    def seen_from(self, folder: Path) -> "ImagePart":
        """Return the part for a work file in ``folder``."""
        if self.reading is None:
            return self
        files = tuple(Link.to(Path(link.absolute), folder) for link in self.reading.files)
        return replace(self, reading=replace(self.reading, files=files))

    def record(self, pixels: np.ndarray | None, packed_mask: np.ndarray | None, folder: Path) -> ImageRecord:
        """Return the record again, with ``pixels`` or else those of its files."""
        record = self._found(folder) if pixels is None else ImageRecord(pixels, self.axes)
        known = {name: getattr(self, name) for name in (*PER_CHANNEL, "geometry", "kind")}
        if tuple(record.data.shape) != self.shape or any(
            len(known[name]) != record.n_channels for name in PER_CHANNEL if known[name] is not None
        ):
            raise ValueError("the image does not fit its description")
        valid = None
        if packed_mask is not None:
            valid = np.unpackbits(packed_mask)[: math.prod(record.shape)].view(bool).reshape(record.shape)
        return replace(record, valid=valid, **known)

    def _found(self, folder: Path) -> ImageRecord:
        if (reading := self.reading) is None:
            raise ValueError("it holds no image")
        name = Path(reading.files[0].absolute).name
        problem = f"Its image, {name}, is not at {reading.files[0].absolute}. Put it beside the work file."
        for files in dict.fromkeys(zip(*(link.places(folder) for link in reading.files), strict=True)):
            if all(map(os.path.exists, files)):
                problem = f"Its image, {files[0]}, has changed since. Put the original beside the work file."
                record = self.read(files, reading)
                if max(reading.channels) < record.n_channels:
                    record = self.taken(record, reading.channels)
                    if digests(record) == list(reading.digests):
                        return record
        raise InputError(problem)

    def read(self, files: Sequence[Path], reading: Reading) -> ImageRecord:
        """Read files, with this image's axes if they have its shape: a person may have corrected those."""
        record = read_image(files if files[1:] else files[0], series=reading.series, every_band=reading.every_band)
        if tuple(record.data.shape) == self.shape and record.axes != self.axes:
            return ImageRecord(record.data, self.axes, path=record.path, levels=record.levels, sources=record.sources)
        return record

    def taken(self, record: ImageRecord, channels: Sequence[int]) -> ImageRecord:
        """Return these channels of what was read, with the axes in this image's order."""
        record = without_axes(picked(record, channels), "" if "C" in self.axes else "C")
        if sorted(record.axes) != sorted(self.axes):
            return record
        order = [record.axes.index(axis) for axis in self.axes]
        data, *levels = (rearranged(array, order) for array in (record.data, *record.levels))
        return replace(record, data=data, axes=self.axes, levels=tuple(levels))


def with_reading(record: ImageRecord, job: Job) -> ImagePart:
    """Describe a record, with the way in which its files give its pixels if there is one."""
    part, wanted = ImagePart.of(record), digests(record) if opened_for(record) else []
    for files, series in _ways_to_read(record):
        for every_band in (False, True):
            job.report(0.0, "Looking for the image's files")
            reading = Reading(tuple(Link.to(file, file.parent) for file in files), series, every_band)
            with suppress(FlockError, ValueError):  # The latter if a channel is not among them.
                whole = part.read(files, reading)
                channels = tuple(map(digests(whole, is_sampled=_is_large(record)).index, wanted))
                again = part.taken(whole, channels)
                if (again.axes, tuple(again.data.shape)) == (part.axes, part.shape):
                    return replace(part, reading=replace(reading, channels=channels, digests=tuple(wanted)))
    return part


def _ways_to_read(record: ImageRecord) -> Iterator[tuple[Sequence[Path], int | None]]:
    """Yield files and a series. The record's sources begin with its channels' files, and go on with its masks'."""
    paths = [path for path in dict.fromkeys(path.absolute() for path in opened_for(record)) if path.exists()]
    if not paths:
        return
    yield paths[:1], None
    images = tuple(path for path in paths if filenames.is_image_file(path))
    yield from ((files, None) for files in dict.fromkeys((images[: record.n_channels], images)) if files[1:])
    with suppress(FlockError):
        count = len(series_of(paths[0]))
        yield from itertools.product([paths[:1]], range(1, count + 1) if 1 < count <= _MOST_SERIES_TRIED else ())


def _is_large(record: ImageRecord) -> bool:
    return math.prod(record.data.shape) * np.dtype(record.data.dtype).itemsize > EAGER_BYTES


def digests(record: ImageRecord, *, is_sampled: bool | None = None) -> list[str]:
    """Return a text for each channel that changes with its values; of a large image, with those in a sample."""
    is_sampled = _is_large(record) if is_sampled is None else is_sampled
    whole = (slice(None),) * len(record.shape)
    if is_sampled or not _is_large(record):
        channels = iter(sampled_values(record) if is_sampled else record.stored(whole))
    else:
        channels = (picked(record, [at]).stored(whole) for at in range(record.n_channels))
    ordered = (np.ascontiguousarray(each, each.dtype.newbyteorder("<")) for each in channels)
    return [xxhash.xxh3_128_hexdigest(each.data) for each in ordered]


def pixels_of(record: ImageRecord) -> np.ndarray:
    """Return the pixels, to be kept inside."""
    if math.prod(record.data.shape) * np.dtype(record.data.dtype).itemsize > MOST_BYTES_INSIDE:
        raise InputError(
            f"These pixels cannot be read again from a file as they are, and at over {MOST_BYTES_INSIDE >> 30} GB are "
            "too many to be kept in the work file. Save the labels, and the model, which holds the strokes."
        )
    return load(record.data[(slice(None),) * len(record.axes)])


def packed_mask(record: ImageRecord, job: Job) -> np.ndarray | None:
    """Return all masks as one, a bit for each pixel; None if there is none."""
    has_own = np.ma.isMaskedArray(record.data)
    if record.valid is None and not has_own:
        return None
    if math.prod(record.shape) > MOST_BYTES_INSIDE:
        raise InputError(
            f"A mask of over {MOST_BYTES_INSIDE:,} pixels cannot be kept in the work file. Save the model, which "
            "holds the strokes, and the labels."
        )
    valid, step = np.empty(record.shape, bool), max(_SLAB_PIXELS // math.prod(record.shape[1:]), 1)
    for start in range(0, len(valid), step):
        job.report(start / len(valid), "Saving the mask")
        window = (slice(start, start + step), *[slice(None)] * (valid.ndim - 1))
        counts = record.read(window)[1] if has_own else load(record.valid[window])
        valid[window] = True if counts is None else counts
    return np.packbits(valid)
