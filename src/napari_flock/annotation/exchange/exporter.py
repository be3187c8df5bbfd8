"""The ways out of a project: tables, class folders and trained labels."""

import threading
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from napari_flock.annotation.exchange import exporting
from napari_flock.annotation.folder.patterns import SUBFOLDER
from napari_flock.annotation.project.location import MARKS_NAME
from napari_flock.annotation.project.project import PathLike
from napari_flock.annotation.sorter import Sorter
from napari_flock.annotation.suggester import Suggester
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.filenames import PICTURE_SUFFIXES
from napari_flock.io.tables.spreadsheet import write_csv


class Exporter:
    """Writes a project's labels, and never over an image or one of the project's own files."""

    def __init__(self, suggester: Suggester, sorter: Sorter) -> None:
        self.suggester, self.sorter, self.index = suggester, sorter, suggester.index
        self.project, self.labelling = suggester.project, suggester.labelling

    def table(self, *, labels: Sequence[str] | None = None, full: bool = False, wide: bool = False) -> pd.DataFrame:
        """Return what `export_csv` writes."""
        return (
            exporting.wide_table(self.labelling, labels)
            if wide
            else exporting.answers_table(self.labelling, labels, full=full)
        )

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
        return exporting.counts_table(self.labelling, labels, by)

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
        return exporting.copy_into_class_folders(self.labelling, Path(target), labels, Job(progress, cancel))

    def export_training_set(
        self,
        target: PathLike,
        *,
        classes: Sequence[str] | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> int:
        """Copy the originals into one subfolder for each class, predictions included. Returns the number of files.

        The default is `Annotator.classes`, or else all labels. An image with two of them is refused.
        """
        names, job = classes or self.sorter.classing.classes or None, Job(progress, cancel)
        return exporting.copy_into_class_folders(self.labelling, Path(target), names, job, as_training_set=True)

    def save_classes(
        self,
        path: PathLike,
        *,
        classes: Sequence[str] | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        """Save the one model of all classes, for `apply_classes` in another folder."""
        self._check_target(Path(path))
        self.sorter.model(classes, Job(progress, cancel)).save(path)

    def save_label(
        self, label: str, path: PathLike, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> None:
        """Save a label's model, for `apply_label` in another folder."""
        self._check_target(Path(path))
        self.suggester.model(label, Job(progress, cancel)).save(path)

    def _write(self, table: pd.DataFrame, path: PathLike) -> int:
        self._check_target(Path(path))
        write_csv(table, path)
        return len(table)

    def _check_target(self, path: Path) -> None:
        target = path.resolve()
        own = target.parent == self.project.location and target.name.startswith(MARKS_NAME)
        if (
            own
            or target.suffix.lower() in PICTURE_SUFFIXES
            or target == Path(self.index.features).resolve()
            or target.is_dir()
        ):
            raise InputError(f"{path} is a folder, an image or one of the project's own files. Choose another name.")
