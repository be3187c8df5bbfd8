"""Where a folder's project is kept."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import platformdirs
import xxhash

from napari_flock.annotation.scanning import walk
from napari_flock.errors import InputError, StorageError
from napari_flock.io.atomic import replacing

PROJECT_NAME = ".napari-flock"
MARKS_NAME = "marks.sqlite"

_POINTER_NAME = "location.txt"


def locate_project(folder: Path) -> Path:
    """Return the folder's project: inside it, or among the user's data if it cannot be written there."""
    home = _home()
    private = next(home.glob(f"{_path_key(folder)}-*"), None)
    inside = folder / PROJECT_NAME
    if private is None:
        refuse_link(inside)
        if all(os.access(path, os.W_OK) for path in (inside, inside / MARKS_NAME) if path.exists()) and (
            inside.exists() or _can_create(inside)
        ):
            return inside
        # A disk or share may be mounted under another name next time.
        content = _content_key(folder)
        private = next(home.glob(f"*-{content}"), home / f"{_path_key(folder)}-{content}")
    pointer = private / _POINTER_NAME
    if not pointer.exists():
        return private
    chosen = Path(pointer.read_text("utf-8"))
    if not (chosen / MARKS_NAME).exists():
        raise InputError(
            f"The project of {folder} is kept in {chosen}, which cannot be reached. Reconnect it, or delete {pointer}."
        )
    return chosen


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
    private = next(_home().glob(f"{key}-*"), _home() / f"{key}-{_content_key(folder)}")
    make_folder(private)
    with replacing(private / _POINTER_NAME) as temporary:
        temporary.write_text(str(project), "utf-8")


def make_folder(path: Path) -> None:
    """Create a folder that whoever may write beside it may write in too, so that colleagues can carry on."""
    try:
        if not path.is_dir():
            path.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # Some shares have no permissions to set.
                path.chmod(path.parent.stat().st_mode & 0o3777 | 0o700)
    except OSError as error:
        raise StorageError(f"Cannot create {path}: {error.strerror}.") from error


def refuse_link(path: Path) -> None:
    """Refuse a link among a project's files, through which writing would land somewhere else."""
    if os.path.lexists(path) and Path(os.path.realpath(path)).parent != Path(os.path.realpath(path.parent)):
        raise InputError(f"{path} is a link to somewhere else, and a project is never written through one. Remove it.")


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
    found = sorted(path for path, _ in islice(walk(folder, {}), 20_000))
    for path in found[:: max(1, len(found) // 16)]:
        with suppress(OSError), (folder / path).open("rb") as file:
            key.update(path.encode() + file.read(2**20))
    return key.hexdigest() if found else _path_key(folder)
