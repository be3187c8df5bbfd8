"""Opening a file, a folder or a list of files as one image."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands import band_names, usable
from napari_flock.io.bands.products import sensor_of
from napari_flock.io.bands.stacking import stacked
from napari_flock.io.filenames import StrPath
from napari_flock.io.formats.opening import open_file
from napari_flock.io.image.channels import NUMBERS, channel_indices, picked, with_axes, without_axes
from napari_flock.io.image.lazy import reading
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.spectra import Band, measures_by_name

EAGER_BYTES = 256 << 20  # Holds a head or a photo, but not a satellite's whole tile.
"""An image up to this size is read into memory at once."""

MOST_PIXELS = 1 << 38  # Half a million on a side: beyond a slide scan, so rather a damaged header.
MOST_CHANNELS = 4096  # Ten times the bands of a hyperspectral cube.


def read_image(
    source: StrPath | Sequence[StrPath],
    *,
    axes: str | None = None,
    channels: Sequence[str | int] | None = None,
    series: int | None = None,
    lazy: bool | None = None,
    every_band: bool = False,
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
        The channels to keep, by name, by what they measure (``"red"``, ``"nir"``) or by number from 1, or ranges
        such as ``"1-6"`` and ``"B2-B5"``. By default, all but cloud layers, and a whole product's thermal,
        panchromatic and cirrus files.
    series : int, optional
        Which image to read from a file that holds several, counted from 1.
    lazy : bool, optional
        Whether pixels are read only as they are needed. By default they are, above 256 MB.
    every_band : bool, default False
        Whether to keep those too, and bands that are empty or marked as bad.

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
        if single and origin.is_dir() and not filenames.is_zarr(origin) and not filenames.is_dicom(origin):
            paths = band_names.band_files(origin)
    if len(paths) > MOST_CHANNELS:
        raise InputError(f"{len(paths):,} files cannot be the channels of one image; the most is {MOST_CHANNELS:,}.")

    # Absolute, since the working folder may change before the image is read again.
    files = [path.absolute() for path in paths]
    reopen = partial(read_image, files, axes=axes, channels=channels, series=series, lazy=lazy, every_band=True)
    if len(paths) == 1:
        record = open_file(paths[0], series)
    else:
        record, channels = _joined(paths, origin, channels, series, every_band=every_band)
    record = replace(record, sources=[*record.sources, *files])
    if axes is not None:
        record = with_axes(record, axes.upper())
    if channels:
        wanted = channel_indices(record.channel_names, record.n_channels, channels, origin, record.bands)
        record = picked(record, wanted)
    if channels and record.bands:  # Bands that were asked for are used, whatever the file thinks of them.
        record = replace(record, bands=tuple(replace(band, flaw=None) for band in record.bands))
    if math.prod(record.shape) > MOST_PIXELS or record.n_channels > MOST_CHANNELS:
        raise InputError(
            f"{origin} has {math.prod(record.shape):,} pixels and {record.n_channels:,} channels; "
            f"the most is {MOST_PIXELS:,} pixels and {MOST_CHANNELS:,} channels."
        )
    if not (channels or every_band):
        record = usable.without_quality(record)
    is_lazy = lazy or (lazy is None and record.data.nbytes > EAGER_BYTES)
    with reading(origin):
        record = record if is_lazy else _loaded(record)
        if not every_band:
            record = usable.without_unusable(record)
        record = without_axes(replace(record, reopen=reopen) if record.left_out else record, "C")
        return record if is_lazy else _loaded(record)


def _joined(
    paths: list[Path], origin: Path, channels: Sequence[str | int] | None, series: int | None, *, every_band: bool
) -> tuple[ImageRecord, Sequence[str | int] | None]:
    """Return the files as one image, and the channels that are still to be picked from it.

    Files that are not wanted are not opened, and have no say in the grid.
    """
    names = band_names.channel_names(paths)
    sensors = {sensor_of(path) if band_names.band_of(path) else None for path in paths}
    measures = measures_by_name(names, sensors.pop() if len(sensors) == 1 else None)
    known, wanted, left_out = list(map(Band, measures)), list(range(len(paths))), []
    if channels and not any(NUMBERS.fullmatch(str(channel)) and str(channel) not in names for channel in channels):
        with suppress(InputError):  # They may be channels within the files.
            wanted, channels = channel_indices(names, len(names), channels, origin, known), None
    elif not (channels or every_band):
        left_out = [at for at, is_extra in enumerate(usable.is_extra(measures)) if is_extra]
        wanted = [at for at in wanted if at not in left_out]
    opened = [open_file(paths[at], series) for at in wanted]
    parts = [part.indexed or part for part in opened]  # Among bands, a map with a palette is one more band.
    for position, (at, part) in enumerate(zip(wanted, parts, strict=True)):
        if part.kind == "scene" and part.n_channels == 1 and part.bands is None and measures[at]:
            parts[position] = replace(part, bands=(known[at],))  # All the names together may tell the sensor.
    record = replace(stacked(parts, [names[at] for at in wanted]), path=origin)
    if left_out:
        note = usable.left_out_note([f"{names[at]} ({measures[at]})" for at in left_out], None)
        record = replace(record, left_out=tuple((names[at], known[at]) for at in left_out), notes=(*record.notes, note))
    return record, channels


def _loaded(record: ImageRecord) -> ImageRecord:
    valid = None if record.valid is None else record.valid[(slice(None),) * len(record.shape)] != 0
    valid = None if valid is None or valid.all() else valid
    return replace(record, data=np.asarray(record.data), valid=valid, levels=())
