"""Bringing a batch's tables, overlays and objects up to date with its label files, without labelling anything."""

import threading
from pathlib import Path
from typing import Any

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.filenames import StrPath
from napari_flock.pixels.classification import PixelModel
from napari_flock.workflows.batch import summaries
from napari_flock.workflows.batch.deriving import Wishes, derive
from napari_flock.workflows.batch.fingerprints import image_of
from napari_flock.workflows.batch.recounting import up_to_date
from napari_flock.workflows.batch.report import BatchReport
from napari_flock.workflows.outputs.class_tables import MODEL
from napari_flock.workflows.outputs.extras import ObjectRule
from napari_flock.workflows.outputs.receipts import Receipts


def update_batch(
    path: StrPath,
    *,
    objects: Any = None,
    by: str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> BatchReport | None:
    """Count a batch's label files as they now are, and write its tables, overlays, objects and polygons again.

    Parameters
    ----------
    path : path
        A label file that was corrected, or the batch's folder.
    objects, by
        As for `run_batch`. By default they stay as they were.
    progress, cancel
        As for `classify`.

    Returns
    -------
    BatchReport, or None if no batch wrote ``path``
    """
    path, job = Path(path).absolute(), Job(progress, cancel, "threads")
    receipts = Receipts(path.parent if Receipts(path.parent).knows(path.name) else path)
    if not receipts.exist():
        return None
    with receipts.locked():
        return refreshed(receipts, Wishes(None if objects is None else ObjectRule.of(objects), by), job)


def refreshed(receipts: Receipts, wishes: Wishes, job: Job) -> BatchReport:
    """Do as `update_batch`, in a folder that is locked."""
    earlier = receipts.read()
    labels = [each for each in earlier.values() if each.is_labels and not receipts.is_unfinished(each)]
    if len(keys := {each.facts["rule"] for each in labels}) != 1:
        raise InputError(f"The batch in {receipts.folder} did not finish. Run it again first.")
    (key,) = keys
    model = PixelModel.load(receipts.folder / MODEL) if MODEL in earlier else None
    report, wishes = BatchReport(receipts.folder, model), wishes.over(Wishes.remembered(earlier, key))
    summaries.check(wishes, model, [image_of(each) for each in labels])
    for name in summaries.names(receipts.folder, wishes):
        is_ours = name == MODEL or (name in earlier and receipts.describes(earlier[name]))
        if not is_ours and (receipts.folder / name).exists():
            report.set_aside[receipts.set_aside(name)] = "it was edited, and is written anew"
    counted = []
    for at, receipt in enumerate(labels):
        part = job.part(0.3 * at / len(labels), 0.3 * (at + 1) / len(labels))
        counted.append(up_to_date(receipts, receipt, image_of(receipt), part))
    report.resumed = [receipts.folder / each.name for each in counted]
    try:
        report.failures = derive(receipts, counted, wishes, None, {}, job.part(0.3, 0.95))
    except BaseException:
        summaries.withdraw(receipts, earlier)
        raise
    summaries.write(report, receipts, counted, key, wishes)
    receipts.sweep(summaries.names(receipts.folder, wishes))
    return report
