"""Opening a file, a folder or a list of files as one image."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import bands, formats
from napari_flock.io.axes import with_axes
from napari_flock.io.channels import channel_indices, picked, without_axes
from napari_flock.io.formats import StrPath
from napari_flock.io.lazy import reading
from napari_flock.io.opening import open_file
from napari_flock.io.record import ImageRecord
from napari_flock.io.stacking import stacked

EAGER_BYTES = 256 << 20
"""An image up to this size is read into memory at once."""

MOST_PIXELS = 1 << 38
MOST_CHANNELS = 4096


def read_image(
    source: StrPath | Sequence[StrPath],
    *,
    axes: str | None = None,
    channels: Sequence[str | int] | None = None,
    series: int | None = None,
    lazy: bool | None = None,
) -> ImageRecord:
    """Open an image with its axes, channel names, pixel size, position and nodata.

    Parameters
    ----------
    source : path or list of paths
        A file, an OME-Zarr or DICOM folder, a folder of band files, or a list of files that are the channels
        of one image. Coarser bands are resampled to the finest.
    axes : str, optional
        A letter of TCZYX for each axis, in place of those that the file gives.
    channels : list of str or int, optional
        The channels to keep, by name or by number from 1. By default, all.
    series : int, optional
        Which image to read from a file that holds several, counted from 1.
    lazy : bool, optional
        Whether pixels are read only as they are needed. By default they are, above 256 MB.

    Returns
    -------
    ImageRecord
    """
    single = isinstance(source, str | os.PathLike)
    paths = [Path(path) for path in ([source] if single else source)]  # type: ignore[arg-type, union-attr]
    if not paths:
        raise InputError("No image file was given.")
    origin = paths[0]
    with reading(origin):
        if single and origin.is_dir() and not formats.is_zarr(origin) and not formats.is_dicom(origin):
            paths = bands.band_files(origin)
    if len(paths) > MOST_CHANNELS:
        raise InputError(f"{len(paths):,} files cannot be the channels of one image; the most is {MOST_CHANNELS:,}.")

    if len(paths) == 1:
        record = open_file(paths[0], series)
    else:
        names = bands.channel_names(paths)
        if channels and {str(channel).strip().casefold() for channel in channels} <= set(map(str.casefold, names)):
            # Files that are not wanted are not opened, and have no say in the grid.
            wanted = channel_indices(names, len(names), channels, origin)
            paths, names, channels = [paths[index] for index in wanted], [names[index] for index in wanted], None
        record = replace(stacked([open_file(path, series) for path in paths], names), path=origin)
    if axes is not None:
        record = with_axes(record, axes.upper())
    if channels:
        record = picked(record, channel_indices(record.channel_names, record.n_channels, channels, origin))
    if math.prod(record.shape) > MOST_PIXELS or record.n_channels > MOST_CHANNELS:
        raise InputError(
            f"{origin} has {math.prod(record.shape):,} pixels and {record.n_channels:,} channels; "
            f"the most is {MOST_PIXELS:,} pixels and {MOST_CHANNELS:,} channels."
        )
    record = without_axes(record, "C")
    if lazy or (lazy is None and record.data.nbytes > EAGER_BYTES):
        return record
    with reading(origin):
        valid = None if record.valid is None else record.valid[(slice(None),) * len(record.shape)] != 0
        valid = None if valid is None or valid.all() else valid
        return replace(record, data=np.asarray(record.data), valid=valid, levels=())
