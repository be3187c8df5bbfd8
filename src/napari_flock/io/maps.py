"""Writing a map of values, such as probabilities or numbered objects, on the grid of its image."""

import itertools
import math
import shutil
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job, Progress
from napari_flock.io import filenames
from napari_flock.io.atomic import replacing
from napari_flock.io.filenames import StrPath
from napari_flock.io.image.lazy import BLOCK
from napari_flock.io.image.record import ImageRecord, Window, load
from napari_flock.io.writing import check_target, in_file_order, suffix_for


def map_suffix(like: ImageRecord) -> str:
    """Return the suffix of the format in which people expect a map of an image."""
    return ".nii.gz" if suffix_for(like) in filenames.NIFTI else ".tif"


def write_map(
    path: StrPath,
    values: Any,
    like: ImageRecord,
    *,
    names: Sequence[str] = (),
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> None:
    """Write confidence, probabilities or numbered objects. A failure leaves the target as it was.

    Parameters
    ----------
    path : path
        Ends in ``.tif`` (a GeoTIFF if ``like`` is on a map, else an OME-TIFF), ``.ome.tif``, ``.nii`` or ``.nii.gz``.
    values : array-like of shape ``like.shape`` or ``(n, *like.shape)``
        The ``n`` maps are a TIFF's bands or a NIfTI's volumes. A lazy array is gathered on the target's disk first.
    like : ImageRecord
        The image that was classified. No file that it or its masks were read from is replaced.
    names : list of str, optional
        What a TIFF calls each of the maps.
    progress, cancel, scheduler
        As for `classify`.
    """
    path, job, suffix = Path(path), Job(progress, cancel, scheduler), filenames.suffix(path)
    if suffix not in (*filenames.NIFTI, *filenames.TIFF):
        raise InputError(f"A map cannot be written as {path.name}: end the name with .tif, .ome.tif, .nii or .nii.gz.")
    if like.shape not in (tuple(values.shape), tuple(values.shape[1:])):
        raise InputError(f"The map has shape {tuple(values.shape)}, but the image's pixels have {like.shape}.")
    check_target(path, like)
    count = math.prod(values.shape) // math.prod(like.shape)
    if suffix in filenames.NIFTI and count > 1 and "T" in like.axes:
        raise InputError(f"{path.name} cannot hold both frames and classes. Save the map as .ome.tif.")
    with replacing(path) as temporary:
        spool = temporary.with_name(f"{temporary.name}.raw")
        whole = values if isinstance(values, np.ndarray) else _spooled(values, spool, job.part(0, 0.8))
        job.report(0.8, "Writing the map")
        _write(temporary, whole.reshape(count, *like.shape), like, names or [str(at + 1) for at in range(count)])
        del whole  # Windows does not remove a file that is mapped.
        spool.unlink(missing_ok=True)
        job.report(1.0, "Writing the map")


def _write(path: Path, maps: np.ndarray, like: ImageRecord, names: Sequence[str]) -> None:
    suffix, axes = filenames.suffix(path), like.pixel_axes
    like = in_file_order(maps[0], like, keep_order=False)[1]
    maps = maps.transpose(0, *(1 + axes.index(axis) for axis in like.axes))
    if suffix in filenames.NIFTI:
        from napari_flock.io.formats.nifti import write_nifti

        volumes = maps[0] if "T" in axes else maps
        write_nifti(path, volumes if "Z" in axes else volumes[:, None], like.geometry, None)
    else:
        from napari_flock.io.formats.tiff.labels import write_values_tiff

        write_values_tiff(path, maps, like, names, is_ome=like.geometry.map is None or suffix in filenames.OME_TIFF)


def _spooled(values: Any, path: Path, job: Job) -> np.ndarray:
    """Return a lazy array as one that is mapped from a new file. Each chunk is worked out once."""
    shape, dtype = tuple(values.shape), np.dtype(values.dtype)
    # A mapped file that outgrows its disk would kill the process.
    if (needed := math.prod(shape) * dtype.itemsize) > shutil.disk_usage(path.parent).free:
        raise StorageError(f"Writing {path.stem} takes {needed / 1e9:,.1f} GB of disk for a while, which is not free.")
    steps = getattr(values, "chunksize", None) or (*[1] * (len(shape) - 2), 2 * BLOCK, 2 * BLOCK)
    cuts = ([slice(at, at + step) for at in range(0, size, step)] for size, step in zip(shape, steps, strict=True))
    windows = list(itertools.product(*cuts))
    np.memmap(path, dtype, "w+", shape=shape)
    for window, part in zip(windows, job.map(partial(_loaded, values), windows, "Working out the map"), strict=True):
        np.memmap(path, dtype, "r+", shape=shape)[window] = part  # Mapped anew, so that pages do not pile up.
    return np.memmap(path, dtype, "r", shape=shape)


def _loaded(values: Any, window: Window) -> np.ndarray:
    return load(values[window])
