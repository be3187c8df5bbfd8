"""The loop of the panel: make a page, take its ticks, save them, and make the next."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, Signal

from napari_flock.annotation.project.project import UndoStep
from napari_flock.errors import FlockError
from napari_flock.execution import Progress
from napari_flock.plugin.annotate.state.page import Actions, Page, TileChoice
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.state.summary import LabelSummary
from napari_flock.plugin.annotate.tabs.tab import DOUBLE_PRESS_SECONDS, PageRequest, Tab
from napari_flock.plugin.annotate.views.grid import Grid
from napari_flock.plugin.qt.controls import later
from napari_flock.plugin.qt.worker import Worker, explain

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator


class Marking(QObject):
    """Keeps the grid filled from the current tab. The screen moves on only after a change is on disk."""

    summarised = Signal()
    turned = Signal()
    """A saved action has been undone or redone, and the page is about to be made anew."""

    def __init__(
        self, session: FolderSession, grid: Grid, tab: Callable[[], Tab], page_size: Callable[[], int]
    ) -> None:
        super().__init__(session)
        self.summary = LabelSummary()
        self.pager = Worker(self)
        self._session, self._grid, self._tab, self._page_size = session, grid, tab, page_size
        self._shown_at = 0.0
        self._soon = later(self, self._fill_if_empty, 100)
        self._restored: set[str] = set()
        self.pager.failed.connect(session.failed)
        session.stale.connect(self.refresh)
        session.indexing_ended.connect(self._fill_if_empty)
        session.opened.connect(self.pager.cancel)  # Its file numbers would be those of the last scan.

    def refresh(self, keep_place: bool = False, undone: UndoStep | None = None) -> None:
        """Make the page anew; after an undo, show the page that was taken back, with its ticks."""
        session, tab, annotator = self._session, self._tab(), self._session.annotator
        if annotator is None or session.is_starting:
            return
        make, wanted, size = tab.maker(), session.label, self._page_size()
        skipped = frozenset(session.skipped[wanted])
        restores = undone is not None and undone.label is not None and self._grid.page.rest_is_no
        returned = list(session.ticks[wanted]) if wanted in session.returned else []
        returned = [path for path in returned if annotator.catalogue.listing.find(path) >= 0]
        self._grid.is_frozen = True

        def work(_: Progress, cancel: threading.Event) -> tuple[LabelSummary, Page]:
            summary = LabelSummary.of(annotator, wanted)
            request = PageRequest(annotator, summary.label, size, skipped, cancel)
            try:
                page = make(request)
            except FlockError as error:
                return summary, Page.empty(explain(error))
            if undone and restores and page.mode != "audit":
                again = request.page(list(undone.answers))
                page = replace(page, paths=again.paths, files=again.files, statuses=again.statuses, rest_is_no=True)
                page.choose((t for t in range(len(page)) if undone.answers[page.path(t)]), TileChoice.YES)
            elif returned and page.rest_is_no:  # Nothing should be submitted that has not been on show again.
                shown = dict.fromkeys([*returned, *map(page.path, range(len(page)))])
                again = request.page(list(shown)[: max(len(page), len(returned))])
                page = replace(page, files=again.files, statuses=again.statuses)
            return summary, page

        def done(result: tuple[LabelSummary, Page]) -> None:
            summary, page = result
            self._restored = set(page.ticks)
            session.ticks[summary.label].update(page.ticks)
            page.ticks = session.ticks[summary.label]
            self._shown_at = time.monotonic()
            self._take(summary)
            tab.shown(page)
            self._grid.show_page(page, keep_place=keep_place and not page.rest_is_no)
            session.look_for_changes()  # Only now, since it would hold up the first page.
            if returned and page.rest_is_no:
                session.returned.discard(wanted)
                session.said.emit(f"Ticks that you had not submitted are back: {len(returned):,}. Esc takes them away.")

        self.pager.start(work, done, stopped=lambda: self._grid.show_page(Page.empty("")))

    def summarise(self) -> None:
        """Read the summary anew, and leave the page as it is."""
        annotator, label = self._session.annotator, self._session.label
        if annotator is not None and not self.pager.busy:
            self.pager.start(lambda *_: LabelSummary.of(annotator, label), self._take)

    def submit(self) -> None:
        """Record the page, and go on to the next."""
        session, grid = self._session, self._grid
        page, label = grid.page, session.label
        # The second half of a double press would call a page no that nobody has looked at.
        hasty = not page.ticks and time.monotonic() - self._shown_at < DOUBLE_PRESS_SECONDS
        if grid.is_frozen or hasty or not (ticks := page.submission()):
            return
        answers = {path: tick.choice.value for path, tick in ticks.items()}
        seen = {path: tick.status for path, tick in ticks.items()}

        def work(annotator: "Annotator") -> list[str] | None:
            if label not in annotator.labels:  # Submitting would bring it back.
                return None
            present = {path: answer for path, answer in answers.items() if annotator.catalogue.listing.find(path) >= 0}
            return annotator.submit(label, present, seen=seen, mode=page.mode)

        def done(kept: list[str] | None) -> None:
            if kept is None:
                session.ticks.pop(label, None)
                session.report(f"Nothing was saved: another window has renamed or deleted “{label}”.")
                return
            page.ticks.clear()
            session.skipped[label] |= {path for path, tick in ticks.items() if tick.choice is TileChoice.SKIP}
            note = (
                f"Another window had just marked {len(kept):,} of these otherwise, such as {kept[0]}." if kept else ""
            )
            session.report(note and f"{note} Its marks were kept.")

        grid.stop_loading_ahead()
        grid.is_frozen = session.write(work, done, stopped=lambda: setattr(grid, "is_frozen", False))

    def undo(self) -> None:
        """Take back the last tick on this page, or else the last saved action."""
        if self._grid.page.can_undo and not self._grid.is_frozen:
            self._grid.page.undo()
            self._grid.show_ticks()
        else:
            self._session.write(lambda annotator: annotator.undo(), lambda step: self._turned(step, undone=True))

    def redo(self) -> None:
        """Do again what `undo` took back."""
        if self._grid.page.can_redo and not self._grid.is_frozen:
            self._grid.page.redo()
            self._grid.show_ticks()
        else:
            self._session.write(lambda annotator: annotator.redo(), lambda step: self._turned(step, undone=False))

    def actions_offered(self) -> Actions:
        """Return what can be done with the page."""
        page = self._grid.page
        hint, can_submit = (
            self._hint() if len(page) or page.ticks else "",
            page.ticks or (page.rest_is_no and page.seen),
        )
        return Actions("Submit", hint, bool(can_submit), page.can_undo, page.can_redo)

    def _hint(self) -> str:
        page = self._grid.page
        counts = Counter(tick.choice for tick in page.ticks.values())
        parts = [f"{counts[choice]:,} {choice.name.lower()}" for choice in TileChoice if counts[choice]]
        ticked = ", ".join(parts)
        if not page.rest_is_no:
            idle = f"Click an image to mark it or change it for “{self._session.label}”."
            return f"Submit records {ticked}, and nothing else." if parts else idle
        rest = len(page.unticked())
        if not parts:
            return f"Click what fits. Submit records the other {rest} seen as no."
        return f"Submit records {ticked}, and the other {rest} seen as no." if rest else f"Submit records {ticked}."

    def _fill_if_empty(self, *_: object) -> None:
        """Make anew a page that may have waited for the indexing. One that is being made is not started over."""
        if self.pager.busy:
            self._soon.start()
        elif not len(self._grid.page) and not self._session.writer.busy:
            self.refresh()

    def _take(self, summary: LabelSummary) -> None:
        self.summary = summary
        self._session.label, self._session.labels = summary.label, list(summary.labels)
        self.summarised.emit()

    def _turned(self, step: UndoStep | None, *, undone: bool) -> None:
        session = self._session
        if step is None:
            session.said.emit(f"There is nothing to {'undo' if undone else 'redo'}.")
            return
        for path in self._restored:  # Ticks that the last undo brought back go with their page.
            self._grid.page.ticks.pop(path, None)
        session.label = step.label or session.label
        self.turned.emit()
        self.refresh(True, step if undone else None)
        session.said.emit(f"{'Undone' if undone else 'Redone'}: {step.title}.")
