"""Arrays that read only the window asked for. All are thread-safe, and pickle without their pixels."""

import bisect
import itertools
import math
import operator
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import core_count
from napari_flock.io.image.chunks import ChunkCache

Window = tuple[slice, ...]
"""A slice for each axis of an image but its channels."""

BLOCK = 512  # The usual tile of a cloud-optimized GeoTIFF.
"""The side of the windows in which images are usually read."""

_MOST_CACHED_BYTES = 512 << 20  # Bounds the rows that are kept of a very wide image, or one of many bands.


def load(array: Any) -> np.ndarray:
    """Return a slice of any kind of array as a NumPy array, computed on the calling thread."""
    return np.asanyarray(array.compute(scheduler="synchronous") if hasattr(array, "compute") else array)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a format library raises on a bad file into one message that names the file."""
    try:
        yield
    except FlockError:
        raise
    except EOFError as error:
        raise truncated(path, "its compressed data end early") from error
    except MemoryError as error:
        raise InputError(f"Cannot read {path}: it does not fit in memory.") from error
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        detail = " ".join(str(cause).split()).rstrip(".") or type(cause).__name__
        raise InputError(f"Cannot read {path}: it is truncated, damaged or of another format ({detail}).") from error


def require_size(path: Path, needed: int) -> None:
    """Refuse a file that is shorter than its header says. Some readers would fill the gap with zeros."""
    if (size := path.stat().st_size) < needed:
        raise truncated(path, f"it has {size:,} bytes and needs at least {needed:,}")


def truncated(path: Path, evidence: str) -> InputError:
    """Return the error for a file that ends early."""
    return InputError(f"Cannot read {path}: it is truncated ({evidence}). Copy or download it again.")


class LazyArray:
    """A read-only array that takes integers, slices and an ellipsis as NumPy does."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape = tuple(map(int, shape))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``. Each slice is within bounds, not empty, and has a positive step."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> np.ndarray:
        keys = list(key) if isinstance(key, tuple) else [key]
        gap = next((position for position, part in enumerate(keys) if part is Ellipsis), len(keys))
        named = keys[:gap] + keys[gap + 1 :]
        keys = named[:gap] + [slice(None)] * (self.ndim - len(named)) + named[gap:]
        ranges: list[range] = []
        finish: list[int | slice] = []
        for part, size in zip(keys, self.shape, strict=True):
            if isinstance(part, slice):
                direction = -1 if (part.step or 1) < 0 else 1
                ranges.append(range(size)[part][::direction])
                finish.append(slice(None, None, direction))
            else:
                index = range(size)[operator.index(part)]
                ranges.append(range(index, index + 1))
                finish.append(0)
        out = np.empty([len(indices) for indices in ranges], self.dtype)
        if out.size:
            self.fill(tuple(map(_as_slice, ranges)), out)
        return out[tuple(finish)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy array of shape {self.shape}, {self.dtype}>"


def _as_slice(indices: range) -> slice:
    return slice(indices[0], indices[-1] + 1, indices.step)


def _fill(array: Any, window: Window, out: np.ndarray) -> None:
    if isinstance(array, LazyArray):
        array.fill(window, out)
    else:
        out[...] = load(array[window])


class Mapped(LazyArray):
    """Uncompressed pixels in a file. Each read maps the file anew, so that read pages do not pile up in memory."""

    def __init__(self, path: Path, offset: int, shape: Sequence[int], dtype: Any) -> None:
        super().__init__(shape, dtype)
        require_size(path, offset + self.nbytes)
        self._path, self._offset, self._stored = path.absolute(), offset, np.dtype(dtype)

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``."""
        with reading(self._path):
            out[...] = np.memmap(self._path, self._stored, "r", self._offset, self.shape)[window]


class Decoder(Protocol):
    """Decodes windows of a file from any thread."""

    path: Path

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        """Return a window with unit steps. ``whole`` says that it is the entire image, worth every core."""


class Chunked(LazyArray):
    """A compressed array whose last few rows of decoded chunks are kept.

    Windows overlap their neighbours by a halo, so without this each chunk would be decoded up to nine times.
    """

    def __init__(self, decoder: Decoder, shape: Sequence[int], dtype: Any, chunks: Sequence[int], axes: str) -> None:
        super().__init__(shape, dtype)
        self._decoder = decoder
        self._chunks = tuple(min(int(chunk), size) for chunk, size in zip(chunks, self.shape, strict=True))
        reach = {"T": 1, "Z": BLOCK // 3, "Y": BLOCK}
        kept = [
            min(size, chunk * (math.ceil(reach[axis] / chunk) + (2 if chunk <= BLOCK else 1)))
            if axis in reach
            else size
            for axis, size, chunk in zip(axes, self.shape, self._chunks, strict=True)
        ]
        # One thread may be some blocks ahead of another.
        size = math.prod(kept) + 2 * core_count() * min(math.prod(self._chunks), 4 * BLOCK**2)
        self._cache = ChunkCache(min(size * self.dtype.itemsize, _MOST_CACHED_BYTES))
        self._token = os.urandom(16)

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``."""
        if out.shape == self.shape:
            out[...] = self._decode(window, whole=True)
            return
        for parts in itertools.product(*map(_overlaps, window, self._chunks, self.shape)):
            extent, inside, target = zip(*parts, strict=True)
            out[target] = self._cache.get(extent, self._decode)[inside]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._decode(tuple(slice(0, size) for size in self.shape), whole=True), dtype or self.dtype)

    def _decode(self, window: Window, whole: bool = False) -> np.ndarray:
        with reading(self._decoder.path):
            return self._decoder.decode(window, whole=whole)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": self._cache.budget}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A cluster's worker unpickles the array for each block; the copies share chunks and open files.
        self.__dict__.update(state)
        shared = _worker_state(self._token)
        self._cache, self._decoder = shared.setdefault("parts", (ChunkCache(state["_cache"]), self._decoder))


