"""The window of Run on folder: one set of classes for a whole cohort or a series of scenes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit, LineEdit
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QDialog, QPlainTextEdit, QPushButton, QVBoxLayout, QWidget

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.pixels.settings import Settings
from napari_flock.plugin.classify.running import view_of
from napari_flock.plugin.classify.session import LayerSession, View
from napari_flock.plugin.layers.display import LayerData, image_layers
from napari_flock.plugin.qt.controls import button, form, row
from napari_flock.plugin.qt.dialogs import MODEL_FILES
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_label, plain_tooltip
from napari_flock.workflows.inputs.discovery import passed_over_lines
from napari_flock.workflows.inputs.finding import Inputs, find_inputs
from napari_flock.workflows.inputs.masking import masks_from
from napari_flock.workflows.outputs.extras import CONFIDENCE, POLYGONS, PROBABILITIES

if TYPE_CHECKING:
    from napari_flock.workflows.batch.run import BatchReport

_PREVIEW_MILLISECONDS = 300  # A pause in typing.
_MOST_LISTED = 200  # More than anyone reads, and quick to lay out.
_MASKS = (
    "Each is a raster or polygon file, a pattern, or a band's name such as SCL or clouds, with ; between them. "
    "The values that mark a pixel, in place of all but 0, may follow: SCL=3,8-10."
)


@dataclass(frozen=True)
class _Files:
    """What the form says about the files. Patterns are relative to the folder, and also match below it."""

    folder: Path
    images: str
    contrasts: str
    mask: str
    exclude: str
    channels: str
    axes: str

    def find(self) -> Inputs:
        if self.folder == Path():
            raise InputError("Choose the folder that holds the images.")
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is not a folder.")
        keep, leave = (masks_from(_listed(text), None, exclude=False) for text in (self.mask, self.exclude))
        return find_inputs(
            self._pattern(self.images) or self.folder,
            contrasts=[pattern for text in re.split("[,;]", self.contrasts) if (pattern := self._pattern(text))],
            mask=[self._mask(each.source) for each in keep],
            exclude=[self._mask(each.source) for each in leave],
            mask_values=[each.values for each in keep],
            exclude_values=[each.values for each in leave],
            channels=[name.strip() for name in self.channels.split(",") if name.strip()],
            axes=self.axes.strip() or None,
        )

    def _mask(self, source: Path | str) -> Path | str:
        is_band = isinstance(source, str) and not (self.folder / source).is_file()
        return source if is_band else self._pattern(str(source)) or source

    def _pattern(self, text: str) -> Path | None:
        if not (text := text.strip()):
            return None
        return self.folder / "**" / text if "*" in text and Path(text).name == text else self.folder / text


class FolderDialog(QDialog):
    """Pairs a folder's files, finds classes on all of them together, and writes their labels and tables.

    Attributes
    ----------
    example_ready : Signal(list, View)
        The layers and classes of one image, on which the user can check and name the shared classes.
    """

    example_ready = Signal(object, object)

    def __init__(
        self, parent: QWidget, settings: Callable[[], dict[str, Any]], session: Callable[[], LayerSession | None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Run on folder")
        self._settings, self._session = settings, session
        self.worker, self.finder = Worker(self), Worker(self)
        self.status = StatusRow(self.worker)

        self.folder: Any = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label="Folder")
        self.images = _field("Images", "all; or such as *_T1w.nii.gz", "* stands for the part that differs.")
        self.contrasts = _field(
            "More channels", "such as *_FLAIR.nii.gz", "Further contrasts, with commas between. Bands need none."
        )
        self.inside = _field("Masks", "such as *_mask.nii.gz", f"Only what all of these mark is classified. {_MASKS}")
        self.exclude = _field(
            "Leave out", "such as clouds; *_water.tif=1,2", f"What any of these marks is left out. {_MASKS}"
        )
        self.channels = _field("Bands", "all; or such as B03, B04, B08", "The channels to use, by name or by number.")
        self.axes = _field("Axes", "as the files say; or such as ZYX", "A letter of TCZYX for each axis of the files.")
        self.model: Any = FileEdit(
            label="Saved model", filter=MODEL_FILES, tooltip=plain_tooltip("Use these classes, and not the panel's.")
        )
        self.model.line_edit.native.setPlaceholderText("none")
        self.output: Any = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label="Output folder")
        self.overwrite = CheckBox(text="Overwrite earlier results")
        self.objects = _field("Objects", "none; or a class, such as Nuclei", "Count and measure this class's objects.")
        self.by = _field("Count by", "image; or such as {plate}/{well}_*", "Parts of the images' paths to count by.")
        self.also = {kind: CheckBox(text=kind.capitalize()) for kind in (CONFIDENCE, PROBABILITIES, POLYGONS)}
        self._fields = [
            self.images,
            self.contrasts,
            self.inside,
            self.exclude,
            self.channels,
            self.axes,
        ]
        self.listing = QPlainTextEdit()
        self.listing.setReadOnly(True)
        self.fit_button = button(
            "1. Find classes in all images", "Pool pixels from every image, with the panel's settings.", self.fit
        )
        self.classes = plain_label()
        self.run_button = button(
            "2. Label all images and save", "An interrupted run goes on from where it stopped.", self.run
        )

        layout = QVBoxLayout(self)
        layout.addWidget(form([(field.label, field.native) for field in (self.folder, *self._fields)]))
        layout.addWidget(self.listing, 1)
        layout.addWidget(self.fit_button)
        layout.addWidget(self.classes)
        targets = [(field.label, field.native) for field in (self.model, self.objects, self.by)]
        targets += [("Also save", row(*self.also.values())), (self.output.label, self.output.native)]
        layout.addWidget(form([*targets, ("", self.overwrite.native)]))
        layout.addWidget(self.run_button)
        layout.addWidget(self.status)
        for each in self.findChildren(QPushButton):
            each.setAutoDefault(False)  # Enter ends a pattern, and must press nothing.
        self.resize(520, 660)

        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(_PREVIEW_MILLISECONDS)
        self._timer.timeout.connect(self._preview)
        for field in (self.folder, *self._fields):
            field.changed.connect(self._on_files_changed)
        self.model.changed.connect(self.refresh)
        self.finder.failed.connect(self.listing.setPlainText)
        self.worker.busy_changed.connect(self.refresh)
        self._preview()
        self.refresh()

    def refresh(self) -> None:
        """Say which classes the run will use."""
        session = self._session()
        if self.model.value != Path():
            self.classes.setText("Step 2 uses the saved model, so step 1 is not needed.")
        elif session is None:
            self.classes.setText("Do step 1 to check and name the classes first. Step 2 alone finds them unseen.")
        else:
            names = ", ".join(session.classes.model.names)
            self.classes.setText(f"Step 2 uses the classes in the panel, where you can name and merge them: {names}.")
        self.fit_button.setEnabled(not self.worker.busy)
        self.run_button.setEnabled(not self.worker.busy)

    def fit(self) -> None:
        """Find the classes of all images together, and show them on the first."""
        self.worker.start(
            partial(_fit, self._files(), Settings(**self._settings())), self._on_fitted, step="Finding the images"
        )

    def run(self) -> None:
        """Label every image with the saved model, else the panel's classes, else classes found in all of them."""
        output = Path(self.output.value).expanduser()
        if output == Path():
            self.status.show_error("Choose an output folder.")
            return
        files, session, overwrite = self._files(), self._session(), self.overwrite.value
        saved, settings = Path(self.model.value).expanduser(), Settings(**self._settings())
        named = [name.strip() for name in self.objects.value.split(",") if name.strip()]
        also = [kind for kind, box in self.also.items() if box.value]
        wishes: dict[str, Any] = {"objects": named or None, "by": self.by.value.strip() or None, "also": also}
        shown = session.classes.model if session else None

        def work(progress: Progress, cancel: Event) -> BatchReport:
            from napari_flock.pixels.classification import PixelModel
            from napari_flock.workflows.batch.run import run_batch

            model = shown if saved == Path() else PixelModel.load(saved)
            return run_batch(
                files.find(),
                output,
                model=model,
                settings=settings,
                overwrite=overwrite,
                **wishes,
                progress=progress,
                cancel=cancel,
            )

        self.worker.start(work, self._on_finished, step="Finding the images")

    def _files(self) -> _Files:
        return _Files(Path(self.folder.value).expanduser(), *(field.value for field in self._fields))

    def _on_files_changed(self) -> None:
        self._timer.start()

    def _preview(self) -> None:
        files = self._files()
        self.finder.start(lambda *_: _listing(files.find()), self.listing.setPlainText)

    def _on_fitted(self, outcome: tuple[list[LayerData], View, str]) -> None:
        self.example_ready.emit(*outcome[:2])
        self.status.show_message(outcome[2])

    def _on_finished(self, report: BatchReport) -> None:
        self.listing.setPlainText(report.summary())
        done = len(report.written) + len(report.resumed)
        text = f"{done} labelled, {len(report.failures)} failed, {len(report.poor_fits)} to look at."
        self.status.show_message(f"{text} The report is above.", is_error=bool(report.failures))


