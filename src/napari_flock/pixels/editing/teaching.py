"""The step in which a person adds, erases or replaces examples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from napari_flock.execution import Job
from napari_flock.pixels.editing.canvas import Canvas
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.history import Step


@dataclass(frozen=True, eq=False)
class TeachingStep:
    """``examples`` that replace those of a canvas's image, or a list of strokes ``(where, label)`` to add to them."""

    canvas: Canvas
    examples: Any
    alone: bool | None

    def step(self, classes: ClassList, job: Job) -> Step:
        """Return the step from ``classes`` to those that are learned."""
        from napari_flock.pixels.lesson.examples import Examples
        from napari_flock.pixels.teach.teaching import Given

        result, examples, action = self.canvas.result.with_model(classes.model), self.examples, "change of examples"
        if isinstance(examples, list) and all(isinstance(stroke, tuple) for stroke in examples):
            action = "example" if any(label for _, label in examples) else "erasing of examples"
            examples = Examples(result.record.shape) if result.examples is None else result.examples
            for where, label in self.examples:
                examples = examples.with_stroke(where, label)
        given = Given.of(examples, result.record)
        names, colors = classes.legend_for(given.examples.codes)
        given = replace(given, names={**names, **given.names}, colors={**colors, **given.colors})
        return Step(classes.with_model(result.model_with(given, self.alone, job)), action, relabels=True)
