"""Reading the polygons and points of a GeoPackage, Shapefile or GeoJSON into the pixels of an image."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pandas.api.types import is_numeric_dtype
from pyproj import CRS

from napari_flock.errors import InputError
from napari_flock.io.image.geometry import MapGrid
from napari_flock.io.image.grids import bounds_text, crs_text, same_crs
from napari_flock.io.image.lazy import LazyArray, Window, reading
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks.class_fields import class_field, tidied
from napari_flock.io.masks.warping import transformer

Box = tuple[float, float, float, float]

_MARGIN = 0.05  # Of the image's extent: where shapes are cut off, safely beyond its edge.
_EDGE_PIECES = 200  # An edge across the whole image bends with the projection in this many pieces.


@dataclass(frozen=True, eq=False)
class Features:
    """The shapes of a file that lie on or near an image.

    Attributes
    ----------
    path : Path
    shapes : ndarray of shapely geometries
        Single polygons, lines and points. x counts columns and y rows, from the first pixel's corner.
    fields : dict of ndarray
        Each attribute's value for each shape.
    """

    path: Path
    shapes: np.ndarray
    fields: dict[str, np.ndarray]

    def where(self, chosen: np.ndarray) -> "Features":
        """Return the shapes that an array of bool or of indices picks."""
        fields = {name: values[chosen] for name, values in self.fields.items()}
        return replace(self, shapes=self.shapes[chosen], fields=fields)

    def polygons(self) -> "Features":
        """Return the shapes that enclose something."""
        return self.where(shapely.get_dimensions(self.shapes) == 2)

    def class_numbers(self) -> np.ndarray:
        """Return each shape's number in the field of classes."""
        numeric = {name: column for name, values in self.fields.items() if is_numeric_dtype(column := tidied(values))}
        if (chosen := class_field(self.path, numeric)) is None:
            raise InputError(f"{self.path} has no field of numbers. To pick shapes by value, add one named “class”.")
        return numeric[chosen].to_numpy()


def read_features(path: Path, like: ImageRecord, *, layer: str | None = None) -> Features:
    """Read the shapes that lie on an image, from any coordinate system. A file of other ground is refused.

    A file without a coordinate system is taken to have the image's. For an image that is on no map, that is pixels.
    ``layer`` is needed only if the file has several.
    """
    with reading(path):
        path.stat()
        layer = layer or _only_layer(path)
        info = pyogrio.read_info(path, layer=layer, force_total_bounds=True, force_feature_count=True)
        if not info["features"] or info["total_bounds"] is None:
            raise InputError(f"{path} holds no shapes.")
        grid, crs = _grid_and_crs(path, like, info)
        box = _box_around(grid, crs)
        if not shapely.intersects(shapely.box(*box), shapely.box(*info["total_bounds"])):
            raise elsewhere(path, like)
        meta, _, stored, columns = pyogrio.raw.read(path, layer=layer, bbox=box, force_2d=True)
        shapes = shapely.make_valid(shapely.from_wkb(stored, on_invalid="fix"), method="structure")
        # Far from the image, its projection may be undefined or fold over.
        beyond = ~shapely.covers(shapely.box(*box), shapely.envelope(shapes))
        shapes[beyond] = shapely.intersection(shapes[beyond], shapely.box(*box))
        if crs is not None:
            shapes = shapely.segmentize(shapes, min(box[2] - box[0], box[3] - box[1]) / _EDGE_PIECES)
            shapes = shapely.transform(shapes, transformer(crs, str(grid.crs)).transform, interleaved=False)
    to_pixels = np.linalg.inv(np.reshape((*grid.transform, 0, 0, 1), (3, 3)))
    shapes = shapely.transform(shapes, lambda points: points @ to_pixels[:2, :2].T + to_pixels[:2, 2])
    features = Features(path, shapes, dict(zip(meta["fields"], columns, strict=True)))
    for _ in range(2):  # A collection may hold multi-polygons.
        parts, owners = shapely.get_parts(features.shapes, return_index=True)
        features = replace(features.where(owners), shapes=parts)
    return features.where(shapely.intersects(features.shapes, shapely.box(0, 0, *grid.shape[::-1])))


