"""Which pixels of an image are in view, and moving the view to one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_flock.io.image.lazy import Window
from napari_flock.plugin.layers.sources import Source


def _pixel_dims(source: Source, layer: Any) -> list[int]:
    return source.placement.pixel_dims if source.placement.channel_dim else list(range(layer.ndim))


def pixel_at(source: Source, layer: Any, point: Sequence[float]) -> tuple[int, ...]:
    """Return the pixel nearest to a ``point`` of the world, for a layer of results on ``source``."""
    at = np.asarray(layer.world_to_data(point))[_pixel_dims(source, layer)]
    return tuple(at.round().clip(0, np.array(source.record.shape) - 1).astype(int).tolist())


def window_in_view(viewer: Any, source: Source, layer: Any) -> Window:
    """Return the pixels that are on the canvas."""
    corners = layer.corner_pixels * layer.downsample_factors[layer.data_level]
    shown = [dim - (viewer.dims.ndim - layer.ndim) for dim in viewer.dims.displayed]
    pixel, window = pixel_at(source, layer, viewer.dims.point), []
    for dim, at, size in zip(_pixel_dims(source, layer), pixel, source.record.shape, strict=True):
        first, last = np.clip(corners[:, dim], 0, size - 1).astype(int).tolist() if dim in shown else (at, at)
        window.append(slice(first, last + 1))
    return tuple(window)


def middle_of(window: Window) -> tuple[int, ...]:
    """Return the pixel in the middle of a window."""
    return tuple((part.start + part.stop - 1) // 2 for part in window)


def layer_indices(source: Source, layer: Any, pixel: Sequence[int]) -> np.ndarray:
    """Return the indices of a pixel in a layer of results."""
    indices = np.zeros(layer.ndim)
    indices[_pixel_dims(source, layer)] = pixel
    return indices


def go_to(viewer: Any, source: Source, layer: Any, pixel: Sequence[int], *, across: int | None = None) -> None:
    """Move the sliders to a pixel's slice and frame; and the canvas, to show at most so many pixels ``across``."""
    place = layer.data_to_world(layer_indices(source, layer, pixel))
    point, extra = list(viewer.dims.point), viewer.dims.ndim - layer.ndim
    for dim in _pixel_dims(source, layer):
        point[dim + extra] = place[dim]
    viewer.dims.point = point
    if across is not None:
        camera = viewer.scene.camera
        camera.center = [point[dim] for dim in viewer.dims.displayed]
        step = min(layer.extent.step[dim - extra] for dim in viewer.dims.displayed if dim >= extra)
        camera.zoom = max(camera.zoom, min(viewer.canvas.size) / (across * step))
