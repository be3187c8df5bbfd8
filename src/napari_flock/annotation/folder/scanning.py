"""Finding a folder's pictures."""

import os
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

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
    paths, sizes, stamps = [], [], []
    problems: dict[str, str] = {}
    for path, status in walk(folder, problems, skip):
        paths.append(path)
        sizes.append(status.st_size)
        stamps.append((status.st_mtime_ns * 31 + status.st_ctime_ns + status.st_size) % 2**56)
        if len(paths) > MAX_IMAGES:
            raise InputError(f"{folder} holds more than {MAX_IMAGES:,} pictures. Annotate its subfolders one by one.")
        if len(paths) % 2048 == 0:
            job.report(0.0, f"Looking for images: {len(paths):,} so far")
    order = pc.sort_indices(text_array(paths)).to_numpy()
    listing = Listing(
        folder,
        np.array(paths, object)[order].tolist(),
        np.array(sizes, np.int64)[order],
        np.array(stamps, np.int64)[order],
        problems=problems,
    )
    return _with_channels_joined(listing, join_channels) if join_channels else listing


def walk(folder: Path, problems: dict[str, str], skip: Path | None = None) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each picture's relative path and status, entering each real folder once."""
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
            with os.scandir(folder / prefix) as entries:
                for entry in entries:
                    if (status := _inspect(entry, prefix, below, problems)) is not None:
                        yield prefix + entry.name, status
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
