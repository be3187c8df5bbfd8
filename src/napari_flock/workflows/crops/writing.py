"""Writing crops as TIFFs, with all their channels and their bit depth."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from napari_flock.annotation.folder.catalogue import digest_of
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io import outlines
from napari_flock.io.atomic import replacing
from napari_flock.io.image.record import ImageRecord, Window, load

MAX_CROPS = 1_000_000  # What a folder to annotate is made for.

_CROPS_PER_TASK = 32  # A crop takes under a millisecond, which handing it to a thread would double.
_AROUND = 1.3  # Of an object's extent: enough of its surroundings to judge it by.


@dataclass(frozen=True)
class Crop:
    """A file's name, the box that its label will fill, and the box that it shows.

    An object has its ``number`` in an image of objects, or else its ``mask`` in its box.
    """

    name: str
    box: Window
    shown: Window
    number: int | None = None
    mask: np.ndarray | None = None


class WrittenCrop(NamedTuple):
    """A crop, its file's digest, and the packed mask of its box unless it fills that."""

    crop: Crop
    digest: int
    bits: np.ndarray | None


def check_count(count: int, advice: str) -> None:
    """Refuse more crops than a folder takes."""
    if count > MAX_CROPS:
        raise InputError(f"That would make {count:,} files; the limit is {MAX_CROPS:,}. {advice}")


def check_side(size: int | None) -> None:
    """Refuse a side that makes no picture, or one too large to be a crop."""
    if size is not None and not 4 <= size <= 8192:
        raise InputError(f"A crop's side is 4 to 8,192 pixels, not {size}.")


def fitting_side(extents: Sequence[int] | np.ndarray) -> int:
    """Return one side that nearly all objects fit in, so that their sizes can be compared."""
    return 8 * math.ceil(max(16, _AROUND * np.percentile(extents, 90)) / 8)


def extent(box: Window, axes: str) -> int:
    """Return the longer of a box's height and width."""
    return int(max(part.stop - part.start for part, axis in zip(box, axes, strict=True) if axis in "YX"))


def box_of(row: dict[Any, Any], axes: str) -> Window:
    """Return the box of a row of an object table."""
    row = row | {"t_start": row.get("frame", 0), "t_stop": row.get("frame", 0) + 1}
    return tuple(slice(int(row[f"{axis}_start"]), int(row[f"{axis}_stop"])) for axis in axes.lower())


def around(name: str, box: Window, axes: str, size: int, number: int) -> Crop:
    """Return the crop that is centred on an object. A larger object gets a larger crop."""
    side = max(size, extent(box, axes))
    shown = (
        slice(start := (part.start + part.stop - side) // 2, start + side) if axis in "YX" else part
        for axis, part in zip(axes, box, strict=True)
    )
    return Crop(name, box, tuple(shown), number)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder that takes the place of a new or empty one, if all goes well."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Choose a new or empty folder for the crops.")
    with replacing(folder) as temporary:
        temporary.mkdir()
        yield temporary


def write_crops(record: ImageRecord, objects: Any, crops: list[Crop], folder: Path, job: Job) -> list[WrittenCrop]:
    """Write the crops that have something to show. ``objects`` is the image of their numbers, if they have any."""
    tasks = [crops[start : start + _CROPS_PER_TASK] for start in range(0, len(crops), _CROPS_PER_TASK)]
    written = job.map(lambda task: [_write_one(record, objects, crop, folder) for crop in task], tasks, "Cutting")
    return [each for each in itertools.chain.from_iterable(written) if each is not None]


def _write_one(record: ImageRecord, objects: Any, crop: Crop, folder: Path) -> WrittenCrop | None:
    limits = list(zip(crop.shown, record.shape, strict=True))
    window = tuple(slice(max(0, part.start), min(length, part.stop)) for part, length in limits)
    values, valid = record.read(window)
    values = values.astype(np.uint8 if values.dtype == bool else values.dtype)
    pairs = zip(crop.box, window, strict=True)
    box = tuple(slice(part.start - outer.start, part.stop - outer.start) for part, outer in pairs)
    if crop.mask is None:
        own = valid if crop.number is None else load(objects[window]) == crop.number
    else:
        own = np.zeros(values.shape[1:], bool)
        own[box] = crop.mask
    if valid is not None:
        if not valid[box].any():
            return None
        values[:, ~valid] = np.nan if values.dtype.kind == "f" else 0
    margins = [(max(0, -part.start), max(0, part.stop - length)) for part, length in limits]
    if np.any(margins):  # An object at the edge stays in the middle, on a plain ground.
        values = np.stack([np.pad(band, margins, constant_values=np.nanmedian(band)) for band in values])
    order = [record.pixel_axes.index(axis) for axis in "TZYX" if axis in record.axes]
    stack = values.transpose(*(1 + at for at in order[:-2]), 0, *(1 + at for at in order[-2:]))
    stack = stack.reshape(-1, *stack.shape[-3:])
    encoded, metadata = BytesIO(), {}
    if own is not None and crop.number is not None:
        metadata = outlines.described(np.pad(own, margins).transpose(order).reshape(-1, *stack.shape[-2:]).max(axis=0))
    if stack.shape[:2] == (1, 3) and stack.dtype == np.uint8:
        tifffile.imwrite(encoded, np.moveaxis(stack[0], 0, -1), photometric="rgb", metadata=metadata)
    else:
        tifffile.imwrite(encoded, stack, photometric="minisblack", metadata={"axes": "ZCYX", **metadata})
    (folder / crop.name).write_bytes(encoded.getvalue())
    bits = None if own is None or own[box].all() else np.packbits(own[box])
    return WrittenCrop(crop, digest_of([encoded.getvalue()]), bits)
