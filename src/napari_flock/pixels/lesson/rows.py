"""Described pixels to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

DAB = 29
"""The pixels in one touch of a brush of radius 3, by which the size of a stroke is told."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Pixels, each with its int16 ``features`` (n, D) and three numbers, any of which is 0 where it is unknown.

    ``codes`` are the classes that a person gave, ``strokes`` number the connected patches that they were given in,
    and ``found`` are the classes that the model had there before it was taught.
    """

    features: np.ndarray
    codes: np.ndarray
    strokes: np.ndarray
    found: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, which: Any) -> "Rows":
        """Return some of the rows."""
        return Rows(*(getattr(self, field.name)[which] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """Return all the rows, with the strokes of each part kept apart."""
        firsts = np.cumsum([0, *(part.strokes.max(initial=0) for part in parts)])
        parts = [replace(part, strokes=part.strokes + first) for part, first in zip(parts, firsts, strict=False)]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def evenly(groups: np.ndarray, counts: Any) -> np.ndarray:
    """Return the positions of evenly spread members of each group, as many as ``counts(sizes)`` says, in order."""
    order = np.argsort(groups, kind="stable")
    _, firsts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    wanted = np.minimum(np.ceil(counts(sizes)).astype(int), sizes)
    nth = np.arange(wanted.sum()) - np.repeat(np.cumsum(wanted) - wanted, wanted)
    steps = ((nth + 0.5) * np.repeat(sizes / np.maximum(wanted, 1), wanted)).astype(int)
    return np.sort(order[np.repeat(firsts, wanted) + steps])


def at_most(groups: np.ndarray, total: int) -> np.ndarray:
    """Return the positions of about ``total`` members. The largest groups are thinned first, and none is lost."""

    def counts(sizes: np.ndarray) -> np.ndarray:
        ordered = np.sort(sizes)
        ceilings = (total - (np.cumsum(ordered) - ordered)) / np.arange(len(sizes), 0, -1)
        return np.minimum(sizes, max(ceilings.max(initial=1), 1))

    return evenly(groups, counts)
