"""The dock widget: it lays out the panel's parts and keeps its keys from reaching napari."""

import os
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtGui import QHideEvent, QKeyEvent, QKeySequence
from qtpy.QtWidgets import QComboBox, QMenu, QPushButton, QSizePolicy, QTabBar, QVBoxLayout, QWidget

from napari_flock.plugin.annotate.marking import Marking
from napari_flock.plugin.annotate.menus.cropping import Cropping
from napari_flock.plugin.annotate.menus.folder_menu import FEATURES, FolderMenu
from napari_flock.plugin.annotate.menus.transfer import Transfer
from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.tabs.find import FindTab
from napari_flock.plugin.annotate.tabs.finish import FinishTab
from napari_flock.plugin.annotate.tabs.groups import GroupsTab
from napari_flock.plugin.annotate.tabs.review import ReviewTab
from napari_flock.plugin.annotate.tabs.sort import SortTab
from napari_flock.plugin.annotate.tabs.tab import Tab
from napari_flock.plugin.annotate.views.follower import Follower
from napari_flock.plugin.annotate.views.grid import Grid
from napari_flock.plugin.annotate.views.hits import HitsPlot
from napari_flock.plugin.annotate.views.label_bar import LabelBar
from napari_flock.plugin.annotate.views.loader import ThumbnailLoader
from napari_flock.plugin.annotate.views.notice import Notice
from napari_flock.plugin.annotate.views.settings import ViewSettings
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.controls import button, let_shrink, row
from napari_flock.plugin.qt.worker import StatusRow, plain_label, plain_tooltip

_WELCOME = (
    "Label a folder of images without looking at them all.\n\n"
    "1. Choose the folder. Its subfolders count too.\n"
    "2. Name what you look for, and click the images that fit.\n"
    "3. Submit. Each page brings the likeliest of the rest.\n\n"
    "To give every image one of several classes, use the Sort tab.\n\n"
    "Marks are saved at once, in a hidden folder beside the images. The images are never changed."
)
_KEYS = (
    "Yes: click, Y · No: right-click, N · Skip: Ctrl-click, S · Many: drag, Shift\n"
    "All: A · None: Esc · Move: arrows · Submit: Enter\n"
    "Undo: Ctrl+Z · Redo: Ctrl+Y · Open: double-click, V · More like it: L"
)
# However small the dock, a round should be worth its wait.
_LEAST_PAGE = 8


