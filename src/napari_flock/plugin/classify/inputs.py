"""The form that says what to classify, and how."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox, LineEdit, PushButton, Select
from napari.layers import Image, Labels, Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QGridLayout, QVBoxLayout, QWidget
from superqt import QCollapsible

from napari_flock.errors import InputError
from napari_flock.plugin.axes import ROLES
from napari_flock.plugin.background import Worker, plain_tooltip
from napari_flock.plugin.classify.settings_form import setting_widgets
from napari_flock.plugin.controls import form, row
from napari_flock.plugin.dialogs import IMAGE_FILES, ask_file
from napari_flock.plugin.layers import LayerState, Source, detect_roles, read_layers
from napari_flock.plugin.masks import MaskChoice, Outlines
from napari_flock.plugin.origins import ORIGIN_KEY

_MOST_ROWS = 3
_LETTERS_IN_A_THIRD = 10
_NO_MASK = "none\N{NO-BREAK SPACE}"  # magicgui keys choices by their text, and a layer may be called none.


@dataclass(frozen=True, eq=False)
class Request:
    """What the form held when a button was pressed."""

    layer_ids: tuple[Hashable, ...]
    layers: tuple[LayerState, ...]
    roles: tuple[str, ...] | None
    mask: MaskChoice | None
    mask_id: Hashable
    settings: dict[str, Any]

    def read(self) -> tuple[Source, Any]:
        """Return the source and its mask, or None. This may open files, so it belongs in a worker."""
        source = read_layers(self.layers, self.roles)
        return source, self.mask and self.mask.on(source)


class InputForm(QWidget):
    """The image layers, their axes, the mask and the settings."""

    failed = Signal(str)

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._seen: set[Hashable] = set()
        self._corrected: dict[tuple[Hashable, tuple[int, ...]], tuple[str, ...]] = {}
        self._axes_of: tuple[Hashable, tuple[int, ...]] | None = None
        self._mask_path: Path | None = None
        self.probe = Worker(self)
        self.probe.failed.connect(self.failed)

        self.images = Select(
            label="Image",
            tooltip=plain_tooltip("The layer to classify. Ctrl-click or shift-click to use several as channels."),
        )
        self.axes: list[Any] = []
        self._axes_row = QWidget()
        self._axes_row.setToolTip(plain_tooltip("How each axis of the layer is read, with its length."))
        self._axes_row.setStyleSheet("QComboBox { padding: 3px 0 3px 4px; } QComboBox::drop-down { width: 18px; }")
        grid = QGridLayout(self._axes_row)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        self.masks = ComboBox(
            choices=[_NO_MASK],
            tooltip=plain_tooltip(
                "A Labels, Shapes or plain image layer that says which pixels count. Shapes drawn on one slice "
                "or frame go through all of them; drawn on several, each keeps to its own."
            ),
        )
        self.mask_file = PushButton(text="File…", tooltip=plain_tooltip("Use a file as the mask."))
        self.mask_mode = ComboBox(
            choices=[("use inside", False), ("leave out", True)],
            tooltip=plain_tooltip("Classify only inside the mask, as for a brain, or leave it out, as for clouds."),
        )
        self.mask_values = LineEdit(
            tooltip=plain_tooltip(
                "The labels that make up the mask, such as 3, 8-10 for shadow and cloud in a Sentinel-2 SCL band."
            )
        )
        self.mask_values.native.setPlaceholderText("labels: all but 0")
        self._mask_options = row(self.mask_mode.native, self.mask_values.native)
        self.settings = setting_widgets()
        # Only the count is in plain sight: the result has its own button for the background.
        count = self.settings["n_clusters"]

        self.advanced = QCollapsible("Advanced", expandedIcon="▼", collapsedIcon="►")
        self.advanced.setDuration(0)
        self.advanced.layout().setContentsMargins(0, 0, 0, 0)
        self.advanced.addWidget(
            form([(each.label, each.native) for each in self.settings.values() if each is not count])
        )
        self._form = form(
            [
                ("Image", self.images.native),
                ("Axes", self._axes_row),
                ("Mask", row(self.masks.native, self.mask_file.native, stretch=self.masks.native)),
                ("", self._mask_options),
                (count.label, count.native),
            ]
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self._form)
        layout.addWidget(self.advanced)
        _let_shrink(self.masks.native)

        self.images.changed.connect(self._on_images_changed)
        self.masks.changed.connect(self._on_mask_changed)
        self.mask_file.changed.connect(self._on_mask_file)

    def use_mask_file(self, path: Path) -> None:
        """Offer the file among the masks, and choose it."""
        self._mask_path = path
        self._offer_masks(keep=False)
        self.masks.value = path

    def chosen_layers(self) -> list[Any]:
        """Return the selected image layers. Channels of one file keep the file's order, however they are stacked."""
        chosen = set(self.images.value)
        layers = [layer for layer in self._viewer.layers if layer.unique_id in chosen]
        origins = [layer.metadata.get(ORIGIN_KEY) for layer in layers]
        channels = [origin.channel for origin in origins if origin and origin.channel is not None]
        if len(channels) == len(layers) and len({id(origin.record) for origin in origins if origin}) == 1:
            return [layers[place] for place in sorted(range(len(layers)), key=channels.__getitem__)]
        return layers

    def request(self) -> Request:
        """Return what the form holds."""
        layers = self.chosen_layers()
        if not layers:
            has_images = bool(self.images.choices)
            raise InputError("Select a layer beside Image." if has_images else "Open an image first.")
        states = tuple(LayerState.of(layer) for layer in layers)
        return Request(
            tuple(layer.unique_id for layer in layers),
            states,
            self._corrected.get((layers[0].unique_id, states[0].shape)),
            self._mask_choice(),
            self.masks.value,
            self.read_settings(),
        )

    def read_settings(self) -> dict[str, Any]:
        """Return the keywords for `classify`."""
        return {name: widget.value for name, widget in self.settings.items()}

    def reset_choices(self) -> None:
        """Follow the viewer's layers. A new image becomes the choice, together with its sister channels."""
        images = [layer for layer in self._viewer.layers if isinstance(layer, Image) and not _is_result(layer)]
        before = set(self.images.value)
        chosen = [layer for layer in images if layer.unique_id in before]
        for layer in images:
            if layer.unique_id not in self._seen:
                chosen = [*chosen, layer] if chosen and _are_sisters(chosen[-1], layer) else [layer]
        if not chosen and images:
            chosen = [layer for layer in images[:-1] if _are_sisters(layer, images[-1])] + images[-1:]
        self._seen = {layer.unique_id for layer in images}
        after = [layer.unique_id for layer in chosen]
        with self.images.changed.blocked():
            self.images.choices = []
            self.images.choices = [(layer.name, layer.unique_id) for layer in images]
            self.images.value = after
        native = self.images.native
        row_height = max(native.sizeHintForRow(0), native.fontMetrics().height())
        native.setFixedHeight(row_height * min(max(len(images), 1), _MOST_ROWS) + 2 * native.frameWidth() + 4)
        if native.selectedItems():
            native.scrollToItem(native.selectedItems()[-1])

        # A mask belongs to the image for which it was chosen: last week's clouds must not be cut from a new date.
        self._offer_masks(keep=not before or bool(before & set(after)))
        if before != set(after) or not after:
            self.show_axes()

    def _on_images_changed(self) -> None:
        self._offer_masks(keep=True)
        self.show_axes()

    def _offer_masks(self, *, keep: bool) -> None:
        chosen = set(self.images.value)
        masks = [
            (layer.name, layer.unique_id)
            for layer in self._viewer.layers
            if _can_be_mask(layer) and layer.unique_id not in chosen
        ]
        if self._mask_path is not None:
            masks.append((f"{self._mask_path.name} (file)", self._mask_path))
        mask = self.masks.value if keep and self.masks.value in [key for _, key in masks] else _NO_MASK
        with self.masks.changed.blocked():
            self.masks.choices = []
            self.masks.choices = [(_NO_MASK, _NO_MASK), *masks]
            self.masks.value = mask
        self._on_mask_changed()

    def show_axes(self) -> None:
        """Show how the axes of the chosen layers are read. Finding out may mean opening their file."""
        layers = self.chosen_layers()
        self._form.layout().labelForField(self.images.native).setText(
            f"Image\n({len(layers)} layers)" if len(layers) > 1 else "Image"
        )
        self.probe.cancel()
        if not layers:
            self._show_roles(None, ())
            return
        state, several = LayerState.of(layers[0]), len(layers) > 1
        key = (layers[0].unique_id, state.shape)
        if key in self._corrected:
            self._show_roles(key, self._corrected[key])
            return
        try:
            self._show_roles(key, detect_roles(state, is_one_channel=several))
        except InputError:
            self._show_roles(None, ())  # Classify will say why.
        else:
            if state.path is not None and state.origin is None:
                self.probe.start(
                    lambda *_: detect_roles(state.with_origin(), is_one_channel=several),
                    lambda roles: self._show_roles(key, roles),
                )

    def _show_roles(self, key: tuple[Hashable, tuple[int, ...]] | None, roles: Sequence[str]) -> None:
        self._axes_of, sizes = key, key[1] if key else ()
        while len(self.axes) < len(roles):
            box = ComboBox()
            _let_shrink(box.native)
            box.changed.connect(self._on_axes_changed)
            self.axes.append(box)
        is_wordy = any(len(f"{role} {size}") > _LETTERS_IN_A_THIRD for role, size in zip(roles, sizes, strict=True))
        for axis, box in enumerate(self.axes):
            self._axes_row.layout().addWidget(box.native, *divmod(axis, 2 if is_wordy else 3))
            box.native.setVisible(axis < len(roles))
            if axis < len(roles):
                with box.changed.blocked():
                    box.choices = [(f"{role} {sizes[axis]}", role) for role in ROLES]
                    box.value = roles[axis]
        self._form.layout().setRowVisible(self._axes_row, bool(roles))

    def _on_axes_changed(self) -> None:
        if self._axes_of is not None:
            self.probe.cancel()
            self._corrected[self._axes_of] = tuple(box.value for box in self.axes[: len(self._axes_of[1])])

    def _mask_layer(self) -> Any:
        return next((layer for layer in self._viewer.layers if layer.unique_id == self.masks.value), None)

    def _on_mask_changed(self) -> None:
        layer = self._mask_layer()
        self._form.layout().setRowVisible(self._mask_options, self.masks.value != _NO_MASK)
        self.mask_values.enabled = not isinstance(layer, Shapes)

    def _on_mask_file(self) -> None:
        if path := ask_file(self, "Choose a mask", IMAGE_FILES):
            self.use_mask_file(path)

    def _mask_choice(self) -> MaskChoice | None:
        layer = self._mask_layer()
        if self.masks.value == _NO_MASK:
            return None
        if isinstance(layer, Shapes):
            return MaskChoice(Outlines.of(layer), self.mask_mode.value)
        mask = self.masks.value if layer is None else LayerState.of(layer)
        return MaskChoice(mask, self.mask_mode.value, parse_labels(self.mask_values.value))


