"""Choosing the reader for one file. A format's library is imported when a file needs it."""

import os
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import formats
from napari_flock.io.lazy import reading
from napari_flock.io.record import ImageRecord


def open_file(path: Path, series: int | None, *, indexed: bool = False) -> ImageRecord:
    """Open one file lazily. With ``indexed``, a palette's indices are read in place of its colours."""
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


def series_of(path: Path) -> list[str]:
    """Describe each image of a file or DICOM folder, in the order in which ``series`` counts them.

    Only headers are read. An ordinary file has one entry.
    """
    with reading(path):
        if formats.is_zarr(path):
            from napari_flock.io.zarrs import zarr_series

            return zarr_series(path)
        if formats.is_dicom(path):
            from napari_flock.io.dicom import dicom_series

            return dicom_series(path)
        if formats.suffix(path) in formats.TIFF:
            from napari_flock.io.tiffs import tiff_series

            return tiff_series(path)
    return [path.name]


def companion_files(path: Path) -> list[Path]:
    """Return the other files from which the image at ``path`` is read. Those of a GDAL raster are not among them."""
    with reading(path):
        if formats.is_dicom(path):
            from napari_flock.io.dicom import dicom_files

            files = dicom_files(path)
        elif formats.is_nifti(path) and formats.suffix(path) in formats.RAW:
            files = [path.with_suffix(ending) for ending in (".img", ".hdr", ".IMG", ".HDR")]
        elif formats.suffix(path) in formats.TIFF:
            from napari_flock.io.tiffs import tiff_files

            files = tiff_files(path)
        else:
            files = []
        return [file for file in dict.fromkeys(files) if file.is_file() and not file.samefile(path)]


def _has_world_file(path: Path) -> bool:
    """Whether a file beside a picture, such as ``.tfw`` or ``.aux.xml``, places it on a map."""
    ending = path.suffix.lower()
    worlds = (f"{ending[:2]}{ending[-1]}w", f"{ending}w", ".wld")
    if any(path.with_suffix(spelled).is_file() for world in worlds for spelled in (world, world.upper())):
        return True
    notes = path.with_name(f"{path.name}.aux.xml")
    return os.path.isfile(notes) and b"<GeoTransform>" in notes.read_bytes()  # noqa: PTH113 (a name may be too long)
