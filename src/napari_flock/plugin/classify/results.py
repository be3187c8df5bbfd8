"""The class table, which every stage shares, and the pages of the stages that need a result."""

from __future__ import annotations

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QKeySequence, QShortcut
from qtpy.QtWidgets import QColorDialog, QWidget

from napari_flock.plugin.classify.class_table import ClassTable
from napari_flock.plugin.classify.count import CountPage
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.outputs import Outputs
from napari_flock.plugin.classify.stages import CLASSES, HAND_ON, MEASURE, Stages
from napari_flock.plugin.qt.controls import button, column, row
from napari_flock.plugin.qt.dialogs import ask_yes_no
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label


class ResultPanel(QWidget):
    """The table of one layer of classes, with the buttons that act on its rows. It adds its pages to ``stages``."""

    def __init__(self, viewer: Any, worker: Worker, status: StatusRow, stages: Stages) -> None:
        super().__init__()
        self._viewer, self._worker, self._status, self._stages = viewer, worker, status, stages
        self.editor = Editor(worker, self)
        self.count = CountPage(self.editor, worker)
        self.outputs = Outputs(viewer, self.editor, worker, status)
        stages.add(CLASSES, self.count)
        if (measuring := self._measuring()) is not None:
            stages.add(MEASURE, measuring)
        stages.add(HAND_ON, self.outputs)

        self.table = ClassTable()
        self.note = plain_label()
        self.merge_button = button("Merge", "Join the selected classes. Ctrl-click to select several.", self._merge)
        self.split_button = button("Split", "Divide the selected class in two.", self._split)
        self.undo_button = button("Undo", "", self.editor.undo)
        self.redo_button = button("Redo", "", self.editor.redo)
        self.show_all_button = button("Show all", "Show every class again (Esc).", self.show_all)
        column(
            self.table,
            self.note,
            row(self.merge_button, self.split_button, self.undo_button, self.redo_button, self.show_all_button),
            stretch=self.table,
            inside=self,
        )
        for keys, action in ((QKeySequence.StandardKey.Undo, "undo"), (QKeySequence.StandardKey.Redo, "redo")):
            shortcut = QShortcut(QKeySequence(keys), self)
            shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
            shortcut.activated.connect(getattr(self.editor, action))

        self.editor.changed.connect(self._refresh)
        self.editor.counter.progressed.connect(self._show_note)
        worker.busy_changed.connect(self._enable)
        self.editor.picked_changed.connect(self._on_shown_changed)
        self.table.picked.connect(self._on_picked)
        self.table.renamed.connect(self.rename)
        self.table.recolor_asked.connect(self._ask_color)

    def rename(self, label: int, name: str) -> None:
        """Give a class another name. If another class has that name, offer to merge the two."""
        if (session := self.editor.session) is None:
            return
        classes = session.classes
        known = range(1, classes.model.n_clusters + 1)
        twins = [other for other in known if other != label and classes.name(other).casefold() == name.casefold()]
        question = f"Another class is called “{name}” already. Merge them into one?"
        if twins and label in known and not self._worker.busy and ask_yes_no(self, "Merge classes", question):
            first = min(label, *twins)
            self.editor.relabel("merge", lambda model: model.renamed(first, name).merged([label, *twins]))
        else:
            self.editor.describe("rename", lambda classes: classes.renamed(label, name))

    def show_all(self) -> None:
        """Show every class again."""
        self.table.clearSelection()
        self.editor.pick_out(())

    def _measuring(self) -> QWidget | None:
        """Return the page of the measuring stage."""
        return None

    def recolor(self, label: int, color: str) -> None:
        """Give a class another colour, as #rrggbb."""
        self.editor.describe("change of colour", lambda classes: classes.recolored(label, color))

    def _ask_color(self, label: int) -> None:
        if self.editor.session is not None:
            color = QColorDialog.getColor(QColor(self.editor.session.classes.color(label)), self, "Class colour")
            if color.isValid():
                self.recolor(label, color.name())

    def _merge(self) -> None:
        labels = self.table.selected_classes()
        self.editor.relabel("merge", lambda model: model.merged(labels))

    def _split(self) -> None:
        if self.editor.session is not None:
            label, result = self.table.selected_classes()[0], self.editor.session.result
            self.editor.relabel("split", lambda model: model.split(label, result))

    def _on_picked(self) -> None:
        self.editor.pick_out(self.table.selected_classes())
        self._enable()

    def _on_shown_changed(self) -> None:
        if not self.editor.picked:
            self.table.clearSelection()
        self._enable()

    def _refresh(self) -> None:
        session = self.editor.session
        self.setVisible(session is not None)
        self._stages.offer_all(session is not None)
        if session is None:
            return
        self.table.show_table(self.editor.table, is_estimate=session.is_estimate)
        self.table.select_classes(self.editor.picked)
        self._show_note()
        self._enable()

    def _show_note(self, share_counted: float = 0.0) -> None:
        session = self.editor.session
        notes: list[str] = []
        if session is not None:
            notes += filter(None, [session.problem(self.editor.layer), *session.source.notes])
        if session is not None and session.is_estimate:
            notes.append(f"The table is an estimate until every pixel is counted ({share_counted:.0%} done).")
        if session is not None and session.view.canvas.is_lazy:
            notes.append("This layer cannot be painted: the image is so large that labels are computed as you look.")
        self.note.setText(" ".join(notes))
        self.note.setVisible(bool(notes))

    def _enable(self) -> None:
        session, is_free = self.editor.session, not self._worker.busy
        if session is None:
            return
        picked, history = self.table.selected_classes(), session.work.history
        can_edit = is_free and all(label <= session.classes.model.n_clusters for label in picked)
        self.merge_button.setEnabled(can_edit and len(picked) > 1)
        self.split_button.setEnabled(can_edit and len(picked) == 1)
        self.show_all_button.setEnabled(bool(picked or self.editor.picked))
        self.outputs.setEnabled(is_free)
        for control, steps in ((self.undo_button, history.past), (self.redo_button, history.future)):
            control.setEnabled(is_free and bool(steps))
            control.setToolTip(f"{control.text()} the {steps[-1].action}" if steps else "")
