"""Marks on a folder's images that lie in another project: a parent's, a subfolder's, or a private copy."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_flock.annotation.folder.scanning import walk
from napari_flock.annotation.project.actions import State
from napari_flock.annotation.project.location import PROJECT_NAME, projects_of
from napari_flock.annotation.project.store import Store
from napari_flock.errors import FlockError


class OtherProject(NamedTuple):
    """A project, and the folder to which its paths are relative."""

    folder: Path
    project: Path

    def __str__(self) -> str:
        if self.project == self.folder / PROJECT_NAME:
            return f"{self.folder} has a project of its own, with marks on these images that are not shown here."
        return f"Marks on the images of {self.folder} that are not shown here are kept in {self.project}."

    @property
    def setting(self) -> str:
        """The name under which a project remembers the revision of this one that it has imported."""
        return f"imported {self.project.as_posix().encode(errors='replace').decode()}"


def projects_around(folder: Path, subfolders: Iterable[str]) -> Iterator[OtherProject]:
    """Yield every project of the folder, of those above it and of those below it."""
    folders = [folder, *folder.parents, *(folder / name for name in subfolders)]
    return (OtherProject(*pair) for pair in projects_of(folders))


def projects_with_marks(folder: Path) -> list[OtherProject]:
    """Return the projects with marks on the images of a folder that has none of its own, and create nothing."""
    subfolders = {parent for path in walk(folder) for parent in accumulate(path.split("/")[:-1], "{}/{}".format)}
    return with_unseen_marks(projects_around(folder, sorted(subfolders)), folder, None)


def with_unseen_marks(others: Iterable[OtherProject], folder: Path, store: Store | None) -> list[OtherProject]:
    """Return the projects with work on the folder's images that ``store`` neither holds nor has imported."""
    known, found = store.history() if store else {}, []
    for other in others:
        if store and other.project == store.path.parent:
            continue
        below = f"{folder.relative_to(other.folder).as_posix()}/" if other.folder in folder.parents else ""
        imported = int((store and store.setting(other.setting)) or 0)
        try:
            with closing(Store(other.project, read_only=True)) as theirs, theirs.transaction(write=False):
                unseen = [
                    logged.number
                    for key, logged in theirs.history().items()
                    if key not in known and logged.state == State.DONE and logged.revision > imported
                ]
                paths = theirs.images(0)[0] if unseen and below else []
                ours = np.array([path.startswith(below) for path in paths], bool)
                for action in (theirs.action(number, theirs.n_images()) for number in unseen):
                    if any(
                        ours[part["image"]].any() if below else len(part)
                        for part in (*action.marks.values(), *action.predictions.values())
                    ):
                        found.append(other)
                        break
        except FlockError:
            found.append(other)  # It may hold marks, and opening it says what is wrong.
    return found
