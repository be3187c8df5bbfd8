"""Taking labels in, as one action that never overwrites a mark."""

import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from napari_flock.annotation.exchange.exporting import PREDICTED_SUFFIX
from napari_flock.annotation.folder.matching import ELSEWHERE, NO_IMAGE, SEVERAL_IMAGES, match_paths
from napari_flock.annotation.folder.patterns import path_fields
from napari_flock.annotation.folder.scanning import walk
from napari_flock.annotation.project.labelling import MAX_LABELS, Labelling, label_name
from napari_flock.annotation.project.statuses import CurrentAnswers, Status
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.tables.table_reading import listed

_OTHER_CONTENT = 1
"""A digest that no file has, for a mark that was flagged when it was exported."""


@dataclass(frozen=True)
class ImportReport:
    """What an import did.

    Attributes
    ----------
    marks, predictions : int
        How many were added.
    unchanged : int
        Rows that said what the project held already.
    new_labels : list of str
    skipped : DataFrame
        Each row that was left out: row, path, label and reason.
    columns : dict
        The columns of a table that were used, each with what it was taken for.
    unused_columns : list of str
    """

    marks: int
    predictions: int
    unchanged: int
    new_labels: list[str]
    skipped: pd.DataFrame
    columns: dict[str, str] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)

    def __add__(self, other: "ImportReport") -> "ImportReport":
        counts = (self.marks + other.marks, self.predictions + other.predictions, self.unchanged + other.unchanged)
        return ImportReport(*counts, self.new_labels + other.new_labels, pd.concat([self.skipped, other.skipped]))

    def __str__(self) -> str:
        text = f"Imported {self.marks:,} marks and {self.predictions:,} predictions."
        text += f" Already in the project: {self.unchanged:,}." if self.unchanged else ""
        if self.new_labels:
            text += f" New labels: {', '.join(self.new_labels[:12])}{', …' if len(self.new_labels) > 12 else '.'}"
        text += f" Left out: {len(self.skipped):,}." if len(self.skipped) else ""
        if self.columns:
            roles = dict.fromkeys(self.columns.values())
            used = (
                f"{listed(name for name in self.columns if self.columns[name] == role)} as {role}" for role in roles
            )
            text += f" Columns used: {'; '.join(used)}."
        return text + (f" Not used: {listed(self.unused_columns)}." if self.unused_columns else "")


def answers_from_subfolders(labelling: Labelling, source: Path | None, pattern: str | None) -> pd.DataFrame:
    """Return the rows that `label_tables.read_answers` would, for images that are sorted into class folders.

    The class is the top subfolder, or the first field of ``pattern``. ``source`` is another folder of that kind,
    whose files have the names that they have here.
    """
    paths = labelling.project.catalogue.paths if source is None else sorted(walk(source))
    keys = pd.Series(paths, range(1, len(paths) + 1), "string")
    if pattern is None and not keys.str.contains("/", regex=False).any():
        raise InputError(
            f"{source or labelling.project.folder} has no images in subfolders, so there are no classes to import."
        )
    labels = path_fields(paths, pattern or "^(?P<label>[^/]+)/").iloc[:, 0].fillna("").set_axis(keys.index)
    return pd.DataFrame(
        {
            "key": keys if source is None else keys.str.replace("^[^/]*/", "", regex=True),
            "label": labels.str.removesuffix(PREDICTED_SUFFIX),
            "predicted": labels.str.endswith(PREDICTED_SUFFIX),
            "problem": np.where(labels == "", "It is in no class folder.", ""),
        }
    ).assign(answer=1, score=np.nan, time=-1, changed=False, missing=False, verbatim=False)