@lru_cache(maxsize=16)
def _worker_state(token: bytes) -> dict[str, Any]:
    return {}


def _overlaps(wanted: slice, chunk: int, size: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield, for each chunk that a slice meets: its extent, the part wanted, and that part's place in the result."""
    indices, done = range(size)[wanted], 0
    while done < len(indices):
        start = indices[done] // chunk * chunk
        inside = range(indices[done] - start, min(chunk, indices.stop - start), indices.step)
        yield slice(start, min(start + chunk, size)), _as_slice(inside), slice(done, done + len(inside))
        done += len(inside)


def rearranged(array: Any, order: Sequence[int], flipped: Sequence[bool] | None = None) -> Any:
    """Return a view with the axes in ``order``, some reversed. Of an axis left out, the first entry is kept."""
    flipped = flipped or [False] * len(order)
    if list(order) == list(range(len(array.shape))) and not any(flipped):
        return array
    return _arrange(array, order, flipped) if isinstance(array, np.ndarray) else _Rearranged(array, order, flipped)


def _arrange(array: np.ndarray, order: Sequence[int], flipped: Sequence[bool]) -> np.ndarray:
    rest = [axis for axis in range(array.ndim) if axis not in order]
    index: list[Any] = [slice(None, None, -1 if flip else 1) for flip in flipped]
    return array.transpose(*order, *rest)[tuple(index + [0] * len(rest))]


class _Rearranged(LazyArray):
    def __init__(self, array: Any, order: Sequence[int], flipped: Sequence[bool]) -> None:
        super().__init__([array.shape[axis] for axis in order], array.dtype)
        self._array, self._order, self._flipped = array, tuple(order), tuple(flipped)

    def fill(self, window: Window, out: np.ndarray) -> None:
        stored = [slice(0, 1, 1)] * len(self._array.shape)
        for axis, part, flip in zip(self._order, window, self._flipped, strict=True):
            stored[axis] = _as_slice(range(self._array.shape[axis])[::-1][part][::-1]) if flip else part
        out[...] = _arrange(load(self._array[tuple(stored)]), self._order, self._flipped)


class Resampled(LazyArray):
    """An array on another grid: ``indices`` gives, for some axes, the source's index at each new position."""

    def __init__(self, array: Any, indices: dict[int, np.ndarray]) -> None:
        shape = [len(indices[axis]) if axis in indices else size for axis, size in enumerate(array.shape)]
        super().__init__(shape, array.dtype)
        self._array, self._indices = array, {axis: np.asarray(picks, np.int32) for axis, picks in indices.items()}

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``."""
        wanted = {axis: picks[window[axis]] for axis, picks in self._indices.items()}
        covering = list(window)
        for axis, picks in wanted.items():
            low = int(picks.min())
            covering[axis] = slice(low, int(picks.max()) + 1, int(np.gcd.reduce(picks - low)) or 1)
        part = load(self._array[tuple(covering)])
        for axis in sorted(wanted, reverse=True):  # Columns first: whole rows are then copied cheaply.
            last = axis == min(wanted) and part.dtype == out.dtype
            picks = (wanted[axis] - covering[axis].start) // covering[axis].step
            if axis == self.ndim - 1 and type(part) is np.ndarray and part.itemsize <= 4 and _are_in_pairs(picks):
                part = _doubled(part)[..., picks[1] :][..., : len(picks)]
            else:
                part = part.take(picks, axis, out if last else None, mode="clip")
        if part is not out:
            out[...] = part


def _are_in_pairs(picks: np.ndarray) -> bool:
    """Whether they run 0, 0, 1, 1... or 0, 1, 1, 2..., as those of a 20 m band do on the grid of 10 m."""
    return len(picks) > 2 and picks[1] < 2 and np.array_equal(picks, (np.arange(len(picks)) + picks[1]) // 2)


def _doubled(part: np.ndarray) -> np.ndarray:
    """Return each column twice, as both halves of a number twice as wide, which vectorises as picking does not."""
    size = part.itemsize
    return np.multiply(part.view(f"u{size}"), 1 + 256**size, dtype=f"u{2 * size}", order="C").view(part.dtype)


def entry(array: Any, axis: int, index: int) -> Any:
    """Return a view of one entry along an axis, without that axis."""
    if is_sliced_freely(array):
        return array[(slice(None),) * axis + (index,)]
    return rearranged(Resampled(array, {axis: np.array([index])}), [at for at in range(len(array.shape)) if at != axis])


def is_sliced_freely(array: Any) -> bool:
    """Whether a slice of ``array`` reads and copies nothing, as in NumPy and dask. It also keeps a mask."""
    return isinstance(array, np.ndarray) or hasattr(array, "dask")


class Stacked(LazyArray):
    """Arrays joined along a first axis of channels. One with fewer axes than ``ndim`` is a single channel."""

    def __init__(self, arrays: Sequence[Any], ndim: int) -> None:
        self._arrays = tuple(arrays)
        counts = [array.shape[0] if len(array.shape) == ndim else 1 for array in arrays]
        self._starts = (0, *itertools.accumulate(counts))
        dtype = np.result_type(*(array.dtype for array in arrays))
        super().__init__((self._starts[-1], *arrays[0].shape[1 - ndim :]), dtype)

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``."""
        channels = range(self.shape[0])[window[0]]
        parts = list(zip(self._arrays, itertools.pairwise(self._starts), strict=True))
        # Threads at neighbouring windows need the same chunks. In one order, one would wait while the other decodes.
        for array, (start, stop) in random.Random(window[-1].start).sample(parts, len(parts)):
            done = bisect.bisect_left(channels, start)
            own = [channel - start for channel in channels[done : bisect.bisect_left(channels, stop)]]
            if own and len(array.shape) < self.ndim:
                _fill(array, window[1:], out[done])
            elif own:
                _fill(array, (slice(own[0], own[-1] + 1, channels.step), *window[1:]), out[done : done + len(own)])


class Derived(LazyArray):
    """An array, by default a mask, worked out window by window by a picklable function, which is given the window."""

    def __init__(self, shape: Sequence[int], function: Callable[[Window], np.ndarray], dtype: Any = bool) -> None:
        super().__init__(shape, dtype)
        self._function = function

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Copy a window into ``out``."""
        out[...] = self._function(window)


def repeated(array: Any, axis: int, count: int) -> Derived:
    """Return a view with a new axis, along which the array is the same ``count`` times."""
    shape = (*array.shape[:axis], count, *array.shape[axis:])
    return Derived(shape, partial(_with_new_axis, array, axis), array.dtype)


def _with_new_axis(array: Any, axis: int, window: Window) -> np.ndarray:
    return np.expand_dims(load(array[window[:axis] + window[axis + 1 :]]), axis)
