"""One image from file to file."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.analysis.taught import record_teaching
from napari_flock.execution import Job, meanwhile
from napari_flock.io import filenames
from napari_flock.io.bands.usable import LEFT_OUT
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import read_image
from napari_flock.io.writing import check_target, write_labels
from napari_flock.pixels.classification import Classification, PixelModel, classify
from napari_flock.pixels.settings import Settings
from napari_flock.pixels.warm_up import warm_up
from napari_flock.workflows.outputs.extras import OBJECTS, OUTLINES, POLYGONS, ObjectRule, extra_name, write_extra

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.analysis.objects.finding import Objects

_OBJECT_TABLE = "object table"
_LARGE = 2**24  # Pixels. Sampling so many takes about as long as loading numba.


def classified(record: ImageRecord, rule: PixelModel | Settings, job: Job) -> Classification:
    """Apply a model, or find classes with these settings."""
    if isinstance(rule, Settings):
        return classify(record, **asdict(rule), **job.keywords())
    return rule.apply(record, **job.keywords())


def label_image(
    record: ImageRecord, target: Path, rule: PixelModel | Settings, job: Job, objects: ObjectRule | None = None
) -> tuple[Classification, "pd.DataFrame"]:
    """Apply a model, or find classes with these settings; write the labels; return the result and class sizes."""
    check_target(target, record)
    # Labels too large for memory are worked out as they are written.
    with meanwhile(_load_libraries if math.prod(record.shape) > _LARGE else None):
        result = classified(record, rule, job.part(0, 0.8))
    # Whoever reports on found classes says how firm their count is, which takes ten more searches.
    with meanwhile((lambda: result.model.firmness) if isinstance(rule, Settings) else None):
        return result, _written(result, target, job, objects)


def _load_libraries() -> None:
    """Load on one core what is needed later, while the other decodes the tiles that are sampled."""
    warm_up()
    import_module("pandas")


def _written(result: Classification, target: Path, job: Job, objects: ObjectRule | None) -> "pd.DataFrame":
    classes, record = result.class_map, result.record  # A model may take the bands on another grid.
    if objects is not None:
        objects.numbered(classes.names)  # An unknown class is refused before anything is written.
    legend: dict[str, Any] = {"names": classes.names, "colors": classes.colors, "found_by": result.model.found_by}
    write_labels(target, result.labels, record, **legend, **job.part(0.8, 0.95).keywords())
    record_teaching(target, result)
    labels = result.labels
    if not isinstance(labels, np.ndarray) and filenames.suffix(target) in (*filenames.TIFF, *filenames.ZARR):
        # Reading them back is far cheaper than working them out again.
        written = read_image(target, lazy=True)
        labels = written.data if tuple(written.data.shape) == record.shape else labels
    table = result.measure(labels, means=False, progress=job.part(0.95, 1).report, cancel=job.cancel)
    return without_float_noise(table)


def extra_paths(target: Path, objects: ObjectRule | None, also: Sequence[str]) -> dict[str, Path]:
    """Return the files that go beside the label file ``target``, by kind."""
    kinds = [*also, *[OBJECTS] * bool(objects), *[OUTLINES] * bool(objects and POLYGONS in also)]
    paths = {kind: target.with_name(extra_name(filenames.stem(target), kind, target)) for kind in kinds}
    return paths | ({_OBJECT_TABLE: target.with_name(f"{filenames.stem(target)}_{OBJECTS}.csv")} if objects else {})


def write_extras(result: Classification, paths: dict[str, Path], rule: ObjectRule | None, job: Job) -> "Objects | None":
    """Write the `extra_paths` of a result, and return its objects if there is a rule for them."""
    from napari_flock.io.tables.spreadsheet import write_csv

    objects = None if rule is None else rule.find(result.class_map, job.part(0, 0.5))
    for at, (kind, path) in enumerate(paths.items()):
        source = objects if objects is not None and kind in (OBJECTS, OUTLINES) else result
        if objects is not None and kind == _OBJECT_TABLE:
            write_csv(objects.table.round(6), path)
        else:
            write_extra(kind, path, source, job.part(0.5, 1).part(at / len(paths), (at + 1) / len(paths)))
    return objects


def notes_on(opened: ImageRecord, used: ImageRecord) -> list[str]:
    """Return the notes on an image as it was opened and as a model used it, which may have read bands back in."""
    is_reread = bool({name for name, _ in opened.left_out} & set(used.channel_names or ()))
    earlier = [note for note in opened.notes if not (is_reread and note.startswith(LEFT_OUT))]
    return list(dict.fromkeys((*earlier, *used.notes)))


def without_float_noise(table: "pd.DataFrame") -> "pd.DataFrame":
    """Round off what sums over blocks leave in the last digits: 357.097 would be written as 357.09699999999987."""
    return table.map(lambda cell: float(f"{cell:.12g}") if isinstance(cell, float) else cell)
