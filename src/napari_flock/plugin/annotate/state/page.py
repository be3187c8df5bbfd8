"""A page of tiles and what has been ticked on it, apart from how it is drawn."""

import enum
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from napari_flock.annotation.project.statuses import Status


class TileChoice(enum.Enum):
    """What a person has said of a tile, before it is submitted."""

    YES = True
    NO = False
    SKIP = None


class Tick(NamedTuple):
    """A choice, with the status that the image had when it was made."""

    choice: TileChoice
    status: Status


class Actions(NamedTuple):
    """What the page on show offers: the main button's name, what that will do, and which buttons apply to it."""

    submit: str
    hint: str
    can_submit: bool
    can_undo: bool
    can_redo: bool


@dataclass(eq=False)
class Page:
    """The tiles on show.

    Attributes
    ----------
    paths : sequence of str
        All of the folder's paths.
    files, statuses : ndarray
        For each tile, its place in ``paths`` and its `Status`.
    mode : str
        How the tiles were chosen.
    rest_is_no : bool
        Whether a tile that was seen and not ticked counts as no.
    scores, classes : ndarray, optional
        To be written on the tiles: numbers, which may be NaN, and names.
    rivals : collection of str
        The classes that rule the label out. A tile that has one needs no cross, which would seem to be about that.
    empty_text : str
        Shown if there are no tiles.
    detail
        Whatever else the tab that asked for the page wants to show.
    upcoming : list of int
        Files that are likely to be on the next page, whose thumbnails are loaded ahead.
    ticks : dict
        By path. The label's pages share it, so that ticks outlive a change of page until they are submitted.
    seen : set of int
        The tiles that have been on screen with their picture.
    """

    paths: Sequence[str]
    files: np.ndarray
    statuses: np.ndarray
    mode: str = "review"
    rest_is_no: bool = False
    scores: np.ndarray | None = None
    classes: np.ndarray | None = None
    rivals: Collection[str] = ()
    empty_text: str = ""
    detail: Any = None
    upcoming: list[int] = field(default_factory=list)
    ticks: dict[str, Tick] = field(default_factory=dict)
    seen: set[int] = field(default_factory=set)
    _earlier: list[dict[str, Tick]] = field(default_factory=list)
    _later: list[dict[str, Tick]] = field(default_factory=list)

    @classmethod
    def empty(cls, text: str, detail: Any = None) -> "Page":
        """Return a page that only says something."""
        return cls([], np.empty(0, int), np.empty(0, np.int8), empty_text=text, detail=detail)

    def __len__(self) -> int:
        return len(self.files)

    def path(self, tile: int) -> str:
        """Return a tile's path."""
        return self.paths[self.files[tile]]

    def caption(self, tile: int) -> str:
        """Return the lines to write on a tile."""
        score = "" if self.scores is None or np.isnan(self.scores[tile]) else f"{self.scores[tile]:.2f}"
        return "\n".join(filter(None, (score, "" if self.classes is None else self.classes[tile])))

    def sign(self, tile: int) -> TileChoice | Status:
        """Return what a tile's corner shows. An audit is blind."""
        is_hidden = self.mode == "audit" or (self.classes is not None and self.classes[tile] in self.rivals)
        return self.choice(tile) or Status(0 if is_hidden else self.statuses[tile])

    def choice(self, tile: int) -> TileChoice | None:
        """Return what has been said of a tile, if anything."""
        tick = self.ticks.get(self.path(tile))
        return tick.choice if tick else None

    def toggled(self, tile: int, choice: TileChoice) -> TileChoice | None:
        """Return what asking for ``choice`` makes of a tile: asking again takes it back, or turns a mark round."""
        now = self.choice(tile)
        if now is None and choice is TileChoice.YES and self.statuses[tile] == Status.YES:
            return TileChoice.NO
        return None if now is choice else choice

    def begin_gesture(self) -> None:
        """Start a click, drag or key press, which `undo` takes back as one."""
        self._earlier = [*self._earlier[-50:], dict(self.ticks)]
        self._later.clear()

    def choose(self, tiles: Iterable[int], choice: TileChoice | None) -> None:
        """Tick tiles, or with None take their ticks away."""
        ticks = {status: Tick(choice, status) for status in Status} if choice else {}
        for tile in tiles:
            if choice is None:
                self.ticks.pop(self.path(tile), None)
            else:
                self.ticks[self.path(tile)] = ticks[self.statuses[tile]]

    def restart_gesture(self) -> None:
        """Take back what the gesture under way has done so far."""
        if self._earlier:
            self._restore(self._earlier[-1])

    @property
    def can_undo(self) -> bool:
        """Whether there is a gesture to take back."""
        return bool(self._earlier)

    @property
    def can_redo(self) -> bool:
        """Whether there is a gesture to do again."""
        return bool(self._later)

    def undo(self) -> None:
        """Take back the last gesture."""
        self._later.append(dict(self.ticks))
        self._restore(self._earlier.pop())

    def redo(self) -> None:
        """Do the last undone gesture again."""
        self._earlier.append(dict(self.ticks))
        self._restore(self._later.pop())

    def unticked(self) -> list[int]:
        """Return the tiles that were seen, and have neither a tick nor a mark."""
        return [tile for tile in sorted(self.seen) if self.choice(tile) is None and self.statuses[tile] < Status.NO]

    def submission(self) -> dict[str, Tick]:
        """Return all that a submit would record."""
        rest = self.unticked() if self.rest_is_no else []
        return {self.path(tile): Tick(TileChoice.NO, Status(self.statuses[tile])) for tile in rest} | self.ticks

    def _restore(self, ticks: dict[str, Tick]) -> None:
        self.ticks.clear()
        self.ticks.update(ticks)
