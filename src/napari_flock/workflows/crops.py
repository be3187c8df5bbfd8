"""Cutting an image into a folder of tiles or objects, and bringing the labels given there back onto it."""

import itertools
import math
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from scipy import ndimage

from napari_flock.annotation.annotator import Annotator
from napari_flock.annotation.folder.catalogue import digest_of, path_keys, positions
from napari_flock.annotation.project.statuses import Status
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features.archive import pack, reading, unpack
from napari_flock.io.atomic import replacing
from napari_flock.io.image.lazy import load
from napari_flock.io.image.record import UNSET, ImageRecord, Unset, as_record

MANIFEST_NAME = ".crops"
MAX_CROPS = 1_000_000
MAX_PIXELS = 2**32
MAX_OBJECT_PIXELS = 2**29
"""Objects are found in a whole frame at once."""

_KIND = "list of crops"
_CROPS_PER_TASK = 32


class CropLabels(NamedTuple):
    """A label image: value 1 is ``names[0]``, and so on. Crops with several labels get a value of their own."""

    labels: np.ndarray
    names: list[str]
    counts: list[int]


@dataclass(frozen=True)
class _Crop:
    """A file's name, the box that its label will fill (or the mask in that box), and the box that it shows."""

    name: str
    box: tuple[slice, ...]
    shown: tuple[slice, ...]
    mask: np.ndarray | None = None


@dataclass(frozen=True)
class CropList:
    """What a folder of crops remembers of their source: its name and shape, and where each crop lies."""

    source: str
    shape: tuple[int, ...]
    names: list[str]
    digests: np.ndarray
    boxes: np.ndarray
    masks: np.ndarray | None

    @classmethod
    def load(cls, folder: Path) -> "CropList":
        """Read a folder's list."""
        try:
            header, arrays = unpack(_KIND, (folder / MANIFEST_NAME).read_bytes())
        except OSError as error:
            raise InputError(
                f"{folder} was not cut from an image by napari-flock: it has no {MANIFEST_NAME}."
            ) from error
        with reading(_KIND):
            shape, names = tuple(map(int, header["shape"])), list(map(str, header["names"]))
            boxes = arrays["boxes"].astype(np.int64).reshape(len(names), len(shape), 2)
            inside = (boxes[..., 0] >= 0) & (boxes[..., 0] < boxes[..., 1]) & (boxes[..., 1] <= shape)
            if not inside.all() or not 0 < math.prod(shape) <= MAX_PIXELS:
                raise ValueError("its crops lie outside their image")
            masks = np.unpackbits(arrays["masks"]).view(bool) if "masks" in arrays else None
            if masks is not None and len(masks) < np.diff(boxes).prod(axis=1).sum():
                raise ValueError("its masks are cut short")
            return cls(str(header["source"]), shape, names, arrays["digests"].reshape(len(names)), boxes, masks)


