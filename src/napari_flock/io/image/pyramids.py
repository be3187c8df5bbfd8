"""An array at ever lower resolution."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.image.lazy import BLOCK, Resampled, Window, is_sliced_freely, load

_OVERVIEW_VALUES = 1 << 27  # In 16 bits, the 256 MB up to which a whole image is read into memory.


def pyramid(given: Sequence[Any], axes: str, side: int, *, overview: Job | None = None) -> list[Any]:
    """Return the given levels, then every 2nd, 4th... pixel of the last, until no side of a plane is above ``side``.

    With ``overview``, that job reads the first level that is small enough into memory, and the coarser are cut
    from it. A strided view of a file decodes all that it spans, each time that it is read.
    """
    levels, plane = list(given), [at for at, axis in enumerate(axes) if axis in "YX"]
    finest, step = levels[-1], 1
    while True:
        is_last = max(levels[-1].shape[axis] for axis in plane) <= side
        is_cheap = step > 1 and math.prod(levels[-1].shape) <= _OVERVIEW_VALUES
        if overview is not None and (is_last or is_cheap) and not isinstance(levels[-1], np.ndarray):
            finest = levels[-1] = _loaded(levels[-1], axes.index("Y"), max(1, BLOCK // step), overview)
            step = 1
        if is_last:
            return levels
        step *= 2
        if is_sliced_freely(finest):
            levels.append(finest[tuple(slice(None, None, step if at in plane else 1) for at in range(len(axes)))])
        else:
            levels.append(Resampled(finest, {axis: np.arange(0, finest.shape[axis], step) for axis in plane}))


def thinned(slab: np.ndarray, top: int, factor: int) -> tuple[slice, np.ndarray]:
    """Return what a slab of whole rows from ``top`` gives the level of every ``factor``-th pixel: rows, and pixels."""
    coarse, first = slab[..., -top % factor :: factor, ::factor], math.ceil(top / factor)
    return slice(first, first + coarse.shape[-2]), coarse


def shrunk_to(array: Any, shape: Sequence[int]) -> Resampled:
    """Return an array seen at the shape of a level that a file has brought."""
    sizes = enumerate(zip(shape, array.shape, strict=True))
    picks = {at: np.minimum(np.arange(size) * round(full / size), full - 1) for at, (size, full) in sizes}
    return Resampled(array, {at: indices for at, indices in picks.items() if len(indices) != array.shape[at]})


def _loaded(array: Any, row_axis: int, n_rows: int, job: Job) -> np.ndarray:
    windows = [
        (slice(None),) * row_axis + (slice(start, start + n_rows),) for start in range(0, array.shape[row_axis], n_rows)
    ]
    loaded = np.empty(array.shape, array.dtype)
    for window, part in zip(windows, job.map(partial(_read, array), windows, "Making an overview"), strict=True):
        loaded[window] = part
    return loaded


def _read(array: Any, window: Window) -> np.ndarray:
    return load(array[window])
