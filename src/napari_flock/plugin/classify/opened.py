"""A Labels layer that shows a label file: it has names, colours and a table, and no model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.labels.renumbering import recoded
from napari_flock.pixels.editing.history import History, Step
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.layers.display import LayerData, levels_of
from napari_flock.plugin.layers.label_files import Channels, placed_labels
from napari_flock.plugin.layers.saving import MAKING_KEY
from napari_flock.plugin.layers.sources import Source
from napari_flock.workflows.work.stored_labels import Legend, StoredLabels

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.workflows.work.work_file import Work


class OpenedLabels(ClassLayer):
    """What stands behind the layer of a label file."""

    def __init__(self, source: Source, stored: StoredLabels, table: pd.DataFrame) -> None:
        super().__init__(source)
        self.stored, self.table, self.is_lazy = stored, table, not isinstance(stored.labels, np.ndarray)
        self.history = History(stored.legend)  # type: ignore[arg-type]
        self._before_merges: list[Any] = []

    def layer_data(self, job: Job) -> LayerData:
        """Return the layer."""
        return self._layer_data(_data(self.stored, job), self.source.name)

    def exact_table(self, layer: Any) -> Callable[[Job], pd.DataFrame]:
        """Return a function, for a worker, that gives the exact table of what is on screen."""
        table, legend = self.table, self.classes
        return (lambda _: legend.described(table)) if self.is_lazy else self._now(layer).table

    def as_work(self, layer: Any) -> Work:
        """Return the work as it is now, for a worker to save."""
        from napari_flock.workflows.work.work_file import Work

        return Work(self._now(layer), self.source.name)

    def merging(self, layer: Any, legend: Legend) -> Callable[[Job], tuple[Any, pd.DataFrame]]:
        """Return a function, for a worker, that gives the layer's data and table under one merge more or fewer."""
        now, is_undone = self._now(layer), len(legend.merges) < len(self.classes.merges)
        (first, *others), before = (self.classes if is_undone else legend).merges[-1], self._before_merges[-1:]

        def work(job: Job) -> tuple[Any, pd.DataFrame]:
            if not is_undone:
                labels = recoded(now.labels, dict.fromkeys(others, first))
            elif self.is_lazy:
                labels = before[0]
            else:  # What has been painted in another class since stays so.
                labels = np.where((now.labels == first) & np.isin(before[0], others), before[0], now.labels)
            merged = replace(now, labels=labels if self.is_lazy else np.asarray(labels), legend=legend)
            return _data(merged, job.part(0, 0.3)), merged.table(job.part(0.3, 1))

        return work

    def take_merge(self, layer: Any, step: Step, data: Any, table: pd.DataFrame) -> None:
        """Take a step with what `merging` has worked out for it."""
        count = len(step.classes.merges)  # type: ignore[attr-defined]
        self._before_merges, self.table = [*self._before_merges, self.shown(layer)][:count], table
        self.go(step)
        self._replace(layer, data, is_editable=not self.is_lazy)

    def _metadata(self) -> dict[str, Any]:
        return {MAKING_KEY: (self.stored.found_by, self.stored.teaching)}

    def _now(self, layer: Any) -> StoredLabels:
        return replace(self.stored, labels=self.shown(layer), legend=self.classes)


def label_layers(path: Path, images: Sequence[Channels], job: Job, field: str | None = None) -> list[LayerData]:
    """Return the layer of a label file. Labels that are too many to be classes get a plain one."""
    source, stored = placed_labels(path, images, field)
    try:
        table = stored.table(job.part(0, 0.7))
    except InputError:
        return [source.labels_layer(_data(stored, job), name=source.name)]
    return [OpenedLabels(source, stored, table).layer_data(job.part(0.7, 1))]


def if_labels(path: Path, images: Sequence[Channels], job: Job) -> list[LayerData] | None:
    """Return the layer of a file that says that it holds labels, and does; else None."""
    from napari_flock.io.labels.label_reading import is_label_file

    with suppress(InputError):  # Such as a mask of probabilities, which is an image.
        return label_layers(path, images, job) if is_label_file(path) else None
    return None


def _data(stored: StoredLabels, job: Job) -> Any:
    if isinstance(stored.labels, np.ndarray):
        return np.require(stored.labels, requirements="W")
    levels = levels_of(ImageRecord(stored.labels, stored.record.pixel_axes), job)
    return levels if levels[1:] else levels[0]
