"""Choosing a folder's features, and indexing it with them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.annotation.folder.channel_files import EXAMPLE, looks_split_by_channel
from napari_flock.annotation.index.rows import IndexedRows
from napari_flock.annotation.index.sources import PictureVectors, TableVectors
from napari_flock.annotation.index.thumbnails import Thumbnails
from napari_flock.annotation.project.labelling import Labelling
from napari_flock.annotation.project.location import is_private
from napari_flock.annotation.project.project import PathLike
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features.extractor import KINDS, SAMPLE_SIZE, Extractor
from napari_flock.io.tables import listed


class Indexing(Labelling):
    """The part of `Annotator` that makes features."""

    def __init__(
        self,
        folder: PathLike,
        *,
        project: PathLike | None = None,
        features: PathLike | None = None,
        weights: PathLike | None = None,
        join_channels: bool | str | None = None,
    ) -> None:
        if features is not None and features not in KINDS and not Path(features).is_file():
            raise InputError(f"The features must be {', '.join(KINDS)} or a table's path; there is no file {features}.")
        super().__init__(folder, project=project, join_channels=join_channels)
        self.weights = weights
        self.features = os.fspath(features or self.setting("features") or KINDS[0])
        if self.features not in KINDS:
            self.features = os.fspath((Path.cwd() if features else self.folder) / self.features)
        self._index: IndexedRows | None = None
        self._thumbnails: Thumbnails | None = None
        self._indexing = threading.RLock()

    @property
    def thumbnails(self) -> Thumbnails:
        """The folder's small pictures and its contrast."""
        catalogue = self.catalogue
        with self._lock:
            if self._thumbnails is None or self._thumbnails.catalogue is not catalogue:
                self._thumbnails = Thumbnails(catalogue)
            return self._thumbnails

    @property
    def n_indexed(self) -> int:
        """How many images have features so far."""
        return index.n_indexed if (index := self._current_index()) else 0

    @property
    def is_indexed(self) -> bool:
        """Whether `index` has run to its end since the last scan."""
        return bool((index := self._current_index()) and index.is_complete)

    def index(
        self,
        *,
        rescan: bool = True,
        rebuild: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        scheduler: Any = None,
    ) -> None:
        """Return when every readable image has features. Other threads may mark and rank meanwhile.

        Only new and changed files are read, and a run that was stopped carries on where it was.

        Parameters
        ----------
        rescan : bool, default True
            Look for new, renamed and changed files first.
        rebuild : bool, default False
            Fit the intensity scale anew, and index everything again if it differs.
        progress, cancel, scheduler : optional
            See `napari_flock.execution.Job`. A cluster's workers must see the folder at the same path.
        """
        job = Job(progress, cancel, scheduler)
        with self._indexing_turn(job):
            if rescan:
                self.scan(progress=job.part(0, 0).report, cancel=cancel)
            index = self._current_index()
            if index is None or rebuild:
                index = self._index = IndexedRows(self._source(job.part(0, 0), rebuild))
            self.save_setting("features", self._features_setting)
            with self.reading() as current:
                marked = [current.own(label).slots for label in self._history.labels]
            first = np.concatenate([np.empty(0, int), *marked])
            index.complete(job, first=first)
            if isinstance(index.source, PictureVectors) and (wider := self._with_every_depth(index.source, job)):
                former, self._index = index.source, IndexedRows(wider)
                self._index.complete(job, first=first)
                self.cache.remove(former.cache.path.name)
            self._register_twins()

    @property
    def looks_split(self) -> bool:
        """Whether channels seem to be saved as separate files, and are not joined."""
        return not self.join_channels and looks_split_by_channel(self.catalogue.paths)

    @property
    def joined_none(self) -> bool:
        """Whether channel files were to be joined, and none were found."""
        return bool(self.join_channels) and not self.catalogue.listing.channel_files

    @property
    def unused_columns(self) -> dict[str, str]:
        """The columns of the table of features that are left out, each with its reason. Known once it is indexed."""
        index = self._current_index()
        return index.source.left_out if index is not None and isinstance(index.source, TableVectors) else {}

    def notes(self) -> list[str]:
        """Return what a person should know about how the folder was read, in plain sentences."""
        notes, index = [str(other) for other in self.other_projects()], self._current_index()
        if is_private(self.project):
            notes.append(f"The folder's project could not be written, so your marks are kept in {self.project}")
        if self.looks_split:
            notes.append("Channels seem to be saved as separate files. Join them to label each image once.")
        if self.joined_none:
            how = f"“{self.join_channels}”" if isinstance(self.join_channels, str) else "any known naming"
            notes.append(
                f"No files were joined: none are channels of one image by {how}. Give a pattern like {EXAMPLE}"
            )
        if index is not None and isinstance(source := index.source, TableVectors):
            if source.left_out:
                notes.append(
                    f"{len(source.columns):,} columns of the feature table are used, and {len(source.left_out):,} "
                    f"are not: {listed(source.left_out)}."
                )
            if source.unmatched:
                notes.append(f"{source.unmatched:,} rows of the feature table name no single image of this folder.")
            if lacking := len(self.catalogue) - index.n_indexed:
                notes.append(f"{lacking:,} images have no row in the feature table, so they cannot be ranked.")
        return notes

    @property
    def _features_setting(self) -> str:
        table = Path(self.features)
        inside = self.features not in KINDS and table.is_relative_to(self.folder)
        return f"./{table.relative_to(self.folder).as_posix()}" if inside else self.features

    @property
    def _extractor_name(self) -> str:
        return f"extractor-{self.features}-{self.catalogue.layout}"

    def _table(self, columns: list[str] | None = None) -> TableVectors:
        used_before = self.setting("features") == self._features_setting
        return TableVectors(self.catalogue, Path(self.features), columns=columns, used_before=used_before)

    def _with_every_depth(self, source: PictureVectors, job: Job) -> PictureVectors | None:
        """Return vectors on a scale with a range for the bit depths that its sample lacked, if there are any."""
        scale, order, indexed = source.extractor.scale, self.catalogue.shuffled, source.slots >= 0
        sample = []
        for depth in source.depths.among(indexed) - scale.ranges.keys():
            sample += self.thumbnails.sample_of(order[source.depths.having([depth])[order]][:SAMPLE_SIZE], job)
        if not sample:
            return None
        wider = PictureVectors(self.catalogue, replace(source.extractor, scale=scale.extended(sample)))
        source.repair()
        wider.take_over(source, np.flatnonzero((source.slots >= 0) & source.depths.having(scale.ranges)), job)
        self.cache.write(self._extractor_name, wider.extractor.to_bytes())
        self.thumbnails.extend(sample, job)
        return wider

    def _current_index(self) -> IndexedRows | None:
        index = self._index
        return index if index is not None and index.source.catalogue is self.catalogue else None

    @contextmanager
    def _indexing_turn(self, job: Job) -> Iterator[None]:
        while not self._indexing.acquire(timeout=0.05):
            job.report(0.0, "Waiting for the indexing to finish")
        try:
            yield
        finally:
            self._indexing.release()

    def _source(self, job: Job, rebuild: bool) -> PictureVectors | TableVectors:
        catalogue, name = self.catalogue, self._extractor_name
        if self.features not in KINDS:
            job.report(0.0, "Reading the table of features")
            catalogue.unreadable.clear()  # A row in the table is all that an image needs.
            catalogue.save()
            return self._table()
        self.thumbnails.check_cache(job)
        former = None
        if saved := self.cache.read(name):
            with suppress(InputError):
                former = Extractor.from_bytes(bytes(saved), weights=self.weights)
        if former is not None and former.kind == self.features and not rebuild:
            return PictureVectors(catalogue, former)
        sample = self.thumbnails.take_sample(job, refit=rebuild)
        extractor = Extractor.fit(sample, self.features, weights=self.weights, progress=job.report, cancel=job.cancel)
        self.cache.write(name, extractor.to_bytes())
        if former is not None and former.fingerprint != extractor.fingerprint:
            self.cache.remove(f"features-{former.fingerprint}")
        return PictureVectors(catalogue, extractor)
