"""The form that says what to classify, and how."""

import textwrap
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

from magicgui.widgets import ComboBox, Select
from napari.layers import Image
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QGridLayout, QVBoxLayout, QWidget
from superqt import QCollapsible

from napari_flock.errors import FlockError, InputError
from napari_flock.io.bands.quality import CLOUDS, layer_named
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks.mask_reading import named_band
from napari_flock.pixels.settings import Settings
from napari_flock.plugin.classify.colours import ColourRow
from napari_flock.plugin.classify.mask_rows import MaskRows, Offer
from napari_flock.plugin.classify.settings_form import setting_widgets
from napari_flock.plugin.layers.axes import ROLES
from napari_flock.plugin.layers.masks import MaskBand, MaskChoice
from napari_flock.plugin.layers.origins import ORIGIN_KEY
from napari_flock.plugin.layers.sources import CHANNEL_MARK, LayerState, Source, detect_roles, read_layers
from napari_flock.plugin.qt.controls import form, let_shrink
from napari_flock.plugin.qt.worker import Worker, plain_label, plain_tooltip

_MOST_ROWS = 3  # Of the list of images; more scroll.
_LETTERS_IN_A_THIRD = 10  # Of the row of axes.
_MOST_NOTE_LETTERS = 100  # Two lines; the tooltip has the rest.


@dataclass(frozen=True, eq=False)
class Request:
    """What the form held when a button was pressed."""

    layer_ids: tuple[Hashable, ...]
    layers: tuple[LayerState, ...]
    roles: tuple[str, ...] | None
    masks: tuple[MaskChoice, ...]
    mask_ids: tuple[Hashable, ...]
    settings: dict[str, Any]

    def read(self) -> tuple[Source, ImageRecord]:
        """Return the source, and its record with the masks applied. This may open files, so it belongs in a worker."""
        source = read_layers(self.layers, self.roles)
        record, files = source.record, [*source.files]
        notes: list[str] = []
        shown = {note for layer in self.layers if layer.origin for note in layer.origin.record.notes}
        notes += [note for note in record.notes if note not in shown]
        for mask in self.masks:
            record = record.masked(mask.on(source, notes))
            files += mask.files(source)
        return replace(source, files=tuple(files), notes=tuple(notes)), record


