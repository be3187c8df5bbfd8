"""Saying what each axis of a file, array or layer is. Every guess about an axis that is left unnamed is made here."""

from collections.abc import Sequence

import numpy as np

from napari_flock.errors import InputError

MOST_GUESSED_CHANNELS = 16
"""Multispectral sensors and sets of contrasts have up to this many; most stacks of slices have more."""

_NAMES = {
    "channel": {"c", "ch", "channel", "channels", "band", "bands", "wavelength", "rgb"},
    "time": {"t", "time", "frame", "frames", "date"},
    "space": {"x", "y", "z", "depth", "plane", "slice", "row", "col", "column", "lat", "lon", "latitude", "longitude"},
}


def named_axes(source: object, stored: str, shape: Sequence[int]) -> str:
    """Give a letter of TCZYX to each axis of a file. ``stored`` has tifffile's letters, such as Q for "unknown".

    A short axis with no name is taken for channels, since that mixes no values; a long one for Z, then time.
    """
    if stored.endswith("QYX") and not {"C", "S"} & set(stored):
        rows, columns, last = shape[-3:]
        if last <= MOST_GUESSED_CHANNELS < min(rows, columns) or (stored == "QYX" and rows == columns > 2 * last > 32):
            stored = stored[:-3] + "YXC"  # An array saved with its channels last: a few, or a square tile's bands.
    letters = ["C" if axis in "SE" else axis for axis in stored]
    unnamed = [position for position, axis in enumerate(letters) if axis not in "TCZYX"]
    if unnamed and "C" not in letters:
        shortest = min(reversed(unnamed), key=shape.__getitem__)
        if shape[shortest] <= MOST_GUESSED_CHANNELS or len(unnamed) > 2:
            letters[shortest] = "C"
            unnamed.remove(shortest)
    for position, axis in zip(reversed(unnamed), [axis for axis in "ZT" if axis not in letters], strict=False):
        letters[position] = axis
    if len(set(letters) & set("TCZYX")) < len(letters):
        raise InputError(
            f"{source} has axes {stored} of shape {tuple(shape)}, which are more than time, channel, Z, Y and X. "
            "Save the part that you need as a file of its own."
        )
    return "".join(letters)


def volumes_are_channels(count: int) -> bool:
    """Whether volumes of one grid, of which the file says nothing more, are contrasts rather than time points."""
    return count <= MOST_GUESSED_CHANNELS


def evident_channel_axis(shape: tuple[int, ...], dtype: np.dtype, time_axis: int | None) -> int | None:
    """Return the channel axis of a bare array, if it has one. A script cannot be asked, so doubt is an error."""
    if len(shape) >= 3 and shape[-1] == 3 and dtype == np.uint8:
        return -1
    if len(shape) == 3 and time_axis is None and 0 < min(shape[0], shape[-1]) <= MOST_GUESSED_CHANNELS:
        axis = -1 if shape[-1] <= shape[0] else 0
        raise InputError(
            f"An array of shape {shape} could be a volume or an image with {shape[axis]} channels. "
            f"Pass channel_axis={axis} for channels, or channel_axis=None for a volume."
        )
    return None


def role_of_name(name: object) -> str | None:
    """Return the role that an axis's name stands for, if any."""
    return next((role for role, names in _NAMES.items() if str(name).lower() in names), None)


def guess_roles(shape: Sequence[int], known: Sequence[str | None], *, is_one_channel: bool = False) -> tuple[str, ...]:
    """Fill the gaps in ``known`` from the shape.

    A short last axis is the channel, or else the shortest of the short axes before the picture's two.
    ``is_one_channel`` says that the layer is itself a channel, so that a short axis is rather depth.
    Of the others, the last three are space and a fourth is time.
    """
    roles = list(known)
    if "channel" not in roles and len(shape) > 2 and not (is_one_channel and len(shape) < 5):
        short = [axis for axis, size in enumerate(shape) if roles[axis] is None and 1 < size <= MOST_GUESSED_CHANNELS]
        leading = [axis for axis in short if axis < len(shape) - 2]
        if len(shape) - 1 in short and shape[-1] < shape[-2]:
            roles[-1] = "channel"
        elif len(shape) == 5 and roles[1:3] == [None, None]:
            # OME's order, TCZYX, unless the lengths speak for ImageJ's, TZCYX.
            is_imagej = shape[2] < shape[1] and (shape[1] > MOST_GUESSED_CHANNELS or 1 < shape[2] <= 4 < shape[1])
            roles[2 if is_imagej else 1] = "channel"
        elif leading:
            roles[min(leading, key=lambda axis: shape[axis])] = "channel"
    for axis in reversed(range(len(shape))):
        if roles[axis] is None:
            roles[axis] = "space" if roles.count("space") < 3 else "time"
    return tuple(str(role) for role in roles)
