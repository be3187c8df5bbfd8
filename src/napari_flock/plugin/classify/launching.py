"""Running Classify or a model on the chosen layers, for as long as those stay as they were."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QObject, Signal

from napari_flock.errors import FlockError
from napari_flock.execution import Job
from napari_flock.plugin.classify import running
from napari_flock.plugin.classify.inputs import InputForm, Request
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.layers.display import contrast_of_all_channels
from napari_flock.plugin.layers.sources import LayerState, Source, bring_channels_forward
from napari_flock.plugin.qt.worker import StatusRow, Worker

Show = Callable[[LayerSession, Sequence[Hashable]], None]
"""Shows a new result, given the layers that are its masks."""


class Launcher(QObject):
    """Starts the work on the panel's worker, and stops it if a layer that it reads is deleted or replaced.

    Attributes
    ----------
    data_replaced : Signal()
        An image or Labels layer has been given another array.
    """

    data_replaced = Signal()

    def __init__(self, viewer: Any, inputs: InputForm, worker: Worker, status: StatusRow) -> None:
        super().__init__(inputs)
        self._viewer, self.inputs, self.worker, self.status = viewer, inputs, worker, status
        self._needed: set[Hashable] = set()
        worker.busy_changed.connect(self._on_busy_changed)

    def run(self, work: Callable[..., tuple[Source, View]], show: Show) -> None:
        """Call ``work(request, progress, cancel)`` with what the form holds, and ``show`` its result."""
        try:
            request = self.inputs.request()
        except FlockError as error:
            self.status.show_error(str(error))
            return
        self.worker.start(partial(work, request), partial(self._on_labelled, request, show), step="Starting")
        self._needed = {*request.layer_ids, *(key for key in request.mask_ids if self._layer(key) is not None)}

    def refit(self, session: LayerSession, settings: dict[str, Any], show: Show) -> None:
        """Find the classes of a session's pixels anew."""
        record, source = session.result.record, session.source
        self.worker.start(
            lambda progress, cancel: running.view_of(record, settings, Job(progress, cancel)),
            lambda view: show(LayerSession(source, session.source_ids, view, is_applied=False), ()),
            step="Starting",
        )
        self._needed = {key for key in session.source_ids if self._layer(key) is not None}

    def follow_layers(self) -> None:
        """Watch the layers that the viewer has now."""
        for layer in self._viewer.layers:
            if isinstance(layer, Image | Labels):
                layer.events.data.connect(self._on_data_replaced)  # napari connects a callback only once.
        if any(self._layer(key) is None for key in self._needed):
            self.worker.cancel()
            self.status.show_message("Stopped, because the layer was deleted.")

    def _on_labelled(self, request: Request, show: Show, outcome: tuple[Source, View]) -> None:
        source, view = outcome
        layers = [self._layer(key) for key in request.layer_ids]
        if any(layer is None for layer in layers) or LayerState.of(layers[0]).shape != request.layers[0].shape:
            self.status.show_error("The image layer changed meanwhile, so the result was dropped. Classify again.")
            return
        source = source.following(layers[0])
        dims = self._viewer.dims
        if source.placement.channel_dim == layers[0].ndim - 1 and dims.ndim - 1 in dims.displayed:
            source = self._bring_channels_forward(layers, source)
        show(LayerSession(source, request.layer_ids, view, is_applied=False), request.mask_ids)

    def _bring_channels_forward(self, layers: Sequence[Any], source: Source) -> Source:
        with ExitStack() as unnoticed:  # No value changes.
            for layer in layers:
                unnoticed.enter_context(layer.events.data.blocker(self._on_data_replaced))
            source = bring_channels_forward(layers, source)
        if source.record.nodata is not None and isinstance(source.record.data, np.ndarray):
            layers[0].contrast_limits = contrast_of_all_channels(source.record)  # napari's take in the nodata value.
        self._viewer.fit_to_view(layers=layers)
        self.inputs.show_axes()
        self.status.show_message("napari had taken the channels for columns. They are now on a slider.")
        return source

    def _layer(self, key: Hashable) -> Any:
        return next((layer for layer in self._viewer.layers if layer.unique_id == key), None)

    def _on_data_replaced(self, event: Any) -> None:
        key = event.source.unique_id
        for session in filter(None, map(LayerSession.of, self._viewer.layers)):
            session.is_outdated |= key in session.source_ids
        if key in self._needed:
            self.worker.cancel()
            self.status.show_error("Stopped, because the layer's data was replaced. Classify again.")
        if key in self.inputs.images.value:
            self.inputs.show_axes()
        self.data_replaced.emit()

    def _on_busy_changed(self, busy: bool) -> None:
        if not busy:
            self._needed = set()
