"""Carrying out the corrections to one layer of classes: edits, undo, and recounting after painting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.lazy import Window
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.history import Step
from napari_flock.pixels.editing.session import Draft
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.opened import OpenedLabels
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.layers.looking import pixel_at
from napari_flock.plugin.qt.controls import later
from napari_flock.plugin.qt.worker import Worker, post

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import PixelModel

_RECOUNT_MILLISECONDS = 100  # Longer than between the steps of a slider that is dragged.


class Editor(QObject):
    """Edits the layer that the panel shows.

    Attributes
    ----------
    changed : Signal()
        The layer, its classes or its table are others now.
    picked_changed : Signal()
        Other classes are picked out in the viewer.
    shown : ClassLayer or None
        What stands behind the layer.
    session : LayerSession or None
        The same, if it has a model.
    counter : Worker
        Keeps the table up to date, without holding up the panel's own worker.
    """

    changed = Signal()
    picked_changed = Signal()

    def __init__(self, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self.layer: Any = None
        self.shown: ClassLayer | None = None
        self.session: LayerSession | None = None
        self.counter = Worker(self)
        self.counter.failed.connect(worker.failed)
        self._worker = worker
        self.picked: Sequence[int] = ()
        self.is_relabelling = False
        self._point: Sequence[float] = ()
        worker.busy_changed.connect(self._on_busy_changed)
        self._timer = later(self, self._recount, _RECOUNT_MILLISECONDS)

    @property
    def is_counting(self) -> bool:
        """Whether the table may still change by itself."""
        return self._timer.isActive() or self.counter.busy

    @property
    def table(self) -> pd.DataFrame:
        """The table with a row for each class: of a time series, for the frame that is in view."""
        from napari_flock.pixels.apply.table import of_frame

        assert self.shown is not None
        return of_frame(self.shown.table, self._frame())

    def look_at(self, point: Sequence[float]) -> None:
        """Follow the viewer's sliders, which are at this ``point`` of the world."""
        before, self._point = self._frame(), point
        if self._frame() != before:
            self._announce()

    def _frame(self) -> int:
        shown = self.shown
        if shown is None or "T" not in shown.source.record.axes:
            return 0
        if len(self._point) < self.layer.ndim or shown.misfit(self.layer):
            return 0
        return pixel_at(shown.source, self.layer, self._point)[shown.source.record.pixel_axes.index("T")]

    def _announce(self) -> None:
        if self.shown is not None and "frame" in self.shown.table:  # napari takes one row for each label.
            self.layer.features = self.table.rename(columns={"class": "index"})
        self.changed.emit()

    def attach(self, layer: Any) -> None:
        """Edit ``layer``, which has a `ClassLayer`, or nothing."""
        if self.is_relabelling:
            self._worker.cancel()
        if self.layer is not None:
            self.pick_out(())
            self.layer.events.selected_label.disconnect(self._on_brush_changed)
            self.layer.events.paint.disconnect(self._on_pixels_changed)
            self.layer.events.set_data.disconnect(self._on_pixels_changed)
        self.counter.cancel()
        self.layer, self.shown = layer, None if layer is None else ClassLayer.of(layer)
        self.session = self.shown if isinstance(self.shown, LayerSession) else None
        if layer is not None:
            layer.events.selected_label.connect(self._on_brush_changed)
            layer.events.paint.connect(self._on_pixels_changed)
            layer.events.set_data.connect(self._on_pixels_changed)  # The only sign of napari's own undo and redo.
            self._timer.start()
        self._announce()

    def pick_out(self, labels: Sequence[int]) -> None:
        """Show only these classes in the viewer, or all if there are none."""
        if self.shown is not None and list(labels) != list(self.picked):
            self.picked = labels
            self.shown.pick_out(self.layer, labels)
            self.picked_changed.emit()

    def describe(self, action: str, change: Callable[[ClassList], ClassList]) -> None:
        """Change a name or a colour, as one step of the history."""
        if self.shown is not None:
            try:
                self._go(Step(change(self.shown.classes), action, relabels=False))
            except FlockError as error:
                self._worker.failed.emit(str(error))

    def relabel(self, action: str, change: Callable[[PixelModel], PixelModel]) -> None:
        """Change the model and so the pixels' classes, as one step of the history. Painted pixels are kept."""
        self.take(partial(Step.of_change, action, change))

    @property
    def mergeable(self) -> Sequence[int]:
        """The classes that `merge` takes: a model's own, or all of a label file."""
        if self.session is not None:
            return self.session.work.model.codes
        return () if self.shown is None else self.table["class"].tolist()

    def merge(self, labels: Sequence[int], name: str | None = None) -> None:
        """Make one class of several, as one step of the history, under a ``name`` if one is given."""

        def merged(classes: Any) -> Any:
            return (classes if name is None else classes.renamed(min(labels), name)).merged(labels)

        if self.session is not None:
            self.relabel("merge", merged)
        elif self.shown is not None:
            self._go(Step(merged(self.shown.classes), "merge", relabels=True))

    def undo(self) -> None:
        """Take back the last step."""
        if self.shown is not None and self.shown.history.past and not self._worker.busy:
            self._go(self.shown.history.past[-1])

    def redo(self) -> None:
        """Take the last undone step again."""
        if self.shown is not None and self.shown.history.future and not self._worker.busy:
            self._go(self.shown.history.future[-1])

    def _go(self, step: Step) -> None:
        if step.relabels and isinstance(self.shown, OpenedLabels):
            self._merge_opened(self.shown, self.layer, step)
        elif step.relabels:
            self.take(lambda _: step)
        elif self.shown is not None:
            self.shown.go(step)
            self._show(self.shown, self.layer)

    def take(
        self,
        next_step: Any,
        *,
        first: Window | None = None,
        taken: Callable[[], object] | None = None,
        earlier: Draft | None = None,
    ) -> None:
        """Work out a step in the background, as `Session.drafter` does, and take it.

        The pixels ``first`` are shown before the others are ready. ``taken()`` is called before the step is announced.
        """
        session, layer = self.session, self.layer
        if session is None:
            return
        if problem := session.problem(layer):
            self._worker.failed.emit(problem)
            self.changed.emit()
            return
        session.follow(layer)
        before = session.source.placement.pixels(layer.as_layer_data_tuple()[0]) if first else None

        def show_first(labels: np.ndarray) -> None:
            assert before is not None
            mixed = before.astype(np.promote_types(before.dtype, labels.dtype))
            mixed[first] = labels
            post(partial(session.preview, layer, mixed))

        drafter = session.work.drafter(next_step, earlier, view=first, on_view=show_first)

        def work(progress: Progress, cancel: Event) -> tuple[Draft, View]:
            job = Job(progress, cancel)
            draft = drafter(job.part(0, 0.9))
            return draft, View.of(draft.canvas, job.part(0.9, 1))

        def done(outcome: tuple[Draft, View]) -> None:
            draft, view = outcome
            if session.is_outdated or not session.work.take(draft):
                # The user went on working meanwhile, and must lose none of it. The labels need not be redone.
                session.preview(layer, None)
                self.take(next_step, taken=taken, earlier=draft)
                return
            self.counter.cancel()
            self.picked = ()
            session.note_step()
            session.show(layer, view)
            if taken is not None:
                taken()
            self._show(session, layer)
            self._timer.start()

        def stopped() -> None:
            session.preview(layer, None)
            self.changed.emit()

        self.is_relabelling = True
        self._worker.start(work, done, step="Labelling", stopped=stopped, quick=True)

    def _merge_opened(self, shown: OpenedLabels, layer: Any, step: Step) -> None:
        if problem := shown.problem(layer):
            self._worker.failed.emit(problem)
            return
        work, changes, classes = shown.merging(layer, step.classes), shown.changes, shown.classes  # type: ignore[arg-type]

        def done(outcome: tuple[Any, pd.DataFrame]) -> None:
            if shown.classes is not classes:
                raise InputError("A class was renamed or recoloured meanwhile, so nothing else was changed. Try again.")
            if shown.changes != changes:  # No stroke that was painted meanwhile may be lost.
                self._merge_opened(shown, layer, step)
                return
            self.counter.cancel()
            self.picked = ()
            shown.take_merge(layer, step, *outcome)
            self._show(shown, layer)

        self.is_relabelling = True
        self._worker.start(lambda progress, cancel: work(Job(progress, cancel)), done, step="Merging", quick=True)

    def _on_busy_changed(self, busy: bool) -> None:
        self.is_relabelling &= busy

    def _show(self, shown: ClassLayer, layer: Any) -> None:
        shown.describe(layer)
        shown.pick_out(layer, self.picked)
        self._announce()

    def _on_brush_changed(self) -> None:
        if self.layer.selected_label not in self.picked:
            self.pick_out(())  # What is about to be painted would be hidden, or all that is shown.

    def _on_pixels_changed(self) -> None:
        if self.shown is not None and not self.shown.is_lazy:
            self._timer.start()

    def _recount(self) -> None:
        session, layer = self.shown, self.layer
        if session is None or session.misfit(layer):
            return
        if self.counter.busy:
            self._timer.start()  # Starting afresh would throw away a long pass at each step of a slider.
            return
        count, changes = session.exact_table(layer), session.changes

        def done(table: pd.DataFrame) -> None:
            is_new = session.is_estimate or not session.classes.described(table).equals(session.table)
            # Pixels have changed with no stroke: napari's own undo or redo did that.
            is_undone = is_new and not (session.is_estimate or session.has_uncounted)
            session.has_uncounted &= session.changes != changes
            session.changes += is_undone
            if is_new:
                session.table, session.is_estimate = table, False
                self._show(session, layer)

        self.counter.start(lambda progress, cancel: count(Job(progress, cancel)), done)
