"""Finding objects block by block, and making one of those that several blocks share.

A block is split with a margin around it. Two blocks both see the pixels on either side of their border, and join the
objects that lie on the same ones. The cut follows the shape alone, so the result does not depend on chunks or threads.
"""

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.analysis.class_map import MOST_BYTES_HELD, ClassMap, windows
from napari_flock.analysis.objects.splitting import pieces, split
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.lazy import Chunked
from napari_flock.io.image.record import ImageRecord, Window, load

MOST_OBJECTS = 20_000_000

# By the number of spatial axes: a block's edge, and its widest margin. With that, a block takes under 1 GB.
_EDGES, _WIDEST_MARGINS = {1: 2**20, 2: 1024, 3: 160}, {1: 512, 2: 512, 3: 64}
_FIRST_MARGIN = 32
_MARGIN_IN_DEPTHS = 4  # An object of twice the length that it is wide lies within this of any of its pixels.
_MOST_VALUES = 2**27  # Of a block of an image with many channels, beyond which shape alone splits.


@dataclass(frozen=True, eq=False)
class FoundBlock:
    """The objects of one block, under numbers of its own.

    Attributes
    ----------
    packed : ndarray or bytes
        Its pixels' numbers, compressed if the image is large.
    pixels, at_border : ndarray
        For each number: its pixels in the block, and whether one lies on the image's border.
    """

    window: Window
    packed: Any
    pixels: np.ndarray
    at_border: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        """Its pixels' numbers."""
        if not isinstance(self.packed, bytes):
            return np.asarray(self.packed)
        shape = [part.stop - part.start for part in self.window]
        return np.frombuffer(zlib.decompress(self.packed), np.int32).reshape(shape)


def block_edges(record: ImageRecord) -> list[int]:
    """Return a block's length along each axis. An axis that is little longer than that is not cut."""
    edge = _EDGES[min(max(len(_spatial(record)), 1), 3)]
    sizes = zip(record.shape, record.pixel_axes, strict=True)
    return [1 if axis == "T" else size if size < 1.5 * edge else edge for size, axis in sizes]


def _spatial(record: ImageRecord) -> list[int]:
    return [at for at, axis in enumerate(record.pixel_axes) if axis != "T" and record.shape[at] > 1]


@dataclass(frozen=True, eq=False)
class _Finder:
    """What a thread, or another machine, needs to find the objects of any block."""

    record: ImageRecord
    image: ImageRecord | None
    codes: Sequence[int]
    splits: bool

    def __call__(self, window: Window) -> tuple[FoundBlock, dict[tuple[int, ...], np.ndarray]]:
        """Return a block's objects, and their numbers on each border with another block, by that border's place."""
        record, spatial = self.record, _spatial(self.record)
        numbers, inner = self._numbers(window)
        own, borders = numbers[inner], {}
        pixels = np.bincount(own[own > 0], minlength=int(numbers.max()) + 1)
        at_border = np.zeros(len(pixels), bool)
        around = [slice(max(part.start - 1, 0), part.stop + 1) for part in inner]
        for axis, side in itertools.product(spatial, ("start", "stop")):
            place, at = getattr(window[axis], side), getattr(inner[axis], side)
            if place in (0, record.shape[axis]):
                at_border[own.swapaxes(0, axis)[-(side == "stop")]] = True
            else:
                key = (axis, *(place if other == axis else part.start for other, part in enumerate(window)))
                borders[key] = numbers[(*around[:axis], slice(at - 1, at + 1), *around[axis + 1 :])].flatten()
        is_large = 4 * math.prod(record.shape) > MOST_BYTES_HELD
        packed = zlib.compress(own.tobytes(), 1) if is_large else np.ascontiguousarray(own)
        return FoundBlock(window, packed, pixels, at_border), borders

    def _numbers(self, window: Window) -> tuple[np.ndarray, Window]:
        """Return the numbers of a block with as wide a margin as its objects need, and the block within that."""
        record, spatial = self.record, _spatial(self.record)
        spacing = dict(zip(record.axes.replace("T", ""), record.geometry.spacing or (), strict=False))
        sizes = [spacing.get(record.axes[axis], 1.0) for axis in spatial]
        steps = {axis: size / min(sizes) for axis, size in zip(spatial, sizes, strict=True)}
        margin, widest, earlier = _FIRST_MARGIN if self.splits else 1, _WIDEST_MARGINS.get(len(spatial), 0), None
        while True:
            reach = [math.ceil(margin / steps[axis]) if axis in steps else 0 for axis in range(len(window))]
            padded = tuple(
                slice(max(part.start - far, 0), min(part.stop + far, size))
                for part, far, size in zip(window, reach, record.shape, strict=True)
            )
            if padded == earlier:
                break
            numbers, depth = self._split(padded, list(steps.values()))
            if _MARGIN_IN_DEPTHS * depth > margin:
                margin = min(math.ceil(1.5 * _MARGIN_IN_DEPTHS * depth), widest)
            earlier = padded
        pairs = zip(window, padded, strict=True)
        return numbers, tuple(slice(part.start - outer.start, part.stop - outer.start) for part, outer in pairs)

    def _split(self, window: Window, steps: list[float]) -> tuple[np.ndarray, float]:
        labels = load(self.record.data[window])
        mask = labels == self.codes[0] if len(self.codes) == 1 else np.isin(labels, self.codes)
        shape = [mask.shape[axis] for axis in _spatial(self.record)] or [1]
        if not mask.any() or mask.all():
            return mask.astype(np.int32), 0.0
        if not self.splits:
            return pieces(mask.reshape(shape)).reshape(mask.shape), 0.0
        values = None
        if self.image is not None and self.image.n_channels * mask.size <= _MOST_VALUES:
            values, valid = self.image.read(window)
            values = (values if valid is None else np.where(valid, values, np.float32("nan"))).reshape(-1, *shape)
        numbers, depth = split(np.ascontiguousarray(mask.reshape(shape)), values, steps)
        return numbers.reshape(mask.shape), depth


