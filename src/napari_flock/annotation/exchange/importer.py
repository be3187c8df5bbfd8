"""The ways into a project: tables, class folders, other projects and trained labels."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.annotation.exchange.importing import ImportReport, answers_from_subfolders, import_answers
from napari_flock.annotation.exchange.label_tables import Columns, read_answers
from napari_flock.annotation.exchange.project_answers import read_project
from napari_flock.annotation.index.index import Index
from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.annotation.index.saved_label import SavedLabel
from napari_flock.annotation.project.labelling import Labelling, label_name
from napari_flock.annotation.project.location import MARKS_NAME, PROJECT_NAME
from napari_flock.annotation.project.other_projects import OtherProject, projects_around
from napari_flock.annotation.project.project import PathLike
from napari_flock.annotation.project.statuses import Status
from napari_flock.annotation.suggester import check_threshold
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress


class Importer:
    """Adds labels from elsewhere. Each import is one action, and overwrites no mark."""

    def __init__(self, labelling: Labelling, index: Index) -> None:
        self.project, self.labelling, self.index = labelling.project, labelling, index

    def import_csv(
        self,
        path: PathLike,
        *,
        path_column: str | None = None,
        label_columns: str | Sequence[str] | None = None,
        separator: str | None = None,
        given_by: str | None = None,
        root: str | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> ImportReport:
        """Add the labels in a table. Rows that match no image or contradict a mark are reported, and change nothing.

        The options are for a table that can be read in several ways, which is refused without them.

        Parameters
        ----------
        path : path
        path_column : str, optional
            The column that names each image.
        label_columns : str or sequence of str, optional
            Columns that hold labels' names, or that are named for a label and hold yes and no.
        separator : str, optional
            What stands between several labels in one cell. With "", each cell is one label.
        given_by : {"person", "model"}, optional
            Whether the rows become marks or predictions, if no column says so.
        root : str, optional
            What the table's paths call this folder, if it has another name there.
        progress, cancel : optional
        """
        labels = [label_columns] if isinstance(label_columns, str) else list(label_columns or ())
        rows, used, unused = read_answers(
            Path(path), Columns(path_column, labels, separator, given_by), self.labelling.labels
        )
        report = import_answers(self.labelling, rows, f"Import {Path(path).name}", Job(progress, cancel), root=root)
        return replace(report, columns=used, unused_columns=unused)

    def import_project(
        self, source: PathLike, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> ImportReport:
        """Add the marks and predictions that another project has on these images. It is left as it is.

        ``source`` is that project's folder, such as one of `other_projects`, or its marks file.
        """
        project, job = Path(source).expanduser().resolve(), Job(progress, cancel)
        project = project.parent if project.name == MARKS_NAME else project
        project = project if (project / MARKS_NAME).exists() else project / PROJECT_NAME
        if not (project / MARKS_NAME).exists() or project == self.project.location:
            raise InputError(f"{source} is not another project: choose a folder with a {MARKS_NAME} of its own.")
        around = (
            other
            for other in projects_around(self.project.folder, self.project.catalogue.subfolders)
            if other.project == project
        )
        other = next(around, OtherProject(self.project.folder, project))
        rows, exclusive, revision = read_project(other, self.project.catalogue, job.part(0, 0.1))
        report = import_answers(
            self.labelling, rows, f"Import the marks of {other.folder.name}", job, exclusive=exclusive
        )
        self.project.save_setting(other.setting, str(revision))
        return report

    def import_subfolders(
        self,
        source: PathLike | None = None,
        *,
        pattern: str | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> ImportReport:
        """Mark each image yes for the name of its top subfolder, or for the first field of ``pattern``.

        ``source`` is another folder of class subfolders, in which the same images have the same names.
        """
        other = None if source is None or Path(source).resolve() == self.project.folder else Path(source).resolve()
        rows = answers_from_subfolders(self.labelling, other, pattern)
        return import_answers(self.labelling, rows, "Import class subfolders", Job(progress, cancel))

    def apply_label(
        self,
        path: PathLike,
        *,
        label: str | None = None,
        threshold: float = 0.5,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        scheduler: Any = None,
    ) -> tuple[str, int]:
        """Predict a saved label for every unmarked image. Returns its name here, and how many are predicted yes.

        The images are described with the saved label's intensity scale, so brightness means what it did there.
        Images of another bit depth are refused. The project keeps the model, and marks made here add to what it knew.
        """
        from napari_flock.ranking.trained import TrainedLabel

        check_threshold(threshold)
        saved, job = SavedLabel.load(path, weights=self.index.weights), Job(progress, cancel, scheduler)
        if not isinstance(saved.trained, TrainedLabel):
            raise InputError(f"{path} holds {saved.name}, and not one label. Apply it as classes.")
        name = label_name(label or saved.name)
        source = self.index.described_as(saved.name, saved.extractor, saved.columns, job.part(0, 0.9))
        if isinstance(source, PictureVectors):
            unmarked = np.flatnonzero((source.slots >= 0) & (self.labelling.statuses(name) < Status.NO))
            advice = f"Mark them for “{name}” yourself, or move them to a folder of their own."
            source.depths.check(unmarked, source.extractor.scale.ranges, saved.name, advice)
        files = self.project.catalogue.shuffled[source.slots[self.project.catalogue.shuffled] >= 0]
        scores = saved.trained.scores(source.vectors(files), progress=job.part(0.9, 1).report, cancel=cancel)
        return name, self.labelling.store_predictions(
            name, files, scores > threshold, scores, f"Apply {Path(path).name}", model=saved.to_bytes()
        )
