"""What the manifest names beside the widgets: the reader, the writer, the samples and a menu entry."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from napari_builtins.io import napari_write_labels

from napari_flock.errors import InputError
from napari_flock.io import formats
from napari_flock.io.reading import read_image
from napari_flock.io.record import as_record
from napari_flock.plugin.display import LayerData, image_layers
from napari_flock.plugin.saving import LabelsOnScreen
from napari_flock.samples import sample_path

CLASSIFY_WIDGET = "Classify pixels (DCPSO)"


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]]:
    """Return the function that reads ``path``. Files that are opened as a stack become channels."""
    return _read


def write_labels(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    """Save a Labels layer with its geometry, colours and class names."""
    labels = LabelsOnScreen.of(data, options)
    try:
        labels.write(Path(path))
    except InputError:
        if labels.layer.origin is not None or formats.suffix(path) not in (".tif", ".tiff"):
            raise
        # napari may hand us any Labels layer, such as a million cells. Its own writer must still get that saved.
        napari_write_labels(path, labels.layer.levels[0], options)
    return [path]


def open_image() -> None:
    """Open the widget, and through it an image."""
    viewer = napari.current_viewer()
    if viewer is not None:
        dock, widget = viewer.window.add_plugin_dock_widget("napari-flock", CLASSIFY_WIDGET)
        dock.show()
        widget.ask_for_image()


def sample_brain() -> list[LayerData]:
    """Return the MNI152 T1 template."""
    return image_layers(read_image(sample_path("brain")), "brain")


def sample_scene() -> list[LayerData]:
    """Return four Sentinel-2 bands."""
    return image_layers(read_image(sample_path("scene")), "fields")


def sample_microscopy() -> list[LayerData]:
    """Return a stained section of colon."""
    return image_layers(read_image(sample_path("microscopy")), "colon")


def sample_synthetic() -> list[LayerData]:
    """Return an image of five known classes, and those classes as a hidden layer."""
    from napari_flock.pixels.synthetic import synthetic_image

    image, truth = synthetic_image(5, kind="mixed", shape=(512, 512), n_channels=3, random_state=0)
    layers = image_layers(as_record(image, channel_axis=-1), "synthetic")
    return [*layers, (truth, {"name": "true classes", "visible": False}, "labels")]


def _read(path: str | list[str]) -> list[LayerData]:
    first = path if isinstance(path, str) else path[0]
    return image_layers(read_image(path), formats.stem(first))
