"""The outline of the object that a crop was cut around. It is kept in the TIFF's description, not its pixels."""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

_KEY = "napari_flock_object"
_HEAD = 1024  # Bytes, within which a crop's description starts. Other files are not parsed.
_YELLOW = (255, 214, 0)


def described(mask: np.ndarray) -> dict[str, str]:
    """Return the metadata that keeps a mask of a crop's plane."""
    return {_KEY: base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()}


def with_outline(rgb: np.ndarray, path: str | Path) -> np.ndarray:
    """Return the thumbnail of a file, (height, width, 3), with a line just outside its object if it has one."""
    try:
        mask = _stored_mask(path)
    except (OSError, ValueError, LookupError, TypeError, zlib.error):  # The picture is still worth showing.
        mask = None
    if mask is None:
        return rgb
    inside = np.asarray(Image.fromarray(mask * 255).resize(rgb.shape[1::-1], Image.Resampling.BILINEAR)) > 127
    around = np.pad(inside, 1)
    near = around[:-2, 1:-1] | around[2:, 1:-1] | around[1:-1, :-2] | around[1:-1, 2:]
    return np.where((near & ~inside)[..., None], np.array(_YELLOW, np.uint8), rgb)


def _stored_mask(path: str | Path) -> np.ndarray | None:
    with Path(path).open("rb") as file:
        if _KEY.encode() not in file.read(_HEAD):
            return None
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        packed, size = base64.b64decode(json.loads(page.description)[_KEY]), page.imagelength * page.imagewidth
        bits = np.frombuffer(zlib.decompressobj().decompress(packed, size), np.uint8)
        return np.unpackbits(bits, count=size).reshape(page.imagelength, -1)
