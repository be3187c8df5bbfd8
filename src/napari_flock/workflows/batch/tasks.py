"""Labelling the images of a batch, side by side or in turn, here or on a cluster."""

import errno
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from napari_flock.analysis.taught import taught_path
from napari_flock.errors import Cancelled, FlockError, StorageError
from napari_flock.execution import Item, Job, Result, one_blas_thread
from napari_flock.io import filenames
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.batch.bodies import build_of
from napari_flock.workflows.batch.fingerprints import Fingerprint
from napari_flock.workflows.outputs.class_tables import table_name
from napari_flock.workflows.outputs.overlays import save_thumbnail
from napari_flock.workflows.outputs.receipts import Receipts
from napari_flock.workflows.single import label_image, notes_on

# Up to this size whole inputs run side by side; larger ones take turns, and their blocks are spread.
_MOST_BYTES_SIDE_BY_SIDE = 64 << 20
_NOTHING_CAN_BE_WRITTEN = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


@dataclass(frozen=True)
class LabellingTask:
    """One image to label into the file ``output``. ``keep_old`` is a reason to set aside the file that is there."""

    source: Fingerprint
    output: str
    rule_key: str
    keep_old: str | None


@dataclass
class TaskOutcome:
    """Why a task failed, if it did, and where it put the file that it replaced."""

    failure: str | None = None
    set_aside: Path | None = None


def run_tasks(
    tasks: list[LabellingTask], receipts: Receipts, rule: PixelModel | Settings, job: Job
) -> Iterator[tuple[LabellingTask, TaskOutcome]]:
    """Yield each task with its outcome."""
    small = [task for task in tasks if _is_small(task.source)] if len(tasks) > 1 else []
    done = {task.output for task in small}
    large, share = [task for task in tasks if task.output not in done], len(small) / max(len(tasks), 1)
    attempt = partial(_attempt, receipts, rule)
    yield from zip(small, side_by_side(attempt, small, job.part(0, share), "Labelling images"), strict=True)
    yield from zip(large, in_turn(attempt, large, job.part(share, 1)), strict=True)


def side_by_side(work: Callable[[Job, Item], Result], items: Sequence[Item], job: Job, step: str) -> Iterator[Result]:
    """Yield the work on each of some images, of which each core or worker takes whole ones."""
    if items:
        # An event cannot travel to a cluster, whose tasks are cancelled instead.
        inner = Job(cancel=job.cancel if job.scheduler == "threads" else None, scheduler="threads")
        with one_blas_thread:
            yield from job.map(partial(work, inner), items, step)


def in_turn(work: Callable[[Job, Item], Result], items: Sequence[Item], job: Job) -> Iterator[Result]:
    """Yield the work on one image after another, each of which spreads its blocks."""
    return (work(job.part(at / len(items), (at + 1) / len(items)), item) for at, item in enumerate(items))


def _is_small(source: Fingerprint) -> bool:
    return source.size <= _MOST_BYTES_SIDE_BY_SIDE and not any(map(filenames.is_zarr, source.image.files))


def _attempt(receipts: Receipts, rule: PixelModel | Settings, job: Job, task: LabellingTask) -> TaskOutcome:
    outcome = TaskOutcome()
    try:
        facts = {"rule": task.rule_key, **task.source.facts()}
        with receipts.writing(task.output, facts) as path:
            facts |= _label(task, path, receipts.thumbnail(task.output), rule, job)
            outcome.set_aside = receipts.set_aside(task.output) if task.keep_old else None
            taught_path(receipts.folder / task.output).unlink(missing_ok=True)  # A new one moves in with the labels.
    except Cancelled:
        raise
    except FlockError as error:
        if isinstance(error, StorageError) and getattr(error.__cause__, "errno", None) in _NOTHING_CAN_BE_WRITTEN:
            raise StorageError(f"{error} What is finished is kept; run again to do the rest.") from error
        outcome.failure = str(error)
    except Exception as error:  # One odd file must not cost the rest of a night's run.
        outcome.failure = f"{type(error).__name__}: {error}"
    return outcome


def _label(task: LabellingTask, path: Path, thumbnail: Path, rule: PixelModel | Settings, job: Job) -> dict[str, Any]:
    """Write an image's labels and overlay, and return all that the summaries need to know of it."""
    record = task.source.image.open()
    result, table = label_image(record, path, rule, job)
    save_thumbnail(thumbnail, result.record, result.labels, result.class_map.colors)
    return {
        "table": table_name(record),
        "rows": table.to_dict("records"),
        "size": math.prod(result.record.shape),
        "misfit": float(result.misfit),
        "poor_fit": bool(result.poor_fit),
        "fit_problem": result.fit_problem,
        "build": build_of(result.labels, result.record.pixel_axes, result.record),
        "edited": False,
        "methods": result.methods,
        "notes": [*notes_on(record, result.record), *result.notes],
    }
