"""Examples that were made elsewhere: in a Labels, Shapes or Points layer, or in a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.labels.renumbering import given_names, renumbered
from napari_flock.pixels.classes.legend import default_name
from napari_flock.pixels.editing.class_list import ClassList
from napari_flock.pixels.editing.history import Step
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.layers.masks import labels_seen_from
from napari_flock.plugin.layers.outlines import Outlines, classes_drawn
from napari_flock.plugin.layers.saving import LabelsOnScreen
from napari_flock.plugin.layers.sources import Source

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.io.labels.label_reading import LabelImage

Reader = Callable[[Source, Mapping[int, str]], "LabelImage"]
"""Given the image and the names that classes have already, it returns labels on its grid. It belongs in a worker."""


def from_file(path: Path, field: str | None) -> Reader:
    """Return the reader of a label file, or of polygons and points that have a class."""

    def read(source: Source, known: Mapping[int, str]) -> LabelImage:
        from napari_flock.io.labels.label_reading import read_labels

        return read_labels(path, source.record, field=field, names=known)

    return read


def from_layer(layer: Any, brush: int = 1) -> Reader:
    """Return the reader of a layer as it is now. Shapes and points with no class get that of the ``brush``."""
    if not isinstance(layer, Labels):
        return partial(_classed, Outlines.of(layer), layer.features.copy(), brush)
    shown = LabelsOnScreen.of(*layer.as_layer_data_tuple()[:2])
    legend = (shown.names, shown.colors) if "name" in layer.features else ({}, {})
    return lambda source, _: _on(source, labels_seen_from(source, shown.layer), *legend)


def _on(source: Source, labels: Any, names: dict[int, str], colors: dict[int, str]) -> LabelImage:
    from napari_flock.io.labels.label_reading import LabelImage, whole_numbers

    record = ImageRecord(labels, source.record.pixel_axes, geometry=source.record.geometry)
    return LabelImage(whole_numbers(record), names, colors)


def _classed(
    outlines: Outlines, features: pd.DataFrame, brush: int, source: Source, known: Mapping[int, str]
) -> LabelImage:
    """Draw shapes or points in the classes of their features, which are read as a file's fields are."""
    from napari_flock.io.labels.lookup_tables import ClassKey
    from napari_flock.io.labels.shapes import numbered_classes
    from napari_flock.io.masks.class_fields import class_field, tidied

    fields = {str(column): tidied(np.asarray(features[column])) for column in features}
    notes, key = list[str](), ClassKey()
    if (chosen := class_field(Path(outlines.name), fields, None)) is None:
        notes.append(f"“{outlines.name}” has no feature of classes, so all of it is class {brush}.")
        codes = np.full(len(outlines.corners), brush)
    else:
        numbers, key = numbered_classes(Path(outlines.name), fields, chosen, known, notes)
        codes = fields[chosen].map(numbers).fillna(0).to_numpy(int)
    labels = _on(source, classes_drawn(outlines, codes, source), key.names, {})
    return replace(labels, notes=tuple(notes), found_by=key.found_by, is_drawn=True)


def step_with(read: Reader, session: LayerSession, brush: int, waiting: set[int], notes: list[str]) -> Any:
    """Return the step that adds examples to those of a session, in which strokes of some labels may be ``waiting``.

    If they are the first and have several classes, those are the person's own, and take the place of the found ones.
    Else named classes join their namesakes or are new. So is a lone one with no name, if the ``brush`` has a new class.
    """
    from napari_flock.pixels.editing.teaching import TeachingStep
    from napari_flock.pixels.teach.teaching import Given

    source, work, only_painted = session.source, session.work, session.only_painted
    model, earlier, canvas = work.model, work.examples, work.canvas
    every = {code: default_name(code) for code in waiting} | model.by_code()[0]
    found = () if session.is_blank else model.codes if model.lesson is None else model.lesson.kept

    class Importing(TeachingStep):
        def step(self, classes: ClassList, job: Job) -> Step:
            job.report(0.0, "Reading examples")
            labels = read(source, every if model.is_taught else {code: every[code] for code in given_names(every)})
            if not (codes := (new := Given.of(labels, source.record).examples).codes):
                raise InputError("Those examples have no class on any pixel of the image.")
            names = {code: name for code in codes if (name := labels.names.get(code)) and name != default_name(code)}
            labels = replace(labels, record=replace(labels.record, data=new), names=names)
            if model.is_taught or waiting or len(codes) == 1:
                labels = renumbered(labels, every, {*found, *waiting})
            new = Given.of(labels, source.record).examples
            if len(codes) == 1 and not names:  # Such as a mask, whose 1 or 255 means nothing.
                code = codes[0] if brush in model.codes else brush
                new, labels = new.recoded(np.full(codes[0] + 1, code, np.uint16)), replace(labels, colors={})
                notes.append(f"They teach “{classes.name(code)}”.")
                notes.extend(["For a class of their own, undo and press New class first."] * (code in model.codes))
            notes[:0] = labels.notes
            examples = new if earlier is None else earlier.under(new.runs)
            alone = (only_painted or not model.is_taught) and len(examples.codes) > 1
            return TeachingStep(canvas, Given(examples, labels.names, labels.colors), alone or None).step(classes, job)

    return Importing(canvas, None, None)
