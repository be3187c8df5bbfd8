"""The dock widget: it makes the panel's parts, and passes what happens in one on to the others."""

import os
from pathlib import Path
from typing import Any

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QHideEvent, QKeyEvent, QKeySequence
from qtpy.QtWidgets import QComboBox, QMenu, QPushButton, QSizePolicy

from napari_flock.plugin.annotate.marking import Marking
from napari_flock.plugin.annotate.menus.cropping import Cropping
from napari_flock.plugin.annotate.menus.folder_menu import FEATURES, FolderMenu
from napari_flock.plugin.annotate.menus.transfer import Transfer
from napari_flock.plugin.annotate.state.page import Page
from napari_flock.plugin.annotate.state.session import UNNAMED, FolderSession
from napari_flock.plugin.annotate.tabs.find import FindTab
from napari_flock.plugin.annotate.tabs.finish import FinishTab
from napari_flock.plugin.annotate.tabs.groups import GroupsTab
from napari_flock.plugin.annotate.tabs.review import ReviewTab
from napari_flock.plugin.annotate.tabs.sort import SortTab
from napari_flock.plugin.annotate.tabs.tab import Tab
from napari_flock.plugin.annotate.views.follower import Follower
from napari_flock.plugin.annotate.views.grid import Grid
from napari_flock.plugin.annotate.views.keyboard import KeyKeeper
from napari_flock.plugin.annotate.views.label_bar import LabelBar
from napari_flock.plugin.annotate.views.loader import ThumbnailLoader
from napari_flock.plugin.annotate.views.notice import Notice
from napari_flock.plugin.annotate.views.settings import ViewSettings
from napari_flock.plugin.annotate.views.workspace import Welcome, Workspace
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.controls import column, let_shrink
from napari_flock.plugin.qt.worker import StatusRow, plain_tooltip

_FIRST_STEP = "Name what you look for, and click it. Or give every image a class under Sort."
# However small the dock, a round should be worth its wait.
_LEAST_PAGE = 8


