"""The menu that takes labels out and in."""

import itertools
import operator
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from qtpy.QtWidgets import QMenu, QWidget

from napari_flock.annotation.exchange.label_cells import UnclearTable
from napari_flock.annotation.exchange.label_tables import Columns, guess_columns, read_label_table
from napari_flock.annotation.folder.patterns import guess_pattern
from napari_flock.plugin.annotate.menus.forms import CSV_FILES, PatternForm, Report
from napari_flock.plugin.annotate.menus.reading_forms import ColumnsForm
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.qt import dialogs

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.annotation.exchange.importing import ImportReport

_LABEL_SUFFIX = ".flocklabel"
_CLASSES_SUFFIX = ".flockclasses"
_CLASSES_FILES = f"Trained classes (*{_CLASSES_SUFFIX})"
_LABEL_FILES = f"Trained labels (*{_LABEL_SUFFIX})"


class _Question(NamedTuple):
    """Why a person is asked about a table, its first rows, and where the choices start."""

    text: str
    head: pd.DataFrame
    start: Columns


class Transfer:
    """Asks where to or from, and runs the `Annotator` method."""

    def __init__(self, session: FolderSession, parent: QWidget) -> None:
        self._session, self._parent = session, parent

    def fill_export_menu(self, menu: QMenu) -> None:
        """Add the ways out."""
        menu.addAction("Images that have a label (CSV)…", partial(self.export_table, "labels"))
        menu.addAction("Every yes and no (CSV)…", partial(self.export_table, "all answers", full=True))
        menu.addAction("One column per label (CSV)…", partial(self.export_table, "label columns", wide=True))
        menu.addAction("Counts and rates by well or subfolder (CSV)…", self.export_counts)
        menu.addAction("Copies in class folders…", self.export_copies)
        menu.addAction("A training set: one folder for each class…", partial(self.export_copies, as_training_set=True))
        menu.addAction("This label, trained, for other folders…", self.save_label)
        menu.addAction("All classes, trained, for other folders…", self.save_classes)

    def fill_import_menu(self, menu: QMenu) -> None:
        """Add the ways in."""
        menu.addAction("Import labels from a CSV file…", self.import_table)
        menu.addAction("Import chosen columns of a CSV file…", partial(self.import_table, choose=True))
        menu.addAction("Import labels from the subfolders' names…", self.import_subfolders)
        menu.addAction("Apply a trained label…", self.apply_label)
        menu.addAction("Apply trained classes…", self.apply_classes)

    def export_table(self, name: str, *, full: bool = False, wide: bool = False) -> None:
        """Write a table of labels."""
        if path := self._ask_csv(name):
            self._session.run(
                "Exporting", lambda a, **_: a.export_csv(path, full=full, wide=wide), partial(self._say_rows, path)
            )

    def export_counts(self) -> None:
        """Ask how images are grouped, and write each group's counts."""
        paths = self._annotator.catalogue.paths

        def write(annotator: "Annotator", path: Path, pattern: str) -> str:
            table = annotator.counts(by=pattern)
            annotator.export_counts(path, by=pattern)
            text = f"Wrote {len(table):,} rows to {path.name}."
            if open_rows := int((table["undecided"] > 0).sum()):
                text += (
                    f" {open_rows:,} have undecided images, and so no rate: use Label the rest, for classes under Sort."
                )
            return text

        def chosen(pattern: str) -> None:
            if path := self._ask_csv("counts"):
                self._session.run("Counting", lambda a, **_: write(a, path, pattern), self._session.said.emit)

        text = "Count each label's images by “subfolder”, or by a pattern such as {plate}/{well}_*."
        pattern = guess_pattern(paths[len(paths) // 2])
        PatternForm(self._parent, "Counts and rates", text, paths, pattern, "Export…", chosen).open()

    def export_copies(self, *, as_training_set: bool = False) -> None:
        """Copy the originals into a folder for each label."""
        label = self._session.label

        def work(annotator: "Annotator", **job: Any) -> str:
            if not as_training_set:
                return f"Copied {annotator.export_folders(target, **job):,} files to {target}"
            classes = annotator.classes_with(label) or annotator.classes or annotator.labels
            count = annotator.export_training_set(target, classes=classes, **job)
            return f"Copied {count:,} files to {target}\n{annotator.class_of_each(classes).note}".strip()

        if place := dialogs.ask_folder(self._parent, "Choose where the class folders go"):
            target = new_folder(place, f"{self._annotator.folder.name} classes")
            self._session.run("Copying", work, self._session.said.emit)

    def save_label(self) -> None:
        """Save the current label's model."""
        label = self._session.label
        if path := dialogs.ask_target(self._parent, "Save the trained label", label, _LABEL_FILES, _LABEL_SUFFIX):
            self._session.run(
                "Saving the label",
                lambda annotator, **job: annotator.save_label(label, path, **job),
                lambda _: self._session.said.emit(f"Saved {path.name}. In another folder, use Apply a trained label."),
            )

    def apply_label(self) -> None:
        """Predict a saved label here."""

        def done(result: tuple[str, int]) -> None:
            self._session.label = result[0]
            self._session.report(f"{result[1]:,} images are predicted “{result[0]}”. Check them under Review.")

        if path := dialogs.ask_file(self._parent, "Apply a trained label", _LABEL_FILES):
            self._session.run("Applying the label", lambda annotator, **job: annotator.apply_label(path, **job), done)

    def save_classes(self) -> None:
        """Save the one model of the classes."""
        label, name = self._session.label, f"{self._annotator.folder.name} classes"
        if path := dialogs.ask_target(self._parent, "Save the trained classes", name, _CLASSES_FILES, _CLASSES_SUFFIX):
            self._session.run(
                "Saving the classes",
                lambda a, **job: a.save_classes(path, classes=a.classes_with(label) or None, **job),
                lambda _: self._session.said.emit(f"Saved {path.name}. In another folder, use Apply trained classes."),
            )

    def apply_classes(self) -> None:
        """Predict saved classes here."""

        def done(counts: dict[str, int]) -> None:
            self._session.label = next(iter(counts))
            self._session.report(f"{sum(counts.values()):,} images have a predicted class. Check them under Sort.")

        if path := dialogs.ask_file(self._parent, "Apply trained classes", _CLASSES_FILES):
            self._session.run("Applying the classes", lambda a, **job: a.apply_classes(path, **job), done)

    def import_table(self, *, choose: bool = False) -> None:
        """Take in a table's labels, asking how to read it if that is unclear, or with ``choose``."""
        if path := dialogs.ask_file(self._parent, "Import labels", CSV_FILES):
            self._import_table(path, choose)

    def import_projects(self, projects: list[Path]) -> None:
        """Take in the marks that other projects have on these images."""

        def work(annotator: "Annotator", **job: Any) -> "ImportReport":
            return reduce(operator.add, (annotator.import_project(project, **job) for project in projects))

        self._session.run("Importing", work, self._imported)

    def import_subfolders(self) -> None:
        """Ask which part of a path is the class, and mark each image with it."""

        def chosen(pattern: str) -> None:
            self._session.run("Importing", lambda a, **job: a.import_subfolders(pattern=pattern, **job), self._imported)

        text = "Each image is marked yes for the label that its path names."
        paths = self._annotator.catalogue.paths
        PatternForm(self._parent, "Import from subfolders", text, paths, "{label}/*", "Import", chosen).open()

    @property
    def _annotator(self) -> "Annotator":
        assert self._session.annotator is not None
        return self._session.annotator

    def _import_table(self, path: Path, choose: bool, chosen: Columns | None = None, root: str | None = None) -> None:
        key, labels, separator, given_by = chosen or Columns()

        def work(annotator: "Annotator", **job: Any) -> "ImportReport | _Question":
            text = f"Choose how to read {path.name}."
            try:
                if not choose:
                    return annotator.import_csv(
                        path,
                        path_column=key,
                        label_columns=labels,
                        separator=separator,
                        given_by=given_by,
                        root=root,
                        **job,
                    )
            except UnclearTable as error:
                text = str(error)
            table = read_label_table(path, key)
            return _Question(text, table.head(), chosen or guess_columns(table))

        def done(result: "ImportReport | _Question") -> None:
            if isinstance(result, _Question):
                ColumnsForm(self._parent, *result, partial(self._import_table, path, False)).open()
            else:
                self._imported(result)

        self._session.run("Importing", work, done)

    def _ask_csv(self, name: str) -> Path | None:
        return dialogs.ask_target(self._parent, "Export", f"{self._annotator.folder.name} {name}", CSV_FILES, ".csv")

    def _say_rows(self, path: Path, count: int) -> None:
        waiting = " Ticks and moves that you have not submitted are not in it." * self._session.has_unsubmitted
        self._session.said.emit(f"Wrote {count:,} rows to {path.name}.{waiting}")

    def _imported(self, report: "ImportReport") -> None:
        self._session.report(str(report))
        self._session.imported.emit()
        if len(report.skipped):
            Report(self._parent, "Rows left out", f"{report} These rows changed nothing:", report.skipped).open()


def new_folder(place: Path, name: str) -> Path:
    """Return ``place`` if it is empty, and otherwise an unused name inside it."""
    from napari_flock.annotation.exchange.exporting import folder_names

    if not any(place.iterdir()):
        return place
    name = folder_names([name])[name]
    numbered = (place / (name if number == 1 else f"{name} {number}") for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())
