"""The side file in which the labels of a taught model say which pixels taught it, so that those are never scored."""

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


def record_teaching(labels: Path, result: Any) -> None:
    """Write the side file of a `Classification`'s labels; or, if its model was not taught, remove an older one."""
    if not result.model.is_taught:
        taught_path(labels).unlink(missing_ok=True)
        return
    runs = (
        np.empty((2, 0), int) if result.examples is None else [result.examples.runs.starts, result.examples.runs.stops]
    )
    facts = {"version": _VERSION, "shape": result.record.shape, "own_codes": result.class_map.found_by is None}
    with replacing(taught_path(labels)) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, runs=runs, **facts)


def teaching_of(labels: Path, shape: tuple[int, ...]) -> tuple[Derived | None, bool]:
    """Return the pixels that taught the model of a label file, if known, and whether its codes are a person's own."""
    if not (path := taught_path(labels)).is_file():
        return None, False
    with reading(path), np.load(path) as stored:
        if stored["version"] > _VERSION:
            raise InputError(f"{path} was written by a newer napari-flock (format {stored['version']}). Update it.")
        is_same = tuple(stored["shape"]) == shape
        edges = stored["runs"].T.ravel()
        return Derived(shape, partial(_within, edges, shape)) if is_same else None, bool(stored["own_codes"])


def _within(edges: np.ndarray, shape: tuple[int, ...], window: Window) -> np.ndarray:
    """Tell which pixels lie in a run. ``edges`` are the runs' starts and stops by turns, in the flattened image."""
    pixels = np.ravel_multi_index(np.ix_(*(range(part.start, part.stop, part.step) for part in window)), shape)
    return np.asarray(np.searchsorted(edges, pixels, "right") % 2 == 1)
