"""From a record to image layers that show it well."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.image.channels import picked, true_colour, without_axes
from napari_flock.io.image.geometry import UNIT_NAMES
from napari_flock.io.image.lazy import rearranged
from napari_flock.io.image.pyramids import pyramid
from napari_flock.io.image.record import ImageRecord
from napari_flock.plugin.layers import ground
from napari_flock.plugin.layers.origins import ORIGIN_KEY, Origin
from napari_flock.plugin.layers.sources import CHANNEL_MARK

LayerData = tuple[Any, dict[str, Any], str]

MOST_CHANNEL_LAYERS = 13
"""An image with more channels than a Sentinel-2 scene gets one layer, with a slider for them."""

_COARSEST_SIDE = 1500  # About a canvas, so that the whole image is first shown from the coarsest level.
_CONTRAST_SIDE = 256  # 65,000 pixels of a plane, of which 65 lie above the highest percentile that is used.
_STAINS = ("green", "magenta", "cyan", "yellow", "red", "blue")


def image_layers(record: ImageRecord, name: str, job: Job | None = None) -> list[LayerData]:
    """Return the layers for ``record``: one in colour, one for each channel, or one with a channel slider.

    A large image gets a pyramid, for which it is read once if its file has none.
    """
    levels = _levels(record, job or Job())
    record = replace(record, levels=tuple(levels[1:]))  # Lazy labels get their own overview from these.
    limits = _contrast(record, levels[-1])
    axes, geometry = record.pixel_axes, record.geometry
    spatial = [axis for axis in axes if axis != "T"]
    sizes = dict(zip(spatial, geometry.spacing or (), strict=False))
    unit = UNIT_NAMES.get(geometry.unit or "", "pixel")

    def layer(layer_axes: str, channel: int | None, **options: Any) -> LayerData:
        views = [_view(level, record.axes, layer_axes, channel) for level in levels]
        dims = axes if options.get("rgb") else layer_axes
        options = {
            "name": name,
            "rgb": False,
            "multiscale": len(views) > 1,
            "scale": [sizes.get(axis, 1.0) for axis in dims],
            "units": [unit if axis in sizes else "pixel" for axis in dims],
            "axis_labels": [{"C": "channel", "T": "time"}.get(axis, axis.lower()) for axis in dims],
            **ground.layer_options(record, dims),
            "metadata": {ORIGIN_KEY: Origin(record, layer_axes, views[0], channel)},
            **options,
        }
        return (views if len(views) > 1 else views[0]), options, "image"

    if record.n_channels == 1:
        return [layer(axes, 0 if "C" in record.axes else None, contrast_limits=limits[0])]
    if record.n_channels == 3 and record.data.dtype == np.uint8 and record.axes.endswith("C"):
        return [layer(record.axes, None, rgb=True, contrast_limits=(0, 255))]
    if record.n_channels > MOST_CHANNEL_LAYERS:
        return [layer("C" + axes, None, contrast_limits=_shared(limits))]
    names = record.channel_names or [f"channel {number}" for number in range(1, record.n_channels + 1)]
    colors = _channel_colors(record)
    return [
        layer(
            axes,
            channel,
            name=f"{name}{CHANNEL_MARK}{names[channel]}",
            contrast_limits=limits[channel],
            colormap=colors.get(channel, "gray"),
            visible=channel in colors,
            blending="additive" if channel > min(colors) and record.kind != "mri" else "translucent_no_depth",
        )
        for channel in range(record.n_channels)
    ]


def contrast_of_all_channels(record: ImageRecord) -> tuple[float, float]:
    """Return contrast limits for one layer that slides through the channels of an image in memory."""
    return _shared(_contrast(record, record.data))


def _shared(limits: list[tuple[float, float]]) -> tuple[float, float]:
    low, high = np.percentile(limits, [10, 90], axis=0).diagonal().tolist()
    return low, high


def _channel_colors(record: ImageRecord) -> dict[int, str]:
    """Return the colormap of each channel that is visible at first."""
    if record.kind == "mri":
        return {0: "gray"}
    if bands := true_colour(record.channel_names, record.bands):
        return dict(zip(bands, ("red", "green", "blue"), strict=True))
    if record.kind == "scene" and record.n_channels >= 3:
        # Satellites number their bands from blue upward; pictures start with red.
        is_picture = record.n_channels <= 4 and record.data.dtype == np.uint8
        return dict(enumerate(("red", "green", "blue") if is_picture else ("blue", "green", "red")))
    return dict(enumerate(_STAINS[: min(record.n_channels, 4)]))


def _view(array: Any, axes: str, wanted: str, channel: int | None) -> Any:
    """Return ``array``, whose axes are ``axes``, with the axes ``wanted``. Nothing is copied or read."""
    if channel is None:
        return rearranged(array, [axes.index(axis) for axis in wanted])
    if isinstance(array, np.ndarray):
        return array[(slice(None),) * axes.index("C") + (channel,)]
    return without_axes(picked(ImageRecord(array, axes), [channel]), "C").data


def _levels(record: ImageRecord, job: Job) -> list[Any]:
    """Return ever coarser levels of a lazy image with large planes. The last of a single plane is in memory."""
    if isinstance(record.data, np.ndarray) or not {"Y", "X"} <= set(record.axes):
        return [record.data]
    is_flat = record.pixel_axes == "YX" and record.n_channels <= MOST_CHANNEL_LAYERS
    return pyramid([record.data, *record.levels], record.axes, _COARSEST_SIDE, overview=job if is_flat else None)


def _contrast(record: ImageRecord, coarsest: Any) -> list[tuple[float, float]]:
    """Return limits for each channel that nodata, a zero surround and a few hot pixels do not spoil."""
    small = ImageRecord(coarsest, record.axes, nodata=record.nodata, bands=record.bands)
    choices = [
        [slice(None, None, -(-size // _CONTRAST_SIDE))]
        if axis in "YX"
        else [slice(at, at + 1) for at in sorted({size // 3, size // 2})]
        for size, axis in zip(small.shape, small.pixel_axes, strict=True)
    ]
    parts = [small.read(window) for window in itertools.product(*choices)]
    values = np.hstack([part.reshape(len(part), -1) if valid is None else part[:, valid] for part, valid in parts])
    limits = []
    for channel in values.astype(float):
        shown = channel[channel != 0]
        shares = (1, 99) if record.kind == "scene" else (0, 99.9)
        low, high = np.percentile(shown, shares).tolist() if shown.size else (0.0, 1.0)
        limits.append((low, high) if high > low else (min(low, 0.0), max(high, 0.0)))
    return limits
