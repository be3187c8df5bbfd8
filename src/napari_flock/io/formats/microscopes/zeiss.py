"""Zeiss's CZI files. Each scene is an image, with its tiles put together."""

from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from napari_flock.errors import InputError
from napari_flock.io.formats.microscopes.acquisitions import Acquisition, Place

_WORDS = {"R": "rotation", "I": "illumination", "H": "phase", "V": "view", "B": "block"}
_DTYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_TILE = 2048  # About a camera's frame, which is what a file's own tiles are.


def opened(path: Path) -> Any:
    """Return a context that gives the open file."""
    return czi.open_czi(str(path.absolute()))


def acquisitions(file: Any) -> list[Acquisition]:
    """Describe each scene."""
    kinds = set(file.pixel_types.values())
    if len({kind.startswith("Bgr") for kind in kinds}) > 1:
        raise InputError("The CZI file has both colour and grey channels. Export those of one kind.")
    sizes = {_WORDS.get(axis, axis): stop - start for axis, (start, stop) in file.total_bounding_box.items()}
    sizes["S"] = 3 if min(kinds).startswith("Bgr") else 1
    root = ElementTree.fromstring(file.raw_metadata)
    dimensions = "Metadata/Information/Image/Dimensions"
    names = [channel.get("Name", "") for channel in root.iterfind(f"{dimensions}/Channels/Channel")]
    scene_names = {scene.get("Index"): scene.get("Name") for scene in root.iterfind(f"{dimensions}/S/Scenes/Scene")}
    distances = root.iterfind("Metadata/Scaling/Items/Distance")
    microns = {distance.get("Id", ""): 1e6 * float(distance.findtext("Value") or 0) for distance in distances}
    seconds = float(root.findtext(f"{dimensions}/T/Positions/Interval/Increment") or 0)
    scenes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
    return [
        Acquisition(
            scene_names.get(str(scene)) or ("" if scene is None else f"scene {scene + 1}"),
            sizes | {"Y": box.h, "X": box.w},
            np.result_type(*(_DTYPES[kind] for kind in kinds)),
            partial(_plane, scene, box.y, box.x),
            names,
            microns,
            seconds,
            _TILE,
        )
        for scene, box in sorted(scenes.items())
    ]


def _plane(scene: int | None, top: int, left: int, file: Any, place: Place, rows: slice, columns: slice) -> np.ndarray:
    plane = {axis: place.get(_WORDS.get(axis, axis), 0) for axis in (*"TCZ", *_WORDS)}
    box = (left + columns.start, top + rows.start, columns.stop - columns.start, rows.stop - rows.start)
    return file.read(roi=box, plane=plane, scene=scene)[..., ::-1]  # Colour is stored as blue, green, red.
