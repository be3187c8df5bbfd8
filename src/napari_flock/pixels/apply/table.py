"""The class table: each class's size and mean values, measured from the labels as they are.

A time series has these rows for each frame, since a sum over time is no area or volume.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.compilation import kernel
from napari_flock.errors import InputError
from napari_flock.execution import Job, OnDemand
from napari_flock.io.image.areas import Areas
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.sampled import has_data
from napari_flock.pixels.classes.legend import default_color, default_name
from napari_flock.pixels.prepare.blocks import Block, block_at, block_shape, blocks_of
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.sampling import Sample, real_units
from napari_flock.pixels.prepare.series import sample_frames
from napari_flock.pixels.settings import LARGEST_CODE

FRAME, TIME = "frame", "time_s"

# A frame's totals have a row for each label. After these columns come each channel's sum of stored values, and
# then the number of pixels in each of those sums.
_PIXELS, _SIZE, _SUMS = range(3)
_COUNTS = "pixels_in_means"


def measure(
    record: ImageRecord,
    labels: Any,
    names: Sequence[str],
    colors: Sequence[str],
    job: Job,
    *,
    means: bool,
    codes: Sequence[int] | None = None,
) -> pd.DataFrame:
    """Return the table of ``labels``, which may be painted or lazy, by a pass over the image.

    ``codes`` are the labels that have the names and colours; by default 1, 2 and so on.
    """
    if tuple(labels.shape) != record.shape:
        raise InputError(f"The labels have shape {tuple(labels.shape)}, but the image's pixels have {record.shape}.")
    images, labelled = blocks_of(_unmasked(record)), blocks_of(ImageRecord(labels, record.pixel_axes))
    pairs = OnDemand(lambda at: (images[at] if means else None, labelled[at]), len(images))
    add_up = partial(_block_totals, _pixel_sizes(record), _gaps(record))
    totals = _by_frame(frame_count(record), job.map(add_up, pairs, "Measuring classes"))
    return _table(record, _in_real_units(record, totals) if means else totals, names, colors, codes=codes)


def frame_count(record: ImageRecord) -> int:
    """Return the number of frames; 1 for an image without time."""
    return record.shape[record.pixel_axes.index("T")] if "T" in record.axes else 1


def of_frame(table: pd.DataFrame, frame: int) -> pd.DataFrame:
    """Return a row for each class: of a time series, those of the table's frame that is nearest to ``frame``."""
    if FRAME not in table:
        return table
    frames = table[FRAME].to_numpy()
    return table[frames == frames[np.abs(frames - frame).argmin()]].reset_index(drop=True)


def estimate(
    record: ImageRecord,
    sample: Sample,
    labels: np.ndarray,
    names: Sequence[str],
    colors: Sequence[str],
    codes: Sequence[int],
) -> pd.DataFrame:
    """Return the table that the labels of a sample suggest; of a time series, that of an average frame."""
    totals = _by_frame(1, [(0, _sample_totals(record, sample, labels))])
    return _table(record, totals, names, colors, codes=codes).drop(columns=[FRAME, TIME], errors="ignore")


def estimate_frames(
    image: PreparedImage, labels_of: Callable[[Sample], np.ndarray], names: Sequence[str], colors: Sequence[str]
) -> pd.DataFrame:
    """Return the rows of the sampled frames of a time series. ``labels_of`` takes a sample on the model's scale."""
    record, parts = image.record, []
    gain, offset = (
        np.broadcast_to(term, (frame_count(record), record.n_channels))
        for term in (image.match.gain, image.match.offset)
    )
    samples = image.frames or sample_frames(record, image.surround, Job())
    for at, (frame, sample) in enumerate(samples.items()):
        plain = shaded = sample
        if image.shading is not None:
            field = image.shading.at(sample.positions)
            plain, shaded = (sample.times(1 / field), sample) if image.frames else (sample, sample.times(field))
        parts.append((at, _sample_totals(record, plain, labels_of(shaded.scaled(gain[frame], offset[frame])))))
    return _table(record, _by_frame(len(parts), parts), names, colors, list(samples))


def _sample_totals(record: ImageRecord, sample: Sample, labels: np.ndarray) -> np.ndarray:
    totals = _totals(labels, sample.values, None, float(np.mean(record.geometry.pixel_measure()[0])), {})
    return totals * float(np.prod(record.shape, dtype=float) / frame_count(record) * sample.valid_share / len(sample))


