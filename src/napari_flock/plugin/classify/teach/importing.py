"""Examples that were made elsewhere: in a Labels, Shapes or Points layer, or in a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels, Points

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.lazy import Derived, Window
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.history import Step
from napari_flock.pixels.editing.session import Session
from napari_flock.plugin.layers.masks import labels_seen_from
from napari_flock.plugin.layers.outlines import Outlines, drawn
from napari_flock.plugin.layers.saving import LabelsOnScreen
from napari_flock.plugin.layers.sources import Source

if TYPE_CHECKING:
    import pandas as pd

Reader = Callable[[Source, Mapping[int, str]], "Imported"]
"""Given the image and the names that classes have already, it returns the examples. It belongs in a worker."""


@dataclass(frozen=True, eq=False)
class Imported:
    """Examples of an image's shape, with the names and colours of their classes."""

    labels: Any
    names: Mapping[int, str]
    colors: Mapping[int, str]
    notes: tuple[str, ...] = ()


def from_file(path: Path) -> Reader:
    """Return the reader of a label file, or of polygons and points that have a class."""

    def read(source: Source, known: Mapping[int, str]) -> Imported:
        from napari_flock.io.labels.label_reading import read_labels

        labels = read_labels(path, source.record, names=known)
        return Imported(labels.data, labels.names, labels.colors, labels.notes)

    return read


def from_layer(layer: Any, brush: int) -> Reader:
    """Return the reader of a layer as it is now. Shapes and points with no class get that of the ``brush``."""
    if isinstance(layer, Labels):
        shown = LabelsOnScreen.of(*layer.as_layer_data_tuple()[:2])
        is_named = "name" in layer.features
        return lambda source, _: Imported(
            labels_seen_from(source, shown.layer), shown.names if is_named else {}, shown.colors if is_named else {}
        )
    if not len(layer.data):
        raise InputError(f"“{layer.name}” is empty. Draw on it first.")
    if isinstance(layer, Points):
        places = np.array([layer.data_to_world(point) for point in layer.data])
        return partial(_classed, layer.name, layer.features.copy(), brush, partial(_points, layer.name, places))
    outlines = Outlines.of(layer)
    return partial(_classed, layer.name, layer.features.iloc[list(outlines.rows)], brush, partial(_shapes, outlines))


def _classed(
    name: str,
    features: pd.DataFrame,
    brush: int,
    draw: Callable[[Source, np.ndarray], Any],
    source: Source,
    known: Mapping[int, str],
) -> Imported:
    """Draw shapes or points in the classes of their features, which are read as a file's fields are."""
    from napari_flock.io.labels.shapes import numbered_classes
    from napari_flock.io.masks.class_fields import class_field, tidied

    notes: list[str] = []
    fields = {str(column): tidied(np.asarray(features[column])) for column in features}
    if (chosen := class_field(Path(name), fields, None)) is None:
        notes.append(f"“{name}” has no feature of classes, so all of it is class {brush}, that of the brush.")
        return Imported(draw(source, np.full(len(features), brush)), {}, {}, tuple(notes))
    numbers, names = numbered_classes(Path(name), fields, chosen, known, notes)
    return Imported(draw(source, fields[chosen].map(numbers).fillna(0).to_numpy(int)), names, {}, tuple(notes))


def _shapes(outlines: Outlines, source: Source, codes: np.ndarray) -> Derived:
    parts = []
    for code in dict.fromkeys(codes[codes > 0].tolist()):
        own = tuple(polygon for polygon, each in zip(outlines.polygons, codes, strict=True) if each == code)
        parts.append((code, drawn(replace(outlines, polygons=own), source, exclude=False, through=False)))
    return Derived(source.record.shape, partial(_topmost, parts), np.uint32)


def _topmost(parts: list[tuple[int, Derived]], window: Window) -> np.ndarray:
    return (
        np.select([inside[window] for _, inside in parts[::-1]], [code for code, _ in parts[::-1]])
        if parts
        else np.zeros(1)
    )


def _points(name: str, places: np.ndarray, source: Source, codes: np.ndarray) -> Any:
    from napari_flock.pixels.lesson.examples import Examples

    shape, pixels = source.record.shape, source.placement.indices_of(places).round().astype(int)
    codes = codes * ((pixels >= 0) & (pixels < shape)).all(axis=1)
    if not codes.any():
        raise InputError(f"No point of “{name}” that has a class lies on the image.")
    examples = Examples(shape)
    for code in np.unique(codes[codes > 0]).tolist():
        examples = examples.with_stroke(tuple(pixels[codes == code].T), code)
    return examples


def step_with(read: Reader, source: Source, work: Session, only_painted: bool, notes: list[str]) -> Any:
    """Return the step that adds examples to those of ``work``.

    If they are the first and have several classes, those are the person's own, and take the place of the found ones.
    """
    from napari_flock.pixels.editing.teaching import TeachingStep
    from napari_flock.pixels.teach.teaching import Given

    model, earlier, canvas = work.model, work.examples, work.canvas

    class Importing(TeachingStep):
        def step(self, classes: ClassList, job: Job) -> Step:
            job.report(0.0, "Reading examples")
            named = {code: entry.name for code, entry in zip(model.codes, model.legend, strict=True) if entry.name}
            known = model.by_code()[0] if model.is_taught else named
            imported = read(source, known)
            new = Given.of(imported.labels, source.record).examples
            if not new.codes:
                raise InputError("Those examples have no class on any pixel of the image.")
            notes.extend(imported.notes)
            examples = new if earlier is None else earlier.under(new.runs)
            alone = (only_painted or not model.is_taught) and len(examples.codes) > 1
            return TeachingStep(canvas, Given(examples, imported.names, imported.colors), alone or None).step(
                classes, job
            )

    return Importing(canvas, None, None)
