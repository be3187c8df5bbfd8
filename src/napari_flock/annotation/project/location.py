"""Where a folder's project is kept."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import platformdirs
import xxhash

from napari_flock.annotation.folder.safe_writing import make_folder, refuse_link
from napari_flock.annotation.folder.scanning import walk
from napari_flock.errors import InputError, StorageError
from napari_flock.io.atomic import replacing

PROJECT_NAME = ".napari-flock"
MARKS_NAME = "marks.sqlite"

_POINTER_NAME = "location.txt"


def locate_project(folder: Path, belongs: Callable[[Path, Path, bool], bool] = lambda *_: True) -> Path:
    """Return the folder's project: the one that was chosen, the one inside it, or one among the user's data.

    The folder's own always comes before a private one, if it can be written. ``belongs(folder, private, same_images)``
    tells whether a private one is this folder's.
    """
    home, inside = _home(), folder / PROJECT_NAME
    privates = sorted(home.glob(f"{_path_key(folder)}-*"))
    if chosen := next(filter(None, (_chosen(private) for private in privates)), None):
        return _reachable(folder, *chosen)
    refuse_link(inside)
    if (not privates or (inside / MARKS_NAME).exists()) and _can_write(inside):
        return inside
    # A disk or share may be mounted under another name next time.
    content = _content_key(folder)
    for private in dict.fromkeys([*sorted(home.glob(f"*-{content}"), key=privates.count, reverse=True), *privates]):
        if chosen := _chosen(private):
            return _reachable(folder, *chosen)
        if belongs(folder, private, private.name.endswith(content)):
            return private
    if _can_write(inside):
        return inside
    private = home / f"{_path_key(folder)}-{content}"
    return private.with_name(f"{_path_key(folder)}-{secrets.token_hex(4)}-{content}") if private.exists() else private


def is_private(project: Path) -> bool:
    """Tell whether a project lies among the user's data, where no colleague sees it."""
    return project.parent == _home()


def projects_of(folders: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield each folder with each project that it has, inside it or elsewhere for this user."""
    privates: defaultdict[str, list[Path]] = defaultdict(list)
    for private in sorted(_home().glob("*-*")):
        privates[private.name.partition("-")[0]] += [private, *(_chosen(private) or ())[:1]]
    for folder in folders:
        for project in dict.fromkeys([folder / PROJECT_NAME, *privates.get(_path_key(folder), ())]):
            if os.access(project / MARKS_NAME, os.R_OK):
                yield folder, project


def ticks_file(folder: Path) -> Path:
    """Return where this user's unsubmitted ticks on a folder are kept."""
    return _home().with_name("ticks") / f"{_path_key(folder)}.json"


def has_project(folder: Path, project: Path | None) -> bool:
    """Tell whether opening the folder would find a marks file, without creating anything."""
    if project is not None:
        return (project / MARKS_NAME).exists()
    return (folder / PROJECT_NAME / MARKS_NAME).exists() or any(
        any(_home().glob(pattern)) for pattern in (f"{_path_key(folder)}-*", f"*-{_content_key(folder)}")
    )


def remember_project(folder: Path, project: Path) -> None:
    """Make `locate_project` answer with ``project`` from now on, for this user."""
    key = _path_key(folder)
    private = min(_home().glob(f"{key}-*"), default=None) or _home() / f"{key}-{_content_key(folder)}"
    make_folder(private)
    with replacing(private / _POINTER_NAME) as temporary:
        temporary.write_text(str(project), "utf-8")


def _chosen(private: Path) -> tuple[Path, Path] | None:
    """Return the project that the user chose in place of a private one, and the file that says so."""
    pointer = private / _POINTER_NAME
    return (Path(pointer.read_text("utf-8")), pointer) if pointer.exists() else None


def _reachable(folder: Path, chosen: Path, pointer: Path) -> Path:
    if not (chosen / MARKS_NAME).exists():
        raise InputError(
            f"The project of {folder} is kept in {chosen}, which cannot be reached. Reconnect it, or delete {pointer}."
        )
    return chosen


def _can_write(project: Path) -> bool:
    present = [path for path in (project, project / MARKS_NAME) if path.exists()]
    return all(os.access(path, os.W_OK) for path in present) if present else _can_create(project)


def _can_create(path: Path) -> bool:
    if not os.access(path.parent, os.W_OK):
        return False
    try:
        make_folder(path)
    except StorageError as error:
        if isinstance(error.__cause__, PermissionError):  # Windows and some shares promise access that they refuse.
            return False
        raise
    return True


def _home() -> Path:
    return platformdirs.user_data_path("napari-flock", appauthor=False) / "projects"


def _path_key(folder: Path) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(folder))


def _content_key(folder: Path) -> str:
    key = xxhash.xxh3_64()
    found = sorted(islice(walk(folder), 20_000))
    for path in found[:: max(1, len(found) // 16)]:
        with suppress(OSError), (folder / path).open("rb") as file:
            key.update(path.encode() + file.read(2**20))
    return key.hexdigest() if found else _path_key(folder)
