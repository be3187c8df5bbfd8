"""Feature vectors on disk, found by the content of their pictures."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from napari_flock.annotation.folder.cache import Cache
from napari_flock.annotation.folder.catalogue import positions

_NAME = re.compile(r"(\d{1,7})-[0-9a-f]{16}\.vectors")
_DTYPE = np.dtype("<f2")


class DamagedVectors(Exception):
    """Some vectors turned out to be damaged or gone, and have been forgotten."""


class VectorStore:
    """Shards that never change once written, so that windows can add to one store without locks.

    A shard holds its digests and then its vectors. A vector's slot is its place in the order of loading.
    """

    def __init__(self, cache: Cache, n_features: int) -> None:
        self._cache, self.n_features = cache, n_features
        self._shards: list[tuple[str, int]] = []
        self._starts = np.zeros(1, np.int64)
        self._checked: set[str] = set()
        self.digests = np.empty(0, np.int64)
        found = []
        for name in cache.names("*.vectors"):
            path, match = cache.path / name, _NAME.fullmatch(name)
            try:
                if match and path.stat().st_size == int(match[1]) * (8 + n_features * _DTYPE.itemsize) + 8:
                    found.append((name, np.fromfile(path, "<i8", int(match[1]))))
            except OSError:
                continue
        self._take_in(found)

    def slots(self, digests: np.ndarray) -> np.ndarray:
        """Return the slot of each digest's vector, or -1."""
        return np.where(digests == 0, -1, positions(digests, self.digests))

    def add(self, digests: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Write a shard, and return its slots."""
        data = digests.astype("<i8").tobytes() + vectors.astype(_DTYPE).tobytes()
        name = f"{len(digests)}-{xxhash.xxh3_64_hexdigest(data)}.vectors"
        self._cache.write(name, data)
        self._checked.add(name)
        self._take_in([(name, digests)])
        return np.arange(self._starts[-2], self._starts[-1])

    def read(self, slots: np.ndarray) -> np.ndarray:
        """Return the vectors in some slots."""
        vectors = np.empty((len(slots), self.n_features), _DTYPE)
        shard_of = np.searchsorted(self._starts, slots, side="right") - 1
        order = np.argsort(shard_of, kind="stable")
        shards, firsts = np.unique(shard_of[order], return_index=True)
        for shard, places in zip(shards.tolist(), np.split(order, firsts[1:]), strict=False):
            vectors[places] = self._rows(shard, slots[places] - self._starts[shard])
        return vectors

    def check(self) -> None:
        """Check every shard that has not been yet, and forget the damaged ones."""
        for shard in range(len(self._shards)):
            self._is_sound(shard)

    def _rows(self, shard: int, rows: np.ndarray) -> np.ndarray:
        name, count = self._shards[shard]
        try:
            if self._is_sound(shard):
                return np.memmap(self._cache.path / name, _DTYPE, "r", 8 * count, (count, self.n_features))[rows]
        except (OSError, ValueError):
            self._checked.clear()
        raise DamagedVectors

    def _is_sound(self, shard: int) -> bool:
        name = self._shards[shard][0]
        if name not in self._checked:
            if self._cache.read(name) is None:
                self.digests[self._starts[shard] : self._starts[shard + 1]] = 0
                self._cache.remove(name)
                return False
            self._checked.add(name)
        return True

    def _take_in(self, shards: Sequence[tuple[str, np.ndarray]]) -> None:
        self._shards += [(name, len(digests)) for name, digests in shards]
        self.digests = np.concatenate([self.digests, *(digests for _, digests in shards)])
        self._starts = np.cumsum([0, *(count for _, count in self._shards)])


@dataclass(frozen=True)
class Vectors:
    """Some of a store's or a table's vectors, as an array that is read only where it is sliced."""

    read: Callable[[np.ndarray], np.ndarray]
    slots: np.ndarray
    n_features: int

    @property
    def shape(self) -> tuple[int, int]:
        """The number of vectors, and their length."""
        return len(self.slots), self.n_features

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.read(self.slots[rows])
