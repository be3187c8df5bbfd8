"""How ranking runs its linear algebra: in chunks of rows, each on one core."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  Loaded first, so that the controller finds SciPy's own BLAS too.
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from napari_flock.execution import Job

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]

_lock = threading.Lock()
_limits: list[Any] = []
_controller = cache(ThreadpoolController)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread until the last caller leaves.

    NumPy's and SciPy's pools otherwise spin against each other and against indexing, which makes many small
    products several times slower, and results would depend on the core count.
    """
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()


def in_chunks(
    function: Callable[[slice], NDArray[Any]], out: NDArray[Any], size: int, job: Job | None = None, step: str = ""
) -> NDArray[Any]:
    """Fill ``out`` with ``function`` of each slice of ``size`` rows, on every core."""

    def fill(start: int) -> None:
        part = slice(start, min(start + size, len(out)))
        out[part] = function(part)

    with serial_blas():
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
