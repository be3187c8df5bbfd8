"""The panel's small dialogs. None blocks: each calls back when it is accepted."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from magicgui.widgets import Container, LineEdit
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QPlainTextEdit, QVBoxLayout, QWidget

from napari_flock.annotation.folder.patterns import path_fields
from napari_flock.errors import InputError
from napari_flock.io.tables.spreadsheet import write_csv
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.worker import Worker, plain_label

CSV_FILES = "CSV tables (*.csv *.CSV *.tsv *.txt);;All files (*)"

# More than anyone reads in a dialog, and quick to lay out. The saved list has them all.
_ROWS_SHOWN = 500
Buttons = QDialogButtonBox.StandardButton


class Form(QDialog):
    """A line of help, magicgui controls, a line for what comes of them, and a button that does it."""

    def __init__(
        self, parent: QWidget, title: str, text: str, controls: Sequence[Any], verb: str, accepted: Callable[[], object]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(560)
        self.controls = Container(widgets=list(controls))
        self.outcome = plain_label()
        buttons = QDialogButtonBox(Buttons.Ok | Buttons.Cancel)
        self.ok_button = buttons.button(Buttons.Ok)
        self.ok_button.setText(verb)
        layout = QVBoxLayout(self)
        for part in (plain_label(text), self.controls.native, self.outcome, buttons):
            layout.addWidget(part)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.accepted.connect(lambda: accepted())


class PatternForm(Form):
    """Asks for a path pattern, and shows what it makes of a few of the folder's paths."""

    def __init__(
        self,
        parent: QWidget,
        title: str,
        text: str,
        paths: Sequence[str],
        pattern: str,
        verb: str,
        accepted: Callable[[str], object],
    ) -> None:
        self.pattern = field = LineEdit(value=pattern, label="Pattern")
        text += "\n{name} takes a part of the path, and * passes over one."
        super().__init__(parent, title, text, [field], verb, lambda: accepted(field.value))
        self._paths = list(dict.fromkeys(paths[place * (len(paths) - 1) // 3] for place in range(4))) if paths else []
        self.outcome.setMinimumHeight(5 * self.fontMetrics().lineSpacing())
        field.changed.connect(self._preview)
        self._preview()

    def _preview(self) -> None:
        try:
            fields = path_fields(self._paths, self.pattern.value)
        except InputError as error:
            self.outcome.setText(str(error))
            self.ok_button.setEnabled(False)
            return
        found = [", ".join(f"{k} = {v}" for k, v in row.dropna().items()) for _, row in fields.iterrows()]
        lines = (f"{path}  →  {text or 'no match'}" for path, text in zip(self._paths, found, strict=True))
        self.outcome.setText("\n".join(lines))
        self.ok_button.setEnabled(True)


class Report(QDialog):
    """Lists files or rows with their reasons, and saves the whole list."""

    def __init__(self, parent: QWidget, title: str, text: str, table: pd.DataFrame) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(680, 380)
        self._table, self._worker, self._text = table, Worker(self), plain_label(text)
        lines = [" · ".join(map(str, cells)) for cells in table.head(_ROWS_SHOWN).itertuples(index=False)]
        more = [f"… and {len(table) - _ROWS_SHOWN:,} more"] * (len(table) > _ROWS_SHOWN)
        self.lines = QPlainTextEdit()
        self.lines.setPlainText("\n".join([" · ".join(table.columns), *lines, *more]))
        self.lines.setReadOnly(True)
        buttons = QDialogButtonBox(Buttons.Close)
        buttons.addButton("Save the list…", QDialogButtonBox.ButtonRole.ActionRole).clicked.connect(self._save)
        buttons.rejected.connect(self.reject)
        self._worker.failed.connect(self._text.setText)
        layout = QVBoxLayout(self)
        for part in (self._text, self.lines, buttons):
            layout.addWidget(part)

    def _save(self) -> None:
        if path := dialogs.ask_target(self, "Save the list", "left out", CSV_FILES, ".csv"):
            self._worker.start(lambda *_: write_csv(self._table, path), lambda _: self._text.setText(f"Wrote {path}"))