def found_in_blocks(
    classes: ClassMap, codes: Sequence[int], splits: bool, job: Job
) -> tuple[list[FoundBlock], np.ndarray]:
    """Return the blocks, and the whole object of each of their numbers, block after block."""
    record, parts = classes.record, list[FoundBlock]()
    finder, blocks = _Finder(record, classes.image, codes, splits), windows(record, block_edges(record))
    waiting: dict[tuple[int, ...], tuple[int, np.ndarray]] = {}
    links, count, total = [np.empty((2, 0), int)], 0, 0
    job.check()
    for part, borders in job.map(finder, blocks, "Finding objects") if len(blocks) > 1 else [finder(blocks[0])]:
        for key, numbers in borders.items():
            if key in waiting:
                first, theirs = waiting.pop(key)
                links.append(_same_objects(theirs, numbers) + np.array([[first], [count]]))
            else:
                waiting[key] = count, numbers
        parts.append(part)
        count, total = count + len(part.pixels), total + int(np.count_nonzero(part.pixels))
        if total > MOST_OBJECTS:
            raise InputError(f"There are more than {MOST_OBJECTS:,} objects. Smooth the classes, or take a part.")
    job.report(1.0, "Finding objects")
    return parts, _wholes(np.hstack(links), count)


def _same_objects(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (2, n) pairs of numbers that two blocks give to most of the same pixels."""
    first, second, width = first[first > 0], second[first > 0], int(second.max()) + 1
    keys, shared = np.unique(first.astype(np.int64) * width + second, return_counts=True)
    pairs = np.array(np.divmod(keys, width))
    smaller = np.minimum(np.bincount(first)[pairs[0]], np.bincount(second)[pairs[1]])
    return np.asarray(pairs[:, 2 * shared > smaller])


def _wholes(links: np.ndarray, count: int) -> np.ndarray:
    if not links.size:
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def assembled(record: ImageRecord, parts: list[FoundBlock], final: np.ndarray) -> Any:
    """Return the image in which each block's numbers are replaced by those in ``final``; lazy if it is large."""
    lookups = np.split(final.astype(np.uint32), np.cumsum([len(part.pixels) for part in parts[:-1]]))
    blocks = _Blocks(record.path or Path("the objects"), block_edges(record), parts, lookups, record.shape)
    if isinstance(parts[0].packed, bytes):
        return Chunked(blocks, record.shape, np.uint32, blocks.edges, record.axes)
    return blocks.decode(tuple(slice(0, size) for size in record.shape), whole=True)


@dataclass(eq=False)
class _Blocks:
    """A `Decoder` of the blocks, for a window that is one of them or all."""

    path: Path
    edges: list[int]
    parts: list[FoundBlock]
    lookups: list[np.ndarray]
    shape: tuple[int, ...]

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        if not whole or len(self.parts) == 1:
            grid = [math.ceil(size / edge) for size, edge in zip(self.shape, self.edges, strict=True)]
            at = np.ravel_multi_index([part.start // edge for part, edge in zip(window, self.edges, strict=True)], grid)
            return np.asarray(self.lookups[at].take(self.parts[at].numbers))
        labels = np.empty(self.shape, np.uint32)
        for part, lookup in zip(self.parts, self.lookups, strict=True):
            labels[part.window] = lookup.take(part.numbers)
        return labels
