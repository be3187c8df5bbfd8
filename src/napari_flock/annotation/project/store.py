"""The marks file: a log of actions in SQLite, to which windows only ever add.

Undoing changes an action's state and nothing else, so no mark is ever deleted. The file uses a rollback
journal, which needs only file locks, because WAL mode needs memory shared by everyone who has it open.
"""

import enum
import os
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import numpy as np
import xxhash
from pydantic import TypeAdapter

from napari_flock.annotation.folder.safe_writing import make_folder, refuse_link
from napari_flock.annotation.project.location import MARKS_NAME
from napari_flock.errors import FlockError, InputError, StorageError

FORMAT_VERSION = 2
"""Format 2 adds applied models. A project stays in format 1 until it holds one."""
ENTRY = np.dtype([("image", "<i8"), ("answer", "i1"), ("score", "<f4"), ("time", "<i8"), ("digest", "<i8")])
"""An answer about an image: 1 yes, 0 no or `CLEARED`, with its Unix time and the content that it was about."""
CLEARED = -1

Edit = (
    tuple[Literal["add", "remove"], str]
    | tuple[Literal["rename"], str, str]
    | tuple[Literal["exclusive", "inclusive"], list[str]]
    | tuple[Literal["page"], str, int, int, str]
    | tuple[Literal["start"], str, str, int]
)
"""A change to the labels themselves; a submitted page's label, images answered, hits and mode; or a label with the key
of the model that it starts from ("" for none) and its place among that model's classes."""
ImageRow = tuple[int, str, int, int]
"""An image's id, and the path, size and digest with which it was last seen."""

_APPLICATION_ID = 0x466C636B  # "Flck"
_SCHEMA = (
    "CREATE TABLE settings (name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (name)) WITHOUT ROWID",
    "CREATE TABLE images (id INTEGER PRIMARY KEY, path TEXT NOT NULL, size INTEGER NOT NULL, digest INTEGER NOT NULL)",
    "CREATE TABLE actions (id INTEGER PRIMARY KEY, revision INTEGER NOT NULL, state INTEGER NOT NULL, "
    "window TEXT NOT NULL, time INTEGER NOT NULL, title TEXT NOT NULL, edits TEXT NOT NULL)",
    "CREATE INDEX actions_by_revision ON actions (revision)",
    "CREATE TABLE marks (action INTEGER NOT NULL, label TEXT NOT NULL, image INTEGER NOT NULL, "
    "answer INTEGER NOT NULL, time INTEGER NOT NULL, digest INTEGER NOT NULL, "
    "PRIMARY KEY (action, label, image)) WITHOUT ROWID",
    "CREATE TABLE predictions (action INTEGER NOT NULL, label TEXT NOT NULL, entries BLOB NOT NULL)",
)
_MODELS = "models (key TEXT NOT NULL PRIMARY KEY, content BLOB NOT NULL)"
_EDITS = TypeAdapter(list[Edit])
_IMAGE_COLUMNS: tuple[TypeAdapter[Any], ...] = TypeAdapter(list[str]), TypeAdapter(list[int]), TypeAdapter(list[int])
# Other threads run between steps, and a step's text stays far below SQLite's limit.
_IMAGES_PER_STEP = 50_000
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
# How long another window's write may take. Longer outlasts a larger import, and is slower to tell of a stuck lock.
_WAIT_SECONDS = 60
# Unix time in the year 2242. A later one can only be damage.
_LAST_TIME = 2**33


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

    def start_from(self, model: bytes, labels: Iterable[str]) -> None:
        """Have labels go on from a saved model, whose classes they are in that order."""
        self.models[key := xxhash.xxh3_128_hexdigest(model)] = model
        self.edits += [("start", label, key, place) for place, label in enumerate(labels)]


class Logged(NamedTuple):
    """An action's place and state in one file's log."""

    number: int
    state: State
    revision: int
    time: int


