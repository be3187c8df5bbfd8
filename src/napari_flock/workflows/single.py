"""One image from file to file."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_flock.execution import Job
from napari_flock.io.record import ImageRecord
from napari_flock.io.writing import check_target, write_labels
from napari_flock.pixels.classification import Classification, classify
from napari_flock.pixels.model import PixelModel
from napari_flock.pixels.settings import Settings

if TYPE_CHECKING:
    import pandas as pd


def label_image(
    record: ImageRecord, target: Path, rule: PixelModel | Settings, job: Job
) -> tuple[Classification, "pd.DataFrame"]:
    """Apply a model, or find classes with these settings; write the labels, and return the result and its table."""
    check_target(target, record)
    # Labels too large for memory are worked out as they are written.
    if isinstance(rule, Settings):
        result = classify(record, **asdict(rule), **keywords(job.part(0, 0.8)))
    else:
        result = rule.apply(record, **keywords(job.part(0, 0.8)))
    model = result.model
    write_labels(target, result.labels, record, names=model.names, colors=model.colors, **keywords(job.part(0.8, 0.95)))
    return result, result.table


def keywords(job: Job) -> dict[str, Any]:
    """Return the arguments by which a public function runs as part of ``job``."""
    return {"progress": job.report, "cancel": job.cancel, "scheduler": job.scheduler}
