"""From image layers to one record, with what their files know about them.

`LayerState.of` runs on the GUI thread and only takes references. `read_layers` may open a file, so it
belongs in a worker.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.bands import band_names, usable
from napari_flock.io.bands.stacking import stacked
from napari_flock.io.image.axes import guess_roles, role_of_name
from napari_flock.io.image.channels import PER_CHANNEL, picked
from napari_flock.io.image.geometry import METRES, Geometry, length_unit
from napari_flock.io.image.lazy import rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.sources import opened_for
from napari_flock.plugin.layers.axes import letters_of, roles_of
from napari_flock.plugin.layers.origins import ORIGIN_KEY, Origin, recover_origin
from napari_flock.plugin.layers.placement import TRANSFORM_KEYS, Placement, select_dims, world_matrix

LayerData = tuple[Any, dict[str, Any], str]

CHANNEL_MARK = " · "
"""Stands between an image's name and a channel's in the name of a layer."""

_NUMBERED_BY_NAPARI = re.compile(r"( \[\d+\]| layer \d+)$")


@dataclass(frozen=True, eq=False)
class LayerState:
    """What a worker may know of an Image or Labels layer. ``levels[0]`` is its array at full size."""

    name: str
    levels: tuple[Any, ...]
    rgb: bool
    transform: dict[str, Any]
    path: str | None = None
    origin: Origin | None = None

    @classmethod
    def of(cls, layer: Any) -> "LayerState":
        """Read ``layer``."""
        data, options, _ = layer.as_layer_data_tuple()
        return replace(cls.from_data(data, options), path=layer.source.path)

    @classmethod
    def from_data(cls, data: Any, options: dict[str, Any]) -> "LayerState":
        """Read the data and options of a layer, as napari gives them to a writer."""
        levels = tuple(data[level] for level in range(len(data))) if options["multiscale"] else (data,)
        origin = options["metadata"].get(ORIGIN_KEY)
        return cls(
            options["name"],
            levels,
            bool(options.get("rgb")),
            {key: options[key] for key in TRANSFORM_KEYS},
            origin=origin if origin is not None and origin.fits(levels[0].shape) else None,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array at full size."""
        return tuple(int(size) for size in self.levels[0].shape)

    @property
    def files(self) -> tuple[Path, ...]:
        """What the layer was read from or, for a result, what its image and masks were."""
        known = () if self.origin is None else (*opened_for(self.origin.record), *self.origin.files)
        return (*known, Path(self.path)) if self.path else known

    def with_origin(self) -> "LayerState":
        """Return the state with what its file knows, if napari or another plugin opened it. This reads the file."""
        return replace(self, origin=self.origin or recover_origin(self.path, self.levels[0]))

    def shares_grid(self, other: "LayerState") -> bool:
        """Tell whether the two layers have their pixels in the same places."""
        return (self.shape, self.rgb) == (other.shape, other.rgb) and np.allclose(
            world_matrix(self.transform), world_matrix(other.transform)
        )


@dataclass(frozen=True, eq=False)
class Source:
    """One or more layers as a record.

    Attributes
    ----------
    record : ImageRecord
    placement : Placement
        Lays arrays of ``record.shape`` on the layers.
    axes : str
        The record's letter for each axis of a layer's array.
    name : str
    files : tuple of Path
        What the layers and their masks were read from, which no output may replace.
    notes : tuple of str
        What the person should know of how they were read, beyond what the form shows.
    """

    record: ImageRecord
    placement: Placement
    axes: str
    name: str
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()

    def labels_layer(self, labels: Any, *, metadata: dict[str, Any] | None = None, **options: Any) -> LayerData:
        """Return a layer of ``labels``, or of a list of ever coarser levels, exactly on the source."""
        own = {
            "multiscale": isinstance(labels, list),
            "metadata": {**(metadata or {}), ORIGIN_KEY: self.result_origin()},
        }
        return self.placement.layer_data(labels), {**own, **self.placement.layer_options(), **options}, "labels"

    def add_labels(self, viewer: Any, labels: Any, **options: Any) -> Any:
        """Add the `labels_layer` to ``viewer``, and return it."""
        data, options, _ = self.labels_layer(labels, **options)
        return viewer.add_labels(data, **options)

    def following(self, layer: Any) -> "Source":
        """Return the source placed where its layer is now."""
        return replace(self, placement=replace(self.placement, transform=LayerState.of(layer).transform))

    def result_origin(self) -> Origin:
        """Return what lets a layer of results be saved on the source's grid."""
        axes = self.axes if self.placement.channel_dim else self.record.pixel_axes
        return Origin(self.record, axes, is_result=True, files=self.files)