def cut_tiles(
    image: Any,
    folder: str | os.PathLike[str],
    *,
    size: int = 64,
    name: str = "",
    channel_axis: int | Unset | None = UNSET,
    time_axis: int | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> int:
    """Write each plane of an image as square TIFF tiles in a new folder, and return their number.

    Tiles keep all channels and the bit depth. Those with no valid pixel are left out, and those at the far edges
    reach back to be whole. ``name`` is remembered as the source's.
    """
    record = _checked(as_record(image, channel_axis=channel_axis, time_axis=time_axis), size)
    steps = [size if axis in "YX" else 1 for axis in record.pixel_axes]
    starts = [range(0, length, step) for length, step in zip(record.shape, steps, strict=True)]
    _check_count(math.prod(map(len, starts)), "Choose larger tiles.")
    crops = []
    for corner in itertools.product(*starts):
        ends = np.minimum(np.add(corner, steps), record.shape).tolist()
        place = "_".join(f"{axis.lower()}{at:05d}" for axis, at in zip(record.pixel_axes, corner, strict=True))
        shown = tuple(slice(max(0, end - step), end) for end, step in zip(ends, steps, strict=True))
        crops.append(_Crop(f"tile_{place}.tif", tuple(map(slice, corner, ends)), shown))
    return _write(record, crops, Path(folder), name, Job(progress, cancel, "threads"))


def crop_objects(
    image: Any,
    objects: Any,
    folder: str | os.PathLike[str],
    *,
    value: int | None = None,
    size: int | None = None,
    min_pixels: int = 10,
    name: str = "",
    channel_axis: int | Unset | None = UNSET,
    time_axis: int | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> int:
    """Write a TIFF centred on each object of a label image into a new folder, and return their number.

    Parameters
    ----------
    image : array-like or ImageRecord
    objects : array-like of int
        Of the image's shape without channels. An object is a connected piece of one value other than 0.
    folder : path
    value : int, optional
        Only the pieces of this value, such as one class of `classify`.
    size : int, optional
        The crops' side. By default one that nearly all objects fit in, so that their sizes can be compared.
        Larger objects get larger crops.
    min_pixels : int, default 10
        Smaller pieces are left out.
    name : str, optional
        Remembered as the source's name.
    """
    from skimage.measure import label as connected_pieces

    record = _checked(as_record(image, channel_axis=channel_axis, time_axis=time_axis), size or 8)
    job, axes = Job(progress, cancel, "threads"), record.pixel_axes
    found: list[tuple[int, tuple[slice, ...], np.ndarray]] = []
    if tuple(objects.shape) != record.shape or objects.dtype.kind not in "biu":
        raise InputError(
            f"The objects must be whole numbers of the image's shape {record.shape}, "
            f"not {objects.dtype} of shape {tuple(objects.shape)}."
        )
    n_frames = record.shape[axes.index("T")] if "T" in axes else 1
    if math.prod(record.shape) // n_frames > MAX_OBJECT_PIXELS:
        raise InputError(f"Objects are found in at most {MAX_OBJECT_PIXELS:,} pixels at a time. Cut tiles instead.")
    for frame in range(n_frames):
        job.report(0.2 * frame / n_frames, "Finding objects")
        values = load(objects[tuple(slice(frame, frame + 1) if axis == "T" else slice(None) for axis in axes)])
        chosen = values if value is None else values == value
        pieces = connected_pieces(chosen.squeeze(axes.index("T")) if "T" in axes else chosen).reshape(values.shape)
        large = np.bincount(pieces.ravel())[1:] >= min_pixels
        _check_count(len(found) + int(large.sum()), "Raise the least size, or smooth the labels.")
        boxes = ndimage.find_objects(pieces)
        for piece in np.flatnonzero(large).tolist():
            mask = pieces[boxes[piece]] == piece + 1
            own = int(values[boxes[piece]].flat[mask.argmax()])
            box = tuple(slice(frame, frame + 1) if a == "T" else s for a, s in zip(axes, boxes[piece], strict=True))
            found.append((own, box, mask))
    if not found:
        raise InputError(
            f"The labels hold no object of {min_pixels} pixels or more{f' in class {value}' * bool(value)}."
        )
    extents = [max(mask.shape[axes.index("Y")], mask.shape[axes.index("X")]) for _, _, mask in found]
    size = size or 8 * math.ceil(max(16, 1.3 * np.percentile(extents, 90)) / 8)
    crops = []
    for number, ((own, box, mask), extent) in enumerate(zip(found, extents, strict=True), 1):
        side = max(size, extent)
        shown = (
            slice(start := (part.start + part.stop - side) // 2, start + side) if axis in "YX" else part
            for axis, part in zip(axes, box, strict=True)
        )
        crops.append(_Crop(f"object_{number:06d}_value{own}.tif", box, tuple(shown), mask))
    return _write(record, crops, Path(folder), name, job.part(0.2, 1))


def labels_from_crops(
    annotator: Annotator, *, labels: Sequence[str] | None = None, predictions: bool = True
) -> CropLabels:
    """Return the labels given in a folder from `cut_tiles` or `crop_objects` as a label image of their source."""
    crops, catalogue = CropList.load(annotator.folder), annotator.catalogue
    files = positions(path_keys(crops.names), catalogue.keys)
    files = np.where(files >= 0, files, positions(crops.digests, catalogue.digests))  # Those that were renamed.
    known = annotator.labels
    labels = known if labels is None else list(labels)
    annotator.check_known(labels)
    wanted = [Status.YES, Status.PREDICTED_YES] if predictions else [Status.YES]
    has = np.zeros((len(files), len(labels)), bool)
    for column, label in enumerate(labels):
        has[:, column] = np.append(np.isin(annotator.statuses(label), wanted), False)[files]

    several = has.sum(axis=1) > 1
    mixes, mix_of = np.unique(has[several], axis=0, return_inverse=True)
    names = [*labels, *(" + ".join(itertools.compress(labels, mix)) for mix in mixes)]
    values = has @ np.arange(1, len(labels) + 1)
    values[several] = len(labels) + 1 + mix_of.ravel()
    painted = np.zeros(crops.shape, np.min_scalar_type(len(names)))
    ends = np.cumsum(np.diff(crops.boxes).prod(axis=1))
    for crop in np.flatnonzero(values).tolist():
        part = painted[tuple(itertools.starmap(slice, crops.boxes[crop]))]
        mask = ... if crops.masks is None else crops.masks[ends[crop] - part.size : ends[crop]].reshape(part.shape)
        part[mask] = values[crop]
    return CropLabels(painted, names, np.bincount(values, minlength=len(names) + 1)[1:].tolist())


def _checked(record: ImageRecord, size: int) -> ImageRecord:
    if not {"Y", "X"} <= set(record.axes) or math.prod(record.shape) > MAX_PIXELS:
        raise InputError(
            f"Crops need an image with rows and columns, of at most {MAX_PIXELS:,} pixels: {record.shape}."
        )
    if not 4 <= size <= 8192:
        raise InputError(f"A crop's side is 4 to 8,192 pixels, not {size}.")
    return record


def _check_count(count: int, advice: str) -> None:
    if count > MAX_CROPS:
        raise InputError(f"That would make {count:,} files; the limit is {MAX_CROPS:,}. {advice}")


def _write(record: ImageRecord, crops: list[_Crop], folder: Path, name: str, job: Job) -> int:
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Choose a new or empty folder for the crops.")
    with replacing(folder) as temporary:
        temporary.mkdir()
        tasks = [crops[start : start + _CROPS_PER_TASK] for start in range(0, len(crops), _CROPS_PER_TASK)]
        written = job.map(lambda task: [_write_one(record, crop, temporary) for crop in task], tasks, "Cutting")
        digests = list(itertools.chain.from_iterable(written))
        crops = [crop for crop, digest in zip(crops, digests, strict=True) if digest is not None]
        if not crops:
            raise InputError("The image has no valid pixel to cut.")
        arrays: dict[str, np.ndarray] = {
            "digests": np.array([digest for digest in digests if digest is not None], np.int64),
            "boxes": np.array([[(part.start, part.stop) for part in crop.box] for crop in crops], np.int64),
        }
        if masks := [crop.mask.ravel() for crop in crops if crop.mask is not None]:
            arrays["masks"] = np.packbits(np.concatenate(masks))
        header = {"source": name, "shape": record.shape, "names": [crop.name for crop in crops]}
        (temporary / MANIFEST_NAME).write_bytes(pack(_KIND, header, arrays))
    return len(crops)


def _write_one(record: ImageRecord, crop: _Crop, folder: Path) -> int | None:
    """Write a crop and return its digest, or None if it has nothing to show."""
    limits = list(zip(crop.shown, record.shape, strict=True))
    values, valid = record.read(tuple(slice(max(0, part.start), min(length, part.stop)) for part, length in limits))
    values = values.astype(np.uint8 if values.dtype == bool else values.dtype)
    if valid is not None:
        if not valid.any():
            return None
        values[:, ~valid] = np.nan if values.dtype.kind == "f" else 0
    margins = [(max(0, -part.start), max(0, part.stop - length)) for part, length in limits]
    if np.any(margins):  # An object at the edge stays in the middle, on a plain ground.
        values = np.stack([np.pad(band, margins, constant_values=np.nanmedian(band)) for band in values])
    axes = record.pixel_axes
    planes = [1 + axes.index(axis) for axis in "TZ" if axis in axes]
    stack = values.transpose(*planes, 0, 1 + axes.index("Y"), 1 + axes.index("X"))
    stack = stack.reshape(-1, *stack.shape[-3:])
    encoded = BytesIO()
    if stack.shape[:2] == (1, 3) and stack.dtype == np.uint8:
        tifffile.imwrite(encoded, np.moveaxis(stack[0], 0, -1), photometric="rgb")
    else:
        tifffile.imwrite(encoded, stack, photometric="minisblack", metadata={"axes": "ZCYX"})
    (folder / crop.name).write_bytes(encoded.getvalue())
    return digest_of([encoded.getvalue()])
