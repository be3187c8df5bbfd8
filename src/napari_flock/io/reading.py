"""Opening any supported file as an image or a mask. A format's library is imported when a file needs it."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import bands, formats
from napari_flock.io.channels import PER_CHANNEL, channel_indices, picked, without_axes
from napari_flock.io.formats import StrPath
from napari_flock.io.geometry import Geometry
from napari_flock.io.grids import on_grid, stacked
from napari_flock.io.lazy import Derived, reading
from napari_flock.io.record import ImageRecord, Window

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
        record = _open(paths[0], series)
    else:
        names = bands.channel_names(paths)
        if channels and {str(channel).strip().casefold() for channel in channels} <= set(map(str.casefold, names)):
            # Files that are not wanted are not opened, and have no say in the grid.
            wanted = channel_indices(names, len(names), channels, origin)
            paths, names, channels = [paths[index] for index in wanted], [names[index] for index in wanted], None
        record = replace(stacked([_open(path, series) for path in paths], names), path=origin)
    if axes is not None:
        record = _with_axes(record, axes.upper())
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


def read_mask(
    path: StrPath, like: ImageRecord, *, exclude: bool = False, values: Collection[float] | None = None
) -> Any:
    """Open a mask on an image's grid.

    Parameters
    ----------
    path : path
        A file whose non-zero pixels are marked. A georeferenced one may have another resolution.
    like : ImageRecord
        The image that it belongs to.
    exclude : bool, default False
        Whether the marked pixels are left out, as by a cloud mask, rather than kept, as by a brain mask.
    values : collection of numbers, optional
        The values that are marked, such as the cloud classes of a scene classification.

    Returns
    -------
    array-like of bool
        True where pixels count. It is False wherever the mask itself has no data.
    """
    mask = _open(Path(path), None, indexed=True)
    if mask.shape != like.shape and tuple(mask.data.shape) == like.shape:
        mask = _with_axes(mask, like.pixel_axes)  # The slices or frames of a plain TIFF were taken for channels.
    if mask.n_channels > 1 and mask.geometry.scanner is not None:
        raise InputError(f"{path} holds {mask.n_channels} volumes; a mask must be one.")
    # Masks are often tagged with nodata 0, though 0 is one of their two answers.
    nodata = mask.nodata and tuple(gap or None for gap in mask.nodata)
    mask = on_grid(replace(mask, nodata=nodata), like)
    counts = Derived(mask.shape, partial(_counts, mask, exclude, None if values is None else list(values)))
    return np.asarray(counts) if isinstance(like.data, np.ndarray) else counts


def _counts(mask: ImageRecord, exclude: bool, values: list[float] | None, window: Window) -> np.ndarray:
    stored, known = mask.read(window)
    if mask.value_scale and mask.value_offset:
        stored = np.round(stored * mask.value_scale[0] + mask.value_offset[0], 4)
    marked = (stored != 0 if values is None else np.isin(stored, values)).any(axis=0)
    counts = np.asarray(marked != exclude)
    return counts if known is None else counts & known


def _open(path: Path, series: int | None, *, indexed: bool = False) -> ImageRecord:
    suffix = formats.suffix(path)
    with reading(path):
        if path.stat().st_size == 0 and path.is_file():
            raise InputError(f"Cannot read {path}: the file is empty.")
        if formats.is_zarr(path):
            from napari_flock.io.zarrs import read_zarr

            return read_zarr(path, series)
        if formats.is_dicom(path):
            from napari_flock.io.dicom import read_dicom

            return read_dicom(path, series)
        if not path.is_file():
            raise InputError(f"{path} is not an image file, an OME-Zarr or a DICOM series.")
        if formats.is_nifti(path):
            from napari_flock.io.volumes import read_nifti

            return read_nifti(path)
        if suffix in formats.TIFF:
            from napari_flock.io.tiffs import is_for_gdal, read_tiff

            if not is_for_gdal(path) and not _has_world_file(path):
                return read_tiff(path, series)
        elif suffix in formats.PHOTO and not _has_world_file(path):
            from napari_flock.io.photos import read_photo

            return read_photo(path, indexed=indexed)
        elif not suffix and formats.header_beside(path) is None:
            raise InputError(f"{path} is not in a format that can be read: {', '.join(formats.IMAGE_SUFFIXES)}.")
        from napari_flock.io.rasters import read_raster

        return read_raster(path)


def _has_world_file(path: Path) -> bool:
    """Whether a file beside a picture, such as ``.tfw`` or ``.aux.xml``, places it on a map."""
    ending = path.suffix.lower()
    worlds = (f"{ending[:2]}{ending[-1]}w", f"{ending}w", ".wld")
    if any(path.with_suffix(spelled).is_file() for world in worlds for spelled in (world, world.upper())):
        return True
    notes = path.with_name(f"{path.name}.aux.xml")
    return os.path.isfile(notes) and b"<GeoTransform>" in notes.read_bytes()  # noqa: PTH113 (a name may be too long)


def _with_axes(record: ImageRecord, axes: str) -> ImageRecord:
    record = without_axes(record, "" if len(axes) == len(record.axes) else "C")
    if len(axes) != len(record.axes) or len(set(axes) & set("TCZYX")) != len(axes) or not {"Y", "X"} <= set(axes):
        raise InputError(
            f"Axes {axes} do not fit {record.path}, which was read as {record.axes} of shape {record.data.shape}: "
            "give each axis its own letter of TCZYX, Y and X among them."
        )
    changed: dict[str, Any] = {}
    if axes.find("C") != record.axes.find("C"):
        count = record.data.shape[axes.index("C")] if "C" in axes else 1
        for name in PER_CHANNEL:
            old = getattr(record, name)
            changed[name] = old[:1] * count if old and len(set(old)) == 1 and name != "channel_names" else None
        changed["valid"] = None
    if [axis in "ZYX" and axis for axis in axes] != [axis in "ZYX" and axis for axis in record.axes]:
        if record.geometry.scanner is not None or (record.geometry.map is not None and not axes.endswith("YX")):
            raise InputError(
                f"{record.path} says where its spatial axes are; only the others of {record.axes} can change."
            )
        sizes = dict(
            zip(
                (at for at, axis in enumerate(record.axes) if axis in "ZYX"),
                record.geometry.spacing or (),
                strict=False,
            )
        )
        spatial = [position for position, axis in enumerate(axes) if axis in "ZYX"]
        known = set(spatial) <= set(sizes)
        changed["geometry"] = (
            replace(record.geometry, spacing=tuple(sizes[position] for position in spatial), origin=None)
            if known
            else Geometry(map=record.geometry.map)
        )
    return replace(record, axes=axes, **changed)
