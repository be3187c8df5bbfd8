"""Files that can always be made again: each is written whole, carries a checksum, and is ignored if damaged."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from napari_flock.annotation.folder.safe_writing import make_folder, refuse_link
from napari_flock.io.atomic import replacing

CACHE_NAME = "cache-1"
"""The number is the format's version: another version keeps its own cache."""

_CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class Cache:
    """A folder of cached files, ``parts`` deep inside a project. Several windows may share it."""

    project: Path
    parts: tuple[str, ...] = (CACHE_NAME,)

    @property
    def path(self) -> Path:
        """The folder."""
        return self.project.joinpath(*self.parts)

    def below(self, name: str) -> "Cache":
        """Return the cache in a subfolder."""
        return Cache(self.project, (*self.parts, name))

    def names(self, pattern: str) -> list[str]:
        """Return the names of the files that match a glob pattern."""
        return sorted(path.name for path in self.path.glob(pattern) if path.is_file())

    def read(self, name: str) -> memoryview | None:
        """Return what was written under a name, or None if it is absent or damaged."""
        try:
            content = memoryview((self.path / name).read_bytes() if (self.path / name).is_file() else b"")
        except OSError:
            return None
        data, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        return data if xxhash.xxh3_64_digest(data) == checksum else None

    def prepare(self) -> None:
        """Create the folder."""
        for folder in self._checked_folders():
            make_folder(folder)

    def write(self, name: str, data: bytes) -> None:
        """Store ``data`` under a name."""
        self.prepare()
        with replacing(self.path / name) as temporary, temporary.open("wb") as file:
            file.write(data)
            file.write(xxhash.xxh3_64_digest(data))

    def remove(self, name: str) -> None:
        """Remove a file or subfolder, if that can be done."""
        self._checked_folders()
        shutil.rmtree(self.path / name, ignore_errors=True)
        with suppress(OSError):
            (self.path / name).unlink()

    def _checked_folders(self) -> list[Path]:
        folders = [self.project.joinpath(*self.parts[: depth + 1]) for depth in range(len(self.parts))]
        for folder in folders:
            refuse_link(folder)
        return folders
