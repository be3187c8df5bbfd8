"""The menu of the open folder, which also tells of anything amiss with it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from qtpy.QtWidgets import QMenu, QWidget

from napari_flock.annotation.folder.channel_files import EXAMPLE
from napari_flock.annotation.project.location import PROJECT_NAME, is_private, remember_project
from napari_flock.plugin.annotate.menus.forms import Report
from napari_flock.plugin.annotate.menus.reading_forms import ChannelsForm
from napari_flock.plugin.annotate.menus.transfer import Transfer
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.views.label_bar import menu_text
from napari_flock.plugin.annotate.views.notice import Notice, Offer
from napari_flock.plugin.qt import dialogs
from napari_flock.plugin.qt.worker import Worker

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator

FEATURES = {
    "deep": "Deep (best; one download of 88 MB)",
    "classic": "Classic colour and texture (quick)",
    "words": "Visual words",
}
_FLAGS = {
    "missing": "The file has gone. Its marks are kept, and return with it.",
    "changed": "The file has other content than when it was marked. Mark it again under Review.",
}

# Listed on the GUI thread, so not a whole large folder's; more than the form's preview tries.
_NAMES_OFFERED = 10_000
# Each takes a sentence with a path, and the notice takes its room from the grid.
_PROJECTS_NAMED = 2


class FolderMenu(QMenu):
    """How the folder is read and where its project is. Others add their actions to ``extras``."""

    def __init__(
        self,
        session: FolderSession,
        notice: Notice,
        parent: QWidget,
        extras: Callable[[QMenu], None],
        transfer: Transfer,
    ) -> None:
        super().__init__(parent)
        self._transfer = transfer
        self._session, self._notice, self._parent, self._extras = session, notice, parent, extras
        self._checker = Worker(self)
        self._checker.failed.connect(session.failed)
        self.aboutToShow.connect(self.fill)
        session.opened.connect(self._check)
        session.settled.connect(self._check)
        session.imported.connect(self._check)
        session.indexing_ended.connect(self._on_indexing_ended)

    def fill(self) -> None:
        """List the actions as things stand."""
        session, annotator = self._session, self._session.annotator
        assert annotator is not None
        self.clear()
        self.addAction(menu_text(f"{annotator.folder.name}: {len(annotator.catalogue):,} images")).setEnabled(False)
        self._extras(self)
        self.addSeparator()
        self.addAction("Look for new and changed files", session.reopen)
        self.addAction("List files that are left out or flagged…", self.list_problems)
        _tick(
            self, "Join channel files (_ch1, _ch2) into one image", bool(annotator.join_channels), self.toggle_joining
        )
        self.addAction("Join channel files by a pattern…", self.ask_channel_pattern)
        features = self.addMenu("Compare images by")
        for kind, text in FEATURES.items():
            _tick(features, text, annotator.features == kind, partial(session.reopen, features=kind))
        _tick(features, "My own table of features…", annotator.features not in FEATURES, self.ask_table)
        features.addSeparator()
        features.addAction("Deep, with weights from a folder…", self.ask_weights)
        features.addAction("Fit the contrast anew and index again", partial(session.reopen, rebuild=True))
        self.addAction("Keep the project elsewhere…", self.ask_project)

    def toggle_joining(self) -> None:
        """Count channel files as one image, or stop doing so."""
        assert self._session.annotator is not None
        self._session.reopen(join_channels=not self._session.annotator.join_channels)

    def ask_channel_pattern(self) -> None:
        """Ask where the files' names have their channel, and join them by that."""
        session, annotator = self._session, self._session.annotator
        assert annotator is not None
        listing, now = annotator.catalogue.listing, annotator.join_channels
        paths = [file for path in listing.paths[:_NAMES_OFFERED] for file in listing.channel_files.get(path, (path,))]
        start = now if isinstance(now, str) else EXAMPLE.replace(".tif", Path(paths[0]).suffix if paths else "")
        ChannelsForm(self._parent, paths, start, lambda pattern: session.reopen(join_channels=pattern)).open()

    def list_columns(self) -> None:
        """Show the columns of the table of features that are not used."""
        assert self._session.annotator is not None
        table = pd.DataFrame(self._session.annotator.unused_columns.items(), columns=["column", "reason"])
        Report(self._parent, "Columns not used", "Images are compared by all the other columns.", table).open()

    def ask_table(self) -> None:
        """Rank by the user's own features."""
        if path := dialogs.ask_file(self._parent, "Choose a table of features", "Tables (*.csv *.tsv *.parquet *.npz)"):
            self._session.reopen(features=path)

    def ask_weights(self) -> None:
        """Use deep features without downloading."""
        if path := dialogs.ask_folder(self._parent, "Choose the folder with DINOv2-small's model.safetensors"):
            self._session.reopen(features="deep", weights=path)

    def ask_project(self) -> None:
        """Open a project in another place, or carry this one on there, and find it there from now on."""
        if path := dialogs.ask_folder(self._parent, "Choose a project's folder, or an empty one to keep the marks in"):
            project = path / PROJECT_NAME if (path / PROJECT_NAME).is_dir() else path
            reopen = self._session.reopen
            self._session.run(
                "Copying the marks", lambda a, **_: a.copy_marks(project), lambda _: reopen(project=project)
            )

    def list_problems(self) -> None:
        """Show the files that cannot be used, and the marked ones that have gone or changed."""

        def done(reasons: dict[str, str]) -> None:
            table = pd.DataFrame({"path": list(reasons), "reason": list(reasons.values())})
            text = "The other images are not affected." if reasons else "Every file can be used, and none is flagged."
            Report(self._parent, "Files left out or flagged", text, table).open()

        self._session.run("Listing", lambda annotator, **_: _reasons(annotator), done)

    def _on_indexing_ended(self, outcome: str) -> None:
        session = self._session
        if outcome == "done":
            self._check()
            return
        self._checker.cancel()
        classic: Offer = ("Use classic", partial(session.reopen, features="classic"))
        if outcome == "offline":
            self._notice.tell("Deep features are not available.", classic, ("Find weights…", self.ask_weights))
        elif session.annotator is not None and session.annotator.features not in FEATURES:
            self._notice.tell("The table of features is not in use.", ("Choose a table…", self.ask_table), classic)
        else:
            self._notice.tell("Indexing has stopped, so not every image is ranked.", ("Resume", session.index))

    def _check(self) -> None:
        annotator, chosen = self._session.annotator, self._session.options.get("project")
        assert annotator is not None
        if annotator.parts.project.is_remembered:
            self._notice.hide()
            return

        def work(*_: Any) -> tuple[list[str], list[Offer]]:
            if chosen:
                remember_project(annotator.folder, Path(chosen))
            others, notes = annotator.other_projects(), annotator.notes()
            offers: list[Offer] = []
            if len(others) > _PROJECTS_NAMED:
                notes[_PROJECTS_NAMED : len(others)] = [f"More such projects: {len(others) - _PROJECTS_NAMED:,}."]
            if annotator.looks_split:
                offers.append(("Join them", self.toggle_joining))
            if annotator.parts.index.joined_none:
                offers.append(("Pattern…", self.ask_channel_pattern))
            if others:
                offers.append(("Import them", partial(self._transfer.import_projects, [o.project for o in others])))
            if troubled := len(_reasons(annotator)):
                notes.insert(0, f"Files left out or flagged: {troubled:,}.")
                offers.append(("List them", self.list_problems))
            if annotator.unused_columns:
                offers.append(("Columns…", self.list_columns))
            if annotator.project != annotator.folder / PROJECT_NAME and not is_private(annotator.project):
                notes.append(f"The marks are kept in {annotator.project}")
            return notes, offers

        def done(found: tuple[list[str], list[Offer]]) -> None:
            if found[0]:
                self._notice.tell(" ".join(found[0]), *found[1])
            else:
                self._notice.hide()

        self._checker.start(work, done)


def _reasons(annotator: "Annotator") -> dict[str, str]:
    return {path: _FLAGS[flag] for path, flag in annotator.flagged().items()} | annotator.problems


def _tick(menu: QMenu, text: str, ticked: bool, chosen: Callable[[], object]) -> None:
    action = menu.addAction(text, chosen)
    action.setCheckable(True)
    action.setChecked(ticked)
