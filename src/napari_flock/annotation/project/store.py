"""Reading and writing the log of actions, to which windows only ever add.

Undoing changes an action's state and nothing else, so no mark is ever deleted.
"""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from napari_flock.annotation.project.actions import CLEARED, ENTRY, Action, Edit, State
from napari_flock.annotation.project.marks_file import FORMAT_VERSION, MarksFile

ImageRow = tuple[int, str, int, int]
"""An image's id, and the path, size and digest with which it was last seen."""

_MODELS = "models (key TEXT NOT NULL PRIMARY KEY, content BLOB NOT NULL)"
_EDITS = TypeAdapter(list[Edit])
_IMAGE_COLUMNS: tuple[TypeAdapter[Any], ...] = TypeAdapter(list[str]), TypeAdapter(list[int]), TypeAdapter(list[int])
# Other threads run between steps, and a step's text stays far below SQLite's limit.
_IMAGES_PER_STEP = 50_000
# Unix time in the year 2242. A later one can only be damage.
_LAST_TIME = 2**33


class Logged(NamedTuple):
    """An action's place and state in one file's log."""

    number: int
    state: State
    revision: int
    time: int


class Store(MarksFile):
    """The settings, images and actions in a marks file."""

    def setting(self, name: str) -> str | None:
        """Return a choice that was saved with the project."""
        with self.transaction(write=False):
            row = self._db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return str(row[0]) if row else None

    def save_setting(self, name: str, value: str) -> None:
        """Save a choice with the project."""
        if self.setting(name) != value:
            with self.transaction(write=True):
                self._db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))

    def history(self) -> dict[tuple[str, int], Logged]:
        """Return the actions, oldest first, by their window and turn in it, which are the same in every copy."""
        turns: Counter[str] = Counter()
        history = {}
        with self._explained(), self._checked("the list of actions"):
            query = "SELECT window, id, state, revision, time FROM actions ORDER BY id"
            for window, number, state, revision, moment in self._db.execute(query).fetchall():
                turns[window] += 1
                history[window, turns[window]] = Logged(number, State(state), int(revision), int(moment))
        return history

    # The methods below are called inside a transaction.

    def images(self, start: int) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the paths, sizes and digests of the images with ids from ``start`` on. Ids have no gaps."""
        columns: tuple[list[Any], ...] = [], [], []
        # As JSON, a million rows come three times as fast as one by one.
        query = (
            "SELECT json_group_array(path), json_group_array(size), json_group_array(digest) "
            "FROM (SELECT * FROM images WHERE id >= ? AND id < ? ORDER BY id)"
        )
        count = self.n_images()
        with self._checked("the list of images"):
            for first in range(start, count, _IMAGES_PER_STEP):
                parts = self._db.execute(query, (first, first + _IMAGES_PER_STEP)).fetchone()
                for column, kind, part in zip(columns, _IMAGE_COLUMNS, parts, strict=True):
                    column += kind.validate_json(part)
                if start + len(columns[0]) < min(count, first + _IMAGES_PER_STEP):
                    raise self._damaged("an image is missing")
            return columns[0], np.array(columns[1], np.int64), np.array(columns[2], np.int64)

    def n_images(self) -> int:
        """Return the number of images."""
        return int(self._db.execute("SELECT coalesce(max(id), -1) + 1 FROM images").fetchone()[0])

    def put_images(self, rows: Iterable[ImageRow]) -> None:
        """Add images, or update where and how they were last seen."""
        self._db.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?)", rows)

    def last_action(self) -> int:
        """Return the number of the newest action, or 0."""
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM actions").fetchone()[0])

    def states(self, after: int) -> tuple[int, dict[int, State]]:
        """Return the latest revision, and the state of each action that is new or changed since ``after``."""
        rows = self._db.execute("SELECT id, state, revision FROM actions WHERE revision > ?", (after,)).fetchall()
        with self._checked("the list of actions"):
            return max((int(row[2]) for row in rows), default=after), {row[0]: State(row[1]) for row in sorted(rows)}

    def action(self, number: int, n_images: int) -> Action:
        """Read one action, checking all that later code relies on."""
        execute, key = self._db.execute, (number,)
        with self._checked(f"action {number}"):
            title, edits, window = execute("SELECT title, edits, window FROM actions WHERE id = ?", key).fetchone()
            action = Action(str(title), edits=_EDITS.validate_json(edits), window=str(window))
            for (label,) in execute("SELECT DISTINCT label FROM marks WHERE action = ?", key).fetchall():
                query = "SELECT image, answer, NULL, time, digest FROM marks WHERE action = ? AND label = ?"
                action.marks[str(label)] = np.fromiter(execute(query, (number, label)), ENTRY)
            for label, packed in execute("SELECT label, entries FROM predictions WHERE action = ?", key).fetchall():
                action.predictions[str(label)] = np.frombuffer(packed, ENTRY)
            for entries in (*action.marks.values(), *action.predictions.values()):
                for name, low, high in (("image", 0, n_images - 1), ("answer", CLEARED, 1), ("time", 0, _LAST_TIME)):
                    if not ((low <= entries[name]) & (entries[name] <= high)).all():
                        raise ValueError(name)
        return action

    def append(self, action: Action, moment: int | None = None) -> int:
        """Add an action to the log, by default as of now. Returns its number."""
        moment = int(time.time()) if moment is None else moment
        row = (self._next_revision(), action.window, moment, action.title, _EDITS.dump_json(action.edits))
        number = self._db.execute("INSERT INTO actions VALUES (NULL, ?, 0, ?, ?, ?, CAST(? AS TEXT))", row).lastrowid
        for label, entries in action.marks.items():
            values = entries[["image", "answer", "time", "digest"]]
            rows = ((number, label, *entry.item()) for entry in values)
            self._db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)", rows)
        for label, entries in action.predictions.items():
            self._db.execute("INSERT INTO predictions VALUES (?, ?, ?)", (number, label, entries.tobytes()))
        for model in action.models.items():
            self._db.execute(f"CREATE TABLE IF NOT EXISTS {_MODELS}")
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", model)
        return number or 0

    def model(self, key: str) -> bytes:
        """Return a saved model that was applied."""
        with self._checked("an applied model"):
            return bytes(memoryview(self._db.execute("SELECT content FROM models WHERE key = ?", (key,)).fetchone()[0]))

    def set_state(self, numbers: Iterable[int], state: State) -> None:
        """Undo, redo or abandon actions."""
        revision = self._next_revision()
        rows = ((int(state), revision, number) for number in numbers)
        self._db.executemany("UPDATE actions SET state = ?, revision = ? WHERE id = ?", rows)

    def _next_revision(self) -> int:
        with self._checked("the list of actions"):
            return 1 + int(self._db.execute("SELECT coalesce(max(revision), 0) FROM actions").fetchone()[0])
