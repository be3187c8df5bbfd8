"""A button for each class, with its number key. A click moves the chosen images there, and so does a drop."""

from functools import partial

from qtpy.QtCore import QPoint, Qt, Signal
from qtpy.QtWidgets import QPushButton, QScrollArea, QWidget
from superqt import QFlowLayout

from napari_flock.plugin.annotate.views.label_bar import menu_text
from napari_flock.plugin.qt.controls import button

KEYS = "1234567890"
# Pixels. A longer name is cut short, and more than about three rows of buttons scroll.
_NAME_WIDTH, _MOST_HEIGHT = 100, 70


def titled(classes: list[str], name: str | None) -> str:
    """Return a class's name after its key."""
    if name is None:
        return "No class"
    return f"{KEYS[place]}: {name}" if (place := classes.index(name)) < len(KEYS) else name


class ClassKeys(QScrollArea):
    """Emits ``chosen`` with the name of the class whose button was clicked."""

    chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(QWidget())
        self._flow = QFlowLayout(self.widget())
        self._flow.setContentsMargins(0, 0, 0, 0)
        self._flow.setHorizontalSpacing(3)
        self._flow.setVerticalSpacing(3)

    def show_classes(self, classes: list[str]) -> None:
        """Make the buttons anew, if the classes have changed."""
        if classes != list(self.buttons):
            for old in self.buttons.values():
                self._flow.removeWidget(old)
                old.hide()
                old.deleteLater()
            self.buttons = {}
            for name in classes:
                text = self.fontMetrics().elidedText(titled(classes, name), Qt.TextElideMode.ElideRight, _NAME_WIDTH)
                tip = f"Move the chosen images to “{name}”. You can also drop them here."
                self.buttons[name] = made = button(menu_text(text), tip, partial(self.chosen.emit, name))
                made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
                made.setStyleSheet("QPushButton { padding: 2px 5px; font-size: 11px; }")
                self._flow.addWidget(made)
                made.show()
        self._fit()

    def class_at(self, screen_point: QPoint) -> str | None:
        """Return the class whose button is at a point of the screen."""
        if not self.rect().contains(self.mapFromGlobal(screen_point)):
            return None
        point = self.widget().mapFromGlobal(screen_point)
        return next((name for name, made in self.buttons.items() if made.geometry().contains(point)), None)

    def resizeEvent(self, event: object) -> None:
        """Be as high as the rows of buttons."""
        super().resizeEvent(event)
        self._fit()

    def _fit(self) -> None:
        rows = max(0, self._flow.heightForWidth(self.viewport().width()))
        self.setFixedHeight(min(_MOST_HEIGHT, rows + 2 * self.frameWidth()))
