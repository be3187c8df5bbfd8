"""Indexing the most promising images first, while someone searches a large folder that has no deep features yet.

Quick features of the whole folder cost a small part of the deep ones. They rank too roughly for pages, and well enough
to choose what the network should see next.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.annotation.index.vectors import DamagedVectors
from napari_flock.execution import Job
from napari_flock.ranking.space import Space

if TYPE_CHECKING:
    from napari_flock.ranking.ranker import Ranker

# With fewer images waiting, the deep features are done within a few minutes anyway.
LEAST_WAITING = 5000
# Images in each turn of the two kinds of features, which then take about equal time: a few seconds.
QUICK_STEP, DEEP_STEP = 2500, 128


class Scout:
    """Chooses the order in which a source is indexed. Any thread may tell it what is being searched for."""

    def __init__(self, source: PictureVectors) -> None:
        self._source = source
        self._marks: tuple[np.ndarray, np.ndarray] | None = None
        self._files = np.empty(0, int)
        self._ranker: Ranker | None = None

    def follow(self, yes: np.ndarray, no: np.ndarray) -> None:
        """Look for images like the files ``yes``, and unlike ``no``."""
        if len(yes):
            self._marks = yes, no

    def lead(self, job: Job, saved: Callable[[], None]) -> None:
        """Index in the usual order until there is a search, and then by its promise, until few images are left."""
        source, order = self._source, self._source.catalogue.shuffled
        if source.extractor.kind != "deep" or (total := len(self._waiting())) < LEAST_WAITING:
            return
        source.extract(order, job, saved, until=lambda: self._marks is not None)
        if len(self._waiting()) < LEAST_WAITING:
            return
        quick = PictureVectors(source.catalogue, source.extractor.quick())
        with suppress(DamagedVectors):  # The usual order needs no quick features.
            while self._marks and len(waiting := self._waiting()) > DEEP_STEP:
                done = 1 - len(waiting) / total
                turn, marks = job.part(done, done), self._marks
                lacking = waiting[quick.slots[waiting] < 0]
                quick.extract(np.concatenate([*marks, lacking[:QUICK_STEP]]), replace(turn, scheduler="threads"))
                source.extract(self._promising(quick, waiting, *marks), turn)
                saved()
        source.catalogue.cache.remove(quick.cache.path.name)

    def _waiting(self) -> np.ndarray:
        source, order = self._source, self._source.catalogue.shuffled
        return order[(source.slots[order] < 0) & source.catalogue.readable()[order]]

    def _promising(self, quick: PictureVectors, waiting: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
        from napari_flock.ranking.ranker import Ranker

        new = np.setdiff1d(np.flatnonzero(quick.slots >= 0), self._files)
        if len(new):
            vectors = quick.vectors(files := np.append(self._files, new))
            space = self._ranker.space.grown(vectors) if self._ranker else Space.build(vectors, quick.blocks)
            self._files, self._ranker = files, Ranker(space)
        if self._ranker is None:
            return waiting[:DEEP_STEP]
        yes, no, among = (np.isin(self._files, files) for files in (yes, no, waiting))
        # Turns are longer once all have quick features, so that ranking stays a small part of the work.
        chosen = self._files[self._ranker.fit(yes, no).page(DEEP_STEP * (1 if len(new) else 2), among=among)]
        return chosen if len(chosen) else waiting[:DEEP_STEP]
