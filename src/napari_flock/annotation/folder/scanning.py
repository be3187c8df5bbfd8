"""Finding a folder's pictures."""

import os
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from napari_flock.annotation.folder.channel_files import group_channel_files
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.filenames import PICTURE_SUFFIXES

# Every path is held in memory. This is five times the largest folder that is benchmarked.
MAX_IMAGES = 5_000_000

_SYSTEM_FOLDERS = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir", "#recycle"})
_OTHER_IMAGE_SUFFIXES = frozenset({".avif", ".cr2", ".dcm", ".dng", ".heic", ".nef", ".nii"})
# Arrow holds the GIL while it converts. Smaller steps stall a window less, and cost more calls.
_TEXTS_PER_STEP = 50_000
_WINDOWS_HIDDEN = 0x2
# More would make progress and cancelling coarser.
_FILES_PER_STEP = 1024
_PLAIN_PICTURES = re.compile(rf"(?ai)(?:(?!\.)[ -.0-~]+(?:{'|'.join(map(re.escape, sorted(PICTURE_SUFFIXES)))})/)+")


@dataclass(frozen=True)
class Listing:
    """The pictures that a scan found. A picture's number is its place in `paths`.

    Attributes
    ----------
    paths : list of str
        Relative paths, sorted.
    sizes, stamps : ndarray of int64
        Bytes on disk, and a number that changes whenever the file is written, renamed or copied.
    channel_files : dict
        For a picture that is saved as a file for each channel, those files. Its path is the first of them.
    problems : dict
        What was passed over, with the reason.
    layout : str
        A name for the way in which files make up pictures, under which what depends on that is cached.
    """

    folder: Path
    paths: list[str]
    sizes: np.ndarray
    stamps: np.ndarray
    channel_files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    layout: str = "single"

    @classmethod
    def of(cls, folder: Path, paths: pa.Array, *fields: Any, **named: Any) -> "Listing":
        """Return the listing of paths that are an Arrow array already."""
        listing = cls(folder, paths.to_numpy(False).tolist(), *fields, **named)
        vars(listing)["path_array"] = paths
        return listing

    @cached_property
    def keys(self) -> np.ndarray:
        """A hash of each path."""
        return path_keys(self.paths)

    @cached_property
    def path_array(self) -> pa.Array:
        """The paths as an Arrow array."""
        return text_array(self.paths)

    def find(self, path: str) -> int:
        """Return the number of the picture at exactly this path, or -1."""
        number = bisect_left(self.paths, path)
        return number if number < len(self.paths) and self.paths[number] == path else -1

    def files(self, number: int) -> list[str]:
        """Return the absolute paths of a picture's files."""
        path = self.paths[number]
        return [f"{self.folder}/{file}" for file in self.channel_files.get(path, (path,))]


def scan(folder: Path, *, join_channels: bool | str, skip: Path, job: Job) -> Listing:
    """List the pictures in and below ``folder``, but for those in the folder ``skip``."""
    paths, facts, count = [text_array([])], [np.empty((0, 3), np.int64)], 0
    problems: dict[str, str] = {}
    for found, statuses in _batches(folder, problems, skip):
        if (count := count + len(found)) > MAX_IMAGES:
            raise InputError(f"{folder} holds more than {MAX_IMAGES:,} pictures. Annotate its subfolders one by one.")
        job.report(0.0, f"Looking for images: {count:,} so far")
        paths.append(pa.array(found, pa.large_string()))
        facts.append(_facts(statuses))
    order = pc.sort_indices(unsorted := pa.concat_arrays(paths)).to_numpy()
    sizes, written, changed = np.concatenate(facts)[order].T
    stamps = (written * 31 + changed + sizes) % 2**56
    listing = Listing.of(folder, unsorted.take(order), sizes.copy(), stamps, problems=problems)
    return _with_channels_joined(listing, join_channels) if join_channels else listing


def walk(folder: Path) -> Iterator[str]:
    """Yield each picture's relative path."""
    return (path for paths, _ in _batches(folder, {}, None) for path in paths)


def _batches(
    folder: Path, problems: dict[str, str], skip: Path | None
) -> Iterator[tuple[list[str], list[os.stat_result]]]:
    """Yield the pictures' relative paths and statuses, some at a time, entering each real folder once."""
    seen = {os.path.realpath(skip)} if skip else set()
    # Links wait at the back, so that a picture goes by its real path if it has one inside the folder.
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        if (real := os.path.realpath(folder / prefix)) in seen and prefix:
            continue
        if prefix and folder.is_relative_to(real):
            continue  # A link upward would pull in the folder's neighbours.
        seen.add(real)
        below: list[tuple[str, bool]] = []
        try:
            with _entries(folder / prefix) as entries:
                while batch := list(islice(entries, _FILES_PER_STEP)):
                    yield _pictures(batch, prefix, below, problems)
        except OSError as error:
            if not prefix:
                raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
            problems[prefix] = f"Cannot read the folder: {error.strerror}."
        waiting.extendleft(sorted((path for path, linked in below if not linked), reverse=True))
        waiting.extend(sorted(path for path, linked in below if linked))


