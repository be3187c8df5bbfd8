"""The dialogs that ask how a table, or the names of channel files, are to be read."""

from collections.abc import Callable, Sequence

import pandas as pd
from magicgui.widgets import ComboBox, LineEdit, Select
from qtpy.QtWidgets import QWidget

from napari_flock.annotation.exchange.label_tables import Columns
from napari_flock.annotation.folder.channel_files import group_channel_files
from napari_flock.errors import InputError
from napari_flock.plugin.annotate.menus.forms import Form

_SEPARATORS = [
    ("Find out", None),
    ("Nothing: a cell is one label", ""),
    *((name, mark) for name, mark in zip(("Commas", "Semicolons", "Spaces", "Bars"), ",; |", strict=True)),
    *((name, mark) for name, mark in zip(("Slashes", "Plus signs", "Ampersands", "Line breaks"), "/+&\n", strict=True)),
]
_GIVERS = [("As the table says", None), ("A person: they become marks", "person"), ("A model: predictions", "model")]
# The preview's rows, and the letters of a cell: enough to recognise a column, without enlarging the dialog.
_ROWS_SHOWN = 3
_CELL_WIDTH = 60
_FILES_TRIED = 2000  # Few enough to try at each key press.


class ColumnsForm(Form):
    """Asks which columns hold the paths and labels. ``accepted`` gets the choices, and the root if there is one."""

    def __init__(
        self, parent: QWidget, text: str, head: pd.DataFrame, start: Columns, accepted: Callable[..., object]
    ) -> None:
        names, self._head = list(head), head.head(_ROWS_SHOWN)
        self.path = ComboBox(choices=names, value=start.path or names[0], label="Paths")
        self.labels = Select(choices=names, value=list(start.labels), label="Labels")
        self.labels.tooltip = "Columns of labels' names, or of yes and no. Ctrl-click to choose several."
        self.labels.max_height = 130
        self.separator = ComboBox(choices=_SEPARATORS, value=start.separator, label="Between labels")
        self.given_by = ComboBox(choices=_GIVERS, value=start.given_by, label="Given by")
        self.root = LineEdit(label="Root", tooltip="What the table's paths call this folder.")
        self.root.native.setPlaceholderText("Only if the table has another name for this folder")
        controls = [self.path, self.labels, self.separator, self.given_by, self.root]
        super().__init__(parent, "Import labels", text, controls, "Import", lambda: accepted(*self._chosen()))
        self.outcome.setMinimumHeight((_ROWS_SHOWN + 1) * self.fontMetrics().lineSpacing())
        self.controls.changed.connect(self._preview)
        self._preview()

    def _chosen(self) -> tuple[Columns, str | None]:
        columns = Columns(self.path.value, list(self.labels.value), self.separator.value, self.given_by.value)
        return columns, self.root.value.strip() or None

    def _preview(self) -> None:
        path, labels = self.path.value, list(self.labels.value)
        usable = bool(labels) and path not in labels
        lines = (
            f"{row[path][-_CELL_WIDTH:]}  →  {', '.join(f'{name} = {row[name]}' for name in labels)[:_CELL_WIDTH]}"
            for _, row in self._head.iterrows()
        )
        self.outcome.setText("\n".join(lines) if usable else "Choose a column of labels, other than that of the paths.")
        self.ok_button.setEnabled(usable)


class ChannelsForm(Form):
    """Asks where files' names have their channel, and shows what that makes of the folder's first files."""

    def __init__(self, parent: QWidget, paths: Sequence[str], pattern: str, accepted: Callable[[str], object]) -> None:
        self.pattern = field = LineEdit(value=pattern, label="Pattern")
        self._paths = list(paths[:_FILES_TRIED])
        text = (
            "Write a file's name with {channel} where it tells the channel, and * for any other part that varies. "
            "If each channel is a subfolder, write {channel}/*\n\n"
        ) + "\n".join(self._paths[:3])
        super().__init__(parent, "Join channel files", text, [field], "Join", lambda: accepted(field.value))
        self.outcome.setFixedHeight(7 * self.fontMetrics().lineSpacing())
        field.changed.connect(self._preview)
        self._preview()

    def _preview(self) -> None:
        try:
            images, channels, problems = group_channel_files(self._paths, self.pattern.value)
        except InputError as error:
            self.outcome.setText(str(error))
            self.ok_button.setEnabled(False)
            return
        tried = f"the first {_FILES_TRIED:,} files" if len(self._paths) == _FILES_TRIED else "the folder"
        text = f"This joins no files in {tried}."
        if channels:
            joined = [files for files in images if len(files) > 1]
            text = f"In {tried}: {len(joined):,} images with the channels {', '.join(channels[:8])}."
            text += f" Incomplete: {len(problems):,}." * bool(problems)
            text += "\nThe first is made of\n" + "\n".join(self._paths[file] for file in joined[0][:4])
        self.outcome.setText(text)
        # An image's files may lie further apart than the preview looks.
        self.ok_button.setEnabled(bool(channels) or len(self._paths) == _FILES_TRIED)
