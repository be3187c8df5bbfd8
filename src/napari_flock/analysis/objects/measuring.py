"""The object table: where each object is, how large, of what shape, and its mean values."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.analysis.class_map import pixel_sizes, size_column, windows
from napari_flock.analysis.objects.kernels import add_moments
from napari_flock.execution import Job
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.grids import map_matrix
from napari_flock.io.image.record import ImageRecord, Window, load
from napari_flock.io.image.sampled import has_data

_SPACE = "ZYX"
_MOST_CHANNELS_AT_FULL_BLOCKS = 16


def measured(objects: ImageRecord, count: int, image: ImageRecord | None, job: Job) -> pd.DataFrame:
    """Return a row for each of the objects numbered 1 to ``count``, by one pass over the image."""
    n_channels = 0 if image is None else image.n_channels
    moments, boxes = np.zeros((count + 1, 4, 4)), _empty_boxes(count + 1)
    sums, frames = np.zeros((count + 1, 1 + 2 * n_channels)), np.zeros(count + 1, int)
    small = [{"T": 1, "Z": 8}.get(axis, 256) for axis in objects.axes]
    blocks = windows(objects, small if n_channels > _MOST_CHANNELS_AT_FULL_BLOCKS else None)
    parts = job.map(partial(_block_sums, objects, image), blocks, "Measuring objects")
    for window, (numbers, own_moments, own_boxes, own_sums) in zip(blocks, parts, strict=True):
        moments[numbers] += own_moments
        sums[numbers] += own_sums
        boxes[numbers, :, 0] = np.minimum(boxes[numbers, :, 0], own_boxes[..., 0])
        boxes[numbers, :, 1] = np.maximum(boxes[numbers, :, 1], own_boxes[..., 1])
        frames[numbers] = window[objects.axes.index("T")].start if "T" in objects.axes else 0

    pixels = moments[1:, 0, 0]
    moments, extent = moments[1:] / pixels[:, None, None], dict(zip(objects.axes, objects.shape, strict=True))
    centres = moments[:, 0, 1:]
    columns: dict[str, Any] = {"object": np.arange(1, count + 1)}
    if extent.get("T", 1) > 1:
        columns["frame"] = frames[1:]
    columns |= {axis.lower(): centres[:, at] for at, axis in enumerate(_SPACE) if axis in extent}
    columns |= real_positions(objects.geometry, centres) | {"pixels": pixels.round().astype(np.int64)}
    if (size := size_column(objects)) is not None:
        columns[size] = sums[1:, 0]
    long = [at for at, axis in enumerate(_SPACE) if extent.get(axis, 1) > 1] or [2]
    columns |= _shapes(objects, long, pixels, moments[:, 1:, 1:] - centres[:, :, None] * centres[:, None, :])
    ends = [(0, extent.get(_SPACE[at], 1)) for at in long]
    columns["on_border"] = (boxes[1:, long] == ends).any(axis=(1, 2))
    for at, axis in enumerate(_SPACE.lower()):
        if axis in columns:
            columns |= {f"{axis}_start": boxes[1:, at, 0].astype(int), f"{axis}_stop": boxes[1:, at, 1].astype(int)}
    for at in range(n_channels):
        assert image is not None
        total, counted = sums[1:, 1 + 2 * at], sums[1:, 2 + 2 * at]
        scale, offset = (image.value_scale or {at: 1})[at], (image.value_offset or {at: 0})[at]
        name = f"mean_{image.channel_names[at] if image.channel_names else at + 1}"
        means = total / np.where(counted > 0, counted, np.nan) * scale + offset
        columns[f"{name}_{at + 1}" if name in columns else name] = means
    return pd.DataFrame(columns)


def real_positions(geometry: Geometry, centres: np.ndarray) -> dict[str, np.ndarray]:
    """Return the map or scanner coordinates of rows of (z, y, x) in pixels, by column name; none for other images."""
    if geometry.map is not None and geometry.map.is_rectified:
        x, y, _ = map_matrix(geometry.map) @ [centres[:, 1], centres[:, 2], np.ones(len(centres))]
        return {"map_x": x, "map_y": y}
    if geometry.scanner is not None:
        return dict(zip(("scanner_r", "scanner_a", "scanner_s"), geometry.scanner.position(centres).T, strict=True))
    return {}


def _shapes(objects: ImageRecord, long: list[int], pixels: np.ndarray, spreads: np.ndarray) -> dict[str, np.ndarray]:
    """Return the diameter of the ball of each object's size, and the axes of the ellipsoid of its second moments."""
    geometry, dimensions = objects.geometry, len(long)
    spacing = dict(zip(objects.axes.replace("T", ""), geometry.spacing or (), strict=False))
    steps = np.array([spacing.get(_SPACE[at], 1.0) for at in long])
    unit = geometry.unit if geometry.spacing and geometry.unit else "pixels"
    steps = steps / steps.min() if unit == "pixels" else steps
    # A pixel is a box and no point, which gives a line of pixels its width.
    spreads = (spreads[:, long][:, :, long] + np.eye(dimensions) / 12) * np.outer(steps, steps)
    axes = 2 * np.sqrt((dimensions + 2) * np.linalg.eigvalsh(spreads).clip(0))
    ball = {1: 1, 2: np.pi / 4, 3: np.pi / 6}[dimensions]
    return {
        f"diameter_{unit}": (pixels * steps.prod() / ball) ** (1 / dimensions),
        f"length_{unit}": axes[:, -1],
        f"width_{unit}": axes[:, 0],
        "elongation": axes[:, -1] / axes[:, 0],
    }


def _empty_boxes(count: int) -> np.ndarray:
    return np.tile([np.inf, 0.0], (count, 3, 1))


def _block_sums(objects: ImageRecord, image: ImageRecord | None, window: Window) -> tuple[np.ndarray, ...]:
    """Return the objects in a block, their moments and boxes, and their sums: size, then each channel and its count."""
    labels = load(objects.data[window])
    inside = labels > 0
    places, numbers = pd.factorize(labels[inside])
    local, count = np.zeros(labels.shape, np.int32), len(numbers)
    local[inside] = places + 1
    order = [objects.axes.index(axis) for axis in "TZYX" if axis in objects.axes]
    parts = [window[objects.axes.index(axis)] if axis in objects.axes else slice(0, 1) for axis in _SPACE]
    volume = np.ascontiguousarray(local.transpose(order).reshape([part.stop - part.start for part in parts]))
    moments, boxes = np.zeros((count + 1, 4, 4)), _empty_boxes(count + 1)
    add_moments(volume, np.array([part.start for part in parts]), moments, boxes)

    sizes = pixel_sizes(objects, window)
    sums = [np.bincount(places, sizes[inside], count) if isinstance(sizes, np.ndarray) else moments[1:, 0, 0] * sizes]
    if image is not None and count:
        values, valid = image.read(window)
        for at, band in enumerate(values):
            own = band[inside]
            known = has_data(own, image.nodata[at] if image.nodata and at in image.may_have_gaps else None)
            known = known if valid is None else known & valid[inside]
            sums += [np.bincount(places[known], own[known], count), np.bincount(places[known], minlength=count)]
    elif image is not None:
        sums *= 1 + 2 * image.n_channels
    return numbers, moments[1:], boxes[1:], np.column_stack(sums)
