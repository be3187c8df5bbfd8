"""Reading TIFF files: OME-TIFF, ImageJ hyperstacks and plain ones. Georeferenced ones go to GDAL."""

import itertools
import math
import struct
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_flock.errors import InputError
from napari_flock.execution import Job, core_count
from napari_flock.io.channels import without_alpha
from napari_flock.io.formats import chosen_series
from napari_flock.io.geometry import SECONDS, Geometry, calibration, length_unit
from napari_flock.io.lazy import BLOCK, Chunked, Mapped, rearranged, require_size, truncated
from napari_flock.io.record import ImageRecord, Window

GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113)
"""GeoTIFF's tags, then GDAL's for metadata and nodata."""

_MOST_GUESSED_CHANNELS = 16
_QUICK_CODECS = tuple(tifffile.COMPRESSION[name] for name in ("NONE", "ADOBE_DEFLATE", "DEFLATE", "ZSTD"))


def is_for_gdal(path: Path) -> bool:
    """Whether a TIFF has tags that only GDAL reads. A truncated one is refused."""
    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise truncated(path, "it has no image directory")
        if not any(code in tiff.pages.first.tags for code in GEO_TAGS):
            return False
        _check_pages(path, tiff, tiff.pages)
        return True


def read_tiff(path: Path, series: int | None = None) -> ImageRecord:
    """Open one image of a TIFF lazily."""
    with tifffile.TiffFile(path) as tiff:
        # A stack saved one page at a time is a series for each page, until its descriptions are ignored.
        pagewise = (
            tiff.is_shaped and len(tiff.series) > 1 and {each.shape for each in tiff.series} == {tiff.pages.first.shape}
        )
        if not pagewise:
            return _read(path, tiff, series, {})
    with tifffile.TiffFile(path, is_shaped=False) as tiff:
        return _read(path, tiff, series, {"is_shaped": False})


def tiff_series(path: Path) -> list[str]:
    """Describe each image of a TIFF."""
    with tifffile.TiffFile(path) as tiff:
        if tiff.is_shaped and {each.shape for each in tiff.series} == {tiff.pages.first.shape}:
            return [path.name]
        return [f"{each.name or 'unnamed'}, {' × '.join(map(str, each.shape))}" for each in tiff.series]


def tiff_files(path: Path) -> list[Path]:
    """Return the files that a TIFF's OME description names."""
    with tifffile.TiffFile(path) as tiff:
        if not tiff.is_ome:
            return []
        root = ElementTree.fromstring(tiff.ome_metadata or "")
    return [path.parent / name for part in root.iter() if (name := part.get("FileName") or part.get("MetadataFile"))]


def _read(path: Path, tiff: tifffile.TiffFile, number: int | None, options: dict[str, Any]) -> ImageRecord:
    index = chosen_series(
        path, number, len(tiff.series), alike=sum(each.ndim >= tiff.series[0].ndim for each in tiff.series)
    )
    series = tiff.series[index]
    _check_pages(path, tiff, series.pages if series.dataoffset is None else [series.keyframe])
    imagej = (tiff.imagej_metadata or {}) if not tiff.is_ome else {}
    if imagej and (planes := series.size // series.keyframe.size) < imagej.get("images", 1):
        raise truncated(path, f"it has {planes} of its {imagej['images']} planes")

    kept = [position for position, axis in enumerate(series.axes) if series.shape[position] > 1 or axis in "YX"]
    axes = _axes(
        path, "".join(series.axes[position] for position in kept), [series.shape[position] for position in kept]
    )
    stored_axes = "".join(axes[kept.index(position)] if position in kept else "C" for position in range(series.ndim))
    arrays = [
        rearranged(_pixels(path, level, (index, depth), stored_axes, options), kept)
        for depth, level in enumerate(series.levels)
    ]
    if series.kind == "ome":
        names, geometry = _ome_metadata(tiff.ome_metadata or "", index, axes)
    else:
        names, geometry = _imagej_names(imagej, axes), _resolution(series.keyframe, imagej, axes)
    n_channels = arrays[0].shape[axes.index("C")] if "C" in axes else 1
    names = names if names and len(names) == len(set(names)) == n_channels and all(names) else None
    record = ImageRecord(arrays[0], axes, names, geometry=geometry, path=path, levels=tuple(arrays[1:]))
    extra = series.keyframe.extrasamples
    return without_alpha(record) if "S" in series.axes and len(extra) == 1 and extra[0] != 0 else record


def _check_pages(path: Path, tiff: tifffile.TiffFile, pages: Any) -> None:
    end = 0
    for page in pages:
        if page is None:
            raise truncated(path, "planes that its description lists are missing, or are in files that are not here")
        if page.parent is tiff and page.dataoffsets:
            end = max(end, int(np.add(page.dataoffsets, page.databytecounts).max()))
    require_size(path, end)
    # tifffile stops quietly at a link to a page beyond the end of the file.
    if (link := tiff.pages.next_page_offset) is not None:
        tiff.filehandle.seek(link)
        require_size(path, struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0])