def _listed(text: str) -> list[str]:
    """Split at semicolons, and at commas as between the contrasts; but not at those between a mask's values."""
    parts = re.split(r";|,(?![-–\s\d.,]*(?:[,;]|$))", text)
    return [part.strip(", ") for part in parts if part.strip(", ")]


def _field(label: str, example: str, tip: str) -> Any:
    field = LineEdit(label=label, tooltip=plain_tooltip(tip))
    field.native.setPlaceholderText(example)
    return field


def _listing(inputs: Inputs) -> str:
    """Return what was found, the images with a problem first."""
    n_problems = sum(bool(each.problem) for each in inputs)
    lines = [f"{len(inputs):,} image{'s' * (len(inputs) != 1)}" + f", {n_problems} with a problem" * bool(n_problems)]
    passed_over = passed_over_lines(inputs.passed_over)
    lines[0] += f"; {len(inputs.passed_over):,} passed over" * bool(passed_over)
    for each in sorted(inputs, key=lambda each: not each.problem)[:_MOST_LISTED]:
        files = [path.name for path in each.files] if len(each.files) <= 3 else [f"{len(each.files)} bands"]
        files += map(str, each.masks)
        lines.append(f"{each.name}: {each.problem or ', '.join(files)}")
    return "\n".join([*lines, *passed_over[:_MOST_LISTED]])


def _fit(files: _Files, settings: Settings, progress: Progress, cancel: Event) -> tuple[list[LayerData], View, str]:
    """Return the layers and classes of the first image that can be read, and what to tell the user."""
    from napari_flock.workflows.batch import fit_inputs

    inputs, job = files.find(), Job(progress, cancel)
    model, failures = fit_inputs(inputs, settings, **job.part(0, 0.8).keywords())
    example = next(each for each in inputs if each.name not in failures)
    record = example.open()
    view = view_of(record, model, job.part(0.8, 0.95))
    layers = image_layers(record, example.name, job.part(0.95, 1))
    text = f"Found in {len(inputs) - len(failures)} of {len(inputs)} images, and shown in the viewer on {example.name}."
    if failures:
        text += f" Not used, for one: {': '.join(next(iter(failures.items())))}"
    return layers, view, text
