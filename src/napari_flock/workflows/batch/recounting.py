"""Counting a label file as it now is, after a person has corrected it."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from napari_flock.analysis.class_map import ClassMap
from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.labels.label_reading import read_labels
from napari_flock.pixels.apply.table import FRAME, TIME, frame_count, measure
from napari_flock.workflows.batch.bodies import build_of
from napari_flock.workflows.inputs.finding import Input
from napari_flock.workflows.outputs.class_tables import VOLUMES, legend_of
from napari_flock.workflows.outputs.overlays import save_thumbnail
from napari_flock.workflows.outputs.receipts import Receipt, Receipts
from napari_flock.workflows.single import without_float_noise


def up_to_date(receipts: Receipts, receipt: Receipt, image: Input | None, job: Job) -> Receipt:
    """Return the receipt of a label file with the rows that the file has now, and whether it was ``edited``.

    Files of format 1 are counted again too, since their hectares were not always those on the ground, and their
    frames were summed.
    """
    untouched = receipts.describes(receipt)
    if untouched and receipt.version > 1:
        return receipt
    now, facts = receipts.as_it_is(receipt.name), dict(receipt.facts)
    as_written = facts.setdefault("as_written", {"rows": facts["rows"], "checksum": receipt.checksum})
    written = pd.DataFrame(as_written["rows"])
    file = labels_of(receipts, replace(receipt, facts=facts | as_written))
    labels, table = file.record, _counted(file, written, facts.get("size"), job)
    if as_written["checksum"] is None and list(table.groupby("class")["pixels"].sum()) == list(written["pixels"]):
        as_written["checksum"] = now.checksum
    facts |= {"rows": table.to_dict("records"), "edited": now.checksum != as_written["checksum"]}
    record = None
    if not untouched:
        with suppress(FlockError):
            if image is not None and (opened := image.open()).shape == labels.shape:
                record = opened
        save_thumbnail(receipts.thumbnail(receipt.name), record or labels, labels.data, legend_of(table)[1])
    facts["build"] = facts.get("build", {}) | build_of(labels.data, labels.axes, record)
    return receipts.save(replace(now, facts=facts))


def labels_of(receipts: Receipts, receipt: Receipt) -> ClassMap:
    """Read a label file with the axes that it was written with, however an editor has stored it."""
    path, written = receipts.folder / receipt.name, pd.DataFrame(receipt.facts["rows"])
    try:
        file = read_labels(path)
    except InputError:
        if FRAME not in written:
            raise
        file = read_labels(path, axes="TYX")  # The dates of a GeoTIFF that has lost its names.
    if len((labels := file.record).axes) == 3:
        labels = replace(labels, axes=("Z" if receipt.facts["table"] == VOLUMES else "T") + labels.axes[1:])
    labels = _in_frames(labels, written[FRAME].nunique(), path) if FRAME in written else labels
    return ClassMap(labels, file.names, file.colors)


def _in_frames(labels: ImageRecord, count: int, path: Path) -> ImageRecord:
    """Return the labels of a series in ``count`` frames, also where an editor has saved them as one plain stack."""
    if frame_count(labels) == count:
        return labels
    if len(labels.axes) != 3 or labels.shape[0] % count or labels.axes[0] not in "TZ":
        raise InputError(f"{path} has shape {labels.shape}, which is not that of the image's {count} frames.")
    if labels.shape[0] == count:
        return replace(labels, axes=f"T{labels.axes[1:]}")
    return ImageRecord(np.asarray(labels.data).reshape(count, -1, *labels.shape[1:]), f"TZ{labels.axes[1:]}")


def _counted(file: ClassMap, written: pd.DataFrame, size: int | None, job: Job) -> pd.DataFrame:
    """Return the class table. Editors often lose the pixel size, so the image's own holds while the grid is the same.

    On a map it varies from place to place, and is taken from the file.
    """
    labels = file.record
    own = labels.geometry.map is not None or size not in (None, math.prod(labels.shape))
    record = labels if own else replace(labels, geometry=Geometry())
    names, colors = legend_of(written)
    table = measure(record, labels.data, [*names.values()], [*colors.values()], job, means=False, codes=[*names])
    for column, given in (("name", file.names), ("color", file.colors)):  # Of the classes that were painted in.
        table[column] = table["class"].map(given).where(~table["class"].isin(names)).fillna(table[column])
    if TIME in written:
        table[TIME] = table[FRAME] * (written[TIME].max() / written[FRAME].max())
    sizes = [name for name in written.columns if name.startswith(("area_", "volume_"))]
    for column in sizes:
        if column not in table:
            table[column] = table["pixels"] * (written[column].sum() / max(written["pixels"].sum(), 1))
    return without_float_noise(table[[FRAME] * (FRAME in table and FRAME not in written) + list(written.columns)])
