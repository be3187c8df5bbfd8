"""The loop of the panel: make a page, take its ticks, save them, and make the next."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from qtpy.QtCore import QObject, Signal

from napari_flock.annotation.project.history import PageHits
from napari_flock.annotation.project.labelling import Tally
from napari_flock.annotation.project.project import Step
from napari_flock.errors import FlockError
from napari_flock.execution import Progress
from napari_flock.plugin.annotate.state.page import Choice, Sheet
from napari_flock.plugin.annotate.state.session import UNNAMED, Session
from napari_flock.plugin.annotate.tabs.tab import Request, Tab
from napari_flock.plugin.annotate.views.grid import Grid
from napari_flock.plugin.background import Worker, explain

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator

_DOUBLE_PRESS_SECONDS = 0.35


class Summary(NamedTuple):
    """How the project stands."""

    label: str = UNNAMED
    labels: tuple[str, ...] = ()
    rivals: tuple[str, ...] = ()
    tally: Tally | None = None
    pages: tuple[PageHits, ...] = ()
    undo: str | None = None
    redo: str | None = None

    @classmethod
    def of(cls, annotator: "Annotator", label: str) -> "Summary":
        """Read it, for ``label`` or, if that has gone, for the newest label."""
        labels = annotator.labels
        label = label if label in labels else labels[-1] if labels else UNNAMED
        parts = (tuple(annotator.rivals(label)), annotator.tally(label), tuple(annotator.hits(label)))
        return cls(label, tuple(labels), *parts, annotator.next_undo(), annotator.next_redo())


class Marking(QObject):
    """Keeps the grid filled from the current tab. The screen moves on only after a change is on disk."""

    summarised = Signal()

    def __init__(self, session: Session, grid: Grid, tab: Callable[[], Tab], page_size: Callable[[], int]) -> None:
        super().__init__(session)
        self.summary = Summary()
        self.pager = Worker(self)
        self._session, self._grid, self._tab, self._page_size = session, grid, tab, page_size
        self._shown_at = 0.0
        self._restored: set[str] = set()
        self.pager.failed.connect(session.failed)
        session.stale.connect(self.refresh)
        session.opened.connect(self.pager.cancel)  # Its file numbers would be those of the last scan.

    def refresh(self, keep_place: bool = False, undone: Step | None = None) -> None:
        """Make the page anew; after an undo, show the page that was taken back, with its ticks."""
        session, tab, annotator = self._session, self._tab(), self._session.annotator
        if annotator is None or session.is_starting:
            return
        make, wanted, size = tab.maker(), session.label, self._page_size()
        skipped = frozenset(session.skipped[wanted])
        restores = undone is not None and undone.label is not None and self._grid.sheet.rest_is_no
        returned = list(session.ticks[wanted]) if wanted in session.returned else []
        returned = [path for path in returned if annotator.catalogue.listing.find(path) >= 0]
        self._grid.is_frozen = True

        def work(_: Progress, cancel: threading.Event) -> tuple[Summary, Sheet]:
            summary = Summary.of(annotator, wanted)
            request = Request(annotator, summary.label, size, skipped, cancel)
            try:
                sheet = make(request)
            except FlockError as error:
                return summary, Sheet.empty(explain(error))
            if undone and restores and sheet.mode != "audit":
                again = request.sheet(list(undone.answers))
                sheet = replace(sheet, paths=again.paths, files=again.files, statuses=again.statuses, rest_is_no=True)
                sheet.choose((t for t in range(len(sheet)) if undone.answers[sheet.path(t)]), Choice.YES)
            elif returned and sheet.rest_is_no:  # Nothing should be submitted that has not been on show again.
                shown = dict.fromkeys([*returned, *map(sheet.path, range(len(sheet)))])
                again = request.sheet(list(shown)[: max(len(sheet), len(returned))])
                sheet = replace(sheet, files=again.files, statuses=again.statuses)
            return summary, sheet

        def done(result: tuple[Summary, Sheet]) -> None:
            summary, sheet = result
            self._restored = set(sheet.ticks)
            session.ticks[summary.label].update(sheet.ticks)
            sheet.ticks = session.ticks[summary.label]
            self._shown_at = time.monotonic()
            self._take(summary)
            tab.shown(sheet)
            self._grid.show_sheet(sheet, keep_place=keep_place and not sheet.rest_is_no)
            if returned and sheet.rest_is_no:
                session.returned.discard(wanted)
                session.said.emit(f"Ticks that you had not submitted are back: {len(returned):,}. Esc takes them away.")

        self.pager.start(work, done, stopped=lambda: self._grid.show_sheet(Sheet.empty("")))

    def summarise(self) -> None:
        """Read the project's standing anew, and leave the page as it is."""
        annotator, label = self._session.annotator, self._session.label
        if annotator is not None and not self.pager.busy:
            self.pager.start(lambda *_: Summary.of(annotator, label), self._take)

    def submit(self) -> None:
        """Record the page, and go on to the next."""
        session, grid = self._session, self._grid
        sheet, label = grid.sheet, session.label
        # The second half of a double press would call a page no that nobody has looked at.
        hasty = not sheet.ticks and time.monotonic() - self._shown_at < _DOUBLE_PRESS_SECONDS
        if grid.is_frozen or hasty or not (ticks := sheet.submission()):
            return
        answers = {path: tick.choice.value for path, tick in ticks.items()}
        seen = {path: tick.status for path, tick in ticks.items()}

        def work(annotator: "Annotator") -> list[str]:
            present = {path: answer for path, answer in answers.items() if annotator.catalogue.listing.find(path) >= 0}
            return annotator.submit(label, present, seen=seen, mode=sheet.mode)

        def done(kept: list[str]) -> None:
            sheet.ticks.clear()
            session.skipped[label] |= {path for path, tick in ticks.items() if tick.choice is Choice.SKIP}
            note = (
                f"Another window had just marked {len(kept):,} of these otherwise, such as {kept[0]}." if kept else ""
            )
            session.report(note and f"{note} Its marks were kept.")

        grid.is_frozen = session.write(work, done, stopped=lambda: setattr(grid, "is_frozen", False))

    def undo(self) -> None:
        """Take back the last tick on this page, or else the last saved action."""
        if self._grid.sheet.can_undo and not self._grid.is_frozen:
            self._grid.sheet.undo()
            self._grid.show_ticks()
        else:
            self._session.write(lambda annotator: annotator.undo(), lambda step: self._turned(step, undone=True))

    def redo(self) -> None:
        """Do again what `undo` took back."""
        if self._grid.sheet.can_redo and not self._grid.is_frozen:
            self._grid.sheet.redo()
            self._grid.show_ticks()
        else:
            self._session.write(lambda annotator: annotator.redo(), lambda step: self._turned(step, undone=False))

    def hint(self) -> str:
        """Say what Submit will record."""
        sheet = self._grid.sheet
        counts = Counter(tick.choice for tick in sheet.ticks.values())
        parts = [f"{counts[choice]:,} {choice.name.lower()}" for choice in Choice if counts[choice]]
        ticked = ", ".join(parts)
        if not sheet.rest_is_no:
            return f"Submit records {ticked}, and nothing else." if parts else "Click an image to mark it or change it."
        rest = len(sheet.unticked())
        if not parts:
            return f"Click what fits. Submit records the other {rest} seen as no."
        return f"Submit records {ticked}, and the other {rest} seen as no." if rest else f"Submit records {ticked}."

    def _take(self, summary: Summary) -> None:
        self.summary = summary
        self._session.label, self._session.labels = summary.label, list(summary.labels)
        self.summarised.emit()

    def _turned(self, step: Step | None, *, undone: bool) -> None:
        session = self._session
        if step is None:
            session.said.emit(f"There is nothing to {'undo' if undone else 'redo'}.")
            return
        for path in self._restored:  # Ticks that the last undo brought back go with their page.
            self._grid.sheet.ticks.pop(path, None)
        session.label = step.label or session.label
        self.refresh(True, step if undone else None)
        session.said.emit(f"{'Undone' if undone else 'Redone'}: {step.title}.")
