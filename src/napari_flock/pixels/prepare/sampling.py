"""An even sample of an image's pixels, each with its neighbours. It depends on the image alone, not on a seed."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.chunks import reading_ahead
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.blocks import Block, block_at, blocks_of, spatial_axes, window_size
from napari_flock.pixels.prepare.picking import columns, patches_at
from napari_flock.pixels.prepare.surround import Surround

_Result = TypeVar("_Result")

SAMPLE_SIZE = 16_384  # A class of 0.1% has 16 pixels in it, and the search takes the same time for any image.
_MOST_PIXELS_READ = 2**25  # 32 tiles of a file: spread over a scene, at a small part of the cost of reading it.
_MOST_VALUES_KEPT = 2**20  # 40 MB, with their neighbours.
_LEAST_KEPT = 128  # Some tens of pixels for each of a few classes, however many images there are.
_FILE_TILE = 1024  # A multiple of the usual tiles of 256, 512 and 1024 pixels.
_FEW_LEVELS = 24  # More levels than the default has classes cannot each be one.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples never fall into step with the rows of tiles.


class NoPixelsError(InputError):
    """None of an image's pixels counts."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Pixels in random order.

    Attributes
    ----------
    patches : ndarray of shape (1 + 2 * n_axes, n_channels, n)
        Real values of each pixel, then of its two neighbours along each spatial axis. The pixel
        stands in for a neighbour that does not count.
    positions : ndarray of shape (n_axes, n)
        Where each lies, from -1 to 1.
    blank : ndarray of bool of shape (1 + 2 * n_axes, n)
        True where the stored value is zero in every channel.
    valid_share : float
        The share of the image's pixels that count.
    rounding : ndarray of shape (n_channels,)
        The step to which each channel was rounded; 0 where its few levels are the classes themselves.
    """

    patches: np.ndarray
    positions: np.ndarray
    blank: np.ndarray
    valid_share: float = 1.0
    rounding: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def __len__(self) -> int:
        return self.patches.shape[2]

    @property
    def values(self) -> np.ndarray:
        """The pixels themselves, of shape (n_channels, n)."""
        return self.patches[0]

    def take(self, which: np.ndarray | slice) -> "Sample":
        """Return some of the pixels."""
        patches, positions, blank = (columns(part, which) for part in (self.patches, self.positions, self.blank))
        return replace(self, patches=patches, positions=positions, blank=blank)

    def times(self, gains: np.ndarray) -> "Sample":
        """Return the sample with its values multiplied by ``gains``, of shape (n_channels, n) or (n_channels, 1)."""
        return replace(self, patches=self.patches * gains, rounding=self.rounding * gains.mean(axis=1))

    def scaled(self, gain: np.ndarray, offset: np.ndarray) -> "Sample":
        """Return the sample with each channel's values times its ``gain``, plus its ``offset``."""
        if (gain == 1).all() and not offset.any():
            return self
        return replace(self, patches=self.patches * gain[:, None] + offset[:, None], rounding=self.rounding * gain)

    def remembered(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        """Return what ``work`` finds out about this sample. It runs once for each ``key``."""
        known = self.__dict__.setdefault("_known", {})
        return known[key] if key in known else known.setdefault(key, work())

    @cached_property
    def is_spatial(self) -> bool:
        """Whether neighbours are more alike than pixels far apart, by a sign test at four standard errors."""
        if len(self.patches) == 1:
            return False
        patches = self.patches[:, :: max(1, self.patches.shape[1] // 8)]
        neighbours, turns = np.empty(patches.shape[1:]), len(patches) - 1
        for turn in range(turns):
            neighbours[:, turn::turns] = patches[1 + turn, :, turn::turns]
        near, far = (np.abs(other - patches[0]).sum(axis=0) for other in (neighbours, np.roll(patches[0], 1, axis=1)))
        votes = np.sign(far - near)[(near > 0) | (self.values == self.patches[1:]).all(axis=(0, 1))]
        return bool(votes.sum() > 4 * np.sqrt(np.count_nonzero(votes)))

    @cached_property
    def denoised(self) -> np.ndarray:
        """The median of each pixel and its neighbours, if they are related at all. It has no hot pixels."""
        return self.median(self.patches)

    def median(self, patches: np.ndarray) -> np.ndarray:
        """Return `denoised` for any transform of the patches."""
        rows = list(patches if self.is_spatial else patches[:1])
        for done in range(len(rows) // 2 + 1):  # Half a bubble sort: several times as fast as np.median.
            for at in range(len(rows) - 1 - done):
                rows[at : at + 2] = np.minimum(rows[at], rows[at + 1]), np.maximum(rows[at], rows[at + 1])
        return rows[len(rows) // 2]


def draw_sample(record: ImageRecord, job: Job, surround: Surround | None = None, most: int | None = None) -> Sample:
    """Return the stored values of about `SAMPLE_SIZE` of the pixels that count, or of all if there are fewer.

    Of a very large image only some blocks are read, evenly spread; all are if those hold too little. With ``most``,
    only so many of those pixels are kept.
    """
    every = blocks_of(record)
    blocks: Sequence[Block]
    if math.prod(record.shape) > _MOST_PIXELS_READ:
        # Whole tiles of a file, with no margin to reach into the next, so that few are decoded.
        tiles = blocks_of(record, least_edge=_FILE_TILE if len(spatial_axes(record)) == 2 else 0)
        wanted = max(1, len(tiles) * _MOST_PIXELS_READ // math.prod(record.shape))
        starts = np.arange(wanted) + np.arange(wanted) * _GOLDEN % 1
        blocks = [tiles[int(start * len(tiles) / wanted)] for start in starts]
    else:
        blocks = [block_at(record, block.core, 1 + (surround.halo if surround else 0)) for block in every]

    def gather(blocks: Sequence[Block], n_valid: int, job: Job) -> list[tuple[Sample, int]]:
        take = partial(_sample_block, record.shape, spatial_axes(record), SAMPLE_SIZE / n_valid, surround)
        return list(job.map(take, blocks, "Sampling"))

    n_read = sum(window_size(block.core) for block in blocks)
    parts = gather(blocks, n_read, job.part(0, 0.5))
    if n_read < math.prod(record.shape) and sum(count for _, count in parts) < SAMPLE_SIZE:
        blocks, n_read = every, math.prod(record.shape)
        parts = gather(blocks, n_read, job.part(0.5, 0.75))
    n_valid = sum(count for _, count in parts)
    if not n_valid:
        raise NoPixelsError("No pixel is left to classify: all are masked, missing, NaN, infinite or zero background.")
    if sum(len(part) for part, _ in parts) < min(n_valid, 0.7 * SAMPLE_SIZE):
        holding = [block for block, (_, count) in zip(blocks, parts, strict=True) if count]
        parts = gather(holding, n_valid, job.part(0.75, 1))
    sample = pooled([part for part, _ in parts], most)  # In the stored type, which is less to move.
    return replace(sample, patches=sample.patches.astype(np.float64), valid_share=n_valid / n_read)


def in_real_units(sample: Sample, record: ImageRecord) -> Sample:
    """Return a sample of stored values as real ones, with the step to which they were rounded."""
    sample = sample.scaled(*real_units(record))
    return replace(sample, rounding=_rounding(sample.take(slice(2048))))


def _rounding(sample: Sample) -> np.ndarray:
    gaps = np.diff(np.sort(sample.values, axis=1), axis=1)
    steps = gaps.min(axis=1, where=gaps > 0, initial=np.inf)
    levels = np.count_nonzero(gaps, axis=1) if sample.is_spatial else len(np.unique(sample.values.T, axis=0))
    rounded = ((sample.denoised != sample.values).mean(axis=1) > 0.1) | (levels >= _FEW_LEVELS)
    return np.where(rounded & np.isfinite(steps), steps, 0)


def pooled(samples: list[Sample], most: int | None = None) -> Sample:
    """Return several samples as one, shuffled, or the first ``most`` pixels of that."""
    order = _shuffled(sum(map(len, samples)))[:most]
    patches, positions, blank = (
        np.concatenate([getattr(sample, name) for sample in samples], axis=-1).take(order, axis=-1)
        for name in ("patches", "positions", "blank")
    )
    return Sample(patches, positions, blank, rounding=np.max([sample.rounding for sample in samples], axis=0))


@lru_cache(maxsize=8)
def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def kept_of_each(n_images: int, n_channels: int) -> int:
    """Return how many sampled pixels to keep of each of many images: enough to match it on, in bounded memory."""
    return max(_LEAST_KEPT, SAMPLE_SIZE // n_images + 1, _MOST_VALUES_KEPT // (n_images * n_channels))


def real_units(record: ImageRecord) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's scale and offset from stored to real values."""
    ones = np.ones(record.n_channels)
    return np.array(record.value_scale or ones, float), np.array(record.value_offset or 0 * ones, float)


def _sample_block(
    shape: tuple[int, ...], axes: list[int], rate: float, surround: Surround | None, block: Block
) -> tuple[Sample, int]:
    with reading_ahead():
        values, valid = block.read(surround)
    inner = block.inner
    inside = None if valid is None else np.flatnonzero(valid[inner])
    count = window_size(inner) if inside is None else len(inside)
    # One pixel from each of equal runs: even cover that no pattern in the image can beat against.
    rng = np.random.default_rng([part.start for part in block.core])
    size = min(count, int(count * rate + rng.random()))
    edges = np.arange(size + 1) * count // max(size, 1)
    chosen = rng.integers(edges[:-1], edges[1:])
    where = np.array(np.unravel_index(chosen if inside is None else inside[chosen], [p.stop - p.start for p in inner]))
    where += np.array([part.start for part in inner])[:, None]

    moves = np.zeros((1 + 2 * len(axes), size), bool)
    for at, axis in enumerate(axes):
        moves[1 + 2 * at], moves[2 + 2 * at] = where[axis] > 0, where[axis] < values.shape[1 + axis] - 1
    if valid is not None:
        moves &= patches_at(valid[None], where, axes, moves)[:, 0]
    patches = patches_at(values, where, axes, moves)
    positions = [unit_position(where[axis] + block.padded[axis].start, shape[axis]) for axis in axes]
    return Sample(patches, np.reshape(positions, (len(axes), size)), np.logical_not(patches.any(axis=1))), count


def unit_position(index: np.ndarray, size: int) -> np.ndarray:
    """Return the position of pixels along an axis of ``size`` pixels, from -1 to 1."""
    return (2 * index + 1) / size - 1
