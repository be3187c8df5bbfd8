"""Cutting the viewer's layers into a folder to annotate, and laying its labels back on them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, FileEdit, LineEdit, Select, SpinBox
from napari.layers import Image, Labels
from qtpy.QtWidgets import QDialog, QVBoxLayout, QWidget

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.labels.lookup_tables import read_lookup
from napari_flock.io.sources import opened_for, refuse_replacing
from napari_flock.io.writing import suffix_for
from napari_flock.plugin.annotate.menus.forms import Form
from napari_flock.plugin.annotate.menus.transfer import new_folder
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.views.follower import Follower, is_preview
from napari_flock.plugin.layers.display import levels_of
from napari_flock.plugin.layers.sources import LayerState, Source, read_layers
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.controls import button
from napari_flock.plugin.qt.rows import RowTable
from napari_flock.plugin.qt.worker import plain_label
from napari_flock.workflows.outputs.class_tables import LOOKUP

_TILES, _BATCH = "Square tiles", "The objects of a whole batch"
_EVERY = "Every piece but the background"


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
        states = {layer.name: LayerState.of(layer) for layer in self._images()}
        masks = {layer.name: layer for layer in self._viewer.layers if isinstance(layer, Labels) and states}
        active = self._viewer.layers.selection.active
        first = states.get(getattr(active, "name", ""), next(reversed(states.values()), None))
        channels = [name for name, state in states.items() if first is not None and state.shares_grid(first)]
        layers = Select(choices=list(states), value=channels, label="Image", tooltip="Several layers are its channels.")
        layers.max_height = 90
        kinds = [(_TILES, "")] * bool(states) + [(f"The objects of {name}", name) for name in masks]
        start = active.name if getattr(active, "name", None) in masks else "" if states else None
        kind = ComboBox(choices=[*kinds, (_BATCH, None)], label="Cut into")
        kind.value = start
        batch: Any = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label="Output folder of the batch")
        which = ComboBox(label="Class", tooltip="Objects of one class are split where they touch.")
        size = SpinBox(value=0, max=8192, label="Side in pixels (0: automatic)")
        least = SpinBox(value=10, min=1, max=10**9, label="Least pixels", tooltip="Smaller objects are left out.")

        def on_source_changed() -> None:
            is_batch = kind.value is None
            batch.visible, layers.visible = is_batch, not is_batch
            which.visible, least.visible = kind.value != "", bool(kind.value)
            choices = _batch_classes(Path(batch.value)) if is_batch else _classes(masks.get(kind.value))
            which.choices, which.value = choices, choices[0][1]

        def accepted() -> None:
            chosen = [states[name] for name in layers.value]
            if not chosen and kind.value is not None:
                self._session.failed.emit("Choose at least one image layer to cut.")
            elif not (place := dialogs.ask_folder(self._parent, "Choose where the folder of crops goes")):
                return
            elif kind.value is None:
                self.cut_batch(Path(batch.value).expanduser(), place, size=size.value, value=which.value)
            else:
                objects = LayerState.of(masks[kind.value]) if kind.value else None
                self.cut(chosen, objects, place, size=size.value, value=which.value, min_pixels=least.value)

        text = "Each piece becomes a TIFF with all its channels. The labels that you give them can come back."
        form = Form(
            self._parent, "Cut into a folder", text, [kind, layers, batch, which, least, size], "Cut…", accepted
        )
        kind.changed.connect(on_source_changed)
        batch.changed.connect(on_source_changed)
        form.open()
        on_source_changed()

    def cut_batch(self, batch: Path, place: Path, *, size: int = 0, value: int = 0) -> None:
        """Cut the objects of a batch into a new folder at ``place``. A 0 means automatic, or those that it has."""

        def work(_: object, **job: Any) -> Path:
            from napari_flock.workflows.crops import cut_batch

            folder = new_folder(place, f"{batch.name} objects")
            cut_batch(batch, folder, objects=value or None, size=size or None, **job)
            return folder

        self._session.run("Cutting", work, self._open_folder)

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
                crop_objects(source.record, labels, folder, name=layers[0].name, split=True, **options, **job)
            return folder

        self._session.run("Cutting", work, self._open_folder)

    def return_labels(self) -> None:
        """Put the folder's labels back: into its batch, or as a Labels layer on the image that it was cut from."""
        states = [LayerState.of(layer) for layer in self._images()]

        def work(annotator: Any, **_: Any) -> tuple[Source, Any, Any] | str:
            from napari_flock.workflows.crops import CropList, is_of_batch, map_of_crops
            from napari_flock.workflows.crops.plates import proposed_pattern

            if is_of_batch(annotator.folder):
                return proposed_pattern(annotator.folder)
            crops = CropList.load(annotator.folder)
            fitting = [(state, source) for state in states if (source := _source(state, crops.shape))]
            fitting = [pair for pair in fitting if pair[0].name == crops.source] or fitting
            if not fitting or not all(state.shares_grid(fitting[0][0]) for state, _ in fitting):
                raise InputError(f"Open the image that the folder was cut from, as a layer named “{crops.source}”.")
            returned = map_of_crops(annotator, like=fitting[0][1].record)
            return fitting[0][1], returned, levels_of(returned.class_map.record, Job())

        def done(outcome: tuple[Source, Any, Any] | str) -> None:
            if isinstance(outcome, str):
                self._ask_groups(outcome)
            else:
                self._add_layer(*outcome)

        self._session.run("Drawing the labels", work, done)

    def _add_layer(self, source: Source, returned: Any, levels: list[Any]) -> None:
        names = {0: "", **returned.class_map.names}
        features = pd.DataFrame({"index": list(names), "label": list(names.values()), "name": list(names.values())})
        sums = returned.areas.drop(columns=["frame", "name"], errors="ignore").groupby("class").sum()
        features = features.join(sums.reindex(features["index"], fill_value=0), on="index")
        data = levels if levels[1:] else levels[0]
        source.add_labels(self._viewer, data, name=f"{source.name} annotated", features=features)
        self._follower.remove()  # Its layers would hide the corner of the image.
        self._viewer.reset_view()
        self._session.said.emit("Added a Labels layer, with marks and predictions.")
        text = "The size of each label, without nodata. Saving writes the map, and this table and one of every crop."
        table = ReturnedTable(self._parent, "Labels on the image", f"{text} {returned.note}".strip(), returned.areas)
        table.offer("Save the map and tables…", lambda: self._save_map(source, returned))
        table.show()

    def _save_map(self, source: Source, returned: Any) -> None:
        name, suffix = f"{source.name}_annotated", suffix_for(source.record)
        if path := dialogs.ask_target(self._parent, "Save the map", name, dialogs.LABEL_FILES, suffix):

            def work(_: object, **job: Any) -> None:
                refuse_replacing(returned.paths(path), [*source.files, *opened_for(source.record)])
                for table in returned.paths(path)[1:]:
                    if table.exists() and not path.exists():  # The dialog asked only about the map.
                        raise InputError(f"{table.name} is there already. Give the map another name.")
                returned.write(path, Job(**job))

            self._session.run("Saving", work, lambda _: self._session.said.emit(f"Wrote {path} and its tables."))

    def _ask_groups(self, proposed: str) -> None:
        pattern = LineEdit(value=proposed, label="Rates by", tooltip="Left empty, rates are by image.")

        def accepted() -> None:
            from napari_flock.workflows.crops import return_to_batch

            work = partial(return_to_batch, by=pattern.value.strip() or None)
            self._session.run("Putting the labels back", work, done)

        def done(report: Any) -> None:
            text = f"Wrote rates.csv, objects.csv and the labels of each field in {report.folder}."
            if report.rates["undecided"].any():
                text += " A rate is given once all its objects are decided: use Label the rest, for classes under Sort."
            ReturnedTable(self._parent, "Rates", "\n".join([text, *report.failure_lines()[:3]]), report.rates).show()

        text = "The labels go back on every field of the batch, and into its table of objects.\n"
        text += "{name} takes a part of the images' paths, and * passes over one."
        Form(self._parent, "Put the labels back", text, [pattern], "Put back", accepted).open()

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


