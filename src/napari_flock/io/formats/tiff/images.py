"""Reading TIFF files: OME-TIFF, ImageJ hyperstacks, slides and plain ones. Georeferenced ones go to GDAL."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_flock.execution import Job, core_count
from napari_flock.io.filenames import chosen_series
from napari_flock.io.formats.tiff.colours import has_colours, in_light, in_palette, samples_as_channels
from napari_flock.io.formats.tiff.metadata import description, named_files
from napari_flock.io.image.axes import MOST_GUESSED_CHANNELS, named_axes
from napari_flock.io.image.channels import without_alpha
from napari_flock.io.image.lazy import BLOCK, Chunked, Mapped, Window, rearranged, truncated
from napari_flock.io.image.record import ImageRecord

GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844, 42112, 42113)
"""GeoTIFF's tags, that for RPCs, then GDAL's for metadata and nodata."""

_WIDEST_PREVIEW = 512  # Cameras add a page of about 160 pixels, and often do not mark it as a preview.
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


def read_tiff(path: Path, series: int | None = None, *, indexed: bool = False) -> ImageRecord:
    """Open one image of a TIFF lazily. With ``indexed``, values stay as stored, whatever colours they stand for."""
    with _opened(path) as (tiff, options):
        images = _images(tiff)
        index = images[chosen_series(path, series, _described(tiff, images))]
        record, has_alpha = _record(
            path, tiff, index, lambda level, depth, axes: _pixels(path, level, (index, depth), axes, options), indexed
        )
        if lost := _companion(tiff):
            note = f"{lost}, which gives the axes and pixel size of {path.name}, is not beside it."
            record = replace(record, notes=(*record.notes, note))
    return without_alpha(record) if has_alpha else record


def decode_tiff(path: Path, content: bytes, most_pixels: int, most_bytes: int) -> tuple[ImageRecord, bool] | None:
    """Decode a TIFF from its bytes, and say whether it calls its last channel alpha.

    Returns None for a file that `read_tiff` must open: one of several images or files, or one that is too large.
    """
    with _opened(path, content) as (tiff, _):
        images = _images(tiff)
        series = tiff.series[images[0]]
        too_large = series.nbytes > most_bytes or series.keyframe.imagelength * series.keyframe.imagewidth > most_pixels
        if len(images) > 1 or too_large or _is_of_a_set(tiff):
            return None
        return _record(path, tiff, images[0], lambda level, depth, _: None if depth else level.asarray(maxworkers=1))


def is_evident(path: Path) -> bool:
    """Whether a TIFF is one image of plain grey or colour, with no more than a few pages that it leaves unnamed."""
    with _opened(path) as (tiff, _):
        series = tiff.series[0]
        unnamed = [size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "TCZYXS"]
        cube = series.axes == "QYX" and series.shape[0] == series.shape[1] != series.shape[2] > MOST_GUESSED_CHANNELS
        return not (
            len(tiff.series) > 1
            or _is_of_a_set(tiff)
            or series.keyframe.photometric in (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.MINISWHITE)
            or "E" in series.axes
            or (unnamed and (cube or series.ndim > 3 or 8 < unnamed[0] <= MOST_GUESSED_CHANNELS))
        )


def tiff_series(path: Path) -> list[str]:
    """Describe each image of a TIFF."""
    with _opened(path) as (tiff, _):
        return _described(tiff, _images(tiff))


def tiff_files(path: Path) -> list[Path]:
    """Return the files that a TIFF's OME description names: its companion, and the others of its set."""
    with tifffile.TiffFile(path) as tiff:
        xml, companion = tiff.ome_metadata, _companion(tiff)
    if companion and (path.parent / companion).is_file():
        xml = (path.parent / companion).read_text("utf-8")
    return [path.parent / name for name in (companion, *named_files(xml)) if name]


@contextmanager
def _opened(path: Path, content: bytes | None = None) -> Iterator[tuple[tifffile.TiffFile, dict[str, Any]]]:
    """Yield the file, and the options with which tifffile finds its images."""
    options: dict[str, Any] = {}
    with tifffile.TiffFile(path if content is None else BytesIO(content)) as tiff:
        if content is None and (companion := _companion(tiff)) and (path.parent / companion).is_file():
            options["omexml"] = (path.parent / companion).read_text("utf-8")
        elif tiff.is_shaped and len(tiff.series) > 1 and {each.shape for each in tiff.series} == {tiff.pages[0].shape}:
            # A stack saved one page at a time is a series for each page, until its descriptions are ignored.
            options["is_shaped"] = False
        else:
            yield tiff, options
            return
    with tifffile.TiffFile(path if content is None else BytesIO(content), **options) as tiff:
        yield tiff, options


def _companion(tiff: tifffile.TiffFile) -> str | None:
    """Return the name of the file that holds the OME description, if this one only points to it."""
    xml = tiff.ome_metadata or ""
    pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly") if "BinaryOnly" in xml else None
    return None if pointer is None else pointer.get("MetadataFile")


def _is_of_a_set(tiff: tifffile.TiffFile) -> bool:
    return bool(_companion(tiff)) or len(named_files(tiff.ome_metadata)) > 1


