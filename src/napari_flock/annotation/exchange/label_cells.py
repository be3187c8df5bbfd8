"""The labels in one cell of a table, which may hold several."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress

from napari_flock.errors import InputError

_SURE_SEPARATORS = re.compile(r"[;|]")
_DOUBTFUL_SEPARATORS = {
    ",": "commas",
    "\n": "line breaks",
    "/": "slashes",
    "+": "plus signs",
    "&": "ampersands",
    " ": "spaces",
}
_BRACKETED = re.compile(r"(?s)\[.*\]|\{.*\}|c?\(\s*[\"'].*\)")
# Characters. It holds hundreds of labels, and bounds the time and memory of parsing one cell.
_LONGEST_LIST = 10_000


class UnclearTable(InputError):
    """A table can be read in several ways, and a person has to choose."""


def split_cells(cells: Iterable[str], separator: str | None, known: Collection[str]) -> dict[str, list[str] | None]:
    """Return the labels in each distinct cell, or None where it holds a structure that is no list of labels.

    ``separator`` stands between labels; with "" each cell is one label, and with None it is found out. A cell that
    is one of the ``known`` labels stays whole.
    """
    found: dict[str, list[str] | None] = {}
    plain: dict[str, list[str]] = {}
    for cell in cells:
        if cell in known or separator == "":
            found[cell] = [cell]
        elif _BRACKETED.fullmatch(cell):
            found[cell] = _listed(cell)
        else:
            plain[cell] = _trimmed(cell.split(separator) if separator else _SURE_SEPARATORS.split(cell))
    if separator is None:
        names = {name for labels in plain.values() for name in labels}
        alone = {name.casefold() for labels in (names, known, *found.values()) for name in labels or ()}
        for mark, called in _DOUBTFUL_SEPARATORS.items():
            pieces = {name: parts for name in sorted(names) if len(parts := _trimmed(name.split(mark))) > 1}
            sure = [name for name, parts in pieces.items() if all(part.casefold() in alone for part in parts)]
            # Words that are only parts of names cannot make more names than there are words.
            recombined = len(pieces) > len({part for parts in pieces.values() for part in parts})
            if mark in ",\n" and pieces and len(sure) == len(pieces):
                plain = {
                    cell: [p for name in labels for p in pieces.get(name, [name])] for cell, labels in plain.items()
                }
                names = {name for labels in plain.values() for name in labels}
            elif sure or recombined or (mark == "," and pieces):
                raise UnclearTable(
                    f"“{next(iter(sure or pieces))}” may be one label, or several with {called} between them. "
                    "Give the separator, or an empty one to keep each cell whole."
                )
    return found | plain


def _listed(cell: str) -> list[str] | None:
    """Read a list as JSON, Python, R or PostgreSQL writes it."""
    if len(cell) > _LONGEST_LIST:
        return None
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            if not re.search(r"""['"]\s+['"]""", cell):  # NumPy prints no commas, and Python would join the names.
                return _names(parse(cell.removeprefix("c")))
    inner = cell.removeprefix("c")[1:-1]
    if re.search(r"[][{}:]", inner):
        return None
    return re.findall(r"'([^']+)'", inner) or [name.strip('"') for name in _trimmed(re.split("[,;|]", inner))]


def _names(value: object) -> list[str] | None:
    match value:
        case str() | int() if not isinstance(value, bool):
            return _trimmed([str(value)])
        case dict() if value and all(isinstance(ticked, bool) for ticked in value.values()):
            return [str(name) for name, ticked in value.items() if ticked]
        case dict() if len(value) <= 1:  # A wrapper, as in {"choices": [...]}.
            inner = list(value.values())
            return None if any(isinstance(item, int | float) for item in inner) else _names(inner)
        case list() | tuple() | set():
            parts = [_names(item) for item in (sorted(value, key=str) if isinstance(value, set) else value)]
            return None if None in parts else [name for part in parts for name in part or ()]
    return None


def _trimmed(parts: Iterable[str]) -> list[str]:
    return [part.strip() for part in parts if part.strip()]
