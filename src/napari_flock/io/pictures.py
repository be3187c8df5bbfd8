"""Pictures: how an image is shown and compared in the annotator.

The readers decide what a file's values and axes are. A picture is their record turned upright, with transparency
flattened and planes projected.
"""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.formats.opening import companion_files, open_file, series_of
from napari_flock.io.formats.photos import PILLOW_FORMATS, decode_photo
from napari_flock.io.formats.tiff.images import decode_tiff, is_evident
from napari_flock.io.image.channels import has_photo_alpha, without_alpha
from napari_flock.io.image.record import ImageRecord

MAX_PIXELS = 150_000_000  # Below the 178 million at which Pillow refuses a file in its own words.
MAX_BYTES = 2**30
"""The most that one picture may take once decoded, and as a file that is read whole."""
MAX_CHANNELS = 512  # Above the few hundred bands of a hyperspectral cube.

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""A picture's file, or a file for each of its channels."""

_READ_IN_PARTS = (*filenames.MICROSCOPE, ".svs")
_SAMPLES, _SAMPLE_BYTES = 16, 2**20  # What stands for a large file. Its first and last part hold its own metadata.
_MOST_SIDE_BY_SIDE = 64  # Each then has 32 pixels of a thumbnail.
_SAMPLED = b"samples of "
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# For each EXIF orientation: whether to swap rows and columns, then the step along each.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


class Contents(list[bytes]):
    """For each of ``paths``, the file's bytes, or samples of them if it is too large to read whole."""

    paths: Sequence[Path] = ()


def load_picture(source: Source, *, at_least: int | None = None) -> np.ndarray:
    """Return a picture as it is meant to be seen, in the file's own bit depth.

    Palettes and CMYK become RGB, transparency is flattened, EXIF rotation is applied, and a stack
    becomes its maximum projection. The images of a file that holds several lie side by side.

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


def read_files(source: Source) -> Contents:
    """Read a picture's files, for both its digest and `decode_picture`."""
    contents = Contents()
    contents.paths = _paths(source)
    for path in contents.paths:
        try:
            size = path.stat().st_size
            most = _SAMPLES * _SAMPLE_BYTES if filenames.suffix(path) in _READ_IN_PARTS else MAX_BYTES
            contents.append(path.read_bytes() if size <= most else _sampled(path, size))
        except OSError as error:
            raise InputError(f"Cannot read {path.name}: {error.strerror or error}.") from error
    return contents


def _sampled(path: Path, size: int) -> bytes:
    parts = [_SAMPLED, str(size).encode()]
    with path.open("rb") as file:
        if filenames.suffix(path) not in _READ_IN_PARTS and file.read(4) not in _TIFF_SIGNATURES:
            raise InputError(f"The file takes {size / 2**30:.1f} GB; the limit for one picture is 1 GB.")
        for start in np.linspace(0, size - _SAMPLE_BYTES, _SAMPLES):
            file.seek(int(start))
            parts.append(file.read(_SAMPLE_BYTES))
    return b"".join(parts)


