"""Taking layers off napari's canvas safely."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QObject
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QMainWindow


def remove_layers(viewer: Any, layers: Sequence[Any], part: QObject) -> None:
    """Remove layers from the viewer in whose window ``part`` is docked, or above which it floats."""
    if not layers:
        return
    while part.parent() is not None:
        part = part.parent()
    # napari sends the pending GL commands as it removes a layer, to whichever context is current. After a
    # repaint that is the window's own, and the canvas then crashes in the driver at its next draw.
    centre = part.centralWidget() if isinstance(part, QMainWindow) else None
    if centre is not None and (canvas := centre.findChild(QOpenGLWidget)) is not None:
        canvas.makeCurrent()
    with viewer.layers.batched_update():
        for layer in layers:
            viewer.layers.remove(layer)