def _images(tiff: tifffile.TiffFile) -> list[int]:
    """Return which series are this file's images: not previews or a slide's label, nor wholly in other files."""
    every = tiff.series
    if not every:
        raise ValueError("it has no image directory")
    if len(every) == 1:
        return [0]

    def is_here(series: Any) -> bool:
        return any(page is not None and page.parent.filename == tiff.filename for page in series.pages)

    def is_preview(series: Any) -> bool:
        page, main = series.keyframe, every[0].keyframe
        small = len(series.pages) == 1 and 4 * page.imagewidth <= min(main.imagewidth, 4 * _WIDEST_PREVIEW)
        named = (series.name or "").casefold().removesuffix(" image") in ("thumbnail", "label", "macro", "overview")
        return bool(
            page.is_reduced or (named and (page.samplesperpixel > 2 or tiff.is_svs)) or (small and not tiff.is_ome)
        )

    images = [index for index, series in enumerate(every) if not (index and is_preview(series))]
    return [index for index in images if is_here(every[index])] or images


def _described(tiff: tifffile.TiffFile, images: list[int]) -> list[str]:
    chosen = (tiff.series[index] for index in images)
    return [f"{series.name or 'unnamed'}, {' × '.join(map(str, series.shape))}" for series in chosen]


def _record(
    path: Path, tiff: tifffile.TiffFile, index: int, pixels: Callable[[Any, int, str], Any], indexed: bool = False
) -> tuple[ImageRecord, bool]:
    """Return a series, and whether it calls its last channel alpha. ``pixels`` gives a level's array, or None."""
    series = tiff.series[index]
    page = series.keyframe
    _check_pages(path, tiff, series.pages if series.dataoffset is None else [page])
    imagej = (tiff.imagej_metadata or {}) if not tiff.is_ome else {}
    if imagej and (planes := series.size // page.size) < imagej.get("images", 1):
        raise truncated(path, f"it has {planes} of its {imagej['images']} planes")

    kept = [position for position, axis in enumerate(series.axes) if series.shape[position] > 1 or axis in "YX"]
    letters, shape = "".join(series.axes[at] for at in kept), [series.shape[at] for at in kept]
    if coloured := not indexed and has_colours(tiff, series):
        axes = named_axes(path, f"{letters}S", [*shape, 3])[:-1]
    elif "C" in letters and "S" in letters:
        at = letters.index("S")
        axes = named_axes(path, letters.replace("S", ""), shape[:at] + shape[at + 1 :])
        axes = f"{axes[:at]}S{axes[at:]}"
    else:
        axes = named_axes(path, letters, shape)
    stored_axes = "".join(axes[kept.index(position)] if position in kept else "C" for position in range(series.ndim))
    levels = (pixels(level, depth, stored_axes) for depth, level in enumerate(series.levels))
    arrays = [rearranged(level, kept) for level in levels if level is not None]
    if "S" in axes:
        arrays, axes = [samples_as_channels(array, axes) for array in arrays], axes.replace("S", "")
    names, geometry, notes = description(tiff, index, axes)
    n_channels = arrays[0].shape[axes.index("C")] if "C" in axes else 1
    names = names if names and len(names) == len(set(names)) == n_channels and all(names) else None
    record = ImageRecord(arrays[0], axes, names, geometry=geometry, path=path, levels=tuple(arrays[1:]), notes=notes)
    if not indexed:
        record = in_palette(record, np.asarray(page.colormap)) if coloured else in_light(record, tiff, page)
    has_alpha = "S" in series.axes and len(page.extrasamples) == 1 and page.extrasamples[0] != 0
    return record, has_alpha and record.n_channels == page.samplesperpixel


def _check_pages(path: Path, tiff: tifffile.TiffFile, pages: Any) -> None:
    end = 0
    for page in pages:
        if page is None:
            raise truncated(path, "planes that its description lists are missing, or are in files that are not here")
        if page.parent is tiff and page.dataoffsets:
            end = max(end, int(np.add(page.dataoffsets, page.databytecounts).max()))
    # tifffile stops quietly at a link to a page beyond the end of the file.
    if end <= tiff.filehandle.size and (link := tiff.pages.next_page_offset) is not None:
        tiff.filehandle.seek(link)
        end = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0]
    if tiff.filehandle.size < end:
        raise truncated(path, f"it has {tiff.filehandle.size:,} bytes and needs at least {end:,}")


def _pixels(path: Path, level: Any, place: tuple[int, int], axes: str, options: dict[str, Any]) -> Any:
    page = level.keyframe
    if level.dataoffset is not None and not level.is_multifile and page.parent.filename == path.name:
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

        from napari_flock.io.formats.zarrs import WholeChunks

        # The store opens the file again for as long as it reads.
        with tifffile.TiffFile(self.path, **self._options) as tiff:
            return zarr.open(WholeChunks(tiff.series[self._place[0]].aszarr(level=self._place[1])), mode="r")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_array"}


class Tiles:
    """Decodes windows (band, Y, X) of a TIFF's first page, sooner than GDAL does.

    Against GDAL 3.10, 16-bit tiles with a predictor take 0.68 of the CPU time for a deflated band of a generated
    Sentinel-2 scene, and 0.37 with zstd. With four bands in a file it is 0.91 and 0.78.
    """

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
