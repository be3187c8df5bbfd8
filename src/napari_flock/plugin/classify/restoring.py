"""Putting a saved piece of work back into the viewer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.sources import opened_for
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.opened import OpenedLabels
from napari_flock.plugin.classify.running import laziness
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.layers.display import LayerData, image_layers, own_source
from napari_flock.plugin.layers.sources import LayerState, read_layers
from napari_flock.workflows.work import backups
from napari_flock.workflows.work.stored_labels import StoredLabels

if TYPE_CHECKING:
    from napari_flock.workflows.work.work_file import Work


@dataclass(frozen=True, eq=False)
class Restored:
    """A work file, read and made ready on a worker.

    Attributes
    ----------
    layers : list
        Those of the image, then of its mask if it has one, then of labels that have no model.
    view : View or None
        Of the model's labels.
    """

    path: Path
    work: Work
    layers: list[LayerData]
    view: View | None

    @classmethod
    def of(cls, path: Path, job: Job) -> Restored:
        """Read the file."""
        from napari_flock.workflows.work.work_file import open_work

        part = job.part(0, 0.7)
        work = open_work(path, lazy=laziness, progress=part.report, cancel=part.cancel)
        record, session, layers = work.record, work.session, []
        source, is_stored = own_source(record, work.name), isinstance(session, StoredLabels)
        if not is_stored or session.has_image:
            layers = image_layers(replace(record, valid=None), work.name, job.part(0.7, 0.85))
        if record.valid is not None:
            mask = np.array(record.valid, np.uint8)
            layers.append(source.labels_layer(mask, name=f"{work.name} mask", visible=False))
        if not is_stored:
            return cls(path, work, layers, View.of(session.canvas, job.part(0.85, 1)))
        opened = OpenedLabels(source, session, session.table(job.part(0.85, 1)))
        return cls(path, work, [*layers, opened.layer_data(job.part(1, 1))], None)

    def session(self, added: Sequence[Any]) -> ClassLayer:
        """Return what stands behind the classes, given the layers as they were ``added``."""
        shown: ClassLayer | None = ClassLayer.of(added[-1])
        if self.view is not None:
            shown = session_on(added, self.view, self.work)
            shown.only_painted |= self.work.only_painted
        assert shown is not None
        shown.has_strokes = True
        if backups.is_copy(self.path):
            shown.key, shown.changes = self.path.stem, 1
        else:
            shown.saved = self.path, 0
        return shown


def session_on(layers: Sequence[Any], view: View, work: Work | None = None) -> LayerSession:
    """Return the session of a ``view`` whose image has just been added, among ``layers``."""
    states = {layer.unique_id: LayerState.of(layer) for layer in layers}
    states = {key: state for key, state in states.items() if state.origin and not state.origin.is_result}
    source, record = read_layers(list(states.values())), view.canvas.result.record
    source = replace(
        source, record=record, files=(*source.files, *opened_for(record)), notes=work.notes if work else ()
    )
    return LayerSession(source, list(states), view, is_applied=True, work=work.session if work else None)
