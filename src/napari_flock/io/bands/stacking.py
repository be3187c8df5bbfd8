"""Joining bands or contrasts from several files as the channels of one image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.grids import mismatch, nearest_pixels, on_grid, picked_pixels, size_text
from napari_flock.io.image.lazy import Stacked, rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.spectra import Band, measures_by_name


def stacked(records: Sequence[ImageRecord], names: Sequence[str] | None = None) -> ImageRecord:
    """Return one record with the channels of all, on the finest of their grids. No pixel is copied.

    ``names`` has one for each record. Without it, channels keep their own names if all have one.
    """
    like = min(records, key=lambda record: _pixel_area(record.geometry))
    parts = [on_grid(record, like) for record in records]
    for record, part in zip(records, parts, strict=True):
        if part is not record:
            on_grid(like, record)  # A mask may reach further than the image, but no band is to be cropped.
        if part.shape != like.shape:
            raise mismatch(part, like, f"it has {size_text(part.shape)} pixels, not {size_text(like.shape)}")

    def joined(field: str, default: object) -> tuple[Any, ...] | None:
        if all(getattr(part, field) is None for part in parts):
            return None
        return tuple(value for part in parts for value in getattr(part, field) or (default,) * part.n_channels)

    if names is None:
        channels = joined("channel_names", None) if all(part.channel_names for part in parts) else None
    else:
        channels = tuple(
            name if part.n_channels == 1 else f"{name} {own}"
            for name, part in zip(names, parts, strict=True)
            for own in part.channel_names or range(1, part.n_channels + 1)
        )
    ndim = len(like.shape) + 1
    record = ImageRecord(
        Stacked([_channels_first(part.data, part.axes) for part in parts], ndim),
        "C" + like.pixel_axes,
        channels,
        nodata=joined("nodata", None),
        value_scale=joined("value_scale", 1.0),
        value_offset=joined("value_offset", 0.0),
        geometry=like.geometry,
        kind=like.kind,
        path=records[0].path,
        levels=tuple(Stacked(arrays, ndim) for arrays in _levels(records, parts, like)),
        notes=tuple(dict.fromkeys(note for record in records for note in record.notes)),
        bands=joined("bands", Band()),
        white=like.white if all(part.white == like.white for part in parts) else None,
        sources=list(dict.fromkeys(path for each in records for path in (each.path, *each.sources) if path)),
    )
    if record.kind == "scene" and channels and any(measures := measures_by_name(channels)):
        pairs = zip(record.each_band, measures, strict=True)
        record = replace(record, bands=tuple(replace(band, measures=band.measures or what) for band, what in pairs))
    for part in parts:
        record = record.masked(part.valid)
    return record


def _pixel_area(geometry: Geometry) -> float:
    if geometry.map is None:
        return math.inf
    a, b, _, d, e, _ = geometry.map.transform
    return float(f"{abs(a * e - b * d):.5g}")


def _channels_first(array: Any, axes: str) -> Any:
    return rearranged(array, sorted(range(len(axes)), key=lambda position: axes[position] != "C"))


def _levels(records: Sequence[ImageRecord], parts: Sequence[ImageRecord], like: ImageRecord) -> list[list[Any]]:
    """For each overview of the finest band, the nearest overview of every band brought to its size."""
    if like.pixel_axes != "YX" or like.geometry.map is None or not all(record.levels for record in records):
        return []
    levels = []
    for level in like.levels:
        shape = [level.shape[like.axes.index(axis)] for axis in "YX"]
        arrays = []
        for record, part in zip(records, parts, strict=True):
            if record.geometry.map is None:
                return []
            under = None if part is record else nearest_pixels(record, like, record.geometry.map, like.geometry.map)
            rows = record.axes.index("Y")
            source = next((each for each in record.levels[::-1] if each.shape[rows] >= shape[0] - 1), record.data)
            picks = {}
            for axis, size, full, own in zip("YX", shape, like.shape, record.shape, strict=True):
                fine = ((np.arange(size) + 0.5) * full / size).astype(int)
                centres = (under[axis][fine] if under else fine) + 0.5
                picks[axis] = (centres * source.shape[record.axes.index(axis)] / own).astype(int)
            arrays.append(_channels_first(picked_pixels(source, record.axes, picks), record.axes))
        levels.append(arrays)
    return levels
