"""Making a project's folders so that colleagues can use them, and never writing through a link."""

import os
from contextlib import suppress
from pathlib import Path

from napari_flock.errors import InputError, StorageError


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
