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
from napari_flock.io import filenames
from napari_flock.io.sources import refuse_replacing
from napari_flock.io.tables.spreadsheet import write_csv
from napari_flock.io.writing import suffix_for
from napari_flock.plugin.classify.class_layer import ClassLayer
from napari_flock.plugin.classify.editor import Editor
from napari_flock.plugin.classify.opened import OpenedLabels
from napari_flock.plugin.layers.origins import ORIGIN_KEY
from napari_flock.plugin.layers.saving import LabelsOnScreen, files_shown
from napari_flock.plugin.qt.controls import button, column, row
from napari_flock.plugin.qt.dialogs import LABEL_FILES, MODEL_FILES, ask_target, ask_yes_no
from napari_flock.plugin.qt.worker import StatusRow, Worker
from napari_flock.workflows.outputs.class_tables import table_name, tables_beside, write_tables_beside
from napari_flock.workflows.outputs.receipts import Receipts

_LARGEST_LAZY_PLANE = 2048  # More than a canvas shows.


class Outputs(QWidget):
    """The buttons that hand on the layer that ``editor`` holds."""

    def __init__(
        self, viewer: Any, editor: Editor, worker: Worker, status: StatusRow, save_work_as: Callable[[], None]
    ) -> None:
        super().__init__()
        self._viewer, self._editor, self._worker, self._status = viewer, editor, worker, status
        self._saved: dict[Path, str] = {}
        self._of_model = [
            button("Save model…", "Save the classes, to apply them to other images.", self._ask_model),
            button("Show confidence", "Add a layer of how sure each pixel's class is.", self.add_confidence),
            button("Show probabilities", "Add a layer with a probability for each class.", self.add_probabilities),
        ]
        column(
            row(
                button(
                    "Save labels…",
                    "Save what is on screen, painting included, on the image's own grid with colours and names.",
                    self._ask_labels,
                ),
                button("Save table…", "Save the class table as CSV.", self._ask_table),
            ),
            row(self._of_model[0], button("Save work as…", "Save the whole work under another name.", save_work_as)),
            row(*self._of_model[1:]),
            inside=self,
        )
        editor.changed.connect(self._enable)

    def _enable(self) -> None:
        for each in self._of_model:
            each.setEnabled(self._editor.session is not None)

    def save_labels(self, path: Path, *, with_tables: bool = True) -> None:
        """Write the layer in the format that the suffix of ``path`` picks, and its tables beside it.

        If the file is one of a batch's, the batch's own tables are brought up to date instead.
        """
        if (shown := self._shown()) is None:
            return
        labels = LabelsOnScreen.of(*self._editor.layer.as_layer_data_tuple()[:2])
        count, record, changes = shown.exact_table(self._editor.layer), shown.source.record, shown.changes
        in_batch = _is_of_a_batch(path)
        beside = [each for each, _ in tables_beside(path, record, shown.table)] if with_tables and not in_batch else []

        def write(job: Job) -> str | None:
            table = count(job.part(0, 0.3)) if beside else None
            labels.write(path, **job.part(0.3, 0.7).keywords())
            if table is not None:
                write_tables_beside(path, record, table)
            return _update_batch(path, labels.names, job.part(0.7, 1)) if in_batch else None

        def saved() -> None:
            if isinstance(shown, OpenedLabels) and shown.saved[0] is None:  # They are all of its work.
                shown.saved = None, changes
                self._editor.changed.emit()

        kinds = {path: "labels", **dict(zip(beside, ("table", "lookup table"), strict=False))}
        self._save(shown, kinds, write, saved)

    def save_table(self, path: Path) -> None:
        """Write the exact table of what is on screen."""
        if (shown := self._shown()) is not None:
            count = shown.exact_table(self._editor.layer)
            self._save(shown, {path: "table"}, lambda job: write_csv(count(job), path))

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
        if (session := self._editor.session) is None:
            return
        if problem := session.problem(self._editor.layer):
            self._status.show_error(problem)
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

    def _shown(self) -> ClassLayer | None:
        """Return what stands behind the layer, unless the layer no longer fits it, which is then said."""
        shown = self._editor.shown
        if shown is not None and (text := shown.misfit(self._editor.layer)):
            self._status.show_error(text)
            return None
        return shown

    def _save(
        self,
        shown: ClassLayer,
        kinds: dict[Path, str],
        write: Callable[[Job], str | None],
        then: Callable[[], None] | None = None,
    ) -> None:
        """Write files, each of a kind, unless one would replace an input or an earlier output of another kind.

        Labels that were opened from a file may take its place.
        """
        is_own = isinstance(shown, OpenedLabels) and shown.stored.path is not None and "labels" in kinds.values()
        layers = [layer for layer in self._viewer.layers if not (is_own and layer == self._editor.layer)]
        inputs, saved = [*shown.source.files, *files_shown(layers)], dict(self._saved)

        def work(progress: Progress, cancel: Event) -> str | None:
            refuse_replacing(kinds, inputs)
            for path, kind in kinds.items():
                if path.exists() and (earlier := saved.get(path.resolve(), kind)) != kind:
                    raise InputError(f"{path} holds the {earlier} that you saved. Give the {kind} another name.")
            return write(Job(progress, cancel))

        def done(more: str | None) -> None:
            self._saved |= {path.resolve(): kind for path, kind in kinds.items()}
            self._status.show_message(f"Saved {', '.join(path.name for path in kinds)}. {more or ''}".strip())
            if then is not None:
                then()

        self._worker.start(work, done, step="Saving")

    def _ask_labels(self) -> None:
        if (shown := self._editor.shown) is None:
            return
        record, folder = shown.source.record, None
        name, suffix = f"{shown.source.name}_{'dseg' if record.kind == 'mri' else 'classes'}", suffix_for(record)
        if isinstance(shown, OpenedLabels) and (own := shown.stored.path) is not None:
            folder, name, suffix = own.parent, filenames.stem(own), filenames.label_suffix(own)
            name += "" if _is_of_a_batch(own) else "_corrected"
        if path := ask_target(self, "Save labels", name, LABEL_FILES, suffix, folder):
            taken = [beside.name for beside, _ in tables_beside(path, record, shown.table) if beside.exists()]
            question = f"The class table is saved beside the labels. Replace {' and '.join(taken)}?"
            self.save_labels(path, with_tables=not taken or ask_yes_no(self, "Save labels", question))

    def _ask_table(self) -> None:
        if (shown := self._editor.shown) is None:
            return
        name = f"{shown.source.name}_{Path(table_name(shown.source.record)).stem}"
        if path := ask_target(self, "Save table", name, "Tables (*.csv)", ".csv"):
            self.save_table(path)

    def _ask_model(self) -> None:
        if path := ask_target(self, "Save model", "model", MODEL_FILES, ".json"):
            self.save_model(path)


def _is_of_a_batch(path: Path) -> bool:
    return Receipts(path.parent).knows(path.name)


def _update_batch(path: Path, names: dict[int, str], job: Job) -> str:
    from napari_flock.workflows.batch.correcting import update_batch

    try:
        report = update_batch(path, progress=job.report, cancel=job.cancel)
    except InputError as error:
        raise InputError(f"{path.name} is saved, but the batch's tables are not up to date. {error}") from error
    shared = report.model.by_code()[0] if report is not None and report.model is not None else {}
    is_renamed = any(names.get(code, name) != name for code, name in shared.items())
    return "The batch's tables are up to date." + " Its classes keep the names that its model gives them." * is_renamed
