"""One image from file to file."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_flock.execution import Job
from napari_flock.io import filenames
from napari_flock.io.bands.usable import LEFT_OUT
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import read_image
from napari_flock.io.writing import check_target, write_labels
from napari_flock.pixels.classification import Classification, PixelModel, classify
from napari_flock.pixels.settings import Settings

if TYPE_CHECKING:
    import pandas as pd


def label_image(
    record: ImageRecord, target: Path, rule: PixelModel | Settings, job: Job
) -> tuple[Classification, "pd.DataFrame"]:
    """Apply a model, or find classes with these settings; write the labels; return the result and class sizes."""
    check_target(target, record)
    # Labels too large for memory are worked out as they are written.
    if isinstance(rule, Settings):
        result = classify(record, **asdict(rule), **job.part(0, 0.8).keywords())
    else:
        result = rule.apply(record, **job.part(0, 0.8).keywords())
    model, record = result.model, result.record  # A model may take the bands on another grid.
    write_labels(
        target, result.labels, record, names=model.names, colors=model.colors, **job.part(0.8, 0.95).keywords()
    )
    labels = result.labels
    if not isinstance(labels, np.ndarray) and filenames.suffix(target) in (*filenames.TIFF, *filenames.ZARR):
        # Reading them back is far cheaper than working them out again.
        written = read_image(target, lazy=True)
        labels = written.data if tuple(written.data.shape) == record.shape else labels
    table = result.measure(labels, means=False, progress=job.part(0.95, 1).report, cancel=job.cancel)
    return result, without_float_noise(table)


def notes_on(opened: ImageRecord, used: ImageRecord) -> list[str]:
    """Return the notes on an image as it was opened and as a model used it, which may have read bands back in."""
    is_reread = bool({name for name, _ in opened.left_out} & set(used.channel_names or ()))
    earlier = [note for note in opened.notes if not (is_reread and note.startswith(LEFT_OUT))]
    return list(dict.fromkeys((*earlier, *used.notes)))


def without_float_noise(table: "pd.DataFrame") -> "pd.DataFrame":
    """Round off what sums over blocks leave in the last digits: 357.097 would be written as 357.09699999999987."""
    return table.map(lambda cell: float(f"{cell:.12g}") if isinstance(cell, float) else cell)
