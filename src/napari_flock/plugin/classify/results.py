"""The class table, which every stage shares, and the pages of the stages that need a result."""

from __future__ import annotations

import textwrap
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QKeySequence, QShortcut
from qtpy.QtWidgets import QColorDialog, QWidget

from napari_flock.plugin.classify.class_table import ClassTable
from napari_flock.plugin.classify.count import CountPage
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.keeping import WorkRow
from napari_flock.plugin.classify.measure.stage import MeasureStage
from napari_flock.plugin.classify.outputs import Outputs
from napari_flock.plugin.classify.stages import CLASSES, CORRECT, HAND_ON, MEASURE, Stages
from napari_flock.plugin.classify.teach.page import CorrectPage
from napari_flock.plugin.qt.controls import button, column, row
from napari_flock.plugin.qt.dialogs import ask_yes_no
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label, plain_tooltip

_MOST_NOTE_LETTERS = 260  # Five lines, which leave the table its room; the tooltip has the rest.


class ResultPanel(QWidget):
    """The table of one layer of classes, which adds its pages to ``stages``.

    Attributes
    ----------
    footer : QWidget
        The buttons that act on the rows, and Save work. The owner lays it out.
    """

    def __init__(self, viewer: Any, worker: Worker, status: StatusRow, stages: Stages) -> None:
        super().__init__()
        self._viewer, self._worker, self._status, self._stages = viewer, worker, status, stages
        self.editor = Editor(worker, self)
        self.count = CountPage(self.editor, worker)
        self.correct = CorrectPage(viewer, self.editor, worker, status)
        self.teaching, self.brush = self.correct.teaching, self.correct.brush
        self.work = WorkRow(viewer, self.editor, worker, status)
        self.outputs = Outputs(viewer, self.editor, worker, status, self.work.save_as)
        stages.add(CLASSES, self.count)
        stages.add(CORRECT, self.correct)
        self.measure = MeasureStage(viewer, self.editor, worker, status)
        stages.add(MEASURE, self.measure)
        stages.add(HAND_ON, self.outputs)

        self.table = ClassTable()
        self.note = plain_label()
        self.merge_button = button("Merge", "Join the selected classes. Ctrl-click to select several.", self._merge)
        self.split_button = button("Split", "Divide the selected class in two.", self._split)
        self.undo_button = button("Undo", "", self._undo)
        self.redo_button = button("Redo", "", self.editor.redo)
        self.show_all_button = button("Show all", "Show every class again (Esc).", self.show_all)
        column(self.table, self.note, stretch=self.table, inside=self)
        edits = row(self.merge_button, self.split_button, self.undo_button, self.redo_button, self.show_all_button)
        self.footer = column(edits, self.work)
        self.footer.hide()
        for keys, action in (
            (QKeySequence.StandardKey.Undo, self._undo),
            (QKeySequence.StandardKey.Redo, self.editor.redo),
        ):
            shortcut = QShortcut(QKeySequence(keys), stages.parentWidget())
            shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
            shortcut.activated.connect(action)

        self.editor.changed.connect(self._refresh)
        self.editor.counter.progressed.connect(self._show_note)
        worker.busy_changed.connect(self._enable)
        self.editor.picked_changed.connect(self._on_shown_changed)
        self.count.correcting_asked.connect(self.go_correcting)
        self.teaching.stroked.connect(self.go_correcting)
        self.teaching.changed.connect(self._enable)
        self.teaching.changed.connect(self.work.refresh)
        self.brush.changed.connect(self._follow_brush)
        stages.changed.connect(self._on_stage)
        self.table.picked.connect(self._on_picked)
        self.table.renamed.connect(self.rename)
        self.table.recolor_asked.connect(self._ask_color)

    def rename(self, label: int, name: str) -> None:
        """Give a class another name. If another class has that name, offer to merge the two."""
        if (shown := self.editor.shown) is None:
            return
        classes, known = shown.classes, self.editor.mergeable
        twins = [other for other in known if other != label and classes.name(other).casefold() == name.casefold()]
        question = f"Another class is called “{name}” already. Merge them into one?"
        if twins and label in known and not self._worker.busy and ask_yes_no(self, "Merge classes", question):
            self.editor.merge([label, *twins], name)
        else:
            self.editor.describe("rename", lambda classes: classes.renamed(label, name))

    def go_correcting(self) -> None:
        """Show the stage in which strokes are painted."""
        self._stages.go_to(CORRECT)

    def show_all(self) -> None:
        """Show every class again."""
        self.table.clearSelection()
        self.editor.pick_out(())

    def recolor(self, label: int, color: str) -> None:
        """Give a class another colour, as #rrggbb."""
        self.editor.describe("change of colour", lambda classes: classes.recolored(label, color))

    def _ask_color(self, label: int) -> None:
        if self.editor.shown is not None:
            color = QColorDialog.getColor(QColor(self.editor.shown.classes.color(label)), self, "Class colour")
            if color.isValid():
                self.recolor(label, color.name())

    def _undo(self) -> None:
        if self._status.is_error:  # It was about what is now taken back.
            self._status.show_message("")
        self.teaching.undo()

    def _merge(self) -> None:
        self.editor.merge(self.table.selected_classes())

    def _split(self) -> None:
        if self.editor.session is not None:
            label, result = self.table.selected_classes()[0], self.editor.session.result
            self.editor.relabel("split", lambda model: model.split(label, result))

    def _on_picked(self) -> None:
        """Show the selected classes alone; or, while correcting, paint with the one that is selected."""
        labels = self.table.selected_classes()
        if self._stages.current != CORRECT:
            self.editor.pick_out(labels)
        elif len(labels) == 1:
            self.brush.paint(labels[0])
        self._enable()

    def _on_shown_changed(self) -> None:
        if self._stages.current != CORRECT:
            self.table.select_classes(self.editor.picked)
        self._enable()

    def _on_stage(self) -> None:
        if self._stages.current == CORRECT:
            self.editor.pick_out(())
        self.table.select_classes(self.editor.picked)
        self._follow_brush()

    def _follow_brush(self) -> None:
        if self._stages.current == CORRECT and self.brush.tool == "paint" and not self.table.selected_classes()[1:]:
            self.table.select_classes([self.brush.label])
        self._enable()

    def _refresh(self) -> None:
        shown, session = self.editor.shown, self.editor.session
        self.setVisible(shown is not None)
        self.footer.setVisible(shown is not None)
        self._stages.offer_all(shown is not None)
        if shown is None:
            return
        is_blank = session is not None and session.is_blank
        self._stages.enable(CLASSES, session is not None and not is_blank)
        self.table.show_table(self.editor.table.iloc[: 0 if is_blank else None], is_estimate=shown.is_estimate)
        if self._stages.current != CORRECT:
            self.table.select_classes(self.editor.picked)
        self._show_note()
        self._follow_brush()

    def _show_note(self, share_counted: float = 0.0) -> None:
        shown, session = self.editor.shown, self.editor.session
        notes: list[str] = []
        if shown is not None:
            notes += filter(None, [shown.problem(self.editor.layer), *shown.source.notes])
        if session is not None:
            notes += session.result.notes
        if shown is not None and shown.is_estimate:
            notes.append(f"The table is an estimate until every pixel is counted ({share_counted:.0%} done).")
        if session is not None and session.is_lazy:
            notes.append("Labels are computed as you look, so single pixels cannot be painted over. Examples can.")
        text = " ".join(notes)
        self.note.setText(textwrap.shorten(text, _MOST_NOTE_LETTERS, placeholder=" …"))
        self.note.setToolTip(plain_tooltip(text))
        self.note.setVisible(bool(notes))

    def _enable(self) -> None:
        shown, session, is_free = self.editor.shown, self.editor.session, not self._worker.busy
        if shown is None:
            return
        picked = self.table.selected_classes()
        can_edit = is_free and set(picked) <= set(self.editor.mergeable)
        self.merge_button.setEnabled(can_edit and len(picked) > 1)
        is_by_values = session is not None and not session.work.model.is_taught and session.work.model.textures is None
        self.split_button.setEnabled(can_edit and len(picked) == 1 and is_by_values)
        self.show_all_button.setEnabled(bool(self.editor.picked))
        self.outputs.setEnabled(is_free)
        past, future = ([step.action for step in steps] for steps in (shown.history.past, shown.history.future))
        past += ["strokes that have not been learnt"] * bool(self.teaching.waiting_labels)
        for control, actions in ((self.undo_button, past), (self.redo_button, future)):
            control.setEnabled(is_free and bool(actions))
            control.setToolTip(f"{control.text()} the {actions[-1]}" if actions else "")