def _paths(source: Source) -> list[Path]:
    return [Path(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]


def may_differ_from_format_1(source: Source) -> bool:
    """Whether the vector or thumbnail that a project of format 1 keeps for a picture may be of another reading.

    Only the headers of TIFFs are read.
    """
    with suppress(Exception):  # Decoding names the damage.
        return any(
            filenames.suffix(path) == ".jp2" or (filenames.suffix(path) in filenames.TIFF and not is_evident(path))
            for path in _paths(source)
        )
    return True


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
    paths: Sequence[Path | None] = contents.paths if isinstance(contents, Contents) else [None] * len(contents)
    if len(paths) > 1 and paths[0] and b"<OME" in contents[0] and set(paths[1:]) <= set(companion_files(paths[0])):
        paths = paths[:1]  # Any file of an OME set gives every channel.
    stacks = [_decode(path, content, at_least) for path, content in zip(paths, contents, strict=False)]
    if len(stacks) == 1:
        return stacks[0]
    if len({(len(stack), *stack.shape[2:]) for stack in stacks}) > 1:
        sizes = ", ".join(f"{stack.shape[3]} × {stack.shape[2]} × {len(stack)}" for stack in stacks)
        raise InputError(f"The files of its channels differ in size: {sizes}.")
    # Microscopes often export one channel as a tinted RGB file.
    return np.concatenate([stack.max(axis=1, keepdims=True) for stack in stacks], axis=1)


def _decode(path: Path | None, content: bytes, at_least: int | None) -> np.ndarray:
    if not content:
        raise InputError("The file is empty.")
    try:
        stack = _stack_of_file(path, content, at_least)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError("The file is not a picture in a known format.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"The picture is larger than the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except Exception as error:  # Decoders raise nearly every type on damaged files.
        raise InputError(f"The file is damaged: {error}") from error
    if stack.dtype == bool:
        return stack * np.uint8(255)
    return stack.astype(stack.dtype.newbyteorder("="), copy=False)


def _stack_of_file(path: Path | None, content: bytes, at_least: int | None) -> np.ndarray:
    suffix = filenames.suffix(path or "")
    if content[:4] in _TIFF_SIGNATURES:
        if suffix != ".svs" and (decoded := decode_tiff(path or Path("picture"), content, MAX_PIXELS, MAX_BYTES)):
            record, has_alpha = decoded
            return _stack(record, alpha=has_alpha and without_alpha(record).n_channels < record.n_channels)
    elif suffix not in (*filenames.MICROSCOPE, ".jp2") and not content.startswith(_SAMPLED):
        with Image.open(BytesIO(content), formats=PILLOW_FORMATS) as opened:
            _check_size(opened.height, opened.width, 1, opened.height * opened.width * 4)
            if at_least:
                opened.draft(None, (at_least, at_least))  # A JPEG is then decoded at up to an eighth of its size.
            record = decode_photo(opened, content)
        alpha = has_photo_alpha(record) or (record.n_channels in (2, 4) and without_alpha(record).valid is not None)
        return _stack(record, alpha=alpha)
    if path is None:
        raise UnidentifiedImageError
    count = len(series_of(path))
    if count > _MOST_SIDE_BY_SIDE:
        raise InputError(f"The file holds {count} images; one picture shows up to {_MOST_SIDE_BY_SIDE}.")
    stacks = (_stack(_level(open_file(path, number + 1), at_least)) for number in range(count))
    return next(stacks) if count == 1 else _side_by_side([np.fmax.reduce(stack) for stack in stacks])


def _n_bytes(record: ImageRecord) -> int:
    return math.prod(record.data.shape) * np.dtype(record.data.dtype).itemsize


def _sides(record: ImageRecord) -> tuple[int, int]:
    return record.data.shape[record.axes.index("Y")], record.data.shape[record.axes.index("X")]


def _level(record: ImageRecord, at_least: int | None) -> ImageRecord:
    """Return the image itself, or a level of its pyramid if it is a slide or is too large."""
    levels = [record, *(replace(record, data=level, valid=None) for level in record.levels)]
    fitting = [each for each in levels if math.prod(_sides(each)) <= MAX_PIXELS and _n_bytes(each) <= MAX_BYTES]
    if not fitting or (fitting[0] is record and filenames.suffix(record.path or "") != ".svs"):
        return record
    return next((each for each in reversed(fitting) if at_least and min(_sides(each)) >= at_least), fitting[0])


def _check_size(height: int, width: int, n_channels: int, n_bytes: int) -> None:
    if height * width > MAX_PIXELS or n_bytes > MAX_BYTES or n_channels > MAX_CHANNELS:
        raise InputError(
            f"The picture is too large: {width} × {height} pixels, {n_channels} channels, {n_bytes / 2**30:.1f} GB. "
            f"The limits are {MAX_PIXELS // 10**6} megapixels, {MAX_CHANNELS} channels and 1 GB; cut it into tiles."
        )


def _stack(record: ImageRecord, *, alpha: bool = False) -> np.ndarray:
    """Return a record as (planes, channels, height, width), upright. With ``alpha``, its last channel is that."""
    _check_size(*_sides(record), record.n_channels, _n_bytes(record))
    order = sorted(range(len(record.axes)), key=lambda at: "CYX".find(record.axes[at]))
    stack = np.asarray(record.data).transpose(order).reshape(-1, record.n_channels, *_sides(record))
    if alpha and stack.dtype.kind == "u":
        stack = _flattened(stack)
    elif record.valid is not None and record.pixel_axes == "YX":
        stack = np.where(record.valid[:, :], stack, _backdrop(stack))
    swap, down, across = _TURNS.get(record.geometry.exif_orientation or 1, (0, 1, 1))
    return (stack.swapaxes(2, 3) if swap else stack)[:, :, ::down, ::across]


def _backdrop(stack: np.ndarray) -> int:
    """8-bit pictures are laid on white, as on a page, and measurements on zero."""
    return 255 if stack.dtype == np.uint8 else 0


def _flattened(stack: np.ndarray) -> np.ndarray:
    colors, alpha, top = stack[:, :-1], stack[:, -1:], np.iinfo(stack.dtype).max
    if alpha.min() == top:
        return colors
    opacity = alpha / np.float32(top)
    return np.rint(colors * opacity + _backdrop(stack) * (1 - opacity)).astype(stack.dtype)


def _side_by_side(pictures: list[np.ndarray]) -> np.ndarray:
    """Lay a file's images out in rows, as one plane, so that none of them is hidden."""
    if len({(len(picture), picture.dtype) for picture in pictures}) > 1:
        raise InputError(
            f"The file holds {len(pictures)} images that differ in channels or bit depth, and so make no one picture. "
            "Save each as a file of its own."
        )
    n_channels, height, width = np.max([picture.shape for picture in pictures], axis=0).tolist()
    across = math.ceil(math.sqrt(len(pictures)))
    shape = (1, n_channels, height * math.ceil(len(pictures) / across), width * across)
    _check_size(*shape[2:], n_channels, math.prod(shape) * pictures[0].itemsize)
    whole = np.zeros(shape, pictures[0].dtype)
    for number, picture in enumerate(pictures):
        top, left = height * (number // across), width * (number % across)
        whole[0, :, top : top + picture.shape[1], left : left + picture.shape[2]] = picture
    return whole
