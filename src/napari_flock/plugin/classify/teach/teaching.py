"""From strokes in the viewer to steps of the session."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_flock.execution import Job
from napari_flock.io.image.lazy import Window
from napari_flock.pixels.editing.history import Step
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.classify.strokes import Strokes
from napari_flock.plugin.layers.looking import middle_of, window_in_view
from napari_flock.plugin.qt.controls import later
from napari_flock.plugin.qt.worker import Worker

_LEAST_PIXELS_FOR_A_PREVIEW = 1 << 21  # Fewer are all labelled before a person has looked up.
_LAZY_SIDE = 4096  # Of the examples' layer on a very large image: two screens, and a texture that any card takes.
_GLANCE_MILLISECONDS = 150  # Longer than between the steps of a slider, each of which draws the layer.
_NO_PIXELS = np.empty((2, 0), int)


class Teaching(QObject):
    """Keeps the examples of the layer that ``editor`` holds in view, and teaches its model each new stroke.

    Attributes
    ----------
    changed : Signal()
        `waiting_labels` or the layer of examples is another now.
    stroked : Signal()
        The person has painted an example.
    is_fixing : bool
        Whether a stroke on the layer of classes changes only its own pixels.
    """

    changed = Signal()
    stroked = Signal()

    def __init__(self, viewer: Any, editor: Editor, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer, self._editor, self._worker = viewer, editor, worker
        self.is_fixing = self._is_due = self._is_learning = False
        self._waiting = _NO_PIXELS
        self._session: LayerSession | None = None
        self._classes_layer: Any = None
        self._model: Any = None
        self._n_misplaced = 0
        self._timer = later(self, self._on_due)  # napari tells of a stroke before it has written it.
        self._glance = later(self, self._on_glance, _GLANCE_MILLISECONDS)
        editor.changed.connect(self._follow)
        worker.busy_changed.connect(self._on_busy_changed)

    @property
    def busy(self) -> bool:
        """Whether a stroke is about to be learnt."""
        return self._is_due or self._glance.isActive()

    @property
    def waiting_labels(self) -> set[int]:
        """The labels of the strokes that have not been learnt; 0 for the eraser's."""
        return set(np.unique(self._waiting[1]).tolist())

    @property
    def layer(self) -> Any:
        """The layer of examples, if it is in the viewer."""
        strokes = self._session and self._session.strokes
        return strokes.layer_in(self._viewer) if strokes else None

    def shown_layer(self, label: int = 0) -> Any:
        """Return the layer of examples, which is added, or on a very large image brought into view, if need be.

        It can hold ``label``.
        """
        session = self._session
        assert session is not None
        here = middle_of(window_in_view(self._viewer, session.source, self._classes_layer))
        if session.strokes is None or not (session.strokes.covers(here) or self.waiting_labels or self._is_due):
            layer, session.strokes = self.layer, Strokes(session.source, _window_round(session, here))
            session.strokes.follow(session.result.examples)
            if layer is not None:
                session.strokes.take_over(layer)
                self._show(session, is_changed=True)
        if self.layer is None:
            self._listen(session.strokes.add_layer(self._viewer, session.palette()))
            self.changed.emit()
        if session.strokes.widen_for(label):
            self._show(session, is_changed=True)
        return self.layer

    def add_waiting(self, pixels: np.ndarray) -> None:
        """Paint examples, given as a row of flat indices and a row of labels, and learn from them."""
        self.shown_layer()
        if (session := self._session) is not None and session.strokes is not None:
            session.strokes.paint(pixels)
            self._show(session, is_changed=True)
            self.learn()

    def learn(self) -> None:
        """Learn from the strokes that are waiting, as soon as the panel is free."""
        self._is_due = True
        self._timer.start(0)

    def set_only_painted(self, only_painted: bool) -> None:
        """Drop the found classes once two classes have examples, or bring them back."""
        if (session := self._session) is not None:
            session.only_painted = only_painted
            if session.work.model.is_taught or self.waiting_labels:
                self._teach(is_forced=True)
            self.changed.emit()

    def undo(self) -> None:
        """Take back the strokes that have not been learnt, or else the last step."""
        session = self._session
        if self._worker.busy and not self._is_learning:
            return
        if session is None or session.strokes is None or not session.strokes.waiting().size:
            self._editor.undo()
            return
        self._worker.cancel()
        session.strokes.discard_waiting()
        self._show(session, is_changed=True)

    def _listen(self, layer: Any) -> None:
        for event in (layer.events.paint, layer.events.data):
            event.connect(self._on_stroke)
        layer.events.set_data.connect(self._on_drawn)  # The only sign of napari's own undo and redo.
        layer.bind_key("Control-Z", self._on_undo_key, overwrite=True)
        layer.bind_key("Control-Shift-Z", self._on_redo_key, overwrite=True)

    def _on_undo_key(self, layer: Any) -> None:
        self.undo()

    def _on_redo_key(self, layer: Any) -> None:
        self._editor.redo()

    def _follow(self) -> None:
        session = self._editor.session
        if session is not self._session:
            self._attach(session)
        if session is None:
            return
        examples, strokes = session.result.examples, session.strokes
        if session.work.model.is_taught and session.work.model is not self._model:  # As after an undo.
            session.only_painted = session.has_only_painted or (session.only_painted and len(self._taught()) < 2)
        self._model = session.work.model
        is_changed = examples is not (strokes and strokes.examples)
        if is_changed and strokes is not None:
            strokes.follow(examples)
        if is_changed and examples is not None and self.layer is None:
            self.shown_layer()
        self._show(session, is_changed=is_changed)

    def _attach(self, session: LayerSession | None) -> None:
        if self._classes_layer is not None:
            self._classes_layer.events.paint.disconnect(self._on_classes_painted)
        for key in ("Control-Z", "Control-Shift-Z") if self.layer is not None else ():
            self.layer.bind_key(key, None, overwrite=True)
        self._session, self._classes_layer = session, session and self._editor.layer
        self._n_misplaced, self._is_due, self._waiting = 0, False, _NO_PIXELS
        if session is None:
            return
        self._classes_layer.events.paint.connect(self._on_classes_painted)
        if self.layer is not None:
            self._listen(self.layer)
        if session.strokes is not None or session.shared.latest is not session.heard:
            self.learn()

    def _show(self, session: LayerSession, *, is_changed: bool) -> None:
        if session.strokes is not None and (layer := self.layer) is not None:
            with layer.events.data.blocker(self._on_stroke), layer.events.set_data.blocker(self._on_drawn):
                session.strokes.show(layer, session.palette(), is_changed=is_changed)
        if session.strokes is not None and (is_changed or self.waiting_labels):
            self._waiting = session.strokes.waiting()
        self.changed.emit()

    def _on_stroke(self, event: Any) -> None:
        if self._session and self._session.strokes and event.source.unique_id == self._session.strokes.layer_id:
            self._note_stroke()

    def _note_stroke(self) -> None:
        assert self._session is not None
        self._session.note_stroke()
        self.stroked.emit()
        self.learn()

    def _on_drawn(self) -> None:
        self._glance.start()

    def _on_glance(self) -> None:
        strokes = self._session and self._session.strokes
        if strokes and not self._is_due and not np.array_equal(strokes.waiting(), self._waiting):
            self._note_stroke()

    def _on_classes_painted(self) -> None:
        if not self.is_fixing:
            self._n_misplaced += 1
            self.learn()

    def _on_busy_changed(self, busy: bool) -> None:
        self._is_learning &= busy
        if self._is_due and not busy:
            self._timer.start(0)

    def _on_due(self) -> None:
        session = self._session
        if session is not None and self._n_misplaced and not session.misfit(self._classes_layer):
            self._move_to_examples(session)
        if self._worker.busy and not self._is_learning:
            return  # A stroke may overtake another, but must not cut short a save or a run.
        self._is_due = False
        self._timer.stop()
        if session is not None and (latest := session.shared.latest) is not session.heard:
            self._catch_up(session, latest)
        else:
            self._teach()

    def _move_to_examples(self, session: LayerSession) -> None:
        """Take the last strokes off the layer of classes, and paint them as examples. What was erased stays so."""
        layer, n_strokes, self._n_misplaced = self._classes_layer, self._n_misplaced, 0
        labels = session.shown(layer)
        painted = labels.copy()
        for _ in range(n_strokes):
            layer.undo()
        where = np.nonzero(painted != labels)
        pixels = np.stack([np.ravel_multi_index(where, labels.shape), painted[where]])
        if not pixels[1].any():
            for _ in range(n_strokes):
                layer.redo()
            return
        labels[tuple(along[pixels[1] == 0] for along in where)] = 0
        active = self._viewer.layers.selection.active
        self.add_waiting(pixels[:, pixels[1] > 0])
        self._viewer.layers.selection.active = active
        self.stroked.emit()

    def _catch_up(self, session: LayerSession, latest: Any) -> None:
        """Take the model that has learnt more on another image. Strokes that it lacks are then taught to it."""
        session.heard = latest

        def taken() -> None:
            if session.strokes is not None:
                session.strokes.follow(session.result.examples, keep=True)
                self._show(session, is_changed=True)
                self.learn()

        self._editor.take(partial(Step.of_change, "teaching on another image", lambda _: latest), taken=taken)

    def _teach(self, *, is_forced: bool = False) -> None:
        if (session := self._session) is None:
            return
        strokes, work = session.strokes, session.work
        pixels = self._waiting = strokes.waiting() if strokes else _NO_PIXELS
        self.changed.emit()
        if not (pixels.size or is_forced):
            return
        alone = session.only_painted and (
            session.has_only_painted or len(self._taught() | self.waiting_labels - {0}) > 1
        )
        if session.is_blank and not alone:
            return  # One class has nothing to be told from.
        shape = session.source.record.shape
        marks = [
            (np.unravel_index(pixels[0, pixels[1] == label], shape), label) for label in sorted(self.waiting_labels)
        ]

        def taken() -> None:
            if strokes is not None:
                strokes.note_learnt(pixels, session.result.examples)

        self._editor.take(work.teaching(marks, alone=alone), first=self._first(session), taken=taken)
        self._is_learning = self._worker.busy

    def _taught(self) -> set[int]:
        """Return the classes that have examples, on any image."""
        lesson = self._session and self._session.work.model.lesson
        return {code for each in lesson.sources for code in each.examples.codes} if lesson else set()

    def warm_up(self) -> None:
        """Describe the pixels while the person paints the first stroke."""
        session = self._session
        if session is not None and not (session.is_warm or self._worker.busy or session.problem(self._classes_layer)):
            session.is_warm, work = True, session.work
            self._worker.start(
                lambda progress, cancel: work.warm_up(Job(progress, cancel)), step="Getting ready to learn", quick=True
            )

    def _first(self, session: LayerSession) -> Window | None:
        """Return the pixels in view, if they would be labelled much sooner than all."""
        window, size = (
            window_in_view(self._viewer, session.source, self._classes_layer),
            math.prod(session.source.record.shape),
        )
        is_small_part = 2 * math.prod(part.stop - part.start for part in window) < size
        return window if is_small_part and size > _LEAST_PIXELS_FOR_A_PREVIEW and not session.is_lazy else None


def _window_round(session: LayerSession, pixel: tuple[int, ...]) -> Window:
    """Return the pixels that the layer of examples covers: all, or of a very large image a part of one plane."""
    window = []
    for axis, at, size in zip(session.source.record.pixel_axes, pixel, session.source.record.shape, strict=True):
        side = min(size, _LAZY_SIDE if axis in "YX" else 1) if session.is_lazy else size
        start = int(np.clip(at - side // 2, 0, size - side))
        window.append(slice(start, start + side))
    return tuple(window)
