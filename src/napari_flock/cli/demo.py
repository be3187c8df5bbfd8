"""The ``demo`` command."""

import os
import sys
from importlib import import_module
from pathlib import Path

from napari_flock.cli.reporting import say
from napari_flock.errors import InputError

_PICTURE = "flock-demo.png"


def demo() -> None:
    """Open napari with both widgets on the samples; with no display, classify one and write flock-demo.png."""
    if not _has_display():
        _draw_brain()
        return
    try:
        viewer_demo = import_module("napari_flock.plugin.demo")  # By name: the command line must not need Qt.
    except ImportError as error:
        raise InputError(f'napari cannot start ({error}). Install it with: pip install "napari-flock[all]"') from error
    viewer_demo.run()


def _has_display() -> bool:
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        return False
    return sys.platform in ("win32", "darwin") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _draw_brain() -> None:
    from napari_flock.cli.reporting import print_table, progress_bar
    from napari_flock.io.atomic import replacing
    from napari_flock.io.reading import read_image
    from napari_flock.pixels.classification import classify
    from napari_flock.samples import sample_path
    from napari_flock.workflows.outputs.overlays import overlay

    record = read_image(sample_path("brain"))
    with progress_bar() as progress:
        result = classify(record, progress=progress)
    with replacing(_PICTURE) as temporary:
        overlay(record, result.labels, result.model.colors).save(temporary)
    say(f"There is no display, so the sample brain was classified without napari. {result.model.verdict}")
    print_table(result.table)
    say(f"Wrote {Path(_PICTURE).resolve()}")
