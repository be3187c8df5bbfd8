"""Reading PNG, JPEG and other ordinary pictures on their stored grid, and writing palette PNGs."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from napari_flock.errors import InputError
from napari_flock.io.channels import without_alpha
from napari_flock.io.geometry import Geometry
from napari_flock.io.record import ImageRecord


def read_photo(path: Path, *, indexed: bool = False) -> ImageRecord:
    """Read a picture in its own bit depth. A palette is looked up, unless its indices are wanted."""
    try:
        picture = Image.open(path)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large to decode in one piece ({error}) Save it as a tiled TIFF.") from error
    with picture:
        if indexed and picture.mode == "P":
            data = np.asarray(picture)
        elif picture.format == "PNG" and picture.mode != "1":
            import imagecodecs  # Pillow cuts 16-bit colour down to 8 bits.

            data = imagecodecs.png_decode(path.read_bytes())
        elif picture.mode in ("P", "CMYK", "YCbCr"):
            data = np.asarray(picture.convert("RGB"))
        else:
            data = np.asarray(picture)
        # Asking a PNG without the tag would decode it again, in case the tag comes last.
        turn = picture.getexif().get(ExifTags.Base.Orientation) if "exif" in picture.info else None
    record = ImageRecord(data, "YXC"[: data.ndim], geometry=Geometry(exif_orientation=turn), path=path)
    return without_alpha(record) if record.n_channels in (2, 4) else record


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
