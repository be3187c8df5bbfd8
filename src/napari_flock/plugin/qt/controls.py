"""Small controls that the panels share."""

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QObject, QTimer
from qtpy.QtWidgets import QComboBox, QFormLayout, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from napari_flock.plugin.qt.worker import plain_tooltip


def button(text: str, tip: str, pressed: Callable[[], object] | None = None) -> QPushButton:
    """Return a button with a tooltip."""
    made = QPushButton(text)
    made.setToolTip(plain_tooltip(tip))
    if pressed is not None:
        made.clicked.connect(lambda *_: pressed())
    return made


def row(*widgets: Any, stretch: Any = None, inside: QWidget | None = None) -> QWidget:
    """Return Qt and magicgui widgets side by side, in a new widget or ``inside`` one.

    ``stretch`` is the widget that takes the spare room, or a tuple of those that share it.
    """
    made = QWidget() if inside is None else inside
    layout = QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    stretched = stretch if isinstance(stretch, tuple) else (stretch,)
    for widget in widgets:
        layout.addWidget(getattr(widget, "native", widget), int(any(widget is other for other in stretched)))
    return made


def column(*widgets: QWidget, stretch: QWidget | None = None, inside: QWidget | None = None) -> QWidget:
    """Return widgets one under the other, in a new widget or ``inside`` one."""
    made = QWidget() if inside is None else inside
    layout = QVBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for widget in widgets:
        layout.addWidget(widget, int(widget is stretch))
    if stretch is None and inside is not None:
        layout.addStretch()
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


def later(parent: QObject, slot: Callable[[], object], milliseconds: int = 0) -> QTimer:
    """Return a timer that calls ``slot`` once after it was last started, and ends with ``parent``."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(slot)
    return timer


def let_shrink(box: QComboBox, letters: int = 2) -> None:
    """Keep a long entry from widening the panel: the box asks for room for only so many letters."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(letters)
