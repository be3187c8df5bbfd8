"""napari with both widgets open on the samples."""

import shutil
from pathlib import Path

import napari
import qtpy  # noqa: F401 (without a Qt binding, the import of this module is what fails)
from platformdirs import user_data_path

from napari_flock.plugin.commands import CLASSIFY_WIDGET
from napari_flock.samples import sample_path


def run() -> None:
    """Show the demo until its window is closed."""
    fill(napari.Viewer(title="napari-flock"), user_data_path("napari-flock") / "sample tiles")
    napari.run()


def fill(viewer: napari.Viewer, tiles: Path) -> None:
    """Open the sample brain, and a copy of the sample tiles at ``tiles``: marks must stay out of the package."""
    originals = sample_path("tiles")
    for original in originals.glob("*/*.png"):
        if not (copy := tiles / original.relative_to(originals)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    viewer.open_sample("napari-flock", "brain")
    _, annotate = viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
    viewer.window.add_plugin_dock_widget("napari-flock", CLASSIFY_WIDGET, tabify=True)
    annotate.open_folder(tiles)
