"""Layers as masks on an image's grid, worked out window by window."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.grids import on_grid
from napari_flock.io.masks import read_mask
from napari_flock.io.record import ImageRecord, Window, load
from napari_flock.plugin.layers import LayerState, Source
from napari_flock.plugin.placement import TRANSFORM_KEYS, world_matrix

_ELLIPSE_CORNERS = 360


@dataclass(frozen=True, eq=False)
class Outlines:
    """The closed shapes of a Shapes layer, each as its corners in world coordinates."""

    name: str
    polygons: tuple[np.ndarray, ...]
    units: tuple[Any, ...]

    @classmethod
    def of(cls, layer: Any) -> "Outlines":
        """Read a Shapes layer. Lines and paths enclose nothing, and are passed over."""
        data, options, _ = layer.as_layer_data_tuple()
        matrix = world_matrix({key: options[key] for key in TRANSFORM_KEYS})
        polygons = [
            _ellipse(corners) if kind == "ellipse" else np.asarray(corners, float)
            for corners, kind in zip(data, options["shape_type"], strict=True)
            if kind not in ("line", "path")
        ]
        if not polygons:
            raise InputError(f"The mask “{layer.name}” is empty. Draw a rectangle, an ellipse or a polygon on it.")
        placed = tuple(polygon @ matrix[:-1, :-1].T + matrix[:-1, -1] for polygon in polygons)
        return cls(layer.name, placed, options["units"])


@dataclass(frozen=True, eq=False)
class MaskChoice:
    """A mask layer or file, and how to use it.

    Attributes
    ----------
    mask : LayerState, Outlines or Path
    exclude : bool
        Whether the mask marks what to leave out, as a cloud mask does.
    values : tuple of int
        The labels that make up the mask; if empty, all but 0.
    """

    mask: LayerState | Outlines | Path
    exclude: bool = False
    values: tuple[int, ...] = ()

    def on(self, source: Source) -> Any:
        """Return an array-like of the source's pixel shape, True where pixels count."""
        if isinstance(self.mask, Path):
            return read_mask(self.mask, source.record, exclude=self.exclude, values=self.values or None)
        if isinstance(self.mask, Outlines):
            return _drawn(self.mask, source, self.exclude)
        return _painted(self.mask, source, self.exclude, self.values)


def _ellipse(box: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    return box.mean(axis=0) + (np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])) / 2


def _conversion(units: Sequence[Any], source: Source) -> np.ndarray:
    """Return the factor from each of a mask's units to the image's, as napari applies it on screen."""
    factors = np.ones(len(units))
    pairs = zip(reversed(units), reversed(source.placement.transform["units"]), strict=False)
    for place, (own, wanted) in enumerate(pairs, 1):
        if own.is_compatible_with(wanted):
            factors[-place] = (1 * own).to(wanted).magnitude
    return factors


def _with_dims(matrix: np.ndarray, n_dims: int) -> np.ndarray:
    """Return a homogeneous matrix for ``n_dims`` dimensions. Like napari, count them from the last."""
    grown = np.eye(max(n_dims + 1, len(matrix)))
    grown[-len(matrix) :, -len(matrix) :] = matrix
    return grown[-n_dims - 1 :, -n_dims - 1 :]


def _ranges(window: Window, shape: tuple[int, ...]) -> list[range]:
    return [range(*part.indices(size)) for part, size in zip(window, shape, strict=True)]


@dataclass(frozen=True, eq=False)
class _Polygon:
    """A polygon in the plane of two pixel axes, and the index that it is held to on some of the others."""

    plane: tuple[int, int]
    corners: np.ndarray
    held: dict[int, int]


@dataclass(frozen=True, eq=False)
class _DrawnMask:
    shape: tuple[int, ...]
    polygons: tuple[_Polygon, ...]
    exclude: bool

    def __getitem__(self, window: Window) -> np.ndarray:
        from rasterio import Affine
        from rasterio.features import geometry_mask

        ranges = _ranges(window, self.shape)
        inside = np.zeros([len(indices) for indices in ranges], bool)
        for polygon in self.polygons:
            rows, columns = (ranges[axis] for axis in polygon.plane)
            is_near = (polygon.corners.max(axis=0) >= (rows.start, columns.start)).all() and (
                polygon.corners.min(axis=0) <= (rows.stop, columns.stop)
            ).all()
            if not (inside.size and is_near and all(at in ranges[axis] for axis, at in polygon.held.items())):
                continue
            ring = [*polygon.corners[:, ::-1].tolist(), polygon.corners[0, ::-1].tolist()]
            grid = Affine(columns.step, 0, columns.start - columns.step / 2, 0, rows.step, rows.start - rows.step / 2)
            plane = geometry_mask(
                [{"type": "Polygon", "coordinates": [ring]}], (len(rows), len(columns)), grid, invert=True
            )
            where = [slice(None)] * inside.ndim
            for axis, at in polygon.held.items():
                where[axis] = slice(ranges[axis].index(at), ranges[axis].index(at) + 1)
            inside[tuple(where)] |= np.expand_dims(plane, [a for a in range(inside.ndim) if a not in polygon.plane])
        return inside != self.exclude


