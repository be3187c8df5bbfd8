"""Copies of work that has not been saved, among the user's own data, so that it outlives the viewer."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from napari_flock.workflows.work.naming import WORK_SUFFIX

if TYPE_CHECKING:
    from napari_flock.workflows.work.work_file import Work

# One thread keeps writing and dropping in order, and Python waits for it as it exits.
_writer = ThreadPoolExecutor(1, "napari-flock backup")
_newest: dict[str, "Work | None"] = {}


def _folder() -> Path:
    return user_data_path("napari-flock") / "unsaved work"


def keep(key: str, work: "Work | None") -> Future[None]:
    """Write the copy called ``key`` in the background, or drop it if there is no ``work``."""
    _newest[key] = work
    try:
        return _writer.submit(_write, key)
    except RuntimeError:  # Python is exiting, and starts no more work on threads.
        _write(key)
        done = Future[None]()
        done.set_result(None)
        return done


def _write(key: str) -> None:
    from napari_flock.workflows.work.work_file import save_work

    path = _folder() / f"{key}{WORK_SUFFIX}"
    if key not in _newest:  # An earlier turn has written this state already.
        return
    if (work := _newest.pop(key)) is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        save_work(path, work)


def kept() -> list[Path]:
    """Return the copies, the newest first, once those that are being written are there. Each one's stem is its key."""
    _writer.submit(int).result()
    with suppress(OSError):
        return sorted(_folder().glob(f"*{WORK_SUFFIX}"), key=lambda path: -path.stat().st_mtime)
    return []


def is_copy(path: Path) -> bool:
    """Tell whether a work file is one of the copies."""
    return path.parent == _folder()
