"""The tab that browses the folder and its marks."""

from collections.abc import Callable

import numpy as np
from magicgui.widgets import ComboBox, LineEdit

from napari_flock.annotation.project.classing import NO_CLASS
from napari_flock.annotation.project.statuses import Status
from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.tabs.tab import PageRequest, Tab
from napari_flock.plugin.qt.controls import later, row
from napari_flock.plugin.qt.worker import plain_label

_MARKED = (Status.YES, Status.NO, Status.CHANGED)
_ANY_CLASS, _NO_CLASS = "Predicted classes, least sure first", "Images with no class"
_LISTS: dict[str, tuple[Status, ...] | None] = {
    "All images": None,
    "Marks, doubted first": _MARKED,
    "Marked yes": (Status.YES,),
    "Marked no": (Status.NO,),
    "Yes, marked or predicted": (Status.YES, Status.PREDICTED_YES),
    "Predicted yes": (Status.PREDICTED_YES,),
    "Predicted no": (Status.PREDICTED_NO,),
    "Undecided": (Status.UNDECIDED,),
    "Changed since marked": (Status.CHANGED,),
    _ANY_CLASS: None,
    _NO_CLASS: None,
}
_ALL_FOLDERS = ("All subfolders", "")
# A longer list is slow to fill and no use to scroll. The text box finds the others.
_MOST_FOLDERS = 1000


class ReviewTab(Tab):
    """Filters all images by their status on the label, their subfolder and their name."""

    def __init__(self, session: FolderSession) -> None:
        super().__init__(session)
        self._subfolders = [_ALL_FOLDERS]
        self.which = ComboBox(choices=list(_LISTS), tooltip="Which images to list, for the label chosen above.")
        self.subfolder = ComboBox(choices=lambda _: self._subfolders)
        self.text = LineEdit()
        self.text.native.setPlaceholderText("Part of a name or path")
        self.text.native.setClearButtonEnabled(True)
        self.count = plain_label()
        self.count.setWordWrap(False)
        self.count.setMinimumWidth(0)
        lists = (self.which, self.subfolder)
        self.rows.addWidget(row(*lists, stretch=lists))
        self.rows.addWidget(row(self.text, self.count, stretch=self.text))
        self._typing = later(self, self.ask_again, 200)
        self.which.changed.connect(self._on_changed)
        self.subfolder.changed.connect(self._on_changed)
        self.text.changed.connect(self._on_typed)

    def maker(self) -> Callable[[PageRequest], Page]:
        """Return the function that lists the images."""
        which, subfolder, text = self.which.value, self.subfolder.value, self.text.value
        statuses = _LISTS[which]

        def make(request: PageRequest) -> Page:
            annotator = request.annotator
            subfolders = annotator.catalogue.subfolders[:_MOST_FOLDERS]
            inside = subfolder if subfolder in subfolders else ""
            files = annotator.browse(request.label, status=statuses, subfolder=inside, text=text)
            if statuses and set(statuses) <= set(_MARKED) and len(files):
                doubted = annotator.numbers(annotator.doubted(request.label, wait=False))
                files = doubted[np.isin(doubted, files)]
            found = annotator.class_of_each(annotator.classes_with(request.label) or None)
            if not found.classes and which in (_ANY_CLASS, _NO_CLASS):
                return Page.empty("There are no classes yet. Name them under Sort.", subfolders)
            rivals = annotator.rivals(request.label)
            of_classes = which == _ANY_CLASS or (rivals and statuses is None)
            scores = found.scores if of_classes else annotator.predicted_scores(request.label)
            if which == _NO_CLASS:
                files = files[found.places[files] == NO_CLASS]
            elif which == _ANY_CLASS:
                files = files[(found.places[files] != NO_CLASS) & ~found.is_marked[files]]
            if which == _ANY_CLASS or (statuses and not set(statuses) <= set(_MARKED)):
                # The least sure come first: the lowest of the yeses, or the highest of the noes.
                sign = -1 if statuses == (Status.PREDICTED_NO,) else 1
                files = files[np.argsort(sign * scores[files], kind="stable")]
            names = np.array([*found.classes, ""], object)[found.places[files]]
            shown = {"scores": scores[files], "classes": names, "rivals": rivals}
            return request.page(files, **shown, empty_text="No image fits these filters.", detail=subfolders)

        return make

    def shown(self, page: Page) -> None:
        """Say how many images there are, and list the subfolders."""
        self.count.setText(f"{len(page):,} images")
        subfolders = [_ALL_FOLDERS, *((name, name) for name in page.detail or ())]
        if subfolders != self._subfolders:
            self._subfolders = subfolders
            with self.subfolder.changed.blocked():
                self.subfolder.reset_choices()

    def _on_changed(self) -> None:
        self.ask_again()

    def _on_typed(self) -> None:
        self._typing.start()
