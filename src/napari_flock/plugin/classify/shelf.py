"""Putting images, results and saved work into the viewer, and knowing whose classes the panel shows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject, Signal

from napari_flock.plugin.classify.adding import LayerQueue
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.inputs import InputForm
from napari_flock.plugin.classify.restoring import Restored, session_on
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.classify.stages import CLASSES, CORRECT, Stages
from napari_flock.plugin.layers.display import LayerData
from napari_flock.plugin.layers.looking import go_to
from napari_flock.plugin.qt.canvas import remove_layers

if TYPE_CHECKING:
    from napari_flock.plugin.classify.results import ResultPanel


class Shelf(QObject):
    """The viewer's layers of classes.

    Attributes
    ----------
    attached : Signal()
        The panel shows other classes now, or none.
    shown : ClassLayer or None
        What stands behind those.
    queue : LayerQueue
    """

    attached = Signal()

    def __init__(self, viewer: Any, inputs: InputForm, stages: Stages, results: Callable[[], ResultPanel]) -> None:
        super().__init__(inputs)
        self._viewer, self._inputs, self._stages, self._results = viewer, inputs, stages, results
        self.queue = LayerQueue(viewer, self)
        self.shown: ClassLayer | None = None
        self._were_visible: dict[Hashable, bool] = {}

    def attach(self, layer: Any) -> None:
        """Show the classes of ``layer`` in the panel, or none."""
        if (shown := None if layer is None else ClassLayer.of(layer)) is not self.shown:
            self.shown = shown
            self._results().editor.attach(layer)
            self.attached.emit()

    def follow_layers(self) -> None:
        """Show the uppermost classes, if those that were shown are gone."""
        results = [layer for layer in self._viewer.layers if ClassLayer.of(layer) is not None]
        if not any(ClassLayer.of(layer) is self.shown for layer in results):
            self.attach(results[-1] if results else None)

    def follow_selection(self) -> None:
        """Show the classes of the selected layer, or those whose examples it holds."""
        if (active := self._viewer.layers.selection.active) is None:
            return
        for layer in self._viewer.layers:
            shown = ClassLayer.of(layer)
            strokes = shown.strokes if isinstance(shown, LayerSession) else None
            if shown is not None and active.unique_id in (layer.unique_id, strokes and strokes.layer_id):
                self.attach(layer)
                return

    def turn_to(self, layer_ids: Sequence[Hashable]) -> bool:
        """Show another image in place of the panel's. Tell whether it has these classes already, and show them."""
        now = self.shown
        assert isinstance(now, LayerSession)
        for layer in self._viewer.layers:
            if layer.unique_id in now.source_ids:
                self._were_visible[layer.unique_id], layer.visible = layer.visible, False
            elif layer.unique_id in layer_ids:
                layer.visible = self._were_visible.pop(layer.unique_id, layer.visible)
        self._set_visible(self._results().editor.layer, False)
        for layer in reversed(self._viewer.layers):
            other = LayerSession.of(layer)
            if other is not None and other.shared is now.shared and set(other.source_ids) == set(layer_ids):
                self._set_visible(layer, True)
                self._viewer.layers.selection.active = layer
                return True
        return False

    def add_result(self, session: LayerSession, keep: Sequence[Hashable] = ()) -> None:
        """Add the layer. An earlier one for the same image makes way, but is only hidden if it holds any work."""
        earlier = [
            (layer, other)
            for layer in self._viewer.layers
            if (other := LayerSession.of(layer)) is not None and other.source_ids == session.source_ids
        ]
        for layer, other in earlier:
            if layer.unique_id not in keep and not other.is_applied and other.is_untouched(layer):
                remove_layers(self._viewer, [layer], self)
            else:
                self._set_visible(layer, False)
        self.attach(session.add_layer(self._viewer))
        self._stages.go_to(CORRECT if session.is_blank or session.work.model.is_taught else CLASSES)

    def add_opened(self, layers: Sequence[LayerData]) -> None:
        """Add the layers of an image or a label file."""

        def show(added: list[Any]) -> None:
            if ClassLayer.of(added[-1]) is not None:
                self._stages.go_to(CORRECT)
            self._viewer.fit_to_view(layers=added)

        self.queue.add(layers, show)

    def add_example(self, layers: Sequence[LayerData], view: View) -> None:
        """Add an image with the classes that a model gave it."""

        def show(added: list[Any]) -> None:
            self._viewer.fit_to_view(layers=added)
            self.add_result(session_on(added, view))

        self.queue.add(layers, show)

    def restore(self, restored: Restored) -> None:
        """Add a piece of saved work, at the slice where the person stopped."""

        def show(added: list[Any]) -> None:
            work, shown = restored.work, restored.session(added)
            self._viewer.fit_to_view(layers=added)
            if isinstance(shown, LayerSession):
                if work.record.valid is not None:
                    self._inputs.masks.add(added[-1].unique_id)
                self.add_result(shown)
                if work.waiting.size:
                    self._results().teaching.add_waiting(work.waiting)
            else:
                self._stages.go_to(CORRECT)
            if len(work.place) == len(work.record.shape):
                go_to(self._viewer, shown.source, self._results().editor.layer, work.place)
            self._results().editor.changed.emit()
            self.attached.emit()

        self.queue.add(restored.layers, show)

    def _set_visible(self, layer: Any, is_visible: bool) -> None:
        """Show or hide a layer of classes together with its examples."""
        session, layer.visible = LayerSession.of(layer), is_visible
        if session and session.strokes and (examples := session.strokes.layer_in(self._viewer)) is not None:
            examples.visible = is_visible
