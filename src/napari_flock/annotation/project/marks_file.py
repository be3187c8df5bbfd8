"""The SQLite file of a project: creating it whole, refusing a foreign one, and explaining what goes wrong.

It uses a rollback journal, which needs only file locks, because WAL mode needs memory shared by all who have it open.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from napari_flock.annotation.folder.safe_writing import make_folder, refuse_link
from napari_flock.annotation.project.location import MARKS_NAME
from napari_flock.errors import FlockError, InputError, StorageError

FORMAT_VERSION = 2
"""Format 2 adds applied models. A project stays in format 1 until it holds one."""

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
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
# How long another window's write may take. Longer outlasts a larger import, and is slower to tell of a stuck lock.
_WAIT_SECONDS = 60


class MarksFile:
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
            self._db = sqlite3.connect(
                uri, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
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
                    with closing(MarksFile(seed, read_only=True)) as source:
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
