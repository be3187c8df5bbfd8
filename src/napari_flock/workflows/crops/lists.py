"""What a folder of crops remembers of where they came from."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from napari_flock.errors import InputError
from napari_flock.features.archive import pack, reading, unpack
from napari_flock.io.image.geometry import Geometry

IMAGE_LIST, BATCH_LIST = ".crops", ".crops-of-batch"
MAX_PIXELS = 2**40  # Far beyond any slide or mosaic. It bounds what a damaged list can ask for.

_KINDS = {IMAGE_LIST: "list of crops", BATCH_LIST: "list of a batch's crops"}
_FORMAT = 2
_GEOMETRY = TypeAdapter(list[Geometry], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def is_of_batch(folder: Path) -> bool:
    """Whether a folder was cut from a batch, and not from one image."""
    return (folder / BATCH_LIST).is_file()


def check_cut(folder: Path) -> None:
    """Refuse a folder that has no list."""
    if not any((folder / name).is_file() for name in _KINDS):
        raise InputError(f"{folder} was not cut from an image by napari-flock: it has no {IMAGE_LIST}.")


def save_list(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Write a list of the kind that its file's name says."""
    path.write_bytes(pack(_KINDS[path.name], header | {"format": _FORMAT}, arrays))


def load_list(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return what `save_list` wrote."""
    check_cut(path.parent)
    if not path.is_file():
        source = "a batch, and not one image" if path.name == IMAGE_LIST else "one image, and not a batch"
        raise InputError(f"{path.parent} was cut from {source}.")
    header, arrays = unpack(_KINDS[path.name], path.read_bytes())
    if header.get("format", 1) not in range(_FORMAT + 1):
        raise InputError(f"{path.parent} was cut by a newer napari-flock (format {header['format']}). Update it.")
    return header, arrays


def geometry_text(geometry: Geometry) -> str:
    """Return an image's grid as JSON."""
    return _GEOMETRY.dump_json([geometry]).decode()


@dataclass(frozen=True)
class CropList:
    """The crops of one image.

    Attributes
    ----------
    source, shape, axes, geometry
        The image's name and grid. Lists of format 1 have no axes or geometry.
    names, digests
        Each crop's file, and what it is known by if it is renamed.
    boxes : ndarray of shape (n, n_axes, 2)
        Where its label goes.
    bits, starts
        The packed masks of those that do not fill their box, and the bit at which each crop's starts, or -1.
    """

    source: str
    shape: tuple[int, ...]
    axes: str | None
    geometry: Geometry | None
    names: list[str]
    digests: np.ndarray
    boxes: np.ndarray
    bits: np.ndarray
    starts: np.ndarray

    @classmethod
    def load(cls, folder: Path) -> "CropList":
        """Read a folder's list."""
        header, arrays = load_list(folder / IMAGE_LIST)
        with reading(_KINDS[IMAGE_LIST]):
            shape, names = tuple(map(int, header["shape"])), list(map(str, header["names"]))
            boxes = arrays["boxes"].astype(np.int64).reshape(len(names), len(shape), 2)
            inside = (boxes[..., 0] >= 0) & (boxes[..., 0] < boxes[..., 1]) & (boxes[..., 1] <= shape)
            if not inside.all() or not 0 < math.prod(shape) <= MAX_PIXELS:
                raise ValueError("its crops lie outside their image")
            sizes, bits = np.diff(boxes).prod(axis=1).ravel(), arrays.get("masks", np.empty(0, np.uint8))
            # In format 1, objects have their masks one after the other, and tiles have none.
            starts = arrays.get("starts", sizes.cumsum() - sizes if len(bits) else np.full(len(names), -1))
            if (starts + sizes)[starts >= 0].max(initial=0) > 8 * len(bits):
                raise ValueError("its masks are cut short")
            geometry = _GEOMETRY.validate_json(header["geometry"])[0] if "geometry" in header else None
            digests = arrays["digests"].reshape(len(names))
            return cls(str(header["source"]), shape, header.get("axes"), geometry, names, digests, boxes, bits, starts)

    def window(self, crop: int) -> tuple[slice, ...]:
        """Return a crop's box as slices."""
        return tuple(slice(*ends) for ends in self.boxes[crop].tolist())

    def mask(self, crop: int) -> np.ndarray:
        """Return the pixels of a crop's box that take its label."""
        shape, start = np.diff(self.boxes[crop]).ravel(), self.starts[crop]
        if start < 0:
            return np.ones(shape, bool)
        bits = np.unpackbits(self.bits[start // 8 : (start + shape.prod()) // 8 + 1])
        return bits[start % 8 :][: shape.prod()].view(bool).reshape(shape)