def _axes(path: Path, stored: str, shape: list[int]) -> str:
    """Give a letter of TCZYX to each axis. A short one that the file does not name is taken for channels."""
    if (
        stored.endswith("QYX")
        and not {"C", "S"} & set(stored)
        and shape[-1] <= _MOST_GUESSED_CHANNELS < min(shape[-3:-1])
    ):
        stored = stored[:-3] + "YXC"  # An array saved with its channels last.
    letters = ["C" if axis in "SE" else axis for axis in stored]
    unnamed = [position for position, axis in enumerate(letters) if axis not in "TCZYX"]
    if unnamed and "C" not in letters:
        shortest = min(reversed(unnamed), key=shape.__getitem__)
        if shape[shortest] <= _MOST_GUESSED_CHANNELS or len(unnamed) > 2:
            letters[shortest] = "C"
            unnamed.remove(shortest)
    for position, axis in zip(reversed(unnamed), [axis for axis in "ZT" if axis not in letters], strict=False):
        letters[position] = axis
    if len(set(letters) & set("TCZYX")) < len(letters):
        raise InputError(
            f"{path} has axes {stored} of shape {tuple(shape)}, which are more than time, channel, Z, Y and X. "
            "Save the part that you need as a file of its own."
        )
    return "".join(letters)


def _pixels(path: Path, level: Any, place: tuple[int, int], axes: str, options: dict[str, Any]) -> Any:
    page = level.keyframe
    if level.dataoffset is not None and not level.is_multifile:
        return Mapped(path, level.dataoffset, level.shape, level.dtype.newbyteorder(level.parent.byteorder))
    rows, columns = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    steps = {"Y": rows * math.ceil(BLOCK / rows), "X": columns * math.ceil(BLOCK / columns)}
    chunks = [steps.get(axis, size if axis == "S" else 1) for axis, size in zip(level.axes, level.shape, strict=True)]
    return Chunked(_Segments(path.absolute(), place, options), level.shape, level.dtype, chunks, axes)


class _Segments:
    """Decodes the tiles or strips of one level of one series."""

    def __init__(self, path: Path, place: tuple[int, int], options: dict[str, Any]) -> None:
        self.path, self._place, self._options = path, place, options

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        if not whole:
            return self._array[window]
        with tifffile.TiffFile(self.path, **self._options) as tiff:
            return tiff.series[self._place[0]].levels[self._place[1]].asarray(maxworkers=core_count())

    @cached_property
    def _array(self) -> Any:
        import zarr

        from napari_flock.io.zarrs import WholeChunks

        # The store opens the file again for as long as it reads.
        with tifffile.TiffFile(self.path, **self._options) as tiff:
            return zarr.open(WholeChunks(tiff.series[self._place[0]].aszarr(level=self._place[1])), mode="r")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_array"}