def read_fields(path: Path, layer: str | None = None) -> dict[str, np.ndarray]:
    """Return each attribute's value for every shape of a file, wherever it lies."""
    with reading(path):
        meta, _, _, columns = pyogrio.raw.read(path, layer=layer or _only_layer(path), read_geometry=False)
    return dict(zip(meta["fields"], columns, strict=True))


def elsewhere(path: Path, like: ImageRecord) -> InputError:
    """Return the error for shapes that miss an image."""
    grid = like.geometry.map
    extent = f", which covers {bounds_text(grid)} in {crs_text(grid.crs)}" if grid else ""
    return InputError(
        f"{path} does not touch {like.path or 'the image'}{extent}. "
        "Check that it is of this place, and that it names its coordinate system rightly."
    )


def _only_layer(path: Path) -> str:
    layers = [str(name) for name, kind in pyogrio.list_layers(path) if kind is not None]
    if len(layers) != 1:
        held = f"{len(layers)} layers ({', '.join(layers)}). Export the one to use" if layers else "no shapes"
        raise InputError(f"{path} holds {held}.")
    return layers[0]


def _grid_and_crs(path: Path, like: ImageRecord, info: dict[str, Any]) -> tuple[MapGrid, str | None]:
    """Return the image's grid, and the file's coordinate system if it is another."""
    grid, crs = like.geometry.map, CRS(info["crs"]).to_wkt() if info["crs"] else None
    if like.geometry.scanner is not None or not like.pixel_axes.endswith("YX") or (grid and not grid.is_rectified):
        raise InputError(f"The shapes of {path} cannot be placed: {like.path or 'the image'} is not a flat map.")
    if grid is not None:
        return grid, None if same_crs(crs, grid.crs) else crs
    # GeoJSON claims longitude and latitude even where it holds pixels, as from QuPath. Their range tells.
    is_pixels = info["driver"] == "GeoJSON" and (np.abs(info["total_bounds"]) > (180, 90, 180, 90)).any()
    if crs is not None and not (is_pixels and CRS(crs).is_geographic):
        raise InputError(f"{path} is in {crs_text(crs)}, but {like.path or 'the image'} does not say where it lies.")
    return MapGrid(None, (1, 0, 0, 0, 1, 0), (like.shape[-2], like.shape[-1])), None


def _box_around(grid: MapGrid, crs: str | None) -> Box:
    """Return the image's extent with a margin, in the file's coordinate system."""
    shares = np.array([-_MARGIN, 1 + _MARGIN])
    columns, rows = np.meshgrid(shares * grid.shape[1], shares * grid.shape[0])
    x, y = np.reshape(grid.transform, (2, 3)) @ [columns.ravel(), rows.ravel(), np.ones(4)]
    if crs is None:
        return x.min(), y.min(), x.max(), y.max()
    west, south, east, north = transformer(str(grid.crs), crs).transform_bounds(x.min(), y.min(), x.max(), y.max())
    return (west, south, east, north) if west < east else (-180, south, 180, north)  # Across the antimeridian.


class Burnt(LazyArray):
    """Shapes as pixels, drawn window by window: each has the number of the last shape that holds its centre, or 0."""

    def __init__(self, shapes: np.ndarray, numbers: np.ndarray, shape: tuple[int, ...]) -> None:
        super().__init__(shape, numbers.dtype)
        self._shapes, self._numbers, self._bounds = shapes, numbers, shapely.bounds(shapes).T.copy()

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Draw a window into ``out``. The shapes go through every axis before the last two."""
        from rasterio import Affine
        from rasterio.features import rasterize

        (rows, columns), (west, south, east, north) = window[-2:], self._bounds
        near = (east >= columns.start) & (west <= columns.stop) & (north >= rows.start) & (south <= rows.stop)
        # A coastline of a million corners would else be handed to GDAL whole, for each window.
        parts = shapely.clip_by_rect(
            self._shapes[near], columns.start - 1, rows.start - 1, columns.stop + 1, rows.stop + 1
        )
        drawn = [pair for pair in zip(parts, self._numbers[near].tolist(), strict=True) if not pair[0].is_empty]
        left, top = (part.start + (1 - part.step) / 2 for part in (columns, rows))
        grid = Affine(columns.step, 0, left, 0, rows.step, top)
        out[...] = rasterize(drawn, out.shape[-2:], transform=grid, dtype=self.dtype) if drawn else 0
