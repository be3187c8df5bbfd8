"""The side file in which the labels of a taught model say which pixels taught it, so that those are never scored."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.atomic import replacing
from napari_flock.io.filenames import TAUGHT
from napari_flock.io.image.lazy import Derived, reading
from napari_flock.io.image.record import Window

_VERSION = 1


def taught_path(labels: Path) -> Path:
    """Return the side file of a label file."""
    return labels.with_name(labels.name + TAUGHT)


@dataclass(frozen=True, eq=False)
class TaughtPixels:
    """The content of the side file.

    Attributes
    ----------
    runs : ndarray of shape (2, n)
        The starts and stops of the examples, in the flattened image.
    shape : tuple of int
    own_codes : bool
        Whether all the classes are a person's own, and none was found.
    """

    runs: np.ndarray
    shape: tuple[int, ...]
    own_codes: bool

    @classmethod
    def of(cls, result: Any) -> "TaughtPixels | None":
        """Return that of a `Classification`; None if its model was not taught."""
        if not result.model.is_taught:
            return None
        own = None if result.examples is None else result.examples.runs
        runs = np.empty((2, 0), int) if own is None else np.array([own.starts, own.stops])
        return cls(runs, result.record.shape, result.model.found_by is None)

    @classmethod
    def beside(cls, labels: Path) -> "TaughtPixels | None":
        """Return that of a label file; None if it has no side file."""
        if not (path := taught_path(labels)).is_file():
            return None
        with reading(path), np.load(path) as stored:
            if (version := stored["version"]) > _VERSION:
                raise InputError(f"{path} was written by a newer napari-flock (format {version}). Update it.")
            return cls(stored["runs"].reshape(2, -1), tuple(stored["shape"].tolist()), bool(stored["own_codes"]))

    def pixels(self, shape: tuple[int, ...]) -> Derived | None:
        """Return which pixels of labels of this shape taught the model; None if they are of another image."""
        ours, theirs = ([size for size in each if size > 1] for each in (self.shape, shape))  # NIfTI adds an axis.
        return Derived(shape, partial(_within, self.runs.T.ravel(), shape)) if ours == theirs else None


def write_teaching(labels: Path, teaching: TaughtPixels | None) -> None:
    """Write the side file of a label file; or, if there is no ``teaching``, remove an older one."""
    if teaching is None:
        taught_path(labels).unlink(missing_ok=True)
        return
    with replacing(taught_path(labels)) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, version=_VERSION, **vars(teaching))


def record_teaching(labels: Path, result: Any) -> None:
    """Do as `write_teaching` for the labels of a `Classification`."""
    write_teaching(labels, TaughtPixels.of(result))


def _within(edges: np.ndarray, shape: tuple[int, ...], window: Window) -> np.ndarray:
    """Tell which pixels lie in a run. ``edges`` are the runs' starts and stops by turns, in the flattened image."""
    pixels = np.ravel_multi_index(np.ix_(*(range(part.start, part.stop, part.step) for part in window)), shape)
    return np.asarray(np.searchsorted(edges, pixels, "right") % 2 == 1)
