"""The pixels of one image to which a person has given a class, held as runs so that any image size is cheap."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.image.lazy import LazyArray, Window, load
from napari_flock.pixels.settings import LARGEST_CODE

MOST_RUNS = 2**23  # A map of every field in a Sentinel-2 tile has fewer, and they take 120 MB.
_SLAB = 2**22  # Pixels that are read at a time.


@dataclass(frozen=True, eq=False)
class Runs:
    """Pixels ``starts`` to ``stops`` of the flattened image have the ``codes``. Runs are in order, each in one row."""

    starts: np.ndarray
    stops: np.ndarray
    codes: np.ndarray

    def take(self, which: Any) -> "Runs":
        """Return some of the runs."""
        return Runs(self.starts[which], self.stops[which], self.codes[which])

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """Return the code of each of some pixels, or 0."""
        if not len(self.codes):
            return np.zeros(pixels.shape, np.uint16)
        run = np.searchsorted(self.starts, pixels, "right") - 1
        return self.codes[run] * ((run >= 0) & (pixels < self.stops[run]))


class Examples(LazyArray):
    """An array of an image's shape without channels: 0 is unpainted, and n is an example of class n.

    It is sliced like a NumPy array, and never changes.
    """

    def __init__(self, shape: tuple[int, ...], runs: Runs | None = None) -> None:
        self.runs = runs or _joined([])
        super().__init__(shape, np.min_scalar_type(self.runs.codes.max(initial=0)))

    @property
    def codes(self) -> tuple[int, ...]:
        """The classes that have examples, in rising order."""
        return tuple(np.unique(self.runs.codes).tolist())

    @classmethod
    def of(cls, array: Any, shape: tuple[int, ...]) -> "Examples":
        """Check and read an array of any kind, which must have the ``shape``."""
        array = array if hasattr(array, "shape") else np.asarray(array)
        if tuple(array.shape) != shape:
            raise InputError(
                f"The examples have shape {tuple(array.shape)}, but the image's pixels have {shape}. "
                "Give an array of that shape, in which 0 is unpainted and n is an example of class n."
            )
        if isinstance(array, Examples):
            return array
        # Slabs are whole rows, cut along the first axis that leaves them small enough.
        axis = next((at for at in range(len(shape) - 1) if math.prod(shape[at + 1 :]) <= _SLAB), max(len(shape) - 2, 0))
        step, parts, done = max(1, _SLAB // math.prod(shape[axis + 1 :])), [], 0
        for before in np.ndindex(shape[:axis]):
            for start in range(0, shape[axis], step):
                slab = load(array[(*(slice(at, at + 1) for at in before), slice(start, start + step))])
                flat = np.ma.filled(slab, 0).reshape(-1)
                pixels = np.flatnonzero((flat != 0) & (flat == flat))  # NaN is unpainted.
                parts.append(_runs(pixels + done, pixels + done + 1, checked_codes(flat[pixels]), shape[-1]))
                done += len(flat)
                if sum(len(part.codes) for part in parts) > MOST_RUNS:
                    raise InputError(
                        f"The examples change class over {MOST_RUNS:,} times along the rows, which is the limit. "
                        "A small share of them teaches as much."
                    )
        return cls(shape, _joined(parts))

    def with_stroke(self, where: Any, code: int) -> "Examples":
        """Return the examples with the pixels ``array[where]`` given a class, or erased by 0."""
        try:
            every = np.broadcast_arrays(*np.indices(self.shape, sparse=True))
            pixels = np.unique(np.ravel_multi_index(tuple(along[where] for along in every), self.shape))
        except (IndexError, ValueError) as error:
            raise InputError(f"The stroke lies outside the image, whose shape is {self.shape}: {error}.") from error
        if not pixels.size:
            raise InputError(f"The stroke has no pixel inside the image, whose shape is {self.shape}.")
        return self.under(_runs(pixels, pixels + 1, np.repeat(checked_codes(np.array([code])), len(pixels)), 1))

    def under(self, top: Runs) -> "Examples":
        """Return the examples with other runs laid over them, of which those of code 0 erase."""
        cuts = np.unique(np.concatenate([self.runs.starts, self.runs.stops, top.starts, top.stops]))
        starts, is_covered = cuts[:-1], Runs(top.starts, top.stops, np.ones_like(top.codes)).at(cuts[:-1])
        runs = _runs(starts, cuts[1:], np.where(is_covered, top.at(starts), self.runs.at(starts)), self.shape[-1])
        return Examples(self.shape, runs.take(runs.codes > 0))

    def recoded(self, lookup: np.ndarray) -> "Examples":
        """Return the examples with each code replaced by its entry in ``lookup``."""
        return Examples(self.shape, Runs(self.runs.starts, self.runs.stops, lookup[self.runs.codes]))

    def indices(self) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return the index arrays of the painted pixels, and their codes."""
        lengths = self.runs.stops - self.runs.starts
        pixels = np.arange(lengths.sum()) + np.repeat(self.runs.stops - np.cumsum(lengths), lengths)
        return np.unravel_index(pixels, self.shape), np.repeat(self.runs.codes, lengths).astype(self.dtype)

    def cells(self, steps: tuple[int, ...]) -> np.ndarray:
        """Return the (n, n_axes) positions of the cells that hold examples, in a grid of cells of shape ``steps``."""
        cells = np.array(np.unravel_index(self.runs.starts, self.shape)).T // steps
        grid = [math.ceil(size / step) for size, step in zip(self.shape, steps, strict=True)]
        first = np.ravel_multi_index(tuple(cells.T), grid)
        more = (self.runs.stops - 1) % self.shape[-1] // steps[-1] - cells[:, -1]
        found = [np.unique(first[more >= n] + n) for n in range(more.max(initial=0) + 1)]
        return np.array(np.unravel_index(np.unique(np.concatenate(found)), grid)).T

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Write the codes of a window."""
        *leading, along = (np.arange(size)[part] for size, part in zip(self.shape, window, strict=True))
        rows = np.ravel_multi_index((*np.ix_(*leading), 0), self.shape).reshape(-1)
        first = np.searchsorted(self.runs.stops, rows + along[0], "right")
        painted = first < np.searchsorted(self.runs.starts, rows + along[-1], "right")
        codes = np.zeros((len(rows), len(along)), out.dtype)
        codes[painted] = self.runs.at(rows[painted, None] + along)
        out[...] = codes.reshape(out.shape)


def checked_codes(codes: np.ndarray) -> np.ndarray:
    """Return numbers of classes as uint16, or refuse the first that is none."""
    if codes.dtype.kind not in "biuf":
        raise InputError(f"Examples hold {codes.dtype} values; they must hold the numbers of classes.")
    wrong = codes[(codes < 0) | (codes > LARGEST_CODE) | (codes != np.floor(codes))]
    if len(wrong):
        raise InputError(
            f"An example has the class {wrong[0]:g}. Classes are whole numbers from 1 to {LARGEST_CODE:,}, "
            "and 0 is unpainted."
        )
    return codes.astype(np.uint16)


def _runs(starts: np.ndarray, stops: np.ndarray, codes: np.ndarray, row: int) -> Runs:
    """Return the runs with those joined that continue each other within a row."""
    begins = np.ones(len(starts), bool)
    begins[1:] = (starts[1:] != stops[:-1]) | (codes[1:] != codes[:-1]) | (starts[1:] % row == 0)
    return Runs(starts[begins], stops[np.roll(begins, -1)], codes[begins])


def _joined(parts: list[Runs]) -> Runs:
    starts, stops, codes = (
        np.concatenate([np.empty(0, kind), *(getattr(part, name) for part in parts)])
        for name, kind in (("starts", np.int64), ("stops", np.int64), ("codes", np.uint16))
    )
    return Runs(starts, stops, codes)
