"""What the log of a project is made of: actions, with their entries and their edits to labels."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import xxhash

ENTRY = np.dtype([("image", "<i8"), ("answer", "i1"), ("score", "<f4"), ("time", "<i8"), ("digest", "<i8")])
"""An answer about an image: 1 yes, 0 no or `CLEARED`, with its Unix time and the content that it was about."""
CLEARED = -1

Edit = (
    tuple[Literal["add", "remove"], str]
    | tuple[Literal["rename"], str, str]
    | tuple[Literal["exclusive", "inclusive"], list[str]]
    | tuple[Literal["page"], str, int, int, str]
    | tuple[Literal["start"], str, str, list[int]]
)
"""A change to the labels themselves; a submitted page's label, images answered, hits and mode; or a label with the key
of the model that it starts from ("" for none) and its places among that model's classes, if it has any."""


class State(enum.IntEnum):
    """Whether an action counts."""

    DONE = 0
    UNDONE = 1
    ABANDONED = 2  # Undone and then followed by other work, so no longer offered for redo.


@dataclass
class Action:
    """One step that can be undone: new labels, entries for some labels, then the other edits."""

    title: str
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    window: str = ""
    state: State = State.DONE
    models: dict[str, bytes] = field(default_factory=dict)
    """Saved models to keep with it, by key. They are read back by `Store.model` alone."""

    def start_from(self, model: bytes, places: Mapping[str, list[int]]) -> None:
        """Have labels go on from a saved model, each with its places among the model's classes."""
        self.models[key := xxhash.xxh3_128_hexdigest(model)] = model
        self.edits += [("start", label, key, own) for label, own in places.items()]
