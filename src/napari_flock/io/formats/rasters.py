"""Reading what GDAL reads: GeoTIFF, COG, JPEG 2000, ENVI and VRT."""

import math
import os
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning

from napari_flock.errors import InputError
from napari_flock.execution import core_count
from napari_flock.io import filenames
from napari_flock.io.bands.quality import layer_named
from napari_flock.io.formats.raster_bands import described
from napari_flock.io.image.channels import counted, without_alpha, without_axes
from napari_flock.io.image.geometry import Geometry, MapGrid
from napari_flock.io.image.lazy import BLOCK, Chunked, Decoder, Window, rearranged, require_size, truncated
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.image.spectra import Band

# GDAL keeps every block that a dataset has decoded, up to a limit that the whole process shares.
# Closing the dataset after this many bytes frees them without touching that limit.
_BYTES_PER_OPENING = 8 << 20
_STRIP_ROWS = 64  # Strips are often one row each, and a call to GDAL for each would cost more than its pixels.
# Programs mark missing floats with the type's limit, and round it or get its type wrong in the nodata tag.
_EXTREME = 3.39e38
# The band files of Sentinel-2 and Landsat products are filled with 0, and often have no tag that says so.
_ZERO_FILLED = re.compile(r"(T\d\d[A-Z]{3}_\d{8}T\d{6}|L[COTEM]0\d_L[12]\w+)_B\d")
_CLASS_NAMES = re.compile(rb"<CategoryNames|<GDALRasterAttributeTable")

# Here a raster without a place is normal. A filter for one call would not be thread-safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def read_raster(path: Path, *, indexed: bool = False) -> ImageRecord:
    """Open a raster lazily, with axes CYX. A palette is looked up, unless its indices are wanted."""
    path = data_file(path)
    with rasterio.open(path.absolute()) as dataset:
        if dataset.count == 0:
            raise InputError(f"{path} is a container of several rasters. Export the bands that you need as GeoTIFF.")
        _check_length(path, dataset)
        grid = _grid(dataset)
        size = grid.spacing if grid else None
        scaled = set(dataset.scales) != {1} or any(dataset.offsets)
        masked = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        arrays = [_bands(path, dataset, None)]
        for level in range(len(dataset.overviews(1))):
            with rasterio.open(path.absolute(), overview_level=level) as overview:
                arrays.append(_bands(path, overview, level))
        record = ImageRecord(
            arrays[0],
            "CYX",
            nodata=_nodata(dataset) or ((0,) if dataset.count == 1 and _ZERO_FILLED.match(path.name) else None),
            valid=rearranged(_bands(path, dataset, None, mask=True), (1, 2)) if masked else None,
            value_scale=dataset.scales if scaled else None,
            value_offset=dataset.offsets if scaled else None,
            geometry=Geometry(size, "m" if size else None, map=grid),
            kind="scene" if grid or dataset.driver == "ENVI" else None,
            path=path,
            levels=tuple(arrays[1:]),
        )
        record = described(record, path, dataset)
        if dataset.colorinterp == (ColorInterp.palette,) and not (indexed or scaled or _names_classes(path, dataset)):
            return _in_colours(record, dataset.colormap(1))
        return without_alpha(record) if dataset.colorinterp[-1] == ColorInterp.alpha else record


def _names_classes(path: Path, dataset: Any) -> bool:
    """Whether a raster with a palette says what its numbers mean, as labels and cloud layers do and scans do not."""
    is_ours = "CLASS_1" in dataset.tags(1) or dataset.tags().get("TIFFTAG_SOFTWARE") == "napari-flock"
    if is_ours or dataset.driver not in ("GTiff", "PNG", "GIF", "BMP") or layer_named(path.name):
        return True
    notes = [Path(name) for name in dataset.files if name.endswith(".aux.xml")]
    return any(_CLASS_NAMES.search(each.read_bytes()) for each in notes) or os.path.isfile(f"{path}.vat.dbf")  # noqa: PTH113


def _in_colours(record: ImageRecord, entries: dict[int, tuple[int, ...]]) -> ImageRecord:
    from napari_flock.io.formats.tiff.colours import in_palette, is_tint

    colormap = np.array([entries[index][:3] for index in sorted(entries)]).T
    if is_tint(colormap):
        return record
    plane = without_axes(replace(record, nodata=None, bands=None), "C")
    colours = replace(in_palette(plane, colormap), bands=(Band(is_colour=True),) * 3, indexed=record)
    return colours.masked(counted(record)) if record.nodata else colours


def data_file(header: Path) -> Path:
    """Return the file that GDAL opens: for an ENVI header the data beside it, and else the file itself."""
    if filenames.suffix(header) != ".hdr":
        return header
    if found := filenames.data_beside(header):
        return found[0]
    raise InputError(f"{header} is only a header: its data file, such as {header.stem}.img, is not beside it.")


