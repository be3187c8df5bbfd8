"""Choosing among an image's channels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.lazy import BLOCK, Derived, Resampled, rearranged
from napari_flock.io.record import ImageRecord, Window

PER_CHANNEL = ("channel_names", "nodata", "value_scale", "value_offset")
"""The fields of a record that hold a value for each channel."""

_TRUE_COLOUR = (("b04", "b03", "b02"), ("b4", "b3", "b2"), ("red", "green", "blue"))


def true_colour(names: Sequence[str] | None) -> list[int] | None:
    """Return the positions of red, green and blue, if the names show them as Sentinel-2's or Landsat 8's do."""
    known = [name.casefold() for name in names or ()]
    return next(([known.index(name) for name in trio] for trio in _TRUE_COLOUR if set(trio) <= set(known)), None)


def picked(record: ImageRecord, indices: Sequence[int]) -> ImageRecord:
    """Return the record with only these channels, in this order."""
    if list(indices) == list(range(record.n_channels)):
        return record
    picks = {record.axes.index("C"): np.array(indices)}
    fields: dict[str, Any] = {
        name: tuple(values[index] for index in indices) for name in PER_CHANNEL if (values := getattr(record, name))
    }
    levels = tuple(Resampled(level, picks) for level in record.levels)
    return replace(record, data=Resampled(record.data, picks), levels=levels, **fields)


def channel_indices(names: Sequence[str] | None, count: int, wanted: Sequence[str | int], source: object) -> list[int]:
    """Return the positions of channels that are given by name, in any letter case, or by number from 1."""
    known = {str(number): number - 1 for number in range(1, count + 1)}
    known |= {name.casefold(): index for index, name in enumerate(names or ())}
    keys = [str(channel).strip().casefold() for channel in wanted]
    if missing := [str(channel) for channel, key in zip(wanted, keys, strict=True) if key not in known]:
        held = ", ".join(names) if names else f"numbered 1 to {count}"
        raise InputError(f"{source} has no channel {', '.join(missing)}; its channels are {held}.")
    if len({known[key] for key in keys}) < len(keys):
        raise InputError(f"A channel is named twice in {', '.join(map(str, wanted))}.")
    return [known[key] for key in keys]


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
    alpha = picked(record, [record.n_channels - 1])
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
    colours = picked(record, range(record.n_channels - 1))
    return colours.masked(Derived(record.shape, partial(_shows, alpha)))


def _shows(alpha: ImageRecord, window: Window) -> np.ndarray:
    return alpha.read(window)[0][0] != 0


def as_stored(record: ImageRecord) -> ImageRecord:
    """Return the image as a model of format 1 knows it: every band, by its number, without a product's scale."""
    return record
