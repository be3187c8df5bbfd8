"""The shapes of a Shapes or Points layer as a mask, or as labels, on an image's grid, drawn window by window."""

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
_Plane = tuple[tuple[int, int], dict[int, int], Any]
"""The axes and held indices of some `_Shape`s, and their labels in that plane."""


@dataclass(frozen=True, eq=False)
class Outlines:
    """The shapes of a layer, each as its corners in world coordinates. A point is an open one with a single corner."""

    name: str
    corners: tuple[np.ndarray, ...]
    are_closed: tuple[bool, ...]
    units: tuple[Any, ...]

    @classmethod
    def of(cls, layer: Any) -> "Outlines":
        """Read a Shapes or Points layer."""
        data, options, _ = layer.as_layer_data_tuple()
        if not len(data):
            raise InputError(f"The layer “{layer.name}” is empty. Draw on it first.")
        matrix = world_matrix({key: options[key] for key in TRANSFORM_KEYS})
        shapes = list(zip(data, options.get("shape_type", ["path"] * len(data)), strict=True))
        corners = (_ellipse(each) if kind == "ellipse" else np.array(each, float, ndmin=2) for each, kind in shapes)
        placed = tuple(each @ matrix[:-1, :-1].T + matrix[:-1, -1] for each in corners)
        are_closed = tuple(kind not in ("line", "path") and len(each) > 2 for each, kind in shapes)
        return cls(layer.name, placed, are_closed, options["units"])


def _ellipse(box: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    return box.mean(axis=0) + (np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])) / 2


@dataclass(frozen=True, eq=False)
class _Shape:
    """A shape in the plane of two pixel axes, and the index that it is held to on some of the others."""

    plane: tuple[int, int]
    corners: np.ndarray
    is_closed: bool
    held: dict[int, int]
    code: int


def drawn(outlines: Outlines, source: Source, exclude: bool) -> Derived:
    """Return what the shapes enclose. Drawn on one slice or frame they go through all; else each keeps to its own."""
    if not (shapes := _placed(outlines, np.array(outlines.are_closed, int), source)):
        raise InputError(
            f"No shape of “{outlines.name}” encloses any of the image. Draw a rectangle, an ellipse or a polygon on it."
        )
    for axis in range(len(source.record.shape)):
        if len({shape.held.get(axis) for shape in shapes} - {None}) == 1:
            for shape in shapes:
                shape.held.pop(axis, None)
    return Derived(source.record.shape, partial(_inside, _planes(shapes, source.record.shape), exclude))


def classes_drawn(outlines: Outlines, codes: np.ndarray, source: Source) -> Derived:
    """Return labels in which each shape, line and point has its code, as those of a file do. Those of code 0 lack."""
    if not (shapes := _placed(outlines, codes, source)):
        raise InputError(f"Nothing of “{outlines.name}” that has a class lies on the image.")
    planes = _planes(shapes, source.record.shape)
    return Derived(source.record.shape, partial(_topmost, planes), np.min_scalar_type(codes.max()))


def _placed(outlines: Outlines, codes: np.ndarray, source: Source) -> list[_Shape]:
    """Return the shapes that have a code and touch the image. They go through the axes that their layer lacks."""
    placement, sizes, shapes = source.placement, np.array(source.record.shape), []
    lacking = len(placement.transform["scale"]) - len(outlines.units)
    axes = [axis for axis, dim in enumerate(placement.pixel_dims) if dim >= lacking]
    factors = placement.conversion(outlines.units)
    for world, is_closed, code in zip(outlines.corners, outlines.are_closed, codes.tolist(), strict=True):
        pixels = placement.indices_of(world * factors)
        plane = [axis for axis in axes if np.ptp(pixels[:, axis]) > 1e-3]
        if code and len(plane) > 2:
            raise InputError(f"A shape of “{outlines.name}” does not lie in one slice of the image.")
        if not is_closed:  # A straight line or a point lies in any plane through it.
            plane = sorted([*plane, *(axis for axis in axes[::-1] if axis not in plane)][:2])
        touches = ((pixels.max(axis=0) > -0.5) & (pixels.min(axis=0) < sizes - 0.5))[plane].all()
        if code and len(plane) == 2 and touches:
            held = {axis: round(pixels[0, axis]) for axis in axes if axis not in plane}
            shapes.append(_Shape((plane[0], plane[1]), pixels[:, plane], is_closed, held, code))
    return shapes


def _planes(shapes: list[_Shape], sizes: tuple[int, ...]) -> list[_Plane]:
    """Draw the shapes of each slice together, the smaller on top."""
    import shapely

    from napari_flock.io.masks.polygons import Burnt

    slices, planes = defaultdict[Any, list[tuple[Any, int]]](list), []
    for shape in shapes:
        # A layer counts from the first pixel's centre, and `Burnt` from its corner.
        corners = shape.corners[:, ::-1] + 0.5
        if shape.is_closed:  # A lasso may cross itself.
            parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapely.Polygon(corners))))
            parts = parts[shapely.get_dimensions(parts) == 2]
        else:
            parts = [shapely.LineString(corners) if len(corners) > 1 else shapely.Point(np.floor(corners[0]) + 0.5)]
        slices[shape.plane, tuple(shape.held.items())] += [(part, shape.code) for part in parts]
    for (plane, held), pairs in slices.items():
        parts, codes = np.array([part for part, _ in pairs], object), np.array([code for _, code in pairs], np.uint32)
        order = np.argsort(-shapely.area(parts), kind="stable")
        planes.append((plane, dict(held), Burnt(parts[order], codes[order], tuple(sizes[axis] for axis in plane))))
    return planes


def _inside(planes: list[_Plane], exclude: bool, window: Window) -> np.ndarray:
    return np.asarray((_topmost(planes, window) > 0) != exclude)


def _topmost(planes: list[_Plane], window: Window) -> np.ndarray:
    ranges = [range(part.start, part.stop, part.step) for part in window]
    labels = np.zeros([len(indices) for indices in ranges], np.uint32)
    for plane, held, burnt in planes:
        if all(at in ranges[axis] for axis, at in held.items()):
            where = [slice(None)] * labels.ndim
            for axis, at in held.items():
                where[axis] = slice(ranges[axis].index(at), ranges[axis].index(at) + 1)
            others = [axis for axis in range(labels.ndim) if axis not in plane]
            codes = np.expand_dims(burnt[window[plane[0]], window[plane[1]]], others)
            np.copyto(labels[tuple(where)], codes, where=codes > 0)
    return labels
