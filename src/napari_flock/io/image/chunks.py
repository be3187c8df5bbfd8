"""Keeping the decoded chunks of files, so that each is decoded once."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_MOST_BYTES_AHEAD = 768 << 20  # For all images together. It holds the 32 sampled tiles of twelve 16-bit bands.

_Key = tuple[int, ...]
_is_ahead = ContextVar("is_ahead", default=False)


@contextmanager
def reading_ahead() -> Iterator[None]:
    """Keep what this thread decodes until it is read in earnest. Sampling meets half the tiles of a scene."""
    token = _is_ahead.set(True)
    try:
        yield
    finally:
        _is_ahead.reset(token)


class ChunkCache:
    """One array's most recently used chunks, and those that were read ahead.

    Threads that want the same chunk wait for one decoding.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._bytes = 0
        self._chunks: OrderedDict[_Key, np.ndarray] = OrderedDict()
        self._ahead: dict[_Key, np.ndarray] = {}
        self._decoding: dict[_Key, threading.Lock] = {}

    def get(self, extent: tuple[slice, ...], decode: Callable[[tuple[slice, ...]], np.ndarray]) -> np.ndarray:
        """Return the chunk of this extent."""
        key = tuple(part.start for part in extent)
        with _lock:
            turn = self._decoding.setdefault(key, threading.Lock())
        with turn:
            with _lock:
                chunk = self._ahead.get(key, self._chunks.get(key))
            chunk = decode(extent) if chunk is None else chunk
            with _lock:
                if not (_is_ahead.get() and self._keep_ahead(key, chunk)):
                    self._keep_recent(key, chunk)
            return chunk

    def _keep_ahead(self, key: _Key, chunk: np.ndarray) -> bool:
        if key not in self._ahead and key not in self._chunks:
            if sum(_bytes_ahead.values()) + chunk.nbytes > _MOST_BYTES_AHEAD:
                return False
            self._ahead[key], _bytes_ahead[self] = chunk, _bytes_ahead.get(self, 0) + chunk.nbytes
        return key in self._ahead

    def _keep_recent(self, key: _Key, chunk: np.ndarray) -> None:
        if self._ahead.pop(key, None) is not None:
            _bytes_ahead[self] -= chunk.nbytes
        self._bytes += 0 if key in self._chunks else chunk.nbytes
        self._chunks[key] = chunk
        self._chunks.move_to_end(key)
        while self._bytes > self.budget and len(self._chunks) > 1:
            oldest, dropped = self._chunks.popitem(last=False)
            self._bytes -= dropped.nbytes
            self._decoding.pop(oldest, None)


_lock = threading.Lock()
_bytes_ahead: weakref.WeakKeyDictionary[ChunkCache, int] = weakref.WeakKeyDictionary()
