"""The current image in the viewer, in layers that are used again and again."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QObject, QTimer
from qtpy.QtWidgets import QWidget

from napari_flock.io.pictures import load_stack
from napari_flock.plugin.qt.canvas import remove_layers
from napari_flock.plugin.qt.controls import later
from napari_flock.plugin.qt.worker import Worker

if TYPE_CHECKING:
    from napari_flock.features.scale import IntensityScale

_KEY = "napari_flock_preview"
_SPAN = "napari_flock_contrast"
# More channels go on a slider: napari is slow to add each layer, and their colours could not be told apart.
_MOST_LAYERS = 8
# Longer than a held key's repeat, so that the tiles passed over are not loaded.
_SETTLE_MILLISECONDS = 120

_Plan = list[tuple[np.ndarray, dict[str, Any]]]


def is_preview(layer: Any) -> bool:
    """Tell whether a layer is one of the follower's."""
    return _KEY in layer.metadata and layer.source.parent is None  # A duplicate has the metadata too.


class Follower(QObject):
    """Loads pictures in the background and shows each in full. It touches no layer but its own."""

    def __init__(self, viewer: Any, parent: QWidget) -> None:
        super().__init__(parent)
        self.worker = Worker(self)
        self._viewer = viewer
        self._wanted: tuple[list[str], str, IntensityScale, bool] | None = None
        self._steps: list[Any] = []
        self._settle, self._stepper = later(self, self._load), QTimer(self)
        self._stepper.timeout.connect(self._step)

    @property
    def busy(self) -> bool:
        """Whether a picture is on its way."""
        return self._settle.isActive() or self.worker.busy or bool(self._steps)

    @property
    def is_showing(self) -> bool:
        """Whether the viewer holds one of the follower's layers."""
        return bool(self._own())

    def show(self, files: list[str], name: str, scale: "IntensityScale", *, asked: bool) -> None:
        """Show a picture. Unless it was ``asked`` for, not over layers that the user is looking at."""
        if asked or self.is_showing or not len(self._viewer.layers):
            self._wanted = files, name, scale, asked
            self._settle.start(0 if asked else _SETTLE_MILLISECONDS)

    def remove(self, keep: Collection[Any] = ()) -> None:
        """Take the follower's layers out of the viewer, but for those with a key in ``keep``."""
        remove_layers(self._viewer, [layer for key, layer in self._own().items() if key not in keep], self)

    def _load(self) -> None:
        assert self._wanted is not None
        files, name, scale, asked = self._wanted
        self.worker.start(lambda *_: _plan(load_stack(files), name, scale), lambda plan: self._apply(plan, asked))

    def _apply(self, plan: _Plan, asked: bool) -> None:
        """Line up a step for each layer; napari takes too long over several for one turn of the event loop."""
        own = self._own()
        wanted = [options["metadata"][_KEY] for _, options in plan]
        is_new = asked or not all(key in own and own[key].data.shape == plan[0][0].shape for key in wanted)
        self._steps = [partial(self._put, *part) for part in plan]
        self._steps.append(partial(self.remove, wanted))
        if is_new:
            self._steps.append(partial(self._frame, wanted[0]))
        self._stepper.start(0)

    def _step(self) -> None:
        if self._steps:
            self._steps.pop(0)()
        else:
            self._stepper.stop()

    def _own(self) -> dict[Any, Any]:
        return {layer.metadata[_KEY]: layer for layer in self._viewer.layers if is_preview(layer)}

    def _put(self, data: np.ndarray, options: dict[str, Any]) -> None:
        layer = self._own().get(options["metadata"][_KEY])
        if layer is None:
            self._viewer.add_image(data, **options)
        else:
            layer.data, layer.name = data, options["name"]
            if layer.metadata[_SPAN] != (span := options["contrast_limits"]):  # Otherwise the user's contrast stays.
                layer.contrast_limits_range = layer.contrast_limits = layer.metadata[_SPAN] = span

    def _frame(self, key: Any) -> None:
        viewer, layer = self._viewer, self._own().get(key)
        if layer is None:
            return
        whole, part = (np.diff(extent.world[:, -2:], axis=0) + 1 for extent in (viewer.layers.extent, layer.extent))
        viewer.reset_view()
        if len(self._own()) < len(viewer.layers):
            viewer.scene.camera.center = tuple(layer.extent.world.mean(axis=0)[-2:])
            viewer.scene.camera.zoom *= float((whole / part).min())


def _plan(stack: np.ndarray, name: str, scale: "IntensityScale") -> _Plan:
    """Return each layer's data and options, from a (planes, channels, height, width) stack."""
    from napari_flock.features.scale import IntensityScale, composite

    count = stack.shape[1]
    scale = scale if scale.accepts(stack[0]) else IntensityScale.fit([stack[0]])
    limits = np.resize(scale.limits(stack[0]).T, (count, 2))
    channels = np.moveaxis(stack if len(stack) > 1 else stack[0], -3, 0)

    def layer(part: int, data: np.ndarray, span: Any, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        span = tuple(map(float, span))
        metadata = {_KEY: (part, count, data.ndim, "rgb" in options), _SPAN: span}  # A key's layer can be used again.
        return data, {"name": name, "rgb": False, "contrast_limits": span, "metadata": metadata, **options}

    if count == 3 and stack.dtype == np.uint8:
        return [layer(0, np.ascontiguousarray(np.moveaxis(channels, 0, -1)), limits[0], rgb=True)]
    if count == 1 or count > _MOST_LAYERS:
        return [layer(0, channels[0] if count == 1 else channels, np.median(limits, axis=0))]
    colors = np.eye(3) if count == 3 else composite(np.eye(count, dtype=np.float32)[:, None])[:, 0].T
    return [
        layer(
            channel,
            channels[channel],
            limits[channel],
            name=f"channel {channel + 1} · {name}",
            colormap="#{:02x}{:02x}{:02x}".format(*np.rint(255 * color / color.max()).astype(int)),
            blending="additive" if channel else "translucent_no_depth",
        )
        for channel, color in enumerate(colors)
    ]