def _drawn(outlines: Outlines, source: Source, exclude: bool) -> _DrawnMask:
    """Place the shapes. Drawn on one slice or frame they go through all; drawn on several, each keeps to its own."""
    to_pixels = np.linalg.inv(world_matrix(source.placement.transform))
    n_dims, polygons = len(to_pixels) - 1, []
    for world in outlines.polygons:
        missing = max(0, n_dims - world.shape[1])
        world = np.pad(world * _conversion(outlines.units, source), ((0, 0), (missing, 0)))[:, -n_dims:]
        pixels = (world @ to_pixels[:-1, :-1].T + to_pixels[:-1, -1])[:, source.placement.pixel_dims]
        plane = np.flatnonzero(np.ptp(pixels, axis=0) > 1e-3).tolist()
        if len(plane) > 2:
            raise InputError(f"A shape of “{outlines.name}” does not lie in one slice of the image.")
        if len(plane) == 2:
            held = {axis: round(pixels[0, axis]) for axis in range(pixels.shape[1]) if axis not in plane}
            polygons.append(_Polygon((plane[0], plane[1]), pixels[:, plane], held))
    if not polygons:
        raise InputError(f"No shape of “{outlines.name}” encloses any of the image. Draw it on the picture's plane.")
    for axis in range(len(source.record.shape)):
        if len({polygon.held.get(axis) for polygon in polygons} - {None}) == 1:
            for polygon in polygons:
                polygon.held.pop(axis, None)
    return _DrawnMask(source.record.shape, tuple(polygons), exclude)


@dataclass(frozen=True, eq=False)
class _PaintedMask:
    """Labels seen from an image's pixels: ``matrix`` takes a pixel's indices to those of the nearest label.

    ``pooled`` are the labels' axes that the image lacks; a label anywhere along them counts.
    """

    shape: tuple[int, ...]
    labels: Any
    matrix: np.ndarray
    pooled: tuple[int, ...]
    values: tuple[int, ...]
    exclude: bool

    def __getitem__(self, window: Window) -> np.ndarray:
        ranges = _ranges(window, self.shape)
        grids = np.ix_(*ranges)
        box, picks = [], []
        rows = iter(self.matrix)
        for axis, size in enumerate(self.labels.shape):
            if axis in self.pooled:
                box.append(slice(None))
                continue
            *weights, offset = next(rows)
            place = sum((weight * grid for weight, grid in zip(weights, grids, strict=True) if weight), offset)
            index = np.ceil(np.asarray(place) - 0.5).astype(np.intp).clip(0, size - 1)
            box.append(slice(index.min(), index.max() + 1))
            picks.append(index - index.min())
        labels = load(self.labels[tuple(box)])
        inside = np.isin(labels, self.values) if self.values else (labels != 0) & (labels == labels)  # NaN is outside.
        inside = np.asarray(inside.any(axis=self.pooled)) if self.pooled else inside
        shape = tuple(len(indices) for indices in ranges)
        if not (inside.shape == shape and np.array_equal(self.matrix[:, :-1], np.eye(len(shape)))):
            inside = np.broadcast_to(inside[tuple(picks)], shape)
        return inside != self.exclude


def _painted(layer: LayerState, source: Source, exclude: bool, values: tuple[int, ...]) -> _PaintedMask:
    placement, shape = source.placement, source.record.shape
    labels = layer.levels[0]
    if isinstance(labels, np.ndarray):
        labels = labels.copy()  # Later painting on the mask must not change a result that is being edited.
    n_own, n_dims = len(layer.shape), len(placement.transform["scale"])
    own = world_matrix(layer.transform)

    layer = layer.with_origin()
    if (origin := layer.origin) and "C" not in origin.axes and _are_placed(origin.record, source.record):
        # On screen all files start at one corner. Only their own geometry tells whether they are of one place.
        mask = ImageRecord(labels, origin.axes, geometry=origin.record.geometry, path=origin.record.path)
        labels = on_grid(mask, source.record).data
        return _PaintedMask(shape, labels, np.eye(len(shape) + 1)[-n_own - 1 : -1], (), values, exclude)

    # A mask that was given no position of its own and has the image's shape is meant pixel for pixel.
    if np.allclose(own, np.eye(n_own + 1)) and layer.shape == shape[-n_own:]:
        return _PaintedMask(shape, labels, np.eye(len(shape) + 1)[-n_own - 1 : -1], (), values, exclude)

    own = np.diag([*_conversion(layer.transform["units"], source), 1]) @ own
    n_world = max(n_own, n_dims)
    matrix = np.linalg.inv(_with_dims(own, n_world)) @ _with_dims(world_matrix(placement.transform), n_world)
    columns = [n_world - n_dims + dim for dim in placement.pixel_dims]
    rows = [row for row in columns if row >= n_world - n_own]
    pooled = tuple(axis for axis in range(n_own) if n_world - n_own + axis not in rows)
    matrix = matrix[np.ix_(rows, [*columns, n_world])].round(9)

    sizes = np.array([size for axis, size in enumerate(layer.shape) if axis not in pooled])
    reach = matrix[:, :-1] * (np.array(shape) - 1)
    first, last = matrix[:, -1] + reach.clip(max=0).sum(axis=1), matrix[:, -1] + reach.clip(min=0).sum(axis=1)
    if not rows or (first <= -1).any() or (last >= sizes).any():
        raise InputError(
            f"The mask “{layer.name}”, of shape {layer.shape}, does not cover “{source.name}”, whose pixels have "
            f"shape {shape}. If it is a file on another grid, choose it with File…."
        )
    return _PaintedMask(shape, labels, matrix, pooled, values, exclude)


def _are_placed(one: ImageRecord, other: ImageRecord) -> bool:
    """Tell whether both lie on a map, or both in a scanner."""
    return any(getattr(one.geometry, grid) and getattr(other.geometry, grid) for grid in ("map", "scanner"))
