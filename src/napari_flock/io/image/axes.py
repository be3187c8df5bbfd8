"""Saying what each axis of an image is. Every guess about an axis that a file leaves unnamed is made here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_flock.errors import InputError
from napari_flock.io.image.channels import PER_CHANNEL, without_axes
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord

MOST_GUESSED_CHANNELS = 16
"""Multispectral sensors and sets of contrasts have up to this many; most stacks of slices have more."""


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


def with_axes(record: ImageRecord, axes: str) -> ImageRecord:
    """Return the record with a letter of TCZYX for each axis, in place of those that its file gave."""
    record = without_axes(record, "" if len(axes) == len(record.axes) else "C")
    if len(axes) != len(record.axes) or len(set(axes) & set("TCZYX")) != len(axes) or not {"Y", "X"} <= set(axes):
        raise InputError(
            f"Axes {axes} do not fit {record.path}, which was read as {record.axes} of shape {record.data.shape}: "
            "give each axis its own letter of TCZYX, Y and X among them."
        )
    changed: dict[str, Any] = {}
    if axes.find("C") != record.axes.find("C"):
        count = record.data.shape[axes.index("C")] if "C" in axes else 1
        for name in PER_CHANNEL:
            old = getattr(record, name)
            changed[name] = old[:1] * count if old and len(set(old)) == 1 and name != "channel_names" else None
        changed["valid"] = None
    if [axis in "ZYX" and axis for axis in axes] != [axis in "ZYX" and axis for axis in record.axes]:
        if record.geometry.scanner is not None or (record.geometry.map is not None and not axes.endswith("YX")):
            raise InputError(
                f"{record.path} says where its spatial axes are; only the others of {record.axes} can change."
            )
        sizes = dict(
            zip(
                (at for at, axis in enumerate(record.axes) if axis in "ZYX"),
                record.geometry.spacing or (),
                strict=False,
            )
        )
        spatial = [position for position, axis in enumerate(axes) if axis in "ZYX"]
        known = set(spatial) <= set(sizes)
        changed["geometry"] = (
            replace(record.geometry, spacing=tuple(sizes[position] for position in spatial), origin=None)
            if known
            else Geometry(map=record.geometry.map)
        )
    return replace(record, axes=axes, **changed)
