"""File dialogs that start where napari's own last were."""

from collections.abc import Sequence
from pathlib import Path

from napari.utils.history import get_open_history, update_open_history
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QInputDialog, QMessageBox, QWidget

from napari_flock.errors import FlockError
from napari_flock.io.filenames import IMAGE_SUFFIXES, LABEL_SUFFIXES
from napari_flock.io.masks.mask_reading import POLYGON_SUFFIXES
from napari_flock.workflows.work.naming import WORK_SUFFIX


def _kinds(name: str, suffixes: Sequence[str]) -> str:
    return f"{name} ({' '.join(f'*{end} *{end.upper()}' for end in suffixes)});;All files (*)"


IMAGE_FILES = _kinds("Images, labels and saved work", (*IMAGE_SUFFIXES, WORK_SUFFIX))
WORK_FILES = f"Saved work (*{WORK_SUFFIX})"
MASK_FILES = _kinds("Images and polygons", (*IMAGE_SUFFIXES, *POLYGON_SUFFIXES))
LABEL_FILES = f"Label images ({' '.join(f'*{suffix}' for suffix in LABEL_SUFFIXES)})"
MODEL_FILES = "Pixel models (*.json)"


def ask_files(parent: QWidget, title: str, kinds: str) -> list[Path]:
    """Ask for one or more files to read."""
    names, _ = QFileDialog.getOpenFileNames(parent, title, get_open_history()[0], kinds)
    return [path for name in names if (path := _remembered(name))]


def ask_file(parent: QWidget, title: str, kinds: str) -> Path | None:
    """Ask for a file to read."""
    return _remembered(QFileDialog.getOpenFileName(parent, title, get_open_history()[0], kinds)[0])


def ask_labels(parent: QWidget, title: str) -> tuple[Path, str | None] | None:
    """Ask for a file of labels or shapes, and for the shapes' field of classes if several could be that."""
    if (path := ask_file(parent, title, MASK_FILES)) is None:
        return None
    if path.suffix.lower() in POLYGON_SUFFIXES:
        from napari_flock.io.masks.class_fields import FieldNotClear, class_field, tidied
        from napari_flock.io.masks.polygons import read_fields

        try:
            class_field(path, {name: tidied(values) for name, values in read_fields(path).items()})
        except FieldNotClear as error:
            field, is_chosen = QInputDialog.getItem(parent, title, "The classes are in:", error.choices, 0, False)
            return (path, field) if is_chosen else None
        except FlockError:
            pass  # Reading it gives the cause.
    return path, None


def ask_folder(parent: QWidget, title: str) -> Path | None:
    """Ask for a folder."""
    return _remembered(QFileDialog.getExistingDirectory(parent, title, get_open_history()[0]))


def ask_target(
    parent: QWidget, title: str, name: str, kinds: str, suffix: str, folder: Path | None = None
) -> Path | None:
    """Ask for a file to write, suggesting ``name``. The dialog itself asks before one is replaced.

    A name typed without a suffix gets ``suffix``, and is asked for again if that file exists.
    """
    start = Path(
        folder or get_open_history()[0], "".join("_" if letter in '/\\:*?"<>|' else letter for letter in name) + suffix
    )
    while path := _remembered(QFileDialog.getSaveFileName(parent, title, str(start), kinds)[0]):
        start = path.with_name(path.name + suffix)
        if path.suffix or not start.exists():
            return path if path.suffix else start
    return None


def ask_yes_no(parent: QWidget, title: str, question: str) -> bool:
    """Ask a question, in plain text."""
    buttons = QMessageBox.StandardButton
    box = QMessageBox(QMessageBox.Icon.Question, title, question, buttons.Yes | buttons.No, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    return bool(box.exec() == buttons.Yes)


def _remembered(name: str) -> Path | None:
    if not name:
        return None
    update_open_history(name)
    return Path(name)
