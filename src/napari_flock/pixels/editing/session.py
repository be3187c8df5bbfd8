"""`Session`: one image's classes while a person corrects them, with undo and redo."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress, meanwhile
from napari_flock.pixels.editing.canvas import Canvas, PaintedPixels
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.history import History, Step
from napari_flock.pixels.editing.teaching import TeachingStep
from napari_flock.pixels.settings import LARGEST_CODE

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.analysis.class_map import ClassMap
    from napari_flock.pixels.classification import Classification, PixelModel
    from napari_flock.pixels.lesson.examples import Examples


@dataclass(frozen=True, eq=False)
class Draft:
    """A step that has been worked out and not yet taken, and the `Session.revision` that it began from."""

    step: Step
    canvas: Canvas
    revision: int


class Session:
    """A result of `classify` or `PixelModel.apply`, to be corrected as in the panel.

    Each edit is one step for `undo`. Painted pixels outlast every change of the classes: they follow their class
    through merges, splits and other counts. An edit that fails or is cancelled changes nothing, and the result that
    the session began with is never changed.

    Attributes
    ----------
    history : History
        Its ``past`` and ``future`` list the steps that can be undone and redone, each with its ``action``.
    revision : int
        Goes up with every change.
    """

    def __init__(self, result: Classification | Canvas) -> None:
        self.canvas = result if isinstance(result, Canvas) else Canvas(result)
        self.history = History(ClassList(self.canvas.result.model))
        self.revision = 0

    @property
    def labels(self) -> Any:
        """The labels, painting included. Pixels that are set in this array count as painted, though not as a step.

        An edit that changes any pixel's class makes a new array.
        """
        return self.canvas.labels

    @property
    def classes(self) -> ClassList:
        """The name and colour of each label, also of those that were only painted."""
        return self.history.classes

    @property
    def model(self) -> PixelModel:
        """The model with the edits so far. Examples are part of it, and painted pixels are not."""
        return self.classes.model

    @property
    def result(self) -> Classification:
        """The image under `model`, without painting."""
        result = self.canvas.result
        return result if result.model is self.model else result.with_model(self.model)

    @property
    def examples(self) -> Examples | None:
        """The image's examples, if it has any."""
        return self.result.examples

    @property
    def class_map(self) -> ClassMap:
        """`labels` with their names and grid, as `assess`, `change` and `find_objects` take them."""
        classes, painted = self.classes, (pixels.under(self.model) for pixels in self.canvas.painted())
        codes = sorted({*self.model.codes}.union(*(np.unique(labels).tolist() for labels in painted)) - {0})
        names, colors = ({code: part(code) for code in codes} for part in (classes.name, classes.color))
        return replace(self.canvas.result.class_map.with_labels(self.labels), names=names, colors=colors)

    def measure(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> pd.DataFrame:
        """Return the class table of `labels`."""
        return self.classes.described(self.canvas.table(Job(progress, cancel)))

    def rename(self, label: int, name: str) -> None:
        """Give a class another name."""
        self.go(Step(self.classes.renamed(_checked(label, 1), name), "rename", relabels=False))

    def recolor(self, label: int, color: str) -> None:
        """Give a class another colour, as ``#rrggbb``."""
        self.go(Step(self.classes.recolored(_checked(label, 1), color), "change of colour", relabels=False))

    def merge(self, labels: Iterable[int]) -> None:
        """Make one class of several; see `PixelModel.merged`."""
        self.edit("merge", lambda model: model.merged(labels))

    def split(self, label: int) -> None:
        """Divide a class in two; see `PixelModel.split`."""
        self.edit("split", lambda model: model.split(label, self.result))

    def set_count(self, count: int) -> None:
        """Take another number of classes; see `PixelModel.with_count`."""
        self.edit("change of count", lambda model: model.with_count(count))

    def edit(
        self,
        action: str,
        change: Callable[[PixelModel], PixelModel],
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        """Label the image with ``change(model)``, as a step that is called ``action``."""
        self.go(Step.of_change(action, change, self.classes), Job(progress, cancel))

    def teach(self, where: Any, label: int) -> None:
        """Make the pixels ``labels[where]`` an example of a class, which the whole map follows. 0 erases examples."""
        self.take(self.drafter(self.teaching([(where, label)]))(Job()))

    def set_examples(self, examples: Any, *, alone: bool | None = None) -> None:
        """Replace this image's examples; they are as for `classify`.

        With ``alone`` the classes are exactly the painted ones, and without they include those that were found.
        By default that stays as it is.
        """
        self.take(self.drafter(self.teaching(examples, alone=alone))(Job()))

    def teaching(self, examples: Any, *, alone: bool | None = None) -> TeachingStep:
        """Return the step of `set_examples` for `drafter`, or that of `teach` for a list of ``(where, label)``."""
        return TeachingStep(self.canvas, examples, alone)

    def warm_up(self, job: Job | None = None) -> None:
        """Do the slow part of the first stroke beforehand. It changes nothing, and so may run on another thread."""
        from napari_flock.pixels.warm_up import warm_up_teaching

        with meanwhile(warm_up_teaching):
            self.canvas.result.warm_up(job or Job())

    def where_next(self, n: int = 5) -> list[tuple[int, ...]]:
        """Return the pixels at which an example would teach most; see `Classification.where_next`."""
        return self.canvas.result.where_next(n)

    def paint(self, where: Any, label: int) -> None:
        """Give a label to just the pixels ``labels[where]``. 0 leaves them out; an unused one is a new class."""
        label = _checked(label, 0)
        if self.canvas.is_lazy:
            raise InputError("Lazy labels cannot be painted. Classify with lazy=False, or take a part of the image.")
        chosen = np.zeros(self.labels.shape, bool)
        try:
            chosen[where] = True
        except IndexError as error:
            raise InputError(f"These are no pixels of labels of shape {chosen.shape}: {error}.") from error
        indices = np.flatnonzero(chosen)
        painted = PaintedPixels(self.model, indices, np.full(len(indices), label, np.uint16))
        self.go(Step(self.classes, "painting", relabels=True, painted=painted))

    def undo(self) -> None:
        """Take back the last step, if there is one."""
        if self.history.past:
            self.go(self.history.past[-1])

    def redo(self) -> None:
        """Take the last undone step again, if there is one."""
        if self.history.future:
            self.go(self.history.future[-1])

    def go(self, step: Step, job: Job | None = None) -> None:
        """Work out a step and take it: a new one, or the last of the history's ``past`` or ``future``."""
        self.take(self.drafter(lambda _: step)(job or Job()))

    def drafter(
        self,
        next_step: Callable[[ClassList], Step] | TeachingStep,
        earlier: Draft | None = None,
        *,
        view: tuple[slice, ...] | None = None,
        on_view: Callable[[np.ndarray], None] | None = None,
    ) -> Callable[[Job], Draft]:
        """Return the slow half of an edit, which changes nothing and so may run on another thread.

        The labels of an ``earlier`` draft of the same edit are used again. ``on_view`` is given the new labels of
        the window ``view``, without painting, before the rest of the image is labelled.
        """
        classes, canvas, revision = self.classes, self.canvas, self.revision

        def draft(job: Job) -> Draft:
            if isinstance(next_step, TeachingStep):
                step, job = next_step.step(classes, job.part(0, 0.3)), job.part(0.3, 1)
            else:
                step = next_step(classes)
            if not step.relabels:
                return Draft(step, canvas, revision)
            start = (earlier.canvas if earlier else canvas).result
            if view is not None and on_view is not None:
                on_view(start.lazily_with(step.classes.model, job.part(0, 0)).labels[view].compute(scheduler="threads"))
            result = start.with_model(step.classes.model, progress=job.report, cancel=job.cancel)
            painted = canvas.painted()
            if step.painted in painted:
                painted = tuple(pixels for pixels in painted if pixels is not step.painted)
            elif step.painted is not None:
                painted = (*painted, step.painted)
            return Draft(step, Canvas(result, painted), revision)

        return draft

    def take(self, draft: Draft) -> bool:
        """Take a drafted step. Return False and do nothing if that would lose what has been done since it began."""
        if draft.revision != self.revision:
            return False
        self.history.take(draft.step)
        self.canvas = draft.canvas
        self.revision += 1
        return True

    def note_painting(self) -> None:
        """Say that `labels` has been painted on, so that no draft from before is taken."""
        self.revision += 1


def _checked(label: int, least: int) -> int:
    if label not in range(least, LARGEST_CODE + 1):
        raise InputError(f"The label is {label!r}; it must be a whole number from {least} to {LARGEST_CODE}.")
    return int(label)
