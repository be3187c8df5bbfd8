"""All the features of one image, block by block, kept between strokes as far as memory allows."""

import math
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from napari_flock.compilation import kernel
from napari_flock.execution import one_blas_thread
from napari_flock.pixels.describe import filters, tokens
from napari_flock.pixels.describe.filters import FilterBank
from napari_flock.pixels.describe.scales import as_volume
from napari_flock.pixels.describe.tokens import TokenMap, TokenSpace
from napari_flock.pixels.prepare.block_values import BlockValues
from napari_flock.pixels.prepare.blocks import Block, within
from napari_flock.pixels.prepare.reader import BlockReader
from napari_flock.pixels.prepare.space import FeatureSpace

KINDS = filters.KINDS | tokens.KINDS
MARGIN = 5
"""Features are kept this far around a block's core: three steps of smoothing, and two of the grid of scores."""
STEPS_PER_UNIT = 1024  # Features are int16, and so reach 32 standard deviations.
_MOST_BYTES_WHOLE = 600 * 2**20  # All of five megapixels, or of a head.
_MOST_BYTES_OF_PART = 300 * 2**20  # Of a larger image, what is in view. A Sentinel-2 tile then stays within 2 GB.


@dataclass(frozen=True, eq=False)
class Description:
    """The features of a taught model: filters, and then any tokens."""

    filters: FilterBank
    tokens: TokenSpace | None

    @cached_property
    def columns(self) -> list[tuple[str, float]]:
        """The kind of each feature, and its share of that kind's variance."""
        return self.filters.columns + (self.tokens.columns if self.tokens else [])

    @cached_property
    def views(self) -> np.ndarray:
        """The name of each feature's view."""
        return np.array([KINDS[kind][0] for kind, _ in self.columns])


@dataclass(frozen=True, eq=False)
class DescribedBlock:
    """The int16 ``features`` (D, ...) of the pixels ``near.padded``, and which of those are ``valid``."""

    near: Block
    features: np.ndarray
    valid: np.ndarray


class DescribedImage:
    """Describes the blocks of an image, or of its coarser ``level``. Without a ``token_map`` there are only filters."""

    def __init__(
        self,
        description: Description,
        space: FeatureSpace,
        reader: BlockReader,
        lags: tuple[int, ...],
        token_map: TokenMap | None,
    ) -> None:
        self.description, self.reader, self.token_map = description, reader, token_map
        self._space, self._lags = space, lags
        self._kept: OrderedDict[tuple[int, ...], DescribedBlock] | None = None

    def keeping(self) -> "DescribedImage":
        """Keep the latest blocks from now on, so that they are not computed again; return this same image."""
        self._kept = OrderedDict() if self._kept is None else self._kept
        return self

    @property
    def halo(self) -> int:
        """The margin that a block needs."""
        return self.reader.halo + self.description.filters.halo(self._lags) + MARGIN

    @property
    def n_features(self) -> int:
        """The number of features that a block gets."""
        return len((self.description if self.token_map else self.description.filters).columns)

    def of(self, block: Block) -> DescribedBlock:
        """Return the features in and just around the core of a block."""
        key = tuple(end for part in block.core for end in (part.start, part.stop))
        if self._kept is None:
            return self._described(self.reader.read(block))
        found = self._kept.get(key) or self._described(self.reader.read(block))
        fits = 2 * self.n_features * math.prod(block.record.shape) <= _MOST_BYTES_WHOLE
        with _KEEPING:
            self._kept[key] = found
            self._kept.move_to_end(key)
            while not fits and sum(each.features.nbytes for each in self._kept.values()) > _MOST_BYTES_OF_PART:
                self._kept.popitem(last=False)
        return found

    def _described(self, values: BlockValues) -> DescribedBlock:
        block = values.block
        near = near_core(block)
        inner = within(near.padded, block.padded)
        valid = np.ones(values.shape, bool) if values.valid is None else values.valid
        features = np.empty((self.n_features, *valid[inner].shape), np.int16)
        if not valid[inner].any():
            return DescribedBlock(near, features[:0], valid[inner])
        long = list(self.reader.grid)
        in_space, counts = (
            as_volume(each, long) for each in (self._space.of_block(values).reshape(-1, *valid.shape), valid[None])
        )
        top, upper, left = [0] * (3 - len(long)) + [inner[at].start for at in long]
        out, done = as_volume(features, long), 0
        for planes in self.description.filters.planes(in_space, counts[0], self._lags):
            _store(planes, top, upper, left, out[done : done + len(planes)])
            done += len(planes)
        with one_blas_thread:
            for planes in self.token_map.planes(near.padded) if self.token_map else ():
                _store(planes[:, None], 0, 0, 0, out[done : done + len(planes)])
                done += len(planes)
        return DescribedBlock(near, features, valid[inner])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}


_KEEPING = threading.Lock()


def near_core(block: Block) -> Block:
    """Return the place of a block with `MARGIN` in place of its own margin."""
    padded = (
        slice(max(core.start - MARGIN, wide.start), min(core.stop + MARGIN, wide.stop))
        for core, wide in zip(block.core, block.padded, strict=True)
    )
    return Block(block.record, block.core, tuple(padded))


@kernel
def _store(planes: np.ndarray, top: int, upper: int, left: int, out: np.ndarray) -> None:
    for c in range(len(out)):
        for z in range(out.shape[1]):
            for y in range(out.shape[2]):
                source, target = planes[c, top + z, upper + y, left:], out[c, z, y]
                for x in range(len(target)):
                    steps = np.floor(source[x] * np.float32(STEPS_PER_UNIT) + np.float32(0.5))
                    target[x] = np.int32(min(max(steps, np.float32(-32767)), np.float32(32767)))
