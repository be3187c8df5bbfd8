"""Choosing the reader for one file. A format's library is imported when a file needs it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.image.lazy import reading
from napari_flock.io.image.record import ImageRecord

_PLACES = re.compile(rb'<GeoTransform>|<GCPList|<SRS|domain="RPC"')
_EXTRAS = {"pydicom": "dicom", "nd2": "microscopy", "pylibCZIrw": "microscopy", "liffile": "microscopy"}


def open_file(path: Path, series: int | None, *, indexed: bool = False) -> ImageRecord:
    """Open one file lazily. With ``indexed``, a palette's indices are read in place of its colours."""
    suffix, path = filenames.suffix(path), _study_for_index(path)
    with _opening(path):
        if path.stat().st_size == 0 and path.is_file():
            raise InputError(f"Cannot read {path}: the file is empty.")
        if filenames.is_zarr(path):
            from napari_flock.io.formats.zarrs import read_zarr

            return read_zarr(path, series)
        if filenames.is_dicom(path):
            from napari_flock.io.formats.dicom.series import read_dicom

            return read_dicom(path, series)
        if not path.is_file():
            raise InputError(f"{path} is not an image file, an OME-Zarr or a DICOM series.")
        if filenames.is_nifti(path):
            from napari_flock.io.formats.nifti import read_nifti

            return read_nifti(path)
        if suffix in filenames.MICROSCOPE:
            from napari_flock.io.formats.microscopes.images import read_microscope

            return read_microscope(path, series)
        if is_gdal_raster(path):
            from napari_flock.io.formats.rasters import read_raster

            return read_raster(path, indexed=indexed)
        if suffix in filenames.TIFF:
            from napari_flock.io.formats.tiff.images import read_tiff

            return read_tiff(path, series, indexed=indexed)
        if suffix in filenames.PHOTO:
            from napari_flock.io.formats.photos import read_photo

            return read_photo(path, indexed=indexed)
        raise InputError(f"{path} is not in a format that can be read: {', '.join(filenames.IMAGE_SUFFIXES)}.")


def is_gdal_raster(path: Path) -> bool:
    """Whether a file that is no NIfTI is read by GDAL: a TIFF or photo on a map, or a format that only GDAL knows."""
    suffix = filenames.suffix(path)
    if suffix in filenames.TIFF:
        from napari_flock.io.formats.tiff.images import is_for_gdal

        return is_for_gdal(path) or _has_world_file(path)
    if suffix in filenames.PHOTO:
        return _has_world_file(path)
    return suffix in (*filenames.RAW, ".jp2", ".vrt") if suffix else filenames.header_beside(path) is not None


def series_of(path: Path) -> list[str]:
    """Describe each image of a file or DICOM folder, in the order in which ``series`` counts them.

    Only headers are read. An ordinary file has one entry.
    """
    path = _study_for_index(path)
    with _opening(path):
        if filenames.is_zarr(path):
            from napari_flock.io.formats.zarrs import zarr_series

            return zarr_series(path)
        if filenames.is_dicom(path):
            from napari_flock.io.formats.dicom.series import dicom_series

            return dicom_series(path)
        if filenames.suffix(path) in filenames.MICROSCOPE:
            from napari_flock.io.formats.microscopes.images import microscope_series

            return microscope_series(path)
        if filenames.suffix(path) in filenames.TIFF and not is_gdal_raster(path):
            from napari_flock.io.formats.tiff.images import tiff_series

            return tiff_series(path)
    return [path.name]


def companion_files(path: Path) -> list[Path]:
    """Return the other files from which the image at ``path`` is read. Those of a GDAL raster are not among them."""
    path = _study_for_index(path)
    with _opening(path):
        if filenames.is_dicom(path):
            from napari_flock.io.formats.dicom.series import dicom_files

            files = dicom_files(path)
        elif filenames.is_nifti(path) and filenames.suffix(path) in filenames.RAW:
            files = [path.with_suffix(ending) for ending in (".img", ".hdr", ".IMG", ".HDR")]
        elif filenames.suffix(path) in filenames.TIFF:
            from napari_flock.io.formats.tiff.images import tiff_files

            files = tiff_files(path)
        else:
            files = []
        return [file for file in dict.fromkeys(files) if file.is_file() and not file.samefile(path)]


def _study_for_index(path: Path) -> Path:
    return path.parent if filenames.is_dicom_index(path) and os.path.isfile(path) else path  # noqa: PTH113


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    """Name the file in any error, and the extra to install if its format's library is missing."""
    with reading(path):
        try:
            yield
        except ModuleNotFoundError as error:
            if (library := (error.name or "").partition(".")[0]) not in _EXTRAS:
                raise
            raise InputError(f"Reading {path} needs {library}: install napari-flock[{_EXTRAS[library]}].") from error


def _has_world_file(path: Path) -> bool:
    """Whether a file beside a picture, such as ``.tfw``, ``.RPB`` or ``.aux.xml``, places it on a map."""
    worlds = filenames.world_suffixes(path)
    if any(path.with_suffix(spelled).is_file() for world in worlds for spelled in (world, world.upper())):
        return True
    models = (f"{path.stem}{spelled}" for model in (".rpb", "_rpc.txt") for spelled in (model, model.upper()))
    if any(os.path.isfile(path.with_name(name)) for name in models):  # noqa: PTH113 (a name may be too long)
        return True
    notes = path.with_name(f"{path.name}.aux.xml")
    return os.path.isfile(notes) and bool(_PLACES.search(notes.read_bytes()))  # noqa: PTH113
