"""What the log of actions adds up to: the labels, their entries, and what one window may undo."""

import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from napari_flock.annotation.project.actions import CLEARED, ENTRY, Action, State


class PageHits(NamedTuple):
    """How one submitted page went."""

    answered: int
    hits: int
    mode: str


class Start(NamedTuple):
    """The saved model that a label goes on from, and which of its classes the label is: none, if it is of one label."""

    key: str
    places: tuple[int, ...]


@dataclass
class LabelLog:
    """One label's entries, oldest first; a later entry about an image overrules an earlier one."""

    marks: list[np.ndarray] = field(default_factory=list)
    predictions: list[np.ndarray] = field(default_factory=list)
    pages: list[PageHits] = field(default_factory=list)
    exclusive_set: object | None = None
    start: Start | None = None
    yeses: set[int] = field(default_factory=set)
    """The images that are marked yes."""

    def add_marks(self, entries: np.ndarray) -> set[int]:
        """Take in a batch of marks, and return the images that it says yes to."""
        self.marks.append(entries)
        is_yes = entries["answer"] == 1
        if self.yeses:
            self.yeses.difference_update(entries["image"][~is_yes].tolist())
        self.yeses |= (yeses := set(entries["image"][is_yes].tolist()))
        return yeses


def joined(batches: list[np.ndarray]) -> np.ndarray:
    """Return batches of entries as one array."""
    # Joining structured arrays as bytes saves NumPy from matching the fields of each.
    return batches[0] if len(batches) == 1 else np.frombuffer(b"".join(batch.data for batch in batches), ENTRY)


class ActionHistory:
    """The log as one window sees it. Actions up to the number ``inherited`` were there when it opened."""

    def __init__(self, inherited: int) -> None:
        self.window = secrets.token_hex(8)
        self.revision = 0
        self.actions: dict[int, Action] = {}
        self.labels: dict[str, LabelLog] = {}
        self._inherited = inherited

    def update(self, revision: int, states: dict[int, State], new: dict[int, Action]) -> None:
        """Take in the actions that were added, and the states that changed, since the last update."""
        replay = any(number in self.actions for number in states)
        self.revision = revision
        self.actions.update(new)
        for number, state in states.items():
            self.actions[number].state = state
        if replay:
            self.labels = {}
        for action in (self.actions if replay else new).values():
            if action.state == State.DONE:
                self._apply(action)

    def rivals(self, label: str) -> list[str]:
        """Return the other labels of the label's exclusive set."""
        own = self.labels[label].exclusive_set if label in self.labels else None
        return [name for name, log in self.labels.items() if own and log.exclusive_set is own and name != label]

    def own(self, state: State) -> list[int]:
        """Return the actions in a state that this window made, or found when it opened; oldest first."""
        return [
            number
            for number, action in self.actions.items()
            if action.state == state and (action.window == self.window or number <= self._inherited)
        ]

    def built_upon(self, number: int) -> str | None:
        """Return a label that the action renamed, removed or added as a class, if later work counts on it."""
        names, edits = _edited(self.actions[number]), self.actions[number].edits
        if any(edit[0] == "exclusive" for edit in edits):  # Its later marks would stay, and rule out no other class.
            names |= {str(edit[1]) for edit in edits if edit[0] == "add"}
        for later, action in self.actions.items():
            if later > number and action.state == State.DONE:
                for name in sorted(names & (_edited(action) | action.marks.keys() | action.predictions.keys())):
                    return name
        return None

    def _apply(self, action: Action) -> None:
        labels = self.labels
        for edit in action.edits:
            if edit[0] == "add":
                labels.setdefault(str(edit[1]), LabelLog())
        yeses = {name: labels.setdefault(name, LabelLog()).add_marks(entries) for name, entries in action.marks.items()}
        for name, entries in action.predictions.items():
            labels.setdefault(name, LabelLog()).predictions.append(entries)
        for edit in action.edits:
            match edit:
                case ("remove", str(name)):
                    labels.pop(name, None)
                case ("rename", str(old), str(new)) if new not in labels:
                    labels = self.labels = {new if name == old else name: log for name, log in labels.items()}
                case ("exclusive" | "inclusive" as kind, list(names)):
                    token = object() if kind == "exclusive" else None
                    for name in labels.keys() & set(names):
                        labels[name].exclusive_set = token
                case ("page", str(name), int(answered), int(hits), str(mode)) if name in labels:
                    labels[name].pages.append(PageHits(answered, hits, mode))
                case ("start", str(name), str(key), list(places)) if name in labels:
                    labels[name].start = Start(key, tuple(places)) if key else None
        # An action clears the yeses for rivals that it knew of. Another window's undo or redo may have brought more.
        for name, images in yeses.items():
            for log in (labels[rival] for rival in self.rivals(name)):
                if displaced := log.yeses & images & labels[name].yeses:
                    cleared = np.zeros(len(displaced), ENTRY)
                    cleared["image"], cleared["answer"] = sorted(displaced), CLEARED
                    log.add_marks(cleared)


def _edited(action: Action) -> set[str]:
    return {str(name) for edit in action.edits if edit[0] in ("remove", "rename") for name in edit[1:]}
