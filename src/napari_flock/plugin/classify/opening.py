"""Opening files from the panel, and choosing among the images of one that holds several."""

from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QLabel, QMenu, QVBoxLayout, QWidget

from napari_flock.execution import Job, Progress
from napari_flock.io import filenames
from napari_flock.io.bands import band_names
from napari_flock.io.formats.opening import series_of
from napari_flock.io.reading import read_image
from napari_flock.plugin.classify.opened import if_labels, label_layers
from napari_flock.plugin.classify.restoring import Restored
from napari_flock.plugin.layers.display import LayerData, image_layers
from napari_flock.plugin.layers.label_files import images_among
from napari_flock.plugin.qt.controls import button, let_shrink, row
from napari_flock.plugin.qt.dialogs import IMAGE_FILES, WORK_FILES, ask_file, ask_files, ask_folder, ask_labels
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_tooltip
from napari_flock.workflows.work.naming import is_work_file


class Opener(QWidget):
    """Opens images in the background. It shows only after a file or study with several series, to offer them.

    Attributes
    ----------
    opened : Signal(list)
        The layers of an image or of labels are ready to be added.
    button : QPushButton
        Asks what to open. The owner lays it out.
    restored : Signal(Restored)
        So is a piece of work.
    """

    opened = Signal(object)
    restored = Signal(object)

    def __init__(self, viewer: Any, worker: Worker, status: StatusRow) -> None:
        super().__init__()
        self._viewer, self._worker, self._status = viewer, worker, status
        self._paths: Sequence[Path] = ()
        self.series = QComboBox()
        self.series.setPlaceholderText("choose one to open")
        self.series.setToolTip(plain_tooltip("The images of the file or study. Choose one to open it."))
        let_shrink(self.series)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(row(QLabel("Series"), self.series, stretch=self.series))
        self.series.activated.connect(self._on_series)
        self.hide()
        self.button = button("Open…", "Open an image with its bands, pixel size and position; labels; or saved work.")
        self.button.setMenu(menu := QMenu(self.button))
        menu.addAction("An image, or several files as its channels…").triggered.connect(self.ask_for_image)
        menu.addAction("A folder of bands, DICOM or Zarr…").triggered.connect(self._ask_for_folder)
        menu.addAction("Labels…").triggered.connect(self._ask_for_labels)
        menu.addAction("Saved work…").triggered.connect(self._ask_for_work)

    def open(self, paths: Sequence[Path], series: int | None = None) -> None:
        """Open an image, labels or saved work, or several files as the channels of one image.

        ``series`` counts from 1.
        """
        self._paths = paths = [Path(path) for path in paths]
        self.hide()
        if len(paths) == 1 and is_work_file(paths[0]):
            self._worker.start(
                lambda progress, cancel: Restored.of(paths[0], Job(progress, cancel)),
                self.restored.emit,
                step="Opening",
            )
            return
        images = images_among(self._viewer.layers)

        def look(progress: Progress, cancel: Event) -> tuple[list[LayerData] | None, list[str]]:
            if len(paths) > 1:
                return None, []
            labels = if_labels(paths[0], images, Job(progress, cancel, "threads"))
            return labels, [] if labels else series_of(paths[0])

        self._worker.start(
            look,
            lambda found: self.opened.emit(found[0]) if found[0] else self._offer(found[1], series),
            step="Opening",
        )

    def open_labels(self, path: Path, field: str | None = None) -> None:
        """Open a file as labels, whatever its name and header say."""
        images = images_among(self._viewer.layers)
        self._worker.start(
            lambda progress, cancel: label_layers(path, images, Job(progress, cancel, "threads"), field),
            self.opened.emit,
            step="Opening",
        )

    def ask_for_image(self) -> None:
        """Ask for files, and open them."""
        if paths := ask_files(self, "Open an image, or several files as its channels", IMAGE_FILES):
            self.open(paths)

    def _ask_for_folder(self) -> None:
        if path := ask_folder(self, "Open a folder of band files, a DICOM series or study, or an OME-Zarr"):
            self.open([path])

    def _ask_for_labels(self) -> None:
        if chosen := ask_labels(self, "Open labels, or polygons with a class"):
            self.open_labels(*chosen)

    def _ask_for_work(self) -> None:
        if path := ask_file(self, "Open saved work", WORK_FILES):
            self.open([path])

    def _offer(self, names: list[str], series: int | None) -> None:
        if len(names) < 2:
            self._read(series, _image_name(self._paths))
            return
        self.series.clear()
        self.series.addItems([f"{number}: {name}" for number, name in enumerate(names, 1)])
        self.show()
        if series is None and filenames.is_dicom(self._paths[0]):  # A study's first series is seldom the wanted one.
            self.series.setCurrentIndex(-1)
            self._status.show_message(f"The study holds {len(names)} series. Choose one beside Series.")
        else:
            self._on_series((series or 1) - 1)

    def _on_series(self, index: int) -> None:
        self.series.setCurrentIndex(index)
        self._read(index + 1, f"{_image_name(self._paths)} series {index + 1}")

    def _read(self, series: int | None, name: str) -> None:
        paths = self._paths

        def work(progress: Progress, cancel: Event) -> list[LayerData]:
            record = read_image(paths[0] if len(paths) == 1 else paths, series=series)
            return image_layers(record, name, Job(progress, cancel, "threads"))

        self._worker.start(work, self.opened.emit, step="Opening")


def _image_name(paths: Sequence[Path]) -> str:
    """Return what the files' names have in common, or else the name of their folder."""
    stems = [filenames.stem(path) for path in paths]
    if len(stems) == 1:
        return stems[0]
    return stems[0].partition(band_names.differing_parts(stems)[0])[0].strip("_-. ") or paths[0].parent.name
