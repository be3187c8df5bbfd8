"""A Labels layer of classes, which mirrors the `Session` behind it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.utils import CyclicLabelColormap

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.pixels.editing.canvas import Canvas
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.session import Session
from napari_flock.plugin.layers.sources import Source

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import Classification

_SESSION_KEY = "napari_flock_session"
_N_LABELS = 256
_MOST_VALUES_COUNTED_AT_ONCE = 1 << 27
_MOST_PIXELS_AHEAD = 1500**2


@dataclass(frozen=True, eq=False)
class View:
    """All that is slow to work out about some labels, so that the GUI thread has only to show it."""

    canvas: Canvas
    data: Any
    table: pd.DataFrame
    is_estimate: bool
    fit_problem: str | None
    histogram: tuple[Any, Any] | None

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


class LayerSession:
    """What stands behind one layer of classes. It lives in the layer's metadata, and so as long as the layer.

    Attributes
    ----------
    source : Source
    source_ids : tuple
        The unique ids of the layers that were classified.
    is_applied : bool
        Whether the classes come from other images, and so must not be found anew.
    view : View
    work : Session
        The classes, the painted pixels and the history.
    table : pandas.DataFrame
        The class table of what is on screen, painting included.
    is_estimate : bool
        Whether that table comes from a sample.
    is_outdated : bool
        Whether the image's pixels have been replaced since they were classified.
    """

    table: pd.DataFrame

    def __init__(self, source: Source, source_ids: Sequence[Hashable], view: View, *, is_applied: bool) -> None:
        self.is_applied = is_applied
        self.source = source
        self.source_ids = tuple(source_ids)
        self.work = Session(view.canvas)
        self.is_outdated = False
        self._layer_id: Hashable = None
        self._layer_name = ""
        self._layer_shape: tuple[int, ...] = ()
        self._is_replaced = False
        self._shown_palette = self._palette(())
        self._take(view)

    def __deepcopy__(self, memo: dict[int, Any]) -> LayerSession:
        return self

    @staticmethod
    def of(layer: Any) -> LayerSession | None:
        """Return the session of ``layer``. A duplicate of our layer has none."""
        session = layer.metadata.get(_SESSION_KEY)
        return session if session is not None and session._layer_id == layer.unique_id else None

    @property
    def classes(self) -> ClassList:
        """The classes as they are now."""
        return self.work.classes

    @property
    def result(self) -> Classification:
        """The classification without painting. Its names and colours may be out of date: see `classes`."""
        return self.view.canvas.result

    def add_layer(self, viewer: Any) -> Any:
        """Add the layer to ``viewer``, and return it."""
        layer = self.source.add_labels(
            viewer,
            self.view.data,
            name=f"{self.source.name} classes",
            colormap=_colormap(self._shown_palette),
            features=self._features(),
            metadata={**self._metadata(), _SESSION_KEY: self},
        )
        self._layer_id, self._layer_name, self._layer_shape = layer.unique_id, layer.name, tuple(layer.data.shape)
        layer.editable = not self.view.canvas.is_lazy
        layer.events.paint.connect(self._on_paint)
        layer.events.data.connect(self._on_replaced)
        layer.events.labels_update.connect(self._on_paint)  # The first comes only when the mouse is let go.
        return layer

    def misfit(self, layer: Any) -> str | None:
        """Say why the layer can no longer be counted or saved, if it has been given an array that does not fit."""
        if (shape := tuple(layer.data.shape)) != self._layer_shape:
            return f"The layer now holds an array of shape {shape}, not {self._layer_shape}. Classify again."
        if self.view.canvas.is_lazy and self._is_replaced:
            return "The layer's labels have been replaced, and are too large to be followed. Classify again."
        return None

    def problem(self, layer: Any) -> str | None:
        """Say why no new labels can be worked out for the layer, if so."""
        outdated = "The image's pixels have been replaced, and these classes are of the old ones. Classify again."
        return self.misfit(layer) or (outdated if self.is_outdated else None)

    def shown(self, layer: Any) -> Any:
        """Return the labels that are on screen, with the shape of the record's pixels."""
        if misfit := self.misfit(layer):
            raise InputError(misfit)
        data = layer.as_layer_data_tuple()[0]
        return self.source.placement.pixels(data[0] if layer.multiscale else data)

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

    def is_untouched(self, layer: Any) -> bool:
        """Tell whether the user has not renamed, locked, painted on or edited the layer."""
        if layer.name != self._layer_name or layer.locked or self.work.revision:
            return False
        return self.view.canvas.is_lazy or np.array_equal(self.shown(layer), self.result.labels)

    def show(self, layer: Any, view: View) -> None:
        """Put other labels on the layer."""
        self._take(view)
        mode = layer.mode
        layer.editable = False  # This empties napari's own undo history, whose labels mean something else now.
        with layer.events.data.blocker(self._on_replaced):
            layer.data = self.source.placement.layer_data(view.data)
        layer.editable = not view.canvas.is_lazy
        layer.mode = mode

    def describe(self, layer: Any) -> None:
        """Give the layer the current table, names and settings."""
        self.table = self.classes.described(self.table)
        layer.features = self._features()
        layer.metadata.update(self._metadata())

    def pick_out(self, layer: Any, labels: Sequence[int]) -> None:
        """Colour the layer, showing only the classes ``labels``, or all if there are none."""
        palette = self._palette(labels if len(labels) > 1 else ())
        if palette != self._shown_palette:  # Each assignment makes napari draw the layer again.
            if layer.show_selected_label:
                layer.show_selected_label = False  # It is kept in the colormap, and would not carry over.
            layer.colormap, self._shown_palette = _colormap(palette), palette
        if len(labels) == 1:
            layer.selected_label = labels[0]
        if layer.show_selected_label != (len(labels) == 1):
            layer.show_selected_label = len(labels) == 1

    def _take(self, view: View) -> None:
        self.view, self.is_estimate = view, view.is_estimate
        self.table = self.classes.described(view.table)

    def _on_paint(self) -> None:
        self.work.note_painting()

    def _on_replaced(self) -> None:
        self._is_replaced = True
        self.work.note_painting()

    def _palette(self, only: Sequence[int]) -> list[str]:
        """Return a colour for each label from 1 to 255, clear for those that are not among ``only``, if any is."""
        return [self.classes.color(c) + ("00" if only and c not in only else "ff") for c in range(1, _N_LABELS)]

    def _features(self) -> pd.DataFrame:
        return self.table.rename(columns={"class": "index"})

    def _metadata(self) -> dict[str, Any]:
        model = self.classes.model
        return {
            "n_clusters": model.n_clusters,
            "settings": asdict(model.settings),
            "model": model,
            "table_is_estimate": self.is_estimate,
        }


def _colormap(palette: Sequence[str]) -> CyclicLabelColormap:
    # A cycle as long as uint8 gives each label its own colour. A DirectLabelColormap would too, but its first use
    # makes napari compile a numba dictionary, for seconds and on the GUI thread.
    colors = np.frombuffer(bytes.fromhex("00000000" + "".join(color[1:] for color in palette)), np.uint8)
    return CyclicLabelColormap(colors=colors.reshape(-1, 4) / 255)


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
