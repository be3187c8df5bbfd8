"""Labels as tables and as class folders."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from napari_flock.annotation.folder.patterns import path_fields
from napari_flock.annotation.folder.scanning import text_array
from napari_flock.annotation.project.labelling import Labelling, label_name
from napari_flock.annotation.project.statuses import Status
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.atomic import replacing

WORDS = ("", "predicted no", "predicted yes", "no", "yes", "changed")
"""Each `Status` in a table with a column for each label."""
PREDICTED_SUFFIX = " (predicted)"
NO_MATCH = "(no match)"

_COLUMNS = ["path", "label", "answer", "source", "score", "time", "flag"]
_COUNTS = ["label", "total", "marked", "marked_yes", "predicted", "predicted_yes", "undecided", "unreadable", "rate"]
_UNSAFE_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))', re.I)


def answers_table(labelling: Labelling, labels: Sequence[str] | None, *, full: bool) -> pd.DataFrame:
    """Return a row for each yes, or with ``full`` for each yes and no."""
    parts = []
    for label in _chosen(labelling, labels):
        with labelling.project.reading() as current:
            decisions = current.decisions(label) if full else current.yeses(label)
            paths, missing = current.paths(decisions.slots), decisions.slots >= len(labelling.project.catalogue)
        entries, statuses = decisions.entries, decisions.statuses
        moments, moment_of = np.unique(entries["time"], return_inverse=True)
        columns = (
            text_array(paths).to_pandas().array,
            label,
            _words(("no", "yes"), entries["answer"]),
            _words(("model", "person"), statuses >= Status.NO),
            entries["score"].astype(float).round(4),
            _words(np.datetime_as_string(moments.astype("datetime64[s]"), timezone="UTC").tolist(), moment_of),
            _words(("", "changed", "missing"), np.where(missing, 2, statuses == Status.CHANGED)),
        )
        parts.append(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))))
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_COLUMNS)
    return table if full else table.drop(columns="answer")


def wide_table(labelling: Labelling, labels: Sequence[str] | None) -> pd.DataFrame:
    """Return a row for each image and a column for each label."""
    names = _chosen(labelling, labels)
    columns = [labelling.project.catalogue.path_array.to_pandas()]
    columns += [pd.Series(_words(WORDS, labelling.statuses(label))) for label in names]
    first = "relative path" if "path" in map(str.casefold, names) else "path"
    return pd.concat(columns, axis=1).set_axis([first, *names], axis=1)


def counts_table(labelling: Labelling, labels: Sequence[str] | None, by: str) -> pd.DataFrame:
    """Return a row for each group of images and each label, with a rate where none of the group is undecided."""
    fields = path_fields(labelling.project.catalogue.path_array, by).fillna(NO_MATCH).replace("", ".")
    fields = fields.rename(columns=lambda name: f"{name}_in_path" if name in _COUNTS else name)
    grouped = fields.groupby(list(fields), sort=True)
    group_of, groups = grouped.ngroup().to_numpy(), grouped.size().index.to_frame(index=False)
    unreadable, parts = ~labelling.project.catalogue.readable(), []
    for label in _chosen(labelling, labels):
        statuses = labelling.statuses(label)
        codes = np.where(unreadable & (statuses == Status.UNDECIDED), len(Status), statuses)
        width = len(Status) + 1
        counts = np.bincount(group_of * width + codes, minlength=len(groups) * width).reshape(-1, width).T
        undecided, predicted_no, predicted_yes, no, yes, changed, left_out = counts
        total, undecided = counts[:-1].sum(axis=0), undecided + changed
        rate = np.where((undecided == 0) & (total > 0), (yes + predicted_yes) / np.maximum(total, 1), np.nan)
        values = (label, total, yes + no, yes, predicted_yes + predicted_no, predicted_yes, undecided, left_out, rate)
        parts.append(groups.assign(**dict(zip(_COUNTS, values, strict=True))))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*groups, *_COUNTS])


def copy_into_class_folders(
    labelling: Labelling, target: Path, labels: Sequence[str] | None, job: Job, *, as_training_set: bool = False
) -> int:
    """Copy each label's images to ``target``/label/relative path, all or nothing. Returns the number of files.

    A training set has predictions beside the marks, and each image once.
    """
    target = target.resolve()
    if target.is_relative_to(labelling.project.folder):
        raise InputError(
            f"Choose a place outside {labelling.project.folder}: copies inside it would become images to label."
        )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is not empty. Choose a new or empty folder for the copies.")
    listing, copies = labelling.project.catalogue.listing, []
    suffix, taken = "" if as_training_set else PREDICTED_SUFFIX, np.zeros(len(listing.paths), bool)
    for label, name in folder_names(_chosen(labelling, labels)).items():
        statuses = labelling.statuses(label)
        has = np.isin(statuses, (Status.YES, Status.PREDICTED_YES))
        if as_training_set and (twice := has & taken).any():
            raise InputError(
                f"{listing.paths[twice.argmax()]} has “{label}” and another label, and a training set gives each image "
                "one class. Choose labels that exclude each other."
            )
        taken |= has
        for status, place in ((Status.YES, name), (Status.PREDICTED_YES, name + suffix)):
            for path in (listing.paths[file] for file in np.flatnonzero(statuses == status)):
                copies += [(file, place) for file in listing.channel_files.get(path, (path,))]
    if as_training_set and not copies:
        raise InputError("No image has a class yet, so there is no training set to write.")
    with replacing(target) as temporary:
        temporary.mkdir()
        for done, (file, place) in enumerate(copies):
            job.report(done / len(copies), "Copying")
            (temporary / place / file).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(labelling.project.folder / file, temporary / place / file)
            except FileNotFoundError as error:
                raise InputError(f"{file} has gone since the folder was opened. Open it anew.") from error
    return len(copies)


def folder_names(labels: Sequence[str]) -> dict[str, str]:
    """Return for each label a folder's name that is safe on any system, and unlike the others' in any letter case."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for label in labels:
        stem = _UNSAFE_IN_NAMES.sub("_", label.encode()[:200].decode(errors="ignore"))
        name, copy = stem + "_" * stem.endswith(PREDICTED_SUFFIX), 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem} {copy}"
        taken.add(name.casefold())
        names[label] = name
    return names


def _chosen(labelling: Labelling, labels: Sequence[str] | None) -> list[str]:
    known = labelling.labels
    if labels is None:
        return known
    names = list(dict.fromkeys(map(label_name, [labels] if isinstance(labels, str) else labels)))
    labelling.check_known(names)
    return names


def _words(words: Sequence[str], codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    return pd.array(words, "string").take(codes.astype(np.intp))
