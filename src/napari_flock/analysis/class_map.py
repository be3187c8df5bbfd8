"""The one record in which labels come to be analysed, whether from a result, a file or an array."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.analysis.taught import TaughtPixels
from napari_flock.errors import InputError
from napari_flock.io.image.areas import Areas
from napari_flock.io.image.record import ImageRecord, Window, as_record
from napari_flock.io.labels.label_reading import LabelImage, coverage_of, on_grid_of, read_labels, whole_numbers
from napari_flock.io.labels.renumbering import codes_by_name, comparable, given_names, recoded

MOST_BYTES_HELD = 2**29
"""A map that is made here is a NumPy array up to this size, and beyond it is worked out where it is read."""

_PLANE_EDGE, _VOLUME_EDGE = 1024, 128


@dataclass(frozen=True, eq=False)
class ClassMap:
    """Labels with what is known about their classes.

    Attributes
    ----------
    record : ImageRecord
        The labels on their grid, with no channel axis. 0 is no class.
    names, colors : dict of int to str
        Of the classes for which they are known.
    found_by : str, optional
        What found the classes with no help, so that their numbers mean nothing by themselves. It is equal for two
        maps whose numbers mean the same.
    taught : array-like, optional
        Not 0 at the pixels that taught the model.
    image : ImageRecord, optional
        The image that was classified.
    notes : tuple of str
        What reading decided or left out.
    seem_found : bool
        Whether they are a file's, and look like found classes.
    coverage, is_drawn
        As for `LabelImage`.
    """

    record: ImageRecord
    names: dict[int, str] = field(default_factory=dict)
    colors: dict[int, str] = field(default_factory=dict)
    found_by: str | None = None
    taught: Any = None
    image: ImageRecord | None = None
    notes: tuple[str, ...] = ()
    seem_found: bool = False
    coverage: Any = None
    is_drawn: bool = False

    @property
    def labels(self) -> Any:
        """The labels: a NumPy array, or a lazy one that is sliced like it. NumPy takes the map itself as this."""
        return self.record.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.labels, dtype) if copy else np.asarray(self.labels, dtype)

    def name(self, code: int) -> str:
        """Return what a class is called."""
        return self.names.get(code, f"Class {code}" if code else "Background")

    @property
    def given_names(self) -> dict[int, str]:
        """The names that say more than a number, as they are compared."""
        return given_names(self.names)

    def by_name(self) -> "ClassMap":
        """Return the map in which classes of one name are one class."""
        first = codes_by_name(self.names)
        moves = {code: first[name] for code, name in self.given_names.items() if first[name] != code}
        if not moves:
            return self
        names = {code: name for code, name in self.names.items() if code not in moves}
        notes = (*self.notes, "Classes that share a name count as one.")
        return replace(self.with_labels(recoded(self.labels, moves)), names=names, notes=notes)

    def with_labels(self, labels: Any) -> "ClassMap":
        """Return the same classes with other labels, such as painted ones; the map itself for None."""
        if labels is not None and tuple(labels.shape) != self.record.shape:
            raise InputError(f"The labels have shape {tuple(labels.shape)}, but the image has {self.record.shape}.")
        return self if labels is None else replace(self, record=replace(self.record, data=labels, levels=()))


def codes_among(names: Mapping[int, str], classes: int | str | Sequence[int | str]) -> list[int]:
    """Return the numbers of classes that are given by number or by name. With no ``names``, any number will do."""
    codes: list[int] = []
    for each in [classes] if isinstance(classes, str) or np.ndim(classes) == 0 else classes:  # type: ignore[union-attr]
        text = comparable(str(each))
        named = [code for code, name in names.items() if isinstance(each, str) and comparable(name) == text]
        if not named and not (text.isdecimal() and int(text) > 0 and (not names or int(text) in names)):
            known = ", ".join(f"{code} ({name})" for code, name in names.items()) or "numbered from 1"
            raise InputError(f"There is no class “{each}”; the classes are {known}.")
        codes += named or [int(text)]
    if not codes:
        raise InputError("Choose at least one class.")
    return sorted(set(codes))


def as_class_map(labels: Any, like: ClassMap | None = None, *, field: str | None = None) -> ClassMap:
    """Return a result, a `LabelImage`, a path or an array as a `ClassMap`, on the grid of ``like`` if that is given.

    ``field`` is as for `read_labels`.
    """
    if isinstance(labels, str | os.PathLike):
        grid, names = (like.record, like.names) if like else (None, None)
        return as_class_map(read_labels(labels, grid, field=field, names=names))
    found = getattr(labels, "class_map", labels)
    if isinstance(found, LabelImage):
        known = {part: getattr(found, part) for part in ("found_by", "notes", "coverage", "is_drawn")}
        found = ClassMap(found.record, found.names, found.colors, **known)
        found = of_file(found, path) if like is None and (path := found.record.path) else found
    elif not isinstance(found, ClassMap):
        record = as_record(labels, channel_axis=None)
        if "C" in record.axes:
            raise InputError(f"{record.path or 'The image'} has channels, so it is no label image. Classify it first.")
        if like is not None and not isinstance(labels, ImageRecord):
            if record.shape != like.record.shape:
                raise InputError(f"Labels of shape {like.record.shape} cannot be compared with ones of {record.shape}.")
            record = ImageRecord(record.data, like.record.axes, geometry=like.record.geometry)
        found = ClassMap(whole_numbers(record), coverage=coverage_of(record))
    if like is None or (found.record.geometry is like.record.geometry and found.record.shape == like.record.shape):
        return found
    notes = list(found.notes)
    record = replace(on_grid_of(like.record, found.record, notes), sources=found.record.sources)
    coverage = coverage_of(found.record, like.record, found.coverage)
    return replace(found, record=record, notes=tuple(notes), coverage=coverage)


def of_file(classes: ClassMap, path: Path) -> ClassMap:
    """Return the classes of a label file with what its side file says of their making."""
    return with_teaching(classes, TaughtPixels.beside(path))


def with_teaching(classes: ClassMap, teaching: TaughtPixels | None) -> ClassMap:
    """Return a file's classes with the pixels that taught them. Found ones may say so only by their names."""
    taught, notes = teaching and teaching.pixels(classes.record.shape), classes.notes
    if teaching is not None and taught is None:
        notes += ("The list of the pixels that taught the model is of another grid, so they are not left out.",)
    seem_found = not (teaching and teaching.own_codes) and len(classes.given_names) < len(classes.names)
    return replace(classes, taught=taught, seem_found=seem_found, notes=notes)


