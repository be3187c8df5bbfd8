"""Choosing among an image's channels, and changing which axis holds them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.grids import on_grid
from napari_flock.io.image.lazy import BLOCK, Derived, Resampled, Window, rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.spectra import Band, measures_by_name, plain_name, positions

PER_CHANNEL = ("channel_names", "nodata", "value_scale", "value_offset", "bands")
"""The fields of a record that hold a value for each channel."""
NUMBERS = re.compile(r"\s*\d+(?:\s*[-–]\s*\d+)?\s*")
"""Matches a channel's number, or a range of them."""


def true_colour(names: Sequence[str] | None, bands: Sequence[Band] | None = None) -> list[int] | None:
    """Return the positions of red, green and blue, if the image is known to have them.

    Bands of an unknown sensor are taken to be numbered as Sentinel-2's and Landsat 8's are.
    """
    measures = [band.measures for band in bands or ()]
    found = positions(measures if any(measures) else measures_by_name(names or (), "OLI"))
    return [found[name] for name in ("red", "green", "blue")] if {"red", "green", "blue"} <= set(found) else None


def numbered(record: ImageRecord) -> ImageRecord:
    """Return the record with its channels' numbers as their names, if they have none."""
    names = record.channel_names or tuple(str(number) for number in range(1, record.n_channels + 1))
    return replace(record, channel_names=names)


def picked(record: ImageRecord, indices: Sequence[int]) -> ImageRecord:
    """Return the record with only these channels, in this order."""
    if list(indices) == list(range(record.n_channels)):
        return record
    picks = {record.axes.index("C"): np.array(indices)}
    fields: dict[str, Any] = {
        name: tuple(values[index] for index in indices) for name in PER_CHANNEL if (values := getattr(record, name))
    }
    if len(indices) < record.n_channels:
        fields |= {"left_out": (), "reopen": None}  # Somebody has chosen now.
        if record.nodata and any(band.is_colour for at, band in enumerate(record.each_band) if at not in indices):
            # Only all the colours together tell a missing pixel from a dark one.
            record = record.masked(counted(record))
            stored = stored_terms(record)
            fields["bands"] = tuple(replace(record.each_band[at], as_stored=stored[at]) for at in indices)
            fields["nodata"] = None
    levels = tuple(Resampled(level, picks) for level in record.levels)
    return replace(record, data=Resampled(record.data, picks), levels=levels, **fields)


def counted(record: ImageRecord) -> Derived:
    """Return where the pixels have data by their own values, whatever masks the record has."""
    return Derived(record.shape, partial(_has_data, replace(record, valid=None)))


def _has_data(record: ImageRecord, window: Window) -> np.ndarray:
    values, valid = record.read(window)
    return np.ones(values.shape[1:], bool) if valid is None else valid


def channel_indices(
    names: Sequence[str] | None,
    count: int,
    wanted: Sequence[str | int],
    source: object,
    bands: Sequence[Band] | None = None,
) -> list[int]:
    """Return the positions of channels that are given by name, by what they measure, or by number from 1.

    Two of those with a dash between them, such as ``1-6`` or ``B2-B5``, stand for all from one to the other.
    """
    meanings = positions([band.measures for band in bands or ()]) | positions(
        [plain_name(name) for name in names or ()]
    )
    known = {str(number): number - 1 for number in range(1, count + 1)} | meanings
    known |= {name.casefold(): index for index, name in enumerate(names or ())}

    def position(text: str) -> int | None:
        key = text.strip().casefold()
        return known.get(key, None if NUMBERS.fullmatch(key) else known.get(plain_name(key)))

    def span(text: str) -> Sequence[int]:
        if (index := position(text)) is not None:
            return [index]
        for dash in re.finditer("[-–]", text):
            first, last = position(text[: dash.start()]), position(text[dash.end() :])
            if first is not None and last is not None:
                return range(first, last + 1) if first <= last else range(first, last - 1, -1)
        return []

    spans = [span(str(channel)) for channel in wanted]
    if missing := [str(channel) for channel, found in zip(wanted, spans, strict=True) if not found]:
        held = with_meanings(names, [band.measures for band in bands or ()]) if names else f"numbered 1 to {count}"
        raise InputError(f"{source} has no channel {', '.join(missing)}; its channels are {held}.")
    indices = [index for found in spans for index in found]
    if len(set(indices)) < len(indices):
        raise InputError(f"A channel is named twice in {', '.join(map(str, wanted))}.")
    return indices