def repainted(
    table: pd.DataFrame, record: ImageRecord, indices: tuple[np.ndarray, ...], old: Any, new: Any
) -> pd.DataFrame:
    """Return a result's table after the pixels at ``indices`` have changed from labels ``old`` to ``new``."""
    where = np.array(indices)
    old, new = (np.broadcast_to(labels, where.shape[1:]) for labels in (old, new))
    size, count, changes = _pixel_sizes(record), record.n_channels, []
    steps = np.array(block_shape(record))[:, None]
    cells = np.ravel_multi_index(tuple(where // steps), tuple(-(-np.array(record.shape) // steps[:, 0])))
    order = np.argsort(cells, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else []:
        points = where[:, group]
        low = points.min(axis=1)
        block = block_at(_unmasked(record), tuple(map(slice, low, points.max(axis=1) + 1)), 0)
        values, valid = block.read()
        local = tuple(points - low[:, None])
        plane = (points[record.pixel_axes.index(axis)] for axis in "YX")
        sizes = size.at(*plane) if isinstance(size, Areas) else size
        found = values[(slice(None), *local)], None if valid is None else valid[local], sizes, _gaps(record)
        changes += [(_frame_of(block), sign * _totals(each[group], *found)) for sign, each in ((1, new), (-1, old))]

    numbers, pixels = table["class"].to_numpy(), table["pixels"].to_numpy()
    counts = np.broadcast_to(table.attrs.get(_COUNTS, pixels[:, None]), (len(table), count))
    sums = np.nan_to_num(table.iloc[:, -count:].to_numpy(float)) * counts
    totals = np.zeros((frame_count(record), numbers.max() + 1, _SUMS + 2 * count))
    totals[table.get(FRAME, 0), numbers] = np.column_stack(
        [pixels, table.get(_size_column(record), pixels), sums, counts]
    )
    parts = [*enumerate(totals), *((frame, _in_real_units(record, change)) for frame, change in changes)]
    own = of_frame(table, 0)
    names, colors, codes = (own[column].tolist() for column in ("name", "color", "class"))
    return _table(record, _by_frame(len(totals), parts), names, colors, codes=codes)


def _frame_of(block: Block) -> int:
    return int(block.core[block.record.pixel_axes.index("T")].start) if "T" in block.record.axes else 0


def _by_frame(n_frames: int, parts: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """Add up the totals of parts of frames, into shape (n_frames, highest label + 1, n_columns)."""
    totals = np.zeros((n_frames, 0, 0))
    for frame, part in parts:
        rows = np.flatnonzero(part.any(axis=1)).max(initial=0) + 1
        if rows > totals.shape[1]:
            totals = np.pad(totals, ((0, 0), (0, rows - totals.shape[1]), (0, part.shape[1] - totals.shape[2])))
        totals[frame, :rows] += part[:rows]
    return totals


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


def _block_totals(
    size: float | Areas, gaps: dict[int, float | None], pair: tuple[Block | None, Block]
) -> tuple[int, np.ndarray]:
    image, labelled = pair
    labels = labelled.read()[0][0]
    values, valid = (np.empty(0), None) if image is None else image.read()
    sizes: Any = size
    if isinstance(size, Areas):
        plane = [labelled.record.pixel_axes.index(axis) for axis in "YX"]
        sizes = size.within(*(np.arange(labelled.core[at].start, labelled.core[at].stop) for at in plane))
        sizes = np.moveaxis(sizes.reshape(sizes.shape + (1,) * (labels.ndim - 2)), (0, 1), plane)
        sizes = np.broadcast_to(sizes, labels.shape)
    return _frame_of(labelled), _totals(labels.ravel(), values, None if valid is None else valid.ravel(), sizes, gaps)


def _totals(
    labels: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray | None,
    size: float | np.ndarray,
    gaps: dict[int, float | None],
) -> np.ndarray:
    if labels.dtype != np.uint8 and not 0 <= labels.min(initial=0) <= labels.max(initial=0) <= LARGEST_CODE:
        raise InputError(
            f"Labels run from {labels.min()} to {labels.max()}; classes are numbered from 1 to {LARGEST_CODE:,}."
        )
    n_labels = 256 if labels.dtype == np.uint8 else int(labels.max(initial=0)) + 1
    labels = labels.astype(np.uint16)

    def total(by: np.ndarray, amounts: np.ndarray | None) -> np.ndarray:
        sums = np.zeros((4, n_labels))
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
    sums, counts = np.split(totals[..., _SUMS:], 2, axis=-1)
    return np.concatenate([totals[..., :_SUMS], sums * scale + counts * offset, counts], axis=-1)


def _size_column(record: ImageRecord) -> str | None:
    unit = record.geometry.pixel_measure()[1]
    return None if unit == "pixels" else f"{'volume' if 'Z' in record.axes else 'area'}_{unit}"


def _table(
    record: ImageRecord,
    totals: np.ndarray,
    names: Sequence[str],
    colors: Sequence[str],
    frames: Sequence[int] | None = None,
    codes: Sequence[int] | None = None,
) -> pd.DataFrame:
    """Return the table of totals by frame and label. They are those of ``frames``, or else of every frame."""
    known = dict(zip(codes or range(1, len(names) + 1), zip(names, colors, strict=True), strict=True))
    totals = np.pad(totals, ((0, 0), (0, max(max(known, default=0) + 1 - totals.shape[1], 0)), (0, 0)))
    # A label that the model lacks is a class that the person painted.
    present = totals[..., _PIXELS].sum(axis=0) > 0
    numbers = [number for number in range(1, len(present)) if number in known or present[number]]
    described = [known.get(number) or (default_name(number), default_color(number)) for number in numbers]
    pixels, repeats = totals[:, numbers, _PIXELS], len(totals)
    totals = totals[:, numbers].reshape(-1, totals.shape[2])
    columns: dict[str, Any] = {}
    if frame_count(record) > 1:
        columns[FRAME] = np.repeat(frames or range(repeats), len(numbers))
        if record.geometry.frame_seconds:
            columns[TIME] = columns[FRAME] * float(record.geometry.frame_seconds)
    classified = pixels.sum(axis=1, keepdims=True)
    columns |= {
        "class": numbers * repeats,
        "name": [name for name, _ in described] * repeats,
        "color": [color for _, color in described] * repeats,
        "pixels": totals[:, _PIXELS].round().astype(np.int64),
        "share_of_classified": (pixels / np.where(classified > 0, classified, 1)).ravel(),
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
