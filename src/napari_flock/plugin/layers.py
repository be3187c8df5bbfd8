"""From image layers to one record, with what their files know about them.

`LayerState.of` runs on the GUI thread and only takes references. `read_layers` may open a file, so it
belongs in a worker.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import FlockError, InputError
from napari_flock.io.geometry import Geometry
from napari_flock.io.record import ImageRecord
from napari_flock.plugin.axes import guess_roles, letters_of, role_of_name, roles_of
from napari_flock.plugin.placement import TRANSFORM_KEYS, Placement, world_matrix

ORIGIN_KEY = "napari_flock_origin"
"""The key of a layer's metadata that holds its `Origin`."""

_PROBE_SIDE = 16


@dataclass(frozen=True, eq=False)
class Origin:
    """The record that a layer of ours shows, or that it was computed from.

    Attributes
    ----------
    record : ImageRecord
    axes : str
        The record's letter for each axis of the layer's array.
    data : array-like, optional
        The layer's array at full size, to tell whether it has been replaced since. None for a result.
    channel : int, optional
        The one channel of the record that the layer shows.
    """

    record: ImageRecord
    axes: str
    data: Any = None
    channel: int | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        return self

    def __repr__(self) -> str:
        return f"Origin({self.record.path})"

    def fits(self, shape: Sequence[int]) -> bool:
        """Tell whether an array of this shape still lies on the record's grid."""
        if len(shape) != len(self.axes):
            return False
        return tuple(size for size, axis in zip(shape, self.axes, strict=True) if axis != "C") == self.record.shape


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
    """

    record: ImageRecord
    placement: Placement
    axes: str
    name: str

    def add_labels(self, viewer: Any, labels: Any, *, metadata: dict[str, Any] | None = None, **options: Any) -> Any:
        """Add ``labels``, or a list of ever coarser levels, exactly on the source; return the new layer."""
        return viewer.add_labels(
            self.placement.layer_data(labels),
            multiscale=isinstance(labels, list),
            metadata={**(metadata or {}), ORIGIN_KEY: self.result_origin()},
            **self.placement.layer_options(),
            **options,
        )

    def result_origin(self) -> Origin:
        """Return what lets a layer of results be saved on the source's grid."""
        return Origin(self.record, self.axes if self.placement.channel_dim else self.record.pixel_axes)


def read_layers(layers: Sequence[LayerState], roles: Sequence[str] | None = None) -> Source:
    """Return the layers as one record, each adding its channels. No pixels are copied.

    ``roles`` names each axis of a layer's array "space", "channel" or "time". Left out, they come from the
    file, the axes' names or the shape.
    """
    first = layers[0]
    for layer in layers[1:]:
        if not layer.shares_grid(first):
            problem = f"shape {layer.shape}, not {first.shape}" if layer.shape != first.shape else "another position"
            raise InputError(
                f"“{layer.name}” cannot be a channel beside “{first.name}”: it has {problem}. Untick one of them, "
                "or open their files together with Open image, which puts bands on one grid."
            )
    roles = tuple(roles or detect_roles(first, is_one_channel=len(layers) > 1))
    axes = letters_of(roles)
    if first.rgb and roles[-1] != "channel":
        raise InputError(f"“{first.name}” is shown in colour, so its last axis must be the channel.")
    channel_dim = axes.index("C") if "C" in axes and not first.rgb else None
    placement = Placement(first.transform, channel_dim, 1 if channel_dim is None else first.shape[channel_dim])
    return Source(_joined(layers, axes, placement), placement, axes, _common_name(layers))


def detect_roles(layer: LayerState, *, is_one_channel: bool = False) -> tuple[str, ...]:
    """Return the role of each axis of the layer's array."""
    if len(layer.shape) > 5:
        raise InputError(f"“{layer.name}” has shape {layer.shape}; an image has at most five axes.")
    if origin := _origin(layer):
        return roles_of(origin.axes)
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


def _joined(layers: Sequence[LayerState], axes: str, placement: Placement) -> ImageRecord:
    origins = [_origin(layer) for layer in layers]
    if (whole := _whole_record(layers, origins, axes)) is not None:
        return replace(whole, geometry=_geometry(whole.geometry, axes, placement))
    parts = [_record(layer, origin, axes) for layer, origin in zip(layers, origins, strict=True)]
    if len(parts) > 1:
        from napari_flock.io.stacking import stack_records

        parts = [stack_records(parts)]
    return replace(parts[0], geometry=_geometry(parts[0].geometry, axes, placement))