def with_meanings(names: Sequence[str], measures: Sequence[str | None] | None) -> str:
    """Return names as a list in words, such as ``B3 = red, B4 = nir``."""
    pairs = zip(names, measures or (None,) * len(names), strict=True)
    return ", ".join(f"{name} = {what}" if what and what != plain_name(name) else name for name, what in pairs)


def without_axes(record: ImageRecord, letters: str) -> ImageRecord:
    """Return the record without those of the axes ``letters`` that have one entry."""
    keep = [
        position for position, axis in enumerate(record.axes) if axis not in letters or record.data.shape[position] > 1
    ]
    return replace(
        record,
        data=rearranged(record.data, keep),
        axes="".join(record.axes[position] for position in keep),
        levels=tuple(rearranged(level, keep) for level in record.levels),
    )


def without_alpha(record: ImageRecord) -> ImageRecord:
    """Turn a last channel that the file calls alpha into the valid mask, unless it holds measurements.

    GDAL and others tag any fourth 8-bit band as alpha, near infrared included. Real alpha is clear or opaque
    nearly everywhere.
    """
    if record.n_channels < 2:
        return record
    alpha = picked(replace(record, nodata=None), [record.n_channels - 1])
    probes = []
    for share in (0.1, 0.3, 0.5, 0.7, 0.9):
        starts = [int(size * share) for size in record.shape]
        window = tuple(
            slice(max(0, start - BLOCK // 2), start + BLOCK // 2) if axis in "YX" else slice(start, start + 1)
            for start, axis in zip(starts, record.pixel_axes, strict=True)
        )
        probes.append(alpha.read(window)[0].ravel())
    seen = np.concatenate(probes)
    seen = seen[seen != 0]
    if seen.size and np.mean(seen == seen.max()) < 0.5:
        return record
    colours = picked(replace(record, nodata=None), range(record.n_channels - 1))
    colours = replace(colours, nodata=record.nodata and record.nodata[:-1])
    return colours.masked(opaque(alpha))


def has_photo_alpha(photo: ImageRecord) -> bool:
    """Whether the last channel of a PNG or the like is alpha whatever its values: in 8 bits, as any viewer takes it."""
    return photo.axes == "YXC" and photo.n_channels in (2, 4) and photo.data.dtype == np.uint8


def opaque(alpha: ImageRecord) -> Derived:
    """Return where an alpha channel lets a pixel show at all."""
    return Derived(alpha.shape, partial(_shows, alpha))


def _shows(alpha: ImageRecord, window: Window) -> np.ndarray:
    return alpha.read(window)[0][0] != 0


def stored_terms(record: ImageRecord) -> list[tuple[float, float, float | None]]:
    """Return each channel's scale, offset and nodata as the tags of its file give them."""
    count = record.n_channels
    own = record.value_scale or (1.0,) * count, record.value_offset or (0.0,) * count, record.nodata or (None,) * count
    return [band.as_stored or terms for band, terms in zip(record.each_band, zip(*own, strict=True), strict=True)]


def with_bands_back(record: ImageRecord, **choice: Any) -> ImageRecord:
    """Return the image read again with every band, or with the ``channels`` given, and with the masks that it has."""
    if record.reopen is None:
        return record
    whole = replace(record.reopen(**choice), sources=record.sources)
    if whole.shape == record.shape:
        return replace(whole, geometry=record.geometry).masked(record.valid)
    if record.valid is None:
        return whole
    mask = ImageRecord(Derived(record.shape, record.valid.__getitem__), record.pixel_axes, geometry=record.geometry)
    return whole.masked(on_grid(mask, whole).data)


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
