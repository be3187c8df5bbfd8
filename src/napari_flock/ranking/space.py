"""A folder's images as rows that are ready for ranking, shared by all its labels."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_flock.compilation import kernel
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress, one_blas_thread
from napari_flock.features.archive import pack, reading, unpack
from napari_flock.ranking.embedding import SAMPLE, VERSION, Embedding
from napari_flock.ranking.linear import Floats, Rows, best, in_chunks, some
from napari_flock.ranking.tree import closest

# A row takes about 1 kB of memory, so this is 10 GB.
MAX_IMAGES = 10_000_000
_KIND = "ranking cache"
# More cells make each plane truer, but every row is compared with every centre once, and each round scores all centres.
_MOST_CELLS = 1024
# Rows to a task: 16 MB of them, so that a task outweighs its overhead and a large folder still fills every core.
_PASS = 2**14
# Copying more into fresh memory holds up the first page by half a second or more.
_MAPPED_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Space:
    """The rows of a folder, each in one of many small cells.

    Within a cell a label's score is nearly a plane. That finds the few rows worth scoring exactly in one pass over
    memory, however many marks there are.

    Attributes
    ----------
    embedding : Embedding
    rows : ndarray of shape (n_images, width)
    centres : ndarray of shape (n_cells, width)
    cells : ndarray of shape (n_images,)
    n_fitted : int
        The number of images when the embedding was fitted.
    """

    embedding: Embedding
    rows: Floats
    centres: Floats
    cells: NDArray[np.int16]
    n_fitted: int

    @classmethod
    def build(
        cls,
        features: Any,
        blocks: Sequence[int] | None = None,
        *,
        scene: slice | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> "Space":
        """Fit to (n_images, n_features) raw ``features``, which are read in chunks and may have gaps (NaN).

        ``blocks`` and ``scene`` are those of the `Extractor` that made them.
        """
        _check_count(len(features))
        job, share = Job(progress, cancel), SAMPLE / (SAMPLE + len(features) / 8)
        embedding = Embedding.fit(features, blocks, job.part(0, share), scene)
        return cls.on(embedding, features, job.part(share, 1))

    @classmethod
    def on(cls, embedding: Embedding, features: Any, job: Job) -> "Space":
        """Return the space of raw ``features`` under an embedding that is fitted already."""
        _check_count(len(features))
        rows = embedding.transform(features, job.part(0, 0.5))
        centres = _cell_centres(rows, job)
        return cls(embedding, rows, centres, _cells(rows, centres, job.part(0.5, 1)), len(rows))

    def grown(
        self, features: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> "Space":
        """Return the space of ``features``, which begin with this one's. It is fitted anew once they have doubled."""
        _check_count(len(features))
        if len(features) >= 2 * self.n_fitted:
            blocks = [len(basis) for basis in self.embedding.bases]
            return Space.build(features, blocks, scene=self.embedding.scene, progress=progress, cancel=cancel)
        job, old = Job(progress, cancel), len(self)
        rows = np.empty((len(features), self.rows.shape[1]), np.float32)
        rows[:old] = self.rows
        self.embedding.transform(features, job.part(0, 0.5), rows[old:], old)
        cells = np.append(self.cells, _cells(rows[old:], self.centres, job.part(0.5, 1)))
        return Space(self.embedding, rows, self.centres, cells, self.n_fitted)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def shuffled(self) -> Rows:
        """Every row number, in the fixed random order that settles ties and draws samples."""
        return np.random.default_rng(0).permutation(len(self))

    def mask(self, rows: ArrayLike | None) -> NDArray[np.bool_]:
        """Return a new mask of ``rows``, which are row numbers, a mask already, or None for none."""
        given = np.asarray([] if rows is None else rows)
        if given.dtype == bool and given.shape == (len(self),):
            return given.copy()
        if given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= len(self)):
            raise InputError(f"Expected row numbers from 0 to {len(self) - 1:,}, or a mask of that many rows.")
        mask = np.zeros(len(self), bool)
        mask[given.astype(np.intp)] = True
        return mask

    def in_order(self, mask: NDArray[np.bool_]) -> Rows:
        """Return the rows of a mask in the order of `shuffled`."""
        return self.shuffled[mask[self.shuffled]]

    def planes(self, offsets: Floats, slopes: Floats) -> Floats:
        """Return, for every row, the value of its cell's plane."""

        def values(part: slice) -> Floats:
            return _plane_values(self.rows[part], self.cells[part], offsets, slopes)

        return in_chunks(values, np.empty(len(self), np.float32), _PASS)

    def like(self, vector: ArrayLike, n: int, *, exclude: ArrayLike | None = None) -> Rows:
        """Return the ``n`` rows most like an image's raw features, nearest first."""
        row = self.embedding.transform(np.asarray(vector).reshape(1, -1))
        closeness = self.planes(np.zeros(len(self.centres), np.float32), np.repeat(row, len(self.centres), axis=0))
        candidates = self.in_order(~self.mask(exclude))
        return candidates[best(closeness[candidates], n)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the space to one file: the length of its small parts, those parts, and the rows."""
        arrays = {**self.embedding.to_arrays(), "cell_centres": self.centres, "cells": self.cells}
        head = pack(_KIND, {"n_fitted": self.n_fitted}, arrays, VERSION)
        with Path(path).open("wb") as file:
            file.write(len(head).to_bytes(8, "little") + head)
            file.write(self.rows.astype("<f4", copy=False).data)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Space":
        """Read a file that `save` wrote. The rows of a large one are mapped, not copied."""
        with Path(path).open("rb") as file, reading(_KIND):
            length = min(int.from_bytes(file.read(8), "little"), Path(path).stat().st_size)
            header, arrays = unpack(_KIND, file.read(length), VERSION)
            embedding, cells = Embedding.from_arrays(arrays), arrays["cells"].astype(np.int16)
            is_large = Path(path).stat().st_size > _MAPPED_BYTES
            stored = np.memmap(path, "<f4", "c", file.tell()) if is_large else np.fromfile(file, "<f4")
            rows = np.asarray(stored, np.float32).reshape(-1, sum(embedding.views))
            centres = arrays["cell_centres"].astype(np.float32).reshape(-1, rows.shape[1])
            if cells.shape != (len(rows),) or cells.min() < 0 or cells.max() >= len(centres):
                raise ValueError("its cells do not fit its rows")
            return cls(embedding, rows, centres, cells, int(header["n_fitted"]))


def _check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"There are {count:,} images; the limit for ranking is {MAX_IMAGES:,}.")


def _cell_centres(rows: Floats, job: Job) -> Floats:
    """Spread cells over the rows by a few steps of k-means on a sample; they need not converge.

    `clustering.kmeans.refine` is made for a few centres in a few dimensions. With hundreds of each, the matrix product
    in `closest` is faster.
    """
    count = min(_MOST_CELLS, 1 + len(rows) // 128)
    sample = rows[some(np.arange(len(rows)), 32 * count)]
    centres = some(sample, count, 1).copy()
    for _ in range(3):
        cells = _cells(sample, centres, Job(cancel=job.cancel))
        for cell in np.unique(cells):
            centres[cell] = sample[cells == cell].mean(axis=0)
    return centres


def _cells(rows: Floats, centres: Floats, job: Job) -> NDArray[np.int16]:
    with one_blas_thread:
        out = np.empty(len(rows), np.int16)
        return in_chunks(lambda part: closest(rows[part], centres), out, 2048, job, "Arranging the images")


@kernel
def _plane_values(rows: Floats, cells: NDArray[np.int16], offsets: Floats, slopes: Floats) -> Floats:
    values = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        row, slope = rows[i], slopes[cells[i]]
        total = offsets[cells[i]]
        for column in range(len(row)):
            total += row[column] * slope[column]
        values[i] = total
    return values