def read_layers(layers: Sequence[LayerState], roles: Sequence[str] | None = None) -> Source:
    """Return the layers as one record, each adding its channels. No pixels are copied.

    ``roles`` names each axis of a layer's array "space", "channel" or "time". Left out, they come from the
    file, the axes' names or the shape.
    """
    layers = [layer.with_origin() for layer in layers]
    first = layers[0]
    for layer in layers[1:]:
        if not layer.shares_grid(first):
            problem = f"shape {layer.shape}, not {first.shape}" if layer.shape != first.shape else "another position"
            raise InputError(
                f"“{layer.name}” cannot be a channel beside “{first.name}”: it has {problem}. Deselect one of them, "
                "or open their files together with Open…, which puts bands on one grid."
            )
    roles = tuple(roles or detect_roles(first, is_one_channel=len(layers) > 1))
    axes = letters_of(roles)
    if first.rgb and roles[-1] != "channel":
        raise InputError(f"“{first.name}” is shown in colour, so its last axis must be the channel.")
    channel_dim = axes.index("C") if "C" in axes and not first.rgb else None
    placement = Placement(first.transform, channel_dim, 1 if channel_dim is None else first.shape[channel_dim])
    record = _joined(layers, axes)
    if len(layers) == 1 and first.origin is not None and first.origin.data is None and not first.origin.is_result:
        record = usable.without_unusable(usable.without_quality(record))  # As if Flock had opened the file.
    record = replace(record, geometry=_geometry(record.geometry, axes, placement))
    name = first.name.partition(CHANNEL_MARK)[0] if layers[1:] else first.name
    return Source(record, placement, axes, name, tuple(file for layer in layers for file in layer.files))


def bring_channels_forward(layers: Sequence[Any], source: Source) -> Source:
    """Show layers whose channels napari took for columns with a channel slider, and return their new source.

    Each layer gets a view of its array with the last axis first; no value changes.
    """
    order = [len(source.axes) - 1, *range(len(source.axes) - 1)]
    transform = select_dims(source.placement.transform, order)
    transform["axis_labels"] = ["c", *(axis.lower() for axis in source.record.pixel_axes)]
    for layer in layers:
        state = LayerState.of(layer)
        levels = [
            level.transpose(*(level.dims[axis] for axis in order))
            if hasattr(level, "dims")
            else rearranged(level, order)
            for level in state.levels
        ]
        layer.data = levels if layer.multiscale else levels[0]
        for key, value in transform.items():
            if not np.array_equal(value, state.transform[key]):
                setattr(layer, key, value)
    return replace(
        source, axes="C" + source.record.pixel_axes, placement=Placement(transform, 0, source.placement.n_channels)
    )


def detect_roles(layer: LayerState, *, is_one_channel: bool = False) -> tuple[str, ...]:
    """Return the role of each axis of the layer's array, from its origin, the axes' names or the shape."""
    if len(layer.shape) > 5:
        raise InputError(f"“{layer.name}” has shape {layer.shape}; an image has at most five axes.")
    if layer.origin is not None:
        return roles_of(layer.origin.axes)
    names = getattr(layer.levels[0], "dims", layer.transform["axis_labels"])
    known = [role_of_name(name) for name in names]
    for dim, unit in enumerate(layer.transform["units"]):
        if known[dim] is None and unit.is_compatible_with("s"):
            known[dim] = "time"
    if len(known) == 3 and known[0] is None and not layer.rgb and layer.transform["scale"][0] != 1:
        known[0] = "space"  # Nobody gives channels a thickness.
    if layer.rgb:
        known = [*(None if role == "channel" else role for role in known[: len(layer.shape) - 1]), "channel"]
    return guess_roles(layer.shape, known, is_one_channel=is_one_channel)


