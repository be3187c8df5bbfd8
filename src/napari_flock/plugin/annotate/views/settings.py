"""The settings of how the grid looks."""

from magicgui.widgets import CheckBox, ComboBox, Container, FloatSlider, Slider, Widget
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu, QVBoxLayout, QWidget

from napari_flock.plugin.annotate.views.loader import Look
from napari_flock.plugin.qt.controls import button, row

_PAGE_SIZES = (10, 20, 30, 50, 100, 200, 500)


class ViewSettings(QWidget):
    """Page and thumbnail size, channels and brightness."""

    look_changed = Signal()
    page_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        sizes = [("As many as fit", 0), *((f"{size} images", size) for size in _PAGE_SIZES)]
        self.page_size = ComboBox(choices=sizes, label="Page", tooltip="Only the tiles that you scroll to are seen.")
        self.side = Slider(value=84, min=40, max=256, label="Thumbnails", tracking=False)
        self.brightness = FloatSlider(value=0, min=-3, max=3, step=0.25, label="Brightness", readout=False)
        self.brightness.tooltip = "One contrast serves the whole folder, so a brighter image looks brighter."
        self.follow = CheckBox(value=True, text="Show the current image in the viewer")
        self.channels_button = button("Channels", "Choose the channels that thumbnails show. Ranking uses them all.")
        self.channel_menu = QMenu(self)
        self.channel_menu.setStyleSheet("QMenu { menu-scrollable: 1; }")
        self.channels_button.setMenu(self.channel_menu)
        controls: list[Widget] = [self.page_size, self.side, self.brightness]
        self._form = Container(widgets=controls)
        self._form.margins = (0, 0, 0, 0)
        self._form.native.layout().setSpacing(2)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 2, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self._form.native)
        layout.addWidget(row(self.follow, self.channels_button, stretch=self.follow))
        self.page_size.changed.connect(self._on_page_changed)
        self.side.changed.connect(self._on_side_changed)
        self.brightness.changed.connect(self._on_look_changed)
        self.channel_menu.triggered.connect(self._on_look_changed)

    @property
    def look(self) -> Look:
        """How tiles are to be drawn. With no channel ticked, all are shown."""
        ticked = [action.isChecked() for action in self.channel_menu.actions()]
        channels = () if all(ticked) else tuple(channel for channel, shown in enumerate(ticked) if shown)
        return Look(round(self.side.value * self.devicePixelRatioF()), channels, 2**self.brightness.value)

    def set_channel_count(self, count: int) -> None:
        """List a folder's channels."""
        if count != len(self.channel_menu.actions()):
            self.channel_menu.clear()
            for channel in range(count):
                action = self.channel_menu.addAction(f"Channel {channel + 1}")
                action.setCheckable(True)
                action.setChecked(True)
        self.channels_button.setEnabled(count > 1)

    def _on_look_changed(self, *_: object) -> None:
        self.look_changed.emit()

    def _on_page_changed(self) -> None:
        self.page_changed.emit()

    def _on_side_changed(self) -> None:
        self.look_changed.emit()
        if not self.page_size.value:
            self.page_changed.emit()
