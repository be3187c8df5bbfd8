"""Which classes of two sources are the same, going by their names."""

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.io.image.lazy import Derived, Window, load

if TYPE_CHECKING:
    from napari_flock.io.labels.label_reading import LabelImage


def comparable(name: str) -> str:
    """Return a class's name without what people vary: letter case, and the marks between words."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name.strip()).casefold()


def given_names(names: Mapping[int, str]) -> dict[int, str]:
    """Return the names that say more than a number, as they are compared."""
    return {code: comparable(name) for code, name in names.items() if not re.fullmatch(r"(Class )?\d+", name)}


def codes_by_name(names: Mapping[int, str]) -> dict[str, int]:
    """Return the lowest number that has each of the `given_names`."""
    return {name: code for code, name in sorted(given_names(names).items(), reverse=True)}


def recoded(labels: Any, moves: Mapping[int, int]) -> Any:
    """Return a lazy view of labels in which some numbers are replaced by others."""
    dtype = np.promote_types(labels.dtype, np.min_scalar_type(max(moves.values(), default=0)))
    return Derived(labels.shape, partial(_moved, labels, dict(moves), dtype), dtype) if moves else labels


def _moved(labels: Any, moves: dict[int, int], dtype: np.dtype, window: Window) -> np.ndarray:
    old = load(labels[window])
    new = old.astype(dtype)
    for code, target in moves.items():
        new[old == code] = target
    return new


def renumbered(labels: "LabelImage", known: Mapping[int, str], taken: Container[int] = ()) -> "LabelImage":
    """Return examples with numbers that fit the ``known`` classes, which they are to join.

    A named class takes the number of its namesake. Without one it keeps its own, unless a class of another name has
    that, or it is among those ``taken``.
    """
    theirs, named, moves = codes_by_name(known), given_names(known), {}
    for code, name in given_names(labels.names).items():
        if name not in theirs and (code in named or code in taken):
            theirs[name] = max(*known, *labels.names, *theirs.values()) + 1
        if named.get(code) != name and (target := theirs.get(name, code)) != code:
            moves[code] = target
    if not moves:
        return labels
    names, colors = (
        {code: text for code, text in part.items() if code not in moves}
        | {moves[code]: text for code, text in part.items() if code in moves}
        for part in (labels.names, labels.colors)
    )
    listed = ", ".join(f"“{labels.names[code]}” is class {target}" for code, target in moves.items())
    record = replace(labels.record, data=recoded(labels.data, moves), levels=())
    return replace(labels, record=record, names=names, colors=colors, notes=(*labels.notes, f"Here {listed}."))
