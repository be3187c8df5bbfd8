"""A table of any length that can be sorted, and says which row was chosen."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractItemView, QTableView

from napari_flock.plugin.qt.worker import plain_tooltip

if TYPE_CHECKING:
    import pandas as pd

_LEAST_HEIGHT = 100  # The header and four rows.
_MOST_ROWS_ASKED = 7  # On a screen 768 pixels high, the class table then keeps four.
_WIDEST_COLUMN = 110  # So that a long name leaves room for two figures in the dock.
_ROWS_FITTED = 30  # Qt would measure a thousand.
_SHARES = ("precision", "recall", "dice", "iou", "share", "rate")
_TITLES = {"precision": "precision\n(user's)", "recall": "recall\n(producer's)", "dice": "Dice\n(F1)", "iou": "IoU"}
_Role = Qt.ItemDataRole


def _text(column: str, value: Any) -> str:
    if not isinstance(value, Real) or isinstance(value, bool):
        return str(value)
    if value != value:
        return "–"
    if column in _SHARES:
        return f"{value:.1%}"
    return f"{value:,.0f}" if isinstance(value, Integral) or abs(float(value)) >= 1000 else f"{value:.4g}"


class _TableRows(QAbstractTableModel):
    table: pd.DataFrame | None = None
    colors: Mapping[Any, str] = MappingProxyType({})

    def rowCount(self, parent: Any = None) -> int:
        return 0 if self.table is None else len(self.table)

    def columnCount(self, parent: Any = None) -> int:
        return 0 if self.table is None else self.table.shape[1]

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if self.table is None or orientation != Qt.Orientation.Horizontal or section >= self.columnCount():
            return None
        name = str(self.table.columns[section])
        title = _TITLES.get(name, name.replace("_", " ", 1).replace("m2", "m²").replace("m3", "m³"))
        return title if role == _Role.DisplayRole else plain_tooltip(title) if role == _Role.ToolTipRole else None

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        if self.table is not None and role == _Role.DecorationRole and index.column() == 0:
            color = self.colors.get(self.table.index[index.row()])
            return None if color is None else QColor(color)
        if self.table is None or role not in (_Role.DisplayRole, _Role.ToolTipRole, _Role.TextAlignmentRole):
            return None
        value = self.table.iloc[index.row(), index.column()]
        if role == _Role.TextAlignmentRole:
            return None if isinstance(value, str) else Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        text = _text(str(self.table.columns[index.column()]), value)
        return text if role == _Role.DisplayRole else plain_tooltip(text)

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if self.table is not None and column >= 0:
            rising = order == Qt.SortOrder.AscendingOrder
            self.show(self.table.iloc[self.table.iloc[:, column].array.argsort(ascending=rising)])

    def show(self, table: pd.DataFrame | None) -> None:
        self.beginResetModel()
        self.table = table
        self.endResetModel()


class RowTable(QTableView):
    """Shows a pandas table.

    Attributes
    ----------
    chosen : Signal(int)
        The index, in the pandas table, of the row that was clicked or moved to.
    """

    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._rows = _TableRows(self)
        self.setModel(self._rows)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setMinimumSize(1, _LEAST_HEIGHT)
        self.setWordWrap(False)
        self.setSortingEnabled(True)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setResizeContentsPrecision(_ROWS_FITTED)
        self.selectionModel().currentRowChanged.connect(self._on_row)
        self.clicked.connect(self._on_row)  # Again on the same row, after the view has moved.

    def sizeHint(self) -> QSize:
        """Ask for the rows that there are, up to what a small screen can spare."""
        rows = min(self._rows.rowCount(), _MOST_ROWS_ASKED) + 1  # One for the scroll bar.
        return QSize(1, self.horizontalHeader().sizeHint().height() + rows * self.verticalHeader().defaultSectionSize())

    def show_table(self, table: pd.DataFrame | None, colors: Mapping[Any, str] | None = None) -> None:
        """Show a table in its own order, or nothing. Rows whose index is in ``colors`` get a swatch."""
        self._rows.colors = colors or {}
        self.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self._rows.show(table)
        self.setVisible(table is not None)
        self.updateGeometry()
        self.horizontalHeader().setSortIndicatorShown(False)  # It would widen every column.
        for column in range(min(self._rows.columnCount(), _ROWS_FITTED)):
            self.resizeColumnToContents(column)
            self.setColumnWidth(column, min(self.columnWidth(column), _WIDEST_COLUMN))

    def _on_row(self, index: QModelIndex) -> None:
        if index.isValid() and self._rows.table is not None:
            self.chosen.emit(int(self._rows.table.index[index.row()]))