def path_keys(paths: Sequence[str]) -> np.ndarray:
    """Return a 64-bit hash of each path."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, paths)), np.uint64, len(paths)).view(np.int64)


def text_array(texts: list[str]) -> pa.Array:
    """Return the texts as an Arrow array, in steps between which other threads can run."""
    steps = range(0, len(texts) + 1, _TEXTS_PER_STEP)
    return pa.concat_arrays([pa.array(texts[at : at + _TEXTS_PER_STEP], pa.large_string()) for at in steps])


@contextmanager
def _entries(folder: Path) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Open a folder so that, where the system allows it, a file's status is found without going down its whole path."""
    with ExitStack() as stack:
        if os.scandir in os.supports_fd:
            stack.callback(os.close, opened := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            yield stack.enter_context(os.scandir(opened))
        else:
            yield stack.enter_context(os.scandir(folder))


def _pictures(
    entries: list[os.DirEntry[str]], prefix: str, below: list[tuple[str, bool]], problems: dict[str, str]
) -> tuple[list[str], list[os.stat_result]]:
    """Return the paths and statuses of the pictures among some entries."""
    names = [entry.name for entry in entries]
    # Most of a large folder's batches are plain pictures throughout, which is told at once.
    if os.name != "nt" and _PLAIN_PICTURES.fullmatch("/".join(names) + "/"):
        with suppress(OSError):
            if all(map(os.DirEntry.is_file, entries)):
                return [prefix + name for name in names], list(map(os.DirEntry.stat, entries))
    found = {prefix + entry.name: status for entry in entries if (status := _inspect(entry, prefix, below, problems))}
    return list(found), list(found.values())


def _facts(statuses: list[os.stat_result]) -> np.ndarray:
    """Return a row of size, time of writing and time of change for each status."""
    rows = list(chain.from_iterable(map(attrgetter("st_size", "st_mtime_ns", "st_ctime_ns"), statuses)))
    try:
        return np.array(rows, np.int64).reshape(-1, 3)
    except OverflowError:  # A time centuries away, as some archives give.
        return np.array([value % 2**56 for value in rows], np.int64).reshape(-1, 3)


def _inspect(
    entry: os.DirEntry[str], prefix: str, below: list[tuple[str, bool]], problems: dict[str, str]
) -> os.stat_result | None:
    """Return a picture's status; note a subfolder or a problem."""
    name = entry.name
    if name.startswith("."):
        return None
    suffix = name[name.rfind(".") :].lower()
    try:
        if not name.isascii():
            name.encode()
        if entry.is_dir():
            if name.lower() not in _SYSTEM_FOLDERS:
                below.append((f"{prefix}{name}/", entry.is_symlink()))
        elif suffix in PICTURE_SUFFIXES:
            status = entry.stat()
            if entry.is_file() and not getattr(status, "st_file_attributes", 0) & _WINDOWS_HIDDEN:
                return status
        elif suffix in _OTHER_IMAGE_SUFFIXES:
            problems[prefix + name] = f"{suffix} files are not read here. Convert them to TIFF or PNG."
    except UnicodeEncodeError:
        if suffix in PICTURE_SUFFIXES or entry.is_dir():
            problems[prefix + name.encode(errors="replace").decode()] = "Its name is not valid text. Rename it."
    except OSError as error:
        if suffix in PICTURE_SUFFIXES:
            problems[prefix + name] = f"Cannot read the file: {error.strerror}."
    return None


def _with_channels_joined(listing: Listing, how: bool | str) -> Listing:
    images, channels, problems = group_channel_files(listing.paths, how if isinstance(how, str) else None)
    sizes, stamps, channel_files = listing.sizes.copy(), listing.stamps.copy(), {}
    for files in images:
        if len(files) > 1:
            channel_files[listing.paths[files[0]]] = tuple(listing.paths[file] for file in files)
            sizes[files[0]], stamps[files[0]] = sizes[files].sum(), stamps[files].sum()
    kept = sorted(files[0] for files in images)
    layout = "joined" if channel_files else "single"
    if channel_files and isinstance(how, str):
        layout += f"-{xxhash.xxh3_64_hexdigest('/'.join(channels).encode())}"
    paths = [listing.paths[file] for file in kept]
    return Listing(listing.folder, paths, sizes[kept], stamps[kept], channel_files, listing.problems | problems, layout)
