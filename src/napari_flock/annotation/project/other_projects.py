"""Marks on a folder's images that lie in another project: a parent's, a subfolder's, or a private copy."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.folder.scanning import walk
from napari_flock.annotation.project.history import ActionHistory
from napari_flock.annotation.project.identity import Identities
from napari_flock.annotation.project.location import PROJECT_NAME, projects_of
from napari_flock.annotation.project.statuses import CurrentAnswers, Status
from napari_flock.annotation.project.store import State, Store
from napari_flock.errors import FlockError
from napari_flock.execution import Job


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


class Answers(NamedTuple):
    """What a project holds: rows as `label_tables.read_answers` gives them, and its sets of exclusive labels."""

    rows: pd.DataFrame
    exclusive: list[list[str]]
    revision: int


def projects_around(folder: Path, subfolders: Iterable[str]) -> Iterator[OtherProject]:
    """Yield every project of the folder, of those above it and of those below it."""
    folders = [folder, *folder.parents, *(folder / name for name in subfolders)]
    return (OtherProject(*pair) for pair in projects_of(folders))


def projects_with_marks(folder: Path) -> list[OtherProject]:
    """Return the projects with marks on the images of a folder that has none of its own, and create nothing."""
    subfolders = {parent for path, _ in walk(folder, {}) for parent in accumulate(path.split("/")[:-1], "{}/{}".format)}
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
                ours = np.array([path.startswith(below) for path in theirs.images(0)[0]] if unseen else [], bool)
                for action in (theirs.action(number, len(ours)) for number in unseen):
                    if any(
                        ours[part["image"]].any() for part in (*action.marks.values(), *action.predictions.values())
                    ):
                        found.append(other)
                        break
        except FlockError:
            found.append(other)  # It may hold marks, and opening it says what is wrong.
    return found


def read_project(other: OtherProject, catalogue: Catalogue, job: Job) -> Answers:
    """Return the other project's marks and predictions on the catalogue's images, and change nothing in it."""
    history, identities = ActionHistory(inherited=0), Identities(catalogue)
    with closing(Store(other.project, read_only=True)) as store, store.transaction(write=False):
        (paths, sizes, digests), (revision, states) = store.images(0), store.states(0)
        history.update(revision, states, {number: store.action(number, len(paths)) for number in states})
    paths = list(map(_rebased(other.folder, catalogue.listing.folder), paths))
    outside = np.array([path.startswith("../") for path in paths], bool)
    identities.extend(paths, np.where(outside, -1, sizes), np.where(outside, 0, digests))
    identities.follow(job)
    current, parts = CurrentAnswers(history, identities), []
    sets: dict[object, list[str]] = {}
    for label, log in history.labels.items():
        sets.setdefault(log.exclusive_set, []).append(label)
        marks, predictions = current.own(label), current.own(label, predicted=True)
        for decisions in (marks, predictions.where(~np.isin(predictions.slots, marks.slots))):
            slots, statuses, entries = decisions.where(~outside[decisions.entries["image"]])
            columns = {name: entries[name] for name in ("answer", "score", "time")}
            flags = {"changed": statuses == Status.CHANGED, "missing": slots >= len(catalogue)}
            keys = pd.array(current.paths(slots), "string")
            parts.append(
                pd.DataFrame({"key": keys, "label": label, "predicted": statuses < Status.NO, **columns, **flags})
            )
    names = ["key", "label", "predicted", "answer", "score", "time", "changed", "missing"]
    rows = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)
    rows = rows.assign(verbatim=True, problem=np.where(rows["missing"], "It is about a file that has gone.", ""))
    return Answers(rows.set_axis(rows.index + 1), [names for key, names in sets.items() if key], revision)


def _rebased(theirs: Path, ours: Path) -> Callable[[str], str]:
    """Return what turns a path from one folder into one from another above or below it; "../" leads outside."""
    if theirs.is_relative_to(ours):
        way = "" if theirs == ours else f"{theirs.relative_to(ours).as_posix()}/"
        return lambda path: way + path
    way = f"{ours.relative_to(theirs).as_posix()}/"
    return lambda path: path.removeprefix(way) if path.startswith(way) else f"../{path}"
