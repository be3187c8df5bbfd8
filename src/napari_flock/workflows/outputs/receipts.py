"""What a batch remembers about its output folder, so that it can resume and never replaces another's file."""

import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout

from napari_flock.errors import InputError, StorageError
from napari_flock.io import filenames
from napari_flock.io.atomic import replacing
from napari_flock.io.sources import side_files, source_files

VERSION = 2
FOLDER = ".napari-flock-batch"
SET_ASIDE = "set-aside"


def digest(value: object) -> str:
    """Return a short text that changes whenever ``value``, as JSON, does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def stamp(files: Sequence[Path]) -> str | None:
    """Return a text that changes with the sizes and times of files; None if one is not there."""
    try:
        return digest([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)])
    except OSError:
        return None


def checksum(files: Sequence[Path]) -> str | None:
    """Return a text that changes with the bytes of files; None if one cannot be read."""
    sums = []
    try:
        for path in files:
            with path.open("rb") as file:
                sums.append(hashlib.file_digest(file, xxhash.xxh3_128).hexdigest())
    except OSError:
        return None
    return digest(sums)


def stamp_of_format_1(path: Path) -> str | None:
    """Return the stamp that receipts of format 1 have. Of a folder it covers only what that directly holds."""
    try:
        return stamp(sorted(path.iterdir()) if path.is_dir() else [path])
    except OSError:
        return None


def _files(output: Path) -> list[Path]:
    return source_files(output) if filenames.is_folder(output) else [output]


@dataclass(frozen=True)
class Receipt:
    """What is known about one output.

    Attributes
    ----------
    name : str
        Its file's name.
    facts : dict
        ``rule`` is the key of the model or settings that made it. A label file also has ``image`` and ``rows``,
        and what was made from one has its ``kind`` and what it was ``made_from``.
    stamps : list
        The stamp of the file that the facts describe, and that of the file which it replaced.
    checksum : str, optional
        That of the file which the facts describe, so that a copy of the folder is as good as the folder.
    """

    name: str
    facts: dict[str, Any]
    stamps: list[str | None]
    checksum: str | None = None
    version: int = VERSION

    @property
    def is_labels(self) -> bool:
        """Whether it is that of a label file, and not of a summary."""
        return "rows" in self.facts


@dataclass(frozen=True)
class Receipts:
    """A receipt for each file that a batch wrote, in a hidden folder beside them.

    Each receipt is a file of its own, so that the workers of one run, on many machines, need no lock.
    """

    folder: Path

    def exist(self) -> bool:
        """Whether a batch has written in the folder."""
        return filenames.is_folder(self.folder / FOLDER)

    def knows(self, name: str) -> bool:
        """Whether a batch wrote the file ``name``."""
        return os.path.lexists(self._kept(name, ".json"))

    def thumbnail(self, name: str) -> Path:
        """Return the path of the overlay of the label file ``name``."""
        return self._kept(name, ".png")

    def object_table(self, name: str) -> Path:
        """Return the path of the table of the objects in the file ``name``."""
        return self._kept(name, ".parquet")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folders and keep other runs out. They are removed again if nothing comes to be written."""
        hidden, fresh = self.folder / FOLDER, not os.path.lexists(self.folder)
        lock = FileLock(hidden / "lock", timeout=0)
        try:
            hidden.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another run is writing in {self.folder}. Wait for it, or choose another folder."
            ) from error
        except OSError as error:
            raise StorageError(f"Cannot write in {self.folder}: {error.strerror or error}.") from error
        try:
            yield
        finally:
            with suppress(OSError):
                if {path.name for path in hidden.iterdir()} <= {"lock"}:
                    (hidden / "lock").unlink(missing_ok=True)
            lock.release()
            with suppress(OSError):
                hidden.rmdir()
                if fresh:
                    self.folder.rmdir()

    def read(self) -> dict[str, Receipt]:
        """Return the receipts of the outputs that are there, by name and in natural order."""
        there = (each for each in self._every() if os.path.lexists(self.folder / each.name))
        return {each.name: each for each in sorted(there, key=lambda each: filenames.natural_order(each.name))}

    def of(self, name: str) -> Receipt | None:
        """Return the receipt of one output, if it has one."""
        return next(self._every([self._kept(name, ".json")]), None)

    def describes(self, receipt: Receipt) -> bool:
        """Whether the file is still the one that the receipt's facts are about."""
        if self._stamp(receipt) == receipt.stamps[0]:
            return True
        return receipt.checksum is not None and self.checksum(receipt.name) == receipt.checksum

    def is_unfinished(self, receipt: Receipt) -> bool:
        """Whether a run died after writing the receipt, so that the file is still the one that it was to replace."""
        return receipt.stamps[1] not in (None, receipt.stamps[0]) and self._stamp(receipt) == receipt.stamps[1]

    def checksum(self, name: str) -> str | None:
        """Return the checksum of an output as it is now."""
        return checksum(_files(self.folder / name))

    def as_it_is(self, name: str) -> Receipt:
        """Return a receipt for a file as it is now, still without facts."""
        return Receipt(name, {}, [stamp(_files(self.folder / name)), None], self.checksum(name))

    def save(self, receipt: Receipt) -> Receipt:
        """Store a receipt, and return it."""
        with replacing(self._kept(receipt.name, ".json")) as path:
            path.write_text(json.dumps(asdict(receipt)), encoding="utf-8")
        return receipt

    @contextmanager
    def writing(self, name: str, facts: dict[str, Any]) -> Iterator[Path]:
        """Yield the path to write an output to; then store its receipt, and only then move it into place."""
        target = self.folder / name
        with replacing(target) as temporary:
            try:
                yield temporary
            except StorageError as error:
                raise StorageError(str(error).replace(str(temporary), str(target))) from error.__cause__
            files = _files(temporary)
            self.save(Receipt(name, facts, [stamp(files), stamp(_files(target))], checksum(files)))

    def rename(self, receipt: Receipt, name: str) -> Receipt:
        """Give an output another name. It has a receipt at every moment."""
        renamed = self.save(replace(receipt, name=name))
        with suppress(OSError):
            self.thumbnail(receipt.name).replace(self.thumbnail(name))
        self._move(receipt.name, self.folder / name)
        return renamed

    def set_aside(self, name: str) -> Path:
        """Move a label file into a subfolder, where it replaces nothing and no table counts it; return its path."""
        stem, suffix = filenames.stem(name), filenames.suffix(name)
        numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(2))
        paths = (self.folder / SET_ASIDE / each for each in itertools.chain([name], numbered))
        target = next(path for path in paths if not os.path.lexists(path))
        self._move(name, target)
        return target

    def sweep(self, names: Collection[str]) -> None:
        """Remove what a killed process left of these outputs, and the receipts of files that are gone."""
        for scratch in self.folder.glob(".partial-*"):
            inside = {
                re.sub(r"\.(aux\.xml|taught|raw)$", "", path.name)
                for path in (*scratch.glob("[!.]*"), *scratch.glob(".*/*"))
            }
            if inside <= set(names):
                shutil.rmtree(scratch, ignore_errors=True)
        for receipt in list(self._every()):
            if not os.path.lexists(self.folder / receipt.name):
                self._kept(receipt.name, ".json").unlink(missing_ok=True)
                self.thumbnail(receipt.name).unlink(missing_ok=True)
                self.object_table(receipt.name).unlink(missing_ok=True)

    def _move(self, name: str, target: Path) -> None:
        source = self.folder / name
        try:
            target.parent.mkdir(exist_ok=True)
            for side in side_files(source):
                if side.name.startswith(name):
                    side.replace(target.with_name(target.name + side.name.removeprefix(name)))
            source.rename(target)
        except OSError as error:
            raise StorageError(f"Cannot move {source} to {target}: {error.strerror or error}.") from error

    def _kept(self, name: str, suffix: str) -> Path:
        return self.folder / FOLDER / f"{digest(name)}{suffix}"

    def _stamp(self, receipt: Receipt) -> str | None:
        path = self.folder / receipt.name
        return stamp_of_format_1(path) if receipt.version == 1 else stamp(_files(path))

    def _every(self, paths: Sequence[Path] = ()) -> Iterator[Receipt]:
        for path in paths or (self.folder / FOLDER).glob("*.json"):
            try:
                content = json.loads(path.read_text(encoding="utf-8"))
            except (OSError, ValueError):
                continue
            match content:
                case {"version": int(version)} if version > VERSION:
                    raise InputError(f"{self.folder} was written by a newer napari-flock (batch format {version}).")
                case {"version": int(version), "name": str(name), "stamps": [str(), _], "facts": dict(facts)}:
                    if Path(name).name == name:
                        yield Receipt(name, facts, content["stamps"], content.get("checksum"), version)
