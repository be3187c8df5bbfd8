"""Cutting the objects of a whole batch into one folder, and putting the labels given there back on every field."""

import os
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.annotation.annotator import Annotator
from napari_flock.annotation.folder.patterns import SUBFOLDER, guess_pattern
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features.archive import reading
from napari_flock.io.filenames import StrPath
from napari_flock.io.image.lazy import Derived
from napari_flock.io.image.record import ImageRecord, Window, load
from napari_flock.io.labels.label_reading import read_labels
from napari_flock.io.writing import write_labels
from napari_flock.workflows.batch import summaries
from napari_flock.workflows.batch.correcting import refreshed
from napari_flock.workflows.batch.counting import LABEL
from napari_flock.workflows.batch.deriving import Wishes, derived_name, save_object_table
from napari_flock.workflows.batch.fingerprints import image_of
from napari_flock.workflows.batch.report import BatchReport
from napari_flock.workflows.crops import writing
from napari_flock.workflows.crops.lists import BATCH_LIST, load_list, save_list
from napari_flock.workflows.crops.returning import CropAnswers, answers_for
from napari_flock.workflows.outputs.extras import ANNOTATED, OBJECTS, ObjectRule
from napari_flock.workflows.outputs.receipts import Receipt, Receipts

_NO_LABEL, _GREY = "No label", "#808080"


