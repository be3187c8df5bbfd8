"""The channels that a model expects, and matching an image's to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.bands.usable import listed, without_unusable
from napari_flock.io.image.channels import numbered, picked, with_bands_back, with_meanings
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.sampled import has_data, sampled_parts
from napari_flock.io.image.spectra import LAND, STORED, is_band_number, positions

_ABOVE_ANY_REFLECTANCE = 3.0  # Snow and cloud reach little over 1, and stored counts are in the tens or more.


@dataclass(frozen=True)
class Channels:
    """How many channels there are, and what is known of them.

    Attributes
    ----------
    count : int
    names, measures, units : tuple, optional
        Each one's name, its part of the spectrum, and what its values are.
    left_out : tuple of str
        The names of the source's other bands, which were empty or bad.
    """

    count: int
    names: tuple[str, ...] | None
    measures: tuple[str | None, ...] | None = None
    units: tuple[str | None, ...] | None = None
    left_out: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: ImageRecord) -> "Channels":
        """Return an image's channels."""
        measures, units = tuple(band.measures for band in record.each_band), _units(record)
        return cls(
            record.n_channels,
            tuple(record.channel_names) if record.channel_names else None,
            measures if any(measures) else None,
            units if any(units) else None,
            tuple(name for name, band in record.left_out if band.flaw),
        )

    def only(self, kept: Sequence[int]) -> "Channels":
        """Return some of the channels; the others are then left out."""
        if len(kept) == self.count:
            return self
        names = self._names
        measures, units = (values and tuple(values[at] for at in kept) for values in (self.measures, self.units))
        left_out = (*self.left_out, *(name for at, name in enumerate(names) if at not in kept))
        return Channels(len(kept), tuple(names[at] for at in kept), measures, units, left_out)

    def shared_with(self, theirs: "Channels") -> list[int]:
        """Return the channels on which to fit, when an image joins that has bad bands or is of another satellite.

        An image that would cost most of the channels, or that is of another kind, costs none: it is refused later.
        """
        kept = [at for at, place in enumerate(self._places(theirs)) if place is not None]
        is_whole_scene = all(all(side._measures) and set(side._measures) >= LAND for side in (self, theirs))
        lost = {name.casefold() for at, name in enumerate(self._names) if at not in kept}
        has_flaws = lost <= set(map(str.casefold, theirs.left_out)) and 2 * len(kept) > self.count
        may_narrow = (is_whole_scene or has_flaws) and self.only(kept)._other_units(theirs) is None
        return kept if may_narrow else list(range(self.count))

    def order_in(self, theirs: "Channels", path: Path | None) -> list[int]:
        """Return where each of these channels is among an image's, or refuse the image if it lacks one.

        Bands pair by what they measure. Other channels pair by name, without regard to case, if the image has just
        the same names, and by position if either side has no names.
        """
        places, image = self._places(theirs), path.name if path else "the image"
        if None in places:
            raise InputError(f"The model needs {self}, but {image} has {theirs}.{self._advice(theirs, places)}")
        if units := self._other_units(theirs):
            raise InputError(
                f"The model was fitted on {units[0]}, but {image} holds {units[1]}, so its classes would be wrong. "
                "Use products of one level, each with its metadata file (MTD or MTL) or with a scale in its tags."
            )
        return [place for place in places if place is not None]

    def matched(self, record: ImageRecord) -> ImageRecord:
        """Return the image with these channels, in this order."""
        if self.units or self.measures or self.left_out:  # Else it may be of format 1, which knew no empty bands.
            record = without_unusable(record)
        needed = [name for name, band in record.left_out if not band.flaw and self._needs(name, band.measures)]
        if needed and record.channel_names:
            record = without_unusable(with_bands_back(record, channels=[*record.channel_names, *needed]))
        order = self.order_in(Channels.of(record), record.path)
        if len(order) == record.n_channels:
            return picked(record, order)
        return picked(numbered(record), order)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.names or tuple(str(number) for number in range(1, self.count + 1))

    @property
    def _measures(self) -> tuple[str | None, ...]:
        return self.measures or (None,) * self.count

    def _needs(self, name: str, measures: str | None) -> bool:
        return measures in self._measures if measures else name.casefold() in map(str.casefold, self._names)

    def _places(self, theirs: "Channels") -> list[int | None]:
        """Return where each of these channels is among the others, or None."""
        own, other = ([name.strip().casefold() for name in side._names] for side in (self, theirs))
        whole = [sorted([*names, *map(str.casefold, side.left_out)]) for names, side in ((own, self), (other, theirs))]
        in_order = self.count == theirs.count and (self.count == 1 or not (self.names and theirs.names))
        in_order = in_order and not theirs.left_out
        # A band may be picked from among others only if nothing else could bear its name.
        by_name = whole[0] == whole[1] or Counter(own) == Counter(other)
        unused: dict[str, list[int]] = {}
        for at, name in enumerate(other):
            unused.setdefault(name, []).append(at)
        alone, by_measure = positions(self._measures), positions(theirs._measures)

        places: list[int | None] = []
        for at, (name, what) in enumerate(zip(own, self._measures, strict=True)):
            place = at if in_order else unused[name].pop(0) if by_name and unused.get(name) else None
            found = what if place is None else theirs._measures[place]
            # A number that only one side can read may be any band on the other.
            if found != what and ((what and found) or (not in_order and is_band_number(name))):
                place = None
            if place is None and what is not None and alone.get(what) == at:
                place = by_measure.get(what)
            places.append(place)
        counts = Counter(places)
        return [
            place if place is None or counts[place] == 1 or theirs._measures[place] == what else None
            for place, what in zip(places, self._measures, strict=True)
        ]

    def _other_units(self, theirs: "Channels") -> tuple[str, str] | None:
        """Return the first two units that do not agree. Plain "reflectance" agrees with that of any level."""
        for own, place in zip(self.units or (), self._places(theirs), strict=False):
            other = theirs.units[place] if theirs.units and place is not None else None
            if own and other and not (own.endswith(other) or other.endswith(own)):
                return own, other
        return None

    def _advice(self, theirs: "Channels", places: list[int | None]) -> str:
        lacking = [name for name, place in zip(self._names, places, strict=True) if place is None]
        if flawed := [name for name in lacking if name in theirs.left_out]:
            return f" Empty or bad there: {listed(flawed)}. Fit on both images together, or leave those channels out."
        shared = [what for what, place in zip(self._measures, places, strict=True) if what and place is not None]
        if shared:
            return f" Both have {','.join(shared)}: fit on those channels (--channels)."
        if bool(self.measures) != bool(theirs.measures) and all(map(is_band_number, (*lacking, *theirs._names))):
            return " A band's number depends on the sensor: keep the product's file names, or name bands red, nir…"
        return ""

    def __str__(self) -> str:
        counted = f"{self.count} channel{'s' * (self.count != 1)}"
        if self.names and not self.measures:
            return f"{counted} ({listed(self.names)})"
        return f"{counted} ({with_meanings(self._names, self.measures)})" if self.measures else counted


def _units(record: ImageRecord) -> tuple[str | None, ...]:
    """Return each channel's unit: its product's, else `STORED` or plain reflectance where its values show which."""
    bands, scales = record.each_band, record.value_scale or (1,) * record.n_channels
    unit: str | None = STORED
    if record.data.dtype.kind == "f":
        optical = [at for at, band in enumerate(bands) if not band.is_thermal]
        level = _level(record, optical) if record.kind == "scene" else 0
        unit = STORED if level > _ABOVE_ANY_REFLECTANCE else None
        if 0 < level <= _ABOVE_ANY_REFLECTANCE and all(bands[at].measures for at in optical):
            unit = "reflectance"
    return tuple(
        band.unit or (unit if scale == 1 and not band.is_thermal else None)
        for band, scale in zip(bands, scales, strict=True)
    )


def _level(record: ImageRecord, channels: list[int]) -> float:
    """Return a typical value of these channels, or 0 if none is found."""
    for part in sampled_parts(record) if channels else ():
        values = np.hstack(
            [part[at, has_data(part[at], record.nodata[at] if record.nodata else None)] for at in channels]
        )
        if values.any():
            return float(np.median(values[values != 0]))
    return 0.0
