"""The stage in which classes are corrected: the brush, and what to do with it next."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Labels, Points, Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QComboBox, QLabel, QMenu, QWidget

from napari_flock.errors import FlockError
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.classify.teach import importing
from napari_flock.plugin.classify.teach.brush import Brush
from napari_flock.plugin.classify.teach.teaching import Teaching
from napari_flock.plugin.layers.looking import go_to
from napari_flock.plugin.qt.controls import button, column, let_shrink, row
from napari_flock.plugin.qt.dialogs import ask_labels
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label, plain_tooltip

_PIXELS_ACROSS = 200  # Where next? shows about so many: enough to see what a place is, and to paint within it.
_N_PLACES = 5  # That further presses go round, until a stroke changes the doubt.


class CorrectPage(QWidget):
    """Says what to do next, and holds the tools for it.

    Attributes
    ----------
    image_asked : Signal(list)
        The classes should be put on the image of these layers, to go on painting there.
    other_images : callable
        Returns the name and the layers' ids of each image in the viewer.
    """

    image_asked = Signal(object)

    def __init__(self, viewer: Any, editor: Editor, worker: Worker, status: StatusRow) -> None:
        super().__init__()
        self._viewer, self._editor, self._worker, self._status = viewer, editor, worker, status
        self.teaching = Teaching(viewer, editor, worker, self)
        self.brush = Brush(viewer, editor, self.teaching, self)
        self.other_images: Callable[[], list[tuple[str, list[Any]]]] = list
        self._places: tuple[Any, list[tuple[int, ...]]] = (None, [])

        self.hint = plain_label()
        self.hint.setMinimumHeight(2 * self.fontMetrics().lineSpacing())  # The buttons stay put as it changes.
        self.paint_button = button("Paint", "Paint with the class that is selected in the table.", self.brush.paint)
        self.new_button = button("New class", "Paint an example of a class that is missing.", self.brush.paint_new)
        self.erase_button = button("Erase", "Rub out examples.", self.brush.erase)
        self.next_button = button("Where next?", "Go to where a stroke would teach most.", self.go_next)
        for each in (self.paint_button, self.erase_button):
            each.setCheckable(True)
        self.mode = QComboBox()
        self.mode.addItems(["teaches the whole map", "fixes only its own pixels"])
        self.mode.setToolTip(plain_tooltip("An example changes every place that looks like it. A fix does not."))
        let_shrink(self.mode)
        self.only_painted = QCheckBox("Only painted classes")
        self.only_painted.setToolTip(
            plain_tooltip("Drop the classes that were found, as soon as two classes have examples. Untick to go back.")
        )
        self.more_button = button("More examples", "Take examples from a layer or a file, or paint on another image.")
        self.more_button.setMenu(QMenu(self))
        self.retry_button = button("Learn", "Learn from the strokes that are waiting.", self.teaching.learn)
        column(
            row(self.hint, self.retry_button, stretch=self.hint),
            row(self.paint_button, self.new_button, self.erase_button, self.next_button),
            row(QLabel("A stroke"), self.mode, stretch=self.mode),
            row(self.only_painted, self.more_button),
            inside=self,
        )

        self.mode.currentIndexChanged.connect(self._on_mode)
        self.only_painted.clicked.connect(self.teaching.set_only_painted)
        self.more_button.menu().aboutToShow.connect(self._fill_menu)
        for signal in (editor.changed, self.teaching.changed, self.brush.changed, worker.busy_changed):
            signal.connect(self._refresh)

    def go_next(self) -> None:
        """Move the view to where a stroke would teach most; pressed again, to the next such place."""
        if (session := self._editor.session) is None:
            return
        result, layer = session.result, self._editor.layer

        def show(places: list[tuple[int, ...]]) -> None:
            self._places = result, [*places[1:], *places[:1]]
            if not places:
                self._status.show_message("No pixel is left to ask about.")
                return
            go_to(self._viewer, session.source, layer, places[0], across=_PIXELS_ACROSS)
            self.brush.mark(places[0])
            self._status.show_message("Select the class that belongs in the ring, and paint there.")

        if self._places[0] is result:
            show(self._places[1])
        else:
            self._worker.start(
                lambda progress, cancel: result.where_next(_N_PLACES, progress=progress, cancel=cancel),
                show,
                step="Looking for doubt",
                quick=True,
            )

    def take_examples(self, origin: Any, field: str | None = None) -> None:
        """Learn from the examples of a Labels, Shapes or Points layer, or of the file at a path."""
        if (session := self._editor.session) is None:
            return
        try:
            is_file = isinstance(origin, Path)
            read = importing.from_file(origin, field) if is_file else importing.from_layer(origin, self.brush.label)
        except FlockError as error:
            self._status.show_error(str(error))
            return
        notes, waiting = list[str](), self.teaching.waiting_labels - {0}

        def taken() -> None:
            session.note_stroke()
            self.teaching.stroked.emit()
            self._status.show_message(" ".join(dict.fromkeys(notes)))
            if waiting:
                self.teaching.learn()
            if not is_file:
                origin.visible = False  # The layer of examples now shows the same.

        step = importing.step_with(read, session, self.brush.label, waiting, notes)
        self._editor.take(step, taken=taken)

    def _ask_for_examples(self) -> None:
        if chosen := ask_labels(self, "Take examples from labels, polygons or points"):
            self.take_examples(*chosen)

    def _fill_menu(self) -> None:
        menu, session = self.more_button.menu(), self._editor.session
        menu.clear()

        def offer(text: str, action: Callable[[], object]) -> None:
            menu.addAction(text.replace("&", "&&")).triggered.connect(lambda *_: action())

        offer("From a file of labels, polygons or points…", self._ask_for_examples)
        own = (self._editor.layer, self.teaching.layer)
        for layer in reversed(self._viewer.layers):
            is_ours = layer in own or layer.unique_id == self.brush.ring_id or LayerSession.of(layer) is not None
            if isinstance(layer, Labels | Shapes | Points) and not is_ours:
                offer(f"From the layer “{layer.name}”", partial(self.take_examples, layer))
        menu.addSeparator()
        others = [
            (name, ids) for name, ids in self.other_images() if session and not set(ids) & set(session.source_ids)
        ]
        for name, ids in others:
            offer(f"Paint on “{name}” too", partial(self.image_asked.emit, ids))
        if not others:
            menu.addAction("To paint on another image too, open it first").setEnabled(False)

    def _on_mode(self, index: int) -> None:
        self.teaching.is_fixing = index == 1
        if self.brush.tool == "paint":
            self.brush.paint()
        self._refresh()

    def _refresh(self) -> None:
        shown, session, is_free = self._editor.shown, self._editor.session, not self._worker.busy
        if shown is None:
            return
        is_stuck = bool(session and self.teaching.waiting_labels and not session.is_blank)
        is_stuck &= is_free and not self.teaching.busy
        self.hint.setText(
            "Some strokes have not been learnt. Undo takes them back." if is_stuck else self._advice(shown)
        )
        self.retry_button.setVisible(is_stuck)
        self.paint_button.setChecked(self.brush.tool == "paint")
        self.erase_button.setChecked(self.brush.tool == "erase")
        for each in (self.paint_button, self.new_button, self.erase_button):
            each.setEnabled(self.brush.is_teaching or not shown.is_lazy)
        self.next_button.setEnabled(is_free and session is not None and not session.is_blank)
        for control in (self.more_button, self.only_painted):
            control.setEnabled(is_free and session is not None)
        self.only_painted.setChecked(bool(session and session.only_painted))
        self.mode.setEnabled(session is not None and not shown.is_lazy)
        self.mode.blockSignals(True)
        self.mode.setCurrentIndex(int(not self.brush.is_teaching))
        self.mode.blockSignals(False)

    def _advice(self, shown: ClassLayer) -> str:
        session, name = self._editor.session, shown.classes.name(self.brush.label)
        if not self.brush.is_teaching:
            if shown.is_lazy:
                return "These labels are too large to be painted."
            saving = "" if session else " Then save the labels, under Hand on."
            return f"Select a class below, and paint the pixels that are wrong.{saving}"
        assert session is not None
        if self.brush.tool == "erase":
            return "Rub out the examples that are wrong, and the map follows."
        if session.is_blank:
            painted = self.teaching.waiting_labels - {0}
            if self.brush.label in painted:
                return "Now press New class, and paint something else. The map appears once two classes have a stroke."
            return f"Paint a short stroke on {'a second' if painted else 'one'} kind of thing in the image."
        if self.brush.tool != "paint":
            return "Select a class below, or press New class. Paint a short stroke of it, and the whole map follows."
        if self.brush.label not in set(shown.table["class"]):
            return "Paint a short stroke on the new class. It is then found wherever it occurs."
        return f"Paint “{name:.40}” where the map has it wrong, or select another class. Hold Space to move the view."
