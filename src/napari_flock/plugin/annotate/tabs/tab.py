"""What the panel's tabs have in common: each asks for a page in its own way."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from napari_flock.plugin import controls
from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import FolderSession

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator


@dataclass(frozen=True)
class PageRequest:
    """What a worker needs to make a page."""

    annotator: "Annotator"
    label: str
    size: int
    skipped: frozenset[str]
    cancel: threading.Event

    def page(self, images: Sequence[str] | np.ndarray, **options: Any) -> Page:
        """Return the page of some paths or file numbers."""
        annotator = self.annotator
        files = images if isinstance(images, np.ndarray) else annotator.numbers(images)
        return Page(annotator.catalogue.paths, files, annotator.statuses(self.label)[files], **options)


class Tab(QWidget):
    """A few rows of controls above the grid."""

    def __init__(self, session: FolderSession) -> None:
        super().__init__()
        self.session = session
        self.rows = QVBoxLayout(self)
        self.rows.setContentsMargins(0, 2, 0, 0)
        self.rows.setSpacing(3)

    def maker(self) -> Callable[[PageRequest], Page]:
        """Read the controls, and return the function that makes the page in a worker."""
        raise NotImplementedError

    def shown(self, page: Page) -> None:
        """Bring the controls up to date with the page that was made."""

    def reset(self) -> None:
        """Forget what belonged to another label or folder."""

    def ask_again(self, *_: object) -> None:
        """Have the page made anew, because a control changed."""
        self.session.stale.emit(False)


def row(*widgets: Any, stretch: int | None = 0) -> QHBoxLayout:
    """Return Qt and magicgui widgets side by side; the one at ``stretch`` takes the spare room."""
    layout = QHBoxLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for place, widget in enumerate(widgets):
        native = getattr(widget, "native", widget)
        if isinstance(native, QComboBox):  # A long name must not widen the panel.
            native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            native.setMinimumContentsLength(8)
            native.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        layout.addWidget(native, int(place == stretch))
    return layout


def button(text: str, tip: str, clicked: Callable[[], object] | None = None) -> QPushButton:
    """Return a button that never takes the keyboard by a click."""
    made = controls.button(text, tip, clicked)
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # A click leaves the keyboard with the grid.
    return made
