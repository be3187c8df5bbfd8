"""The rows on which labels are ranked, kept in step with a folder's vectors."""

import hashlib
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from napari_flock.annotation.folder.catalogue import positions
from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.annotation.index.scout import Scout
from napari_flock.annotation.index.table_vectors import TableVectors
from napari_flock.annotation.index.vectors import DamagedVectors
from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job
from napari_flock.io.atomic import replacing
from napari_flock.ranking.space import Space

_ROWS_NAME = "rows"
_MOST_CHANGE = 0.1
"""The share of a folder that may be added or removed before its rows are fitted anew.

Less keeps the rows truer to the folder, and refits more often, which shifts every score.
"""
# Marked files that are indexed while a page waits. More would rank better at first, and show the page later.
_MOST_ON_DEMAND = 200


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The indexed files at one moment.

    Attributes
    ----------
    space : Space
    files : ndarray
        Each row's file, or -1 if the file has gone.
    rows : ndarray
        Each file's row, or -1 if it has none yet.
    n_fitted : int
        How many of the rows the space was fitted to in one go.
    """

    space: Space
    files: np.ndarray
    rows: np.ndarray
    n_fitted: int

    @classmethod
    def of(cls, space: Space, files: np.ndarray, n_fitted: int, n_files: int) -> "Snapshot":
        """Return the snapshot whose rows are those of ``files``, in a folder of ``n_files``."""
        rows = np.full(n_files, -1)
        rows[files[files >= 0]] = np.flatnonzero(files >= 0)
        return cls(space, files, rows, n_fitted)

    def excluded(self, files: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of files that are in the mask ``files``, or have gone."""
        return np.append(files, True)[self.files]

    def rows_of(self, files: np.ndarray) -> np.ndarray:
        """Return the rows of those files, or of those in a mask, that have one."""
        rows = self.rows[files]
        return rows[rows >= 0]


