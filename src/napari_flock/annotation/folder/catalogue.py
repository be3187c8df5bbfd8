"""What is known of each file's content, remembered for as long as the file does not change."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import TypeAdapter

from napari_flock.annotation.folder.cache import Cache
from napari_flock.annotation.folder.scanning import Listing
from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job
from napari_flock.io.pictures import read_files

UNKNOWN = 0
"""The digest of a file that has not been read."""

_RECORD = np.dtype([("key", "<i8"), ("digest", "<i8")])
_REASONS = TypeAdapter(dict[int, str])
# Hashing one file is too quick to be worth a task. More would make progress and cancelling coarser.
_FILES_PER_TASK = 64


def digest_of(contents: Sequence[bytes]) -> int:
    """Return the signed 64-bit number that stands for a picture's content."""
    state = xxhash.xxh3_64()
    for content in contents:
        state.update(content)
    return int.from_bytes(state.digest(), signed=True)


def positions(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return where each of the numbers ``wanted`` first stands in ``among``, or -1."""
    index = pd.Index(among)
    if index.is_unique:
        return np.asarray(index.get_indexer(wanted))
    first = np.flatnonzero(~index.duplicated())
    return np.append(first, -1)[pd.Index(among[first]).get_indexer(wanted)]


class Catalogue:
    """A listing, with the digest of each file that has been read and the reason why any cannot be used.

    Attributes
    ----------
    digests : ndarray of int64
    keys : ndarray of int64
        A hash of each path.
    unreadable : dict
        Reasons by file number. Indexing tries these files again, since a share that failed may work by then.
    """

    def __init__(self, listing: Listing, cache: Cache, lender: Cache | None = None) -> None:
        """With no digests in ``cache``, start from those of ``lender``, another project of the same folder."""
        self.listing = listing
        self.paths = listing.paths
        self.cache = cache
        self.keys = listing.keys
        self.unreadable: dict[int, str] = {}
        self.layout = listing.layout
        self._name = f"files-{self.layout}"
        data = cache.read(self._name) or (lender and lender.read(self._name)) or b""
        saved = np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize)
        keys = self.keys ^ listing.stamps
        places = np.arange(len(keys)) if np.array_equal(keys, saved["key"]) else positions(keys, saved["key"])
        self.digests = np.append(saved["digest"], UNKNOWN)[places]
        self._n_saved = int(np.count_nonzero(self.digests)) * bool(cache.names(self._name))
        with suppress(ValueError, OverflowError):
            reasons = _REASONS.validate_json(bytes(cache.read(f"{self._name}-unreadable") or b"{}"))
            files = positions(np.array(list(reasons), np.int64), keys) if reasons else ()
            self.unreadable = {int(file): why for file, why in zip(files, reasons.values(), strict=True) if file >= 0}
        self._saved_unreadable = self.unreadable.copy()

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def shuffled(self) -> np.ndarray:
        """The files in an order that is always the same and has nothing to do with the order of their names."""
        return np.argsort(self.keys)

    @property
    def path_array(self) -> pa.Array:
        """The paths, for work on all of them at once that leaves other threads running."""
        return self.listing.path_array

    @cached_property
    def subfolders(self) -> list[str]:
        """Every folder that has images in or below it, the topmost first."""
        parents = pc.unique(pc.replace_substring_regex(self.path_array, "/?[^/]*$", "", max_replacements=1))
        levels = (parent.split("/") for parent in parents.to_pylist() if parent)
        names = {"/".join(parts[: depth + 1]) for parts in levels for depth in range(len(parts))}
        return sorted(names, key=lambda name: (name.count("/"), name))

    def readable(self) -> np.ndarray:
        """Return a mask of the files that have given no trouble."""
        mask = np.ones(len(self), bool)
        mask[list(self.unreadable)] = False
        return mask

    def problems(self) -> dict[str, str]:
        """Return the paths that cannot be used, each with its reason."""
        unreadable = {self.paths[file]: reason for file, reason in self.unreadable.copy().items()}
        return dict(sorted((self.listing.problems | unreadable).items()))

    def read_digests(self, files: np.ndarray, job: Job) -> None:
        """Fill in the digests of ``files``, reading only those that have none."""
        files = files[self.digests[files] == UNKNOWN]
        if len(files):
            tasks = np.array_split(files, -(-len(files) // _FILES_PER_TASK))
            local = replace(job, scheduler="threads")
            for _ in local.map(self._read_digests, tasks, "Recognising files"):
                pass

    def save(self) -> None:
        """Remember what is known. Without room for it, the files are simply read again."""
        known, unreadable, keys = np.flatnonzero(self.digests), self.unreadable.copy(), self.keys ^ self.listing.stamps
        with suppress(StorageError):
            if len(known) != self._n_saved:
                records = np.empty(len(known), _RECORD)
                records["key"], records["digest"] = keys[known], self.digests[known]
                self.cache.write(self._name, records.tobytes())
                self._n_saved = len(known)
            if unreadable != self._saved_unreadable:
                reasons = {int(keys[file]): why for file, why in unreadable.items()}
                self.cache.write(f"{self._name}-unreadable", _REASONS.dump_json(reasons))
                self._saved_unreadable = unreadable

    def _read_digests(self, files: np.ndarray) -> None:
        for file in files.tolist():
            try:
                self.digests[file] = digest_of(read_files(self.listing.files(file)))
            except InputError as error:
                self.unreadable[file] = str(error)
