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
from napari_flock.annotation.index.depths import check_scales
from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.annotation.index.rows import IndexedRows
from napari_flock.annotation.index.table_vectors import TableVectors
from napari_flock.annotation.index.thumbnails import Thumbnails
from napari_flock.annotation.project.location import is_private
from napari_flock.annotation.project.project import PathLike, Project
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features.extractor import KINDS, SAMPLE_SIZE, Extractor
from napari_flock.io.tables.table_reading import listed


def check_features(features: PathLike | None) -> None:
    """Refuse what is neither a kind of features nor a table's path."""
    if features is not None and features not in KINDS and not Path(features).is_file():
        raise InputError(f"The features must be {', '.join(KINDS)} or a table's path; there is no file {features}.")


class Index:
    """The features and thumbnails of a project's images."""

    def __init__(self, project: Project, *, features: PathLike | None, weights: PathLike | None) -> None:
        self.project, self.weights = project, weights
        self.features = os.fspath(features or self.project.setting("features") or KINDS[0])
        if self.features not in KINDS:
            self.features = os.fspath((Path.cwd() if features else self.project.folder) / self.features)
        self._rows: IndexedRows | None = None
        self._thumbnails: Thumbnails | None = None
        self._lock, self._indexing = threading.Lock(), threading.RLock()

    @property
    def thumbnails(self) -> Thumbnails:
        """The folder's small pictures and its contrast."""
        catalogue = self.project.catalogue
        with self._lock:
            if self._thumbnails is None or self._thumbnails.catalogue is not catalogue:
                self._thumbnails = Thumbnails(catalogue)
            return self._thumbnails

    @property
    def rows(self) -> IndexedRows | None:
        """The rows of the files as last scanned, once `update` has started on them."""
        rows = self._rows
        return rows if rows is not None and rows.source.catalogue is self.project.catalogue else None

    @property
    def source(self) -> PictureVectors | TableVectors:
        """Where the latest rows have their vectors from. Ask only once there are some."""
        assert self._rows is not None
        return self._rows.source

    @property
    def n_indexed(self) -> int:
        """How many images have features so far."""
        return rows.n_indexed if (rows := self.rows) else 0

    @property
    def is_indexed(self) -> bool:
        """Whether indexing has run to its end since the last scan."""
        return bool((rows := self.rows) and rows.is_complete)

    def update(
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
        with self._turn(job):
            if rescan:
                self.project.scan(progress=job.part(0, 0).report, cancel=cancel)
            rows = self.rows
            if rows is None or rebuild:
                rows = self._rows = IndexedRows(self._new_source(job.part(0, 0), rebuild))
            self.project.save_setting("features", self._features_setting)
            with self.project.reading() as current:
                marked = [current.own(label).slots for label in self.project.history.labels]
            first = np.concatenate([np.empty(0, int), *marked])
            rows.complete(job, first=first)
            if isinstance(rows.source, PictureVectors) and (wider := self._with_every_depth(rows.source, job)):
                former, self._rows = rows.source, IndexedRows(wider)
                self._rows.complete(job, first=first)
                self.project.cache.remove(former.cache.path.name)
            self.project.register_twins()

    @property
    def looks_split(self) -> bool:
        """Whether channels seem to be saved as separate files, and are not joined."""
        return not self.project.join_channels and looks_split_by_channel(self.project.catalogue.paths)

    @property
    def joined_none(self) -> bool:
        """Whether channel files were to be joined, and none were found."""
        return bool(self.project.join_channels) and not self.project.catalogue.listing.channel_files

    @property
    def unused_columns(self) -> dict[str, str]:
        """The columns of the table of features that are left out, each with its reason. Known once it is indexed."""
        rows = self.rows
        return rows.source.left_out if rows is not None and isinstance(rows.source, TableVectors) else {}

    def notes(self) -> list[str]:
        """Return what a person should know about how the folder was read, in plain sentences."""
        notes, rows = [str(other) for other in self.project.other_projects()], self.rows
        if is_private(self.project.location):
            notes.append(
                f"The folder's project could not be written, so your marks are kept in {self.project.location}"
            )
        if self.looks_split:
            notes.append("Channels seem to be saved as separate files. Join them to label each image once.")
        if self.joined_none:
            how = (
                f"“{self.project.join_channels}”" if isinstance(self.project.join_channels, str) else "any known naming"
            )
            notes.append(
                f"No files were joined: none are channels of one image by {how}. Give a pattern like {EXAMPLE}"
            )
        if rows is not None and isinstance(source := rows.source, TableVectors):
            if source.left_out:
                notes.append(
                    f"{len(source.columns):,} columns of the feature table are used, and {len(source.left_out):,} "
                    f"are not: {listed(source.left_out)}."
                )
            if source.unmatched:
                notes.append(f"{source.unmatched:,} rows of the feature table name no single image of this folder.")
            if lacking := len(self.project.catalogue) - rows.n_indexed:
                notes.append(f"{lacking:,} images have no row in the feature table, so they cannot be ranked.")
        return notes

    def described_as(
        self, label: str, extractor: Extractor | None, columns: list[str], job: Job, *, wait: bool = True
    ) -> PictureVectors | TableVectors:
        """Return vectors of the kind that a label learned in another folder: by its extractor, or else its columns.

        Without ``wait``, they are just those that have been made before.
        """
        if extractor is None and self.features in KINDS:
            raise InputError(f"“{label}” was trained on a table of features. Open this folder with its own table.")
        if extractor is None:
            return self._table(columns)
        if not wait:
            return PictureVectors(self.project.catalogue, extractor)
        with self._turn(job):
            self.thumbnails.check_cache(job.part(0, 0))
            own = (here := self.thumbnails.scale(job.part(0, 0))).n_channels
            if own != (theirs := extractor.scale.n_channels) and {own, theirs} != {1, 3}:
                raise InputError(f"“{label}” was trained on {theirs} channels, and these images have {own}.")
            check_scales(extractor.scale, here, label)
            source = PictureVectors(self.project.catalogue, extractor)
            source.repair()
            source.complete(job, first=np.empty(0, int), saved=lambda: None)
            return source

    @property
    def _features_setting(self) -> str:
        table = Path(self.features)
        inside = self.features not in KINDS and table.is_relative_to(self.project.folder)
        return f"./{table.relative_to(self.project.folder).as_posix()}" if inside else self.features

    @property
    def _extractor_name(self) -> str:
        return f"extractor-{self.features}-{self.project.catalogue.layout}"

    def _table(self, columns: list[str] | None = None) -> TableVectors:
        used_before = self.project.setting("features") == self._features_setting
        return TableVectors(self.project.catalogue, Path(self.features), columns=columns, used_before=used_before)

    def _with_every_depth(self, source: PictureVectors, job: Job) -> PictureVectors | None:
        """Return vectors on a scale with a range for the bit depths that its sample lacked, if there are any."""
        scale, order, indexed = source.extractor.scale, self.project.catalogue.shuffled, source.slots >= 0
        sample = []
        for depth in source.depths.among(indexed) - scale.ranges.keys():
            sample += self.thumbnails.sample_of(order[source.depths.having([depth])[order]][:SAMPLE_SIZE], job)
        if not sample:
            return None
        wider = PictureVectors(self.project.catalogue, replace(source.extractor, scale=scale.extended(sample)))
        source.repair()
        wider.take_over(source, np.flatnonzero((source.slots >= 0) & source.depths.having(scale.ranges)), job)
        self.project.cache.write(self._extractor_name, wider.extractor.to_bytes())
        self.thumbnails.extend(sample, job)
        return wider

    @contextmanager
    def _turn(self, job: Job) -> Iterator[None]:
        while not self._indexing.acquire(timeout=0.05):
            job.report(0.0, "Waiting for the indexing to finish")
        try:
            yield
        finally:
            self._indexing.release()

    def _new_source(self, job: Job, rebuild: bool) -> PictureVectors | TableVectors:
        catalogue, name = self.project.catalogue, self._extractor_name
        if self.features not in KINDS:
            job.report(0.0, "Reading the table of features")
            catalogue.unreadable.clear()  # A row in the table is all that an image needs.
            catalogue.save()
            return self._table()
        self.thumbnails.check_cache(job)
        former = None
        if saved := self.project.cache.read(name):
            with suppress(InputError):
                former = Extractor.from_bytes(bytes(saved), weights=self.weights)
        if former is not None and former.kind == self.features and not rebuild:
            return PictureVectors(catalogue, former)
        sample = self.thumbnails.take_sample(job, refit=rebuild)
        extractor = Extractor.fit(sample, self.features, weights=self.weights, progress=job.report, cancel=job.cancel)
        self.project.cache.write(name, extractor.to_bytes())
        if former is not None and former.fingerprint != extractor.fingerprint:
            self.project.cache.remove(f"features-{former.fingerprint}")
        return PictureVectors(catalogue, extractor)
