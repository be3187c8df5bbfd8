"""Reading PNG, JPEG and other ordinary pictures on their stored grid, and writing palette PNGs."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from napari_flock.errors import InputError
from napari_flock.io.image.channels import without_alpha
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord

PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "JPEG2000", "PPM", "WEBP", "TIFF")
"""Pillow would otherwise hand a PostScript file named .png to Ghostscript."""


def read_photo(path: Path, *, indexed: bool = False) -> ImageRecord:
    """Read a picture in its own bit depth. A palette is looked up, unless its indices are wanted."""
    content = path.read_bytes()
    try:
        picture = Image.open(BytesIO(content), formats=PILLOW_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large to decode in one piece ({error}) Save it as a tiled TIFF.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"Cannot read {path}: it is truncated, damaged or of another format.") from error
    with picture:
        record = replace(decode_photo(picture, content, indexed=indexed), path=path)
        if picture.format != "MPO" and getattr(picture, "is_animated", False):  # An MPO's others are previews.
            record = replace(record, notes=(f"{path.name} is an animation; only its first frame is read.",))
    return without_alpha(record) if record.n_channels in (2, 4) else record


def decode_photo(picture: Image.Image, content: bytes, *, indexed: bool = False) -> ImageRecord:
    """Decode what Pillow has opened from ``content`` to grey or RGB, and alpha if it has any."""
    if picture.format == "PNG" and content[24] == 16:
        import imagecodecs  # Pillow cuts 16-bit colour down to 8 bits.

        data = imagecodecs.png_decode(content)
        tagged = "exif" in picture.info  # Asking a PNG without the tag would decode it again.
    else:
        if indexed and picture.mode == "P":
            mode = "P"
        elif picture.has_transparency_data:
            mode = "LA" if picture.mode[0] == "L" else "RGBA"
        else:
            mode = picture.mode if picture.mode in ("1", "L", "F") or picture.mode[0] == "I" else "RGB"
        data, tagged = np.asarray(picture if mode == picture.mode else picture.convert(mode)), True
    turn = picture.getexif().get(ExifTags.Base.Orientation) if tagged else None
    return ImageRecord(data, "YXC"[: data.ndim], geometry=Geometry(exif_orientation=turn))


def write_png(path: Path, labels: np.ndarray, palette: np.ndarray, legend: str, geometry: Geometry) -> None:
    """Write 2-D labels as palette indices, with 0 transparent."""
    from PIL.PngImagePlugin import PngInfo

    picture = Image.fromarray(labels)
    picture.putpalette(palette.tobytes())
    text, exif = PngInfo(), Image.Exif()
    text.add_itxt("Description", legend)
    if geometry.exif_orientation:
        exif[ExifTags.Base.Orientation] = geometry.exif_orientation
    picture.save(path, "PNG", transparency=0, pnginfo=text, exif=exif or None, compress_level=3)
