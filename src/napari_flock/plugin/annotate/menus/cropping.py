"""Cutting the viewer's layers into a folder to annotate, and laying its labels back on them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from magicgui.widgets import ComboBox, Select, SpinBox
from napari.layers import Image, Labels
from qtpy.QtWidgets import QWidget

from napari_flock.errors import InputError
from napari_flock.plugin.annotate.menus.forms import Form
from napari_flock.plugin.annotate.menus.transfer import new_folder
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.views.follower import Follower, is_preview
from napari_flock.plugin.layers.sources import LayerState, Source, read_layers
from napari_flock.plugin.qt import dialogs

_TILES = "Square tiles"


class Cropping:
    """The two trips between a layer and a folder of crops."""

    def __init__(
        self,
        session: FolderSession,
        viewer: Any,
        follower: Follower,
        parent: QWidget,
        open_folder: Callable[[Path], None],
    ) -> None:
        self._session, self._viewer, self._follower = session, viewer, follower
        self._parent, self._open_folder = parent, open_folder

    def ask_and_cut(self) -> None:
        """Ask what to cut and where to, and then open that folder."""
        if not (images := self._images()):
            self._session.failed.emit("Open an image in the viewer first. It is then cut into tiles or objects.")
            return
        states = {layer.name: LayerState.of(layer) for layer in images}
        masks = {layer.name: layer for layer in self._viewer.layers if isinstance(layer, Labels)}
        active = self._viewer.layers.selection.active
        first = states.get(getattr(active, "name", ""), states[images[-1].name])
        channels = [name for name, state in states.items() if state.shares_grid(first)]
        layers = Select(choices=list(states), value=channels, label="Image", tooltip="Several layers are its channels.")
        layers.max_height = 90
        kinds = [(_TILES, ""), *((f"The objects of {name}", name) for name in masks)]
        kind = ComboBox(choices=kinds, value=active.name if isinstance(active, Labels) else "", label="Cut into")
        value = SpinBox(
            value=0, max=2**31 - 1, label="Class (0: all)", tooltip="Only the objects with this label value."
        )
        size = SpinBox(value=0, max=8192, label="Side in pixels (0: automatic)")
        least = SpinBox(value=10, min=1, max=10**9, label="Least pixels", tooltip="Smaller objects are left out.")

        def on_kind_changed() -> None:
            value.enabled = least.enabled = bool(kind.value)

        def accepted() -> None:
            chosen = [states[name] for name in layers.value]
            if not chosen:
                self._session.failed.emit("Choose at least one image layer to cut.")
            elif place := dialogs.ask_folder(self._parent, "Choose where the folder of crops goes"):
                objects = LayerState.of(masks[kind.value]) if kind.value else None
                self.cut(chosen, objects, place, size=size.value, value=value.value, min_pixels=least.value)

        kind.changed.connect(on_kind_changed)
        on_kind_changed()
        text = "Each piece becomes a TIFF with all its channels. Its labels can come back as a Labels layer."
        Form(
            self._parent, "Cut a layer into a folder", text, [layers, kind, value, least, size], "Cut…", accepted
        ).open()

    def cut(
        self,
        layers: list[LayerState],
        objects: LayerState | None,
        place: Path,
        *,
        size: int = 0,
        value: int = 0,
        min_pixels: int = 10,
    ) -> None:
        """Cut layers into tiles, or around ``objects``, in a new folder at ``place``. A 0 means automatic, or all."""

        def work(_: object, **job: Any) -> Path:
            from napari_flock.workflows.crops import crop_objects, cut_tiles

            source = read_layers(layers)
            folder = new_folder(place, f"{source.name} {'objects' if objects else 'tiles'}")
            if objects is None:
                cut_tiles(source.record, folder, size=size or 64, name=layers[0].name, **job)
            else:
                labels = objects.levels[0]
                labels = source.placement.pixels(labels) if labels.ndim > len(source.record.shape) else labels
                options: dict[str, Any] = {"value": value or None, "size": size or None, "min_pixels": min_pixels}
                crop_objects(source.record, labels, folder, name=layers[0].name, **options, **job)
            return folder

        self._session.run("Cutting", work, self._open_folder)

    def return_labels(self) -> None:
        """Add the folder's labels as a new Labels layer on the image that it was cut from."""
        states = [LayerState.of(layer) for layer in self._images()]

        def work(annotator: Any, **_: Any) -> tuple[Source, Any]:
            from napari_flock.workflows.crops import CropList, labels_from_crops

            crops = CropList.load(annotator.folder)
            fitting = [(state, source) for state in states if (source := _source(state, crops.shape))]
            fitting = [pair for pair in fitting if pair[0].name == crops.source] or fitting
            if not fitting or not all(state.shares_grid(fitting[0][0]) for state, _ in fitting):
                raise InputError(f"Open the image that the folder was cut from, as a layer named “{crops.source}”.")
            if not any((labelled := labels_from_crops(annotator)).counts):
                raise InputError("No crop has a label yet. Mark some yes, and submit them.")
            return fitting[0][1], labelled

        def done(result: tuple[Source, Any]) -> None:
            source, (labels, names, counts) = result
            features = pd.DataFrame({"index": range(len(names) + 1), "label": ["", *names], "crops": [0, *counts]})
            source.add_labels(self._viewer, labels, name=f"{source.name} annotated", features=features)
            self._follower.remove()  # Its layers would hide the corner of the image.
            self._viewer.reset_view()
            legend = ", ".join(f"{value} = {name}" for value, name in enumerate(names[:8], 1))
            self._session.said.emit(f"Added a Labels layer, with marks and predictions: {legend}.")

        self._session.run("Drawing the labels", work, done)

    def _images(self) -> list[Any]:
        return [layer for layer in self._viewer.layers if isinstance(layer, Image) and not is_preview(layer)]


def _source(state: LayerState, shape: tuple[int, ...]) -> Source | None:
    """Return a layer as a source with the given shape of pixels, if it can be read as one."""
    for roles in (None, ["space"] * len(shape), ["time", *["space"] * (len(shape) - 1)]):
        if roles is None or len(roles) == len(state.shape):
            with suppress(InputError):
                if (source := read_layers([state], roles)).record.shape == shape:
                    return source
    return None
