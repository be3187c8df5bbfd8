"""The outline of the object that a crop was cut around. It is kept in the TIFF's description, not its pixels."""

import base64
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

_KEY = "napari_flock_object"
_YELLOW = (255, 214, 0)


def described(mask: np.ndarray) -> dict[str, str]:
    """Return the metadata that keeps a mask of a crop's plane."""
    return {_KEY: base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()}


def with_outline(rgb: np.ndarray, path: Path) -> np.ndarray:
    """Return the thumbnail of a file, (height, width, 3), with a line just outside its object if it has one."""
    mask = None
    if path.suffix == ".tif":
        with suppress(OSError, ValueError, LookupError, TypeError, zlib.error), tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            if _KEY in page.description:
                size = page.imagelength * page.imagewidth
                packed = zlib.decompressobj().decompress(base64.b64decode(tiff.shaped_metadata[0][_KEY]), size)  # type: ignore[index]
                mask = np.unpackbits(np.frombuffer(packed, np.uint8), count=size).reshape(page.imagelength, -1)
    if mask is None:
        return rgb
    inside = np.asarray(Image.fromarray(mask * 255).resize(rgb.shape[1::-1], Image.Resampling.BILINEAR)) > 127
    around = np.pad(inside, 1)
    near = around[:-2, 1:-1] | around[2:, 1:-1] | around[1:-1, :-2] | around[1:-1, 2:]
    return np.where((near & ~inside)[..., None], np.array(_YELLOW, np.uint8), rgb)
