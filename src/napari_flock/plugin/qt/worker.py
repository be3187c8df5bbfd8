"""Running work off the GUI thread, and showing how it goes.

The thread never touches Qt. It leaves its progress and outcome in a plain object that a timer reads, so
a widget may be destroyed at any moment, and a flood of progress reports costs the GUI nothing.
"""

import atexit
import html
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from qtpy.QtCore import QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QLabel, QProgressBar, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from napari_flock.errors import Cancelled, FlockError
from napari_flock.execution import Progress

Result = TypeVar("Result")

_POLL_MILLISECONDS = 4
_QUICK_MILLISECONDS = 400
_BAR_STEPS = 1000
_ERROR_STYLE = "color: #e5534b;"  # Legible on both the dark and the light theme.
_log = logging.getLogger(__name__)


class _Run(threading.Thread):
    """One piece of work, with the last progress that it reported and, at its end, its result or error."""

    def __init__(self, work: Callable[[Progress, threading.Event], Any], step: str) -> None:
        super().__init__(name="napari-flock worker", daemon=True)
        self._work: Any = work
        self.cancel = threading.Event()
        self.progress = (0.0, step)
        self.result: Any = None
        self.error: Exception | None = None
        self.posts: deque[Callable[[], object]] = deque()

    def run(self) -> None:
        try:
            self.result = self._work(self._report, self.cancel)
        except Exception as error:
            self.error = error
        finally:
            self._work = None

    def _report(self, share: float, step: str) -> None:
        self.progress = (share, step)


_runs: weakref.WeakSet[_Run] = weakref.WeakSet()
_cancellers: set[Callable[..., None]] = set()


def post(call: Callable[[], object]) -> None:
    """From a worker's work, have ``call()`` made on the GUI thread, unless the work is over by then."""
    if isinstance(run := threading.current_thread(), _Run):
        run.posts.append(call)


@atexit.register
def stop_all() -> None:
    """Cancel all work and wait for it, so that no thread is cut off with a file half written."""
    runs = list(_runs)
    for run in runs:
        run.cancel.set()
    for run in runs:
        run.join()


class Worker(QObject):
    """Runs one piece of work at a time on a thread. New work supersedes what is running.

    Read layers and widgets before `start`, and touch them only in ``done``. The work is cancelled when the
    worker's parent is destroyed.

    Attributes
    ----------
    busy_changed : Signal(bool)
    progressed : Signal(float, str)
        The share done and the name of the step.
    failed : Signal(str)
        Why the work failed, in plain text.
    cancelled : Signal()
    """

    busy_changed = Signal(bool)
    progressed = Signal(float, str)
    failed = Signal(str)
    cancelled = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._current: tuple[_Run, Callable[[Any], object] | None, Callable[[], object] | None] | None = None
        self.is_quick = False
        self._shown: tuple[float, str] | None = None
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MILLISECONDS)
        self._timer.timeout.connect(self._poll)
        self._events: weakref.WeakSet[threading.Event] = weakref.WeakSet()
        self.destroyed.connect(_canceller(self._events))  # closeEvent never reaches a dock widget.

    @property
    def busy(self) -> bool:
        """Whether a result is awaited."""
        return self._current is not None

    def start(
        self,
        work: Callable[[Progress, threading.Event], Result],
        done: Callable[[Result], object] | None = None,
        *,
        step: str = "Working",
        stopped: Callable[[], object] | None = None,
        quick: bool = False,
    ) -> None:
        """Call ``work(progress, cancel)`` on a thread, then ``done(result)`` on the GUI thread.

        ``step`` is shown until the work reports one of its own. ``stopped()`` is called in place of ``done``
        if the work fails or is cancelled. Superseded work calls neither. A `FlockError` from ``done`` is
        reported like one from the work. ``quick`` says that the work is usually over in a moment, so that a
        `StatusRow` moves the panel's controls for it only if it lasts.
        """
        self.is_quick = quick
        was_busy = self._current is not None
        if self._current is not None:
            self._current[0].cancel.set()
        run = _Run(work, step)
        self._current, self._shown = (run, done, stopped), run.progress
        self._events.add(run.cancel)
        if not was_busy:
            self.busy_changed.emit(True)
        self.progressed.emit(*run.progress)
        self._timer.start()
        run.start()
        _runs.add(run)

    def cancel(self) -> None:
        """Ask the work to stop, and drop its result. The worker is free at once."""
        if self._current is not None:
            run, _, stopped = self._current
            run.cancel.set()
            self._release()
            if stopped is not None:
                stopped()
            self.cancelled.emit()

    def _release(self) -> None:
        self._current = None
        self._timer.stop()
        self.busy_changed.emit(False)

    def _poll(self) -> None:
        if self._current is None:
            return
        run, done, stopped = self._current
        if run.is_alive():
            if run.progress != self._shown:
                self._shown = run.progress
                self.progressed.emit(*self._shown)
            if run.posts:
                run.posts.popleft()()
        elif isinstance(run.error, Cancelled):
            self.cancel()
        elif run.error is not None:
            self._release()
            if stopped is not None:
                stopped()
            self.failed.emit(explain(run.error))
        else:
            self._release()
            try:
                if done is not None:
                    done(run.result)
            except FlockError as error:
                self.failed.emit(str(error))


