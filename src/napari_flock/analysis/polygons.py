"""Classes and objects of a scene as the polygons of a GeoPackage."""

import threading
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from napari_flock.analysis.class_map import as_class_map, pixel_sizes, size_column, windows
from napari_flock.analysis.objects.finding import Objects
from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job, Progress
from napari_flock.io.atomic import replacing
from napari_flock.io.filenames import StrPath
from napari_flock.io.image.record import ImageRecord, Window, load
from napari_flock.io.sources import opened_for, refuse_replacing


def check_scene(record: ImageRecord) -> None:
    """Refuse an image of which no polygons can be made."""
    grid = record.geometry.map
    if grid is None or not grid.is_rectified or record.pixel_axes != "YX":
        raise InputError("Polygons need one plane that lies on a map, which this image is not.")


def write_polygons(
    path: StrPath, source: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
) -> int:
    """Write a GeoPackage whose polygons follow the pixels' edges, and return their number.

    Parameters
    ----------
    path : path
        Ends in ``.gpkg``.
    source : Classification, Change, Objects, LabelImage or path
        Of classes, each patch is a polygon with its class, name and area. Of `Objects`, each is a feature with its
        row of the table.
    progress, cancel
        As for `classify`.
    """
    path, job = Path(path), Job(progress, cancel, "threads")
    if path.suffix.lower() != ".gpkg":
        raise InputError(f"Polygons are written as a GeoPackage: end the name {path.name} with .gpkg.")
    source = source if isinstance(source, Objects) else as_class_map(source)
    record = source.record
    check_scene(record)
    refuse_replacing([path], opened_for(record))
    count, waiting = 0, []
    with replacing(path) as temporary:
        for pieces in job.part(0, 0.9).map(partial(_pieces, record), windows(record), "Tracing polygons"):
            is_open = _is_partial(pieces, source) if isinstance(source, Objects) else pieces["is_cut"]
            waiting.append(pieces[is_open])
            count += _append(temporary, source, _joined(pieces[~is_open], source, is_whole=True))
        job.report(0.9, "Joining polygons")
        count += _append(temporary, source, _joined(pd.concat(waiting), source, is_whole=False))
        job.report(1.0, "Joining polygons")
    return count


def _is_partial(pieces: pd.DataFrame, objects: Objects) -> pd.Series:
    """Tell which pieces belong to an object that has pixels in another block too."""
    whole = objects.table["pixels"].to_numpy()[pieces["value"].to_numpy() - 1]
    return pieces.groupby("value")["pixels"].transform("sum") < whole


def _pieces(record: ImageRecord, window: Window) -> pd.DataFrame:
    """Return a block's patches: shape in pixels, value, pixels, size, and whether one reaches another block."""
    from rasterio import Affine, features
    from skimage.measure import label

    labels = load(record.data[window])
    numbers, count = label(labels, connectivity=1, return_num=True)
    numbers, corner = numbers.astype(np.int32), Affine.translation(window[1].start, window[0].start)
    shapes, values = np.empty(count + 1, object), np.zeros(count + 1, np.int64)
    for outline, number in features.shapes(numbers, numbers > 0, transform=corner):
        shapes[int(number)] = shapely.geometry.shape(outline)
    values[numbers], is_cut = labels, np.zeros(count + 1, bool)
    for part, size, lines in zip(window, record.shape, (numbers, numbers.T), strict=True):
        is_cut[lines[0]] |= part.start > 0
        is_cut[lines[-1]] |= part.stop < size
    pixels, sizes = np.bincount(numbers.ravel()), pixel_sizes(record, window)
    sizes = np.bincount(numbers.ravel(), sizes.ravel()) if isinstance(sizes, np.ndarray) else pixels * sizes
    return pd.DataFrame({"shape": shapes, "value": values, "pixels": pixels, "size": sizes, "is_cut": is_cut})[1:]


def _joined(pieces: pd.DataFrame, source: Any, *, is_whole: bool) -> pd.DataFrame:
    """Return the features that pieces make: one for each object, or for each patch of a class."""
    if pieces.empty or (is_whole and not isinstance(source, Objects)):
        return pieces
    if isinstance(source, Objects):
        return pieces.groupby("value", as_index=False).agg({"shape": lambda shapes: shapely.union_all(shapes.array)})
    patches = []
    for value, own in pieces.groupby("value"):
        wholes = shapely.get_parts(shapely.union_all(own["shape"].array))
        inner_points = shapely.STRtree(shapely.point_on_surface(own["shape"].to_numpy()))
        whole, piece = inner_points.query(wholes, "contains")
        sums = {name: np.bincount(whole, own[name].to_numpy()[piece]) for name in ("pixels", "size")}
        patches.append(pd.DataFrame({"shape": wholes, "value": value} | sums))
    return pd.concat(patches)


def _append(path: Path, source: Any, features: pd.DataFrame) -> int:
    import pyogrio.errors
    import pyogrio.raw

    values, grid, is_objects = features["value"].to_numpy(), source.record.geometry.map, isinstance(source, Objects)
    if is_objects:
        fields = source.table.iloc[values - 1]
    else:
        names = np.array([source.name(value) for value in values.tolist()], object)
        fields = pd.DataFrame({"class": values, "name": names, "pixels": features["pixels"].to_numpy(np.int64)})
        if column := size_column(source.record):
            fields[column] = features["size"].to_numpy()
    matrix = np.reshape(grid.transform, (2, 3))
    shapes = shapely.transform(features["shape"].to_numpy(), lambda points: points @ matrix[:, :2].T + matrix[:, 2])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")  # As the image has none.
        try:
            pyogrio.raw.write(
                str(path),
                shapely.to_wkb(shapes),
                [column.to_numpy() for _, column in fields.items()],
                list(fields),
                layer="objects" if is_objects else "classes",
                driver="GPKG",
                geometry_type="MultiPolygon" if is_objects else "Polygon",
                promote_to_multi=is_objects,
                crs=grid.crs,
                append=path.exists(),
            )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise StorageError(f"Cannot write {path.name}: {error}") from error
    return len(features)
