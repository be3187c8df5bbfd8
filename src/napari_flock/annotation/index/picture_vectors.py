"""Feature vectors that are made from a folder's pictures."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_flock.annotation.folder.cache import Cache
from napari_flock.annotation.folder.catalogue import UNKNOWN, Catalogue, digest_of
from napari_flock.annotation.index.depths import Depths
from napari_flock.annotation.index.thumbnails import keep_thumbnail
from napari_flock.annotation.index.vectors import Vectors, VectorStore
from napari_flock.errors import InputError
from napari_flock.execution import Job, OnDemand, one_blas_thread
from napari_flock.features.extractor import WORKING_SIDE, Extractor
from napari_flock.features.scale import depth_of
from napari_flock.features.weights import WeightsUnavailable
from napari_flock.io.pictures import decode_picture, read_files

# A task has several small files, to spread its overhead, or one large one, so that cancelling stays quick.
_FILES_PER_TASK = 8
_BYTES_PER_TASK = 2**22
# Vectors wait in memory until their shard is written. Smaller shards mean more files to open each time.
_ROWS_PER_SHARD = 8192
# The first page needs vectors soon. Later the interval doubles, up to the most work that a crash can cost.
_FIRST_SAVE_SECONDS, _LATER_SAVE_SECONDS = 1.0, 15.0

Extracted = tuple[int, tuple[np.ndarray, str] | str]
"""A picture's digest, with its vector and bit depth or the reason why it has none."""


@dataclass(frozen=True)
class _Task:
    """Reads each of a few pictures once, for its digest, vector and thumbnail. It may run on another machine."""

    extractor: Extractor
    folder: Path
    cache: Cache

    def __call__(self, sources: Sequence[list[str]]) -> list[Extracted]:
        if not self.folder.is_dir():
            raise InputError(
                f"Cannot reach {self.folder}. Reconnect it; a cluster's workers need it at that same path."
            )
        return [self._extract(files) for files in sources]

    def _extract(self, files: list[str]) -> Extracted:
        digest = UNKNOWN
        try:
            contents = read_files(files)
            digest, picture = digest_of(contents), decode_picture(contents, at_least=self.extractor.working_side)
            # A project in the user's own data folder is out of a cluster's reach.
            if self.extractor.working_side == WORKING_SIDE and self.cache.project.is_dir():
                keep_thumbnail(self.cache, digest, picture, sum(map(len, contents)))
            return digest, (self.extractor.extract(picture).astype(np.float16), depth_of(picture))
        except WeightsUnavailable:
            raise
        except InputError as error:
            return digest, str(error)


class PictureVectors:
    """Vectors that one extractor makes of a catalogue's pictures, each made once for each content.

    Attributes
    ----------
    slots : ndarray
        For each file, where its vector is, or -1.
    depths : Depths
    """

    def __init__(self, catalogue: Catalogue, extractor: Extractor) -> None:
        self.depths = Depths(catalogue)
        self.catalogue, self.extractor = catalogue, extractor
        self.blocks: tuple[int, ...] | None = extractor.blocks
        self.scene = extractor.scene
        self.cache = catalogue.cache.below(f"features-{extractor.fingerprint}")
        self._store = VectorStore(self.cache, extractor.n_features)
        self._lock = threading.Lock()
        self.slots = self._store.slots(catalogue.digests)

    def keys(self, files: np.ndarray) -> np.ndarray:
        """Return numbers that are equal only where the files' vectors are."""
        return self.catalogue.digests[files]

    def vectors(self, files: np.ndarray) -> Vectors:
        """Return the vectors of files that have one."""
        return Vectors(self._store.read, self.slots[files], self._store.n_features)

    def repair(self) -> None:
        """Forget the vectors that are damaged, so that `complete` makes them again."""
        with self._lock:
            self._store.check()
            self.slots = self._store.slots(self.catalogue.digests)

    def complete(
        self, job: Job, *, first: np.ndarray, saved: Callable[[], None], lead: Callable[[Job], None] = lambda _: None
    ) -> None:
        """Give every readable file a vector, starting with ``first``, and call ``saved`` as they reach the disk.

        ``lead`` may then index files in an order of its own, before the rest.
        """
        catalogue = self.catalogue
        catalogue.unreadable.clear()
        if len(self._store.digests) > np.count_nonzero(np.bincount(self.slots[self.slots >= 0])):
            # Vectors that no file claims may be those of files that were renamed or copied.
            catalogue.read_digests(np.flatnonzero(self.slots < 0), job)
            with self._lock:
                self.slots = self._store.slots(catalogue.digests)
            catalogue.save()
        order = catalogue.shuffled
        self.extract(order[np.isin(order, first)], job.part(0, 0), saved)
        before = int(np.count_nonzero(self.slots < 0))
        lead(job)
        self.extract(order, job.part(1 - np.count_nonzero(self.slots < 0) / max(before, 1), 1), saved)
        self.depths.complete(np.flatnonzero(self.slots >= 0), job.part(1, 1))
        catalogue.save()

    def take_over(self, other: "PictureVectors", files: np.ndarray, job: Job) -> None:
        """Copy the vectors of files that ``other`` describes in the same way."""
        for start in range(0, len(files), _ROWS_PER_SHARD):
            job.check()
            part = files[start : start + _ROWS_PER_SHARD]
            self.slots[part] = self._store.add(self.catalogue.digests[part], other.vectors(part)[:])

    def extract(
        self, files: np.ndarray, job: Job, saved: Callable[[], None] = lambda: None, *, until: Callable[[], bool] = bool
    ) -> None:
        """Give a vector to each of ``files`` that has none, or fewer once ``until`` holds. What is done is kept."""
        catalogue = self.catalogue
        files = files[(self.slots[files] < 0) & catalogue.readable()[files]]
        if not len(files):
            return
        self.extractor.prepare(progress=job.part(0, 0).report, cancel=job.cancel)
        size = int(np.clip(_BYTES_PER_TASK // (catalogue.listing.sizes[files].mean() + 1), 1, _FILES_PER_TASK))
        parts = [files[start : start + size] for start in range(0, len(files), size)]
        task = _Task(self.extractor, catalogue.listing.folder, catalogue.cache)
        batches = OnDemand(lambda at: [catalogue.listing.files(file) for file in parts[at].tolist()], len(parts))
        results = job.map(task, batches, "Indexing")
        fresh: dict[int, tuple[np.ndarray, str]] = {}
        interval, last = _FIRST_SAVE_SECONDS, time.monotonic()
        try:
            with one_blas_thread:
                for extracted, part in zip(results, parts, strict=True):
                    for file, (digest, outcome) in zip(part.tolist(), extracted, strict=True):
                        catalogue.digests[file] = digest or catalogue.digests[file]
                        if isinstance(outcome, str):
                            catalogue.unreadable[file] = outcome
                        else:
                            fresh[file] = outcome
                    if until():
                        break
                    if time.monotonic() - last > interval or len(fresh) >= _ROWS_PER_SHARD:
                        self._save(fresh)
                        saved()
                        interval, last = min(2 * interval, _LATER_SAVE_SECONDS), time.monotonic()
        finally:
            self._save(fresh)

    def _save(self, fresh: dict[int, tuple[np.ndarray, str]]) -> None:
        if fresh:
            files, vectors = np.array(list(fresh)), np.stack([vector for vector, _ in fresh.values()])
            depths = [depth for _, depth in fresh.values()]
            fresh.clear()
            with self._lock:
                self.depths.note(files, depths)
                self.slots[files] = self._store.add(self.catalogue.digests[files], vectors)
            self.catalogue.save()
