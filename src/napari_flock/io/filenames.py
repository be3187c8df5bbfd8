"""What a path's name says about its format. Nothing heavy is imported, so that ``--help`` stays quick."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from napari_flock.errors import InputError

StrPath = str | os.PathLike[str]

NIFTI = (".nii.gz", ".nii")
OME_TIFF = (".ome.tiff", ".ome.tif")
TIFF = (*OME_TIFF, ".tiff", ".tif", ".btf", ".svs")
ZARR = (".ome.zarr", ".zarr")
PHOTO = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".pgm", ".ppm")
RAW = (".img", ".hdr", ".dat", ".bsq", ".bil", ".bip")
DICOM = (".dcm", ".ima")
MICROSCOPE = (".nd2", ".czi", ".lif")
IMAGE_SUFFIXES = (*NIFTI, *TIFF, *ZARR, *PHOTO, *RAW, *DICOM, *MICROSCOPE, ".jp2", ".vrt")
PICTURE_SUFFIXES = frozenset({*PHOTO, *TIFF, *MICROSCOPE, ".jp2"}) - set(OME_TIFF)
LABEL_SUFFIXES = (*NIFTI, *OME_TIFF, ".tiff", ".tif", *ZARR, ".png")
TAUGHT = ".taught"
"""Added to the name of a label file, for the list of the pixels that taught its model."""

_DICOM_INDEXES = ("DICOMDIR", "DIRFILE")
_MOST_LISTED_SERIES = 12  # Keeps a message to a few lines.


def suffix(path: StrPath) -> str:
    """Return the known suffix of ``path`` in lower case, such as ``".nii.gz"``; empty if it has none."""
    name = Path(path).name.lower()
    return next((known for known in IMAGE_SUFFIXES if name.endswith(known)), "")


def stem(path: StrPath) -> str:
    """Return the name of ``path`` without its known suffix."""
    name = Path(path).name
    return name[: len(name) - len(suffix(path))]


def label_suffix(source: StrPath) -> str:
    """Return the suffix of the format in which people expect the labels of ``source``."""
    found = suffix(source)
    if is_nifti(Path(source)) or is_dicom(Path(source)):
        return ".nii.gz"
    if is_zarr(Path(source)):
        return ".ome.zarr"
    return ".ome.tif" if found in (*OME_TIFF, *MICROSCOPE, ".svs") else ".png" if found in PHOTO else ".tif"


def checked_label_suffix(target: StrPath) -> str:
    """Return the suffix of ``target``, if labels can be written under it."""
    if suffix(target) not in LABEL_SUFFIXES:
        raise InputError(
            f"Labels cannot be written as {Path(target).name}: end the name with one of {', '.join(LABEL_SUFFIXES)}."
        )
    return suffix(target)


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr group or array."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_dicom(path: Path) -> bool:
    """Whether ``path`` is a DICOM file, a folder with some in it, or a study's folder. Many have no suffix."""
    if path.is_dir():
        return any(is_dicom_index(child) or is_dicom(child) for child in visible_children(path) if child.is_file())
    if suffix(path):
        return suffix(path) in DICOM
    if is_dicom_index(path) or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_dicom_index(path: Path) -> bool:
    """Whether ``path`` is named as the list of a study's files, which lie in its folder and below."""
    return path.name.upper() in _DICOM_INDEXES


def header_beside(path: Path) -> Path | None:
    """Return the header that lies beside a raw raster, if there is one."""
    headers = (path.parent / (base + ending) for base in (path.stem, path.name) for ending in (".hdr", ".HDR"))
    return next(filter(os.path.isfile, headers), None)


def data_beside(header: Path) -> list[Path]:
    """Return the raw rasters that a header may belong to."""
    named = (file for file in visible_children(header.parent) if header.stem in (file.name, file.stem))
    return [file for file in named if suffix(file) in (*RAW, "") and is_image_file(file)]


def world_suffixes(path: Path) -> tuple[str, ...]:
    """Return the suffixes that an image's world file may have, such as ``.tfw``."""
    own = path.suffix.lower()
    return (f"{own[:2]}{own[-1:]}w", f"{own}w", ".wld") if own else (".wld",)


def is_nifti(path: Path) -> bool:
    """Whether ``path`` is a NIfTI file, or one of a NIfTI or Analyze pair, which has the same suffixes as ENVI's."""
    header = header_beside(path) if suffix(path) in (".img", ".hdr") else None
    if header is None or not os.access(header, os.R_OK):
        return suffix(path) in NIFTI
    with header.open("rb") as file:
        start = file.read(4)
    return any(int.from_bytes(start, order) in (348, 540) for order in ("little", "big"))  # The header's own length.


def is_image_file(path: Path) -> bool:
    """Whether a file met in a folder is an image. An ENVI pair counts once, by its data file."""
    if suffix(path) in RAW or not path.suffix:
        return suffix(path) != ".hdr" and path.is_file() and (suffix(path) == ".img" or bool(header_beside(path)))
    return bool(suffix(path)) and not path.is_dir()


def chosen_series(path: Path, number: int | None, described: Sequence[str]) -> int:
    """Return the index of the image to read, of those that a file or DICOM folder holds."""
    count = len(described)
    if number is None and count > 1:
        listed = "; ".join(f"{position}: {text}" for position, text in enumerate(described[:_MOST_LISTED_SERIES], 1))
        raise InputError(
            f"{path} holds {count} images ({listed}{'; …' * (count > _MOST_LISTED_SERIES)}). "
            "Choose one by its number, as the series (--series)."
        )
    if number is not None and not 1 <= number <= count:
        raise InputError(f"{path} has no series {number}; its series are numbered 1 to {count}.")
    return (number or 1) - 1


def visible_children(folder: Path) -> list[Path]:
    """Return what a folder holds but for hidden files, in `natural_order`."""
    return sorted((child for child in folder.iterdir() if not child.name.startswith(".")), key=natural_order)


def natural_order(path: StrPath) -> tuple[list[str | int], str]:
    """Return a sort key that puts B2 before B10."""
    parts = re.split(r"([0-9]+)", os.fspath(path).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], os.fspath(path)


def folded(name: str) -> str:
    """Return a name as file systems that ignore letter case and the encoding of accents see it."""
    return unicodedata.normalize("NFKD", name).casefold()


def is_folder(path: Path) -> bool:
    """Whether ``path`` is a folder; False also where it cannot be looked at, which writing will then report."""
    return os.path.isdir(path)  # noqa: PTH112


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Refuse to replace ``path`` unless that was asked for."""
    if not overwrite and os.path.lexists(path):
        raise InputError(f"{path} exists already. Choose another name, or ask to overwrite it (--overwrite).")
