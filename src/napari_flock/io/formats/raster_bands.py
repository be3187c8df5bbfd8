"""What the bands of a raster are called and hold, by its own tags and by the product that it belongs to."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp

from napari_flock.errors import InputError
from napari_flock.io.bands import products
from napari_flock.io.bands.band_names import band_of
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.sampled import sampled_values
from napari_flock.io.image.spectra import STORED, Band, measures_by_name, measures_by_wavelength

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_ABOVE_ANY_REAL_VALUE = 500  # Reflectance ends near 1, and a temperature near 350 K.


def described(record: ImageRecord, path: Path, dataset: Any) -> ImageRecord:
    """Return the record of a raster with its bands' names and meaning, and its product's scale."""
    descriptions = _descriptions(dataset)
    names = tuple(name or f"band {number}" for number, name in enumerate(descriptions, 1))
    record = replace(record, channel_names=names if any(descriptions) else None)
    if dataset.count == 1 and (found := band_of(path)):
        return _of_product(record, path, found["band"])

    sensor = products.sensor_of(path, is_band=False)
    by_wavelength = measures_by_wavelength([_nanometres(dataset.tags(number)) for number in dataset.indexes])
    by_name = measures_by_name([name or "" for name in descriptions], sensor)
    measures = by_wavelength if any(by_wavelength) else by_name
    header = dataset.tags(ns="ENVI")
    is_picture = dataset.count <= 4 and (
        dataset.colorinterp[:3] == _COLOURS or (dataset.count >= 3 and dataset.dtypes[0] == "uint8")
    )
    # GDAL calls any three 8-bit bands red, green and blue, those of a satellite too.
    is_picture = is_picture and not (sensor or any(by_wavelength)) and np.dtype(dataset.dtypes[0]).kind == "u"
    bands = tuple(
        Band(each, flaw="bad" if is_bad else None, is_colour=is_picture)
        for each, is_bad in zip(measures, _marked_bad(path, dataset, header), strict=True)
    )
    record = replace(record, bands=bands if set(bands) != {Band()} else None)
    if record.value_scale is None and (steps := float(header.get("reflectance_scale_factor") or 0)) > 0:
        return _calibrated(record, products.Calibration(1 / steps, 0, "reflectance"))
    return record


def _descriptions(dataset: Any) -> list[str | None]:
    try:
        return list(dataset.descriptions)
    except UnicodeDecodeError:  # ENVI on Windows writes µ as one byte. rasterio gives bytes only in a description file.
        with rasterio.MemoryFile(ext=".vrt") as memory:
            rasterio.shutil.copy(dataset, memory.name, driver="VRT")
            root = ElementTree.fromstring(memory.read().decode("cp1252", "replace"))
        return [band.findtext("Description") for band in root.iterfind("VRTRasterBand")]


def _nanometres(tags: dict[str, str]) -> float | None:
    """Return a band's wavelength. Its size tells the unit: no band lies between 100 µm and 100 nm."""
    unit = tags.get("wavelength_units", "nm").casefold()
    found = re.fullmatch(r"\s*[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?\.?\s*", tags.get("wavelength", ""))
    if not found or not unit.startswith(("nano", "micro", "nm", "um", "µm", "μm")):
        return None
    return float(found[0]) * (1000 if float(found[0]) < 100 else 1)


def _marked_bad(path: Path, dataset: Any, header: dict[str, str]) -> list[bool]:
    """Read ENVI's bad band list, which other formats keep as a tag of each band."""
    flags = re.findall(r"[^{},\s]+", header.get("bbl", ""))
    if flags and len(flags) != dataset.count:
        raise InputError(
            f"The header of {path} has {len(flags)} entries in bbl, for {dataset.count} bands. Correct it."
        )
    return [float(flag) == 0 for flag in flags or (dataset.tags(number).get("bbl", "1") for number in dataset.indexes)]


def _of_product(record: ImageRecord, path: Path, name: str) -> ImageRecord:
    """Return the record of a file that is named after its one band."""
    (measures,) = measures_by_name([name], sensor) if (sensor := products.sensor_of(path)) else (None,)
    record = replace(record, bands=(Band(measures),) if measures else None)
    calibration = products.calibration_of(path, name)
    if calibration is None or record.value_scale is not None:
        return record
    dtype = record.data.dtype
    if dtype.kind == "f":  # People keep the file's name when they work out reflectance.
        values = sampled_values(record)[0]
        values = values[np.isfinite(values) & (values != (record.nodata or (0,))[0])]
        if (values % 1).any() and np.median(values) < _ABOVE_ANY_REAL_VALUE:
            return record
    elif dtype.itemsize == 1 and products.sensor_of(path) in ("MSI", "OLI"):
        return record  # Stretched for display.
    calibrated = _calibrated(record, calibration)
    return replace(calibrated, nodata=record.nodata or (calibration.fill,))


def _calibrated(record: ImageRecord, calibration: products.Calibration) -> ImageRecord:
    count = record.n_channels
    bands = tuple(
        replace(band, unit=calibration.unit, as_stored=(1.0, 0.0, nodata))
        for band, nodata in zip(record.each_band, record.nodata or (None,) * count, strict=True)
    )
    record = replace(record, bands=bands, notes=(*record.notes, *filter(None, [calibration.note])))
    if calibration.unit.startswith(STORED):
        return record
    return replace(record, value_scale=(calibration.scale,) * count, value_offset=(calibration.offset,) * count)
