"""The edits that can be undone and redone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from napari_flock.pixels.editing.canvas import PaintedPixels
from napari_flock.pixels.editing.class_list import ClassList

if TYPE_CHECKING:
    from napari_flock.pixels.classification import PixelModel


@dataclass(frozen=True, eq=False)
class Step:
    """An entry of the history: the classes on its far side, and whether pixels change class on the way.

    ``painted`` pixels come when the step is taken, and go when it is taken back.
    """

    classes: ClassList
    action: str
    relabels: bool
    painted: PaintedPixels | None = None

    @classmethod
    def of_change(cls, action: str, change: Callable[[PixelModel], PixelModel], classes: ClassList) -> Step:
        """Return the step from ``classes`` to those of a changed model."""
        return cls(replace(classes, model=change(classes.model)), action, relabels=True)


@dataclass
class History:
    """The current classes, with the steps that can be undone and redone."""

    classes: ClassList
    past: list[Step] = field(default_factory=list)
    future: list[Step] = field(default_factory=list)

    def take(self, step: Step) -> None:
        """Go to the classes of ``step``: the last of `past`, the last of `future`, or a new edit."""
        back = replace(step, classes=self.classes)
        if self.past and step is self.past[-1]:
            self.past.pop()
            self.future.append(back)
        else:
            self.future = self.future[:-1] if self.future and step is self.future[-1] else []
            self.past.append(back)
        self.classes = step.classes