def _joined(layers: Sequence[LayerState], axes: str) -> ImageRecord:
    origins = [layer.origin for layer in layers if layer.origin and layer.origin.axes == axes]
    is_one_file = len(origins) == len(layers) and all(origin.record is origins[0].record for origin in origins)
    if is_one_file and all(origin.data is layer.levels[0] for origin, layer in zip(origins, layers, strict=True)):
        channels = [origin.channel for origin in origins if origin.channel is not None]
        return picked(origins[0].record, channels) if channels else origins[0].record
    parts = [_record(layer, axes) for layer in layers]
    if len(parts) == 1:
        return parts[0]

    paths = [Path(part.path) for part in parts if part.path is not None]
    if len(set(paths)) == len(parts):
        return stacked(parts, band_names.channel_names(paths))  # As the command line names them.
    if len({_NUMBERED_BY_NAPARI.sub("", layer.name) for layer in layers}) == 1:
        return stacked(parts)  # Such names would only make the model refuse the next image.
    if len(set(paths)) == 1 and len(paths) == len(parts) and all(part.channel_names for part in parts):
        return stacked(parts)
    return stacked(parts, band_names.differing_parts([layer.name for layer in layers]))


def _record(layer: LayerState, axes: str) -> ImageRecord:
    data, *levels = (getattr(level, "variable", level) for level in layer.levels)  # Slicing xarray's coords is slow.
    record = ImageRecord(data, axes, channel_names=_band_names(layer.levels[0], axes), levels=tuple(levels))
    if (origin := layer.origin) is None:
        return record
    known = origin.record if origin.channel is None else picked(origin.record, [origin.channel])
    if _spatial(origin.axes) == _spatial(axes):
        record = replace(record, geometry=known.geometry, kind=known.kind, path=known.path)
    if origin.is_result:
        return record
    if origin.axes != axes or record.n_channels < known.n_channels:
        return replace(record, nodata=known.nodata and known.nodata[:1] * record.n_channels)
    record = picked(record, range(known.n_channels))  # The file's alpha is in `valid`, and is no channel.
    return replace(record, valid=known.valid, **{name: getattr(known, name) for name in PER_CHANNEL})


def _spatial(axes: str) -> list[bool]:
    return [axis in "ZYX" for axis in axes]


def _band_names(data: Any, axes: str) -> tuple[str, ...] | None:
    """Return the names that an xarray gives its channels."""
    if "C" not in axes or not hasattr(data, "coords") or data.dims[axes.index("C")] not in data.coords:
        return None
    names = data.coords[data.dims[axes.index("C")]].to_numpy().tolist()
    return tuple(names) if all(isinstance(name, str) for name in names) else None


def _geometry(known: Geometry, axes: str, placement: Placement) -> Geometry:
    """Return the file's geometry, unless the layer has been calibrated otherwise or the file has none."""
    if known.map is not None and known.spacing is not None and known.unit is not None:
        return known  # On screen a scene has the scale of the first one of its coordinate system.
    dims = [dim for dim, axis in enumerate(axes) if axis in "ZYX"]
    steps = world_matrix(placement.transform)[np.ix_(dims, dims)]
    # The diagonal of R is each axis's step at right angles to those before it: its product is the true volume.
    spacing = np.abs(np.diag(np.linalg.qr(steps, mode="r")))
    units = [placement.transform["units"][dim] for dim in dims]
    if not all(unit.is_compatible_with("m") for unit in units):
        is_known = known.spacing is not None or known.map is not None
        return known if is_known or np.allclose(spacing, 1) else Geometry(tuple(spacing.tolist()))
    unit = known.unit or length_unit(units[-1]) or "m"
    spacing *= [(1 * own).to("m").magnitude / METRES[unit] for own in units]
    if known.unit is not None and known.spacing is not None and np.allclose(spacing, known.spacing):
        return known
    # A map or scanner grid still says where the file's pixels belong.
    return replace(known, spacing=tuple(spacing.tolist()), unit=unit)
