"""Saving the whole piece of work, and keeping a copy of what has not been saved.

napari gives a panel no chance to ask before it is closed. So the copy is written soon after each stroke, and the
question is asked when the panel is next opened.
"""

from __future__ import annotations

import time
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_flock.errors import FlockError
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.layers.looking import middle_of, window_in_view
from napari_flock.plugin.qt.controls import button, column, later, row
from napari_flock.plugin.qt.dialogs import WORK_FILES, ask_target, ask_yes_no
from napari_flock.plugin.qt.worker import StatusRow, Worker, explain, plain_label
from napari_flock.workflows.work import backups
from napari_flock.workflows.work.naming import WORK_SUFFIX

if TYPE_CHECKING:
    from napari_flock.workflows.work.work_file import Work

_COPY_MILLISECONDS = 2000  # Of rest, so that writing the copy does not slow a run of strokes.


class WorkRow(QWidget):
    """Says whether the work is saved, and saves it."""

    def __init__(self, viewer: Any, editor: Editor, worker: Worker, status: StatusRow) -> None:
        super().__init__()
        self._viewer, self._editor, self._worker, self._status = viewer, editor, worker, status
        self._watched: tuple[ClassLayer, Any] | None = None
        self._copied: dict[str, int] = {}
        self._copying: Future[None] | None = None
        self._rest = later(self, self.keep_copy, _COPY_MILLISECONDS)
        self._checking = later(self, self._check_copy, _COPY_MILLISECONDS)
        self.state = plain_label()
        self.save_button = button(
            "Save work", "Keep image, masks, model, strokes and edits in one file, to carry on from.", self.save
        )
        row(self.state, self.save_button, stretch=self.state, inside=self)
        editor.changed.connect(self.refresh)
        worker.busy_changed.connect(self.refresh)

    def save(self, path: Path | None = None) -> None:
        """Write the work file: at ``path``, or where it was saved before, or else where the person says."""
        if (shown := self._editor.shown) is None:
            return
        if (path := path or shown.saved[0]) is None:
            self.save_as()
            return
        from napari_flock.workflows.work.work_file import save_work

        try:
            work, changes, target = self._work(shown, self._editor.layer), shown.changes, path
        except FlockError as error:
            self._status.show_error(str(error))
            return

        def done(_: None) -> None:
            shown.saved = target, changes
            self._status.show_message(f"Saved {target}.")
            self.refresh()
            self.keep_copy()

        self._worker.start(
            lambda progress, cancel: save_work(target, work, progress=progress, cancel=cancel), done, step="Saving"
        )

    def save_as(self) -> None:
        """Ask for a name, and write the work file."""
        shown = self._editor.shown
        if shown is not None and (path := ask_target(self, "Save work", shown.source.name, WORK_FILES, WORK_SUFFIX)):
            self.save(path)

    def refresh(self) -> None:
        """Say whether the work is saved, and see to its copy."""
        shown = self._editor.shown
        if shown is not (self._watched and self._watched[0]):
            self.keep_copy()
            self._watched = (shown, self._editor.layer) if shown else None
        if shown is None:
            return
        path = shown.saved[0]
        self.state.setText("Not saved." if not shown.is_saved else f"Saved in {path.name}." if path else "")
        self.save_button.setEnabled(not self._worker.busy)
        self._rest.start()

    def keep_copy(self) -> None:
        """Bring the copy up to date now: write it if there are unsaved strokes, and else drop it."""
        if self._watched is None:
            return
        shown, layer = self._watched
        if not shown.has_strokes:
            return
        if self._copied.get(shown.key) != (state := -1 if shown.is_saved else shown.changes):
            try:
                self._copying = backups.keep(shown.key, None if shown.is_saved else self._work(shown, layer))
            except FlockError:  # The layer holds another array, of which the panel tells.
                return
            self._copied[shown.key] = state
            self._checking.start()

    def _check_copy(self) -> None:
        if self._copying is not None and not self._copying.done():
            self._checking.start()
        elif self._copying is not None and isinstance(error := self._copying.exception(), Exception):
            self._status.show_error(f"No copy of the unsaved strokes could be kept. {explain(error)}")

    def _work(self, shown: ClassLayer, layer: Any) -> Work:
        is_in_view = self._viewer.dims.ndim >= layer.ndim and not shown.misfit(layer)
        place = middle_of(window_in_view(self._viewer, shown.source, layer)) if is_in_view else ()
        return replace(shown.as_work(layer), place=place)


class Recovery(QWidget):
    """Offers the newest copy of unsaved work that is not open.

    Attributes
    ----------
    opening_asked : Signal(Path)
    """

    opening_asked = Signal(object)

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer, self.finder = viewer, Worker(self)
        self._path: Path | None = None
        self._put_off: set[str] = set()
        self.text = plain_label()
        column(
            self.text,
            row(
                button("Carry on", "Open that work.", self._open),
                button("Discard", "Delete those strokes for good.", self._discard),
                button("Later", "Ask again when the panel is next opened.", self._postpone),
            ),
            inside=self,
        )
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def look(self) -> None:
        """Look for copies in the background."""
        skipped = self._put_off | {each.key for each in map(ClassLayer.of, self._viewer.layers) if each}
        self.finder.start(lambda *_: _newest(skipped), self._offer)

    def _offer(self, found: tuple[Path, str] | None) -> None:
        self._path, text = found or (None, "")
        self.text.setText(text)
        self.setVisible(found is not None)

    def _open(self) -> None:
        self.opening_asked.emit(self._path)

    def _discard(self) -> None:
        if self._path and ask_yes_no(self, "Discard strokes", f"{self.text.text()} Delete them for good?"):
            backups.keep(self._path.stem, None)
            self.look()

    def _postpone(self) -> None:
        self._put_off |= {path.stem for path in backups.kept()}
        self.look()


def _newest(skipped: set[str]) -> tuple[Path, str] | None:
    if not (paths := [path for path in backups.kept() if path.stem not in skipped]):
        return None
    from napari_flock.workflows.work.work_file import name_of_work

    when = time.strftime("%d %b, %H:%M", time.localtime(paths[0].stat().st_mtime))
    more = f" There is more unsaved work ({len(paths) - 1}) after this." if paths[1:] else ""
    return paths[0], f"Strokes on “{name_of_work(paths[0]):.60}” were not saved ({when}).{more}"
