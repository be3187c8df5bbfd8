"""The panel: it gathers what to classify, starts one worker, and shows the result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui.widgets import PushButton
from napari.layers import Image, Labels
from qtpy.QtCore import QEvent, QSize
from qtpy.QtGui import QHideEvent, QResizeEvent
from qtpy.QtWidgets import QMenu, QSizePolicy, QVBoxLayout, QWidget

from napari_flock.errors import FlockError
from napari_flock.execution import Job, Progress
from napari_flock.plugin.classify import running
from napari_flock.plugin.classify.adding import LayerQueue
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.inputs import InputForm, Request
from napari_flock.plugin.classify.keeping import Recovery
from napari_flock.plugin.classify.opening import Opener
from napari_flock.plugin.classify.restoring import Restored, session_on
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.classify.stages import CLASSES, CORRECT, IMAGE, Stages
from napari_flock.plugin.layers.display import LayerData, contrast_of_all_channels
from napari_flock.plugin.layers.looking import go_to
from napari_flock.plugin.layers.sources import LayerState, Source, bring_channels_forward
from napari_flock.plugin.qt.canvas import remove_layers
from napari_flock.plugin.qt.controls import button, column, later, row
from napari_flock.plugin.qt.dialogs import (
    IMAGE_FILES,
    MASK_FILES,
    MODEL_FILES,
    WORK_FILES,
    ask_file,
    ask_files,
    ask_folder,
)
from napari_flock.plugin.qt.docking import tab_with_other_panel
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label, plain_tooltip

if TYPE_CHECKING:
    from napari_flock.pixels.classification import PixelModel
    from napari_flock.plugin.classify.folder import FolderDialog
    from napari_flock.plugin.classify.results import ResultPanel

_Show = Callable[[LayerSession, Sequence[Hashable]], None]
"""Shows a new result, given the layers that are its masks."""

_WIDTH = 380  # Three buttons, or five tabs, side by side.
_WITHOUT_IMAGE = (
    "Open an image, or drop one on the viewer, then press Classify.\n\n"
    "To try it out, choose File > Open Sample > Flock."
)
_WITHOUT_RESULT = "Press Classify. The number of classes is chosen from the image, and you can change it afterwards."


class ClassifyWidget(QWidget):
    """The dock widget "Classify pixels (DCPSO)"."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer, self._is_closed = napari_viewer, False
        self._needed: set[Hashable] = set()
        self._results: ResultPanel | None = None
        self._folder_dialog: FolderDialog | None = None
        self._queue = LayerQueue(napari_viewer, self)
        self.worker = Worker(self)
        self.status = StatusRow(self.worker)
        self.opener = Opener(napari_viewer, self.worker, self.status)
        self.inputs = InputForm(napari_viewer)
        self.hint = plain_label()
        self.recovery = Recovery(napari_viewer)
        self.strokes_button = button(
            "Start from strokes instead",
            "Paint examples of the classes that you mean, with none found first.",
            self.start_from_strokes,
        )

        self.classify_button = PushButton(text="Classify", tooltip=plain_tooltip("Find the classes of the image."))
        self.classify_button.native.setStyleSheet("font-weight: bold; padding: 6px;")
        self.classify_button.changed.connect(self._on_classify)
        self.open_button = button(
            "Open…", "Open an image with its bands, pixel size and position; labels; or saved work."
        )
        self.open_button.setMenu(QMenu(self))
        self.open_button.menu().addAction("An image, or several files as its channels…").triggered.connect(
            self.ask_for_image
        )
        self.open_button.menu().addAction("A folder of bands, DICOM or Zarr…").triggered.connect(self._ask_for_folder)
        self.open_button.menu().addAction("Labels…").triggered.connect(self._ask_for_labels)
        self.open_button.menu().addAction("Saved work…").triggered.connect(self._ask_for_work)
        self.apply_button = button("Apply model…", "Label the image with classes that were found before.")
        self.apply_button.setMenu(QMenu(self))
        self.apply_current = self.apply_button.menu().addAction("The classes in the table")
        self.apply_current.triggered.connect(self._apply_current)
        self.apply_button.menu().addAction("A saved model…").triggered.connect(self._ask_for_model)
        self.folder_button = button("Run on folder…", "Give many images the same classes.", self.show_folder_dialog)

        self.stages = Stages(column(self.inputs, self.hint, self.strokes_button))
        self._docking = later(self, self._share_side)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.setSpacing(4)
        layout.addWidget(self.classify_button.native)
        layout.addWidget(row(self.open_button, self.apply_button, self.folder_button))
        layout.addWidget(self.opener)
        layout.addWidget(self.status)
        layout.addWidget(self.recovery)
        layout.addWidget(self.stages)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        self.opener.opened.connect(self._add_opened)
        self.opener.restored.connect(self._restore)
        self.recovery.opening_asked.connect(self.open_work)
        self._queue.busy_changed.connect(self._on_busy_changed)
        self.inputs.failed.connect(self.status.show_error)
        self.worker.busy_changed.connect(self._on_busy_changed)
        layers = napari_viewer.layers
        for event in (layers.events.inserted, layers.events.removed, layers.events.reordered, layers.events.renamed):
            event.connect(self._on_layers_changed)
        layers.selection.events.active.connect(self._on_active_changed)
        self._on_layers_changed()

        self.warmer = Worker(self)
        later(self, self._start_warming).start()  # Until the dock is up, it would only compete for the GIL.

    def sizeHint(self) -> QSize:
        """Ask for the width at which nothing is clipped."""
        return QSize(_WIDTH, super().sizeHint().height())

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Look for the other panel, whose opening takes room from this one."""
        self._docking.start(0)
        super().resizeEvent(event)

    def hideEvent(self, event: QHideEvent) -> None:
        """Keep the last strokes: this may be the only sign that the viewer is closing."""
        if self._results is not None:
            self._results.work.keep_copy()
        super().hideEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        """Stop all work when the dock is closed, of which the loss of its parent is the only sign."""
        if event.type() == QEvent.Type.ParentChange:
            self._is_closed = self.parent() is None
            if self._is_closed:
                self._attach(None)
                for worker in self.findChildren(Worker):
                    worker.cancel()
            else:
                self._on_layers_changed()
        super().changeEvent(event)

    @property
    def busy(self) -> bool:
        """Whether something that the user asked for is still under way."""
        return self.worker.busy or self._queue.busy or (self._results is not None and self._results.teaching.busy)

    @property
    def results(self) -> ResultPanel:
        """The lower part of the panel. It is built late, because pandas and the plots are slow to import."""
        if self._results is None:
            from napari_flock.plugin.classify.results import ResultPanel

            self._results = ResultPanel(self._viewer, self.worker, self.status, self.stages)
            self._viewer.dims.events.point.connect(self._on_point)
            self._results.hide()
            self._results.count.refit_asked.connect(self._refit)
            self._results.correct.other_images = self.inputs.every_image
            self._results.correct.image_asked.connect(self._paint_on)
            self.layout().addWidget(self._results, 1)
        return self._results

    @property
    def session(self) -> LayerSession | None:
        """What stands behind the layer of classes that the panel shows, if that has a model."""
        return None if self._results is None else self._results.editor.session

    def classify(self) -> None:
        """Find the classes of the chosen layers."""
        self._run(lambda request, *control: running.label(request, None, *control), self._add_result)

    def start_from_strokes(self) -> None:
        """Make the chosen layers ready for examples, and take up the brush."""
        self._run(running.blank, self._start_blank)

    def apply_model(self, model: PixelModel | Path) -> None:
        """Label the chosen layers with a model, or the one in a file."""
        earlier = self.session if self.session is not None and self.session.work.model is model else None

        def show(session: LayerSession, keep: Sequence[Hashable]) -> None:
            session.is_applied = True
            if earlier is not None:  # From now on, strokes on either image teach both.
                session.shared, session.heard = earlier.shared, earlier.heard
            self._add_result(session, keep)

        self._run(lambda request, *control: running.label(request, model, *control), show)

    def open_image(self, paths: Sequence[Path], series: int | None = None) -> None:
        """Open an image, labels or saved work, or several files as the channels of one image."""
        self.opener.open(paths, series)

    def open_work(self, path: Path) -> None:
        """Carry on with the work in a file."""
        self.opener.open([path])

    def ask_for_image(self) -> None:
        """Ask for files, and open them."""
        if paths := ask_files(self, "Open an image, or several files as its channels", IMAGE_FILES):
            self.open_image(paths)

    def show_folder_dialog(self) -> FolderDialog:
        """Show the window of Run on folder, and return it."""
        from napari_flock.plugin.classify.folder import FolderDialog

        if self._folder_dialog is None:
            self._folder_dialog = FolderDialog(self, self.inputs.read_settings, lambda: self.session)
            self._folder_dialog.example_ready.connect(self._show_example)
            self.results.editor.changed.connect(self._folder_dialog.refresh)
        self._folder_dialog.show()
        self._folder_dialog.raise_()
        return self._folder_dialog

    def _share_side(self) -> None:
        tab_with_other_panel(self)

    def _start_warming(self) -> None:
        self.recovery.look()
        self.warmer.start(_warm_up, lambda _: self.results)

    def _on_classify(self) -> None:
        self.classify()

    def _ask_for_folder(self) -> None:
        if path := ask_folder(self, "Open a folder of band files, a DICOM series or study, or an OME-Zarr"):
            self.open_image([path])

    def _ask_for_labels(self) -> None:
        if path := ask_file(self, "Open labels, or polygons with a class", MASK_FILES):
            self.opener.open_labels(path)

    def _ask_for_work(self) -> None:
        if path := ask_file(self, "Open saved work", WORK_FILES):
            self.open_work(path)

    def _paint_on(self, layer_ids: list[Hashable]) -> None:
        self.inputs.images.value = layer_ids
        self._apply_current()

    def _ask_for_model(self) -> None:
        if path := ask_file(self, "Apply a saved model", MODEL_FILES):
            self.apply_model(path)

    def _apply_current(self) -> None:
        if self.session is not None:
            self.apply_model(self.session.classes.model)

    def _run(self, work: Callable[..., tuple[Source, View]], show: _Show) -> None:
        try:
            request = self.inputs.request()
        except FlockError as error:
            self.status.show_error(str(error))
            return
        self.worker.start(partial(work, request), partial(self._on_labelled, request, show), step="Starting")
        self._needed = {*request.layer_ids, *(key for key in request.mask_ids if self._layer(key) is not None)}

    def _on_labelled(self, request: Request, show: _Show, outcome: tuple[Source, View]) -> None:
        source, view = outcome
        layers = [self._layer(key) for key in request.layer_ids]
        if any(layer is None for layer in layers) or LayerState.of(layers[0]).shape != request.layers[0].shape:
            self.status.show_error("The image layer changed meanwhile, so the result was dropped. Classify again.")
            return
        source = source.following(layers[0])
        dims = self._viewer.dims
        if source.placement.channel_dim == layers[0].ndim - 1 and dims.ndim - 1 in dims.displayed:
            source = self._bring_channels_forward(layers, source)
        show(LayerSession(source, request.layer_ids, view, is_applied=False), request.mask_ids)

    def _start_blank(self, session: LayerSession, keep: Sequence[Hashable]) -> None:
        session.only_painted = True
        self._add_result(session, keep)
        self.results.brush.paint(1)

    def _bring_channels_forward(self, layers: Sequence[Any], source: Source) -> Source:
        with ExitStack() as unnoticed:  # No value changes.
            for layer in layers:
                unnoticed.enter_context(layer.events.data.blocker(self._on_data_replaced))
            source = bring_channels_forward(layers, source)
        if source.record.nodata is not None and isinstance(source.record.data, np.ndarray):
            layers[0].contrast_limits = contrast_of_all_channels(source.record)  # napari's take in the nodata value.
        self._show_chosen()
        self.inputs.show_axes()
        self.status.show_message("napari had taken the channels for columns. They are now on a slider.")
        return source

    def _refit(self, settings: dict[str, Any]) -> None:
        if (session := self.session) is None:
            return
        if session.is_outdated:
            self.status.show_error(str(session.problem(self.results.editor.layer)))
            return
        record, source = session.result.record, session.source
        self.worker.start(
            lambda progress, cancel: running.view_of(record, settings, Job(progress, cancel)),
            lambda view: self._add_result(LayerSession(source, session.source_ids, view, is_applied=False)),
            step="Starting",
        )
        self._needed = {key for key in session.source_ids if self._layer(key) is not None}

    def _add_result(self, session: LayerSession, keep: Sequence[Hashable] = ()) -> None:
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
                for each in (layer, other.strokes.layer_in(self._viewer) if other.strokes else None):
                    if each is not None:
                        each.visible = False
        self._attach(session.add_layer(self._viewer))
        self.stages.go_to(CORRECT if session.is_blank or session.work.model.is_taught else CLASSES)

    def _add_opened(self, layers: Sequence[LayerData]) -> None:
        def show(added: list[Any]) -> None:
            if ClassLayer.of(added[-1]) is not None:
                self.stages.go_to(CORRECT)
            self._viewer.fit_to_view(layers=added)

        self._queue.add(layers, show)

    def _show_chosen(self) -> None:
        self._viewer.fit_to_view(layers=self.inputs.chosen_layers() or None)

    def _show_example(self, layers: Sequence[LayerData], view: View) -> None:
        def show(added: list[Any]) -> None:
            self._show_chosen()
            self._add_result(session_on(added, view))

        self._queue.add(layers, show)

    def _restore(self, restored: Restored) -> None:
        def show(added: list[Any]) -> None:
            work, shown = restored.work, restored.session(added)
            self._viewer.fit_to_view(layers=added)
            if isinstance(shown, LayerSession):
                if work.record.valid is not None:
                    self.inputs.masks.add(added[-1].unique_id)
                self._add_result(shown)
                if work.waiting.size:
                    self.results.teaching.add_waiting(work.waiting)
            else:
                self.stages.go_to(CORRECT)
            if len(work.place) == len(work.record.shape):
                go_to(self._viewer, shown.source, self.results.editor.layer, work.place)
            self.results.editor.changed.emit()
            self.recovery.look()

        self._queue.add(restored.layers, show)

    def _layer(self, key: Hashable) -> Any:
        return next((layer for layer in self._viewer.layers if layer.unique_id == key), None)

    def _attach(self, layer: Any) -> None:
        before = self._results and self._results.editor.shown
        if (None if layer is None else ClassLayer.of(layer)) is not before:
            self.results.editor.attach(layer)
            self._on_point()
            if before is not None and before.has_strokes and not self._is_closed:
                self.recovery.look()
        self.apply_current.setEnabled(self.session is not None)
        self.hint.setVisible(layer is None)

    def _on_point(self) -> None:
        self.results.editor.look_at(self._viewer.dims.point)

    def _on_active_changed(self) -> None:
        """Show the classes of the selected layer, or those whose examples it holds."""
        if (active := self._viewer.layers.selection.active) is None or self._is_closed:
            return
        for layer in self._viewer.layers:
            shown = ClassLayer.of(layer)
            strokes = shown.strokes if isinstance(shown, LayerSession) else None
            if shown is not None and active.unique_id in (layer.unique_id, strokes and strokes.layer_id):
                self._attach(layer)
                return

    def _on_layers_changed(self) -> None:
        if self._is_closed:
            return
        chosen = self.inputs.images.value
        self.inputs.reset_choices()
        if chosen != self.inputs.images.value:
            self.stages.go_to(IMAGE)
        for layer in self._viewer.layers:
            if isinstance(layer, Image | Labels):
                layer.events.data.connect(self._on_data_replaced)  # napari connects a callback only once.
        self.hint.setText(_WITHOUT_RESULT if self.inputs.images.choices else _WITHOUT_IMAGE)
        self.strokes_button.setVisible(bool(self.inputs.images.choices))
        if not len(self._viewer.layers) and not self.busy:
            self.status.show_message("")
        if any(self._layer(key) is None for key in self._needed):
            self.worker.cancel()
            self.status.show_message("Stopped, because the layer was deleted.")
        results = [layer for layer in self._viewer.layers if ClassLayer.of(layer) is not None]
        if not any(ClassLayer.of(layer) is (self._results and self._results.editor.shown) for layer in results):
            self._attach(results[-1] if results else None)

    def _on_data_replaced(self, event: Any) -> None:
        key = event.source.unique_id
        for session in filter(None, map(LayerSession.of, self._viewer.layers)):
            session.is_outdated |= key in session.source_ids
        if self._is_closed:
            return
        if key in self._needed:
            self.worker.cancel()
            self.status.show_error("Stopped, because the layer's data was replaced. Classify again.")
        if key in self.inputs.images.value:
            self.inputs.show_axes()
        editor = self._results and self._results.editor
        if editor and editor.shown is not None and editor.shown.problem(editor.layer):
            editor.changed.emit()

    def _on_busy_changed(self) -> None:
        if not self.worker.busy:
            self._needed = set()
        for control in (
            self.classify_button.native,
            self.open_button,
            self.apply_button,
            self.opener,
            self.strokes_button,
            self.recovery,
        ):
            control.setEnabled(not (self.worker.busy or self._queue.busy))


def _warm_up(progress: Progress, cancel: Event) -> None:
    """Load what is slow to load while the user is still choosing. A first Classify does the same work anyway."""
    import_module("napari_flock.plugin.classify.results")
    import_module("napari_flock.pixels.warm_up").warm_up()
