"""Knowing our own outputs among the images of a folder, wherever they have been moved to."""

import gzip
import struct
from pathlib import Path

from napari_flock.io import filenames
from napari_flock.workflows.outputs.receipts import SET_ASIDE, Receipts

SOFTWARE = "napari-flock"
_NIFTI_INTENT_LABEL = 1002


def is_own_output(path: Path) -> bool:
    """Whether ``path`` is a label file or a page of overlays, by a batch's receipt or by the file's own header."""
    if Receipts(path.parent).knows(path.name) or (path.name == SET_ASIDE and Receipts(path.parent).exist()):
        return True
    try:
        return _header_says_so(path)
    except Exception:  # Each library has its own errors. A broken file is an input, and fails with its cause.
        return False


def _header_says_so(path: Path) -> bool:
    suffix = filenames.suffix(path)
    if filenames.is_zarr(path):
        attributes = path / ".zattrs"
        return attributes.is_file() and b'"image-label"' in attributes.read_bytes()
    if not path.is_file():
        return False
    if suffix in filenames.TIFF:
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.software == SOFTWARE
    if suffix in filenames.NIFTI:
        with (gzip.open if suffix.endswith(".gz") else open)(path, "rb") as file:
            header = file.read(540)
        # A header starts with its length, which tells NIfTI-1 from NIfTI-2.
        layout = {348: "=68xh", 540: "=504xi"}.get(struct.unpack_from("=i", header)[0])
        return layout is not None and struct.unpack_from(layout, header)[0] == _NIFTI_INTENT_LABEL
    if suffix == ".png":
        from PIL import Image

        with Image.open(path) as picture:
            has_legend = picture.mode == "P" and picture.info.get("Description", "").startswith("1: ")
            return has_legend or picture.info.get("Software") == SOFTWARE
    return False