def _canceller(events: Iterable[threading.Event]) -> Callable[..., None]:
    """Return a slot that sets the events. It is kept alive here: PyQt crashes on one collected with its sender."""

    def cancel(*_: object) -> None:
        for event in events:
            event.set()
        _cancellers.discard(cancel)

    _cancellers.add(cancel)
    return cancel


def explain(error: Exception) -> str:
    """Return the message for ``error``. One that we did not foresee is also logged, with its traceback."""
    if isinstance(error, FlockError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this. Close other layers or programs, and try again."
    _log.error("napari-flock failed", exc_info=error)
    return f"Unexpected error: {type(error).__name__}: {error}"


def plain_label(text: str = "") -> QLabel:
    """Return a label that wraps, never widens its panel, and shows markup as the text that it is."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return label


def plain_tooltip(text: str) -> str:
    """Return a tooltip that wraps, and shows markup as the text that it is."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>"


class StatusRow(QWidget):
    """A worker's progress bar and Cancel button, and a line for messages. Each takes room only when in use."""

    def __init__(self, worker: Worker, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.bar = QProgressBar()
        self.bar.setRange(0, _BAR_STEPS)
        self.bar.setTextVisible(False)
        self.bar.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.cancel_button = QPushButton("Cancel")
        self.message = plain_label()
        self.is_error = False
        self._worker, self._step = worker, ""
        self._delay = QTimer(self)
        self._delay.setSingleShot(True)
        self._delay.setInterval(_QUICK_MILLISECONDS)
        self._delay.timeout.connect(self._show_progress)
        row = QHBoxLayout()
        row.addWidget(self.bar, 1)
        row.addWidget(self.cancel_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addLayout(row)
        layout.addWidget(self.message)

        self.cancel_button.clicked.connect(worker.cancel)
        worker.busy_changed.connect(self._on_busy_changed)
        worker.progressed.connect(self._on_progressed)
        worker.failed.connect(self.show_error)
        worker.cancelled.connect(self._on_cancelled)
        self._on_busy_changed(False)

    def show_message(self, text: str, *, is_error: bool = False) -> None:
        """Show ``text`` until the next message or the next piece of work."""
        if is_error != self.is_error:
            self.message.setStyleSheet(_ERROR_STYLE if is_error else "")
        self.is_error = is_error
        self.message.setText(text)
        self.message.setVisible(bool(text))

    def show_error(self, text: str) -> None:
        """Show ``text`` as an error."""
        self.show_message(text, is_error=True)

    def _on_busy_changed(self, busy: bool) -> None:
        self._delay.stop()
        self.show_message("")
        self.bar.hide()
        self.cancel_button.hide()
        if busy and self._worker.is_quick:
            self._delay.start()
        elif busy:
            self._show_progress()

    def _show_progress(self) -> None:
        self.bar.show()
        self.cancel_button.show()
        self.show_message(self._step)

    def _on_progressed(self, share: float, step: str) -> None:
        self._step = f"{step}…"
        self.bar.setValue(round(share * _BAR_STEPS))
        if not self._delay.isActive():
            self.show_message(self._step)

    def _on_cancelled(self) -> None:
        self.show_message("Cancelled.")