class AnnotateWidget(KeyKeeper):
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
        self.groups_tab = GroupsTab(session, self.loader)
        self.review_tab, self.finish_tab = ReviewTab(session), FinishTab(session)
        self.view, self.label_bar, self.notice = ViewSettings(), LabelBar(session), Notice()
        self.sort_tab = SortTab(session, self.loader, lambda: self.view.page_size.value)
        self._tabs: dict[str, Tab] = {
            "Find": self.find_tab,
            "Groups": self.groups_tab,
            "Review": self.review_tab,
            "Finish": self.finish_tab,
            "Sort": self.sort_tab,
        }
        self.marking = Marking(session, self.grid, self._tab, self._page_size)
        self.folder_menu = FolderMenu(session, self.notice, self, self._add_folder_actions, self.transfer)
        self.export_menu = QMenu(self)
        self._folder: Path | None = None
        self.indexing_status, self.status = StatusRow(session.indexer), StatusRow(session.tasks)
        self.welcome = Welcome(FEATURES)
        self.workspace = Workspace(self.label_bar, self.view, self.grid, self._tabs, self.sort_tab)
        self.workspace.hide()
        parts = (self.welcome, self.workspace, self.notice, self.status, self.indexing_status)
        layout = column(*parts, stretch=self.workspace, inside=self).layout()
        layout.setContentsMargins(4, 4, 4, 2)
        layout.setStretchFactor(self.welcome, 1)
        # Otherwise napari pads the dock below the panel, by more each time that one is opened.
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        for box in self.findChildren(QComboBox):
            let_shrink(box, 2 if box is self.label_bar.choice else 8)
        for control in (*self.findChildren(QComboBox), *self.findChildren(QPushButton)):
            control.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # A click leaves the keyboard with the grid.
        self._connect_controls()
        self._connect_parts()

    def sizeHint(self) -> QSize:
        """Ask for room for the grid from the start, since a dock does not grow later."""
        return QSize(480, 600)

    def open_folder(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Open a folder and index it in the background. ``options`` are `Annotator`'s."""
        options.setdefault("weights", self.session.options.get("weights"))
        if self.session.annotator is None:
            options.setdefault("features", self.welcome.features.value or None)
        self.session.open(Path(path), **options)

    def choose_folder(self) -> None:
        """Ask for a folder, and open it."""
        question = "Some ticks or moves have not been submitted. Leave them until you open this folder again?"
        if self.session.has_unsubmitted and not dialogs.ask_yes_no(self, "Annotate folder", question):
            return
        if path := dialogs.ask_folder(self, "Choose a folder of images"):
            self.open_folder(path)

    def submit(self) -> None:
        """Record the page. Before there is a label, make the one whose name has been typed."""
        if self.workspace.is_sorting:
            self.sort_tab.accept()
            self.workspace.focus_images()
        elif self.session.labels:
            self.marking.submit()
            self.workspace.focus_images()
        elif self.label_bar.name.text().strip():
            self.label_bar.add(self.label_bar.name.text(), self.marking.submit)
        else:
            self.status.show_error("First type a name for what you look for, in the box at the top.")
            self.label_bar.name.setFocus()

    def undo(self) -> None:
        """Take back the last tick or move, or else the last saved action."""
        if not (self.workspace.is_sorting and self.sort_tab.turn(back=True)):
            self.marking.undo()

    def redo(self) -> None:
        """Do again what `undo` took back."""
        if not (self.workspace.is_sorting and self.sort_tab.turn(back=False)):
            self.marking.redo()

    def hideEvent(self, event: QHideEvent) -> None:
        """Keep the ticks and moves: this is all that a panel learns of being closed, alone or with the viewer."""
        self.session.keep_ticks(leaving=True)
        super().hideEvent(event)

    def handle_key(self, event: QKeyEvent) -> None:
        """Undo, redo or submit, or else pass the key to the images on show."""
        key, control = event.key(), event.modifiers() & Qt.KeyboardModifier.ControlModifier
        if self.workspace.isHidden():
            return
        if event.matches(QKeySequence.StandardKey.Undo):
            self.undo()
        elif control and key in (Qt.Key.Key_Y, Qt.Key.Key_Z):
            self.redo()
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if not event.isAutoRepeat():
                self.submit()
        elif self.workspace.is_sorting:
            self.sort_tab.board.handle_key(event)
        elif key == Qt.Key.Key_L:
            self.find_tab.like_current()
            self.workspace.go_to(self.find_tab)
        else:
            self.grid.handle_key(event)

    def _connect_controls(self) -> None:
        welcome, workspace = self.welcome, self.workspace
        self.transfer.fill_export_menu(self.export_menu)
        self.export_menu.addAction("A Labels layer, or back into the batch", self.cropping.return_labels)
        workspace.folder_button.setMenu(self.folder_menu)
        workspace.export_button.setMenu(self.export_menu)
        for control, action in (
            (welcome.choose_button, self.choose_folder),
            (welcome.cut_button, self.cropping.ask_and_cut),
            (workspace.submit_button, self.submit),
            (workspace.all_button, self.grid.tick_all),
            (workspace.undo_button, self.undo),
            (workspace.redo_button, self.redo),
        ):
            control.clicked.connect(lambda _=False, action=action: action())
        workspace.tab_bar.currentChanged.connect(self._on_tab_changed)
        workspace.view_button.toggled.connect(self._on_view_toggled)

    def _connect_parts(self) -> None:
        session = self.session
        session.opened.connect(self._on_opened)
        session.said.connect(self.status.show_message)
        for failure in (session.failed, self.grid.refused, self.follower.worker.failed):
            failure.connect(self.status.show_error)
        self.marking.summarised.connect(self._on_summarised)
        self.marking.turned.connect(self.sort_tab.start_afresh)
        for images in (self.grid, self.sort_tab.board):
            images.changed.connect(self._update_actions)
            images.current_changed.connect(self._follow)
            images.opened.connect(lambda file: self._follow(file, asked=True))
        self.grid.turned.connect(self._on_page_turned)
        self.sort_tab.board.renaming.connect(self.label_bar.start_renaming)
        self.sort_tab.board.class_chosen.connect(self.label_bar.choose)
        self.label_bar.replaced.connect(self.sort_tab.replace_class)
        self.label_bar.switched.connect(self._on_label_switched)
        self.label_bar.named.connect(self._on_named)
        self.view.look_changed.connect(self._on_look_changed)
        self.view.page_changed.connect(self.marking.refresh)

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
        places = f"{annotator.folder}\nMarks are kept in {annotator.project}"
        self.workspace.folder_button.setToolTip(plain_tooltip(places))
        for tab in self._tabs.values():
            tab.reset()
        self._leave_tabs_that_need_marks()
        if self.session.moves:
            self.workspace.go_to(self.sort_tab)
        self.status.show_message(_FIRST_STEP * (self.session.label == UNNAMED and not self.workspace.is_sorting))
        self.welcome.hide()
        self.workspace.show()
        self.workspace.focus_images()

    def _on_summarised(self) -> None:
        self.workspace.show_summary(self.marking.summary)
        self._update_actions()

    def _update_actions(self) -> None:
        source = self.sort_tab if self.workspace.is_sorting else self.marking
        self.workspace.show_actions(source.actions_offered(), self.marking.summary)

    def _on_label_switched(self) -> None:
        for tab in self._tabs.values():
            tab.reset()
        self.marking.refresh()
        self.workspace.focus_images()

    def _leave_tabs_that_need_marks(self) -> None:
        if self._tab() in (self.groups_tab, self.finish_tab):
            self.workspace.go_to(self.find_tab)

    def _on_named(self) -> None:
        self._leave_tabs_that_need_marks()
        self.status.show_message("")
        self.marking.summarise()
        self.workspace.focus_images()

    def _on_tab_changed(self, _: int) -> None:
        self.label_bar.name_classes((lambda: self.sort_tab.board.page.classes) if self.workspace.is_sorting else None)
        self.status.show_message("")
        self.grid.show_page(Page.empty("Working…"))
        self.marking.refresh()
        self.workspace.focus_images()
        if self.workspace.is_sorting and not self.session.labels:
            self.label_bar.name.setFocus()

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

    def _tab(self) -> Tab:
        return list(self._tabs.values())[self.workspace.tab_bar.currentIndex()]
