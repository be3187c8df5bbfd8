"""Pictures of classes over their image, and the pages on which a whole batch is checked by eye."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from napari_flock.io.atomic import replacing
from napari_flock.io.channels import true_colour
from napari_flock.io.reading import EAGER_BYTES
from napari_flock.io.record import ImageRecord, load

TILE_SIZE = 192
TILES_ON_A_PAGE = 60

_COLUMNS = 5
_MARGIN, _LINE = 8, 22
_ALARM = "#ff5050"


def overlay(record: ImageRecord, labels: Any, colors: Sequence[str], *, size: int = 512) -> Image.Image:
    """Return the image beside its classes, each at most ``size`` pixels a side and in true proportion.

    A volume is shown at the middle of its classified slices, and a time series at its first frame. A large
    raster without overviews would have to be decoded again, so its classes are shown alone.
    """
    axes = record.pixel_axes
    extent = dict(zip(axes, record.shape, strict=True))
    step = math.ceil(max(extent["Y"], extent["X"]) / (2 * size))
    index = {"T": slice(0, 1), "Z": slice(None), "Y": slice(None, None, step), "X": slice(None, None, step)}
    if "Z" in axes:
        depths = np.arange(extent["Z"])
        if isinstance(labels, np.ndarray):
            others = tuple(position for position, axis in enumerate(axes) if axis != "Z")
            filled = labels[tuple(index[axis] for axis in axes)].any(axis=others)
            depths = depths[filled] if filled.any() else depths
        middle = int(depths[len(depths) // 2])
        index["Z"] = slice(middle, middle + 1)

    spacing = dict(zip(axes.replace("T", ""), record.geometry.spacing or (1, 1, 1), strict=False))
    width, height = extent["X"] * spacing["X"], extent["Y"] * spacing["Y"]
    shown = [max(1, round(side * size / max(width, height))) for side in (width, height)]
    classes = _plane(load(labels[tuple(index[axis] for axis in axes)])[None], axes)[0]
    palette = np.array([(0, 0, 0), *map(ImageColor.getrgb, colors)], np.uint8)
    painted = Image.fromarray(palette.take(classes, axis=0, mode="clip")).resize(shown, Image.Resampling.NEAREST)
    image = _picture(record, index)
    if image is None:
        return painted
    image = image.resize(shown, Image.Resampling.BILINEAR)
    both = Image.new("RGB", (2 * shown[0], shown[1]))
    both.paste(image)
    both.paste(Image.blend(image.convert("L").convert("RGB"), painted, 0.7), (shown[0], 0))
    return both


def save_thumbnail(path: Path, record: ImageRecord, labels: Any, colors: Sequence[str]) -> None:
    """Keep an image's overlay for its tile, so that a page can be made again without reading the image."""
    with replacing(path) as temporary:
        overlay(record, labels, colors, size=TILE_SIZE).save(temporary, compress_level=1)


def _plane(block: np.ndarray, axes: str) -> np.ndarray:
    """Return (channel, Y, X) of a block that has one entry along every other axis."""
    block = np.moveaxis(block, (1 + axes.index("Y"), 1 + axes.index("X")), (-2, -1))
    return block.reshape(len(block), *block.shape[-2:])


def _picture(record: ImageRecord, index: dict[str, slice]) -> Image.Image | None:
    rows, columns = record.axes.index("Y"), record.axes.index("X")
    source, step = record, index["Y"].step
    if not isinstance(record.data, np.ndarray):
        for level in record.levels:
            factor = round(record.data.shape[rows] / level.shape[rows])
            if factor <= index["Y"].step and "Z" not in record.axes:
                source = ImageRecord(level, record.axes, nodata=record.nodata)
                step = index["Y"].step // factor
        if source.data.shape[rows] * source.data.shape[columns] * record.n_channels > EAGER_BYTES:
            return None
    index = index | dict.fromkeys("YX", slice(None, None, step))
    values, valid = source.read(tuple(index[axis] for axis in record.pixel_axes))
    count = record.n_channels
    picks = [0, 0, 0] if count < 3 else [0, 1, 2] if count == 3 else [count * 3 // 4, count // 2, count // 4]
    picks = true_colour(record.channel_names, record.bands) or picks
    planes = _plane(values[picks], record.pixel_axes).astype(np.float64)
    counts = np.ones(planes.shape[1:], bool) if valid is None else _plane(valid[None], record.pixel_axes)[0]
    if not counts.any():
        return Image.new("RGB", list(counts.shape[::-1]))
    low, high = np.percentile(planes[:, counts], (1, 99), axis=1)[..., None, None]
    if record.kind == "mri":  # With the darkest tissue stretched to black it would look like a hole.
        low = np.minimum(low, 0)
    scaled = np.nan_to_num((planes - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    return Image.fromarray(np.moveaxis(scaled * 255, 0, -1).astype(np.uint8))


@dataclass(frozen=True)
class Tile:
    """One image's place on a page."""

    name: str
    picture: Image.Image
    poor_fit: bool


def overlay_page(tiles: Sequence[Tile], legend: Sequence[tuple[str, str]]) -> Image.Image:
    """Lay out tiles under a legend of (name, colour). A poor fit has a red frame and says so."""
    font = ImageFont.load_default(14)
    width = 2 * TILE_SIZE + 2 * _MARGIN
    height = max(tile.picture.height for tile in tiles) + _LINE + 2 * _MARGIN
    columns = min(_COLUMNS, len(tiles))
    across = 2 * columns
    top = _MARGIN + _LINE * math.ceil(len(legend) / across)
    page = Image.new("RGB", (columns * width, top + height * math.ceil(len(tiles) / columns)), "#202020")
    draw = ImageDraw.Draw(page)

    def write(text: str, left: int, upper: int, room: int, color: str) -> None:
        text = " ".join(text.encode(errors="replace").decode().split())[:200]
        while font.getlength(text) > room:  # Names differ at both ends more often than in the middle.
            text = f"{text[: len(text) // 2 - 2]}...{text[len(text) // 2 + 2 :]}"
        draw.text((left, upper), text, color, font)

    for position, (name, color) in enumerate(legend):
        left, upper = _MARGIN + position % across * width // 2, _MARGIN + position // across * _LINE
        draw.rectangle((left, upper + 1, left + 14, upper + 15), color)
        write(f"{position + 1} {name}", left + 20, upper, width // 2 - 28, "white")
    for position, tile in enumerate(tiles):
        left, upper = position % columns * width, top + position // columns * height
        page.paste(tile.picture, (left + _MARGIN, upper + _MARGIN + _LINE))
        if tile.poor_fit:
            draw.rectangle((left + 2, upper + 2, left + width - 3, upper + height - 3), outline=_ALARM, width=3)
        label = f"POOR FIT: {tile.name}" if tile.poor_fit else tile.name
        write(label, left + _MARGIN, upper + _MARGIN, 2 * TILE_SIZE, _ALARM if tile.poor_fit else "white")
    return page
