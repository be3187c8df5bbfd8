"""Which of today's files is each image that the project knows."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from napari_flock.annotation.folder.catalogue import UNKNOWN, Catalogue, positions
from napari_flock.annotation.folder.scanning import path_keys
from napari_flock.annotation.project.store import ImageRow
from napari_flock.execution import Job


class Identities:
    """The project's images, tied to a catalogue's files.

    Attributes
    ----------
    paths, sizes, digests
        How each image was last seen, by id.
    file_of : ndarray
        For each image its file's number, or -1 if it is missing.
    image_of : ndarray
        For each file its image's id, or -1 if the project has nothing on it.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.paths: list[str] = []
        self.sizes = self.digests = self.file_of = np.empty(0, np.int64)
        self.image_of = np.full(len(catalogue), -1)

    def extend(self, paths: list[str], sizes: np.ndarray, digests: np.ndarray) -> None:
        """Take in further images, tied for now to the files at their paths."""
        if not paths:
            return
        if len(paths) < len(self.catalogue) // 20:
            files = np.array([self.catalogue.listing.find(path) for path in paths])
        else:
            files = positions(path_keys(paths), self.catalogue.keys)
        self._append(paths, sizes, digests, files)

    def extend_with_files(self, files: np.ndarray) -> None:
        """Make a new image of each file."""
        catalogue = self.catalogue
        paths = [catalogue.paths[file] for file in files.tolist()]
        self._append(paths, catalogue.listing.sizes[files], catalogue.digests[files], files)

    def truncate(self, count: int) -> None:
        """Forget all but the first images, because the others could not be stored."""
        del self.paths[count:]
        self.sizes, self.digests, self.file_of = self.sizes[:count], self.digests[:count], self.file_of[:count]
        self.image_of[self.image_of >= count] = -1

    def follow(self, job: Job) -> list[ImageRow]:
        """Find the images whose files were renamed or replaced, and return their new rows.

        The same path and content is the same image. Failing that, the same content at a path that no image claims
        is. Failing that, the same path is, and the marks, which carry the old digest, show as changed.
        """
        catalogue, by_path = self.catalogue, self.file_of.copy()
        catalogue.read_digests(np.flatnonzero(self.image_of >= 0), job)
        now = np.append(catalogue.digests, UNKNOWN)[by_path]
        lost = np.flatnonzero((by_path < 0) | ((now != self.digests) & (now != UNKNOWN)))
        if not len(lost):
            return []
        self.file_of[lost] = -1
        free = np.ones(len(catalogue), bool)
        free[self.file_of[self.file_of >= 0]] = False
        catalogue.read_digests(np.flatnonzero(free & np.isin(catalogue.listing.sizes, self.sizes[lost])), job)

        candidates = np.flatnonzero(free & np.isin(catalogue.digests, self.digests[lost]) & (catalogue.digests != 0))
        # Among identical files, the more of its path that one has kept, the better its claim.
        for depth in (2, 1, 0):
            waiting = defaultdict(list)
            for file in candidates[free[candidates]][::-1].tolist():
                waiting[catalogue.digests[file], _tail(catalogue.paths[file], depth)].append(file)
            for image in sorted(lost[self.file_of[lost] < 0].tolist(), key=self.paths.__getitem__):
                if files := waiting.get((self.digests[image], _tail(self.paths[image], depth))):
                    self.file_of[image] = files.pop()
                    free[self.file_of[image]] = False
        for image in lost[(self.file_of[lost] < 0) & (by_path[lost] >= 0)]:
            if free[by_path[image]]:
                self.file_of[image], free[by_path[image]] = by_path[image], False

        present = np.flatnonzero(self.file_of >= 0)
        self.image_of[:] = -1
        self.image_of[self.file_of[present]] = present
        found = lost[self.file_of[lost] >= 0]
        self.digests[found] = catalogue.digests[self.file_of[found]]
        return list(self.rows(found, self.file_of[found]))

    def twins(self, of: np.ndarray) -> np.ndarray:
        """Return the files unknown to the project that have one of the digests ``of``.

        They are stored too, so that none is later taken for its twin under a new name.
        """
        digests = self.catalogue.digests
        return np.flatnonzero(pd.Index(digests, copy=False).isin(of) & (self.image_of < 0) & (digests != UNKNOWN))

    def rows(self, images: np.ndarray, files: np.ndarray) -> Iterator[ImageRow]:
        """Yield the store's rows that tie ``images`` to ``files``."""
        catalogue = self.catalogue
        sizes, digests = catalogue.listing.sizes[files].tolist(), catalogue.digests[files].tolist()
        return zip(images.tolist(), map(catalogue.paths.__getitem__, files.tolist()), sizes, digests, strict=True)

    def _append(self, paths: list[str], sizes: np.ndarray, digests: np.ndarray, files: np.ndarray) -> None:
        self.image_of[files[files >= 0]] = len(self.paths) + np.flatnonzero(files >= 0)
        self.paths += paths
        self.sizes, self.digests = np.append(self.sizes, sizes), np.append(self.digests, digests)
        self.file_of = np.append(self.file_of, files)


def _tail(path: str, depth: int) -> str:
    return "/".join(path.split("/")[-depth:]) if depth else ""
