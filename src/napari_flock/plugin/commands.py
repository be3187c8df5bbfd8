"""What the manifest names beside the widgets: the reader, the writer, the samples and a menu entry."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
from napari.layers import Labels
from napari.utils.notifications import show_error, show_info
from napari_builtins.io import napari_write_labels

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job
from napari_flock.io import filenames
from napari_flock.io.image.record import as_record
from napari_flock.io.reading import read_image
from napari_flock.io.sources import refuse_replacing
from napari_flock.io.writing import suffix_for
from napari_flock.plugin.classify.opened import if_labels
from napari_flock.plugin.layers import underlay
from napari_flock.plugin.layers.display import LayerData, image_layers
from napari_flock.plugin.layers.label_files import images_among
from napari_flock.plugin.layers.saving import LabelsOnScreen, files_shown
from napari_flock.plugin.layers.sources import LayerState
from napari_flock.samples import sample_path
from napari_flock.workflows.work.naming import is_work_file

CLASSIFY_WIDGET = "Classify pixels (DCPSO)"


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]]:
    """Return the function that reads ``path``. Files that are opened as a stack become channels."""
    return _read


def write_labels(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    """Save a Labels layer with its geometry, colours and class names.

    napari hands us any Labels layer that is saved as a TIFF. One that neither came from Flock nor was painted on a
    scene that Flock knows goes on to napari's own writer.
    """
    layer, viewer = LayerState.from_data(data, options), napari.current_viewer()
    is_shown = viewer is not None and any(each.name == layer.name for each in viewer.layers)
    layers = list(viewer.layers) if viewer is not None and is_shown else []
    is_tiff = filenames.suffix(path) in filenames.TIFF
    if layer.origin is None:
        images = underlay.among(layers, open_files=not is_tiff) if is_shown else underlay.without_window(layer)
        layer = underlay.laid_on(layer, images, is_for_scanner=filenames.suffix(path) in filenames.NIFTI) or layer
    if layer.origin is None and is_tiff:
        return list(filter(None, [napari_write_labels(path, data, options)]))
    refuse_replacing([path], files_shown(layers))
    replace(LabelsOnScreen.of(data, options), layer=layer).write(Path(path))
    return [path]


def save_on_image() -> None:
    """Ask for a name, and save the selected Labels layer on the grid of its image, whoever opened that."""
    viewer = napari.current_viewer()
    if viewer is None or not isinstance(selected := viewer.layers.selection.active, Labels):
        show_error("Select one Labels layer to save.")
        return
    from qtpy.QtWidgets import QApplication

    from napari_flock.plugin.qt.dialogs import LABEL_FILES, ask_target

    labels = LabelsOnScreen.of(*selected.as_layer_data_tuple()[:2])
    try:
        if labels.layer.origin is None:
            images = underlay.among([each for each in viewer.layers if each != selected], open_files=True)
            laid = (underlay.laid_on(labels.layer, images, is_for_scanner=kind) for kind in (True, False))
            labels = replace(labels, layer=next(filter(None, laid), LayerState.of(selected).with_origin()))
        suffix = suffix_for(labels.layer.origin.record) if labels.layer.origin else ".ome.tif"
        if path := ask_target(QApplication.activeWindow(), "Save labels", selected.name, LABEL_FILES, suffix):
            refuse_replacing([path], files_shown(viewer.layers))
            labels.write(path)
            show_info(f"Saved {path.name}.")
    except FlockError as error:
        show_error(str(error))


def open_image() -> None:
    """Open the widget, and through it an image."""
    if (widget := _panel()) is not None:
        widget.ask_for_image()


def _panel() -> Any:
    if (viewer := napari.current_viewer()) is None:
        return None
    dock, widget = viewer.window.add_plugin_dock_widget("napari-flock", CLASSIFY_WIDGET)
    dock.show()
    dock.raise_()
    return widget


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


def _read(path: str | list[str]) -> list[Any]:
    first = Path(path if isinstance(path, str) else path[0])
    if is_work_file(first):
        if (widget := _panel()) is None:
            raise InputError(f"{first.name} opens in Flock's panel, which needs a window. In Python, use open_work.")
        widget.open_work(first)
        return [(None,)]  # napari's sign that the reader has succeeded, and has no layer to give.
    viewer = napari.current_viewer()
    images, is_one = images_among(viewer.layers) if viewer else [], isinstance(path, str) or len(path) == 1
    if is_one and (labels := if_labels(first, images, Job(scheduler="threads"))):
        return labels
    return image_layers(read_image(path), filenames.stem(first))
