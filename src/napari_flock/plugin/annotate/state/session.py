"""The open folder and the work under way on it, which every part of the panel shares."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from qtpy.QtCore import QObject, QTimer, Signal

from napari_flock.annotation.folder.scanning import walk
from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job, Progress
from napari_flock.plugin.annotate.state.page import Tick
from napari_flock.plugin.annotate.state.sort_page import Moves
from napari_flock.plugin.annotate.state.waiting import Ticks, Waiting
from napari_flock.plugin.qt.controls import later
from napari_flock.plugin.qt.worker import Worker

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.features.scale import IntensityScale

Result = TypeVar("Result")

UNNAMED = "(no label yet)"
# How long the first page waits for features. Once there are marks, a page that ignores them is worth less.
_FIRST_PAGE_SECONDS, _RANKED_PAGE_SECONDS = 1.2, 3.0
_KEEP_TICKS_MILLISECONDS = 1000  # The most that a crash can cost.


class _Opened(NamedTuple):
    annotator: "Annotator"
    scale: "IntensityScale"
    last_label: str | None
    ticks: Ticks
    moves: Moves


class FolderSession(QObject):
    """One folder in the panel. The GUI thread never waits on its `Annotator`: all calls go through a worker.

    Attributes
    ----------
    label : str
        The label being worked on, or `UNNAMED`.
    ticks, skipped : dict
        By label: what has been ticked and not yet submitted, and the paths that were skipped.
    moves : dict
        The classes that a person has given under Sort, and not yet accepted.
    returned : set of str
        The labels with ticks from an earlier time that have not been shown yet.
    opened : Signal()
        The folder has been scanned.
    settled : Signal()
        A folder that was opened as remembered has its first page, so slower checks may start.
    imported : Signal()
        Labels have come in from elsewhere.
    stale : Signal(bool)
        The page must be made anew; True if it should stay scrolled where it is.
    indexing_ended : Signal(str)
        "done", "offline" (there are no weights for deep features) or "stopped".
    said, failed : Signal(str)
    """

    opened = Signal()
    settled = Signal()
    imported = Signal()
    stale = Signal(bool)
    indexing_ended = Signal(str)
    said = Signal(str)
    failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.annotator: Annotator | None = None
        self.scale: IntensityScale | None = None
        self.options: dict[str, Any] = {}
        self.label = UNNAMED
        self.labels: list[str] = []
        self.ticks: defaultdict[str, dict[str, Tick]] = defaultdict(dict)
        self.skipped: defaultdict[str, set[str]] = defaultdict(set)
        self.returned: set[str] = set()
        self.moves: Moves = {}
        self._waiting: Waiting | None = None
        keeper = QTimer(self)
        keeper.timeout.connect(self.keep_ticks)
        keeper.start(_KEEP_TICKS_MILLISECONDS)
        self.indexer, self.writer, self.tasks = Worker(self), Worker(self), Worker(self)
        self.writer.failed.connect(self.failed)
        self._first_page = QTimer(self)
        self._first_page.setInterval(50)
        self._first_page.timeout.connect(self._offer_first_page)
        self._deadline = 0.0
        # While a folder is being chosen, there is time for the slow imports.
        self._preloader = Worker(self)
        later(self, self._preload, 200).start()
        self._to_close: list[Annotator] = []
        self.destroyed.connect(partial(_close, self._to_close))

    @property
    def is_starting(self) -> bool:
        """Whether the first page is held back a moment, for the first features."""
        return self._first_page.isActive()

    @property
    def has_unsubmitted(self) -> bool:
        """Whether any tick or move is waiting."""
        return any(self.ticks.values()) or bool(self.moves)

    def open(self, folder: Path, *, rebuild: bool = False, remembered: bool = True, **options: Any) -> None:
        """Open a folder, with `Annotator`'s options, and index it. What is open stays so if that fails.

        With ``remembered``, a large folder is shown as it was last time, and its files are looked at meanwhile.
        """
        if self._refuses_more():
            return

        waiting = Waiting(folder.expanduser().resolve())

        def work(progress: Progress, cancel: threading.Event) -> _Opened:
            from napari_flock.annotation.annotator import Annotator

            if folder.is_dir() and next(walk(folder.resolve()), None) is None:  # It should not get a project.
                raise InputError(f"{folder} holds no TIFF, PNG or JPEG image, nor do its subfolders.")
            annotator = Annotator(folder, **options)
            try:
                annotator.scan(remembered=remembered, progress=progress, cancel=cancel)
                scale = annotator.thumbnails.scale(Job(progress, cancel).part(0, 0), refit=rebuild)
                ticks, moves = waiting.take(annotator, annotator.labels or [UNNAMED])
                return _Opened(annotator, scale, annotator.last_label(), ticks, moves)
            except BaseException:
                annotator.close()
                raise

        def done(result: _Opened) -> None:
            former, (self.annotator, self.scale, last_label, ticks, moves) = self.annotator, result
            if former is None or former.folder != self.annotator.folder:
                self.keep_ticks(leaving=True)
                self.label, self.labels = next(iter(ticks), last_label or UNNAMED), []
                self.ticks.clear()
                self.ticks.update(ticks)
                self.moves = moves
                self._waiting, self.returned = waiting, set(ticks)
            self.skipped.clear()
            _close(self._to_close)
            self._to_close[:] = [self.annotator]
            self.options = options
            self._deadline = time.monotonic() + (_FIRST_PAGE_SECONDS if last_label is None else _RANKED_PAGE_SECONDS)
            self._first_page.start()
            self.opened.emit()
            self.index(rebuild=rebuild)

        self.indexer.start(work, done, step="Opening the folder", stopped=self._on_open_stopped)

    def reopen(self, **changes: Any) -> None:
        """Open the same folder again, which finds new and changed files, with some options changed."""
        if self.annotator is not None:
            self.open(self.annotator.folder, remembered=False, **(self.options | changes))

    def index(self, *, rebuild: bool = False) -> None:
        """Start or resume the indexing."""
        annotator, outcome = self.annotator, ["stopped"]
        assert annotator is not None

        def work(progress: Progress, cancel: threading.Event) -> None:
            from napari_flock.features.weights import WeightsUnavailable

            def report(share: float, step: str) -> None:
                progress(share, f"{step}: {share:.0%}. You can mark meanwhile" if step == "Indexing" else step)

            try:
                annotator.index(rescan=False, rebuild=rebuild, progress=report, cancel=cancel)
            except WeightsUnavailable:
                outcome[0] = "offline"
                raise

        self.indexer.start(
            work,
            lambda _: self.indexing_ended.emit("done"),
            step="Indexing",
            stopped=lambda: self.indexing_ended.emit(outcome[0]),
        )

    def write(
        self,
        work: Callable[["Annotator"], Result],
        done: Callable[[Result], object] | None = None,
        *,
        stopped: Callable[[], object] | None = None,
    ) -> bool:
        """Make one quick change, and call ``done`` once it is on disk. Returns False if another is under way."""
        if (annotator := self.annotator) is None or self.writer.busy:
            return False
        self.writer.start(lambda *_: work(annotator), done or (lambda _: self.stale.emit(True)), stopped=stopped)
        return True

    def run(self, step: str, work: Callable[..., Result], done: Callable[[Result], object]) -> None:
        """Call ``work(annotator, progress=, cancel=)`` with a progress bar, beside the marking."""
        if not self._refuses_more():
            annotator = self.annotator
            self.tasks.start(
                lambda progress, cancel: work(annotator, progress=progress, cancel=cancel), done, step=step
            )

    def keep_ticks(self, *, leaving: bool = False) -> None:
        """Put the unsubmitted ticks and moves on disk, from where they come back when the folder is next opened."""
        if self._waiting is not None:
            try:
                self._waiting.keep(self.ticks, self.moves, even_if_unchanged=leaving)
            except StorageError as error:
                self.failed.emit(f"Submit before you close the panel, or your ticks and moves are lost. {error}")

    def look_for_changes(self) -> None:
        """Check a remembered listing against the folder, and open it anew if it differs. Exports wait for that."""
        annotator = self.annotator
        if annotator is not None and annotator.parts.project.is_remembered and not self.tasks.busy:
            project = annotator.parts.project
            project.is_remembered = False
            self.settled.emit()
            self.tasks.start(
                lambda progress, cancel: project.has_changed(progress=progress, cancel=cancel),
                lambda has_changed: self._take_in_changes() if has_changed else None,
                step="Looking for new and changed files",
            )

    def report(self, text: str) -> None:
        """Say what a change has done, and show its effect."""
        self.stale.emit(True)
        self.said.emit(text)

    def _take_in_changes(self) -> None:
        if self.writer.busy:
            QTimer.singleShot(50, self._take_in_changes)
        else:
            self.reopen()

    def _preload(self) -> None:
        self._preloader.start(_load_ranking)

    def _refuses_more(self) -> bool:
        if self.tasks.busy or self.writer.busy:
            self.failed.emit("Wait for the work under way to finish, or cancel it.")
        return self.tasks.busy or self.writer.busy

    def _on_open_stopped(self) -> None:
        if self.annotator is not None and not self.annotator.is_indexed:
            self.indexing_ended.emit("stopped")

    def _offer_first_page(self) -> None:
        assert self.annotator is not None
        if self.annotator.n_indexed or not self.indexer.busy or time.monotonic() > self._deadline:
            self._first_page.stop()
            self.stale.emit(False)


def _load_ranking(*_: object) -> None:
    """Import what a first page needs, and start numba, whose first kernel takes most of a second."""
    import numpy as np

    from napari_flock.ranking.space import Space

    for name in ("annotation.annotator", "ranking.ranker", "ranking.class_ranker"):
        import_module(f"napari_flock.{name}")
    Space.build(row := np.ones((1, 2), np.float32)).like(row, 1)


def _close(annotators: "list[Annotator]", *_: object) -> None:
    """Close them without waiting for a write that is under way."""
    for annotator in annotators:
        threading.Thread(target=annotator.close).start()
