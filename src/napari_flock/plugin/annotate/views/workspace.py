"""The two faces of the panel, before and after a folder is chosen. They lay controls out, and act on none."""

from collections.abc import Mapping

from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QTabBar, QWidget

from napari_flock.plugin.annotate.state.page import Actions
from napari_flock.plugin.annotate.state.summary import LabelSummary
from napari_flock.plugin.annotate.views.grid import Grid
from napari_flock.plugin.annotate.views.hits import HitsPlot
from napari_flock.plugin.annotate.views.label_bar import LabelBar
from napari_flock.plugin.annotate.views.settings import ViewSettings
from napari_flock.plugin.qt.controls import button, column, row
from napari_flock.plugin.qt.worker import plain_label, plain_tooltip

_WELCOME = (
    "Label a folder of images without looking at them all.\n\n"
    "1. Choose the folder. Its subfolders count too.\n"
    "2. Name what you look for, and click the images that fit.\n"
    "3. Submit. Each page brings the likeliest of the rest.\n\n"
    "To give every image one of several classes, use the Sort tab.\n\n"
    "Marks are saved at once, in a hidden folder beside the images. The images are never changed."
)
_KEYS = (
    "Yes: click, Y · No: right-click, N · Skip: Ctrl-click, S\n"
    "Many: drag, Shift · All: A · None: Esc · Submit: Enter\n"
    "Undo: Ctrl+Z · Redo: Ctrl+Y · Open: double-click, V · More like it: L"
)


class Welcome(QWidget):
    """What the panel is for, and the ways to start. ``features`` has a description of each kind."""

    def __init__(self, features: Mapping[str, str]) -> None:
        super().__init__()
        self.choose_button = button("Choose a folder…", "A folder of TIFF, PNG or JPEG images.")
        self.choose_button.setMinimumHeight(36)
        kinds = [("As last time, or else deep", ""), *((text, kind) for kind, text in features.items())]
        self.features = ComboBox(choices=kinds, tooltip="No image leaves this computer, whichever you choose.")
        caption = plain_label("Features")
        caption.setMinimumWidth(0)
        self.cut_button = button(
            "Cut a layer into a folder…", "Tiles of an image, or the objects of a layer or a whole batch."
        )
        choice = row(caption, self.features, stretch=self.features)
        column(self.choose_button, plain_label(_WELCOME), choice, self.cut_button, inside=self).layout().setSpacing(10)


class Workspace(QWidget):
    """The controls around the images. ``tabs`` are by name; ``sort_tab`` shows its own in place of the grid."""

    def __init__(
        self, label_bar: LabelBar, view: ViewSettings, grid: Grid, tabs: Mapping[str, QWidget], sort_tab: QWidget
    ) -> None:
        super().__init__()
        self._label_bar, self._grid, self._tabs, self._sort_tab = label_bar, grid, list(tabs.values()), sort_tab
        self.folder_button = button("Folder ", "")
        self.export_button = button("Export ", "Tables, counts, copies, or the trained label.")
        self.submit_button = button("Submit", "Save this page and show the next (Enter).")
        self.submit_button.setStyleSheet("QPushButton { font-weight: bold; }")
        self.all_button = button("Select all", "Tick every image yes (A), or no (Shift+A).")
        self.undo_button, self.redo_button = button("Undo", ""), button("Redo", "")
        self.view_button = button("View", "Page and thumbnail size, channels and brightness.")
        self.view_button.setCheckable(True)
        self.view_button.toggled.connect(view.setVisible)
        self.tab_bar = QTabBar()
        self.tab_bar.setDrawBase(False)
        for name in tabs:
            self.tab_bar.addTab(name)
        self.hint, self.tally, keys, self.hits = plain_label(), plain_label(), plain_label(_KEYS), HitsPlot()
        self.hint.setWordWrap(False)
        for small in (keys, self.tally):
            small.setStyleSheet("font-size: 11px;")
        figures = row(self.tally, self.hits, stretch=(self.tally, self.hits))
        self._not_for_sorting = (self.all_button, grid, figures, keys)
        column(
            row(label_bar, self.folder_button, self.export_button, stretch=label_bar),
            row(self.submit_button, self.all_button, self.undo_button, self.redo_button, stretch=self.submit_button),
            self.hint,
            row(self.tab_bar, self.view_button, stretch=self.tab_bar),
            view,
            *self._tabs,
            grid,
            figures,
            keys,
            stretch=grid,
            inside=self,
        ).layout().setStretchFactor(sort_tab, 1)
        view.hide()
        self._show_tab()
        self.tab_bar.currentChanged.connect(self._show_tab)

    @property
    def is_sorting(self) -> bool:
        """Whether the Sort tab is on show."""
        return self._tabs[self.tab_bar.currentIndex()] is self._sort_tab

    def go_to(self, tab: QWidget) -> None:
        """Show a tab."""
        self.tab_bar.setCurrentIndex(self._tabs.index(tab))

    def focus_images(self) -> None:
        """Give the keyboard to the images on show."""
        (self._sort_tab if self.is_sorting else self._grid).setFocus()

    def show_summary(self, summary: LabelSummary) -> None:
        """Show the labels, and how the current one stands."""
        self._label_bar.show_labels(list(summary.rivals))
        self.hits.show_pages(summary.pages)
        if tally := summary.tally:
            predicted = tally.predicted_yes + tally.predicted_no
            rest = f"{tally.predicted_yes:,} predicted yes · " * bool(predicted)
            rest += f"{tally.undecided + tally.changed:,} undecided"
            self.tally.setText(f"Marked: {tally.yes:,} yes · {tally.no:,} no\n{rest}")

    def show_actions(self, actions: Actions, summary: LabelSummary) -> None:
        """Offer what can be done with the page, and else with the saved actions."""
        self.hint.setText(actions.hint or " ")
        self.submit_button.setText(actions.submit)
        self.submit_button.setEnabled(actions.can_submit)
        self.all_button.setEnabled(len(self._grid.page) > 0)
        for control, local, saved in (
            (self.undo_button, actions.can_undo, summary.undo),
            (self.redo_button, actions.can_redo, summary.redo),
        ):
            control.setEnabled(bool(local or saved))
            control.setToolTip(plain_tooltip("The last tick or move" if local else saved or ""))

    def _show_tab(self, *_: object) -> None:
        for place, tab in enumerate(self._tabs):
            if place != self.tab_bar.currentIndex():
                tab.hide()
        for part in self._not_for_sorting:
            part.setVisible(not self.is_sorting)
        self._tabs[self.tab_bar.currentIndex()].show()
