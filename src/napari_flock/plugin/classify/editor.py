"""Carrying out the corrections to one layer of classes: edits, undo, and recounting after painting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_flock.errors import FlockError
from napari_flock.execution import Job, Progress
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.history import Step
from napari_flock.pixels.editing.session import Draft
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.qt.worker import Worker

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import PixelModel

_RECOUNT_MILLISECONDS = 100


class Editor(QObject):
    """Edits the layer that the panel shows.

    Attributes
    ----------
    changed : Signal()
        The layer, its classes or its table are others now.
    picked_changed : Signal()
        Other classes are picked out in the viewer.
    counter : Worker
        Keeps the table up to date, without holding up the panel's own worker.
    """

    changed = Signal()
    picked_changed = Signal()

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self.layer: Any = None
        self.session: LayerSession | None = None
        self.counter = Worker(self)
        self.counter.failed.connect(worker.failed)
        self._worker = worker
        self.picked: Sequence[int] = ()
        self.is_relabelling = False
        self._point: Sequence[float] = ()
        worker.busy_changed.connect(self._on_busy_changed)
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(_RECOUNT_MILLISECONDS)
        self._timer.timeout.connect(self._recount)

    @property
    def is_counting(self) -> bool:
        """Whether the table may still change by itself."""
        return self._timer.isActive() or self.counter.busy

    @property
    def table(self) -> pd.DataFrame:
        """The table with a row for each class: of a time series, for the frame that is in view."""
        from napari_flock.pixels.apply.table import of_frame

        assert self.session is not None
        return of_frame(self.session.table, self._frame())

    def look_at(self, point: Sequence[float]) -> None:
        """Follow the viewer's sliders, which are at this ``point`` of the world."""
        before, self._point = self._frame(), point
        if self._frame() != before:
            self._announce()

    def _frame(self) -> int:
        if self.session is None or len(self._point) < self.layer.ndim or self.session.misfit(self.layer):
            return 0
        source = self.session.source
        if "T" not in source.record.axes:
            return 0
        dims = source.placement.pixel_dims if source.placement.channel_dim else range(self.layer.ndim)
        return round(self.layer.world_to_data(self._point)[dims[source.record.pixel_axes.index("T")]])

    def _announce(self) -> None:
        if self.session is not None and "frame" in self.session.table:  # napari takes one row for each label.
            self.layer.features = self.table.rename(columns={"class": "index"})
        self.changed.emit()

    def attach(self, layer: Any) -> None:
        """Edit ``layer``, which has a session, or nothing."""
        if self.is_relabelling:
            self._worker.cancel()
        if self.layer is not None:
            self.pick_out(())
            self.layer.events.selected_label.disconnect(self._on_brush_changed)
            self.layer.events.paint.disconnect(self._on_pixels_changed)
            self.layer.events.set_data.disconnect(self._on_pixels_changed)
        self.counter.cancel()
        self.layer, self.session = layer, None if layer is None else LayerSession.of(layer)
        if layer is not None:
            layer.events.selected_label.connect(self._on_brush_changed)
            layer.events.paint.connect(self._on_pixels_changed)
            layer.events.set_data.connect(self._on_pixels_changed)  # The only sign of napari's own undo and redo.
            self._timer.start()
        self._announce()

    def pick_out(self, labels: Sequence[int]) -> None:
        """Show only these classes in the viewer, or all if there are none."""
        if self.session is not None and list(labels) != list(self.picked):
            self.picked = labels
            self.session.pick_out(self.layer, labels)
            self.picked_changed.emit()

    def describe(self, action: str, change: Callable[[ClassList], ClassList]) -> None:
        """Change a name or a colour, as one step of the history."""
        if self.session is not None:
            try:
                self._go(Step(change(self.session.classes), action, relabels=False))
            except FlockError as error:
                self._worker.failed.emit(str(error))

    def relabel(self, action: str, change: Callable[[PixelModel], PixelModel]) -> None:
        """Change the model and so the pixels' classes, as one step of the history. Painted pixels are kept."""
        self._relabel(partial(Step.of_change, action, change))

    def undo(self) -> None:
        """Take back the last step."""
        if self.session is not None and self.session.work.history.past and not self._worker.busy:
            self._go(self.session.work.history.past[-1])

    def redo(self) -> None:
        """Take the last undone step again."""
        if self.session is not None and self.session.work.history.future and not self._worker.busy:
            self._go(self.session.work.history.future[-1])

    def _go(self, step: Step) -> None:
        if step.relabels:
            self._relabel(lambda _: step)
        elif self.session is not None:
            self.session.work.go(step)
            self._show(self.session, self.layer)

    def _relabel(self, next_step: Callable[[ClassList], Step], earlier: Draft | None = None) -> None:
        session, layer = self.session, self.layer
        if session is None:
            return
        if problem := session.problem(layer):
            self._worker.failed.emit(problem)
            self.changed.emit()
            return
        session.follow(layer)
        drafter = session.work.drafter(next_step, earlier)

        def work(progress: Progress, cancel: Event) -> tuple[Draft, View]:
            job = Job(progress, cancel)
            draft = drafter(job.part(0, 0.7))
            return draft, View.of(draft.canvas, job.part(0.7, 1))

        def done(outcome: tuple[Draft, View]) -> None:
            draft, view = outcome
            if session.is_outdated or not session.work.take(draft):
                # The user went on working meanwhile, and must lose none of it. The labels need not be redone.
                self._relabel(next_step, draft)
                return
            self.counter.cancel()
            self.picked = ()
            session.show(layer, view)
            self._show(session, layer)
            self._timer.start()

        self.is_relabelling = True
        self._worker.start(work, done, step="Labelling", stopped=self.changed.emit, quick=True)

    def _on_busy_changed(self, busy: bool) -> None:
        self.is_relabelling &= busy

    def _show(self, session: LayerSession, layer: Any) -> None:
        session.describe(layer)
        session.pick_out(layer, self.picked)
        self._announce()

    def _on_brush_changed(self) -> None:
        if self.layer.selected_label not in self.picked:
            self.pick_out(())  # What is about to be painted would be hidden, or all that is shown.

    def _on_pixels_changed(self) -> None:
        if self.session is not None and not self.session.view.canvas.is_lazy:
            self._timer.start()

    def _recount(self) -> None:
        session, layer = self.session, self.layer
        if session is None or session.misfit(layer):
            return
        if self.counter.busy:
            self._timer.start()  # Starting afresh would throw away a long pass at each step of a slider.
            return
        count = session.exact_table(layer)

        def done(table: pd.DataFrame) -> None:
            if session.is_estimate or not session.classes.described(table).equals(session.table):
                session.table, session.is_estimate = table, False
                session.describe(layer)
                self._announce()

        self.counter.start(lambda progress, cancel: count(Job(progress, cancel)), done)
