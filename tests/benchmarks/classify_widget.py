"""The classify widget in a real viewer, cold and warm: how long a person waits, and how long the GUI stalls.

Usage: python tests/benchmarks/classify_widget.py [DATA_FOLDER]. It needs no data, and starts Xvfb if need be.

A stall is a gap between two ticks of a 2 ms timer on the GUI thread. "Ours" leaves out the time spent inside napari's
own calls (adding a layer, giving it data or colours) and in drawing the canvas, which Xvfb does without a GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path

import numpy as np
from measuring import print_table

sys.path.insert(0, str(Path(__file__).parents[2] / "docs" / "scripts"))
WIDGET = "Classify pixels (DCPSO)"


class Stalls:
    """Watches the GUI thread."""

    def __init__(self):
        import napari
        from napari.components import LayerList
        from napari.layers import Labels
        from qtpy.QtCore import Qt, QTimer
        from qtpy.QtWidgets import QApplication

        self.depth, self.in_napari, self.last, self.longest = 0, 0.0, time.perf_counter(), [0.0, 0.0]
        for owner, name in ((napari.Viewer, "add_labels"), (napari.Viewer, "add_image"), (LayerList, "remove")):
            setattr(owner, name, self.naparis(getattr(owner, name)))
        for name in ("data", "colormap", "features", "show_selected_label"):
            old = getattr(Labels, name)
            setattr(Labels, name, property(old.fget, self.naparis(old.fset)))
        canvas = next(widget for widget in QApplication.allWidgets() if hasattr(widget, "_vispy_canvas"))
        canvas.paintGL = self.naparis(canvas.paintGL)
        self.timer = QTimer()
        self.timer.setTimerType(Qt.TimerType.PreciseTimer)
        self.timer.timeout.connect(self.tick)
        self.timer.start(2)

    def naparis(self, function):
        @wraps(function)
        def timed(*arguments, **options):
            start, self.depth = time.perf_counter(), self.depth + 1
            try:
                return function(*arguments, **options)
            finally:
                self.depth -= 1
                self.in_napari += 0 if self.depth else time.perf_counter() - start

        return timed

    def tick(self):
        now = time.perf_counter()
        gap, self.last = now - self.last, now
        self.longest = [max(self.longest[0], gap - self.in_napari), max(self.longest[1], gap)]
        self.in_napari = 0.0

    @contextmanager
    def watch(self, name):
        """Print the seconds that the block takes, and its longest stalls."""
        self.tick()
        self.longest, start, cpu = [0.0, 0.0], time.perf_counter(), time.process_time()
        yield
        self.tick()
        print(json.dumps([name, time.perf_counter() - start, time.process_time() - cpu, *self.longest]), flush=True)


def scene(side, n_channels):
    """Six classes in patches of 64 pixels, with noise."""
    random = np.random.default_rng(0)
    truth = random.integers(0, 6, (side // 64, side // 64)).repeat(64, 0).repeat(64, 1)
    means = random.integers(500, 4000, (n_channels, 6), np.uint16)
    return means[:, truth] + random.integers(0, 200, (n_channels, side, side), np.uint16)


def session(start):
    """Work the widget in this process. After a fresh install, only its opening and first Classify."""
    from screenshots import napari, pause, wait_until

    def finish():
        wait_until(lambda: not widget.busy)
        assert not widget.status.is_error, widget.status.message.text()

    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    viewer.open_sample("napari-flock", "scene")
    pause(1)
    stalls = Stalls()
    with stalls.watch(f"Open the widget, {start}"):
        _, widget = viewer.window.add_plugin_dock_widget("napari-flock", WIDGET)
    with stalls.watch(f"First Classify, at once, on the sample scene, {start}"):
        widget.classify()
        finish()
    if start == "fresh install":
        return
    wait_until(lambda: not widget.warmer.busy)

    viewer.layers.clear()
    pause()
    viewer.open_sample("napari-flock", "brain")
    pause()
    with stalls.watch("Classify the sample brain, 1 mm"):
        widget.classify()
        finish()

    viewer.layers.clear()
    pause()
    viewer.add_image(scene(2048, 6))
    pause()
    with stalls.watch("Classify 2048 x 2048 x 6"):
        widget.classify()
        finish()
    results = widget.results
    for count in (4, 9):
        pause()
        with stalls.watch(f"Slider to {count} classes"):
            results.count.set_count(count)
            finish()
    pause()
    with stalls.watch("Merge"):
        results.editor.relabel("merge", lambda model: model.merged([1, 2]))
        finish()
    pause()
    results.teaching.is_fixing = True
    with stalls.watch("From a fix of pixels to the new table"):
        results.editor.layer.paint((1000, 1000), 9)
        wait_until(lambda: not results.editor.is_counting)
    results.teaching.is_fixing = False

    for side in (1024, 3072):
        viewer.layers.clear()
        pause()
        viewer.add_image(np.moveaxis(scene(side, 3) // 20, 0, -1).astype(np.uint8))
        widget.classify()
        finish()
        viewer.scene.camera.zoom *= side / 1024
        with stalls.watch(f"Take up the brush on {side} x {side} x 3, until it is ready to learn"):
            results.brush.paint_new()
            finish()
        for number, offset in enumerate((32, 160, 288), 1):
            pause(0.5)
            shown = []
            results.editor.layer.events.data.connect(note := lambda event, shown=shown: shown.append(event))
            with stalls.watch(f"From stroke {number} to the new map in view, {side} x {side} x 3"):
                results.teaching.layer.paint((side // 2 + offset,) * 2, results.brush.label)
                wait_until(lambda shown=shown: shown)
                pause(0.001)  # In which the canvas is drawn.
            results.editor.layer.events.data.disconnect(note)
            finish()
        work, measure = Path(os.environ["XDG_DATA_HOME"], "work.flock"), results.measure
        viewer.add_labels(np.array(results.editor.layer.data)[::-1], name="reference")
        measure.other.setCurrentText("reference")
        for name, action in (
            ("Count objects", measure.count),
            ("Accuracy", measure.assess),
            ("Change", measure.change),
            ("Save work", partial(results.work.save, work)),
            ("Open that work", partial(widget.open_work, work)),
        ):
            pause()
            with stalls.watch(f"{name}, {side} x {side} x 3"):
                action()
                finish()

    viewer.layers.clear()
    pause()
    viewer.add_image(scene(4096, 6))
    for delay in (0.05, 0.2, 0.4):
        pause()
        widget.classify()
        pause(delay)
        with stalls.watch(f"Cancel after {delay} s of 4096 x 4096 x 6, until its thread ends"):
            widget.status.cancel_button.click()
            wait_until(lambda: not any(thread.name == "napari-flock worker" for thread in threading.enumerate()))

    viewer.layers.clear()
    pause()
    viewer.add_image(huge_pyramid(), multiscale=True, contrast_limits=(0, 4200))
    pause()
    with stalls.watch("First view of lazy labels, 65,536 x 65,536 x 3 (26 GB)"):
        widget.classify()
        finish()
        pause(0.02)  # For the canvas to draw them.


def huge_pyramid():
    import dask.array as da

    tile = scene(1024, 3)

    def level(step):
        chunk = np.tile(tile[:, ::step, ::step], (1, step, step))
        cuts = (1024,) * (64 // step)
        return da.map_blocks(lambda: chunk, chunks=((3,), cuts, cuts), dtype=chunk.dtype, name=f"level-{step}")

    return [level(2**power) for power in range(7)]


def rows():
    display = [] if os.environ.get("DISPLAY") or sys.platform != "linux" else ["xvfb-run", "-a"]
    with tempfile.TemporaryDirectory() as cache:
        for start in ("fresh install", "later process"):
            command = [*display, sys.executable, __file__, "--session", start]
            done = subprocess.run(
                command,
                env={**os.environ, "NUMBA_CACHE_DIR": cache, "XDG_DATA_HOME": cache},
                stdout=subprocess.PIPE,
                text=True,
                check=True,
            )
            yield from map(json.loads, done.stdout.splitlines())


if __name__ == "__main__":
    if "--session" in sys.argv:
        session(sys.argv[-1])
    else:
        print_table(["Action", "Seconds", "CPU seconds", "Longest stall, ours", "Longest stall, with napari's"], rows())
