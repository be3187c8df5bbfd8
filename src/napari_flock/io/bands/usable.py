"""Leaving out the bands of an image that would spoil its classes, and saying so."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_flock.io import filenames
from napari_flock.io.bands.quality import layer_named
from napari_flock.io.image.channels import has_photo_alpha, numbered, opaque, picked
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.sampled import has_data, sampled_parts
from napari_flock.io.image.spectra import LAND

LEFT_OUT = "Left out"
"""How each note on bands that are left out begins."""

_NEARLY_EMPTY = 0.05  # Of the pixels that the fullest band has. To keep such a band would discard the scene.
_MOST_NAMED = 12  # Keeps a note to a line or two.


def is_extra(measures: Sequence[str | None]) -> list[bool]:
    """Return which band files of a whole product are used only when asked for.

    Heat follows the weather, cirrus shows no ground, and the panchromatic band repeats others in four times the pixels.
    """
    is_whole = set(measures) >= LAND
    return [is_whole and (name or "").startswith(("thermal", "cirrus", "pan")) for name in measures]


def without_quality(record: ImageRecord) -> ImageRecord:
    """Return a scene without the cloud layers that were stacked with its bands, and a photo without its alpha."""
    if record.path and filenames.suffix(record.path) in filenames.PHOTO and has_photo_alpha(record):
        last = record.n_channels - 1
        return without(record.masked(opaque(picked(record, [last]))), [last], None)
    names = record.channel_names if record.kind == "scene" else None
    return without(record, [at for at, name in enumerate(names or ()) if layer_named(name)], None)


def without_unusable(record: ImageRecord) -> ImageRecord:
    """Return the image without the bands that are empty or that its file marks as bad."""
    record = without(record, [at for at, band in enumerate(record.each_band) if band.flaw], "bad")
    return without(record, _empty_bands(record), "empty")


def without(record: ImageRecord, unwanted: Sequence[int], flaw: str | None) -> ImageRecord:
    """Return the record without some channels, which its notes then name. If none would be left, all stay."""
    if len(unwanted) in (0, record.n_channels):
        return record
    record = numbered(record)
    names, bands = record.channel_names or (), record.each_band
    gone = tuple((names[at], replace(bands[at], flaw=flaw)) for at in unwanted)
    kept = picked(record, [at for at in range(record.n_channels) if at not in unwanted])
    note = left_out_note([name for name, _ in gone], flaw)
    return replace(kept, left_out=(*record.left_out, *gone), reopen=record.reopen, notes=(*record.notes, note))


def left_out_note(names: Sequence[str], flaw: str | None) -> str:
    """Return the sentence that names bands which were left out."""
    if flaw is None:
        return f"{LEFT_OUT} unless named among the channels (--channels): {listed(names)}."
    return f"{LEFT_OUT} as {flaw}: band{'s' * (len(names) > 1)} {listed(names)}."


def listed(names: Sequence[str]) -> str:
    """Return names as a list in words, with a long one of numbers as ranges."""
    if len(names) <= _MOST_NAMED or not all(name.isdecimal() for name in names):
        return ", ".join(names)
    runs = [list(run) for _, run in itertools.groupby(enumerate(names), lambda pair: int(pair[1]) - pair[0])]
    return ", ".join(run[0][1] + (f"-{run[-1][1]}" if run[1:] else "") for run in runs)


def _empty_bands(record: ImageRecord) -> list[int]:
    count, bands = record.n_channels, record.each_band
    # No sensor measures exactly 0 over a whole scene. A stain may be absent, and a picture may lack a colour.
    zero_is_empty = record.kind == "scene" and count > 2 and not bands[0].is_colour
    if count == 1 or bands[0].is_colour or not (zero_is_empty or record.nodata or record.data.dtype.kind == "f"):
        return []
    filled, lit = np.zeros(count), np.zeros(count, bool)
    for part in sampled_parts(record):
        known = np.array([has_data(*each) for each in zip(part, record.nodata or (None,) * count, strict=True)])
        filled += known.sum(axis=1)
        lit |= (known & (part != 0)).any(axis=1)
        empty = (filled < _NEARLY_EMPTY * filled.max()) | (zero_is_empty & lit.any() & ~lit)
        if lit.any() and not empty.any():
            return []
    return np.flatnonzero(empty).tolist()
