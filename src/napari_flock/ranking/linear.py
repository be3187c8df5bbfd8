"""How ranking runs its linear algebra: in chunks of rows, each on one core."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job, one_blas_thread

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]


def in_chunks(
    function: Callable[[slice], NDArray[Any]], out: NDArray[Any], size: int, job: Job | None = None, step: str = ""
) -> NDArray[Any]:
    """Fill ``out`` with ``function`` of each slice of at most ``size`` rows, on every core."""
    if len(out) > size:  # Equal slices, in fours, leave no core idle at the end.
        size = math.ceil(len(out) / (4 * math.ceil(len(out) / (4 * size))))

    def fill(start: int) -> None:
        part = slice(start, min(start + size, len(out)))
        out[part] = function(part)

    with one_blas_thread:
        for _ in replace(job or Job(), scheduler="threads").map(fill, range(0, len(out), size), step):
            pass
    return out


def some(rows: NDArray[Any], most: int, seed: int = 0) -> NDArray[Any]:
    """Return at most ``most`` of ``rows``, drawn at random, in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), most, replace=False))]


def best(values: NDArray[np.floating], count: int) -> Rows:
    """Return the places of the ``count`` highest values, highest first; of equal values, the earlier."""
    if count < len(values):
        least = np.partition(values, -count)[-count] if count else np.inf
        places = np.flatnonzero(values >= least)
    else:
        places = np.arange(len(values))
    return places[np.argsort(-values[places], kind="stable")[:count]]


def unit(rows: Floats) -> Floats:
    """Scale each row to length 1; a row of zeros stays."""
    return rows / np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), np.float32(1e-12))[:, None]
