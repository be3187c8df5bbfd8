"""Counting a label file as it now is, after a person has corrected it."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job
from napari_flock.io.formats.opening import open_file
from napari_flock.io.image.channels import without_axes
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.lazy import load
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import EAGER_BYTES
from napari_flock.pixels.apply.table import FRAME, TIME, frame_count, measure
from napari_flock.workflows.batch.bodies import build_of
from napari_flock.workflows.inputs.finding import Input
from napari_flock.workflows.outputs.class_tables import VOLUMES
from napari_flock.workflows.outputs.overlays import save_thumbnail
from napari_flock.workflows.outputs.receipts import Receipt, Receipts
from napari_flock.workflows.single import without_float_noise

# Whole numbers up to 25 that a program has stored in 8 bits with a scale factor come back within this.
_MOST_DRIFT = 0.05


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
    labels = _labels(receipts.folder / receipt.name, facts.get("size"), is_volume=facts["table"] == VOLUMES)
    if FRAME in written:
        labels = _in_frames(labels, written[FRAME].nunique(), receipts.folder / receipt.name)
    table = _counted(labels, written, facts.get("size"), job)
    if as_written["checksum"] is None and list(table.groupby("class")["pixels"].sum()) == list(written["pixels"]):
        as_written["checksum"] = now.checksum
    facts |= {"rows": table.to_dict("records"), "edited": now.checksum != as_written["checksum"]}
    record = None
    if not untouched:
        with suppress(FlockError):
            if image is not None and (opened := image.open()).shape == labels.shape:
                record = opened
        colors = list(table.drop_duplicates("class")["color"])
        save_thumbnail(receipts.thumbnail(receipt.name), record or labels, labels.data, colors)
    facts["build"] = facts.get("build", {}) | build_of(labels.data, labels.axes, record)
    return receipts.save(replace(now, facts=facts))


def _labels(path: Path, size: int | None, *, is_volume: bool) -> ImageRecord:
    """Read labels as whole numbers, however an editor has stored them. ``size`` is the number that was written."""
    record = without_axes(open_file(path, None, indexed=True), "C")
    data, axes = record.data, record.axes
    if "C" in axes:  # The dates of a GeoTIFF, or the slices of a plain TIFF; but not colours.
        if math.prod(data.shape) != size if size else axes.endswith("C"):
            raise InputError(f"{path} has {record.n_channels} channels, and labels have one. Save it without colours.")
        axes = axes.replace("C", "Z" if "T" in axes else "T")
    if is_volume and "Z" not in axes:
        axes = axes.replace("T", "Z")
    if "Z" in axes and math.prod(data.shape) * np.dtype(data.dtype).itemsize <= EAGER_BYTES:
        data = load(data[(slice(None),) * len(axes)])  # For its outline, and its three planes.
    if np.dtype(data.dtype).kind == "f" or record.value_scale:
        values = np.nan_to_num(np.asarray(data)) * (record.value_scale or [1])[0] + (record.value_offset or [0])[0]
        data = np.rint(values).astype(np.int32)
        if np.abs(values - data).max() > _MOST_DRIFT:
            raise InputError(f"{path} holds values that are not whole numbers, and so not classes.")
    return ImageRecord(data, axes, geometry=record.geometry)


def _in_frames(labels: ImageRecord, count: int, path: Path) -> ImageRecord:
    """Return the labels of a series in ``count`` frames, also where an editor has saved them as one plain stack."""
    if frame_count(labels) == count:
        return labels
    if len(labels.axes) != 3 or labels.shape[0] % count or labels.axes[0] not in "TZ":
        raise InputError(f"{path} has shape {labels.shape}, which is not that of the image's {count} frames.")
    if labels.shape[0] == count:
        return replace(labels, axes=f"T{labels.axes[1:]}")
    return ImageRecord(np.asarray(labels.data).reshape(count, -1, *labels.shape[1:]), f"TZ{labels.axes[1:]}")


def _counted(labels: ImageRecord, written: pd.DataFrame, size: int | None, job: Job) -> pd.DataFrame:
    """Return the class table. Editors often lose the pixel size, so the image's own holds while the grid is the same.

    On a map it varies from place to place, and is taken from the file.
    """
    own = labels.geometry.map is not None or size not in (None, math.prod(labels.shape))
    record = labels if own else replace(labels, geometry=Geometry())
    classes = written.drop_duplicates("class")
    table = measure(record, labels.data, list(classes["name"]), list(classes["color"]), job, means=False)
    if TIME in written:
        table[TIME] = table[FRAME] * (written[TIME].max() / written[FRAME].max())
    sizes = [name for name in written.columns if name.startswith(("area_", "volume_"))]
    for column in sizes:
        if column not in table:
            table[column] = table["pixels"] * (written[column].sum() / max(written["pixels"].sum(), 1))
    return without_float_noise(table[[FRAME] * (FRAME in table and FRAME not in written) + list(written.columns)])
