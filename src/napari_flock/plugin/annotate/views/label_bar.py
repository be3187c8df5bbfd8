"""Choosing, adding, renaming, merging and deleting labels."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QComboBox, QLineEdit, QMenu, QWidget

from napari_flock.annotation.project.labelling import label_name
from napari_flock.plugin.annotate.state.session import UNNAMED, FolderSession
from napari_flock.plugin.qt.controls import button, row


def menu_text(text: str) -> str:
    """Return text that a menu shows as it is."""
    return text.replace("&", "&&")


class LabelBar(QWidget):
    """The current label, which turns into a text box for a new name.

    Attributes
    ----------
    switched : Signal()
        Another label has become the current one.
    named : Signal()
        A name has been entered, or that was given up.
    replaced : Signal(str, str)
        A label has been renamed to, or merged into, another.
    """

    switched = Signal()
    named = Signal()
    replaced = Signal(str, str)

    def __init__(self, session: FolderSession) -> None:
        super().__init__()
        self._session = session
        self._rivals: list[str] = []
        self._is_renaming = False
        self._classes: Callable[[], list[str]] | None = None
        self.choice = QComboBox()
        self.choice.setAccessibleName("Label")
        self.name = QLineEdit()
        self.add_button = button(
            "Add label",
            "Make a label, of which an image may have several, or under Sort a class.",
            self._on_add_clicked,
        )
        self.menu_button = button("Edit ", "Rename, merge or delete this label, or make labels exclusive.")
        self.menu = QMenu(self)
        self.menu_button.setMenu(self.menu)
        row(self.choice, self.name, self.add_button, self.menu_button, stretch=(self.choice, self.name), inside=self)
        self.choice.activated.connect(lambda place: self.switch(self.choice.itemText(place)))
        self.menu.aboutToShow.connect(self._fill_menu)
        self._set_naming(True)

    def show_labels(self, rivals: list[str]) -> None:
        """List the session's labels; ``rivals`` are those that exclude the current one."""
        session, self._rivals = self._session, rivals
        listed = [self.choice.itemText(place) for place in range(self.choice.count())]
        if session.labels != listed:
            self.choice.clear()
            self.choice.addItems(session.labels)
            if not listed or not session.labels:
                self._set_naming(not session.labels)
        self.choice.setCurrentIndex(session.labels.index(session.label) if session.labels else -1)

    def name_classes(self, classes: Callable[[], list[str]] | None) -> None:
        """Have new names join the classes that ``classes`` returns; with None, they are plain labels again."""
        self._classes = classes
        self._set_naming(not self._session.labels)

    def choose(self, label: str) -> None:
        """Make one of the classes on show the one that Edit acts on. The page stays as it is."""
        if label in self._session.labels:
            self._rivals = [name for name in (self._classes() if self._classes else ()) if name != label]
            self._session.label = label
            self.choice.setCurrentIndex(self._session.labels.index(label))

    def start_renaming(self, label: str) -> None:
        """Ask for a label's new name."""
        self.choose(label)
        self._start_naming(renaming=True)

    def add_classes(self, text: str) -> None:
        """Add the classes that are named in a text, with commas or semicolons between them."""
        session, known = self._session, self._classes() if self._classes else []
        names = [name for name in re.split("[,;\\n\\t]", text) if name.strip()]

        def done(classes: list[str]) -> None:
            session.labels = list(dict.fromkeys([*session.labels, *classes]))
            self._set_naming(False)
            self.switch(classes[-1])
            self.named.emit()

        session.write(lambda annotator: annotator.add_classes([*known, *names]), done)

    def switch(self, label: str) -> None:
        """Make a label the current one."""
        self._session.label = label
        self.switched.emit()

    def add(self, name: str, then: Callable[[], object] | None = None) -> None:
        """Make a label and switch to it. The first label takes over the page and its ticks."""
        session = self._session

        def done(_: None) -> None:
            label, is_first = label_name(name), not session.labels
            session.labels = [*session.labels, label]
            self._set_naming(False)
            if is_first:
                session.label, session.ticks[label] = label, session.ticks.pop(UNNAMED, {})
                self.show_labels([])
            else:
                self.switch(label)
            self.named.emit()
            if then is not None:
                then()

        session.write(lambda annotator: annotator.add_label(name), done)

    def rename(self, name: str) -> None:
        """Rename the current label."""
        session, old = self._session, self._session.label

        def done(_: None) -> None:
            label = label_name(name)
            session.ticks[label], session.skipped[label] = session.ticks.pop(old, {}), session.skipped.pop(old, set())
            self.replaced.emit(old, label)
            self._set_naming(False)
            self.switch(label)
            self.named.emit()

        session.write(lambda annotator: annotator.rename_label(old, name), done)

    def merge(self, into: str) -> None:
        """Merge the current label into another."""
        label = self._session.label
        self._edit(
            lambda annotator: annotator.merge_labels(label, into=into),
            into,
            f"“{into}” now has the yes marks of both. Images that were no for only one are undecided again.",
            merged=True,
        )

    def delete(self) -> None:
        """Delete the current label."""
        label = self._session.label
        self._edit(lambda a: a.remove_label(label), UNNAMED, f"Deleted “{label}”. Undo brings it back with its marks.")

    def set_rival(self, other: str, exclusive: bool) -> None:
        """Take a label into the current one's exclusive set, or out of it."""
        names = [self._session.label, *self._rivals, other] if exclusive else [other]
        self._session.write(lambda annotator: annotator.set_exclusive(names, exclusive=exclusive))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Take the name on Enter, and give it up on Escape."""
        if self.name.isHidden() or self.focusWidget() is not self.name:
            event.ignore()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._on_add_clicked()
        elif event.key() == Qt.Key.Key_Escape and self._session.labels:
            self._set_naming(False)
            self.named.emit()

    def _edit(self, work: Callable[[Any], None], next_label: str, outcome: str, *, merged: bool = False) -> None:
        def done(_: None) -> None:
            if merged:
                self.replaced.emit(self._session.label, next_label)
            self._session.ticks.pop(self._session.label, None)
            self.switch(next_label)
            self._session.said.emit(outcome)

        self._session.write(work, done)

    def _fill_menu(self) -> None:
        session, menu = self._session, self.menu
        others = [label for label in session.labels if label != session.label]
        menu.clear()
        menu.addAction("Rename", partial(self._start_naming, renaming=True))
        merging, excluding = menu.addMenu("Merge into"), menu.addMenu("An image cannot also be")
        for other in others:
            merging.addAction(menu_text(other), partial(self.merge, other))
            action = excluding.addAction(menu_text(other), partial(self.set_rival, other, other not in self._rivals))
            action.setCheckable(True)
            action.setChecked(other in self._rivals)
        every = menu.addAction("Make all labels exclusive", self._make_all_exclusive)
        for part in (merging, excluding, every):
            part.setEnabled(bool(others))
        menu.addSeparator()
        menu.addAction("Delete", self.delete)

    def _make_all_exclusive(self) -> None:
        self._session.write(
            lambda annotator: annotator.set_exclusive(annotator.labels),
            lambda _: self._session.report("A yes for one label now counts as a no for the others."),
        )

    def _on_add_clicked(self) -> None:
        if self.name.isHidden():
            self._start_naming(renaming=False)
        elif self.name.text().strip():
            (self.rename if self._is_renaming else self.add_classes if self._classes else self.add)(self.name.text())
        elif self._session.labels:
            self._set_naming(False)
        else:
            self.name.setFocus()

    def _start_naming(self, *, renaming: bool) -> None:
        self._set_naming(True, renaming=renaming)
        self.name.setFocus()

    def _set_naming(self, naming: bool, *, renaming: bool = False) -> None:
        self._is_renaming = renaming
        self.name.setText(self._session.label if renaming else "")
        self.name.selectAll()
        prompt = "The new label's name" if self._session.labels else "What you look for"
        self.name.setPlaceholderText("cat, dog, bird" if self._classes else prompt)
        self.name.setVisible(naming)
        for control in (self.choice, self.menu_button):
            control.setVisible(not naming)
        self.add_button.setText("Rename" if renaming else "Add class" if self._classes else "Add label")
