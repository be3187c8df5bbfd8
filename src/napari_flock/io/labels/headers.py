"""What a label file itself says of its classes. No pixels are read."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_flock.io import filenames
from napari_flock.io.formats.opening import is_gdal_raster
from napari_flock.io.formats.tiff.colours import is_tint, palette_of
from napari_flock.io.image.lazy import reading
from napari_flock.io.labels.lookup_tables import ClassKey, hex_color, key_of_rows

_COMMENT = 6  # NIfTI's code for an extension that is plain text.
_LEGEND_LINE = re.compile(r"(\d+): (.*)")
# GDAL's codes for what a column of an attribute table is used for.
_USES = {"2": "name", "5": "index", "6": "red", "7": "green", "8": "blue"}


def stated_classes(path: Path) -> tuple[ClassKey, bool]:
    """Return the names and colours in a file, and whether it says that its values are classes."""
    suffix = filenames.suffix(path)
    with reading(path):
        if filenames.is_zarr(path):
            return _of_zarr(path)
        if filenames.is_nifti(path):
            import nibabel

            header: Any = nibabel.load(path).header
            comments = [each.content for each in getattr(header, "extensions", ()) if each.code == _COMMENT]
            key = _listed(comments[0].decode(errors="replace") if comments else "")
            return key, hasattr(header, "get_intent") and header.get_intent()[0] in ("label", "neuroname")
        if is_gdal_raster(path):
            key = _of_raster(path)
            return key, bool(key.names or key.colors)
        if suffix not in (*filenames.TIFF, *filenames.PHOTO):
            return ClassKey(), False
        key = _of_tiff(path) if suffix in filenames.TIFF else _of_photo(path)
        if os.path.isfile(f"{path}.aux.xml"):  # noqa: PTH113 (a name may be too long)
            key = _of_raster(path).over(key)
        return key, bool(key.names)


def _of_zarr(path: Path) -> tuple[ClassKey, bool]:
    from napari_flock.io.formats.zarrs import label_metadata

    if (stated := label_metadata(path)) is None:
        return ClassKey(), False
    names = key_of_rows({**entry, "index": entry.get("label-value")} for entry in stated.get("properties", ())).names
    colors = {int(each["label-value"]): hex_color(each["rgba"]) for each in stated.get("colors", ()) if "rgba" in each}
    return ClassKey(names, colors, stated.get("found-by")), True


def _of_tiff(path: Path) -> ClassKey:
    with tifffile.TiffFile(path) as tiff:
        xml, palette = tiff.ome_metadata, tiff.pages.first.colormap
    key = _listed((xml and ElementTree.fromstring(xml).findtext("{*}Image/{*}Description")) or "")
    return key if palette is None else _with_palette(key, palette_of(palette))


def _of_photo(path: Path) -> ClassKey:
    from PIL import Image

    from napari_flock.io.formats.photos import PILLOW_FORMATS

    with Image.open(path, formats=PILLOW_FORMATS) as picture:
        palette = picture.palette if picture.mode == "P" else None  # getpalette would decode the pixels.
        if palette is None:
            return ClassKey()
        entries = np.frombuffer(bytes(palette.palette), np.uint8).reshape(-1, len(order := palette.rawmode or "RGB"))
        return _with_palette(_listed(picture.info.get("Description", "")), entries[:, [*map(order.index, "RGB")]])


def _listed(description: str) -> ClassKey:
    """Read the lines ``1: name`` and ``found by: model`` with which `write_labels` describes a file."""
    classes, _, found_by = description.partition("\nfound by: ")
    lines = [_LEGEND_LINE.fullmatch(line) for line in classes.split("\n")]
    names = {int(line[1]): line[2] for line in lines if line}
    return ClassKey(names, found_by=found_by or None) if all(lines) else ClassKey()


def _of_raster(path: Path) -> ClassKey:
    """Read the first band's categories, attribute table, tags and palette, which rasterio shows only in a VRT."""
    import rasterio.shutil

    from napari_flock.io.formats.rasters import data_file

    with rasterio.open(data_file(path).absolute()) as dataset, rasterio.MemoryFile(ext=".vrt") as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="VRT")
        band = ElementTree.fromstring(memory.read().decode(errors="replace")).find("VRTRasterBand")
    if band is None:
        return ClassKey()
    tags = ((re.fullmatch(r"CLASS_(\d+)", tag.get("key", "")), tag.text) for tag in band.iterfind("Metadata/MDI"))
    names = {int(found[1]): text for found, text in tags if found and text}
    names |= {code: each.text for code, each in enumerate(band.iterfind("CategoryNames/Category")) if each.text}
    columns = [_USES.get(each.findtext("Usage", ""), each.findtext("Name", "")) for each in band.iter("FieldDefn")]
    # A table with no column of values has a row for each, from 0.
    table = key_of_rows(
        {"number": row.get("index"), **dict(zip(columns, (cell.text for cell in row), strict=False))}
        for row in band.iter("Row")
    )
    palette = [[int(entry.get(part, 0)) for part in ("c1", "c2", "c3")] for entry in band.iterfind("ColorTable/Entry")]
    key = ClassKey(names | table.names, found_by=band.findtext("Metadata/MDI[@key='FOUND_BY']"))
    return table.over(_with_palette(key, palette))


def _with_palette(key: ClassKey, entries: np.ndarray | Sequence[Sequence[int]]) -> ClassKey:
    """Return the colours of the named classes, or else all but the black with which palettes are filled up."""
    palette = np.array(entries, int).reshape(-1, 3)
    if key.names:
        return replace(key, colors={code: hex_color(palette[code]) for code in key.names if code < len(palette)})
    if is_tint(palette.T):
        return ClassKey()
    return ClassKey({}, {code: hex_color(palette[code]) for code in np.flatnonzero(palette.any(axis=1)).tolist()})
