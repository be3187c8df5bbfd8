"""The layer on which examples are painted, and which of them the model has learnt from.

New strokes are found by comparing the layer's array with what was learnt. So none is lost, whichever tool made it and
whether or not learning from it fails.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from napari_flock.io.image.lazy import Window
from napari_flock.plugin.classify.class_layer import colormap
from napari_flock.plugin.layers.sources import Source

_BRUSHES_ACROSS = 128  # A brush of this part of the image's side fits in a membrane, a road or a lesion.
_LEAST_BRUSH, _LARGEST_BRUSH = 3, 10  # The latter is napari's own.


class Strokes:
    """The examples within a ``window`` of an image, which is all of it unless the image is very large.

    Attributes
    ----------
    painted : ndarray
        What the layer shows.
    examples : Examples or None
        Those of the model that the layer was last brought in line with.
    """

    def __init__(self, source: Source, window: Window) -> None:
        self._source, self.window = source, window
        self.painted = np.zeros([part.stop - part.start for part in window], np.uint8)
        self._learnt = np.zeros(self.painted.shape, np.uint8)
        self.examples: Any = None
        self.layer_id: Hashable = None
        self._palette: list[str] = []

    @property
    def _start(self) -> np.ndarray:
        return np.array([[part.start] for part in self.window])

    def add_layer(self, viewer: Any, palette: list[str]) -> Any:
        """Add the layer to ``viewer``, and return it."""
        source, self._palette = self._source, palette
        if self.painted.shape == source.record.shape:
            data, options, _ = source.labels_layer(self.painted)
        else:
            placement = source.placement.shifted(self._start.ravel().tolist())
            data, options = placement.layer_data(self.painted), placement.layer_options()
        layer = viewer.add_labels(
            data, name=f"{source.name} examples", opacity=1, colormap=colormap(palette), **options
        )
        layer.brush_size = int(np.clip(max(self.painted.shape[-2:]) // _BRUSHES_ACROSS, _LEAST_BRUSH, _LARGEST_BRUSH))
        layer.events.data.connect(self._on_replaced)
        self.layer_id = layer.unique_id
        return layer

    def take_over(self, layer: Any) -> None:
        """Move the layer of another window here; `show` then fills it."""
        layer.translate = self._source.placement.shifted(self._start.ravel().tolist()).layer_options()["translate"]
        layer.events.data.connect(self._on_replaced)
        self.layer_id = layer.unique_id

    def widen_for(self, label: int) -> bool:
        """Make `painted` able to hold a label, and tell whether it is another array now."""
        before = self.painted
        self.painted = before.astype(np.promote_types(before.dtype, np.min_scalar_type(label)), copy=False)
        return self.painted is not before

    def layer_in(self, viewer: Any) -> Any:
        """Return the layer; None if it has been deleted, or never added."""
        return next((layer for layer in viewer.layers if layer.unique_id == self.layer_id), None)

    def covers(self, pixel: Any) -> bool:
        """Tell whether a pixel of the image can be painted."""
        return all(part.start <= at < part.stop for at, part in zip(pixel, self.window, strict=True))

    def waiting(self) -> np.ndarray:
        """Return what has not been learnt: a row of flat indices in the image, and one of labels. 0 is erased."""
        where = np.unravel_index(np.flatnonzero(self.painted != self._learnt), self.painted.shape)
        return np.stack(
            [np.ravel_multi_index(tuple(where + self._start), self._source.record.shape), self.painted[where]]
        )

    def paint(self, pixels: np.ndarray) -> None:
        """Paint pixels, given as `waiting` gives them, as far as they are in the window."""
        self.painted = _with_pixels(self.painted, *self._within(pixels))

    def note_learnt(self, pixels: np.ndarray, examples: Any) -> None:
        """Say that the model has learnt from what was `waiting`, and now has these ``examples``."""
        self._learnt, self.examples = _with_pixels(self._learnt, *self._within(pixels)), examples

    def discard_waiting(self) -> None:
        """Take back the strokes that have not been learnt."""
        np.copyto(self.painted, self._learnt, casting="unsafe", where=self.painted != self._learnt)

    def follow(self, examples: Any, *, keep: bool = False) -> None:
        """Show the model's ``examples``, and what is waiting. With ``keep``, those that it has lost wait again."""
        new = np.zeros(self.painted.shape, np.uint8) if examples is None else examples[self.window]
        changed = np.nonzero((new != self._learnt) & (new > 0 if keep else True))
        self.painted, self._learnt, self.examples = _with_pixels(self.painted, changed, new[changed]), new, examples

    def show(self, layer: Any, palette: list[str], *, is_changed: bool) -> None:
        """Give the layer these colours, and draw it again if `painted` ``is_changed``."""
        if palette != self._palette:
            layer.colormap, self._palette = colormap(palette), palette
        if is_changed:
            mode, layer.editable = layer.mode, False  # This empties napari's own undo history, which no longer fits.
            layer.data = self._source.placement.layer_data(self.painted)
            layer.editable, layer.mode = True, mode

    def _within(self, pixels: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        where = np.unravel_index(pixels[0], self._source.record.shape) - self._start
        is_inside = ((where >= 0) & (self.painted.shape > where.T).T).all(axis=0)
        return tuple(where[:, is_inside]), pixels[1, is_inside]

    def _on_replaced(self, event: Any) -> None:
        data = self._source.placement.pixels(event.source.as_layer_data_tuple()[0])
        if isinstance(data, np.ndarray) and data.shape == self.painted.shape:
            self.painted = data


def _with_pixels(array: np.ndarray, where: tuple[np.ndarray, ...], labels: np.ndarray) -> np.ndarray:
    """Set pixels in place, or in a wider copy if the labels need one."""
    array = array.astype(np.promote_types(array.dtype, np.min_scalar_type(max(labels.max(initial=0), 0))), copy=False)
    array[where] = labels
    return array
