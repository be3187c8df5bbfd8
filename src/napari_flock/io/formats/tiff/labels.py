"""Writing labels and maps as a tiled, compressed TIFF: a GeoTIFF for a raster on a map, else an OME-TIFF.

tifffile writes both. It compresses on every core, and reports a full disk, which GDAL may only log.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_flock.execution import core_count
from napari_flock.io.formats.tiff.images import GEO_TAGS
from napari_flock.io.image.geometry import METRES, MapGrid, length_unit
from napari_flock.io.image.lazy import BLOCK, Window
from napari_flock.io.image.pyramids import thinned
from napari_flock.io.image.record import ImageRecord

Slabs = Iterator[tuple[Window, np.ndarray]]
_MOST_OVERVIEW_PIXELS = 1 << 26  # The finest overview is gathered in memory: 64 MB of bytes.


def write_ome_tiff(
    path: Path, slabs: Slabs, like: ImageRecord, dtype: np.dtype, legend: str, palette: np.ndarray
) -> None:
    """Write labels, whose last axes are Y and X, with their pixel size and the classes as the description."""
    options = _options(like.shape, dtype, palette)
    metadata = {"axes": like.pixel_axes, "Description": legend, "Channel": {"Name": ["classes"]}}
    _write_ome(path, slabs, like.shape, like, metadata, options)


def write_values_tiff(path: Path, values: np.ndarray, like: ImageRecord, names: Sequence[str], *, is_ome: bool) -> None:
    """Write a map of shape (n_channels, *like.shape) that holds no classes, with a name for each channel."""
    options = _options(like.shape, values.dtype, None)
    slabs: Slabs = iter([((), values)])
    if is_ome:
        metadata = {"axes": f"C{like.pixel_axes}", "Channel": {"Name": list(names)}}
        _write_ome(path, slabs, values.shape, like, metadata, options)
        return
    assert like.geometry.map is not None
    bands = math.prod(values.shape[:-2])
    tags, side_file = _geo_tags(like.geometry.map, (), np.repeat(names, bands // len(names)).tolist())
    options |= {"shape": (bands, *like.shape[-2:]), "planarconfig": "separate"} if bands > 1 else {}
    with tifffile.TiffWriter(path, bigtiff=_is_big(values.shape, values.dtype), byteorder="<", ome=False) as writer:
        # The last tag makes 0 nodata, and here it is a value.
        options = {"shape": like.shape[-2:], "metadata": None, "extratags": tags[:-1]} | options
        writer.write(_tiles(slabs, options["tile"]), **options)
    if side_file:
        _write_side_file(path, side_file)


def _write_side_file(path: Path, parts: Sequence[ElementTree.Element]) -> None:
    root = ElementTree.Element("PAMDataset")
    root.extend(parts)
    ElementTree.ElementTree(root).write(path.with_name(f"{path.name}.aux.xml"), encoding="utf-8")


def _write_ome(
    path: Path,
    slabs: Slabs,
    shape: tuple[int, ...],
    like: ImageRecord,
    metadata: dict[str, Any],
    options: dict[str, Any],
) -> None:
    geometry = like.geometry
    if geometry.spacing is not None and (unit := length_unit(geometry.unit)):
        for axis, size in zip(like.pixel_axes.replace("T", ""), geometry.spacing, strict=True):
            metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
        per_centimetre = [0.01 / (size * METRES[unit]) for size in geometry.spacing[:-3:-1]]
        if max(per_centimetre) < 2**32:  # For programs that do not read OME-XML.
            options |= {"resolution": per_centimetre, "resolutionunit": "CENTIMETER"}
    if geometry.frame_seconds and "T" in like.axes:
        metadata |= {"TimeIncrement": geometry.frame_seconds, "TimeIncrementUnit": "s"}
    with tifffile.TiffWriter(path, bigtiff=_is_big(shape, options["dtype"]), ome=True) as writer:
        writer.write(_tiles(slabs, options["tile"]), shape=shape, metadata=metadata, **options)


def write_geotiff(
    path: Path,
    slabs: Slabs,
    like: ImageRecord,
    dtype: np.dtype,
    names: Sequence[str],
    palette: np.ndarray,
    found_by: str | None,
) -> None:
    """Write labels with nodata 0, overviews, and a side file from which GIS programs take the class names."""
    assert like.geometry.map is not None
    shape, options = like.shape, _options(like.shape, dtype, palette)
    bands = math.prod(shape[:-2])
    if bands > 1:  # A band for each date; TIFF has no palette for those.
        options |= {"photometric": "minisblack", "planarconfig": "separate", "colormap": None}
    factor = 4
    while math.prod(shape) > _MOST_OVERVIEW_PIXELS * factor**2:
        factor *= 2
    overview = np.zeros((*shape[:-2], *(math.ceil(size / factor) for size in shape[-2:])), dtype)

    def noted() -> Slabs:
        for window, slab in slabs:
            rows, coarse = thinned(slab, window[-2].start, factor)
            overview[(*window[:-2], rows)] = coarse
            yield window, slab

    tags, side_file = _geo_tags(like.geometry.map, names, found_by=found_by)
    with tifffile.TiffWriter(path, bigtiff=_is_big(shape, dtype), byteorder="<", ome=False) as writer:
        stored = shape[-2:] if bands == 1 else (bands, *shape[-2:])
        writer.write(_tiles(noted(), options["tile"]), shape=stored, metadata=None, extratags=tags, **options)
        level = overview.reshape(*stored[:-2], *overview.shape[-2:])
        while max(level.shape[-2:]) >= BLOCK:
            writer.write(level, subfiletype=1, metadata=None, extratags=tags[-1:], **options)
            level = level[..., ::2, ::2]
    _write_side_file(path, [*_attribute_table(bands, names, palette), *side_file])


def _options(shape: tuple[int, ...], dtype: np.dtype, palette: np.ndarray | None) -> dict[str, Any]:
    colormap = None
    if palette is not None:
        colormap = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
        colormap[:, : len(palette)] = palette.T.astype(np.uint16) * 257
    return {
        "dtype": dtype,
        "tile": tuple(min(BLOCK, 16 * math.ceil(size / 16)) for size in shape[-2:]),
        "photometric": "minisblack" if palette is None else "palette",
        "colormap": colormap,
        "compression": "zlib",
        "compressionargs": {"level": 2},  # On labels, a third faster than level 1, and smaller.
        "maxworkers": core_count(),
        "buffersize": 16 << 20,
        "software": "napari-flock",
    }


def _is_big(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return math.prod(shape) * dtype.itemsize > 3 << 30


def _tiles(slabs: Slabs, tile: tuple[int, int]) -> Iterator[np.ndarray]:
    for _, slab in slabs:
        for plane in np.ndindex(slab.shape[:-2]):
            for top in range(0, slab.shape[-2], tile[0]):
                for left in range(0, slab.shape[-1], tile[1]):
                    yield slab[plane][top : top + tile[0], left : left + tile[1]]


def _geo_tags(
    grid: MapGrid, names: Sequence[str], bands: Sequence[str] = ("",), found_by: str | None = None
) -> tuple[list[tuple[Any, ...]], list[ElementTree.Element]]:
    """Let GDAL encode the position, in a GeoTIFF of one pixel.

    Returns that file's tags with nodata last, and what GDAL put in a side file: a CRS that the tags cannot express.
    """
    import rasterio
    from rasterio.control import GroundControlPoint

    place: dict[str, Any] = {"crs": grid.crs or rasterio.CRS(), "rpcs": dict(grid.rpcs) or None, "endianness": "little"}
    if grid.control_points:
        place["gcps"] = [GroundControlPoint(*point) for point in grid.control_points]
    elif grid.is_rectified:
        place["transform"] = rasterio.Affine(*grid.transform)
    with tempfile.TemporaryDirectory() as folder, rasterio.Env(GDAL_PAM_ENABLED=True):
        pixel, beside = Path(folder, "pixel.tif"), Path(folder, "pixel.tif.aux.xml")
        with rasterio.open(
            pixel, "w", "GTiff", width=1, height=1, count=len(bands), dtype="uint8", nodata=0, **place
        ) as out:
            out.descriptions = tuple(bands)
            out.update_tags(1, **{f"CLASS_{value}": name for value, name in enumerate(names, 1) if name})
            out.update_tags(1, **({"FOUND_BY": found_by} if found_by else {}))
        with tifffile.TiffFile(pixel) as tiff:
            found = [tag.astuple() for tag in tiff.pages.first.tags if tag.code in GEO_TAGS]
        side_file = list(ElementTree.parse(beside).getroot()) if beside.exists() else []
    found.sort(key=lambda tag: tag[0] == GEO_TAGS[-1])
    # libtiff warns of text that is padded with a second NUL.
    tags = [(code, kind, count, value.rstrip(b"\0") if kind == 2 else value) for code, kind, count, value, _ in found]
    return tags, [part for part in side_file if part.tag != "PAMRasterBand"]


def _attribute_table(bands: int, names: Sequence[str], palette: np.ndarray) -> ElementTree.Element:
    add = ElementTree.SubElement
    root = ElementTree.Element("PAMDataset")
    # GDAL's codes for a column's type and use.
    columns = (("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8))
    for number in range(1, bands + 1):
        band = add(root, "PAMRasterBand", band=str(number))
        categories = add(band, "CategoryNames")
        for name in ("", *names):
            add(categories, "Category").text = name
        table = add(band, "GDALRasterAttributeTable", tableType="thematic")
        for index, column in enumerate(columns):
            definition = add(table, "FieldDefn", index=str(index))
            for tag, text in zip(("Name", "Type", "Usage"), column, strict=True):
                add(definition, tag).text = str(text)
        for index, (value, name) in enumerate(pair for pair in enumerate(names, 1) if pair[1]):
            row = add(table, "Row", index=str(index))
            for cell in (value, name, *palette[value]):
                add(row, "F").text = str(cell)
    return root