def _whole_record(layers: Sequence[LayerState], origins: Sequence[Origin | None], axes: str) -> ImageRecord | None:
    """Return the record that the layers show between them, if they show just that."""
    first = origins[0]
    if first is None or first.axes != axes:
        return None
    wanted = [None] if first.channel is None else list(range(first.record.n_channels))
    shown = [
        origin.channel if origin and origin.record is first.record and origin.data is layer.levels[0] else -1
        for layer, origin in zip(layers, origins, strict=True)
    ]
    return first.record if shown == wanted else None


def _record(layer: LayerState, origin: Origin | None, axes: str) -> ImageRecord:
    data, *levels = (getattr(level, "variable", level) for level in layer.levels)  # Slicing xarray's coords is slow.
    record = ImageRecord(data, axes, channel_names=_band_names(layer.levels[0], axes), levels=tuple(levels))
    if origin is None:
        return record
    known = origin.record
    if _spatial(origin.axes) == _spatial(axes):
        record = replace(record, geometry=known.geometry, kind=known.kind, path=known.path)
    if origin.axes == axes and (origin.channel is not None or record.n_channels == known.n_channels):
        chosen = slice(None) if origin.channel is None else slice(origin.channel, origin.channel + 1)
        fields = ("channel_names", "nodata", "value_scale", "value_offset")
        per_channel = {name: values[chosen] for name in fields if (values := getattr(known, name)) is not None}
        return replace(record, valid=known.valid, **per_channel)
    return replace(record, nodata=known.nodata and known.nodata[:1] * record.n_channels)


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
    dims = [dim for dim, axis in enumerate(axes) if axis in "ZYX"]
    steps = world_matrix(placement.transform)[np.ix_(dims, dims)]
    # The diagonal of R is each axis's step at right angles to those before it: its product is the true volume.
    spacing = np.abs(np.diag(np.linalg.qr(steps, mode="r")))
    units = [placement.transform["units"][dim] for dim in dims]
    if not all(unit.is_compatible_with("m") for unit in units):
        return known if known != Geometry() or np.allclose(spacing, 1) else Geometry(tuple(spacing.tolist()))
    unit = known.unit if known.unit and units[-1].is_compatible_with(known.unit) else f"{units[-1]:~}"
    spacing *= [(1 * own).to(unit).magnitude for own in units]
    if known.unit == unit and known.spacing is not None and np.allclose(spacing, known.spacing):
        return known
    return Geometry(tuple(spacing.tolist()), unit.replace("µ", "u").replace("μ", "u"))


def _common_name(layers: Sequence[LayerState]) -> str:
    origin = layers[0].origin
    if origin is not None and origin.channel is not None and len(layers) > 1:
        return layers[0].name.rpartition(" · ")[0] or layers[0].name
    return layers[0].name


def _origin(layer: LayerState) -> Origin | None:
    """Return the layer's origin, going back to its file if napari or another plugin opened it."""
    if layer.origin is not None or layer.path is None:
        return layer.origin
    try:
        record = _read_file(layer.path, Path(layer.path).stat().st_mtime_ns)
    except (FlockError, OSError):
        return None  # A URL, a file that has gone, or a format that only its own plugin knows.
    channel_axis, n_axes = record.axes.find("C"), len(layer.shape)
    if n_axes == len(record.shape):
        candidates = [Origin(record, record.pixel_axes, channel=channel) for channel in range(record.n_channels)]
    else:
        places = dict.fromkeys([n_axes - 1, max(channel_axis, 0), *range(n_axes)])
        candidates = [Origin(record, f"{record.pixel_axes[:at]}C{record.pixel_axes[at:]}") for at in places]
    fitting = [origin for origin in candidates if origin.fits(layer.shape)]
    if not fitting:
        return None
    windows = _probe_windows(record.shape)
    stored = [record.read(window)[0] for window in windows]
    for origin in fitting:
        shown = ImageRecord(layer.levels[0], origin.axes)
        chosen = slice(None) if origin.channel is None else slice(origin.channel, origin.channel + 1)
        if all(
            np.array_equal(shown.read(window)[0][: len(values[chosen])], values[chosen], equal_nan=True)
            for window, values in zip(windows, stored, strict=True)
        ):
            # Where the file calls the layer's last channel alpha, its own record is the one to classify.
            is_alpha = origin.channel is None and shown.n_channels == record.n_channels + 1
            return replace(origin, data=layer.levels[0] if is_alpha else None)
    return None


def _probe_windows(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Return a few small windows, off the axes of symmetry, in which to compare a layer with its file."""
    return [
        tuple(
            slice(start := int(size * (share + 0.03 * dim)), start + (_PROBE_SIDE if dim >= len(shape) - 2 else 1))
            for dim, size in enumerate(shape)
        )
        for share in (0.23, 0.41, 0.62)
    ]


@lru_cache(maxsize=1)
def _read_file(path: str, modified: int) -> ImageRecord:
    from napari_flock.io.reading import read_image

    return read_image(path)
