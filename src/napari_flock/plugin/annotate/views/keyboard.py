"""Keeping a panel's keys from reaching napari, which has its own uses for most of them."""

from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QWidget


class KeyKeeper(QWidget):
    """A widget that takes every key while it has the focus, and passes those that no control uses to `handle_key`."""

    def handle_key(self, event: QKeyEvent) -> None:
        """Act on a key."""
        raise NotImplementedError

    def event(self, event: QEvent) -> bool:
        """Claim the keys that napari's menus would otherwise take as shortcuts."""
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.ShortcutOverride and _is_ours(event):
            event.accept()
            return True
        return bool(super().event(event))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Take the key. What a text box leaves over, such as Enter, was meant for nothing else."""
        event.accept()
        if not self._is_typing():
            self.handle_key(event)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        """Keep releases from napari too."""
        event.accept()

    def _is_typing(self) -> bool:
        focus = self.focusWidget()
        return (
            focus is not None
            and focus.isVisible()
            and (focus.inherits("QLineEdit") or focus.inherits("QAbstractSpinBox"))
        )


def _is_ours(event: QKeyEvent) -> bool:
    keys, held = Qt.Key, Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier
    return not event.modifiers() & held or event.key() in (keys.Key_Z, keys.Key_Y, keys.Key_A)
