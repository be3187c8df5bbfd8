"""What the screenshot scripts share. Run one as ``xvfb-run -a -s "-screen 0 1600x1000x24" python SCRIPT``."""

import os
import tempfile
import time
from pathlib import Path

# napari reads this on import; a script must neither use nor change the settings of whoever runs it.
os.environ["NAPARI_CONFIG"] = ""

import napari
from PIL import Image, ImageOps
from qtpy.QtCore import QEventLoop, QTimer

IMAGES = Path(__file__).resolve().parents[1] / "images"


def open_viewer(widget_name, *, theme="dark", size=(1366, 768)):
    """Return a viewer of the given size, and the plugin's widget of that name docked in it."""
    viewer = napari.Viewer()
    viewer.theme = theme
    _, widget = viewer.window.add_plugin_dock_widget("napari-flock", widget_name)
    viewer.window.resize(*size)
    pause()
    return viewer, widget


def pause(seconds=0.3):
    """Let the viewer handle its events for a while."""
    loop = QEventLoop()
    QTimer.singleShot(round(seconds * 1000), loop.quit)
    loop.exec()


def wait_until(condition, timeout=120):
    """Let the viewer run until ``condition()`` holds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The viewer did not get to the expected state.")
        pause(0.003)


def save(viewer, name, *, dialog=None):
    """Write the whole window, with a palette to keep the file small, to docs/images/NAME or a full path.

    A ``dialog`` is a window of its own, and is laid over the viewer's left edge.
    """
    pause()
    viewer.status, viewer.help = "Ready", ""
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    if dialog is not None:
        with tempfile.TemporaryDirectory() as folder:
            dialog.grab().save(f"{folder}/dialog.png")
            with Image.open(f"{folder}/dialog.png") as grabbed:
                picture.paste(ImageOps.expand(grabbed.convert("RGB"), 2, "#8a929c"), (8, 40))
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(IMAGES / name, optimize=True)
