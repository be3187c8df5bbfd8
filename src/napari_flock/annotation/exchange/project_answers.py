"""Another project's marks and predictions, as rows to import."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.project.history import ActionHistory
from napari_flock.annotation.project.identity import Identities
from napari_flock.annotation.project.other_projects import OtherProject
from napari_flock.annotation.project.statuses import CurrentAnswers, Status
from napari_flock.annotation.project.store import Store
from napari_flock.execution import Job


class Answers(NamedTuple):
    """What a project holds: rows as `label_tables.read_answers` gives them, and its sets of exclusive labels."""

    rows: pd.DataFrame
    exclusive: list[list[str]]
    revision: int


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
