"""What a batch remembers about its output folder, so that it can resume and never replaces another's file."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_flock.errors import InputError, StorageError
from napari_flock.io import formats
from napari_flock.io.atomic import replacing

VERSION = 1
FOLDER = ".napari-flock-batch"


def digest(value: object) -> str:
    """Return a short text that changes whenever ``value``, as JSON, does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def stamp(path: Path) -> str | None:
    """Return a text that changes when a file, or what a folder directly holds, does; None if it is not there."""
    try:
        entries = sorted(path.iterdir()) if path.is_dir() else [path]
        return digest([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, entries)])
    except OSError:
        return None


def is_output(path: Path) -> bool:
    """Whether a batch wrote ``path``."""
    return os.path.lexists(Ledger(path.parent).note(path.name, ".json"))


@dataclass(frozen=True)
class Ledger:
    """A receipt for each file that a batch wrote, in a hidden folder beside them.

    Each receipt is a file of its own, so that workers on many machines need no lock.
    """

    folder: Path

    def note(self, name: str, suffix: str) -> Path:
        """Return the path of something kept about the output ``name``."""
        return self.folder / FOLDER / f"{digest(name)}{suffix}"

    def create(self) -> None:
        """Make the folders, or say why the outputs could not be written."""
        try:
            (self.folder / FOLDER).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot write in {self.folder}: {error.strerror or error}.") from error

    def remove_if_empty(self, *, with_folder: bool) -> None:
        """Undo `create` if nothing came to be written."""
        with suppress(OSError):
            (self.folder / FOLDER).rmdir()
            if with_folder:
                self.folder.rmdir()

    def facts(self, name: str) -> dict[str, Any] | None:
        """Return what was noted about an output, if the file is still as it was written."""
        receipt = self._receipt(self.note(name, ".json"))
        return receipt["facts"] if receipt and receipt["stamps"][0] == stamp(self.folder / name) else None

    def every(self) -> dict[str, dict[str, Any]]:
        """Return the facts of all the outputs that are still as they were written."""
        names = [receipt["name"] for path in (self.folder / FOLDER).glob("*.json") if (receipt := self._receipt(path))]
        return {name: facts for name in sorted(names, key=formats.natural_order) if (facts := self.facts(name))}

    def may_write(self, name: str, **same: Any) -> bool:
        """Whether ``name`` is free, or is an untouched output whose facts include ``same``."""
        if not os.path.lexists(self.folder / name):
            return True
        receipt = self._receipt(self.note(name, ".json"))
        untouched = receipt is not None and stamp(self.folder / name) in receipt["stamps"]
        return untouched and receipt is not None and same.items() <= receipt["facts"].items()

    @contextmanager
    def writing(self, name: str, facts: dict[str, Any]) -> Iterator[Path]:
        """Yield the path to write an output to; then note it, and only then move it into place.

        The receipt also keeps the stamp of the file being replaced, in case the run dies between the two.
        """
        target = self.folder / name
        with replacing(target) as temporary:
            try:
                yield temporary
            except StorageError as error:
                raise StorageError(str(error).replace(str(temporary), str(target))) from error.__cause__
            receipt = {"version": VERSION, "name": name, "stamps": [stamp(temporary), stamp(target)], "facts": facts}
            with replacing(self.note(name, ".json")) as path:
                path.write_text(json.dumps(receipt), encoding="utf-8")

    def sweep(self, names: Collection[str]) -> None:
        """Remove what a killed process left of these outputs."""
        for scratch in self.folder.glob(".partial-*"):
            inside = {re.sub(r"\.aux\.xml$", "", path.name) for path in (*scratch.glob("[!.]*"), *scratch.glob(".*/*"))}
            if inside <= set(names):
                shutil.rmtree(scratch, ignore_errors=True)

    def _receipt(self, path: Path) -> dict[str, Any] | None:
        try:
            receipt = json.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None
        match receipt:
            case {"version": int(version)} if version > VERSION:
                raise InputError(f"{self.folder} was written by a newer napari-flock (batch format {version}).")
            case {"name": str(name), "stamps": [str(), _], "facts": dict()} if Path(name).name == name:
                return receipt
        return None
