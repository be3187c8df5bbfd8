"""What a model learns on: the folder's own rows, or those of a saved model that was applied to it."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_flock.annotation.index.index import Index
from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.annotation.index.rows import Snapshot
from napari_flock.annotation.index.saved_label import SavedLabel
from napari_flock.annotation.index.table_vectors import TableVectors
from napari_flock.annotation.index.vectors import DamagedVectors
from napari_flock.annotation.project.history import Start
from napari_flock.annotation.project.statuses import Status
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.features.extractor import Extractor
from napari_flock.ranking.examples import MarkedRows
from napari_flock.ranking.space import Space

NOT_INDEXED = "No image has been indexed yet. Try again in a moment."
# Enough to go to and fro between two applied labels. Each holds a row for every image.
_APPLIED_KEPT = 2


@dataclass(frozen=True, eq=False)
class Basis:
    """Rows, the vectors behind them, and the saved model whose embedding made them, if it is not the folder's own."""

    snapshot: Snapshot
    source: PictureVectors | TableVectors
    saved: SavedLabel | None = None
    is_complete: bool = True

    def check_depths(self, name: str, files: np.ndarray, statuses: np.ndarray) -> None:
        """Refuse to score files of a bit depth that has not been learned. ``statuses`` may have a row per class."""
        if isinstance(source := self.source, PictureVectors):
            advice = "Mark a yes and a no among them, or mark them all, or move them to a folder of their own."
            marked = np.flatnonzero(np.atleast_2d(statuses >= Status.NO).any(axis=0) & (source.slots >= 0))
            source.depths.complete(np.append(files, marked), Job())
            source.depths.check(files, self._depths(source, statuses), name, advice)

    def examples(self, starts: Sequence[Start | None]) -> MarkedRows:
        """Return what the saved model has learned of some labels. One may be several of its classes, or none."""
        assert self.saved is not None
        rows, marks = self.saved.trained.examples(self.snapshot.space.rows)
        parts = [marks[:, list(start.places or [0])] for start in starts if start]
        merged = [np.where((part == 1).any(axis=1), 1, part.min(axis=1)) for part in parts]
        places = itertools.count(marks.shape[1])
        return MarkedRows(rows, np.column_stack([marks, *merged])).about([start and next(places) for start in starts])

    def description(self, name: str, statuses: np.ndarray) -> tuple[Extractor | None, list[str]]:
        """Return the extractor, or else the columns, with which a saved model describes other folders."""
        if isinstance(source := self.source, TableVectors):
            return None, source.columns
        # It takes along the ranges of just the bit depths that it has learned.
        scale, learned = source.extractor.scale, self._depths(source, statuses)
        if not (ranges := {depth: limits for depth, limits in scale.ranges.items() if depth in learned}):
            raise InputError(f"The yeses and noes of “{name}” differ in bit depth. Mark both at one depth first.")
        return replace(source.extractor, scale=replace(scale, ranges=ranges)), []

    def _depths(self, source: PictureVectors, statuses: np.ndarray) -> set[str]:
        brought = set(source.extractor.scale.ranges if self.saved else ())
        return brought.union(*map(source.depths.learned, np.atleast_2d(statuses)))


class Bases:
    """Makes each `Basis`, and keeps those of the applied models that were used last."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._applied: dict[str, Basis] = {}
        self._lock = threading.Lock()

    def own(self, marked: np.ndarray, *, wait: bool, job: Job) -> Basis | None:
        """Return the folder's rows, with those of the files ``marked``; None if there are none yet."""
        if wait and not self.index.is_indexed:
            self.index.update(rescan=False, progress=job.progress, cancel=job.cancel)
        if (rows := self.index.rows) is None or (snapshot := rows.snapshot(marked)) is None:
            return None
        return Basis(snapshot, rows.source)

    def applied(self, key: str, *, wait: bool, job: Job) -> Basis | None:
        """Return the folder as an applied model sees it. Without ``wait``, images that are new since are left out."""
        index, catalogue = self.index, self.index.project.catalogue
        known = self._applied.get(key)
        if known and known.source.catalogue is catalogue and (known.is_complete or not (wait or index.is_indexed)):
            return known
        saved = SavedLabel.from_bytes(index.project.model(key), weights=index.weights)
        if basis := self.of(saved, wait=wait or index.is_indexed, job=job):
            with self._lock:
                self._applied.pop(key, None)
                self._applied = dict([*self._applied.items(), (key, basis)][-_APPLIED_KEPT:])
        return basis

    def of(self, saved: SavedLabel, *, wait: bool, job: Job) -> Basis | None:
        """Return the folder as a saved model sees it; None if it has no image that the model can describe."""
        index, catalogue = self.index, self.index.project.catalogue
        source = index.described_as(saved.name, saved.extractor, saved.columns, job.part(0, 0.9), wait=wait)
        if not len(files := catalogue.shuffled[source.slots[catalogue.shuffled] >= 0]):
            return None
        try:
            space = Space.on(saved.trained.embedding, source.vectors(files), job.part(0.9, 1))
        except DamagedVectors:  # Waiting mends them.
            return None
        return Basis(Snapshot.of(space, files, len(files), len(catalogue)), source, saved, wait)
