"""The panel: it gathers what to classify, starts one worker, and shows the result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from magicgui.widgets import PushButton
from qtpy.QtCore import QEvent, QSize
from qtpy.QtGui import QHideEvent, QResizeEvent
from qtpy.QtWidgets import QMenu, QSizePolicy, QVBoxLayout, QWidget

from napari_flock.execution import Progress
from napari_flock.plugin.classify import running
from napari_flock.plugin.classify.inputs import InputForm
from napari_flock.plugin.classify.keeping import Recovery
from napari_flock.plugin.classify.launching import Launcher
from napari_flock.plugin.classify.opening import Opener
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.classify.shelf import Shelf
from napari_flock.plugin.classify.stages import IMAGE, Stages
from napari_flock.plugin.qt.controls import button, column, later, row
from napari_flock.plugin.qt.dialogs import (
    MODEL_FILES,
    ask_file,
)
from napari_flock.plugin.qt.docking import tab_with_other_panel
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label, plain_tooltip

if TYPE_CHECKING:
    from napari_flock.pixels.classification import PixelModel
    from napari_flock.plugin.classify.folder import FolderDialog
    from napari_flock.plugin.classify.results import ResultPanel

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
        self._results: ResultPanel | None = None
        self._folder_dialog: FolderDialog | None = None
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
        self.apply_button = button("Apply model…", "Label the image with classes that were found before.")
        self.apply_button.setMenu(QMenu(self))
        self.apply_current = self.apply_button.menu().addAction("The classes in the table")
        self.apply_current.setEnabled(False)
        self.apply_current.triggered.connect(self._apply_current)
        self.apply_button.menu().addAction("A saved model…").triggered.connect(self._ask_for_model)
        self.folder_button = button("Run on folder…", "Give many images the same classes.", self.show_folder_dialog)

        self.stages = Stages(column(self.inputs, self.hint, self.strokes_button))
        self._launcher = Launcher(napari_viewer, self.inputs, self.worker, self.status)
        self._shelf = Shelf(napari_viewer, self.inputs, self.stages, lambda: self.results)
        self._docking = later(self, self._share_side)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.setSpacing(4)
        layout.addWidget(self.classify_button.native)
        layout.addWidget(row(self.opener.button, self.apply_button, self.folder_button))
        layout.addWidget(self.opener)
        layout.addWidget(self.recovery)
        layout.addWidget(self.stages)
        layout.addWidget(self.status)  # Below the table, so that a message moves nothing that is being clicked.
        layout.addStretch()
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        self.opener.opened.connect(self._shelf.add_opened)
        self.opener.restored.connect(self._shelf.restore)
        self.recovery.opening_asked.connect(self.open_work)
        self._shelf.attached.connect(self._on_attached)
        self._launcher.data_replaced.connect(self._on_data_replaced)
        self._shelf.queue.busy_changed.connect(self._on_busy_changed)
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
                self._shelf.attach(None)
                for worker in self.findChildren(Worker):
                    worker.cancel()
            else:
                self._on_layers_changed()
        super().changeEvent(event)

    @property
    def busy(self) -> bool:
        """Whether something that the user asked for is still under way."""
        return self.worker.busy or self._shelf.queue.busy or (self._results is not None and self._results.teaching.busy)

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
            place = self.layout().indexOf(self.status)
            self.layout().insertWidget(place + 1, self._results.footer)
            self.layout().insertWidget(place, self._results, 1)
        return self._results

    @property
    def session(self) -> LayerSession | None:
        """What stands behind the layer of classes that the panel shows, if that has a model."""
        return None if self._results is None else self._results.editor.session

    def classify(self) -> None:
        """Find the classes of the chosen layers."""
        self._launcher.run(lambda request, *control: running.label(request, None, *control), self._shelf.add_result)

    def start_from_strokes(self) -> None:
        """Make the chosen layers ready for examples, and take up the brush."""
        self._launcher.run(running.blank, self._start_blank)

    def apply_model(self, model: PixelModel | Path) -> None:
        """Label the chosen layers with a model, or the one in a file."""
        earlier = self.session if self.session is not None and self.session.work.model is model else None

        def show(session: LayerSession, keep: Sequence[Hashable]) -> None:
            session.is_applied = True
            if earlier is not None:  # From now on, strokes on either image teach both.
                session.shared, session.heard = earlier.shared, earlier.heard
            self._shelf.add_result(session, keep)

        self._launcher.run(lambda request, *control: running.label(request, model, *control), show)

    def open_image(self, paths: Sequence[Path], series: int | None = None) -> None:
        """Open an image, labels or saved work, or several files as the channels of one image."""
        self.opener.open(paths, series)

    def open_work(self, path: Path) -> None:
        """Carry on with the work in a file."""
        self.opener.open([path])

    def ask_for_image(self) -> None:
        """Ask for files, and open them."""
        self.opener.ask_for_image()

    def show_folder_dialog(self) -> FolderDialog:
        """Show the window of Run on folder, and return it."""
        from napari_flock.plugin.classify.folder import FolderDialog

        if self._folder_dialog is None:
            self._folder_dialog = FolderDialog(self, self.inputs.read_settings, lambda: self.session)
            self._folder_dialog.example_ready.connect(self._shelf.add_example)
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

    def _paint_on(self, layer_ids: list[Hashable]) -> None:
        self.inputs.images.value = layer_ids
        if not self._shelf.turn_to(layer_ids):
            self._apply_current()

    def _ask_for_model(self) -> None:
        if path := ask_file(self, "Apply a saved model", MODEL_FILES):
            self.apply_model(path)

    def _apply_current(self) -> None:
        if self.session is not None:
            self.apply_model(self.session.classes.model)

    def _start_blank(self, session: LayerSession, keep: Sequence[Hashable]) -> None:
        session.only_painted = True
        self._shelf.add_result(session, keep)
        self.results.brush.paint(1)

    def _refit(self, settings: dict[str, Any]) -> None:
        if (session := self.session) is not None and session.is_outdated:
            self.status.show_error(str(session.problem(self.results.editor.layer)))
        elif session is not None:
            self._launcher.refit(session, settings, self._shelf.add_result)

    def _on_attached(self) -> None:
        self._on_point()
        self.apply_current.setEnabled(self.session is not None)
        self.hint.setVisible(self._shelf.shown is None)
        if not self._is_closed:
            self.recovery.look()  # The layer that was shown may have been deleted.

    def _on_point(self) -> None:
        self.results.editor.look_at(self._viewer.dims.point)

    def _on_active_changed(self) -> None:
        if not self._is_closed:
            self._shelf.follow_selection()

    def _on_layers_changed(self) -> None:
        if self._is_closed:
            return
        chosen = self.inputs.images.value
        self.inputs.reset_choices()
        if chosen != self.inputs.images.value:
            self.stages.go_to(IMAGE)
        self.hint.setText(_WITHOUT_RESULT if self.inputs.images.choices else _WITHOUT_IMAGE)
        self.strokes_button.setVisible(bool(self.inputs.images.choices))
        if not len(self._viewer.layers) and not self.busy:
            self.status.show_message("")
        self._launcher.follow_layers()
        self._shelf.follow_layers()

    def _on_data_replaced(self) -> None:
        if self._shelf.shown is not None and self._shelf.shown.problem(self.results.editor.layer):
            self.results.editor.changed.emit()

    def _on_busy_changed(self) -> None:
        buttons = (self.classify_button.native, self.opener.button, self.apply_button, self.strokes_button)
        for control in (*buttons, self.opener, self.recovery):
            control.setEnabled(not (self.worker.busy or self._shelf.queue.busy))


def _warm_up(progress: Progress, cancel: Event) -> None:
    """Load what is slow to load while the user is still choosing. A first Classify does the same work anyway."""
    import_module("napari_flock.plugin.classify.results")
    import_module("napari_flock.pixels.warm_up").warm_up()
