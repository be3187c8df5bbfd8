"""Forgetting what was cached of pictures that format 1 read in another way."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.errors import StorageError
from napari_flock.execution import Job
from napari_flock.io.pictures import may_differ_from_format_1

_MARKER = "reading-2"
_FROM_PICTURES = ("features-*", "extractor-*", "contrast-*", "thumbnails", "depths")
# Checking one file is too quick to be worth a task. More would make progress and cancelling coarser.
_FILES_PER_TASK = 256


def forget_if_stale(catalogue: Catalogue, job: Job, *, among: int | None = None) -> bool:
    """Empty a cache of format 1 if one of its pictures looks different now, and say so. Marks are not touched.

    All of it goes, since the intensity scale may have been fitted to that picture. ``among`` looks at only so many.
    """
    cache = catalogue.cache
    if (cache.path / _MARKER).exists():
        return False
    made = [path.name for pattern in _FROM_PICTURES for path in cache.path.glob(pattern)]
    files = catalogue.shuffled[:among] if made else catalogue.shuffled[:0]

    def differs(part: np.ndarray) -> bool:
        return any(may_differ_from_format_1(catalogue.listing.files(file)) for file in part.tolist())

    parts = [files[start : start + _FILES_PER_TASK] for start in range(0, len(files), _FILES_PER_TASK)]
    stale = sum(replace(job, scheduler="threads").map(differs, parts, "Checking the index")) > 0
    for name in made if stale else ():
        cache.remove(name)
    if stale or not made or len(files) == len(catalogue):
        with suppress(StorageError):
            cache.write(_MARKER, b"")
    return stale
