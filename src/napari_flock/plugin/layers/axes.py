"""Telling which axes of a layer are space, channel and time."""

from collections.abc import Sequence

from napari_flock.errors import InputError

ROLES = ("space", "channel", "time")

_MOST_CHANNELS_GUESSED = 16
_NAMES = {
    "channel": {"c", "ch", "channel", "channels", "band", "bands", "wavelength", "rgb"},
    "time": {"t", "time", "frame", "frames", "date"},
    "space": {"x", "y", "z", "depth", "plane", "slice", "row", "col", "column", "lat", "lon", "latitude", "longitude"},
}


def role_of_name(name: object) -> str | None:
    """Return the role that an axis's name stands for, if any."""
    return next((role for role, names in _NAMES.items() if str(name).lower() in names), None)


def roles_of(axes: str) -> tuple[str, ...]:
    """Return the role of each letter of a record's axes."""
    return tuple({"C": "channel", "T": "time"}.get(letter, "space") for letter in axes)


def letters_of(roles: Sequence[str]) -> str:
    """Return a record's axes for ``roles``."""
    for role in ("channel", "time"):
        if roles.count(role) > 1:
            raise InputError(f"Under Axes, {roles.count(role)} axes are set to {role}; at most one can be.")
    n_spatial = roles.count("space")
    if not 1 <= n_spatial <= 3:
        raise InputError(f"Under Axes, {n_spatial} axes are set to space; an image has one to three.")
    spatial = iter("ZYX"[-n_spatial:])
    return "".join(next(spatial) if role == "space" else role[0].upper() for role in roles)


def guess_roles(shape: Sequence[int], known: Sequence[str | None], *, is_one_channel: bool = False) -> tuple[str, ...]:
    """Fill the gaps in ``known`` from the shape.

    A short last axis is the channel, or else the shortest of the short axes before the picture's two.
    ``is_one_channel`` says that the layer is itself a channel, so that a short axis is rather depth.
    Of the others, the last three are space and a fourth is time.
    """
    roles = list(known)
    if "channel" not in roles and len(shape) > 2 and not (is_one_channel and len(shape) < 5):
        short = [axis for axis, size in enumerate(shape) if roles[axis] is None and 1 < size <= _MOST_CHANNELS_GUESSED]
        leading = [axis for axis in short if axis < len(shape) - 2]
        if len(shape) - 1 in short and shape[-1] < shape[-2]:
            roles[-1] = "channel"
        elif len(shape) == 5 and roles[1:3] == [None, None]:
            # OME's order, TCZYX, unless the lengths speak for ImageJ's, TZCYX.
            is_imagej = shape[2] < shape[1] and (shape[1] > _MOST_CHANNELS_GUESSED or 1 < shape[2] <= 4 < shape[1])
            roles[2 if is_imagej else 1] = "channel"
        elif leading:
            roles[min(leading, key=lambda axis: shape[axis])] = "channel"
    for axis in reversed(range(len(shape))):
        if roles[axis] is None:
            roles[axis] = "space" if roles.count("space") < 3 else "time"
    return tuple(str(role) for role in roles)
