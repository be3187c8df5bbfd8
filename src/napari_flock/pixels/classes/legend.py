"""The names and colours of classes."""

import colorsys
import re
from dataclasses import dataclass

from napari_flock.errors import InputError

# Hues that most colour-blind people tell apart come first (after Okabe and Ito).
_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9"),
    *("#d55e00", "#8e6bd6", "#a3d977", "#8c5a3c", "#b8b8b8", "#e8415f"),
)
_LONGEST_NAME = 200  # Far more than a table's cell shows; it bounds what a model's file can hold.


@dataclass(frozen=True)
class LegendEntry:
    """One class's colour as ``#rrggbb``, and its name if a person gave one."""

    color: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.color, str) and re.fullmatch("#[0-9a-fA-F]{6}", self.color)):
            raise InputError(f"The colour {self.color!r} is not of the form #rrggbb.")
        if self.name is not None and not (
            isinstance(self.name, str) and self.name.strip() and len(self.name) <= _LONGEST_NAME
        ):
            raise InputError(f"A class name must be text of 1 to {_LONGEST_NAME} characters, not {self.name!r:.60}.")


def default_name(number: int) -> str:
    """Return the name of a class that has been given none."""
    return f"Class {number}"


def default_color(number: int) -> str:
    """Return the colour of class ``number``, counted from 1."""
    if number <= len(_PALETTE):
        return _PALETTE[number - 1]
    channels = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.45 + 0.2 * (number % 3), 0.95 - 0.25 * (number % 2))
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def completed(entries: list[LegendEntry | None]) -> tuple[LegendEntry, ...]:
    """Return the entries with each gap filled by a colour that no other has."""
    used = {entry.color for entry in entries if entry}
    free = (color for color in map(default_color, range(1, 2 * len(entries) + 1)) if color not in used)
    return tuple(entry or LegendEntry(next(free)) for entry in entries)
