"""Laying the scenes of one coordinate system where they are on the ground, relative to each other.

Map coordinates themselves are too large for the float32 in which the canvas draws. So the first scene of each
coordinate system lies upright at the viewer's origin, and is the anchor by which later ones are placed.
"""

import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_flock.io.image.geometry import MapGrid
from napari_flock.io.image.grids import map_matrix, same_crs
from napari_flock.io.image.record import ImageRecord

_FAR_PIXELS = 1 << 20  # Up to here, float32 places a pixel to an eighth of its size.


@dataclass(eq=False)
class _Anchor:
    crs: str
    to_world: np.ndarray
    records: weakref.WeakSet[ImageRecord] = field(default_factory=weakref.WeakSet)


_anchors: list[_Anchor] = []
_lock = threading.Lock()


def layer_options(record: ImageRecord, dims: str) -> dict[str, Any]:
    """Return the scale, translate and affine of a layer of ``record`` with the axes ``dims``; none if it has no map."""
    grid, spacing = record.geometry.map, record.geometry.spacing
    if grid is None or grid.crs is None or not grid.is_rectified or not dims.endswith("YX"):
        return {}
    sizes = dict(zip(record.pixel_axes.replace("T", ""), spacing or (), strict=False))
    scale = np.array([sizes.get(axis, 1.0) for axis in dims])
    matrix, translate, affine = _placed(record, grid, scale[-2:]), np.zeros(len(dims)), np.eye(len(dims) + 1)
    steps = matrix.diagonal()[:2]
    if (steps > 0).all() and np.allclose(matrix[:2, :2] / steps, np.eye(2), rtol=0, atol=1e-9):
        scale[-2:] = np.where(np.isclose(steps, scale[-2:], rtol=1e-12, atol=0), scale[-2:], steps)
        translate[-2:] = (matrix[:2, 2] / steps).round(6) * scale[-2:]
        return {"scale": scale.tolist(), "translate": translate.tolist()}
    affine[-3:, -3:] = matrix @ np.diag([*1 / scale[-2:], 1])
    return {"scale": scale.tolist(), "affine": affine}


def _placed(record: ImageRecord, grid: MapGrid, spacing: np.ndarray) -> np.ndarray:
    """Return the matrix from a row and column to the viewer's coordinates."""
    to_map = map_matrix(grid)
    upright = np.diag([*spacing, 1]) @ np.linalg.inv(to_map)
    with _lock:
        anchor = next((each for each in _anchors if same_crs(each.crs, grid.crs)), None)
        if anchor is None:
            _anchors.append(anchor := _Anchor(str(grid.crs), upright))
        elif not anchor.records and (np.abs((anchor.to_world @ to_map)[:2, 2]) > _FAR_PIXELS * spacing).any():
            anchor.to_world = upright  # Until then it outlives its scenes, as a polygon drawn on them may.
        anchor.records.add(record)
        return np.asarray(anchor.to_world @ to_map)
