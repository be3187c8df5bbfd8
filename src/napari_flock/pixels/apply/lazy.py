"""Results that are computed only where they are looked at, for images larger than memory."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from napari_flock.io.image.pyramids import pyramid, shrunk_to
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.blocks import Block, block_in_cell, block_shape

_COARSEST_EDGE = 512  # The side of the windows in which images are read: the coarsest level is one of them.


def lazily(
    function: Callable[[Block], np.ndarray], record: ImageRecord, halo: int, dtype: type, leading: tuple[int, ...] = ()
) -> Any:
    """Return the dask array of ``function`` of each block; each result has the ``leading`` axes first."""
    import dask.array as da

    chunks = da.core.normalize_chunks((*leading, *block_shape(record, halo)), (*leading, *record.shape))
    meta: np.ndarray = np.empty((0,) * len(chunks), dtype)
    return da.map_blocks(
        _Chunk(function, record, halo), name=f"flock-{uuid.uuid4().hex}", chunks=chunks, dtype=dtype, meta=meta
    )


class _Chunk:
    """Not a dataclass, in which dask would find a dask image and make every chunk depend on all of it."""

    def __init__(self, function: Callable[[Block], np.ndarray], record: ImageRecord, halo: int) -> None:
        self.function, self.record, self.halo = function, record, halo

    def __call__(self, block_id: tuple[int, ...] = ()) -> np.ndarray:
        cell = block_id[-len(self.record.shape) :]
        return self.function(block_in_cell(self.record, cell, block_shape(self.record, self.halo), self.halo))

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex  # Else dask would hash the whole image.


def coarser_records(record: ImageRecord) -> list[ImageRecord]:
    """Return the image at ever lower resolution: the source's own levels, or else every 2nd, 4th... pixel."""
    levels = record.levels or pyramid([record.data], record.axes, _COARSEST_EDGE)[1:]
    coarser = [replace(record, data=level, levels=()) for level in levels]
    if record.valid is None:
        return coarser
    if record.levels:
        return [replace(level, valid=shrunk_to(record.valid, level.shape)) for level in coarser]
    masks = pyramid([record.valid], record.pixel_axes, _COARSEST_EDGE)[1:]
    return [replace(level, valid=mask) for level, mask in zip(coarser, masks, strict=True)]
