"""The one loader of a folder's pictures, shared by thumbnails, features and the viewer."""

import math
import os
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError

from napari_flock.errors import InputError

SUFFIXES = frozenset({".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 150_000_000
MAX_BYTES = 2**30
"""The most that one picture may take, as a file and once decoded."""
MAX_CHANNELS = 512

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""A picture's file, or a file for each of its channels."""

# Pillow would otherwise hand a PostScript file named .png to Ghostscript.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "JPEG2000", "PPM", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG = 274
# For each EXIF orientation: whether to swap rows and columns, then the step along each.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def load_picture(source: Source, *, at_least: int | None = None) -> np.ndarray:
    """Return a picture as it is meant to be seen, in the file's own bit depth.

    Palettes and CMYK become RGB, transparency is flattened, EXIF rotation is applied, and a stack
    becomes its maximum projection.

    Parameters
    ----------
    source : path or sequence of paths
        One file, or one for each channel.
    at_least : int, optional
        Lets a large picture be shrunk by a whole factor, while its shorter side keeps this many pixels.

    Returns
    -------
    ndarray of shape (channels, height, width)
    """
    return decode_picture(read_files(source), at_least=at_least)


def load_stack(source: Source) -> np.ndarray:
    """Return what `load_picture` does before projecting: shape (planes, channels, height, width)."""
    return _decode_stack(read_files(source), None)


def read_files(source: Source) -> list[bytes]:
    """Return the bytes of each of a picture's files."""
    contents = []
    for path in map(Path, [source] if isinstance(source, str | os.PathLike) else source):
        try:
            if (size := path.stat().st_size) > MAX_BYTES:
                raise InputError(f"The file takes {size / 2**30:.1f} GB; the limit for one picture is 1 GB.")
            contents.append(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path.name}: {error.strerror or error}.") from error
    return contents


def decode_picture(contents: Sequence[bytes], *, at_least: int | None = None) -> np.ndarray:
    """Do what `load_picture` does, for files that have been read already."""
    stack = _decode_stack(contents, at_least)
    picture = stack[0] if len(stack) == 1 else np.fmax.reduce(stack)
    return shrunk(picture, min(picture.shape[1:]) // at_least) if at_least else picture


def shrunk(picture: np.ndarray, factor: int) -> np.ndarray:
    """Average a (channels, height, width) picture over squares of ``factor`` pixels, keeping its dtype."""
    factor = min(factor, *picture.shape[1:])
    if factor <= 1:
        return picture
    bands = (band if band.dtype == np.uint8 else band.astype(np.float32) for band in picture)
    means = np.stack([np.asarray(Image.fromarray(band).reduce(factor)) for band in bands])
    return (means if picture.dtype.kind == "f" else np.rint(means)).astype(picture.dtype)


def _decode_stack(contents: Sequence[bytes], at_least: int | None) -> np.ndarray:
    stacks = [_decode(content, at_least) for content in contents]
    if len(stacks) == 1:
        return stacks[0]
    if len({(len(stack), *stack.shape[2:]) for stack in stacks}) > 1:
        sizes = ", ".join(f"{stack.shape[3]} × {stack.shape[2]} × {len(stack)}" for stack in stacks)
        raise InputError(f"The files of its channels differ in size: {sizes}.")
    # Microscopes often export one channel as a tinted RGB file.
    return np.concatenate([stack.max(axis=1, keepdims=True) for stack in stacks], axis=1)


def _decode(content: bytes, at_least: int | None) -> np.ndarray:
    if not content:
        raise InputError("The file is empty.")
    try:
        stack = _decode_tiff(content) if content[:4] in _TIFF_SIGNATURES else _decode_other(content, at_least)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError("The file is not a picture in a known format.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"The picture is larger than the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except Exception as error:  # Decoders raise nearly every type on damaged files.
        raise InputError(f"The file is damaged: {error}") from error
    if stack.dtype.kind not in "biuf" or not stack.size:
        raise InputError(f"The picture holds {stack.size} values of type {stack.dtype}; it needs real numbers.")
    if stack.dtype == bool:
        return stack * np.uint8(255)
    return stack.astype(stack.dtype.newbyteorder("="), copy=False)


def _check_size(height: int, width: int, n_channels: int, n_bytes: int) -> None:
    if height * width > MAX_PIXELS or n_bytes > MAX_BYTES or n_channels > MAX_CHANNELS:
        raise InputError(
            f"The picture is too large: {width} × {height} pixels, {n_channels} channels, {n_bytes / 2**30:.1f} GB. "
            f"The limits are {MAX_PIXELS // 10**6} megapixels, {MAX_CHANNELS} channels and 1 GB; cut it into tiles."
        )


def _decode_other(content: bytes, at_least: int | None) -> np.ndarray:
    with Image.open(BytesIO(content), formats=_PILLOW_FORMATS) as opened:
        _check_size(opened.height, opened.width, len(opened.getbands()), opened.height * opened.width * 4)
        if opened.format == "PNG" and content[24] == 16:  # Pillow keeps only 8 bits of 16-bit colour.
            stack = _channels_first(imagecodecs.png_decode(content))
            return _flattened(stack) if stack.shape[1] in (2, 4) and _is_transparency(stack[:, -1]) else stack
        if at_least:
            opened.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(opened, in_place=True)
        if opened.has_transparency_data:
            return _flattened(_channels_first(np.asarray(opened.convert("LA" if opened.mode[0] == "L" else "RGBA"))))
        plain = opened.mode in ("1", "L", "RGB", "F") or opened.mode.startswith("I")
        return _channels_first(np.asarray(opened if plain else opened.convert("RGB")))


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.atleast_3d(pixels), -1, 0)[None]


def _decode_tiff(content: bytes) -> np.ndarray:
    with tifffile.TiffFile(BytesIO(content)) as tiff:
        series = tiff.series[0]
        page, shape, axes = series.keyframe, series.shape, _named_axes(series.axes, series.shape)
        channels = [position for position, axis in enumerate(axes) if axis in "CS"]
        planes = [position for position, axis in enumerate(axes) if axis not in "CSYX"]
        rows, columns = axes.index("Y"), axes.index("X")
        n_channels = math.prod(shape[position] for position in channels)
        _check_size(shape[rows], shape[columns], n_channels, math.prod(shape) * series.dtype.itemsize)
        stack = series.asarray(maxworkers=1).transpose(*planes, *channels, rows, columns)
        stack = _tiff_colors(stack.reshape(-1, n_channels, shape[rows], shape[columns]), page, tiff.is_imagej)
        swap, down, across = _TURNS.get(page.tags.valueof(_ORIENTATION_TAG), (0, 1, 1))
        return (stack.swapaxes(2, 3) if swap else stack)[:, :, ::down, ::across]


def _named_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Name the axes of a bare array that was saved with no word on what they are."""
    if axes == "QYX" and shape[2] <= 16 < min(shape[:2]):
        return "YXC"
    if axes == "QYX" and shape[0] > 16 and shape[0] == shape[1] != shape[2]:
        return "YXC"
    if not set(axes) & set("CS") and axes[-3:] in ("QYX", "IYX"):
        # Taking channels for planes would lose them in the projection; the reverse loses nothing.
        return axes[:-3] + "CYX" if shape[-3] <= 8 else axes
    return axes


def _tiff_colors(stack: np.ndarray, page: tifffile.TiffPage, imagej: bool) -> np.ndarray:
    kind = tifffile.PHOTOMETRIC
    # ImageJ's palette is only the tint in which it last showed a channel.
    if page.photometric == kind.PALETTE and stack.shape[1] == 1 and page.colormap is not None and not imagej:
        palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return np.moveaxis(palette.astype(np.uint8)[:, stack[:, 0].astype(np.uint16)], 0, 1)
    if page.photometric == kind.MINISWHITE and stack.dtype.kind in "bu":
        return ~stack if stack.dtype == bool else (2**page.bitspersample - 1) - stack
    if stack.dtype.kind != "u":
        return stack
    if page.photometric == kind.SEPARATED and stack.shape[1] >= 4:
        top = np.iinfo(stack.dtype).max
        return np.rint((top - stack[:, :3]) * (1 - stack[:, 3:4] / np.float32(top))).astype(stack.dtype)
    if stack.shape[1] in (2, 4) and any(page.extrasamples) and _is_transparency(stack[:, -1]):
        return _flattened(stack)
    return stack


def _is_transparency(band: np.ndarray) -> bool:
    """Tell alpha from a fourth measured band, which many programs tag as alpha too."""
    opaque = np.count_nonzero(band == np.iinfo(band.dtype).max)
    return bool(opaque and opaque + np.count_nonzero(band == 0) > 0.8 * band.size)


def _flattened(stack: np.ndarray) -> np.ndarray:
    """Lay 8-bit pictures on white, as a page would, and measurements on zero."""
    colors, alpha, top = stack[:, :-1], stack[:, -1:], np.iinfo(stack.dtype).max
    if alpha.min() == top:
        return colors
    opacity = alpha / np.float32(top)
    return np.rint(colors * opacity + (255 if stack.dtype == np.uint8 else 0) * (1 - opacity)).astype(stack.dtype)