def parse_labels(text: str) -> tuple[int, ...]:
    """Return the labels that a text such as ``3, 8-10`` lists."""
    labels: list[int] = []
    for part in re.sub(r"\s*[-–]\s*", "-", text).replace(",", " ").replace(";", " ").split():
        match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"“{part}” is no label. List the mask's labels like 3, 8-10, or leave the field empty.")
        labels += range(int(match[1]), int(match[2] or match[1]) + 1)
    return tuple(labels)


def _is_result(layer: Any) -> bool:
    return ORIGIN_KEY in layer.metadata and layer.metadata[ORIGIN_KEY].is_result


def _can_be_mask(layer: Any) -> bool:
    """Tell whether a layer is worth offering. A mask file that is dropped on the viewer becomes an Image layer."""
    if not isinstance(layer, Image):
        return isinstance(layer, Labels | Shapes)
    origin = layer.metadata.get(ORIGIN_KEY)
    return not layer.rgb and (origin is None or (origin.record.n_channels == 1 and not origin.is_result))


def _are_sisters(earlier: Any, layer: Any) -> bool:
    """Tell whether ``layer`` is another channel of the image that ``earlier`` shows."""
    one, other = LayerState.of(earlier), LayerState.of(layer)
    if one.origin and other.origin:
        return one.origin.record is other.origin.record
    return layer.blending == "additive" and one.path == other.path and one.shares_grid(other)


def _let_shrink(box: QComboBox) -> None:
    """Keep a long layer name from widening the panel."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(2)