class ReturnedTable(QDialog):
    """A sentence over a table of rates or areas."""

    def __init__(self, parent: QWidget, title: str, text: str, table: pd.DataFrame) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.rows, self._layout = RowTable(), QVBoxLayout(self)
        self._layout.addWidget(plain_label(text))
        self._layout.addWidget(self.rows, 1)
        self.rows.show_table(table)
        self.finished.connect(self.deleteLater)
        self.resize(560, 360)

    def offer(self, text: str, pressed: Callable[[], object]) -> None:
        """Add a button."""
        self._layout.addWidget(button(text, "", pressed))


def _classes(layer: Any) -> list[tuple[str, int]]:
    """Return the named classes of a layer, the last first, since it is the brightest; and then all of them."""
    features = getattr(layer, "features", {})
    named = zip(features["name"], features["index"], strict=True) if {"index", "name"} <= {*features} else ()
    return [*((str(name), int(code)) for name, code in reversed(list(named)) if code), (_EVERY, 0)]


def _batch_classes(folder: Path) -> list[tuple[str, int]]:
    names: dict[int, str] = {}
    with suppress(InputError, OSError):
        names = read_lookup(folder.expanduser() / LOOKUP).names
    counted = [("Those that it counted", 0)] if not names or (folder.expanduser() / "objects.csv").exists() else []
    return [*counted, *((name, code) for code, name in reversed(names.items()))]
