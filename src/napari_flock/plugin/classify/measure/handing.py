"""The menu that saves a measurement, the polygons and maps of the classes, and the methods."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any

from qtpy.QtWidgets import QDialog, QMenu, QPlainTextEdit, QWidget

from napari_flock.execution import Job, Progress
from napari_flock.io.atomic import replacing
from napari_flock.io.maps import map_suffix
from napari_flock.io.sources import opened_for, refuse_replacing
from napari_flock.io.tables.spreadsheet import write_csv
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.measure.answers import Answer, classes_of
from napari_flock.plugin.layers.saving import files_shown
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.controls import button, column
from napari_flock.plugin.qt.worker import StatusRow, Worker
from napari_flock.workflows.outputs import extras

_TABLES, _MAPS = "Tables (*.csv)", "Maps (*.tif *.nii.gz *.nii)"
_POLYGONS, _TEXTS = "GeoPackages (*.gpkg)", "Text (*.txt)"

_Write = Callable[[Path, Job], object]


class SaveMenu(QMenu):
    """Offers what can be saved of the layer that ``editor`` holds, and of its latest ``answer``."""

    def __init__(
        self,
        viewer: Any,
        editor: Editor,
        worker: Worker,
        status: StatusRow,
        answer: Callable[[], Answer | None],
        parent: QWidget,
    ) -> None:
        super().__init__(parent)
        self._viewer, self._editor, self._worker, self._status = viewer, editor, worker, status
        self._answer, self._parent = answer, parent
        self.aboutToShow.connect(self.fill)

    def fill(self) -> None:
        """List what there is to save now."""
        self.clear()
        shown, session, answer = self._editor.shown, self._editor.session, self._answer()
        if shown is None or shown.misfit(self._editor.layer):
            return
        record, classes = shown.source.record, classes_of(self._editor.layer)
        raster, is_scene = map_suffix(record), record.geometry.map is not None and record.pixel_axes == "YX"
        if answer is not None:
            kind, made = answer.kind, "disagreement" if answer.kind == "accuracy" else answer.kind
            self._offer(f"Table of {kind}…", kind, _TABLES, ".csv", lambda path, _: write_csv(answer.saved, path))
            self._offer(f"Map of {made}…", made, _MAPS, raster, lambda path, job: _write_map(path, answer, job))
            if is_scene:
                self._offer(
                    f"Polygons of {made}…", made, _POLYGONS, ".gpkg", _extra(extras.POLYGONS, lambda: answer.source)
                )
            self.addSeparator()
        if is_scene:
            self._offer("Polygons of the classes…", "classes", _POLYGONS, ".gpkg", _extra(extras.POLYGONS, classes))
        if session is not None and not session.problem(self._editor.layer):
            result, model = session.result, session.classes.model
            for kind in (extras.CONFIDENCE, extras.PROBABILITIES):
                self._offer(f"Map of {kind}…", kind, _MAPS, raster, _extra(kind, lambda: result.with_model(model)))
            self.addAction("Methods, with what was decided…", self.show_methods)

    def show_methods(self) -> QDialog | None:
        """Show the methods, to copy or save."""
        if (session := self._editor.session) is None:
            return None
        text, *works = session.result.methods.split("\n\n")
        text += " Some pixels were then corrected by hand." * _is_painted(session)
        text += f"\n\n{answer.headline}{answer.notes}" if (answer := self._answer()) else ""
        dialog, page = QDialog(self._parent), QPlainTextEdit()
        page.setPlainText("\n\n".join([text, *works]))

        def save() -> None:
            edited = page.toPlainText()
            self._ask("methods", _TEXTS, ".txt", lambda path, _: _write_text(path, edited))

        dialog.setWindowTitle("Methods")
        column(page, button("Save…", "Save this text.", save), stretch=page, inside=dialog)
        dialog.finished.connect(dialog.deleteLater)
        dialog.resize(560, 340)
        dialog.show()
        return dialog

    def _offer(self, text: str, ending: str, kinds: str, suffix: str, write: _Write) -> None:
        self.addAction(text, lambda: self._ask(ending, kinds, suffix, write))

    def _ask(self, ending: str, kinds: str, suffix: str, write: _Write) -> None:
        if (shown := self._editor.shown) is None:
            return
        if (path := dialogs.ask_target(self._parent, "Save", f"{shown.source.name}_{ending}", kinds, suffix)) is None:
            return
        inputs = [*shown.source.files, *files_shown(self._viewer.layers)]
        inputs += opened_for(answer.source.record) if (answer := self._answer()) else []

        def work(progress: Progress, cancel: Event) -> None:
            refuse_replacing([path], inputs)
            write(path, Job(progress, cancel))

        self._worker.start(work, lambda _: self._status.show_message(f"Saved {path.name}."), step="Saving")


def _is_painted(session: Any) -> bool:
    labels = session.view.canvas.labels
    return not session.is_lazy and bool((labels != session.result.labels).any())


def _extra(kind: str, source: Callable[[], Any]) -> _Write:
    return lambda path, job: extras.write_extra(kind, path, source(), job)


def _write_map(path: Path, answer: Answer, job: Job) -> None:
    from napari_flock.analysis.class_map import ClassMap
    from napari_flock.workflows.comparing import write_class_map

    if isinstance(answer.source, ClassMap):
        write_class_map(path, answer.source, job)
    else:
        extras.write_extra(extras.OBJECTS, path, answer.source, job)


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")