def import_answers(
    labelling: Labelling,
    rows: pd.DataFrame,
    title: str,
    job: Job,
    *,
    root: str | None = None,
    exclusive: Sequence[list[str]] = (),
) -> ImportReport:
    """Add the answers that name one image and contradict nothing, and report the rest.

    ``root`` is what the rows call the folder. Each set of ``exclusive`` labels becomes so here, if all of it is new.
    """
    job.report(0.1, "Matching paths")
    rows = rows.rename_axis("row").reset_index()
    codes, keys = pd.factorize(rows["key"])
    rows["file"] = match_paths(keys.tolist(), labelling.project.catalogue.listing, root=root)[codes]
    _reject(rows, rows["file"] == ELSEWHERE, "It is in another folder. If that is this one, give it as the root.")
    _reject(rows, rows["file"] == NO_IMAGE, "No image in the folder has this path.")
    _reject(rows, rows["file"] == SEVERAL_IMAGES, "Several images have this name. Give its subfolder too.")
    _name_labels(rows, labels := labelling.labels)
    known = set(labels)
    pair = ["label", "file"]
    _reject(rows, rows["missing"] & rows.duplicated(pair, keep=False), "It is about a file that has gone.")
    outranked = ~rows[rows["problem"] == ""].groupby(pair)["predicted"].transform("all") & rows["predicted"]
    _reject(rows, outranked, "Another row holds a person's answer for it.")
    torn = rows[rows["problem"] == ""].groupby(pair)["answer"].transform("nunique") > 1
    _reject(rows, torn, "Another row gives the opposite answer.")

    job.report(0.3, "Importing")
    labelling.project.catalogue.read_digests(rows.loc[rows["problem"] == "", "file"].unique(), job.part(0.3, 0.9))
    with labelling.project.acting(title) as (action, current):
        _reject_conflicts(current, rows)
        usable = rows[rows["problem"] == ""]
        for label, group in usable.drop_duplicates(pair).groupby("label", sort=False):
            labelling.ensure_label(action, label)
            status = np.where(group["predicted"], Status.PREDICTED_NO, Status.NO) + group["answer"]
            now = current.statuses(label)[group["file"]]
            new = group[(now < Status.NO) & (now != status)]
            for predicted, part in new.groupby("predicted"):
                times = np.where(part["time"] < 0, int(time.time()), part["time"])
                entries = labelling.project.entries(part["file"].to_numpy(), part["answer"], part["score"], times)
                entries["digest"][part["changed"].to_numpy(bool)] = _OTHER_CONTENT
                (action.predictions if predicted else action.marks)[label] = entries
        new_labels = [str(edit[1]) for edit in action.edits]
        for names in (names for names in exclusive if known.isdisjoint(names)):
            if len(names := [name for name in new_labels if name in names]) > 1:
                action.edits.append(("exclusive", names))
        job.check()
    marks, predictions = (sum(map(len, part.values())) for part in (action.marks, action.predictions))
    skipped = rows.loc[rows["problem"] != "", ["row", "key", "label", "problem"]].sort_values("row", kind="stable")
    skipped = skipped.set_axis(["row", "path", "label", "reason"], axis=1).reset_index(drop=True)
    return ImportReport(marks, predictions, len(usable) - marks - predictions, new_labels, skipped)


def _name_labels(rows: pd.DataFrame, known: list[str]) -> None:
    """Spell each label as the project does, or as the table most often does; people vary it within a column."""
    spellings, names, problems = {_loosely(name): name for name in reversed(known)}, {}, {}
    written = rows[rows["problem"] == ""].groupby(["label", "verbatim"], sort=False).size()
    if len(written) > MAX_LABELS:
        raise InputError(f"That would make {len(written):,} labels; a project has at most {MAX_LABELS:,}.")
    for text, verbatim in written.sort_values(ascending=False, kind="stable").index:
        try:
            name = label_name(text)
            names[text] = name if verbatim or name in known else spellings.setdefault(_loosely(name), name)
        except InputError as error:
            problems[text] = str(error)
    for text, problem in problems.items():
        _reject(rows, rows["label"] == text, problem)
    codes, texts = pd.factorize(rows["label"])
    rows["label"] = pd.array([names.get(text, text) for text in texts], "string").take(codes)


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _reject_conflicts(current: CurrentAnswers, rows: pd.DataFrame) -> None:
    usable = rows[rows["problem"] == ""]
    marked, sets = pd.Series(-1, usable.index), {}
    for label, files in usable.groupby("label", sort=False)["file"]:
        own, statuses = current.own(label), current.statuses(label)[files]
        answers = files.map(pd.Series(own.entries["answer"], own.slots))
        marked[files.index] = answers.fillna(pd.Series(np.where(statuses == Status.NO, 0, -1), files.index)).astype(int)
        if rivals := current.rivals(str(label)):
            sets[label] = min(str(label), *rivals)
    _reject(rows, (marked == 1) & (usable["answer"] == 0), "The project has it marked yes.")
    _reject(rows, (marked == 0) & (usable["answer"] == 1), "The project has it marked no.")
    yeses = usable[(usable["answer"] == 1) & usable["label"].isin(sets)]
    claims = yeses["label"].mask(yeses["predicted"]).groupby([yeses["label"].map(sets), yeses["file"]])
    n_claims, first = claims.transform("nunique"), claims.transform("first")
    contested = (n_claims > 1) | ((n_claims == 1) & (first != yeses["label"]))
    _reject(rows, contested, "Another row gives it a label that excludes this one.")


def _reject(rows: pd.DataFrame, chosen: pd.Series, reason: str) -> None:
    """Give the reason to the chosen rows that have none yet."""
    places = chosen.index[chosen.fillna(False).to_numpy(bool)]
    rows.loc[places[(rows.loc[places, "problem"] == "").to_numpy(bool)], "problem"] = reason
