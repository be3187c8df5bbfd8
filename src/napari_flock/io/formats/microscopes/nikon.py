"""Nikon's ND2 files."""

from typing import Any

import nd2
import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.formats.microscopes.acquisitions import Acquisition, Place

opened = nd2.ND2File

_WORDS = {"P": "position", "U": "loop"}


def acquisitions(file: Any) -> list[Acquisition]:
    """Describe the one array of an ND2 file."""
    channels = file.metadata.channels or []
    volume = channels[0].volume if channels else None
    known = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True) if volume else ()
    periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    if not file.is_legacy and file.attributes.sequenceCount < (planned := len(file.loop_indices)):
        raise InputError(  # The library would fill the others with zeros.
            f"{file.path} has {file.attributes.sequenceCount} of its {planned} frames, as when an acquisition is "
            "stopped. Save the complete part as a file of its own."
        )
    return [
        Acquisition(
            "",
            {_WORDS.get(axis, axis): size for axis, size in file.sizes.items()},
            file.dtype,
            _plane,
            [channel.channel.name for channel in channels],
            {axis: size for axis, size, calibrated in known if calibrated},
            periods[0] / 1000 if periods else 0.0,
        )
    ]


def _plane(file: Any, place: Place, rows: slice, columns: slice) -> np.ndarray:
    index = 0
    for axis, size in file.sizes.items():
        if axis not in "CYXS":  # A frame holds every channel.
            index = index * size + place[_WORDS.get(axis, axis)]
    frame = file.read_frame(index).reshape([file.sizes.get(axis, 1) for axis in "CYXS"])
    # Raw colour is stored as blue, green, red. The copy outlives the file's memory map.
    return np.array(frame[place["C"], rows, columns, :: 1 if file.is_legacy else -1])
