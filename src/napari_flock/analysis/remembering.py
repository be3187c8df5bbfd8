"""Labels that are computed where they are read, kept compressed so that each block is computed once.

Blocks of objects overlap, and the panel measures one map in several ways. Classifying takes longer than measuring.
"""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.io.image.lazy import BLOCK, Chunked, Window, load

_MOST_BYTES = 2**29  # Labels shrink tenfold or more, so this holds billions. Any further are computed each time.


def remembered(labels: Any, axes: str) -> Any:
    """Return a dask array as one that keeps what has been read of it, and any other array as it is."""
    if not hasattr(labels, "dask"):
        return labels
    sizes = zip(labels.chunksize, axes, strict=True)
    chunks = [size * math.ceil(BLOCK / 2 / size) if axis in "YX" else size for size, axis in sizes]
    return Chunked(_Packed(labels), labels.shape, labels.dtype, chunks, axes)


class _Packed:
    """A `Decoder` of a dask array."""

    path = Path("the labels")

    def __init__(self, labels: Any) -> None:
        self._labels, self._chunks, self._n_bytes = labels, dict[tuple[int, ...], bytes](), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self._labels,)  # Each machine of a cluster keeps its own.

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        if whole:
            return np.asarray(self._labels)
        if (packed := self._chunks.get(key := tuple(part.start for part in window))) is not None:
            shape = [part.stop - part.start for part in window]
            return np.frombuffer(zlib.decompress(packed), self._labels.dtype).reshape(shape)
        chunk = np.ascontiguousarray(load(self._labels[window]))
        if self._n_bytes < _MOST_BYTES:
            packed = self._chunks[key] = zlib.compress(chunk.data, 1)
            self._n_bytes += len(packed)
        return chunk