class AnnotateWidget(QWidget):
    """Labels a folder of images page by page."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.session = session = FolderSession(self)
        self.loader = ThumbnailLoader(self)
        self.grid = Grid(self.loader)
        self.follower = Follower(napari_viewer, self)
        self.cropping = Cropping(session, napari_viewer, self.follower, self, self.open_folder)
        self.transfer = Transfer(session, self)
        self.find_tab = FindTab(session, napari_viewer, self._current_path)
        self.groups_tab, self.review_tab, self.finish_tab = (
            GroupsTab(session, self.loader),
            ReviewTab(session),
            FinishTab(session),
        )
        self.view = ViewSettings()
        self.sort_tab = SortTab(session, self.loader, lambda: self.view.page_size.value)
        self._tabs: list[Tab] = [self.find_tab, self.groups_tab, self.review_tab, self.finish_tab, self.sort_tab]
        self.marking = Marking(session, self.grid, lambda: self._tabs[self.tab_bar.currentIndex()], self._page_size)
        self.notice = Notice()
        self._folder: Path | None = None
        self.indexing_status, self.status = StatusRow(session.indexer), StatusRow(session.tasks)
        self.welcome, self.workspace = self._build_welcome(), self._build_workspace()
        self.workspace.hide()
        layout = _column(self, self.welcome, self.workspace, self.notice, self.status, self.indexing_status)
        layout.setContentsMargins(4, 4, 4, 2)
        layout.setStretch(0, 1)
        layout.setStretch(1, 1)
        # Otherwise napari pads the dock below the panel, by more each time that one is opened.
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        for box in self.findChildren(QComboBox):
            let_shrink(box, 8)
        for control in (*self.findChildren(QComboBox), *self.findChildren(QPushButton)):
            control.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # A click leaves the keyboard with the grid.
        self._connect()

    def sizeHint(self) -> QSize:
        """Ask for room for the grid from the start, since a dock does not grow later."""
        return QSize(480, 600)

    def open_folder(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Open a folder and index it in the background. ``options`` are `Annotator`'s."""
        options.setdefault("weights", self.session.options.get("weights"))
        if self.session.annotator is None:
            options.setdefault("features", self.features.value or None)
        self.session.open(Path(path), **options)

    def choose_folder(self) -> None:
        """Ask for a folder, and open it."""
        question = "Some ticks have not been submitted. Leave them until you open this folder again?"
        if any(self.session.ticks.values()) and not dialogs.ask_yes_no(self, "Annotate folder", question):
            return
        if path := dialogs.ask_folder(self, "Choose a folder of images"):
            self.open_folder(path)

    def submit(self) -> None:
        """Record the page. Before there is a label, make the one whose name has been typed."""
        if self._is_sorting:
            self.sort_tab.accept()
            self._focus_images()
        elif self.session.labels:
            self.marking.submit()
            self._focus_images()
        elif self.label_bar.name.text().strip():
            self.label_bar.add(self.label_bar.name.text(), self.marking.submit)
        else:
            self.status.show_error("First type a name for what you look for, in the box at the top.")
            self.label_bar.name.setFocus()

    def undo(self) -> None:
        """Take back the last tick or move, or else the last saved action."""
        if not (self._is_sorting and self.sort_tab.turn(back=True)):
            self.marking.undo()

    def redo(self) -> None:
        """Do again what `undo` took back."""
        if not (self._is_sorting and self.sort_tab.turn(back=False)):
            self.marking.redo()

    def event(self, event: QEvent) -> bool:
        """Claim the keys that napari's menus would otherwise take as shortcuts."""
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.ShortcutOverride and self._is_ours(event):
            event.accept()
            return True
        return bool(super().event(event))

    def hideEvent(self, event: QHideEvent) -> None:
        """Keep the ticks: this is all that a panel learns of being closed, alone or with the viewer."""
        self.session.keep_ticks(leaving=True)
        super().hideEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Act on a key that no control has used. None goes on to napari."""
        event.accept()
        key, control = event.key(), event.modifiers() & Qt.KeyboardModifier.ControlModifier
        # What a text box leaves over, such as Enter, was not meant for the grid.
        if self.workspace.isHidden() or self._is_typing():
            return
        if event.matches(QKeySequence.StandardKey.Undo):
            self.undo()
        elif control and key in (Qt.Key.Key_Y, Qt.Key.Key_Z):
            self.redo()
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if not event.isAutoRepeat():
                self.submit()
        elif self._is_sorting:
            self.sort_tab.board.handle_key(event)
        elif key == Qt.Key.Key_L:
            self.find_tab.like_current()
            self.tab_bar.setCurrentIndex(0)
        else:
            self.grid.handle_key(event)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        """Keep releases from napari too."""
        event.accept()

    def _build_welcome(self) -> QWidget:
        self.choose_button = button("Choose a folder…", "A folder of TIFF, PNG or JPEG images.", self.choose_folder)
        self.choose_button.setMinimumHeight(36)
        kinds = [("As last time, or else deep", ""), *((text, kind) for kind, text in FEATURES.items())]
        self.features = ComboBox(choices=kinds, tooltip="No image leaves this computer, whichever you choose.")
        caption = plain_label("Features")
        caption.setMinimumWidth(0)
        cut = button(
            "Cut a layer into a folder…",
            "Tiles of an image, or the objects of a layer or a whole batch.",
            self.cropping.ask_and_cut,
        )
        welcome = QWidget()
        layout = _column(
            welcome, self.choose_button, plain_label(_WELCOME), row(caption, self.features, stretch=self.features), cut
        )
        layout.setSpacing(10)
        layout.addStretch()
        return welcome

    def _build_workspace(self) -> QWidget:
        self.label_bar = LabelBar(self.session)
        self.folder_menu = FolderMenu(self.session, self.notice, self, self._add_folder_actions, self.transfer)
        self.folder_button = button("Folder ", "")
        self.folder_button.setMenu(self.folder_menu)
        self.export_menu = QMenu(self)
        self.transfer.fill_export_menu(self.export_menu)
        self.export_menu.addAction("A Labels layer, or back into the batch", self.cropping.return_labels)
        self.export_button = button("Export ", "Tables, counts, copies, or the trained label.")
        self.export_button.setMenu(self.export_menu)
        self.submit_button = button("Submit", "Save this page and show the next (Enter).", self.submit)
        self.submit_button.setStyleSheet("QPushButton { font-weight: bold; }")
        self.all_button = button("Select all", "Tick every image yes (A), or no (Shift+A).", self.grid.tick_all)
        self.undo_button, self.redo_button = (
            button("Undo", "", self.undo),
            button("Redo", "", self.redo),
        )
        self.view_button = button("View", "Page and thumbnail size, channels and brightness.")
        self.view_button.setCheckable(True)
        self.tab_bar = QTabBar()
        self.tab_bar.setDrawBase(False)
        for name in ("Find", "Groups", "Review", "Finish", "Sort"):
            self.tab_bar.addTab(name)
        self.hint, self.tally, self.keys, self.hits = plain_label(), plain_label(), plain_label(_KEYS), HitsPlot()
        self.hint.setWordWrap(False)
        for small in (self.keys, self.tally):
            small.setStyleSheet("font-size: 11px;")
        actions = (self.submit_button, self.all_button, self.undo_button, self.redo_button)
        figures = row(self.tally, self.hits, stretch=(self.tally, self.hits))
        self._not_for_sorting = (self.all_button, self.grid, figures, self.keys)
        workspace = QWidget()
        layout = _column(
            workspace,
            row(self.label_bar, self.folder_button, self.export_button, stretch=self.label_bar),
            row(*actions, stretch=self.submit_button),
            self.hint,
            row(self.tab_bar, self.view_button, stretch=self.tab_bar),
            self.view,
            *self._tabs,
            self.grid,
            figures,
            self.keys,
        )
        layout.setStretchFactor(self.grid, 1)
        layout.setStretchFactor(self.sort_tab, 1)
        self.view.hide()
        for tab in self._tabs[1:]:
            tab.hide()
        workspace.setFocusProxy(self.grid)
        return workspace

    def _connect(self) -> None:
        session = self.session
        session.opened.connect(self._on_opened)
        session.indexing_ended.connect(self._on_indexing_ended)
        session.said.connect(self.status.show_message)
        for failure in (session.failed, self.grid.refused, self.follower.worker.failed):
            failure.connect(self.status.show_error)
        self.marking.summarised.connect(self._on_summarised)
        for images in (self.grid, self.sort_tab.board):
            images.changed.connect(self._update_actions)
            images.current_changed.connect(self._follow)
            images.opened.connect(lambda file: self._follow(file, asked=True))
        self.grid.turned.connect(self._on_page_turned)
        self.sort_tab.board.renaming.connect(self.label_bar.start_renaming)
        self.label_bar.replaced.connect(self.sort_tab.replace_class)
        self.label_bar.switched.connect(self._on_label_switched)
        self.label_bar.named.connect(self._on_named)
        self.tab_bar.currentChanged.connect(self._on_tab_changed)
        self.view_button.toggled.connect(self.view.setVisible)
        self.view.look_changed.connect(self._on_look_changed)
        self.view.page_changed.connect(self.marking.refresh)
        self.view_button.toggled.connect(self._on_view_toggled)

    def _add_folder_actions(self, menu: QMenu) -> None:
        menu.addAction("Open another folder…", self.choose_folder)
        menu.addAction("Cut a layer into a folder…", self.cropping.ask_and_cut)
        menu.addSeparator()
        self.transfer.fill_import_menu(menu)

    def _on_opened(self) -> None:
        annotator, scale = self.session.annotator, self.session.scale
        assert annotator is not None
        assert scale is not None
        self.grid.show_page(Page.empty("Preparing the first page…"))
        self.sort_tab.open_folder(is_same=annotator.folder == self._folder)
        self._folder = annotator.folder
        self.view.set_channel_count(scale.n_channels)
        self.loader.set_source(annotator.thumbnails, scale)
        self._on_look_changed()
        self.folder_button.setToolTip(plain_tooltip(f"{annotator.folder}\nMarks are kept in {annotator.project}"))
        for tab in self._tabs:
            tab.reset()
        self._leave_tabs_that_need_marks()
        self.status.show_message("")
        self.welcome.hide()
        self.workspace.show()
        self._focus_images()

    def _on_indexing_ended(self) -> None:
        page = self.grid.page
        if not len(page) and not self.session.writer.busy:
            self.marking.refresh()

    def _on_summarised(self) -> None:
        summary = self.marking.summary
        self.label_bar.show_labels(list(summary.rivals))
        self.hits.show_pages(summary.pages)
        if tally := summary.tally:
            predicted = tally.predicted_yes + tally.predicted_no
            rest = f"{tally.predicted_yes:,} predicted yes · " * bool(predicted)
            rest += f"{tally.undecided + tally.changed:,} undecided"
            self.tally.setText(f"Marked: {tally.yes:,} yes · {tally.no:,} no\n{rest}")
        self._update_actions()

    def _update_actions(self) -> None:
        page, summary = self.grid.page, self.marking.summary
        if self._is_sorting:
            board = self.sort_tab.board.page
            (action, hint), can_submit = self.sort_tab.hint(), len(board) > 0
            can_undo, can_redo = bool(board.earlier), bool(board.later)
        else:
            action, hint = "Submit", self.marking.hint() if len(page) or page.ticks else " "
            can_submit, can_undo, can_redo = (
                bool(page.ticks or (page.rest_is_no and page.seen)),
                page.can_undo,
                page.can_redo,
            )
        self.hint.setText(hint)
        self.submit_button.setText(action)
        self.submit_button.setEnabled(can_submit)
        self.all_button.setEnabled(len(page) > 0)
        for control, local, saved in (
            (self.undo_button, can_undo, summary.undo),
            (self.redo_button, can_redo, summary.redo),
        ):
            control.setEnabled(bool(local or saved))
            control.setToolTip(plain_tooltip("The last tick or move" if local else saved or ""))

    def _on_label_switched(self) -> None:
        for tab in self._tabs:
            tab.reset()
        self.marking.refresh()
        self._focus_images()

    def _leave_tabs_that_need_marks(self) -> None:
        if self._tabs[self.tab_bar.currentIndex()] in (self.groups_tab, self.finish_tab):
            self.tab_bar.setCurrentIndex(0)

    def _on_named(self) -> None:
        self._leave_tabs_that_need_marks()
        self.status.show_message("")
        self.marking.summarise()
        self._focus_images()

    def _on_tab_changed(self, current: int) -> None:
        for place, tab in enumerate(self._tabs):
            tab.setVisible(place == current)
        for part in self._not_for_sorting:
            part.setVisible(not self._is_sorting)
        self.label_bar.name_classes((lambda: self.sort_tab.board.page.classes) if self._is_sorting else None)
        self.status.show_message("")
        self.grid.show_page(Page.empty("Working…"))
        self.marking.refresh()
        self._focus_images()

    def _on_view_toggled(self, shown: bool) -> None:
        if not shown and not self.view.page_size.value and len(self.grid.page) < self._page_size():
            self.marking.refresh(True)

    def _on_look_changed(self) -> None:
        self.loader.set_look(self.view.look)
        self.grid.lay_out()
        self.sort_tab.board.lay_out()

    def _on_page_turned(self, file: int) -> None:
        if self.follower.is_showing:
            self._follow(file)

    def _follow(self, file: int, *, asked: bool = False) -> None:
        annotator, scale = self.session.annotator, self.session.scale
        if annotator is not None and scale is not None and (asked or self.view.follow.value):
            name = annotator.catalogue.paths[file].rpartition("/")[2]
            self.follower.show(annotator.catalogue.listing.files(file), name, scale, asked=asked)

    def _page_size(self) -> int:
        for part in (self, self.workspace):  # The grid's size must be that of the controls now on show.
            part.layout().activate()
        return int(self.view.page_size.value or max(_LEAST_PAGE, self.grid.capacity))

    def _current_path(self) -> str | None:
        return self.grid.page.path(self.grid.current) if len(self.grid.page) else None

    @property
    def _is_sorting(self) -> bool:
        return self._tabs[self.tab_bar.currentIndex()] is self.sort_tab

    def _focus_images(self) -> None:
        (self.sort_tab if self._is_sorting else self.grid).setFocus()

    def _is_typing(self) -> bool:
        focus = self.focusWidget()
        return (
            focus is not None
            and focus.isVisible()
            and (focus.inherits("QLineEdit") or focus.inherits("QAbstractSpinBox"))
        )

    def _is_ours(self, event: QKeyEvent) -> bool:
        keys, held = Qt.Key, Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier
        return not event.modifiers() & held or event.key() in (keys.Key_Z, keys.Key_Y, keys.Key_A)


def _column(parent: QWidget, *parts: QWidget) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for part in parts:
        layout.addWidget(part)
    return layout
