"""`Annotator`: a folder of images, its labels and their model."""

import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from napari_flock.annotation.exchange import exporting
from napari_flock.annotation.exchange.importing import ImportReport, answers_from_subfolders, import_answers
from napari_flock.annotation.exchange.label_tables import Columns, read_answers
from napari_flock.annotation.exchange.saved_label import SavedLabel
from napari_flock.annotation.folder.patterns import SUBFOLDER
from napari_flock.annotation.index.depths import check_scales
from napari_flock.annotation.index.sources import PictureVectors, TableVectors
from napari_flock.annotation.project.labelling import label_name
from napari_flock.annotation.project.location import MARKS_NAME, PROJECT_NAME
from napari_flock.annotation.project.other_projects import OtherProject, projects_around, read_project
from napari_flock.annotation.project.project import PathLike
from napari_flock.annotation.project.statuses import Status
from napari_flock.annotation.suggester import Suggesting
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features.extractor import KINDS
from napari_flock.io.pictures import SUFFIXES
from napari_flock.io.spreadsheet import write_csv


class Annotator(Suggesting):
    """Labels for a folder of images, found page by page.

    Paths are strings relative to the folder, with forward slashes. Every change is one action: it is on disk when
    its method returns, and `undo` takes it back. Several threads, windows and computers may work on one project.

    Parameters
    ----------
    folder : path
        The images, in any subfolders.
    project : path, optional
        A folder for the marks and caches. By default it is ``.napari-flock`` inside ``folder``, or a place among
        the user's data if that cannot be written.
    features : {"deep", "classic", "words"} or path, optional
        How images are compared, or a CSV, Parquet or NPZ table with a row for each. By default what the project
        was last indexed with, and "deep" for a new one.
    weights : path, optional
        A folder that holds DINOv2's ``model.safetensors``, in place of downloading it.
    join_channels : bool or str, optional
        Count files that differ only in their channel (``_ch1``, ``_ch2``) as one image, which goes by the path of
        the first. A pattern such as ``*_{channel}.tif`` says where a name has it. The project remembers it.
    scoring : {"kernel", "published"}, default "kernel"
        See `HierarchicalClassifier`.
    """

    def __init__(
        self,
        folder: PathLike,
        project: PathLike | None = None,
        features: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        join_channels: bool | str | None = None,
        scoring: str = "kernel",
    ) -> None:
        super().__init__(
            folder, project=project, features=features, weights=weights, join_channels=join_channels, scoring=scoring
        )

    def browse(
        self,
        label: str | None = None,
        *,
        status: Status | Sequence[Status] | None = None,
        subfolder: str = "",
        text: str = "",
    ) -> np.ndarray:
        """Return the places in `paths` of the images with a status on a label, in a subfolder, and with ``text``.

        The text may stand anywhere in the path, in any letter case.
        """
        catalogue, text = self.catalogue, text.strip().replace("\\", "/")
        chosen = np.ones(len(catalogue), bool)
        if subfolder:
            chosen &= np.asarray(pc.starts_with(catalogue.path_array, f"{subfolder.rstrip('/')}/"))
        if text:
            paths = pc.utf8_normalize(catalogue.path_array, "NFD") if not text.isascii() else catalogue.path_array
            chosen &= np.asarray(pc.match_substring(paths, unicodedata.normalize("NFD", text), ignore_case=True))
        if label is not None and status is not None:
            chosen = chosen & np.isin(self.statuses(label), status)
        return np.flatnonzero(chosen)

    def table(self, *, labels: Sequence[str] | None = None, full: bool = False, wide: bool = False) -> pd.DataFrame:
        """Return what `export_csv` writes."""
        return exporting.wide_table(self, labels) if wide else exporting.answers_table(self, labels, full=full)

    def export_csv(
        self, path: PathLike, *, labels: Sequence[str] | None = None, full: bool = False, wide: bool = False
    ) -> int:
        """Write each image that has a label: path, label, source, score, time and flag. Returns the number of rows.

        Parameters
        ----------
        path : path
        labels : sequence of str, optional
            By default all.
        full : bool, default False
            List the noes too, with a column ``answer``. `import_csv` reads this back exactly.
        wide : bool, default False
            Write a row for every image and a column for each label instead.
        """
        return self._write(self.table(labels=labels, full=full, wide=wide), path)

    def counts(self, *, by: str = SUBFOLDER, labels: Sequence[str] | None = None) -> pd.DataFrame:
        """Count marked, predicted and undecided images by "subfolder" or a pattern such as ``{plate}/{well}_*``.

        ``rate`` is the share that is yes, marked or predicted. It is given only where none is undecided.
        """
        return exporting.counts_table(self, labels, by)

    def export_counts(self, path: PathLike, *, by: str = SUBFOLDER, labels: Sequence[str] | None = None) -> int:
        """Write `counts` as CSV. Returns the number of rows."""
        return self._write(self.counts(by=by, labels=labels), path)

    def export_folders(
        self,
        target: PathLike,
        *,
        labels: Sequence[str] | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> int:
        """Copy the originals into a new folder with a subfolder for each label. Returns the number of files.

        Predicted images go into "LABEL (predicted)".
        """
        return exporting.copy_into_class_folders(self, Path(target), labels, Job(progress, cancel))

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
        rows, used, unused = read_answers(Path(path), Columns(path_column, labels, separator, given_by), self.labels)
        report = import_answers(self, rows, f"Import {Path(path).name}", Job(progress, cancel), root=root)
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
        if not (project / MARKS_NAME).exists() or project == self.project:
            raise InputError(f"{source} is not another project: choose a folder with a {MARKS_NAME} of its own.")
        around = (
            other for other in projects_around(self.folder, self.catalogue.subfolders) if other.project == project
        )
        other = next(around, OtherProject(self.folder, project))
        rows, exclusive, revision = read_project(other, self.catalogue, job.part(0, 0.1))
        report = import_answers(self, rows, f"Import the marks of {other.folder.name}", job, exclusive=exclusive)
        self.save_setting(other.setting, str(revision))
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
        other = None if source is None or Path(source).resolve() == self.folder else Path(source).resolve()
        rows = answers_from_subfolders(self, other, pattern)
        return import_answers(self, rows, "Import class subfolders", Job(progress, cancel))

    def save_label(
        self, label: str, path: PathLike, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> None:
        """Save a label's model, for `apply_label` in another folder."""
        self._check_target(Path(path))
        with self._trained(label, wait=True, job=Job(progress, cancel)) as found:
            trained = found.ranker.trained()
        assert self._index is not None
        source = self._index.source
        if isinstance(source, TableVectors):
            SavedLabel(label_name(label), trained, None, source.columns).save(path)
            return
        # It takes along the ranges of just the bit depths that it has learned.
        scale, learned = source.extractor.scale, source.depths.learned(found.statuses)
        if not (ranges := {depth: limits for depth, limits in scale.ranges.items() if depth in learned}):
            raise InputError(f"The yeses and noes of “{label}” differ in bit depth. Mark both at one depth first.")
        extractor = replace(source.extractor, scale=replace(scale, ranges=ranges))
        SavedLabel(label_name(label), trained, extractor, []).save(path)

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
        Images of another bit depth are refused.
        """
        self._check_threshold(threshold)
        saved, job = SavedLabel.load(path, weights=self.weights), Job(progress, cancel, scheduler)
        name = label_name(label or saved.name)
        source: PictureVectors | TableVectors
        if saved.extractor is None and self.features in KINDS:
            raise InputError(f"“{saved.name}” was trained on a table of features. Open this folder with its own table.")
        with self._indexing_turn(job):
            if saved.extractor is None:
                source = self._table(saved.columns)
            else:
                self.thumbnails.check_cache(job.part(0, 0))
                own = (here := self.thumbnails.scale(job.part(0, 0))).n_channels
                if own != (theirs := saved.extractor.scale.n_channels) and {own, theirs} != {1, 3}:
                    raise InputError(f"“{saved.name}” was trained on {theirs} channels, and these images have {own}.")
                check_scales(saved.extractor.scale, here, saved.name)
                source = PictureVectors(self.catalogue, saved.extractor)
                source.repair()
                source.complete(job.part(0, 0.9), first=np.empty(0, int), saved=lambda: None)
                unmarked = np.flatnonzero((source.slots >= 0) & (self.statuses(name) < Status.NO))
                advice = f"Mark them for “{name}” yourself, or move them to a folder of their own."
                source.depths.check(unmarked, saved.extractor.scale.ranges, saved.name, advice)
        files = self.catalogue.shuffled[source.slots[self.catalogue.shuffled] >= 0]
        scores = saved.trained.scores(source.vectors(files), progress=job.part(0.9, 1).report, cancel=cancel)
        return name, self._predict(name, files, scores > threshold, scores, f"Apply {Path(path).name}")

    def _write(self, table: pd.DataFrame, path: PathLike) -> int:
        self._check_target(Path(path))
        write_csv(table, path)
        return len(table)

    def _check_target(self, path: Path) -> None:
        target = path.resolve()
        own = target.parent == self.project and target.name.startswith(self._store.path.name)
        if own or target.suffix.lower() in SUFFIXES or target == Path(self.features).resolve() or target.is_dir():
            raise InputError(f"{path} is a folder, an image or one of the project's own files. Choose another name.")
