"""Adding layers to the viewer, one on each turn of the event loop: napari takes a moment over each."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_flock.plugin.layers.display import LayerData


class LayerQueue(QObject):
    """Layers that are yet to be added, and what is to be done after them.

    Attributes
    ----------
    busy_changed : Signal()
    """

    busy_changed = Signal()

    def __init__(self, viewer: Any, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._queue: deque[Callable[[], object]] = deque()
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._next)

    @property
    def busy(self) -> bool:
        """Whether anything is left."""
        return bool(self._queue)

    def add(self, layers: Sequence[LayerData], then: Callable[[list[Any]], object]) -> None:
        """Add the layers, and call ``then`` with them."""
        added: list[Any] = []
        self._queue.extend(partial(self._add, layer, added) for layer in layers)
        self._queue.append(partial(then, added))
        self._timer.start()
        self.busy_changed.emit()

    def _add(self, layer: LayerData, added: list[Any]) -> None:
        data, options, kind = layer
        added.append(getattr(self._viewer, f"add_{kind}")(data, **options))

    def _next(self) -> None:
        try:
            self._queue.popleft()()
        finally:
            if not self._queue:
                self._timer.stop()
                self.busy_changed.emit()
