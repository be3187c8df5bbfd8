"""Saying what each axis of an image is."""

from dataclasses import replace
from typing import Any

from napari_flock.errors import InputError
from napari_flock.io.channels import PER_CHANNEL, without_axes
from napari_flock.io.geometry import Geometry
from napari_flock.io.record import ImageRecord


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
