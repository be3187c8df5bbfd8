"""Cutting one image into a folder of tiles or objects."""

import itertools
import math
import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from napari_flock.analysis.class_map import as_class_map, grid_of, windows
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.record import UNSET, ImageRecord, Unset, Window, as_record, load
from napari_flock.workflows.crops import writing
from napari_flock.workflows.crops.lists import IMAGE_LIST, MAX_PIXELS, geometry_text, save_list
from napari_flock.workflows.crops.writing import Crop
from napari_flock.workflows.outputs.extras import ObjectRule

MAX_OBJECT_PIXELS = 2**29
"""The pieces of all values are numbered a whole frame at once, in 4 GB. The objects of one class are not."""

_FEWER = "Raise the least size, or smooth the labels."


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
    writing.check_count(math.prod(map(len, starts)), "Choose larger tiles.")
    crops = []
    for corner in itertools.product(*starts):
        ends = np.minimum(np.add(corner, steps), record.shape).tolist()
        place = "_".join(f"{axis.lower()}{at:05d}" for axis, at in zip(record.pixel_axes, corner, strict=True))
        shown = tuple(slice(max(0, end - step), end) for end, step in zip(ends, steps, strict=True))
        crops.append(Crop(f"tile_{place}.tif", tuple(map(slice, corner, ends)), shown))
    return _write(record, None, crops, Path(folder), name, Job(progress, cancel, "threads"))


def crop_objects(
    image: Any,
    objects: Any,
    folder: str | os.PathLike[str],
    *,
    value: int | str | None = None,
    split: bool = False,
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
    objects : array-like of int, or Classification
        Of the image's shape without channels. An object is a connected piece of one value other than 0. A value
        that reaches from edge to edge both ways is the background, and is not cut.
    folder : path
    value : int or str, optional
        Only the pieces of this value, or of the class with this name.
    split : bool, default False
        Whether touching objects of that class are split, as by `find_objects`.
    size : int, optional
        The crops' side. By default one that nearly all objects fit in, so that their sizes can be compared.
        Larger objects get larger crops.
    min_pixels : int, default 10
        Smaller pieces are left out.
    name : str, optional
        Remembered as the source's name.
    """
    record = _checked(as_record(image, channel_axis=channel_axis, time_axis=time_axis), size)
    job, axes = Job(progress, cancel, "threads"), record.pixel_axes
    classes, numbers = as_class_map(objects, grid_of(record)), None
    if value is None:
        found = _pieces(classes.record, min_pixels, job.part(0, 0.2))
    else:
        rule = ObjectRule((value,), split, min_pixels).numbered(classes.names)
        whole = rule.find(replace(classes, image=record), job.part(0, 0.2))
        numbers = whole.labels
        found = [(rule.classes[0], writing.box_of(row, axes), None) for row in whole.table.to_dict("records")]
    if not found:
        raise InputError(
            f"The labels hold no object of {min_pixels} pixels or more{f' in class {value}' * bool(value)}."
        )
    writing.check_count(len(found), _FEWER)
    size = size or writing.fitting_side([writing.extent(box, axes) for _, box, _ in found])
    crops = [
        replace(writing.around(f"object_{number:06d}_value{own}.tif", box, axes, size, number), mask=mask)
        for number, (own, box, mask) in enumerate(found, 1)
    ]
    return _write(record, numbers, crops, Path(folder), name, job.part(0.2, 1))


def _pieces(labels: ImageRecord, min_pixels: int, job: Job) -> list[tuple[Any, Window, np.ndarray | None]]:
    """Return the value, box and mask of each connected piece, but for small ones and those of the background."""
    from skimage.measure import label

    axes, found = labels.axes, list[tuple[Any, Window, np.ndarray | None]]()
    edges = [1 if axis == "T" else size for axis, size in zip(axes, labels.shape, strict=True)]
    if math.prod(edges) > MAX_OBJECT_PIXELS:
        raise InputError(
            f"Pieces of every value are found in at most {MAX_OBJECT_PIXELS:,} pixels at a time. Cut tiles instead, "
            "or choose one class."
        )
    for at, window in enumerate(frames := windows(labels, edges)):
        job.report(at / len(frames), "Finding objects")
        values = load(labels.data[window])
        pieces = label(values.squeeze(axes.index("T")) if "T" in axes else values).reshape(values.shape)
        boxes, own = ndimage.find_objects(pieces), np.zeros(pieces.max() + 1, values.dtype)
        own[pieces] = values
        spans = [all(box[axes.index(a)] == window[axes.index(a)] for a in "YX") for box in boxes]
        kept = np.flatnonzero((np.bincount(pieces.ravel()) >= min_pixels) & ~np.isin(own, [0, *own[1:][spans]]))
        writing.check_count(len(found) + len(kept), _FEWER)
        for piece in kept.tolist():
            box = tuple(
                frame if a == "T" else part for a, frame, part in zip(axes, window, boxes[piece - 1], strict=True)
            )
            found.append((int(own[piece]), box, pieces[boxes[piece - 1]] == piece))
    return found


def _checked(record: ImageRecord, size: int | None) -> ImageRecord:
    if not {"Y", "X"} <= set(record.axes) or math.prod(record.shape) > MAX_PIXELS:
        raise InputError(
            f"Crops need an image with rows and columns, of at most {MAX_PIXELS:,} pixels: {record.shape}."
        )
    writing.check_side(size)
    return record


def _write(record: ImageRecord, numbers: Any, crops: list[Crop], folder: Path, name: str, job: Job) -> int:
    with writing.new_folder(folder) as temporary:
        if not (written := writing.write_crops(record, numbers, crops, temporary, job)):
            raise InputError("The image has no valid pixel to cut.")
        lengths = np.array([0 if each.bits is None else 8 * len(each.bits) for each in written], np.int64)
        arrays = {
            "digests": np.array([each.digest for each in written], np.int64),
            "boxes": np.array([[(part.start, part.stop) for part in each.crop.box] for each in written], np.int64),
            "masks": np.concatenate([np.empty(0, np.uint8), *(each.bits for each in written if each.bits is not None)]),
            "starts": np.where(lengths > 0, lengths.cumsum() - lengths, -1),
        }
        grid = {"shape": record.shape, "axes": record.pixel_axes, "geometry": geometry_text(record.geometry)}
        save_list(
            temporary / IMAGE_LIST, {"source": name, "names": [each.crop.name for each in written]} | grid, arrays
        )
    return len(written)
