"""Laying the labels given to crops back on the image that they were cut from."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from napari_flock.analysis.class_map import ClassMap, held_if_small, pixel_sizes, size_column
from napari_flock.analysis.objects.measuring import real_positions
from napari_flock.annotation.annotator import Annotator
from napari_flock.annotation.folder.catalogue import positions
from napari_flock.annotation.folder.scanning import path_keys
from napari_flock.annotation.project.statuses import Status
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io import filenames
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.lazy import Derived
from napari_flock.io.image.record import ImageRecord, Window
from napari_flock.io.tables.spreadsheet import write_csv
from napari_flock.workflows.comparing import write_class_map
from napari_flock.workflows.crops.lists import CropList
from napari_flock.workflows.single import without_float_noise


class CropLabels(NamedTuple):
    """A label image: value 1 is ``names[0]``, and so on. Crops with several labels get a value of their own."""

    labels: np.ndarray
    names: list[str]
    counts: list[int]


class CropAnswers(NamedTuple):
    """For each crop and label "yes", "no" or nothing; and each crop's value in a label image, with their names."""

    words: pd.DataFrame
    values: np.ndarray
    names: list[str]

    def check_any(self) -> None:
        """Refuse to put back nothing."""
        if not self.values.any():
            raise InputError("No crop has a label yet. Mark some yes, and submit them.")


def answers_for(
    annotator: Annotator, files: Sequence[str], digests: np.ndarray, labels: Sequence[str] | None, predictions: bool
) -> CropAnswers:
    """Return what a folder's project says of crops, which are known by name or else by their digests."""
    catalogue, labels = annotator.catalogue, annotator.labels if labels is None else list(labels)
    places = positions(path_keys(list(files)), catalogue.keys)
    places = np.where(places >= 0, places, positions(digests, catalogue.digests))  # Those that were renamed.
    annotator.check_known(labels)
    meanings = {Status.YES: "yes", Status.NO: "no"}
    meanings |= {Status.PREDICTED_YES: "yes", Status.PREDICTED_NO: "no"} if predictions else {}
    lookup = np.array([meanings.get(Status(code), "") for code in range(len(Status))])
    columns = {label: np.append(lookup[annotator.statuses(label)], "")[places] for label in labels}
    words = pd.DataFrame(columns, index=range(len(places)))
    has = words.eq("yes").to_numpy(bool)
    several = has.sum(axis=1) > 1
    mixes, mix_of = np.unique(has[several], axis=0, return_inverse=True)
    values = has @ np.arange(1, len(labels) + 1)
    values[several] = len(labels) + 1 + mix_of.ravel()
    return CropAnswers(words, values, [*labels, *(" + ".join(itertools.compress(labels, mix)) for mix in mixes)])


def labels_from_crops(
    annotator: Annotator, *, labels: Sequence[str] | None = None, predictions: bool = True
) -> CropLabels:
    """Return the labels given in a folder from `cut_tiles` or `crop_objects` as a label image of their source."""
    crops = CropList.load(annotator.folder)
    _, values, names = answers_for(annotator, crops.names, crops.digests, labels, predictions)
    return CropLabels(_painted(crops, values), names, np.bincount(values, minlength=len(names) + 1)[1:].tolist())


@dataclass(frozen=True, eq=False)
class CropMap:
    """The labels of an image's crops, on its grid.

    Attributes
    ----------
    class_map : ClassMap
        0 where a crop has no label, and where the image has no data.
    table : DataFrame
        A row for each crop: its file and label, its centre in pixels and on the map, and its real size.
    areas : DataFrame
        A row for each label: its crops, pixels and real size.
    n_undecided : int
        The crops that have no label, and have not been refused for each.
    """

    class_map: ClassMap
    table: pd.DataFrame
    areas: pd.DataFrame
    n_undecided: int

    @property
    def note(self) -> str:
        """A sentence on the undecided crops, if there are any."""
        return f"Crops that are undecided, and in no label's size: {self.n_undecided:,}." if self.n_undecided else ""

    @staticmethod
    def paths(path: Path) -> list[Path]:
        """Return the files that `write` makes."""
        return [path, *(path.with_name(f"{filenames.stem(path)}_{kind}.csv") for kind in ("areas", "crops"))]

    def write(self, path: filenames.StrPath, job: Job | None = None) -> None:
        """Write the label file, and both tables beside it."""
        write_class_map(Path(path), self.class_map, job or Job())
        for table, target in zip((self.areas, self.table), self.paths(Path(path))[1:], strict=True):
            write_csv(without_float_noise(table), target)


