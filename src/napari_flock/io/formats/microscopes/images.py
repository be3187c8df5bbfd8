"""Reading the files of microscope makers: what ND2, CZI and LIF have in common."""

import importlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.filenames import chosen_series, suffix
from napari_flock.io.formats.microscopes.acquisitions import Acquisition, Place
from napari_flock.io.image.channels import without_axes
from napari_flock.io.image.geometry import calibration
from napari_flock.io.image.lazy import Chunked, Window
from napari_flock.io.image.record import ImageRecord

# Each of these modules has `opened`, which takes a path, and `acquisitions`, which takes the open file.
_READERS = {".nd2": "nikon", ".czi": "zeiss", ".lif": "leica"}


def microscope_series(path: Path) -> list[str]:
    """Describe each image of a maker's file."""
    return [_described(*image) for image in _images(path)]


def read_microscope(path: Path, series: int | None = None) -> ImageRecord:
    """Open one image of a maker's file lazily."""
    images = _images(path)
    found, place = images[chosen_series(path, series, [_described(*image) for image in images])]
    size = {axis: found.sizes.get(axis, 1) for axis in "TCSZYX"}
    shape = (size["T"], size["C"] * size["S"], size["Z"], size["Y"], size["X"])
    chunks = (1, size["S"], 1, found.tile or size["Y"], found.tile or size["X"])
    data = Chunked(_Planes(path.absolute(), found, place), shape, found.dtype, chunks, "TCZYX")

    names = [name.strip() for name in found.channel_names]
    if len(names) != size["C"] or not all(names) or size["S"] > 1:
        names = []
    # A model matches channels by name, so two of one name are told apart by their numbers.
    names = [f"{name} {number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    spatial = "ZYX" if size["Z"] > 1 else "YX"
    sizes = [found.microns.get(axis, 0.0) for axis in spatial]
    geometry = calibration(sizes, ["µm"] * len(spatial), found.frame_seconds if size["T"] > 1 else 0.0)
    return without_axes(ImageRecord(data, "TCZYX", tuple(names) or None, geometry=geometry, path=path), "TCZ")


def _reader(path: Path) -> Any:
    return importlib.import_module(f"napari_flock.io.formats.microscopes.{_READERS[suffix(path)]}")


def _images(path: Path) -> list[tuple[Acquisition, Place]]:
    with _reader(path).opened(path) as file:
        acquisitions = _reader(path).acquisitions(file)
    images: list[tuple[Acquisition, Place]] = []
    for found in acquisitions:
        others = {axis: size for axis, size in found.sizes.items() if axis not in set("TCSZYX")}
        images += [(found, dict(zip(others, at, strict=True))) for at in np.ndindex(*others.values())]
    if not images:
        raise InputError(f"{path} holds no image with rows and columns.")
    return images


def _described(found: Acquisition, place: Place) -> str:
    where = [f"{axis} {index + 1}" for axis, index in place.items() if found.sizes[axis] > 1]
    shape = " × ".join(str(found.sizes[axis]) for axis in "TCZYXS" if found.sizes.get(axis, 1) > 1)
    return ", ".join(filter(None, (found.name, *where, shape)))


class _Planes:
    """Decodes windows with axes TCZYX, plane by plane. No file stays open, and none is shared between threads."""

    def __init__(self, path: Path, found: Acquisition, place: Place) -> None:
        self.path, self._found, self._place = path, found, place

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        samples = self._found.sizes.get("S", 1)
        out = np.empty([part.stop - part.start for part in window], self._found.dtype)
        steps = (range(0, size, step) for size, step in zip(out.shape, (1, samples, 1), strict=False))
        with _reader(self.path).opened(self.path) as file:
            for t, c, z in itertools.product(*steps):
                at = {"T": window[0].start + t, "C": (window[1].start + c) // samples, "Z": window[2].start + z}
                plane = self._found.read(file, {**self._place, **at}, *window[3:])
                out[t, c : c + samples, z] = np.moveaxis(plane.reshape(*out.shape[3:], samples), -1, 0)
        return out
