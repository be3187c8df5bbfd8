"""The shapes of a Shapes layer as a mask on an image's grid, drawn window by window."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.image.lazy import Derived, Window
from napari_flock.plugin.layers.placement import TRANSFORM_KEYS, world_matrix
from napari_flock.plugin.layers.sources import Source

_ELLIPSE_CORNERS = 360  # The polygon is then within half a pixel of an ellipse of radius 13,000.


@dataclass(frozen=True, eq=False)
class Outlines:
    """The closed shapes of a Shapes layer, each as its corners in world coordinates, and its row in the layer."""

    name: str
    polygons: tuple[np.ndarray, ...]
    units: tuple[Any, ...]
    rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, layer: Any) -> "Outlines":
        """Read a Shapes layer. Lines and paths enclose nothing, and are passed over."""
        data, options, _ = layer.as_layer_data_tuple()
        matrix = world_matrix({key: options[key] for key in TRANSFORM_KEYS})
        kinds = options["shape_type"]
        rows = tuple(at for at, kind in enumerate(kinds) if kind not in ("line", "path") and len(data[at]) > 2)
        polygons = [_ellipse(data[at]) if kinds[at] == "ellipse" else np.asarray(data[at], float) for at in rows]
        if not polygons:
            raise InputError(f"The layer “{layer.name}” is empty. Draw a rectangle, an ellipse or a polygon on it.")
        placed = tuple(polygon @ matrix[:-1, :-1].T + matrix[:-1, -1] for polygon in polygons)
        return cls(layer.name, placed, options["units"], rows)


def _ellipse(box: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    return box.mean(axis=0) + (np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])) / 2


@dataclass(frozen=True, eq=False)
class _Polygon:
    """A polygon in the plane of two pixel axes, and the index that it is held to on some of the others."""

    plane: tuple[int, int]
    corners: np.ndarray
    held: dict[int, int]


def _mask_of(polygons: list[_Polygon], shape: tuple[int, ...], exclude: bool) -> Derived:
    """Draw the polygons of each slice together, as those of a file are drawn."""
    import shapely

    from napari_flock.io.masks.polygons import Burnt

    slices = defaultdict(list)
    for polygon in polygons:
        # A layer counts from the first pixel's centre, and `Burnt` from its corner.
        slices[polygon.plane, tuple(polygon.held.items())].append(shapely.Polygon(polygon.corners[:, ::-1] + 0.5))
    planes = []
    for (plane, held), outlines in slices.items():
        parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(outlines)))  # A lasso may cross itself.
        parts = parts[shapely.get_dimensions(parts) == 2]
        planes.append((plane, dict(held), Burnt(parts, np.ones(len(parts), np.uint8), tuple(shape[a] for a in plane))))
    return Derived(shape, partial(_inside, planes, exclude))


def _inside(planes: list[tuple[tuple[int, int], dict[int, int], Any]], exclude: bool, window: Window) -> np.ndarray:
    ranges = [range(part.start, part.stop, part.step) for part in window]
    inside = np.zeros([len(indices) for indices in ranges], bool)
    for plane, held, burnt in planes:
        if all(at in ranges[axis] for axis, at in held.items()):
            where = [slice(None)] * inside.ndim
            for axis, at in held.items():
                where[axis] = slice(ranges[axis].index(at), ranges[axis].index(at) + 1)
            marked = burnt[window[plane[0]], window[plane[1]]] != 0
            inside[tuple(where)] |= np.expand_dims(marked, [axis for axis in range(inside.ndim) if axis not in plane])
    return inside != exclude


def drawn(outlines: Outlines, source: Source, exclude: bool, *, through: bool = True) -> Derived:
    """Place the shapes. Drawn on one slice or frame they go ``through`` all; on several, each keeps to its own."""
    polygons = []
    for world in outlines.polygons:
        pixels = source.placement.indices_of(world * source.placement.conversion(outlines.units))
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
        if through and len({polygon.held.get(axis) for polygon in polygons} - {None}) == 1:
            for polygon in polygons:
                polygon.held.pop(axis, None)
    return _mask_of(polygons, source.record.shape, exclude)
