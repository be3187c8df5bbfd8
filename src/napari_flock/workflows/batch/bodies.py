"""The build of the specimen in a volume, in a few numbers that do not depend on its classes, pose or voxel size."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.picking import quantiles

# A body that fills a twentieth of its grid still gives the most points, which put a share within a percent.
_PROBES, _MOST_POINTS, _LEAST_POINTS = 200_000, 10_000, 1_000
_MOST_VALUES_READ = 2**28  # What is read into memory anyway. A larger volume is described by its outline alone.
_MOST_CHANNELS = 8  # More than a study has contrasts.
_FACES_TRIED = 30  # A cut is among the few largest faces of a hull; more only cost time.
_RIND = 0.15  # In standard deviations of position: 5 mm of a brain.
_STRAYS = 0.002  # The share of the points that may be specks outside the body.


def build_of(labels: Any, axes: str, image: ImageRecord | None) -> dict[str, Any]:
    """Describe the classified part of a volume's first frame; nothing if it is no volume, or is tiny or lazy.

    ``filled`` is the share of the grid that it takes up, and ``flat`` the share of it that lies just under its flattest
    face. With the ``image``, ``bright`` says for each channel how far out its brightest third lies, from 0 to 1.
    """
    if not isinstance(labels, np.ndarray):
        return {}
    volume = labels[tuple(0 if axis == "T" else slice(None) for axis in axes)]
    if volume.ndim != 3 or min(volume.shape) < 2:
        return {}
    places, voxels = _probes(volume.shape)
    inside = np.ravel(volume)[voxels] != 0
    places = places.take(np.flatnonzero(inside)[:_MOST_POINTS], axis=1)
    if places.shape[1] < _LEAST_POINTS:
        return {}
    points = np.linalg.solve(np.linalg.cholesky(np.cov(places)), places - places.mean(axis=1, keepdims=True))
    build: dict[str, Any] = {"filled": float(inside.mean()), "flat": _flattest(points)}
    if image is not None and math.prod(image.data.shape) <= _MOST_VALUES_READ:
        frame = image.stored(tuple(slice(1 if axis == "T" else None) for axis in axes))[:_MOST_CHANNELS]
        values = np.asarray(frame).reshape(-1, *volume.shape)[(slice(None), *places.astype(int))]
        outward = np.square(points).sum(axis=0).argsort().argsort() / points.shape[1]
        build["bright"] = [float(outward[each.argsort(kind="stable")[-len(each) // 3 :]].mean()) for each in values]
    return build


@lru_cache(maxsize=1)  # The volumes of a study mostly have one shape.
def _probes(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return random places (3, n) in a grid, and the flat index of the voxel at each."""
    places = np.random.default_rng(0).random((3, _PROBES)) * np.array(shape)[:, None]
    return places, np.ravel_multi_index(tuple(places.astype(int)), shape)


def _flattest(points: np.ndarray) -> float:
    """Return the most of ``points`` (3, n) that lie in the rind under one face. A cut is a large face of their hull."""
    from scipy.spatial import ConvexHull

    hull = ConvexHull(points.T)
    corners = points.T[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    heights = hull.equations[areas.argsort()[-_FACES_TRIED:], :3] @ points
    faces = quantiles(heights, 1 - _STRAYS)[:, None]
    return float((heights > faces - _RIND).mean(axis=1).max())
