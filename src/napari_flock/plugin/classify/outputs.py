"""What is made from a result: files, and layers of confidence and probability."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from qtpy.QtWidgets import QWidget

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.sources import refuse_replacing
from napari_flock.io.tables.spreadsheet import write_csv
from napari_flock.io.writing import suffix_for
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.layers.origins import ORIGIN_KEY
from napari_flock.plugin.layers.saving import LabelsOnScreen, files_shown
from napari_flock.plugin.qt.controls import button, column, row
from napari_flock.plugin.qt.dialogs import LABEL_FILES, MODEL_FILES, ask_target, ask_yes_no
from napari_flock.plugin.qt.worker import StatusRow, Worker
from napari_flock.workflows.outputs.class_tables import table_name, tables_beside, write_tables_beside

_LARGEST_LAZY_PLANE = 2048


class Outputs(QWidget):
    """The buttons that hand on the layer that ``editor`` holds."""

    def __init__(self, viewer: Any, editor: Editor, worker: Worker, status: StatusRow) -> None:
        super().__init__()
        self._viewer, self._editor, self._worker, self._status = viewer, editor, worker, status
        self._saved: dict[Path, str] = {}
        column(
            row(
                button(
                    "Save labels…",
                    "Save what is on screen, painting included, on the image's own grid with colours and names.",
                    self._ask_labels,
                ),
                button("Save table…", "Save the class table as CSV.", self._ask_table),
                button("Save model…", "Save the classes, to apply them to other images.", self._ask_model),
            ),
            row(
                button("Show confidence", "Add a layer of how sure each pixel's class is.", self.add_confidence),
                button("Show probabilities", "Add a layer with a probability for each class.", self.add_probabilities),
            ),
            inside=self,
        )

    def save_labels(self, path: Path, *, with_tables: bool = True) -> None:
        """Write the layer in the format that the suffix of ``path`` picks, and its tables beside it."""
        if (session := self._session(LayerSession.misfit)) is None:
            return
        labels = LabelsOnScreen.of(*self._editor.layer.as_layer_data_tuple()[:2])
        count, record = session.exact_table(self._editor.layer), session.source.record
        beside = [each for each, _ in tables_beside(path, record, session.table)] if with_tables else []

        def write(job: Job) -> None:
            table = count(job.part(0, 0.3)) if with_tables else None
            labels.write(path, **job.part(0.3, 1).keywords())
            if table is not None:
                write_tables_beside(path, record, table)

        self._save(session, {path: "labels", **dict(zip(beside, ("table", "lookup table"), strict=False))}, write)

    def save_table(self, path: Path) -> None:
        """Write the exact table of what is on screen."""
        if (session := self._session(LayerSession.misfit)) is not None:
            count = session.exact_table(self._editor.layer)
            self._save(session, {path: "table"}, lambda job: write_csv(count(job), path))

    def save_model(self, path: Path) -> None:
        """Write the model with its names, colours, merges and splits."""
        if (session := self._editor.session) is not None:
            model = session.classes.model
            self._save(session, {path: "model"}, lambda _: model.save(path))

    def add_confidence(self) -> None:
        """Add a layer of each pixel's probability of being in the class that the model gave it."""
        self._add_map("confidence", None)

    def add_probabilities(self) -> None:
        """Add a layer of each class's probability, with a slider for the class."""
        self._add_map("probabilities", "class")

    def _add_map(self, kind: str, stacked: str | None) -> None:
        if (session := self._session(LayerSession.problem)) is None:
            return
        result, source, layer = session.result, session.source, self._editor.layer
        centre = layer.corner_pixels.mean(axis=0) * layer.downsample_factors[layer.data_level]

        def work(progress: Progress, cancel: Event) -> tuple[Any, list[int] | None]:
            values = getattr(result, kind)(progress=progress, cancel=cancel)
            *others, height, width = source.record.shape
            if isinstance(values, np.ndarray) or max(height, width) <= _LARGEST_LAZY_PLANE:
                return values, None
            # napari would compute a whole plane of a lazy array at once, so only what is in view is taken.
            top, left = (
                int(np.clip(at - _LARGEST_LAZY_PLANE / 2, 0, max(size - _LARGEST_LAZY_PLANE, 0)))
                for at, size in zip(centre[-2:], (height, width), strict=True)
            )
            part = values[..., top : top + _LARGEST_LAZY_PLANE, left : left + _LARGEST_LAZY_PLANE]
            return part if others else np.asarray(part), [0] * len(others) + [top, left]

        def done(outcome: tuple[Any, list[int] | None]) -> None:
            values, start = outcome
            placement = source.placement if start is None else source.placement.shifted(start)
            self._viewer.add_image(
                placement.layer_data(values),
                name=f"{source.name} {kind} ({result.n_clusters} classes)",
                rgb=False,
                colormap="magma",
                contrast_limits=(0, 1),
                metadata={ORIGIN_KEY: source.result_origin()},
                **placement.layer_options(stacked=stacked),
            )
            notes = ["The viewer's class slider starts at 0, for class 1."] if stacked else []
            if start is not None:
                notes.append("The image is large, so the layer covers only the middle of the view.")
            self._status.show_message(" ".join(notes))

        self._worker.start(work, done, step=f"Computing {kind}")

    def _session(self, objection: Callable[[LayerSession, Any], str | None]) -> LayerSession | None:
        """Return the session, unless there is an objection to it, which is then shown."""
        session = self._editor.session
        if session is not None and (text := objection(session, self._editor.layer)):
            self._status.show_error(text)
            return None
        return session

    def _save(self, session: LayerSession, kinds: dict[Path, str], write: Callable[[Job], None]) -> None:
        """Write files, each of a kind, unless one would replace an input or an earlier output of another kind."""
        inputs, saved = [*session.source.files, *files_shown(self._viewer.layers)], dict(self._saved)

        def work(progress: Progress, cancel: Event) -> None:
            refuse_replacing(kinds, inputs)
            for path, kind in kinds.items():
                if path.exists() and (earlier := saved.get(path.resolve(), kind)) != kind:
                    raise InputError(f"{path} holds the {earlier} that you saved. Give the {kind} another name.")
            write(Job(progress, cancel))

        def done(_: None) -> None:
            self._saved |= {path.resolve(): kind for path, kind in kinds.items()}
            self._status.show_message(f"Saved {', '.join(path.name for path in kinds)}.")

        self._worker.start(work, done, step="Saving")

    def _ask_labels(self) -> None:
        if (session := self._editor.session) is None:
            return
        record = session.source.record
        name = f"{session.source.name}_{'dseg' if record.kind == 'mri' else 'classes'}"
        if path := ask_target(self, "Save labels", name, LABEL_FILES, suffix_for(record)):
            taken = [beside.name for beside, _ in tables_beside(path, record, session.table) if beside.exists()]
            question = f"The class table is saved beside the labels. Replace {' and '.join(taken)}?"
            self.save_labels(path, with_tables=not taken or ask_yes_no(self, "Save labels", question))

    def _ask_table(self) -> None:
        if (session := self._editor.session) is None:
            return
        name = f"{session.source.name}_{Path(table_name(session.source.record)).stem}"
        if path := ask_target(self, "Save table", name, "Tables (*.csv)", ".csv"):
            self.save_table(path)

    def _ask_model(self) -> None:
        if path := ask_target(self, "Save model", "model", MODEL_FILES, ".json"):
            self.save_model(path)
