"""The shapes of a Shapes layer as a mask on an image's grid, drawn window by window."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.image.record import Window
from napari_flock.plugin.layers.placement import TRANSFORM_KEYS, world_matrix
from napari_flock.plugin.layers.sources import Source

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


def _ellipse(box: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    return box.mean(axis=0) + (np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])) / 2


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

        ranges = [range(size)[part] for part, size in zip(window, self.shape, strict=True)]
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


def drawn(outlines: Outlines, source: Source, exclude: bool) -> _DrawnMask:
    """Place the shapes. Drawn on one slice or frame they go through all; drawn on several, each keeps to its own."""
    to_pixels = np.linalg.inv(world_matrix(source.placement.transform))
    n_dims, polygons = len(to_pixels) - 1, []
    for world in outlines.polygons:
        missing = max(0, n_dims - world.shape[1])
        world = np.pad(world * source.placement.conversion(outlines.units), ((0, 0), (missing, 0)))[:, -n_dims:]
        pixels = (world @ to_pixels[:-1, :-1].T + to_pixels[:-1, -1])[:, source.placement.pixel_dims]
        plane = np.flatnonzero(np.ptp(pixels, axis=0) > 1e-3).tolist()
        if len(plane) > 2:
            raise InputError(f"A shape of “{outlines.name}” does not lie in one slice of the image.")
        sizes = np.array(source.record.shape)[plane]
        if (
            len(plane) == 2
            and (pixels.max(axis=0)[plane] > -0.5).all()
            and (pixels.min(axis=0)[plane] < sizes - 0.5).all()
        ):
            held = {axis: round(pixels[0, axis]) for axis in range(pixels.shape[1]) if axis not in plane}
            polygons.append(_Polygon((plane[0], plane[1]), pixels[:, plane], held))
    if not polygons:
        raise InputError(f"No shape of “{outlines.name}” encloses any of the image. Draw it on the picture.")
    for axis in range(len(source.record.shape)):
        if len({polygon.held.get(axis) for polygon in polygons} - {None}) == 1:
            for polygon in polygons:
                polygon.held.pop(axis, None)
    return _DrawnMask(source.record.shape, tuple(polygons), exclude)
