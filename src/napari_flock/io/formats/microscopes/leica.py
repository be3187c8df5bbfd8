"""Leica's LIF files, which hold all the images of an experiment."""

from functools import partial
from typing import Any

import liffile
import numpy as np

from napari_flock.io.formats.microscopes.acquisitions import Acquisition, Place

opened = liffile.LifFile

_WORDS = {"M": "tile", "A": "rotation", "L": "loop", "λ": "emission", "Λ": "excitation"}
_DESCRIPTION = "Data/Image/ImageDescription"
_AXES_BY_NUMBER = {"1": "X", "2": "Y", "3": "Z", "4": "T"}


def acquisitions(file: Any) -> list[Acquisition]:
    """Describe each image that has rows and columns. Line scans and photon streams have none."""
    return [
        _acquisition(index, image)
        for index, image in enumerate(file.images)
        if not image.is_flim and {"Y", "X"} == set(image.frames.frame_dims) - {"S"}
    ]


def _acquisition(index: int, image: Any) -> Acquisition:
    letters = {axis: _WORDS.get(axis, axis) for axis in image.sizes}
    if "C" not in letters and (spectrum := next((axis for axis in "λΛ" if axis in letters), None)):
        letters[spectrum] = "C"
    steps = {}
    for axis in image.xml_element.iterfind(f"{_DESCRIPTION}/Dimensions/DimensionDescription"):
        count, letter = int(axis.get("NumberOfElements")), _AXES_BY_NUMBER.get(axis.get("DimID"))
        if letter and count > 1 and axis.get("Unit") == ("s" if letter == "T" else "m"):
            steps[letter] = abs(float(axis.get("Length"))) / (count - 1)  # From the first centre to the last.
    channels = image.xml_element.findall(f"{_DESCRIPTION}/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.get("BytesInc")))
    dyes = (channel.findtext("ChannelProperty[Key='DyeName']/Value") or channel.get("LUTName") for channel in channels)
    return Acquisition(
        image.path,
        {letters[axis]: size for axis, size in image.sizes.items()},
        image.dtype,
        partial(_plane, index, {axis: letter for axis, letter in letters.items() if axis not in "YXS"}),
        [dye.removeprefix("Leica/") for dye in dyes],
        {axis: 1e6 * step for axis, step in steps.items() if axis != "T"},
        steps.get("T", 0.0),
    )


def _plane(index: int, letters: dict[str, str], file: Any, place: Place, rows: slice, columns: slice) -> np.ndarray:
    image = file.images[index]
    at = {axis: place[letter] for axis, letter in letters.items()}
    if "S" in image.sizes:  # Rows of colour may be padded, which only the reader of whole images allows for.
        return image.asarray()[tuple(at.values())][rows, columns]
    return image.frame(**at)[rows, columns]
