"""Decoding DICOM pixels. This module is also a pydicom plugin, for the JPEG kinds that Pillow does not decode."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, get_decoder

from napari_flock.io.formats.dicom.frames import Frame
from napari_flock.io.image.lazy import reading

_CODECS = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLossless: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLosslessRPCL: imagecodecs.jpeg2k_decode,
    uid.HTJ2K: imagecodecs.jpeg2k_decode,
}


def read_planes(frames: Sequence[Frame]) -> np.ndarray:
    """Return the frames' real values, such as Hounsfield units, with shape (frames, rows, columns, samples)."""
    for syntax in _CODECS:
        with suppress(ValueError):  # It was added before.
            get_decoder(syntax).add_plugin("napari-flock", (__name__, "decode_frame"))
    places: dict[Path, list[int]] = defaultdict(list)
    for place, frame in enumerate(frames):
        places[frame.file].append(place)
    planes: dict[int, np.ndarray] = {}
    for file, wanted in places.items():
        with reading(file):
            stored, limits = _stored(file, frames[wanted[0]].tiles)
            planes |= {place: _rescaled(stored[frames[place].index], frames[place], limits) for place in wanted}
    return np.stack([planes[place] for place in range(len(frames))])


def _stored(file: Path, tiles: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Return a file's planes, and the least and greatest value that its bits allow."""
    dataset = pydicom.dcmread(file, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # The standard's default.
    pixels = dataset.pixel_array
    span = 2 ** int(dataset.get("BitsStored") or dataset.BitsAllocated)
    low, high = (-span // 2, span // 2 - 1) if dataset.get("PixelRepresentation") else (0, span - 1)
    samples = dataset.get("SamplesPerPixel") or 1
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels, samples = apply_color_lut(pixels, dataset)[..., :3], 3
        pixels = (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
    elif dataset.PhotometricInterpretation == "MONOCHROME1":  # The lowest value is white.
        pixels = (low + high) - pixels
    rows, columns = dataset.Rows // tiles, dataset.Columns // tiles
    planes = pixels.reshape(-1, tiles, rows, tiles, columns, samples).swapaxes(2, 3)
    return planes.reshape(-1, rows, columns, samples), (low, high)


def _rescaled(plane: np.ndarray, frame: Frame, limits: tuple[int, int]) -> np.ndarray:
    if (frame.slope, frame.intercept) == (1, 0):
        return plane
    real = plane * frame.slope + frame.intercept
    if plane.dtype.kind == "f" or not (frame.slope.is_integer() and frame.intercept.is_integer()):
        return real.astype(np.float32)
    low, high = sorted(int(limit * frame.slope + frame.intercept) for limit in limits)
    return real.astype(np.min_scalar_type(high if low >= 0 else min(low, -high - 1)))


def is_available(syntax: str) -> bool:
    """Tell pydicom whether `decode_frame` reads a transfer syntax."""
    return syntax in _CODECS


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    """Decode one frame for pydicom."""
    pixels = _CODECS[runner.transfer_syntax](encoded)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        if _CODECS[runner.transfer_syntax] is not imagecodecs.jpegls_decode:  # The others undo YBR themselves.
            runner.set_option("photometric_interpretation", "RGB")
    return pixels.tobytes()
