"""From a record to image layers that show it well."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pint

from napari_flock.execution import Job
from napari_flock.io.image.channels import picked, true_colour, without_axes
from napari_flock.io.image.geometry import UNIT_NAMES
from napari_flock.io.image.lazy import Derived, Window, rearranged
from napari_flock.io.image.pyramids import pyramid
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.sources import opened_for
from napari_flock.plugin.layers import ground
from napari_flock.plugin.layers.origins import ORIGIN_KEY, Origin
from napari_flock.plugin.layers.placement import Placement
from napari_flock.plugin.layers.sources import CHANNEL_MARK, Source
from napari_flock.plugin.layers.sources import LayerData as LayerData

MOST_CHANNEL_LAYERS = 13
"""An image with more channels than a Sentinel-2 scene gets one layer, with a slider for them."""

LARGEST_TEXTURE = 16384  # Of most graphics cards; napari shows a wider layer thinned out.
_COARSEST_SIDE = 1500  # About a canvas, so that the whole image is first shown from the coarsest level.
_CONTRAST_SIDE = 256  # 65,000 pixels of a plane, of which 65 lie above the highest percentile that is used.
_DARK = 0.25  # Of white: the least at which shades of ground can be told apart on a screen.
_LEAST_GAMMA = 0.4  # About that of a screen; below it, the noise of dark water shows.
_STAINS = ("green", "magenta", "cyan", "yellow", "red", "blue")


def image_layers(record: ImageRecord, name: str, job: Job | None = None) -> list[LayerData]:
    """Return the layers for ``record``: one in colour, one for each channel, or a slider and a colour view.

    A large image gets a pyramid, for which it is read once if its file has none.
    """
    levels = levels_of(record, job or Job())
    record = replace(record, levels=tuple(levels[1:]))  # Lazy labels get their own overview from these.
    values = _sample(record, levels[-1])
    limits, axes = _contrast(record, values), record.pixel_axes

    def layer(layer_axes: str, channel: int | None, **options: Any) -> LayerData:
        views = [_view(level, record.axes, layer_axes, channel) for level in levels]
        dims = axes if options.get("rgb") else layer_axes
        options = {
            "name": name,
            "rgb": False,
            "multiscale": len(views) > 1,
            **_grid_options(record, dims),
            "metadata": {ORIGIN_KEY: Origin(record, layer_axes, views[0], channel)},
            **options,
        }
        return (views if len(views) > 1 else views[0]), options, "image"

    if record.n_channels == 1:
        gamma = _gamma(record, values, limits, [0])
        return [layer(axes, 0 if "C" in record.axes else None, contrast_limits=limits[0], gamma=gamma)]
    if record.n_channels == 3 and record.data.dtype == np.uint8 and record.axes.endswith("C"):
        return [layer(record.axes, None, rgb=True, contrast_limits=(0, 255))]
    if record.n_channels > MOST_CHANNEL_LAYERS:
        views = colour_view(record, first_colours(record), values)
        origin = Origin(record, axes + "C", is_result=True, colours=first_colours(record))
        view = {
            "name": f"{name} in colour",
            "rgb": True,
            "multiscale": len(views) > 1,
            "metadata": {ORIGIN_KEY: origin},
        }
        return [
            layer("C" + axes, None, contrast_limits=_shared(limits)),
            (views if views[1:] else views[0], {**view, **_grid_options(record, axes)}, "image"),
        ]
    names = record.channel_names or [f"channel {number}" for number in range(1, record.n_channels + 1)]
    colors = _channel_colors(record)
    gamma = _gamma(record, values, limits, list(colors))
    return [
        layer(
            axes,
            channel,
            name=f"{name}{CHANNEL_MARK}{names[channel]}",
            contrast_limits=limits[channel],
            gamma=gamma,
            colormap=colors.get(channel, "gray"),
            visible=channel in colors,
            blending="additive" if channel > min(colors) and record.kind != "mri" else "translucent_no_depth",
        )
        for channel in range(record.n_channels)
    ]


def _grid_options(record: ImageRecord, dims: str) -> dict[str, Any]:
    """Return the size and place of a layer of ``record`` that has the axes ``dims``."""
    sizes = dict(zip(record.pixel_axes.replace("T", ""), record.geometry.spacing or (), strict=False))
    unit = UNIT_NAMES.get(record.geometry.unit or "", "pixel")
    return {
        "scale": [sizes.get(axis, 1.0) for axis in dims],
        "units": [unit if axis in sizes else "pixel" for axis in dims],
        "axis_labels": [{"C": "channel", "T": "time"}.get(axis, axis.lower()) for axis in dims],
        **ground.layer_options(record, dims),
    }


def own_source(record: ImageRecord, name: str) -> Source:
    """Return ``record`` placed where `image_layers` puts its pixels."""
    options, n_dims = _grid_options(record, record.pixel_axes), len(record.shape)
    plain = {
        "translate": [0.0] * n_dims,
        "rotate": np.eye(n_dims),
        "shear": np.eye(n_dims),
        "affine": np.eye(n_dims + 1),
    }
    transform = {**plain, **options, "units": [pint.Unit(unit) for unit in options["units"]]}
    return Source(record, Placement(transform), record.pixel_axes, name, tuple(opened_for(record)))


def first_colours(record: ImageRecord) -> tuple[int, ...]:
    """Return the channels of a cube to show as red, green and blue: the true ones, or three that are far apart."""
    spread = [record.n_channels * sixths // 6 for sixths in (5, 3, 1)]
    return tuple(true_colour(record.channel_names, record.bands) or spread)


def colour_view(record: ImageRecord, channels: Sequence[int], sample: np.ndarray | None = None) -> list[Any]:
    """Return three channels as a picture, each stretched by its own limits, at each level of the record."""
    three = picked(record, channels)
    sample = _sample(three, (three.data, *three.levels)[-1]) if sample is None else sample[list(channels)]
    limits = _contrast(record, sample)
    stretch = partial(_stretched, np.array(limits, np.float32), _gamma(record, sample, limits, range(3)))
    levels = [ImageRecord(level, record.axes) for level in (three.data, *three.levels)]
    views = [Derived((*level.shape, 3), partial(stretch, level), np.uint8) for level in levels]
    return [np.asarray(view) for view in views] if isinstance(record.data, np.ndarray) else views


def _stretched(limits: np.ndarray, gamma: float, three: ImageRecord, window: Window) -> np.ndarray:
    values, (low, high) = np.moveaxis(three.read(window[:-1])[0], 0, -1), limits.T
    shares = np.nan_to_num((values - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    return np.asarray(255 * shares**gamma)[..., window[-1]]


def _gamma(record: ImageRecord, sample: np.ndarray, limits: list[tuple[float, float]], shown: Iterable[int]) -> float:
    """Return the gamma that lifts a scene's ground out of the black, to which clouds or snow have pressed it.

    The ground is taken to include the pixel that a quarter of all are darker than. Clouds keep their shapes.
    """
    shares = [
        (np.percentile(values, 25) - limits[at][0]) / (limits[at][1] - limits[at][0])
        for at in shown
        if (values := sample[at][sample[at] != 0]).size and limits[at][1] > limits[at][0]
    ]
    if record.kind != "scene" or not shares or np.mean(shares) >= _DARK:
        return 1.0
    return max(math.log(_DARK) / math.log(max(float(np.mean(shares)), 1e-6)), _LEAST_GAMMA)


def contrast_of_all_channels(record: ImageRecord) -> tuple[float, float]:
    """Return contrast limits for one layer that slides through the channels of an image in memory."""
    return _shared(_contrast(record, _sample(record, record.data)))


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


def levels_of(record: ImageRecord, job: Job) -> list[Any]:
    """Return ever coarser levels of a lazy image with large planes. The last of a single plane is in memory."""
    if isinstance(record.data, np.ndarray) or not {"Y", "X"} <= set(record.axes):
        return [record.data]
    is_flat = record.pixel_axes == "YX" and record.n_channels <= MOST_CHANNEL_LAYERS
    return pyramid([record.data, *record.levels], record.axes, _COARSEST_SIDE, overview=job if is_flat else None)


def _sample(record: ImageRecord, coarsest: Any) -> np.ndarray:
    """Return the values, by channel, of some pixels that have data."""
    small = ImageRecord(coarsest, record.axes, nodata=record.nodata, bands=record.bands)
    choices = [
        [slice(None, None, -(-size // _CONTRAST_SIDE))]
        if axis in "YX"
        else [slice(at, at + 1) for at in sorted({size // 3, size // 2})]
        for size, axis in zip(small.shape, small.pixel_axes, strict=True)
    ]
    parts = [small.read(window) for window in itertools.product(*choices)]
    return np.hstack([part.reshape(len(part), -1) if valid is None else part[:, valid] for part, valid in parts])


def _contrast(record: ImageRecord, values: np.ndarray) -> list[tuple[float, float]]:
    """Return limits for each channel that nodata, a zero surround and a few hot pixels do not spoil."""
    limits = []
    for channel in values.astype(float):
        shown = channel[channel != 0]
        shares = (1, 99) if record.kind == "scene" else (0, 99.9)
        low, high = np.percentile(shown, shares).tolist() if shown.size else (0.0, 1.0)
        limits.append((low, high) if high > low else (min(low, 0.0), max(high, 0.0)))
    return limits
