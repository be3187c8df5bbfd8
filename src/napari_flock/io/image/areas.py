"""How large the pixels of a map are on the ground, in any coordinate system."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

# Within a UTM zone or a national grid, the map's own areas are this near to the ground's. They are then kept,
# since they are what every GIS reports: 0.01 ha for a pixel of 10 m.
_AS_ON_THE_MAP = 0.0025
_INTERPOLATION_ERROR = 1e-5  # Far below `_AS_ON_THE_MAP`, so that it adds nothing to the error of an area.
_NODES = (5, 17, 65, 257)  # Each lattice has four times the cells along a side, and keeps the nodes of the last.
_LEAST_STEP = 10.0  # Metres. Over less, the rounding within a projection's inverse would show.


@dataclass(frozen=True, eq=False)
class Areas:
    """The area in m² of the pixels at some evenly spaced rows and columns, between which it changes smoothly."""

    nodes: np.ndarray
    shape: tuple[int, int]

    def within(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the area of each pixel in these rows and columns, of shape (n_rows, n_columns)."""
        (top, down), (left, right) = self._cells(rows, 0), self._cells(columns, 1)
        lines = self.nodes[top] + np.diff(self.nodes, axis=0)[top] * down[:, None]
        return np.asarray(lines[:, left] + np.diff(lines, axis=1)[:, left] * right)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the area of the pixel at each row and column."""
        (top, down), (left, right) = self._cells(rows, 0), self._cells(columns, 1)
        first, second = (self.nodes[top, at] * (1 - down) + self.nodes[top + 1, at] * down for at in (left, left + 1))
        return np.asarray(first + (second - first) * right)

    def of_rows(self) -> np.ndarray:
        """Return the mean area of a pixel in each row."""
        means = (self.nodes[:, 1:] + self.nodes[:, :-1]).mean(axis=1) / 2
        return np.interp(np.arange(self.shape[0]), np.linspace(0, self.shape[0] - 1, len(means)), means)

    def _cells(self, indices: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
        count = self.nodes.shape[axis] - 1
        position = indices * (count / max(self.shape[axis] - 1, 1))
        cells = np.minimum(position.astype(int), count - 1)
        return cells, position - cells


def pixel_spacing(wkt: str, transform: tuple[float, ...], shape: tuple[int, int]) -> tuple[float, float] | None:
    """Return a pixel's height and width in metres; None if the coordinate system does not give the grid a size.

    They are the map's own, but for maps of the world, whose scale is taken at the middle pixel.
    """
    from rasterio.crs import CRS

    crs = CRS.from_wkt(wkt)
    # GDAL stands in a local system called "unnamed" or "Arbitrary", in metres, where a file gives none.
    local = re.match(r'(LOCAL_CS|ENGCRS)\["(?!unnamed"|Arbitrary")', wkt)
    if not (crs.is_geographic or crs.is_projected or local) or crs.units_factor[0] == "unknown":
        return None
    a, b, c, d, e, f = transform
    if local or (crs.is_projected and crs.to_dict().get("proj") not in ("merc", "webmerc", "eqc")):
        return math.hypot(b, e) * crs.units_factor[1], math.hypot(a, d) * crs.units_factor[1]

    from pyproj import Geod

    to_degrees, ellipsoid = _globe(wkt)
    columns, rows = shape[1] // 2 + np.array([0, 0, 1]), shape[0] // 2 + np.array([0, 1, 0])
    east, north = to_degrees(a * columns + b * rows + c, d * columns + e * rows + f)
    sphere = Geod(a=ellipsoid.semi_major_metre, f=0)
    height, width = (sphere.inv(east[0], north[0], east[at], north[at])[2] for at in (1, 2))
    return (height, width) if height * width > 0 else None  # NaN where metres were labelled as degrees.


def pixel_areas(wkt: str, transform: tuple[float, ...], shape: tuple[int, int]) -> float | Areas:
    """Return the area in m² of every pixel of a grid that has a `pixel_spacing`, as one number if that is right."""
    from rasterio.crs import CRS

    crs = CRS.from_wkt(wkt)
    a, b, _, d, e, _ = transform
    on_map = abs(a * e - b * d) * crs.units_factor[1] ** 2
    if not (crs.is_geographic or crs.is_projected):
        return float(on_map)
    areas = None
    for count in _NODES:
        rows, columns = (np.linspace(0, size - 1, count) for size in shape)
        nodes = _measured(wkt, transform, shape, rows[:, None], columns)
        known = nodes > 0
        if crs.is_projected and np.all(np.abs(nodes[known] / on_map - 1) < _AS_ON_THE_MAP):
            if known.all() or count == _NODES[-1]:
                return float(on_map)
        elif areas and known.all() and np.allclose(areas.within(rows, columns), nodes, rtol=_INTERPOLATION_ERROR):
            break
        areas = Areas(nodes, shape)
    if not known.all():  # The corners of a map of the world, or of a full disc, lie off the globe.
        from scipy.ndimage import distance_transform_edt

        nodes = nodes[tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))]
    return Areas(nodes, shape)


def _measured(
    wkt: str, transform: tuple[float, ...], shape: tuple[int, int], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the areas of pixels from their edges in space, where neither a pole nor the date line is special."""
    from pyproj import Transformer

    to_degrees, ellipsoid = _globe(wkt)
    in_space = Transformer.from_pipeline(f"+proj=cart +a={ellipsoid.semi_major_metre} +b={ellipsoid.semi_minor_metre}")
    a, b, c, d, e, f = transform
    # A small step gives the scale at the pixel's centre, however large the pixel.
    step = _LEAST_STEP / min(pixel_spacing(wkt, transform, shape) or (1.0,)) / 2

    def point(down: float, right: float) -> np.ndarray:
        row, column = rows + 0.5 + down, columns + 0.5 + right
        east, north = to_degrees(a * column + b * row + c, d * column + e * row + f)
        return np.array(in_space.transform(east, north, np.zeros_like(east)))

    with np.errstate(invalid="ignore"):
        edges = point(step, 0) - point(-step, 0), point(0, step) - point(0, -step)
        areas = np.linalg.norm(np.cross(*edges, axis=0), axis=0) / (2 * step) ** 2
    return np.where(np.isfinite(areas), areas, np.nan)


@lru_cache(maxsize=16)
def _globe(wkt: str) -> tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], Any]:
    """Return what turns the system's coordinates into degrees of longitude and latitude, and its ellipsoid."""
    from pyproj import CRS, Transformer

    crs = CRS.from_wkt(wkt)
    angles: Any = crs.geodetic_crs
    degrees = math.degrees(angles.axis_info[0].unit_conversion_factor)
    transformer = Transformer.from_crs(crs, angles, always_xy=True)
    return lambda x, y: np.array(transformer.transform(x, y)) * degrees, angles.ellipsoid