class Store:
    """A connection to the marks file. Callers keep it to one thread at a time."""

    def __init__(self, project: Path, *, seed: Path | None = None, read_only: bool = False) -> None:
        """Open or create the project's file; a new one starts as a copy of the project ``seed``, if there is one."""
        self.path, self._read_only = project / MARKS_NAME, read_only
        _refuse_foreign_writes(self.path)
        with self._explained():
            if not read_only and not self.path.exists():
                make_folder(project)
                self._create(seed if seed and (seed / MARKS_NAME).exists() else None)
            uri = f"{sqlite_uri(self.path)}?mode={'ro' if read_only else 'rw'}"
            self._db = sqlite3.connect(uri, _WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        """Close the file."""
        self._db.close()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """See one state of the file; with ``write``, keep other writers out and be on disk at the end."""
        with self._explained():
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()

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

    def _create(self, seed: Path | None) -> None:
        """Put a whole file in place in one step, so that one with no tables can only be a damaged one."""
        draft, journal = (
            self.path.with_name(name) for name in (f".new-{secrets.token_hex(6)}", f"{MARKS_NAME}-journal")
        )
        try:
            if journal.exists() and not self.path.exists():  # Its pages would be rolled back into the new file.
                journal.unlink(missing_ok=True)
            with closing(sqlite3.connect(draft)) as new:
                if seed:
                    with closing(Store(seed, read_only=True)) as source:
                        source._db.backup(new)
                else:
                    stamps = (f"PRAGMA application_id = {_APPLICATION_ID}", "PRAGMA user_version = 1")
                    new.executescript(";".join(["BEGIN", *_SCHEMA, *stamps, "COMMIT"]))
            with suppress(OSError):  # SQLite would leave colleagues unable to write.
                draft.chmod(self.path.parent.stat().st_mode & 0o666)
            with suppress(OSError):  # Unlike renaming, linking never replaces the file of a window that was quicker.
                self.path.hardlink_to(draft)
            if not self.path.exists():  # Some disks have no links.
                draft.rename(self.path)
        except FlockError:
            raise
        except OSError as error:
            raise StorageError(f"Cannot create {self.path}: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                draft.unlink()

    def _prepare(self) -> None:
        execute = self._db.execute
        # EXTRA also syncs the folder after the journal is deleted, which is the moment of commit.
        for pragma in ("trusted_schema = OFF", "cell_size_check = ON", "synchronous = EXTRA", "fullfsync = ON"):
            execute(f"PRAGMA {pragma}")
        if not self._schema():
            raise self._damaged("it is empty")
        if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a napari-flock project.")
        if (version := execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has project format {version}, and this napari-flock reads format {FORMAT_VERSION}. "
                "Upgrade napari-flock."
            )
        # A trigger or a view would run someone else's SQL. Tables that a person added for their own use do no harm.
        schema = self._schema()
        if not schema.keys() >= set(_SCHEMA) or {"trigger", "view"} & set(schema.values()):
            raise self._damaged("its tables are not those of a project")
        if not self._read_only:
            execute("PRAGMA journal_mode = DELETE")

    def _schema(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT sql, lower(type) FROM sqlite_master").fetchall())

    def _damaged(self, detail: str) -> InputError:
        return InputError(
            f"{self.path} is damaged ({detail}), and was left as it is. "
            "Restore it from a backup, or move it away and import an export."
        )

    @contextmanager
    def _checked(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, OverflowError) as error:
            raise self._damaged(f"{what} cannot be read") from error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError as error:
            raise FlockError(f"The project in {self.path.parent} cannot be used: {error}") from error
        except (sqlite3.Error, UnicodeDecodeError) as error:
            causes = {
                sqlite3.SQLITE_FULL: "the disk is full. Free some space",
                sqlite3.SQLITE_IOERR: "the disk is full, or the share was disconnected. Check it",
                sqlite3.SQLITE_CANTOPEN: "the disk is full, or the folder is gone or read-only. Check it",
                sqlite3.SQLITE_READONLY: "it is read-only, or was moved while open. Open the folder anew",
                sqlite3.SQLITE_BUSY: "another program keeps it locked. Close that program",
            }
            cause = causes.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
            if cause is None:
                raise self._damaged(str(error)) from error
            if self._read_only:
                raise StorageError(f"Cannot read {self.path}: {error}. Open it where it can be written.") from error
            raise StorageError(f"Cannot save to {self.path}: {cause} and try again. Earlier marks are safe.") from error


def sqlite_uri(path: PurePath) -> str:
    """Return an absolute path as a URI. `Path.as_uri` makes a share's server the authority, which SQLite rejects."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text), safe='/:')}"


def _refuse_foreign_writes(path: Path) -> None:
    for suffix in ("", "-journal", "-wal", "-shm"):
        refuse_link(path.with_name(path.name + suffix))
    # A journal that ends in the magic number names a "super-journal": any file, which SQLite then deletes.
    with suppress(OSError), path.with_name(f"{path.name}-journal").open("rb") as journal:
        journal.seek(-len(_JOURNAL_MAGIC), os.SEEK_END)
        if journal.read() == _JOURNAL_MAGIC:
            raise InputError(f"{journal.name} was not written by napari-flock. Remove it to open the project.")
