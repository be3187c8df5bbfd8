"""The tab that suggests pages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QMenu

from napari_flock.errors import InputError
from napari_flock.io.filenames import PICTURE_SUFFIXES
from napari_flock.io.pictures import MAX_PIXELS, shrunk
from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.tabs.tab import PageRequest, Tab
from napari_flock.plugin.layers.sources import LayerState, read_layers
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.controls import button, row
from napari_flock.plugin.qt.worker import plain_tooltip

_MODES = [
    ("Likeliest", "likeliest"),
    ("Most uncertain", "uncertain"),
    ("Unexplored", "unexplored"),
    ("Like an image", "like"),
]
_HELP = (
    "Likeliest finds the most. Most uncertain sharpens the boundary. Unexplored shows kinds of image that you have "
    "not marked yet. Like an image helps to find a first example."
)
_AHEAD = 400  # The next page comes mostly from these runners-up.


class FindTab(Tab):
    """Chooses how the next page is picked. ``current_path`` returns the path of the grid's current tile."""

    def __init__(self, session: FolderSession, viewer: Any, current_path: Callable[[], str | None]) -> None:
        super().__init__(session)
        self._viewer, self._current_path = viewer, current_path
        self._example: Any = None
        self.mode = ComboBox(choices=_MODES, tooltip=plain_tooltip(_HELP))
        self.like_button = button("Example ", "Show the images that look most like one that you choose.")
        menu = QMenu(self)
        menu.addAction("The current tile (L)", self.like_current)
        menu.addAction("The selected layers", self.like_layers)
        menu.addAction("A file…", self.like_file)
        self.like_button.setMenu(menu)
        self.rows.addWidget(row(self.mode, self.like_button, stretch=self.mode))
        self.mode.changed.connect(self._on_mode_changed)

    def like(self, example: Any) -> None:
        """Show the images most like a path, or like a list of layer states."""
        self._example = example
        with self.mode.changed.blocked():
            self.mode.value = "like"
        self.ask_again()

    def like_current(self) -> None:
        """Take the grid's current tile as the example."""
        if path := self._current_path():
            self.like(path)

    def like_layers(self) -> None:
        """Take the viewer's selected image layers, as channels, as the example."""
        from napari.layers import Image

        layers = self._viewer.layers
        chosen = [layer for layer in layers if isinstance(layer, Image) and layer in layers.selection]
        if chosen:
            self.like([LayerState.of(layer) for layer in chosen])
        else:
            self.session.failed.emit("Select an image layer in the layer list first, or one for each channel.")

    def like_file(self) -> None:
        """Take any file as the example."""
        kinds = f"Images ({' '.join(f'*{end} *{end.upper()}' for end in sorted(PICTURE_SUFFIXES))})"
        if path := dialogs.ask_file(self, "Find images like this one", kinds):
            self.like(path)

    def reset(self) -> None:
        """Go back to the likeliest."""
        self._example = None
        with self.mode.changed.blocked():
            self.mode.value = "likeliest"

    def maker(self) -> Callable[[PageRequest], Page]:
        """Return the function that suggests a page."""
        mode, example = self.mode.value, self._example

        def make(request: PageRequest) -> Page:
            if mode == "like" and example is None:
                return Page.empty("Choose an example under “Example”.")
            like = _pixels(example) if mode == "like" and isinstance(example, list) else example
            options: dict[str, Any] = {"like": like} if mode == "like" else {"mode": mode}
            suggest = request.annotator.suggest
            # Skipped images come round again only when nothing else is left.
            wanted = request.size + _AHEAD * (mode in ("likeliest", "uncertain") and request.annotator.is_indexed)
            paths = suggest(request.label, wanted, exclude=request.skipped, wait=False, **options)
            paths = paths or suggest(request.label, wanted, wait=False, **options)
            paths, upcoming = paths[: request.size], request.annotator.numbers(paths[request.size :]).tolist()
            done = "Every image is marked for this label. Check the marks under Review, or export them."
            return request.page(paths, mode=mode, rest_is_no=True, empty_text=done, upcoming=upcoming)

        return make

    def _on_mode_changed(self) -> None:
        if self.mode.value == "like" and self._example is None:
            self._example = self._current_path()
        self.ask_again()


def _pixels(layers: list[LayerState]) -> np.ndarray:
    """Return layers as one (channels, height, width) picture, projected as a file's stack would be."""
    record = read_layers(layers).record
    if np.prod(record.shape, dtype=float) > MAX_PIXELS or not {"Y", "X"} <= set(record.axes):
        raise InputError(f"“{layers[0].name}” has shape {record.shape}, which is too large for an example. Crop it.")
    others = tuple(1 + place for place, axis in enumerate(record.pixel_axes) if axis not in "YX")
    picture = np.fmax.reduce(record.read()[0], axis=others)
    return shrunk(picture, min(picture.shape[1:]) // 512)
