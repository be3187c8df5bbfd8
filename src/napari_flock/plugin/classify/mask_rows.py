"""The rows of the form that say which pixels count: one for each mask, and one more to add another."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

from napari.layers import Image, Labels, Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QLineEdit, QVBoxLayout, QWidget

from napari_flock.io.bands.quality import layer_named
from napari_flock.plugin.layers.masks import MaskBand, MaskChoice
from napari_flock.plugin.layers.origins import ORIGIN_KEY
from napari_flock.plugin.layers.outlines import Outlines
from napari_flock.plugin.layers.sources import LayerState
from napari_flock.plugin.qt.controls import button, let_shrink, row
from napari_flock.plugin.qt.dialogs import MASK_FILES, ask_file
from napari_flock.plugin.qt.worker import plain_tooltip
from napari_flock.workflows.inputs.masking import parse_values

Offer = tuple[str, Hashable]
"""A mask's text in the list, and its key: a layer's unique id, a `MaskBand` or a path."""

_VALUES_WIDTH = 64
_LIST_LETTERS = 45


class MaskRow(QWidget):
    """One mask, with how to use it. While it has none, it offers a file instead."""

    changed = Signal()

    def __init__(self, ask_for_file: Callable[[], None]) -> None:
        super().__init__()
        self._keys: list[Hashable] = [None]
        self.mask_box = QComboBox()
        let_shrink(self.mask_box)
        self.file_button = button("File…", "Use a raster, or a file of polygons, as a mask.", ask_for_file)
        self.mode = QComboBox()
        self.mode.addItems(["keep", "leave out"])
        self.mode.setToolTip(plain_tooltip("Classify only inside the mask, as for a brain, or leave it out."))
        self.values = QLineEdit()
        self.values.setFixedWidth(_VALUES_WIDTH)
        self.values.setToolTip(
            plain_tooltip(
                "The values that make up the mask, such as 3, 8-10. Left empty, they are all but 0; in a product's "
                "cloud layer, they are cloud, cirrus and shadow."
            )
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(row(self.mask_box, self.file_button, self.mode, self.values, stretch=self.mask_box))
        self.mask_box.currentIndexChanged.connect(self._on_chosen)

    @property
    def key(self) -> Hashable:
        """The key of the chosen mask; None if there is none."""
        return self._keys[max(self.mask_box.currentIndex(), 0)]

    def choose(self, key: Hashable) -> None:
        """Choose one of the masks on offer, or None."""
        self.mask_box.setCurrentIndex(self._keys.index(key))

    def offer(self, offers: Sequence[Offer], nothing: str) -> None:
        """List these masks after the text ``nothing``. The choice stays if it is among them."""
        key, self._keys = self.key, [None, *(key for _, key in offers)]
        self.mask_box.blockSignals(True)
        self.mask_box.clear()
        self.mask_box.addItems([nothing, *(text for text, _ in offers)])
        self.choose(key if key in self._keys else None)
        self.mask_box.blockSignals(False)
        longest = max((len(text) for text, _ in offers), default=0)
        self.mask_box.view().setMinimumWidth(self.fontMetrics().averageCharWidth() * min(longest + 6, _LIST_LETTERS))
        is_set = self.key is not None
        self.file_button.setVisible(not is_set)
        self.mode.setVisible(is_set)
        self.values.setVisible(is_set)
        self.mask_box.setToolTip(
            plain_tooltip(
                self.mask_box.currentText()
                if is_set
                else "A layer, a band or the product's cloud layer that says which pixels count. A pixel is "
                "classified if every mask lets it."
            )
        )

    def _on_chosen(self) -> None:
        is_clouds = layer_named(self.mask_box.currentText()) is not None
        self.values.clear()
        self.values.setPlaceholderText("cloudy" if is_clouds else "not 0")
        if is_clouds:
            self.mode.setCurrentText("leave out")
        self.changed.emit()


class MaskRows(QWidget):
    """Any number of masks."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._files: list[Path] = []
        self._bands: Sequence[Offer] = ()
        self._images: set[Hashable] = set()
        self.rows: list[MaskRow] = []
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(3)
        self.setStyleSheet("QComboBox { padding: 3px 0 3px 4px; } QComboBox::drop-down { width: 18px; }")
        self._refresh()

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The keys of the chosen masks."""
        return tuple(each.key for each in self.rows[:-1])

    def add(self, key: Hashable) -> MaskRow:
        """Choose a further mask, and return its row. A file is put on offer first."""
        if isinstance(key, Path) and key not in self._files:
            self._files.append(key)
            self._refresh()
        last = self.rows[-1]
        last.choose(key)
        return last

    def clear(self) -> None:
        """Choose no mask."""
        for each in self.rows[:-1]:
            each.choose(None)

    def offer(self, images: set[Hashable], bands: Sequence[Offer] | None = None) -> None:
        """Follow the viewer's layers, of which ``images`` are to be classified, and offer these bands of them."""
        self._images, self._bands = images, self._bands if bands is None else bands
        self._refresh()

    def choices(self) -> tuple[MaskChoice, ...]:
        """Return the chosen masks as they are now."""
        made = []
        for each in self.rows[:-1]:
            layer, exclude = self._layer(each.key), each.mode.currentIndex() == 1
            if isinstance(layer, Shapes):
                made.append(MaskChoice(Outlines.of(layer), exclude))
            else:
                mask: Any = each.key if layer is None else LayerState.of(layer)
                made.append(MaskChoice(mask, exclude, parse_values(each.values.text())))
        return tuple(made)

    def _layer(self, key: Hashable) -> Any:
        return next((layer for layer in self._viewer.layers if layer.unique_id == key), None)

    def _offers(self) -> list[Offer]:
        clouds = [(text, key) for text, key in self._bands if isinstance(key, MaskBand) and key.is_clouds]
        layers = [
            (layer.name, layer.unique_id)
            for layer in self._viewer.layers
            if _can_be_mask(layer) and (layer.unique_id not in self._images or len(self._images) > 1)
        ]
        files = [(f"{path.name} (file)", path) for path in self._files]
        return [*clouds, *layers, *files, *(offer for offer in self._bands if offer not in clouds)]

    def _refresh(self) -> None:
        offers = self._offers()
        for each in self.rows:
            each.offer(offers, "none")
            each.values.setEnabled(not isinstance(self._layer(each.key), Shapes))
        for each in [each for each in self.rows[:-1] if each.key is None]:
            self.rows.remove(each)
            each.hide()
            each.deleteLater()
        if not self.rows or self.rows[-1].key is not None:
            self.rows.append(MaskRow(self._ask_for_file))
            self.rows[-1].changed.connect(self._refresh)
            self._layout.addWidget(self.rows[-1])
        self.rows[-1].offer(offers, "add another…" if self.rows[1:] else "none")

    def _ask_for_file(self) -> None:
        if path := ask_file(self, "Choose a mask", MASK_FILES):
            self.add(path)


def _can_be_mask(layer: Any) -> bool:
    """Tell whether a layer is worth offering. A mask file that is dropped on the viewer becomes an Image layer."""
    if not isinstance(layer, Image):
        return isinstance(layer, Labels | Shapes)
    origin = layer.metadata.get(ORIGIN_KEY)
    return not layer.rgb and (origin is None or (origin.record.n_channels == 1 and not origin.is_result))
