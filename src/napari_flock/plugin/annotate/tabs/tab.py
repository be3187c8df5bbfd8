"""What the panel's tabs have in common: each asks for a page in its own way."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import FolderSession

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator

# About a double click, and less than it takes to look at a page.
DOUBLE_PRESS_SECONDS = 0.35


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