def cut_batch(
    batch: StrPath,
    folder: StrPath,
    *,
    objects: Any = None,
    size: int | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> int:
    """Write a TIFF of each object of a batch into a new folder, as ``IMAGE_NUMBER.tif``, and return their number.

    Parameters
    ----------
    batch : path
        The output folder of `run_batch`.
    folder : path
    objects : int, str, list or ObjectRule, optional
        The class, by name or number. By default the objects that the batch has already.
    size : int, optional
        As for `crop_objects`.
    progress, cancel
        As for `classify`.
    """
    receipts, job = _batch(Path(batch)), Job(progress, cancel, "threads")
    writing.check_side(size)
    with receipts.locked(), writing.new_folder(Path(folder)) as temporary:
        report = refreshed(receipts, Wishes(_rule(receipts, objects)), job.part(0, 0.3))
        if report.failures:
            raise InputError(report.failure_lines()[0])
        if (table := report.objects).empty:
            raise InputError(f"{batch} has no objects. Say which class they are of, by name or number (--objects).")
        writing.check_count(len(table), "Cut a plate at a time.")
        size = size or writing.fitting_side(np.maximum(*(table[f"{a}_stop"] - table[f"{a}_start"] for a in "yx")))
        fields, written = _fields(receipts), []
        place_of = {name: at for at, name in enumerate(fields)}
        for at, (name, rows) in enumerate(table.groupby("image", sort=False)):
            labels, made = fields[str(name)]
            record = image_of(labels).open()
            crops = [_crop(row, record, size) for row in rows.to_dict("records")]
            part = job.part(0.3, 1).part(at / len(fields), (at + 1) / len(fields))
            found = writing.write_crops(record, _numbers(receipts, made, record), crops, temporary, part)
            written += [(place_of[str(name)], each.crop, each.digest) for each in found]
        places, crops, digests = map(list, zip(*written, strict=True))
        header = {
            "batch": str(receipts.folder),
            "way": _way(Path(folder).resolve(), receipts.folder.resolve()),
            "objects": [made.facts["made_from"] for _, made in fields.values()],
            "images": list(fields),
            "names": [crop.name for crop in crops],
        }
        arrays = {"digests": digests, "images": places, "numbers": [crop.number for crop in crops]}
        save_list(temporary / BATCH_LIST, header, {name: np.array(each, np.int64) for name, each in arrays.items()})
    return len(crops)


def return_to_batch(
    annotator: Annotator,
    *,
    by: str | None = None,
    batch: StrPath | None = None,
    predictions: bool = True,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> BatchReport:
    """Put the labels of a folder from `cut_batch` into the batch: ``IMAGE_annotated``, ``objects.csv``, ``rates.csv``.

    ``by`` is as for `run_batch`. ``batch`` is its folder, if that has moved. An image whose objects have changed since
    they were cut is among the report's failures, and its objects stay undecided.
    """
    header, arrays = load_list(annotator.folder / BATCH_LIST)
    with reading("list of a batch's crops"):
        then = dict(zip(header["images"], header["objects"], strict=True))
        answers = answers_for(annotator, header["names"], arrays["digests"], None, predictions)
        places, numbers = arrays["images"].reshape(len(answers.values)), arrays["numbers"].reshape(len(answers.values))
    answers.check_any()
    receipts, job = _batch(Path(batch) if batch else batch_of(annotator.folder)), Job(progress, cancel, "threads")
    with receipts.locked():
        refreshed(receipts, Wishes(), job.part(0, 0.1))
        fields, failures = _fields(receipts), {}
        summaries.check(Wishes(_rule(receipts, None), by), None, [image_of(labels) for labels, _ in fields.values()])
        rows = pd.Series(places).groupby(places).indices
        for at, (name, key) in enumerate(then.items()):
            job.report(0.1 + 0.8 * at / len(then), "Putting labels back")
            if name not in fields or fields[name][1].facts["made_from"] != key:
                failures[name] = "Its objects have changed since they were cut, so their labels no longer fit."
            else:
                _put_back(receipts, *fields[name], answers, rows.get(at, np.empty(0, int)), numbers)
        report = refreshed(receipts, Wishes(by=by), job.part(0.9, 1))
    report.failures |= failures
    return report


def proposed_pattern(folder: Path) -> str:
    """Return the pattern by which the batch of a folder of crops is counted, or else one that fits its wells."""
    earlier = _batch(batch_of(folder)).read()
    labels = [each.facts for each in earlier.values() if each.is_labels and "origin" in each.facts]
    if not labels:
        return ""
    top = os.path.commonpath([Path(facts["origin"]).parent for facts in labels])
    guess = guess_pattern(Path(labels[0]["origin"]).relative_to(top).as_posix())
    return Wishes.remembered(earlier, labels[0]["rule"]).by or ("" if guess == SUBFOLDER else guess)


def batch_of(folder: Path) -> Path:
    """Return the batch that a folder was cut from: as it lay from the folder, since they may move together."""
    header = load_list(folder / BATCH_LIST)[0]
    beside = (folder / header["way"]).resolve()
    return beside if Receipts(beside).exist() else Path(header["batch"])


def _way(start: Path, end: Path) -> str:
    """Return the path from one folder to another; on Windows there is none between drives."""
    return Path(os.path.relpath(end, start) if start.anchor == end.anchor else end).as_posix()


def _batch(folder: Path) -> Receipts:
    if not (receipts := Receipts(folder.absolute())).exist():
        raise InputError(f"{folder} is not the output folder of a batch. If that has moved, say where to (--batch).")
    return receipts


def _rule(receipts: Receipts, objects: Any) -> ObjectRule | None:
    """Return the rule for a class, with the batch's own choices of what to leave out."""
    earlier = receipts.read()
    key = next((each.facts["rule"] for each in earlier.values() if each.is_labels), None)
    known = Wishes.remembered(earlier, key).objects
    if objects is None or isinstance(objects, ObjectRule):
        return objects or known
    return replace(known, classes=ObjectRule.of(objects).classes) if known else ObjectRule.of(objects)


def _fields(receipts: Receipts) -> dict[str, tuple[Receipt, Receipt]]:
    """Return the receipts of each image's labels and objects, by its name."""
    every = receipts.read()
    labels = (each for each in every.values() if each.is_labels)
    return {
        each.facts["image"]: (each, every[name]) for each in labels if (name := derived_name(each, OBJECTS)) in every
    }


def _numbers(receipts: Receipts, made: Receipt, like: ImageRecord) -> Any:
    return read_labels(receipts.folder / made.name, like).data


def _crop(row: dict[Any, Any], record: ImageRecord, size: int) -> writing.Crop:
    box = writing.box_of(row, record.pixel_axes)
    return writing.around(f"{row['image']}_{row['object']:06d}.tif", box, record.pixel_axes, size, row["object"])


def _put_back(
    receipts: Receipts, labels: Receipt, made: Receipt, answers: CropAnswers, rows: np.ndarray, numbers: np.ndarray
) -> None:
    table = pd.read_parquet(receipts.object_table(made.name))
    table = table[[column for column in table if column.partition(":")[0] != LABEL]]
    words = answers.words.iloc[rows].add_prefix(f"{LABEL}: ").set_axis(numbers[rows])
    words.insert(0, LABEL, np.take(["", *answers.names], answers.values[rows]))
    names = [*answers.names, _NO_LABEL]
    lookup = np.full(len(table) + 1, len(names), np.min_scalar_type(len(names)))
    lookup[0], lookup[numbers[rows]] = 0, np.where(answers.values[rows], answers.values[rows], len(names))
    name, record = derived_name(labels, ANNOTATED), image_of(labels).open()
    earlier = receipts.of(name)
    if os.path.lexists(receipts.folder / name) and not (earlier and receipts.describes(earlier)):
        receipts.set_aside(name)
    painted = Derived(record.shape, partial(_looked_up, _numbers(receipts, made, record), lookup), lookup.dtype)
    with receipts.writing(name, made.facts | {"kind": ANNOTATED}) as path:
        write_labels(path, painted, record, names=names, colors={len(names): _GREY})
    save_object_table(receipts, made.name, table.join(words, on="object"))


def _looked_up(numbers: Any, lookup: np.ndarray, window: Window) -> np.ndarray:
    return np.asarray(lookup[load(numbers[window])])
