"""The masks of a run: any number that keep pixels and that leave them out, each with its own values."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from napari_flock.errors import InputError
from napari_flock.io.filenames import StrPath
from napari_flock.io.masks.mask_reading import is_band_name

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class MaskSource:
    """One mask of an image.

    Attributes
    ----------
    source : Path or str
        A raster or polygon file, or as a string the name of one of the image's bands, such as ``"SCL"``.
    exclude, values
        As for `read_mask`.
    """

    source: Path | str
    exclude: bool = False
    values: tuple[float, ...] | None = None

    def __str__(self) -> str:
        values = f" = {', '.join(f'{value:g}' for value in self.values)}" if self.values else ""
        return f"{'without' if self.exclude else 'inside'} {Path(self.source).name}{values}"


def parse_values(text: str) -> tuple[float, ...]:
    """Return the values that a text such as ``3, 8-10`` lists."""
    values: list[float] = []
    for part in re.sub(r"(?<=\d)(?:\s+[-–]\s+|[-–]\s*)(?=\d)", "-", text).replace(",", " ").replace(";", " ").split():
        if (span := re.fullmatch(r"(\d{1,5})-(\d{1,5})", part)) and int(span[1]) <= int(span[2]):
            values += map(float, range(int(span[1]), int(span[2]) + 1))
        elif re.fullmatch(_NUMBER, part):
            values.append(float(part))
        else:
            raise InputError(f"A mask takes numbers as its values, such as 3,8-10; it was given {text!r}.")
    return tuple(values)


def masks_from(
    given: StrPath | Sequence[StrPath] | None, values: Sequence[Any] | None, *, exclude: bool
) -> list[MaskSource]:
    """Return the masks of one kind. ``values`` lists numbers for a lone mask, or has such a list or None for each."""
    texts = [text for text in ([given] if isinstance(given, str | os.PathLike) else given or ()) if text]
    values = list(values if values is not None else ())
    lists = [values] if values and all(isinstance(value, Real) for value in values) else values
    if lists and not texts:
        raise InputError("Values that mark a mask's pixels were given, but not the mask.")
    if len(texts) == 1:
        lists = [[value for each in lists for value in each or ()]]
    if lists and len(lists) != len(texts):
        raise InputError(
            f"There are {len(texts)} masks ({', '.join(map(str, texts))}) but values for {len(lists)}, and it is not "
            f"clear for which. Put the values after the mask that they belong to, as in {texts[0]}=3,8,9."
        )
    return [_mask(text, each, exclude) for text, each in zip(texts, lists or [None] * len(texts), strict=True)]


def _mask(given: StrPath, values: Sequence[float] | None, exclude: bool) -> MaskSource:
    text = os.fspath(given)
    name, equals, tail = text.rpartition("=")
    if equals and name and re.fullmatch(r"[-–+.,;\s\deE]*\d[.,;\s]*", tail) and not os.path.lexists(text):
        if values:
            raise InputError(f"The mask {text} was given values twice. Give them in one place.")
        text, values = name.strip(), parse_values(tail)
    source = text.strip() if isinstance(given, str) and is_band_name(text) else Path(text)
    return MaskSource(source, exclude, tuple(map(float, values)) if values else None)