def map_of_crops(
    annotator: Annotator,
    *,
    like: ImageRecord | None = None,
    labels: Sequence[str] | None = None,
    predictions: bool = True,
) -> CropMap:
    """Return the labels of a folder from `cut_tiles` or `crop_objects` as a named map, with its tables.

    ``like`` is the image. Only a folder that an earlier version cut needs it, to know where it lies.
    """
    crops = CropList.load(annotator.folder)
    answers = answers_for(annotator, crops.names, crops.digests, labels, predictions)
    answers.check_any()
    axes = like.pixel_axes if like else crops.axes or "TZYX"[-len(crops.shape) :]
    geometry = like.geometry if like else crops.geometry or Geometry()
    record, names = ImageRecord(_painted(crops, answers.values), axes, geometry=geometry), ["", *answers.names]

    middles = dict(zip(axes, (crops.boxes.sum(axis=2).T - 1) / 2, strict=True))
    table = pd.DataFrame({"crop": crops.names, "class": answers.values, "name": np.take(names, answers.values)})
    table = table.assign(**{"frame" if axis == "T" else axis.lower(): at for axis, at in middles.items()})
    table = table.assign(
        **real_positions(geometry, np.array([middles.get(axis, 0 * middles["X"]) for axis in "ZYX"]).T)
    )
    masks = ((crops.mask(crop), crops.window(crop)) for crop in range(len(table)))
    pixels, sizes = np.transpose([(mask.sum(), (mask * pixel_sizes(record, window)).sum()) for mask, window in masks])
    amounts = {"pixels": pixels.astype(int)} | ({column: sizes} if (column := size_column(record)) else {})
    table = table.assign(**amounts)
    keys = ["frame"] * ("T" in axes) + ["class", "name"]
    sums = {name: (name, "sum") for name in amounts}
    areas = table[table["class"] > 0].groupby(keys, as_index=False).agg(crops=("crop", "size"), **sums)
    undecided = (answers.values == 0) & answers.words.eq("").any(axis=1)
    return CropMap(ClassMap(record, dict(enumerate(answers.names, 1))), table, areas, int(undecided.sum()))


def _painted(crops: CropList, values: np.ndarray) -> Any:
    values = values.astype(np.min_scalar_type(values.max(initial=0)))
    return held_if_small(Derived(crops.shape, partial(_painted_window, crops, values), values.dtype))


def _painted_window(crops: CropList, values: np.ndarray, window: Window) -> np.ndarray:
    lows, highs, steps = np.array([(part.start, part.stop, part.step) for part in window]).T
    painted = np.zeros(-((lows - highs) // steps), values.dtype)
    # Each box, in the window's own indices.
    ends = (-((lows[:, None] - crops.boxes) // steps[:, None])).clip(0, np.array(painted.shape)[:, None])
    for crop in np.flatnonzero((values > 0) & (ends[..., 0] < ends[..., 1]).all(axis=1)).tolist():
        firsts = lows + ends[crop, :, 0] * steps - crops.boxes[crop, :, 0]
        part = painted[tuple(itertools.starmap(slice, ends[crop]))]
        mask = crops.mask(crop)[tuple(map(slice, firsts, firsts + steps * part.shape, steps))]
        part[mask] = values[crop]
    return painted
