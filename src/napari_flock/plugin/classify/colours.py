"""Choosing the three bands in which a cube is shown."""

from dataclasses import replace
from typing import Any

from qtpy.QtWidgets import QComboBox, QWidget

from napari_flock.io.image.record import ImageRecord
from napari_flock.plugin.layers.display import colour_view
from napari_flock.plugin.layers.origins import ORIGIN_KEY
from napari_flock.plugin.qt.controls import let_shrink, row
from napari_flock.plugin.qt.worker import Worker, plain_tooltip


class ColourRow(QWidget):
    """A band each for red, green and blue. It has no say in what is classified."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer, self.worker = viewer, Worker(self)
        self._layer: Any = None
        self.boxes = [QComboBox() for _ in range(3)]
        for box, colour in zip(self.boxes, ("red", "green", "blue"), strict=True):
            let_shrink(box)
            box.setToolTip(plain_tooltip(f"The band that is shown as {colour}. All bands are classified."))
            box.currentIndexChanged.connect(self._on_chosen)
        row(*self.boxes, stretch=tuple(self.boxes), inside=self)

    def offer(self, record: ImageRecord | None) -> bool:
        """Offer the bands of ``record``, and tell whether the viewer has a colour view of it."""
        origins = ((layer, layer.metadata.get(ORIGIN_KEY)) for layer in self._viewer.layers)
        self._layer = next((layer for layer, own in origins if own and own.colours and own.record is record), None)
        if record is None or self._layer is None:
            return False
        names = record.channel_names or [f"band {number}" for number in range(1, record.n_channels + 1)]
        for box, channel in zip(self.boxes, self._layer.metadata[ORIGIN_KEY].colours, strict=True):
            box.blockSignals(True)
            box.clear()
            box.addItems(names)
            box.setCurrentIndex(channel)
            box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 30)
            box.blockSignals(False)
        return True

    def _on_chosen(self) -> None:
        layer = self._layer
        origin = replace(layer.metadata[ORIGIN_KEY], colours=tuple(box.currentIndex() for box in self.boxes))

        def done(levels: list[Any]) -> None:
            layer.data, layer.metadata[ORIGIN_KEY] = levels if layer.multiscale else levels[0], origin

        self.worker.start(lambda *_: colour_view(origin.record, origin.colours), done)
