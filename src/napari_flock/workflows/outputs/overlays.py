"""Pictures of classes over their image, and the pages on which a whole batch is checked by eye."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin

from napari_flock.io.atomic import replacing
from napari_flock.io.image.channels import true_colour
from napari_flock.io.image.lazy import load
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import EAGER_BYTES
from napari_flock.io.writing import by_number
from napari_flock.workflows.outputs.own_files import SOFTWARE

Colors = Sequence[str] | Mapping[int, str]

TILE_SIZE = 192  # Pixels. Five pairs fit across a page, and a wrong class still shows.
TILES_ON_A_PAGE = 60  # Twelve rows: a few screens to scroll.

_PLANE_SIZE = 160  # Of each of a volume's three planes on a tile.
_PAGE_WIDTH = 2000  # About a full-HD screen.
_LETTER, _REASON_LINE = 7, 17  # The mean width of a letter, and the height of a line, of the 14-pixel font.
_MARGIN, _LINE = 8, 22  # Room for a red frame, and for a name with space under it.
_ALARM = "#ff5050"
_PNG_HEADER = 33  # Bytes, after which any chunk may come.


def overlay(record: ImageRecord, labels: Any, colors: Colors, *, size: int = 512) -> Image.Image:
    """Return the image beside its classes, each at most ``size`` pixels a side and in true proportion.

    A volume is shown in three planes through the middle of what is classified, each above its classes, and a time
    series at its first frame. A large raster without overviews would have to be decoded again, so its classes are
    shown alone. Of lazy labels only one plane is worked out.
    """
    axes = record.pixel_axes
    extent = dict(zip(axes, record.shape, strict=True))
    step = math.ceil(max(extent["Y"], extent["X"]) / (2 * size))
    index = {"T": slice(0, 1), "Z": slice(None), "Y": slice(None, None, step), "X": slice(None, None, step)}
    middles = {axis: extent[axis] // 2 for axis in axes}
    if "Z" in axes and isinstance(labels, np.ndarray):
        filled = labels[tuple(index[axis] for axis in axes)] != 0
        for at, axis in enumerate(axes):
            if (places := np.flatnonzero(filled.any(axis=tuple(set(range(len(axes))) - {at})))).size:
                middles[axis] = int(places[len(places) // 2]) * (index[axis].step or 1)

    spacing = dict(zip(axes.replace("T", ""), record.geometry.spacing or (1, 1, 1), strict=False))
    planes = ["YX", "ZX", "ZY"] if _has_three_planes(record, labels) else ["YX"]
    lengths = {axis: extent[axis] * spacing[axis] for axis in "".join(planes)}
    views = []
    for plane in planes:
        cut = {axis: slice(middles[axis], middles[axis] + 1) for axis in spacing if axis not in plane}
        shown = [max(1, round(lengths[axis] * size / max(lengths.values()))) for axis in plane[::-1]]
        views.append(_view(record, labels, colors, index | cut, plane, shown))
    return _joined(views if len(planes) == 1 else [list(row) for row in zip(*views, strict=False)])


def _has_three_planes(record: ImageRecord, labels: Any) -> bool:
    return "Z" in record.axes and record.shape[record.pixel_axes.index("Z")] > 1 and isinstance(labels, np.ndarray)


def _joined(rows: list[list[Image.Image]]) -> Image.Image:
    height = max(each.height for each in rows[0])
    whole = Image.new("RGB", (sum(each.width for each in rows[0]), height * len(rows)))
    for number, row in enumerate(rows):
        left = 0
        for each in row:
            whole.paste(each, (left, number * height + (height - each.height) // 2))
            left += each.width
    return whole


def _view(
    record: ImageRecord, labels: Any, colors: Colors, index: dict[str, slice], plane: str, shown: list[int]
) -> list[Image.Image]:
    """Return one plane of the image, if it can be had, and of its classes."""
    axes = record.pixel_axes
    classes = _plane(load(labels[tuple(index[axis] for axis in axes)])[None], axes, plane)[0]
    given = by_number(colors)
    palette = np.array([ImageColor.getrgb(given.get(code, "black")) for code in range(max(given) + 1)], np.uint8)
    painted = Image.fromarray(palette.take(classes, axis=0, mode="clip")).resize(shown, Image.Resampling.NEAREST)
    pictures = [painted]
    if (image := _picture(record, index, plane)) is not None:
        image = image.resize(shown, Image.Resampling.BILINEAR)
        pictures = [image, Image.blend(image.convert("L").convert("RGB"), painted, 0.7)]
    if "Z" in plane and record.geometry.scanner is not None:  # Z runs toward the top of the head.
        return [each.transpose(Image.Transpose.FLIP_TOP_BOTTOM) for each in pictures]
    return pictures


def save_thumbnail(path: Path, record: ImageRecord, labels: Any, colors: Colors) -> None:
    """Keep an image's overlay for its tile, so that a page can be made again without reading the image."""
    size = _PLANE_SIZE if _has_three_planes(record, labels) else TILE_SIZE
    with replacing(path) as temporary:
        temporary.write_bytes(as_png(overlay(record, labels, colors, size=size)))


