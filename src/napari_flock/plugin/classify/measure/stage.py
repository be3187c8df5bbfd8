"""The page on which a layer of classes is turned into a count, an accuracy or a change."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from napari.layers import Labels, Points, Shapes
from qtpy.QtGui import QHideEvent
from qtpy.QtWidgets import QCheckBox, QComboBox, QSpinBox, QWidget

from napari_flock.errors import FlockError
from napari_flock.execution import Job
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.measure import answers
from napari_flock.plugin.classify.measure.answers import Answer
from napari_flock.plugin.classify.measure.handing import SaveMenu
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.layers.looking import go_to
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.canvas import remove_layers
from napari_flock.plugin.qt.controls import button, column, let_shrink, row
from napari_flock.plugin.qt.rows import RowTable
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label, plain_tooltip
from napari_flock.workflows.outputs.extras import ObjectRule

if TYPE_CHECKING:
    from napari_flock.analysis.class_map import ClassMap

_KEY = "napari_flock_measured"
_FILE = "a file…"
_OBJECTS_ACROSS = 8  # An object that is gone to fills this part of the canvas, with its neighbours in sight.


class MeasureStage(QWidget):
    """Measures the layer that ``editor`` holds. An answer is shown for as long as those labels stay as they were."""

    def __init__(self, viewer: Any, editor: Editor, worker: Worker, status: StatusRow) -> None:
        super().__init__()
        self._viewer, self._editor, self._worker, self._status = viewer, editor, worker, status
        self._latest: tuple[object, Answer] | None = None
        self._listed: Answer | None = None
        self._classes_key: str | None = None
        self.which, self.other = QComboBox(), QComboBox()
        self.which.setToolTip(plain_tooltip("The class of the objects. Select several rows below to join classes."))
        self.other.setToolTip(plain_tooltip("A layer, or a file of labels, polygons or points. 0 is unknown."))
        self.split, self.border = QCheckBox("Split"), QCheckBox("At border")
        self.least = QSpinBox()
        self.least.setRange(0, 10**6)
        self.least.setSpecialValueText("No specks")
        self.least.setPrefix("≥ ")
        self.least.setSuffix(" px")
        for control, tip in (
            (self.split, "Split objects that touch. Without it, each connected piece is one."),
            (self.border, "Keep the objects that the image's border cuts."),
            (self.least, "Smaller objects are left out. At its lowest, only specks are; 1 keeps them all."),
        ):
            control.setToolTip(plain_tooltip(tip))
        self.split.setChecked(True)
        self.border.setChecked(True)
        self.headline, self.table = plain_label(), RowTable()
        save = button("Save…", "Save the measurement, polygons, maps of probability, or the methods.")
        self.menu = SaveMenu(viewer, editor, worker, status, lambda: self.answer, self)
        save.setMenu(self.menu)
        count = button("Count objects", "Turn the class into objects, and measure each.", self.count)
        accuracy = button("Accuracy", "Score these classes against that reference.", self.assess)
        change = button("Change since", "What became of that earlier date's classes.", self.change)
        for box in (self.which, self.other):
            let_shrink(box)
        column(
            row(count, self.which, stretch=self.which),
            row(self.split, self.border, self.least, stretch=self.least),
            row(accuracy, change, self.other, stretch=self.other),
            row(self.headline, save, stretch=self.headline),
            self.table,
            stretch=self.table,
            inside=self,
        )
        self.table.show_table(None)
        self.table.chosen.connect(self._go_to)
        editor.changed.connect(self._refresh)
        editor.picked_changed.connect(self._list_classes)
        worker.busy_changed.connect(self._enable)
        for event in ("inserted", "removed", "renamed"):
            getattr(viewer.layers.events, event).connect(self._list_layers)

    @property
    def answer(self) -> Answer | None:
        """The latest measurement, if it is of the labels that are shown."""
        return self._latest[1] if self._latest is not None and self._latest[0] == self._state() else None

    def count(self) -> None:
        """Find the objects of the chosen class."""
        codes = tuple(self.which.currentData() or ())
        rule = ObjectRule(codes, self.split.isChecked(), self.least.value() or None, self.border.isChecked())
        self._start(lambda classes, job: answers.objects_answer(classes, rule, job), "Finding objects")

    def assess(self) -> None:
        """Score the classes against the chosen layer or a file."""
        self._compare(answers.accuracy_answer, "Choose the reference")

    def change(self) -> None:
        """Compare the classes with those of an earlier date."""
        self._compare(answers.change_answer, "Choose the earlier labels")

    def _compare(self, work: Callable[[ClassMap, answers.Other, Job], Answer], title: str) -> None:
        layers = (each for each in self._viewer.layers if str(each.unique_id) == self.other.currentData())
        given = next(layers, None)
        given = dialogs.ask_labels(self, title) if given is None else given
        if given is not None and self._editor.shown is not None:
            try:
                other = answers.other_labels(given, self._editor.shown)
            except FlockError as error:
                self._status.show_error(str(error))
                return
            self._start(lambda classes, job: work(classes, other, job), "Comparing")
            if isinstance(given, Labels):
                given.visible = False  # Its colours would mix with the answer's.

    def _start(self, work: Callable[[ClassMap, Job], Answer], step: str) -> None:
        shown, layer = self._editor.shown, self._editor.layer
        problem = None if shown is None else shown.problem(layer)
        if shown is None or problem:
            self._status.show_error(problem or "Classify an image first.")
            return
        classes, done = answers.classes_of(layer), partial(self._show, layer, shown, self._state())
        self._worker.start(lambda progress, cancel: work(classes(), Job(progress, cancel)), done, step=step)

    def _state(self) -> object:
        shown = self._editor.shown
        return shown and (shown.key, shown.changes)

    def _show(self, layer: Any, shown: Any, state: object, answer: Answer) -> None:
        """Add the answer's layer in place of an earlier one of its kind."""
        mark, (data, options) = (shown.key, answer.kind), answer.layer
        remove_layers(self._viewer, [each for each in self._viewer.layers if each.metadata.get(_KEY) == mark], self)
        name = f"{shown.source.name} {'disagreement' if answer.kind == 'accuracy' else answer.kind}"
        added = shown.source.add_labels(self._viewer, data, name=name, metadata={_KEY: mark}, **options)
        added.editable, self._latest = False, (state, answer)
        self._show_only(mark, layer)
        self._refresh()
        self._status.show_message(answer.notes)

    def _show_only(self, mark: object, classes: Any) -> None:
        """Show one answer's layer, or else the classes and their examples, since their colours would mix."""
        measured = [each for each in self._viewer.layers if _KEY in each.metadata]
        for each in measured:
            each.visible = each.metadata[_KEY] == mark
        if classes is not None and measured:
            classes.visible = mark is None
            session = LayerSession.of(classes)
            if session and session.strokes and (examples := session.strokes.layer_in(self._viewer)) is not None:
                examples.visible = mark is None  # They would pass for disagreements.

    def hideEvent(self, event: QHideEvent) -> None:
        """Give the view back to the classes, for the other stages work on them."""
        if self.isHidden():
            self._show_only(None, self._editor.layer)
        super().hideEvent(event)

    def _go_to(self, at: int) -> None:
        answer, shown = self.answer, self._editor.shown
        if answer is None or shown is None or answer.kind != "objects":
            return
        found, axes = answer.saved.loc[at], shown.source.record.pixel_axes
        pixel = [round(found.get("frame", 0) if axis == "T" else found[axis.lower()]) for axis in axes]
        side = max(found[f"{axis}_stop"] - found[f"{axis}_start"] for axis in axes.lower() if axis in "yx")
        go_to(self._viewer, shown.source, self._editor.layer, pixel, across=int(side) * _OBJECTS_ACROSS)
        self._show_only((shown.key, "objects"), self._editor.layer)
        for layer in self._viewer.layers:
            if layer.metadata.get(_KEY) == (shown.key, "objects"):
                layer.selected_label = int(found["object"])

    def _refresh(self) -> None:
        self._list_classes()
        self._list_layers()
        if (answer := self.answer) is not self._listed:
            if answer is None and self._listed is not None:
                self._show_only(None, self._editor.layer)
            self._listed = answer
            self.table.show_table(*((None,) if answer is None else (answer.shown, answer.colors)))
            self.headline.setText("" if answer is None else answer.headline)
            self.headline.setToolTip("" if answer is None else plain_tooltip(answer.notes))

    def _list_classes(self) -> None:
        """Offer each class. The selected ones come first, and else the one chosen before, and else the brightest."""
        if self._editor.shown is None:
            return
        table, picked, before = self._editor.table, list(self._editor.picked), self.which.currentData()
        if self._classes_key != self._editor.shown.key:  # A number means another class on another layer.
            self._classes_key, before = self._editor.shown.key, None
        names = dict(zip(table["class"].tolist(), table["name"], strict=True))
        choices = [[code] for code in names] + [picked] * (len(picked) > 1)
        self.which.clear()
        for codes in choices:
            self.which.addItem(" + ".join(names.get(code, "") for code in codes), codes)
        wanted = next((codes for codes in (picked, before) if codes in choices), None)
        self.which.setCurrentIndex(choices.index(wanted) if wanted else len(names) - 1)

    def _list_layers(self, *_: object) -> None:
        before = self.other.currentData()
        self.other.clear()
        self.other.addItem(_FILE, None)
        for layer in reversed(self._viewer.layers):
            if (
                isinstance(layer, Labels | Points | Shapes)
                and layer != self._editor.layer
                and _KEY not in layer.metadata
            ):
                self.other.addItem(layer.name, str(layer.unique_id))
        self.other.setCurrentIndex(max(self.other.findData(before), 0))

    def _enable(self, busy: bool) -> None:
        self.setEnabled(not busy)