class InputForm(QWidget):
    """The image layers, their axes, the masks and the settings."""

    failed = Signal(str)

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._seen: set[Hashable] = set()
        self._corrected: dict[tuple[Hashable, tuple[int, ...]], tuple[str, ...]] = {}
        self._axes_of: tuple[Hashable, tuple[int, ...]] | None = None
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
        self.notes = plain_label()
        self.masks = MaskRows(viewer)
        self.colours = ColourRow(viewer)
        self.colours.worker.failed.connect(self.failed)
        self.colours.setStyleSheet(self._axes_row.styleSheet())
        self.settings = setting_widgets()
        # The result has its own button for the background.
        plain = [each.name for each in fields(Settings) if not each.metadata["advanced"] and each.name != "background"]
        rows = {name: (each.label, each.native) for name, each in self.settings.items()}

        self.advanced = QCollapsible("Advanced", expandedIcon="▼", collapsedIcon="►")
        self.advanced.setDuration(0)
        self.advanced.layout().setContentsMargins(0, 0, 0, 0)
        self.advanced.addWidget(form([row for name, row in rows.items() if name not in plain]))
        self._form = form(
            [
                ("Image", self.images.native),
                ("Axes", self._axes_row),
                ("Colours", self.colours),
                ("Mask", self.masks),
                *(rows[name] for name in plain),
            ]
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        self._form.layout().insertRow(2, self.notes)
        layout.addWidget(self._form)
        layout.addWidget(self.advanced)

        self.images.changed.connect(self.show_axes)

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
            self.masks.choices(),
            self.masks.keys,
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
        if before and not before & set(after):
            self.masks.clear()
        self.masks.offer(set(after))
        if before != set(after) or not after:
            self.show_axes()
        else:
            self._show_colours()

    def every_image(self) -> list[tuple[str, list[Hashable]]]:
        """Return the name of each image in the viewer, and the ids of its channels' layers."""
        groups: list[list[Any]] = []
        for layer in self._viewer.layers:
            if isinstance(layer, Image) and not _is_result(layer):
                if not (groups and _are_sisters(groups[-1][-1], layer)):
                    groups.append([])
                groups[-1].append(layer)
        return [(group[0].name.partition(CHANNEL_MARK)[0], [layer.unique_id for layer in group]) for group in groups]

    def show_axes(self) -> None:
        """Show how the chosen layers are read: their axes, notes and bands. That may mean opening their file."""
        layers = self.chosen_layers()
        self._form.layout().labelForField(self.images.native).setText(
            f"Image\n({len(layers)} layers)" if len(layers) > 1 else "Image"
        )
        self._show_colours()
        self.probe.cancel()
        states = [LayerState.of(layer) for layer in layers]
        self._show(layers[0].unique_id if layers else None, states)
        if states and states[0].path is not None and states[0].origin is None:
            self.probe.start(
                lambda *_: states[0].with_origin(), lambda first: self._show(layers[0].unique_id, [first, *states[1:]])
            )

    def _show_colours(self) -> None:
        chosen = self.chosen_layers()
        origin = chosen[0].metadata.get(ORIGIN_KEY) if chosen else None
        self._form.layout().setRowVisible(self.colours, self.colours.offer(origin and origin.record))

    def _show(self, layer_id: Hashable, states: Sequence[LayerState]) -> None:
        key = None
        roles: tuple[str, ...] = ()
        if states:
            with suppress(InputError):  # Classify will say why.
                own = (layer_id, states[0].shape)
                roles = self._corrected.get(own) or detect_roles(states[0], is_one_channel=len(states) > 1)
                key = own
        self._show_roles(key, roles)
        records = list(dict.fromkeys(state.origin.record for state in states if state.origin))
        notes = " ".join(dict.fromkeys(note for record in records for note in record.notes))
        self.notes.setText(textwrap.shorten(notes, _MOST_NOTE_LETTERS, placeholder=" …"))
        self.notes.setToolTip(plain_tooltip(notes))
        self._form.layout().setRowVisible(self.notes, bool(notes))
        n_channels = states[0].shape[roles.index("channel")] if "channel" in roles and len(states) == 1 else 1
        self.masks.offer(set(self.images.value), _bands(records[0] if records else None, n_channels))

    def _show_roles(self, key: tuple[Hashable, tuple[int, ...]] | None, roles: Sequence[str]) -> None:
        self._axes_of, sizes = key, key[1] if key else ()
        while len(self.axes) < len(roles):
            box = ComboBox()
            let_shrink(box.native)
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
        self._form.layout().setRowVisible(self._axes_row, len(roles) > 2)

    def _on_axes_changed(self) -> None:
        if self._axes_of is not None:
            self._corrected[self._axes_of] = tuple(box.value for box in self.axes[: len(self._axes_of[1])])


def _bands(record: ImageRecord | None, n_channels: int) -> list[Offer]:
    """Return the cloud layer and bands of the image that the layers show, or else the numbers of a layer's channels."""
    offers: list[Offer] = []
    if record is not None and record.geometry.map is not None:
        with suppress(FlockError):
            offers.append((f"clouds ({layer_named(named_band(CLOUDS, record)[1])})", MaskBand(CLOUDS, record)))
    n_channels = n_channels if record is None else record.n_channels
    names = (record and record.channel_names) or [str(number) for number in range(1, n_channels + 1)]
    return offers + [(f"band {name.removeprefix('band ')}", MaskBand(name, record)) for name in names if n_channels > 1]


def _is_result(layer: Any) -> bool:
    return ORIGIN_KEY in layer.metadata and layer.metadata[ORIGIN_KEY].is_result


def _are_sisters(earlier: Any, layer: Any) -> bool:
    """Tell whether ``layer`` is another channel of the image that ``earlier`` shows."""
    one, other = LayerState.of(earlier), LayerState.of(layer)
    if one.origin and other.origin:
        return one.origin.record is other.origin.record
    return layer.blending == "additive" and one.path == other.path and one.shares_grid(other)