def grid_of(image: ImageRecord) -> ClassMap:
    """Return an empty map on an image's grid, for `as_class_map` to put labels on."""
    nothing = np.broadcast_to(np.uint8(0), image.shape)
    return ClassMap(ImageRecord(nothing, image.pixel_axes, geometry=image.geometry, path=image.path))


def windows(record: ImageRecord, edges: Sequence[int] | None = None) -> list[Window]:
    """Return blocks that cover an image row by row. Their ``edges`` are by default one frame of a few megapixels."""
    if edges is None:
        edge = _VOLUME_EDGE if len(record.pixel_axes.replace("T", "")) == 3 else _PLANE_EDGE
        edges = [1 if axis == "T" else edge for axis in record.pixel_axes]
    cuts = (
        [slice(at, min(at + edge, size)) for at in range(0, size, edge)]
        for size, edge in zip(record.shape, edges, strict=True)
    )
    return list(itertools.product(*cuts))


def size_column(record: ImageRecord) -> str | None:
    """Return the name of a table's column of real sizes, such as ``area_ha``; None if pixels have no known size."""
    unit = record.geometry.pixel_measure()[1]
    return None if unit == "pixels" else f"{'volume' if 'Z' in record.axes else 'area'}_{unit}"


def pixel_sizes(record: ImageRecord, window: Window) -> float | np.ndarray:
    """Return the size of the pixels of a window, in the unit of `size_column`: one number, or one for each."""
    if record.geometry.map is None or not isinstance(areas := record.geometry.map.areas, Areas):
        return float(record.geometry.pixel_measure()[0])
    shape, plane = [part.stop - part.start for part in window], [record.pixel_axes.index(axis) for axis in "YX"]
    sizes = areas.within(*(np.arange(window[at].start, window[at].stop) for at in plane)) / 1e4
    return np.broadcast_to(np.moveaxis(sizes.reshape(sizes.shape + (1,) * (len(shape) - 2)), (0, 1), plane), shape)


def held_if_small(array: Any) -> Any:
    """Return a lazy array as a NumPy array if it is at most `MOST_BYTES_HELD`."""
    if math.prod(array.shape) * array.dtype.itemsize > MOST_BYTES_HELD:
        return array
    held = np.empty(array.shape, array.dtype)
    for window in windows(ImageRecord(array, "TZYX"[-held.ndim :])):  # Working it out takes far more than it holds.
        held[window] = array[window]
    return held
