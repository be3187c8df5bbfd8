"""The class table: each class's size and mean values, measured from the labels as they are."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.compilation import kernel
from napari_flock.errors import InputError
from napari_flock.execution import Job, OnDemand
from napari_flock.io.ground import Areas
from napari_flock.io.record import ImageRecord
from napari_flock.io.sampled import has_data
from napari_flock.pixels.blocks import Block, block_at, block_shape, blocks_of
from napari_flock.pixels.legend import default_color, default_name
from napari_flock.pixels.sampling import Sample, real_units

# Totals have a row for each label. After these columns come each channel's sum of stored values, and then the
# number of pixels in each of those sums.
_PIXELS, _SIZE, _SUMS = range(3)
_COUNTS = "pixels_in_means"
_LABELS = 256


def measure(
    record: ImageRecord, labels: Any, names: Sequence[str], colors: Sequence[str], job: Job, *, means: bool
) -> pd.DataFrame:
    """Return the table of ``labels``, which may be painted or lazy, by a pass over the image."""
    if tuple(labels.shape) != record.shape:
        raise InputError(f"The labels have shape {tuple(labels.shape)}, but the image's pixels have {record.shape}.")
    images, labelled = blocks_of(_unmasked(record)), blocks_of(ImageRecord(labels, record.pixel_axes))
    pairs = OnDemand(lambda at: (images[at] if means else None, labelled[at]), len(images))
    add_up = partial(_block_totals, _pixel_sizes(record), _gaps(record))
    totals = reduce(np.add, job.map(add_up, pairs, "Measuring classes"))
    return _table(record, _in_real_units(record, totals) if means else totals, names, colors)


def estimate(
    record: ImageRecord, sample: Sample, labels: np.ndarray, names: Sequence[str], colors: Sequence[str]
) -> pd.DataFrame:
    """Return the table that the labels of a sample suggest."""
    totals = _totals(labels, sample.values, None, float(np.mean(record.geometry.pixel_measure()[0])), {})
    return _table(
        record, totals * (np.prod(record.shape, dtype=float) * sample.valid_share / len(sample)), names, colors
    )


def repainted(
    table: pd.DataFrame, record: ImageRecord, indices: tuple[np.ndarray, ...], old: Any, new: Any
) -> pd.DataFrame:
    """Return a result's table after the pixels at ``indices`` have changed from labels ``old`` to ``new``."""
    where = np.array(indices)
    old, new = (np.broadcast_to(labels, where.shape[1:]) for labels in (old, new))
    size, count = _pixel_sizes(record), record.n_channels
    change = np.zeros((_LABELS, _SUMS + 2 * count))
    steps = np.array(block_shape(record))[:, None]
    cells = np.ravel_multi_index(tuple(where // steps), tuple(-(-np.array(record.shape) // steps[:, 0])))
    order = np.argsort(cells, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else []:
        points = where[:, group]
        low = points.min(axis=1)
        values, valid = block_at(_unmasked(record), tuple(map(slice, low, points.max(axis=1) + 1)), 0).read()
        local = tuple(points - low[:, None])
        plane = (points[record.pixel_axes.index(axis)] for axis in "YX")
        sizes = size.at(*plane) if isinstance(size, Areas) else size
        found = values[(slice(None), *local)], None if valid is None else valid[local], sizes, _gaps(record)
        change += _totals(new[group], *found) - _totals(old[group], *found)

    totals, rows, pixels = _in_real_units(record, change), table["class"].to_numpy(), table["pixels"].to_numpy()
    totals[rows, _PIXELS] += pixels
    totals[rows, _SIZE] += table.get(_size_column(record), pixels)
    counts = np.array(table.attrs.get(_COUNTS, pixels[:, None]))
    totals[rows, _SUMS : _SUMS + count] += np.nan_to_num(table.iloc[:, -count:].to_numpy(float)) * counts
    totals[rows, _SUMS + count :] += counts
    own = table[rows == np.arange(1, len(rows) + 1)]
    return _table(record, totals, list(own["name"]), list(own["color"]))


def _unmasked(record: ImageRecord) -> ImageRecord:
    """Return the image with the values of pixels that are painted outside the mask, and with no stand-in values."""
    return replace(record, valid=None, keeps_gaps=True)


def _gaps(record: ImageRecord) -> dict[int, float | None]:
    """Return the nodata value of each channel that a classified pixel may lack."""
    return {at: record.nodata[at] if record.nodata else None for at in record.may_have_gaps}


def _pixel_sizes(record: ImageRecord) -> float | Areas:
    if record.geometry.map is not None and isinstance(areas := record.geometry.map.areas, Areas):
        return replace(areas, nodes=areas.nodes / 1e4)
    return float(record.geometry.pixel_measure()[0])


def _block_totals(size: float | Areas, gaps: dict[int, float | None], pair: tuple[Block | None, Block]) -> np.ndarray:
    image, labelled = pair
    labels = labelled.read()[0][0]
    values, valid = (np.empty(0), None) if image is None else image.read()
    sizes: Any = size
    if isinstance(size, Areas):
        plane = [labelled.record.pixel_axes.index(axis) for axis in "YX"]
        sizes = size.within(*(np.arange(labelled.core[at].start, labelled.core[at].stop) for at in plane))
        sizes = np.moveaxis(sizes.reshape(sizes.shape + (1,) * (labels.ndim - 2)), (0, 1), plane)
        sizes = np.broadcast_to(sizes, labels.shape)
    return _totals(labels.ravel(), values, None if valid is None else valid.ravel(), sizes, gaps)


def _totals(
    labels: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray | None,
    size: float | np.ndarray,
    gaps: dict[int, float | None],
) -> np.ndarray:
    if labels.dtype != np.uint8 and not 0 <= labels.min() <= labels.max() < _LABELS:
        raise InputError(
            f"Labels run from {labels.min()} to {labels.max()}; classes are numbered from 1 to {_LABELS - 1}."
        )
    labels = labels.astype(np.uint8)

    def total(by: np.ndarray, amounts: np.ndarray | None) -> np.ndarray:
        sums = np.zeros((4, _LABELS))
        _add_by_label(by, np.empty(0) if amounts is None else amounts.astype(float, order="C").ravel(), sums)
        return sums.sum(axis=0)

    pixels, readable = total(labels, None), labels if valid is None else labels * valid
    sizes = total(labels, size) if isinstance(size, np.ndarray) else pixels * size
    count = pixels if valid is None else total(readable, None)
    sums, counts = [], []
    for at, band in enumerate(values):
        measured = readable * has_data(band, gaps[at]).ravel() if at in gaps else readable
        with np.errstate(invalid="ignore"):  # Label 0 may hold anything.
            sums.append(total(measured, band))
        counts.append(total(measured, None) if at in gaps else count)
    totals = np.column_stack([pixels, sizes, *sums, *counts])
    totals[0] = 0
    return totals


@kernel
def _add_by_label(labels: np.ndarray, amounts: np.ndarray, sums: np.ndarray) -> None:
    """Add up ``amounts``, or count if there are none, in four rows by turns so that equal labels do not queue."""
    for i in range(len(labels)):
        sums[i & 3, labels[i]] += amounts[i] if len(amounts) else 1.0


def _in_real_units(record: ImageRecord, totals: np.ndarray) -> np.ndarray:
    scale, offset = real_units(record)
    sums, counts = np.hsplit(totals[:, _SUMS:], 2)
    return np.hstack([totals[:, :_SUMS], sums * scale + counts * offset, counts])


def _size_column(record: ImageRecord) -> str | None:
    unit = record.geometry.pixel_measure()[1]
    return None if unit == "pixels" else f"{'volume' if 'Z' in record.axes else 'area'}_{unit}"


def _table(record: ImageRecord, totals: np.ndarray, names: Sequence[str], colors: Sequence[str]) -> pd.DataFrame:
    # A label above the model's classes is a class that the person painted.
    numbers = [number for number in range(1, _LABELS) if number <= len(names) or totals[number, _PIXELS] > 0]
    totals = totals[numbers]
    columns: dict[str, Any] = {
        "class": numbers,
        "name": [names[number - 1] if number <= len(names) else default_name(number) for number in numbers],
        "color": [colors[number - 1] if number <= len(names) else default_color(number) for number in numbers],
        "pixels": totals[:, _PIXELS].round().astype(np.int64),
        "share_of_classified": totals[:, _PIXELS] / (totals[:, _PIXELS].sum() or 1),
    }
    if (size := _size_column(record)) is not None:
        columns[size] = totals[:, _SIZE]
    sums, counts = np.hsplit(totals[:, _SUMS:], 2)
    for at, means in enumerate((sums / np.where(counts > 0, counts, np.nan)).T):
        name = f"mean_{record.channel_names[at] if record.channel_names else at + 1}"
        columns[f"{name}_{at + 1}" if name in columns else name] = means
    table = pd.DataFrame(columns)
    if record.may_have_gaps and counts.size:
        table.attrs[_COUNTS] = counts.tolist()  # For `repainted`.
    return table