def _check_length(path: Path, dataset: Any) -> None:
    if dataset.driver == "ENVI" and (header := dataset.tags(ns="ENVI")).get("file_compression", "0") == "0":
        pixels = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
        require_size(path, int(header.get("header_offset", 0)) + pixels)
    elif dataset.driver == "JP2OpenJPEG":
        _check_boxes(path)


def _check_boxes(path: Path) -> None:
    """Check that the codestream of a JPEG 2000 file is whole: its decoder makes do with less, and blurs."""
    with path.open("rb") as file:
        while len(box := file.read(8)) == 8 and not box.startswith(b"\xff\x4f"):
            start, length = file.tell() - 8, int.from_bytes(box[:4])
            length = int.from_bytes(file.read(8)) if length == 1 else length
            if length < 8:  # The box runs to the end of the file.
                break
            require_size(path, start + length)
            if box[4:] == b"jp2c":
                return
            file.seek(start + length)
        file.seek(-2, os.SEEK_END)
        if file.read() != b"\xff\xd9":
            raise truncated(path, "its end marker is missing")


def _grid(dataset: Any) -> MapGrid | None:
    points, crs = dataset.gcps if dataset.transform.is_identity and dataset.gcps[0] else ((), dataset.crs)
    rpcs = tuple(dataset.tags(ns="RPC").items())
    if not crs and not points and not rpcs and dataset.transform.is_identity:
        return None
    control_points = tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points)
    return MapGrid(crs.to_wkt() if crs else None, tuple(dataset.transform)[:6], dataset.shape, control_points, rpcs)


def _nodata(dataset: Any) -> tuple[float | None, ...] | None:
    """Return each band's nodata as a value of its dtype; None if no pixel can hold it, or if it is read as NaN."""
    values: list[float | None] = []
    for value, name in zip(dataset.nodatavals, dataset.dtypes, strict=True):
        dtype = np.dtype(name)
        if value is None or not abs(value) < _EXTREME:
            values.append(None)
        elif dtype.kind == "f":
            values.append(float(dtype.type(value)))
        else:
            fits = value == int(value) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
            values.append(int(value) if fits else None)
    return tuple(values) if any(value is not None for value in values) else None


def _bands(path: Path, dataset: Any, level: int | None, *, mask: bool = False) -> Chunked:
    rows, columns = dataset.block_shapes[0]
    least_rows = _STRIP_ROWS if columns >= dataset.width else BLOCK
    chunks = (dataset.count, rows * math.ceil(least_rows / rows), columns * math.ceil(BLOCK / columns))
    dtype = np.dtype("uint8") if mask else np.result_type(*dataset.dtypes)
    shape = (1 if mask else dataset.count, *dataset.shape)
    decoder: Decoder = _Datasets(path.absolute(), level, mask, dtype)
    if rows * columns > 64 * BLOCK**2:  # One huge block, of which GDAL can decode a part.
        chunks = (dataset.count, BLOCK, dataset.width)
    elif dataset.driver == "GTiff" and level is None and not mask:
        from napari_flock.io.formats.tiff.images import Tiles

        tiles = Tiles(path.absolute())
        decoder = tiles if tiles.are_plain((rows, columns)) else decoder
    return Chunked(_Finite(decoder) if dtype.kind == "f" else decoder, shape, dtype, chunks, "CYX")


class _Finite:
    """Reads the limits of a float type as NaN."""

    def __init__(self, decoder: Decoder) -> None:
        self.path, self._decoder = decoder.path, decoder

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        pixels = np.require(self._decoder.decode(window, whole=whole), requirements="W")
        for band in pixels:
            band[np.abs(band) >= _EXTREME] = np.nan
        return pixels


class _Datasets:
    """Lends each thread a dataset of its own, since GDAL's are not thread-safe."""

    def __init__(self, path: Path, level: int | None, mask: bool, dtype: np.dtype) -> None:
        self.path, self._level, self._mask, self._dtype = path, level, mask, dtype
        self._idle: list[tuple[Any, int]] = []

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        try:
            dataset, decoded = self._idle.pop()
        except IndexError:
            options = {"num_threads": core_count()} if whole and filenames.suffix(self.path) in filenames.TIFF else {}
            dataset, decoded = rasterio.open(self.path, overview_level=self._level, **options), 0
        area = tuple((part.start, part.stop) for part in window[1:])
        try:
            if self._mask:
                pixels = dataset.read_masks([1], window=area)
            elif len(set(dataset.dtypes)) == 1:
                pixels = dataset.read(window=area)
            else:
                pixels = np.stack([dataset.read(band, window=area, out_dtype=self._dtype) for band in dataset.indexes])
        except Exception:
            dataset.close()
            raise
        if whole or decoded + pixels.nbytes >= _BYTES_PER_OPENING:
            dataset.close()
        else:
            self._idle.append((dataset, decoded + pixels.nbytes))
        return pixels

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_idle": []}
