"""What stands behind any Labels layer that the panel can show: its table, names, colours and history."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from napari.utils import CyclicLabelColormap

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.pixels.editing.history import History, Step
from napari_flock.plugin.layers.display import LayerData
from napari_flock.plugin.layers.sources import Source

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.workflows.work.work_file import Work

_SESSION_KEY = "napari_flock_session"
_LARGEST_BYTE = 255


class ClassLayer:
    """It lives in the layer's metadata, and so as long as the layer.

    Attributes
    ----------
    source : Source
    history : History
    table : pandas.DataFrame
        The class table of what is on screen, painting included.
    is_estimate : bool
        Whether that table comes from a sample.
    is_lazy : bool
        Whether the labels are read or computed as they are looked at, and so cannot be painted.
    changes : int
        Goes up with all that a person does to the layer.
    has_strokes : bool
        Whether that includes painting.
    has_uncounted : bool
        Whether a stroke has been noted that the table may not show yet.
    saved : (Path, int) or None
        The work file that it was last saved in or opened from, and `changes` then.
    key : str
        Names the copy that is kept of unsaved work.
    """

    history: History
    table: pd.DataFrame
    is_lazy: bool

    def __init__(self, source: Source) -> None:
        self.source, self.is_estimate = source, False
        self.changes, self.has_uncounted, self.has_strokes, self.key = 0, False, False, uuid.uuid4().hex
        self.saved: tuple[Path | None, int] = (None, 0)
        self._layer_id: Hashable = None
        self._layer_name = ""
        self._layer_shape: tuple[int, ...] = ()
        self._is_replaced = False
        self._shown_palette: list[str] = []

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @classmethod
    def of(cls, layer: Any) -> Self | None:
        """Return what stands behind ``layer``, if it is of this kind. A duplicate of our layer has nothing."""
        session = layer.metadata.get(_SESSION_KEY)
        if not isinstance(session, cls):
            return None
        if session._layer_id is None:
            session._adopt(layer)
        return session if session._layer_id == layer.unique_id else None

    @property
    def classes(self) -> Any:
        """The name and colour of each label, as they are now."""
        return self.history.classes

    @property
    def is_saved(self) -> bool:
        """Whether nothing has been done since the work was made, opened or saved."""
        return self.changes == self.saved[1]

    def exact_table(self, layer: Any) -> Callable[[Job], pd.DataFrame]:
        """Return a function, for a worker, that gives the exact table of what is on screen."""
        raise NotImplementedError

    def as_work(self, layer: Any) -> Work:
        """Return the work as it is now, for a worker to save."""
        raise NotImplementedError

    def go(self, step: Step) -> None:
        """Take a step that changes no pixel's class."""
        self.history.take(step)
        self.changes += 1

    def note_stroke(self) -> None:
        """Count a stroke of the person's."""
        self.changes, self.has_strokes = self.changes + 1, True

    def misfit(self, layer: Any) -> str | None:
        """Say why the layer can no longer be counted or saved, if it has been given an array that does not fit."""
        if (shape := tuple(layer.data.shape)) != self._layer_shape:
            return f"The layer now holds an array of shape {shape}, not {self._layer_shape}. Classify again."
        if self.is_lazy and self._is_replaced:
            return "The layer's labels have been replaced, and are too large to be followed. Classify again."
        return None

    def problem(self, layer: Any) -> str | None:
        """Say why no new labels can be worked out for the layer, if so."""
        return self.misfit(layer)

    def shown(self, layer: Any) -> Any:
        """Return the labels that are on screen, with the shape of the record's pixels."""
        if misfit := self.misfit(layer):
            raise InputError(misfit)
        data = layer.as_layer_data_tuple()[0]
        return self.source.placement.pixels(data[0] if layer.multiscale else data)

    def describe(self, layer: Any) -> None:
        """Give the layer the current table, names and settings."""
        self.table = self.classes.described(self.table)
        layer.features = self._features()
        layer.metadata.update(self._metadata())

    def pick_out(self, layer: Any, labels: Sequence[int]) -> None:
        """Colour the layer, showing only the classes ``labels``, or all if there are none."""
        palette = self.palette(labels if len(labels) > 1 else ())
        if palette != self._shown_palette:  # Each assignment makes napari draw the layer again.
            if layer.show_selected_label:
                layer.show_selected_label = False  # It is kept in the colormap, and would not carry over.
            layer.colormap, self._shown_palette = colormap(palette), palette
        if len(labels) == 1:
            layer.selected_label = labels[0]
        if layer.show_selected_label != (len(labels) == 1):
            layer.show_selected_label = len(labels) == 1

    def palette(self, only: Sequence[int] = ()) -> list[str]:
        """Return a colour for each label from 1, clear for those that are not among ``only``, if any is."""
        codes = set(self.table["class"].tolist())
        last = max(codes, default=0)
        return [
            self.classes.color(c) + ("00" if only and c not in only else "ff")
            if c <= _LARGEST_BYTE or c in codes or c > last
            else "#808080ff"
            for c in range(1, _LARGEST_BYTE + 1 if last < _LARGEST_BYTE else last + _LARGEST_BYTE)
        ]

    def _layer_data(self, data: Any, name: str) -> LayerData:
        self._shown_palette = self.palette()
        return self.source.labels_layer(
            data,
            name=name,
            colormap=colormap(self._shown_palette),
            features=self._features(),
            metadata={**self._metadata(), _SESSION_KEY: self},
        )

    def _adopt(self, layer: Any) -> None:
        self._layer_id, self._layer_name, self._layer_shape = layer.unique_id, layer.name, tuple(layer.data.shape)
        layer.editable = not self.is_lazy
        layer.events.paint.connect(self._on_paint)
        layer.events.data.connect(self._on_replaced)
        layer.events.labels_update.connect(self._on_paint)  # The first comes only when the mouse is let go.

    def _replace(self, layer: Any, data: Any, *, is_editable: bool) -> None:
        mode, layer.editable = layer.mode, False  # This empties napari's own undo history, which no longer fits.
        with layer.events.data.blocker(self._on_replaced):
            layer.data = self.source.placement.layer_data(data)
        layer.editable, layer.mode = is_editable, mode

    def _on_paint(self) -> None:
        self.note_stroke()
        self.has_uncounted = True

    def _on_replaced(self) -> None:
        self._is_replaced = True
        self._on_paint()

    def _features(self) -> pd.DataFrame:
        return self.table.rename(columns={"class": "index"})

    def _metadata(self) -> dict[str, Any]:
        raise NotImplementedError


def colormap(palette: Sequence[str]) -> CyclicLabelColormap:
    """Return the colormap in which label 1 has the first colour."""
    # A cycle as long as the labels go gives each its own colour. A DirectLabelColormap would too, but its first use
    # makes napari compile a numba dictionary, for seconds and on the GUI thread.
    colors = np.frombuffer(bytes.fromhex("00000000" + "".join(color[1:] for color in palette)), np.uint8)
    return CyclicLabelColormap(colors=colors.reshape(-1, 4) / 255)
