"""Small controls that the panels share."""

from collections.abc import Callable, Sequence

from qtpy.QtWidgets import QComboBox, QFormLayout, QHBoxLayout, QPushButton, QWidget

from napari_flock.plugin.background import plain_tooltip


def button(text: str, tip: str, pressed: Callable[[], object] | None = None) -> QPushButton:
    """Return a button with a tooltip."""
    made = QPushButton(text)
    made.setToolTip(plain_tooltip(tip))
    if pressed is not None:
        made.clicked.connect(lambda *_: pressed())
    return made


def row(*widgets: QWidget, stretch: QWidget | None = None) -> QWidget:
    """Return the widgets side by side; ``stretch`` takes the spare room."""
    made = QWidget()
    layout = QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget, int(widget is stretch))
    return made


def form(rows: Sequence[tuple[str, QWidget]]) -> QWidget:
    """Return the widgets one under the other, each with its label."""
    made = QWidget()
    layout = QFormLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(3)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, widget in rows:
        layout.addRow(label, widget)
    return made


def let_shrink(box: QComboBox) -> None:
    """Keep a long entry from widening the panel."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(2)
