"""The table of classes, in which they are picked out, renamed and recoloured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QAbstractTableModel, QItemSelection, QItemSelectionModel, QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QColor, QKeyEvent
from qtpy.QtWidgets import QAbstractItemView, QTableView

from napari_flock.plugin.qt.worker import plain_tooltip

if TYPE_CHECKING:
    import pandas as pd

COLOR_COLUMN, NAME_COLUMN = 0, 1

_TITLES = {"class": "", "name": "Name", "frame": "Frame", "pixels": "Pixels", "share_of_classified": "Share"}
_HINTS = {
    "class": "Double-click to change the colour.",
    "name": "Double-click to rename.",
    "frame": "Sizes are of this frame. The table follows the viewer's slider, and a saved one has every frame.",
    "share_of_classified": "The share of the classified pixels. Pixels that are left out do not count.",
}
_COLUMNS_FITTED = 12
_WIDEST_COLUMN = 140
_LEAST_HEIGHT = 100
_Role = Qt.ItemDataRole


def _title(column: str) -> str:
    kind, _, rest = column.partition("_")
    if column in _TITLES:
        return _TITLES[column]
    if kind in ("area", "volume"):
        return rest.replace("um", "µm").translate(str.maketrans("23", "²³"))
    return f"Mean {rest}".strip()


def _text(column: str, value: Any) -> str:
    if column in ("class", "name", "frame"):
        return str(value)
    if value != value:
        return "–"
    if column == "share_of_classified":
        return f"{value:.1%}" if value >= 0.001 or value == 0 else "<0.1%"
    return f"{value:,.0f}" if column == "pixels" or abs(value) >= 1000 else f"{value:.4g}"


class _Model(QAbstractTableModel):
    renamed = Signal(int, str)

    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.columns: list[str] = []
        self.rows: list[dict[str, Any]] = []
        self.is_estimate = False

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.columns):
            return None
        column = self.columns[section]
        if role == _Role.ToolTipRole:
            return plain_tooltip(_HINTS.get(column, column.replace("_", " ", 1)))
        return _title(column) if role == _Role.DisplayRole else None

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        row, column = self.rows[index.row()], self.columns[index.column()]
        if role in (_Role.DisplayRole, _Role.EditRole):
            is_rough = self.is_estimate and index.column() > NAME_COLUMN and column != "frame"
            return ("≈" if is_rough else "") + _text(column, row[column])
        if role == _Role.DecorationRole and index.column() == COLOR_COLUMN:
            return QColor(row["color"])
        if role == _Role.TextAlignmentRole and index.column() > NAME_COLUMN:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == _Role.ToolTipRole and index.column() <= NAME_COLUMN:
            return plain_tooltip(f"{row['name']}\n{_HINTS[column]}")
        return None

    def flags(self, index: QModelIndex) -> Qt.ItemFlag:
        flags = super().flags(index)
        return flags | Qt.ItemFlag.ItemIsEditable if index.column() == NAME_COLUMN else flags

    def setData(self, index: QModelIndex, value: Any, role: int = _Role.EditRole) -> bool:
        row, name = self.rows[index.row()], str(value).strip()
        if name and name != row["name"]:
            self.renamed.emit(row["class"], name)
        return True


class ClassTable(QTableView):
    """A row for each class.

    Attributes
    ----------
    picked : Signal()
        The selection has changed.
    renamed : Signal(int, str)
    recolor_asked : Signal(int)
    """

    picked = Signal()
    renamed = Signal(int, str)
    recolor_asked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._model = _Model(self)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setMinimumSize(1, _LEAST_HEIGHT)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        self.horizontalHeader().setHighlightSections(False)
        self._model.renamed.connect(self.renamed)
        self.selectionModel().selectionChanged.connect(self._on_selection_changed)
        self.doubleClicked.connect(self._on_double_clicked)

    def sizeHint(self) -> QSize:
        """Ask for few rows, so that on a small screen the table scrolls and not the panel."""
        return self.minimumSize()

    def selected_classes(self) -> list[int]:
        """Return the labels of the selected rows."""
        return sorted(self._model.rows[index.row()]["class"] for index in self.selectionModel().selectedRows())

    def select_classes(self, labels: Sequence[int]) -> None:
        """Select the rows of these classes and no others, without a signal."""
        rows, flags = QItemSelection(), QItemSelectionModel.SelectionFlag
        for at, row in enumerate(self._model.rows):
            if row["class"] in labels:
                rows.select(self._model.index(at, 0), self._model.index(at, 0))
        self.blockSignals(True)
        self.selectionModel().select(rows, flags.ClearAndSelect | flags.Rows)
        self.blockSignals(False)

    def show_table(self, table: pd.DataFrame, *, is_estimate: bool) -> None:
        """Show ``table``. If it has the same classes, the selection and an edit under way are kept."""
        model, rows = self._model, table.to_dict("records")
        first = ["class", "name"]
        columns = first + [column for column in table.columns if column not in (*first, "color", "time_s")]
        is_alike = columns == model.columns and [row["class"] for row in rows] == [row["class"] for row in model.rows]
        if not is_alike:
            model.beginResetModel()
        model.columns, model.rows, model.is_estimate = columns, rows, is_estimate
        if not is_alike:
            model.endResetModel()
        self.viewport().update()
        for column in range(min(len(columns), _COLUMNS_FITTED)):
            width = max(self.sizeHintForColumn(column), self.horizontalHeader().sectionSizeHint(column))
            self.setColumnWidth(column, min(width, _WIDEST_COLUMN))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Show all classes on Escape, and keep every key from reaching napari's own shortcuts."""
        if event.key() == Qt.Key.Key_Escape:
            self.clearSelection()
        else:
            super().keyPressEvent(event)
        event.accept()

    def _on_selection_changed(self) -> None:
        self.picked.emit()

    def _on_double_clicked(self, index: QModelIndex) -> None:
        if index.column() == COLOR_COLUMN:
            self.recolor_asked.emit(self._model.rows[index.row()]["class"])