class Tiles:
    """Decodes windows (band, Y, X) of a TIFF's first page, in little more than half the time that GDAL takes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def are_plain(self, block: tuple[int, int]) -> bool:
        """Whether the file is of the common kind for which this pays, and its tiles are all there and of this size."""
        page = self._page
        return (
            page.compression in _QUICK_CODECS
            and page.photometric != tifffile.PHOTOMETRIC.YCBCR
            and page.bitspersample == 8 * page.dtype.itemsize
            and block == page.chunks[:2]
            and math.prod(page.chunks) >= 1 << 15
            and all(page.databytecounts)
        )

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        """Return every band of a window that starts at a tile's corner."""
        page, (_, rows, columns) = self._page, window
        planes, _, length, width, samples = page.shaped
        high, wide = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        down, across = math.ceil(length / high), math.ceil(width / wide)
        places = list(
            itertools.product(
                range(planes), range(rows.start, rows.stop, high), range(columns.start, columns.stop, wide)
            )
        )

        def tile(place: tuple[int, int, int]) -> np.ndarray:
            plane, top, left = place
            index = (plane * down + top // high) * across + left // wide
            with self.path.open("rb", buffering=0) as file:
                file.seek(page.dataoffsets[index])
                pixels = page.decode(file.read(page.databytecounts[index]), index)[0]
            return np.moveaxis(pixels[0, : rows.stop - top, : columns.stop - left], -1, 0)

        if len(places) == samples == 1:
            return tile(places[0])
        out = np.empty((planes * samples, rows.stop - rows.start, columns.stop - columns.start), page.dtype)
        tiles = Job(scheduler="threads").map(tile, places, "Reading") if whole else map(tile, places)
        for (plane, top, left), pixels in zip(places, tiles, strict=True):
            top, left = top - rows.start, left - columns.start
            out[plane : plane + samples, top : top + high, left : left + wide] = pixels
        return out

    @cached_property
    def _page(self) -> Any:
        with tifffile.TiffFile(self.path) as tiff:
            tiff.pages.first.decode  # noqa: B018 (built while the file is open)
            return tiff.pages.first

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


def _ome_metadata(xml: str, index: int, axes: str) -> tuple[tuple[str, ...] | None, Geometry]:
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[index]
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    spatial = [axis for axis in axes if axis in "ZYX"]
    sizes = [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in spatial]
    units = [length_unit(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in spatial]
    step = float(pixels.get("TimeIncrement", 0)) * SECONDS.get(pixels.get("TimeIncrementUnit", "s"), 0)
    return names, calibration(sizes, units, step)


def _imagej_names(imagej: dict[str, Any], axes: str) -> tuple[str, ...] | None:
    labels = imagej.get("Labels")
    # Bio-Formats labels planes with their position and the file's name, which would differ between images.
    if "C" not in axes or not isinstance(labels, list) or any(label.startswith(("c:", "z:", "t:")) for label in labels):
        return None
    return tuple(label.partition("\n")[0] for label in labels[: imagej.get("channels", 1)])


def _resolution(page: Any, imagej: dict[str, Any], axes: str) -> Geometry:
    across, down = page.resolution
    if imagej:
        unit = imagej.get("unit")
        units = {"Z": imagej.get("zunit", unit), "Y": imagej.get("yunit", unit), "X": unit}
    else:
        # Dots per inch or centimetre describe a print, unless they are finer than any printer's.
        per_unit = {2: 25400.0, 3: 10000.0}.get(page.resolutionunit, math.inf)
        across, down = across / per_unit, down / per_unit
        if min(across, down) < 0.1:
            return Geometry()
        units = dict.fromkeys("YX", "µm")
    if not (across and down):
        return Geometry()
    sizes = {"Z": abs(imagej.get("spacing", 1.0)) if imagej else 0.0, "Y": 1 / down, "X": 1 / across}
    spatial = [axis for axis in axes if axis in "ZYX"]
    step = imagej.get("finterval", 0) * SECONDS.get(imagej.get("tunit", "sec"), 0)
    return calibration([sizes[axis] for axis in spatial], [length_unit(units.get(axis)) for axis in spatial], step)
