"""napari's brush, put on the right layer with the right label."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_flock.pixels.settings import LARGEST_CODE
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.teach.teaching import Teaching
from napari_flock.plugin.layers.looking import layer_indices
from napari_flock.plugin.qt.controls import later

_NAPARI_OPACITY, _NAPARI_BRUSH = 0.7, 10
_RING = 20  # Pixels across: clear of the patch that is asked about.
_OPACITY = 0.35  # At which the image shows through the map, and the examples stand out from it.


class Brush(QObject):
    """Paints examples, or fixes pixels if ``teaching`` says so or the layer has no model.

    Attributes
    ----------
    changed : Signal()
        `label` or `tool` is another now.
    """

    changed = Signal()

    def __init__(self, viewer: Any, editor: Editor, teaching: Teaching, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer, self._editor, self._teaching = viewer, editor, teaching
        self._handing_over = later(self, self._hand_over)
        self._was_blank: Any = None
        self.ring_id: Hashable = None
        self._ring_on: Any = None
        editor.changed.connect(self._listen)
        teaching.changed.connect(self._listen)
        teaching.stroked.connect(self._on_stroked)
        viewer.layers.selection.events.active.connect(self._on_changed)

    @property
    def is_teaching(self) -> bool:
        """Whether a stroke is an example."""
        session = self._editor.session
        return session is not None and (session.is_lazy or not self._teaching.is_fixing)

    @property
    def _layer(self) -> Any:
        return self._teaching.layer if self.is_teaching else self._editor.layer

    @property
    def label(self) -> int:
        """The class that is painted."""
        layer = self._editor.layer if self._layer is None else self._layer
        return 1 if layer is None else max(int(layer.selected_label), 1)

    @property
    def tool(self) -> str | None:
        """The mode of the layer that is painted on, such as "paint" or "erase"; None unless that layer is selected."""
        layer, active = self._layer, self._viewer.layers.selection.active
        return None if layer is None or active is None or active.unique_id != layer.unique_id else str(layer.mode)

    def paint(self, label: int | None = None) -> None:
        """Take up the brush, with ``label`` or the one that it has."""
        self._take_up("paint", label or self.label)

    def paint_new(self) -> None:
        """Take up the brush with a label that no class has."""
        if (shown := self._editor.shown) is not None:
            is_blank = self._editor.session is not None and self._editor.session.is_blank
            used = {*(() if is_blank else shown.table["class"].tolist()), *self._teaching.waiting_labels}
            most = LARGEST_CODE if self.is_teaching else np.iinfo(self._editor.layer.dtype).max
            last = max(used, default=0)  # Masks often have the highest number that their type holds.
            self.paint(last + 1 if last < most else min(set(range(1, most + 1)) - used, default=most))

    def erase(self) -> None:
        """Take up the eraser."""
        self._take_up("erase", self.label)

    def mark(self, pixel: Sequence[int] | None) -> None:
        """Put a ring round a pixel, until the next stroke."""
        ring = next((layer for layer in self._viewer.layers if layer.unique_id == self.ring_id), None)
        shown, layer = self._editor.shown, self._editor.layer
        if pixel is None or shown is None:
            if ring is not None:
                ring.visible = False
            return
        place, active = [layer_indices(shown.source, layer, pixel)], self._viewer.layers.selection.active
        if ring is not None and self._ring_on is shown:
            ring.data, ring.selected_data, ring.visible = place, set(), True
            return
        self.mark(None)
        look = {"size": _RING, "face_color": "transparent", "border_color": "white", "border_width": 0.06}
        ring = self._viewer.add_points(place, name="look here", **look, **shown.source.placement.layer_options())
        self.ring_id, self._ring_on, self._viewer.layers.selection.active = ring.unique_id, shown, active

    def _on_stroked(self) -> None:
        self._fade_map()
        self.mark(None)

    def _take_up(self, tool: str, label: int) -> None:
        if self._editor.shown is None or (self._editor.shown.is_lazy and not self.is_teaching):
            return
        self._editor.pick_out(())
        if self.is_teaching:
            layer = self._teaching.shown_layer(label)
            self._fade_map()
            self._teaching.warm_up()
        else:
            layer = self._editor.layer
        layer.visible, layer.selected_label = True, label
        self._viewer.layers.selection.active = layer
        layer.mode = tool
        self.changed.emit()

    def _fade_map(self) -> None:
        if self._editor.layer.opacity == _NAPARI_OPACITY:
            self._editor.layer.opacity = _OPACITY

    def _listen(self) -> None:
        for layer in (self._editor.layer, self._teaching.layer):
            if layer is not None:
                layer.events.mode.connect(self._on_changed)  # napari connects a callback only once.
                layer.events.selected_label.connect(self._on_changed)
        session = self._editor.session
        if session is not None and session.is_blank != (session is self._was_blank):
            self._editor.layer.visible = not session.is_blank
            self._was_blank = session if session.is_blank else None

    def _on_changed(self) -> None:
        self._handing_over.start()
        self.changed.emit()

    def _hand_over(self) -> None:
        """Move napari's own brush from the map to the examples. On the map, a stroke would skip what agrees with it."""
        layer, active = self._editor.layer, self._viewer.layers.selection.active
        if not self.is_teaching or active is None or active.unique_id != layer.unique_id:
            return
        if (tool := str(layer.mode)) in ("paint", "polygon") and layer.selected_label:
            layer.mode = "pan_zoom"
            self._take_up(tool, int(layer.selected_label))
            if layer.brush_size != _NAPARI_BRUSH:
                self._layer.brush_size = layer.brush_size