def as_png(picture: Image.Image) -> bytes:
    """Return an RGB picture as a PNG that is known as ours. Pillow tries every filter, and takes twice as long."""
    data, signature = imagecodecs.png_encode(np.asarray(picture), level=1, filter=imagecodecs.PNG.FILTER.UP), BytesIO()
    PngImagePlugin.putchunk(signature, b"tEXt", b"Software\0" + SOFTWARE.encode())
    return b"".join([data[:_PNG_HEADER], signature.getvalue(), data[_PNG_HEADER:]])


def _plane(block: np.ndarray, axes: str, plane: str) -> np.ndarray:
    """Return (channel, down, across) of a block that has one entry along every axis but those of ``plane``."""
    block = np.moveaxis(block, [1 + axes.index(axis) for axis in plane], (-2, -1))
    return block.reshape(len(block), *block.shape[-2:])


def _picture(record: ImageRecord, index: dict[str, slice], plane: str) -> Image.Image | None:
    rows, columns = record.axes.index("Y"), record.axes.index("X")
    source, step = record, index[plane[1]].step
    if not isinstance(record.data, np.ndarray):
        for level in record.levels:
            factor = round(record.data.shape[rows] / level.shape[rows])
            if "Z" not in record.axes and factor <= index["Y"].step:
                source = ImageRecord(level, record.axes, nodata=record.nodata)
                step = index["Y"].step // factor
        slices = record.data.shape[record.axes.index("Z")] if "Z" in plane else 1  # Each is decoded for one row.
        if slices * source.data.shape[rows] * source.data.shape[columns] * record.n_channels > EAGER_BYTES:
            return None
    index = index | dict.fromkeys(plane.lstrip("Z"), slice(None, None, step))
    values, valid = source.read(tuple(index[axis] for axis in record.pixel_axes))
    count = record.n_channels
    picks = [0, 0, 0] if count < 3 else [0, 1, 2] if count == 3 else [count * 3 // 4, count // 2, count // 4]
    picks = true_colour(record.channel_names, record.bands) or picks
    planes = _plane(values[picks], record.pixel_axes, plane).astype(np.float64)
    counts = np.ones(planes.shape[1:], bool) if valid is None else _plane(valid[None], record.pixel_axes, plane)[0]
    if not counts.any():
        return Image.new("RGB", list(counts.shape[::-1]))
    low, high = np.percentile(planes[:, counts], (1, 99), axis=1)[..., None, None]
    if record.kind == "mri":  # With the darkest tissue stretched to black it would look like a hole.
        low = np.minimum(low, 0)
    scaled = np.nan_to_num((planes - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    return Image.fromarray(np.moveaxis(scaled * 255, 0, -1).astype(np.uint8))


@dataclass(frozen=True)
class Tile:
    """One image's place on a page, with the reason to look at it, if any."""

    name: str
    picture: Image.Image
    reason: str


def overlay_page(tiles: Sequence[Tile], legend: Sequence[tuple[int, str, str]]) -> Image.Image:
    """Lay out tiles under a legend of (number, name, colour). One with a reason has a red frame and gives it."""
    font = ImageFont.load_default(14)
    room = max(2 * TILE_SIZE, *(tile.picture.width for tile in tiles))
    width = room + 2 * _MARGIN
    columns = min(_PAGE_WIDTH // width, len(tiles))
    reasons = [textwrap.wrap(_drawable(tile.reason), room // _LETTER) for tile in tiles]
    needed = [tile.picture.height + _REASON_LINE * len(lines) for tile, lines in zip(tiles, reasons, strict=True)]
    heights = [max(needed[at : at + columns]) + _LINE + 3 * _MARGIN for at in range(0, len(tiles), columns)]
    across = 2 * columns
    top = _MARGIN + _LINE * math.ceil(len(legend) / across)
    page = Image.new("RGB", (columns * width, top + sum(heights)), "#202020")
    draw = ImageDraw.Draw(page)

    def write(text: str, left: int, upper: int, room: int, color: str) -> None:
        text = _drawable(text)[:200]
        while font.getlength(text) > room:  # Names differ at both ends more often than in the middle.
            text = f"{text[: len(text) // 2 - 2]}...{text[len(text) // 2 + 2 :]}"
        draw.text((left, upper), text, color, font)

    for position, (code, name, color) in enumerate(legend):
        left, upper = _MARGIN + position % across * width // 2, _MARGIN + position // across * _LINE
        draw.rectangle((left, upper + 1, left + 14, upper + 15), color)
        write(f"{code} {name}", left + 20, upper, width // 2 - 28, "white")
    for position, tile in enumerate(tiles):
        row = position // columns
        left, upper, height = position % columns * width, top + sum(heights[:row]), heights[row]
        page.paste(tile.picture, (left + _MARGIN, upper + _MARGIN + _LINE))
        if tile.reason:
            draw.rectangle((left + 2, upper + 2, left + width - 3, upper + height - 3), outline=_ALARM, width=3)
        label = f"CHECK: {tile.name}" if tile.reason else tile.name
        write(label, left + _MARGIN, upper + _MARGIN, room, _ALARM if tile.reason else "white")
        below = upper + _MARGIN + _LINE + tile.picture.height + _MARGIN // 2
        for number, line in enumerate(reasons[position]):
            write(line, left + _MARGIN, below + number * _REASON_LINE, room, "white")
    return page


def _drawable(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())
