"""A Labels layer of classes, which mirrors the `Session` behind it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.analysis.remembering import remembered
from napari_flock.analysis.taught import TaughtPixels
from napari_flock.execution import Job
from napari_flock.pixels.editing.canvas import Canvas
from napari_flock.pixels.editing.history import Step
from napari_flock.pixels.editing.session import Session
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.strokes import Strokes
from napari_flock.plugin.layers.saving import MAKING_KEY
from napari_flock.plugin.layers.sources import Source

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import Classification, PixelModel
    from napari_flock.workflows.work.work_file import Work

_MOST_VALUES_COUNTED_AT_ONCE = 1 << 27  # The most that the labels wait for; counting them takes under a second.
_MOST_PIXELS_AHEAD = 1500**2  # About a canvas.


@dataclass(frozen=True, eq=False)
class View:
    """All that is slow to work out about some labels, so that the GUI thread has only to show it."""

    canvas: Canvas
    data: Any
    table: pd.DataFrame
    is_estimate: bool
    fit_problem: str | None
    histogram: tuple[Any, Any] | None

    @cached_property
    def lazy_labels(self) -> Any:
        """The labels, if they are lazy, as an array that computes each block once for all measurements."""
        return remembered(self.canvas.labels, self.canvas.result.record.pixel_axes)

    @classmethod
    def of(cls, canvas: Canvas, job: Job) -> View:
        """Work it out. The labels of a large image do not wait for its table, which is an estimate at first."""
        result, data = canvas.result, canvas.labels
        if canvas.is_lazy and len(levels := result.pyramid()) > 1:
            data = _with_overview(levels)
        record = result.record
        is_estimate = canvas.is_lazy or math.prod(record.shape) * record.n_channels > _MOST_VALUES_COUNTED_AT_ONCE
        table = result.estimated_table if is_estimate else canvas.table(job)
        histogram = result.histogram() if record.n_channels == 1 else None
        return cls(canvas, data, table, is_estimate, result.fit_problem, histogram)


@dataclass
class SharedModel:
    """The newest taught model of images that have the same classes, so that strokes on each teach all."""

    latest: PixelModel | None = None


class LayerSession(ClassLayer):
    """What stands behind a layer of classes that has a model.

    Attributes
    ----------
    source_ids : tuple
        The unique ids of the layers that were classified.
    is_applied : bool
        Whether the classes come from other images, and so must not be found anew.
    view : View
    work : Session
        The classes, the examples, the painted pixels and the history.
    is_outdated : bool
        Whether the image's pixels have been replaced since they were classified.
    is_warm : bool
        Whether the pixels have been described for teaching.
    strokes : Strokes or None
        The layer of examples, once there has been one.
    only_painted : bool
        Whether the found classes are to be dropped as soon as two classes have examples.
    shared : SharedModel
    heard : PixelModel or None
        What was the latest there when this image last gave or took a model.
    """

    def __init__(
        self,
        source: Source,
        source_ids: Sequence[Hashable],
        view: View,
        *,
        is_applied: bool,
        work: Session | None = None,
    ) -> None:
        super().__init__(source)
        self.is_applied, self.source_ids = is_applied, tuple(source_ids)
        self.work = work or Session(view.canvas)
        self.history, self.is_lazy = self.work.history, view.canvas.is_lazy
        self.is_outdated = self.is_warm = self._is_previewing = False
        self.only_painted = self.has_only_painted
        self.strokes: Strokes | None = None
        self.shared = SharedModel()
        self.heard: PixelModel | None = None
        self._take(view)

    @property
    def result(self) -> Classification:
        """The classification without painting. Its names and colours may be out of date: see `classes`."""
        return self.view.canvas.result

    @property
    def has_only_painted(self) -> bool:
        """Whether the model's classes are exactly those that have examples."""
        lesson = self.work.model.lesson
        return lesson is not None and not lesson.kept

    @property
    def is_blank(self) -> bool:
        """Whether the work starts from strokes alone, and has too few for a map."""
        return self.only_painted and not self.work.model.is_taught and self.work.model.n_clusters == 1

    def add_layer(self, viewer: Any) -> Any:
        """Add the layer to ``viewer``, and return it."""
        data, options, _ = self._layer_data(self.view.data, f"{self.source.name} classes")
        layer = viewer.add_labels(data, **options)
        self.of(layer)
        return layer

    def problem(self, layer: Any) -> str | None:
        """Say why no new labels can be worked out for the layer, if so."""
        outdated = "The image's pixels have been replaced, and these classes are of the old ones. Classify again."
        return self.misfit(layer) or (outdated if self.is_outdated else None)

    def shown(self, layer: Any) -> Any:
        """Return the labels that are on screen, or that were before a `preview`."""
        return self.view.canvas.labels if self._is_previewing else super().shown(layer)

    def follow(self, layer: Any) -> None:
        """Let the session see the layer's array, which may have been replaced from the console."""
        shown = self.shown(layer)
        if not self.view.canvas.is_lazy:
            self.view.canvas.labels = shown

    def exact_table(self, layer: Any) -> Callable[[Job], pd.DataFrame]:
        """Return a function, for a worker, that gives the exact table of what is on screen."""
        self.follow(layer)
        canvas, classes = self.view.canvas, self.classes
        return lambda job: classes.described(canvas.table(job))

    def as_work(self, layer: Any) -> Work:
        """Return the work as it is now, for a worker to save."""
        from napari_flock.workflows.work.work_file import Work

        if not self.misfit(layer):
            self.follow(layer)
        now = Session(self.view.canvas)
        now.history.classes = self.classes
        work = Work(now, self.source.name, only_painted=self.only_painted)
        return work if self.strokes is None else replace(work, waiting=self.strokes.waiting())

    def go(self, step: Step) -> None:
        """Take a step that changes no pixel's class."""
        self.work.go(step)
        self.note_step()

    def note_step(self) -> None:
        """Count a step of the person's, and offer its model to the images that share these classes."""
        self.changes += 1
        if self.work.model.is_taught or self.shared.latest is not None:
            self.shared.latest = self.heard = self.work.model

    def is_untouched(self, layer: Any) -> bool:
        """Tell whether the user has not renamed, locked, painted on or edited the layer."""
        if layer.name != self._layer_name or layer.locked or self.changes or self.misfit(layer):
            return False
        return self.is_lazy or np.array_equal(self.shown(layer), self.result.labels)

    def show(self, layer: Any, view: View) -> None:
        """Put other labels on the layer."""
        self._take(view)
        self._put(layer, view.data, is_preview=False)

    def preview(self, layer: Any, labels: np.ndarray | None) -> None:
        """Show labels that are only partly new, and cannot be painted; with None, the finished ones again."""
        if labels is not None or self._is_previewing:
            self._put(layer, self.view.canvas.labels if labels is None else labels, is_preview=labels is not None)

    def _put(self, layer: Any, data: Any, *, is_preview: bool) -> None:
        self._is_previewing = is_preview
        self._replace(layer, data, is_editable=not (self.is_lazy or is_preview))

    def _take(self, view: View) -> None:
        self.view, self.is_estimate = view, view.is_estimate
        self.table = self.classes.described(view.table)

    def _on_paint(self) -> None:
        super()._on_paint()
        self.work.note_painting()

    def _metadata(self) -> dict[str, Any]:
        model = self.classes.model
        return {
            "n_clusters": model.n_clusters,
            "settings": asdict(model.settings),
            "model": model,
            "table_is_estimate": self.is_estimate,
            MAKING_KEY: (model.found_by, TaughtPixels.of(self.result)),
        }


def _with_overview(levels: list[Any]) -> list[Any]:
    """Compute the small levels now, for napari would compute the first view on the GUI thread."""
    first = next((at for at in range(1, len(levels)) if levels[at].size <= _MOST_PIXELS_AHEAD), None)
    if first is None:
        return levels
    overview = np.asarray(levels[first])
    # Each level of a source without a pyramid costs a pass over it, so the others are cut from this one.
    picks = [
        [np.arange(size) * full // size for size, full in zip(level.shape, overview.shape, strict=True)]
        for level in levels[first + 1 :]
    ]
    return [*levels[:first], overview, *(overview[np.ix_(*indices)] for indices in picks)]