class IndexedRows:
    """A source of vectors with its latest `Snapshot`. One thread may `complete` it while others rank."""

    def __init__(self, source: PictureVectors | TableVectors) -> None:
        self.source = source
        self.scout = Scout(source) if isinstance(source, PictureVectors) else None
        self.is_complete = False
        self._snapshot: Snapshot | None = None
        self._cached: Snapshot | None = None
        self._lock = threading.RLock()

    @property
    def n_indexed(self) -> int:
        """How many files have a vector."""
        return int(np.count_nonzero(self.source.slots >= 0))

    def complete(self, job: Job, *, first: np.ndarray) -> None:
        """Index every file, the marked ones in ``first`` before the others."""
        source = self.source
        if not isinstance(source, PictureVectors):
            self._settle(job)
        else:
            assert self.scout is not None
            try:
                lead = partial(self.scout.lead, saved=self._keep_up)
                source.complete(job.part(0, 0.97), first=first, saved=self._keep_up, lead=lead)
                self._settle(job.part(0.97, 1))
            except DamagedVectors:
                source.repair()
                self._snapshot = None
                source.complete(job.part(0, 0.97), first=first, saved=self._keep_up)
                self._settle(job.part(0.97, 1))
        self.is_complete = True

    def snapshot(self, needed: np.ndarray | None = None) -> Snapshot | None:
        """Return the rows as they are, None if there are none. A few ``needed`` files are indexed on the spot."""
        snapshot, source = self._snapshot, self.source
        lacking = np.empty(0, int) if needed is None or self.is_complete else needed
        lacking = lacking if snapshot is None else lacking[snapshot.rows[lacking] < 0]
        lacking = lacking[source.catalogue.readable()[lacking]] if len(lacking) else lacking
        if snapshot is not None and not len(lacking):
            return snapshot
        if isinstance(source, PictureVectors) and np.count_nonzero(source.slots[lacking] < 0) <= _MOST_ON_DEMAND:
            source.extract(lacking, Job(scheduler="threads"))
        elif snapshot is not None:
            return snapshot
        with self._lock:
            try:
                self._snapshot = self._snapshot or self._load()
                self._grow(Job())
            except DamagedVectors:
                self._snapshot = None  # The indexing that is under way mends them.
        return self._snapshot

    def _keep_up(self) -> None:
        if self._snapshot is not None:  # Someone is ranking already.
            with self._lock:
                self._grow(Job())

    def _grow(self, job: Job) -> None:
        snapshot, source = self._snapshot, self.source
        order = source.catalogue.shuffled
        new = order[(source.slots[order] >= 0) & (snapshot is None or snapshot.rows[order] < 0)]
        if not len(new):
            return
        if snapshot is None or (snapshot.files < 0).any():
            self._snapshot = self._built(job)
        else:
            files = np.append(snapshot.files, new)
            space = snapshot.space.grown(source.vectors(files), progress=job.report, cancel=job.cancel)
            self._snapshot = self._snapshot_of(space, files, snapshot.n_fitted)

    def _settle(self, job: Job) -> None:
        """End with rows that are fitted to the whole folder, and cache them."""
        with self._lock:
            loaded = self._load()
            self._snapshot = self._snapshot or loaded
        expected = self.n_indexed
        if loaded is None or abs(loaded.n_fitted - expected) > _MOST_CHANGE * expected:
            snapshot = self._built(job)  # Not under the lock: the old rows serve until the new ones are there.
            with self._lock:
                self._snapshot = snapshot
        else:
            with self._lock:
                self._snapshot = loaded
                self._grow(job)
        if self._snapshot is not loaded and self._snapshot is not None:
            with suppress(StorageError):
                self._save(self._snapshot)
        self._cached = self._snapshot

    def _indexed(self) -> np.ndarray:
        order = self.source.catalogue.shuffled
        return order[self.source.slots[order] >= 0]

    def _built(self, job: Job) -> Snapshot | None:
        source, files = self.source, self._indexed()
        if not len(files):
            return None
        space = Space.build(
            source.vectors(files), source.blocks, scene=source.scene, progress=job.report, cancel=job.cancel
        )
        return self._snapshot_of(space, files, len(files))

    def _snapshot_of(self, space: Space, files: np.ndarray, n_fitted: int) -> Snapshot:
        return Snapshot.of(space, files, n_fitted, len(self.source.catalogue))

    def _save(self, snapshot: Snapshot) -> None:
        cache = self.source.cache
        cache.prepare()
        name = f"space-{secrets.token_hex(8)}"
        with replacing(cache.path / name) as temporary:
            snapshot.space.save(temporary)
            head = np.array([int(name[6:], 16), _checksum(temporary), snapshot.n_fitted], np.uint64)
        cache.write(_ROWS_NAME, head.astype("<u8").tobytes() + self.source.keys(snapshot.files).astype("<i8").tobytes())
        for other in set(cache.names("space-*")) - {name}:
            cache.remove(other)

    def _load(self) -> Snapshot | None:
        """Return the cached rows, if they are sound and nearly all of their files are still there."""
        source = self.source
        if self._cached is not None or (data := source.cache.read(_ROWS_NAME)) is None or len(data) < 32:
            return self._cached
        name, checksum, n_fitted = np.frombuffer(data, "<u8", 3).tolist()
        keys, files = np.frombuffer(data, "<i8", len(data) // 8 - 3, 24), self._indexed()
        if not np.array_equal(keys, present := source.keys(files)):
            files = np.append(files, -1)[positions(_told_apart(keys), _told_apart(present))]
        path = source.cache.path / f"space-{name:016x}"
        with suppress(OSError, InputError):
            if np.mean(files < 0) <= _MOST_CHANGE and path.is_file() and _checksum(path) == checksum:
                space = Space.load(path)
                self._cached = self._snapshot_of(space, files, n_fitted) if len(space) == len(files) else None
        return self._cached


def _told_apart(keys: np.ndarray) -> np.ndarray:
    """Return the keys with each repeat changed by its count, since identical files have a row each."""
    repeated = np.flatnonzero(pd.Index(keys).duplicated())
    apart = keys.astype(np.int64)
    apart[repeated] += pd.Series(repeated).groupby(keys[repeated]).cumcount().to_numpy() + 1
    return apart


def _checksum(path: Path) -> int:
    with path.open("rb") as file:
        return int(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest(), 16)
