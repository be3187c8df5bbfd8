import threading

import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_flock.errors import InputError
from napari_flock.plugin.qt.worker import StatusRow, Worker, plain_tooltip


@pytest.fixture
def running(qtbot):
    parent = QWidget()
    worker = Worker(parent)
    yield worker, StatusRow(worker, parent)
    parent.deleteLater()


def test_work_runs_on_a_thread_and_reports_on_the_gui_thread(qtbot, running):
    worker, status = running
    go, seen = threading.Event(), []

    def work(progress, cancel):
        progress(0.25, "Counting")
        go.wait(5)
        return threading.current_thread()

    worker.start(work, lambda thread: seen.append((thread, threading.current_thread())))
    qtbot.waitUntil(lambda: status.message.text() == "Counting…")
    assert status.bar.value() == status.bar.maximum() // 4
    go.set()
    qtbot.waitUntil(lambda: not worker.busy)
    assert seen[0][0] is not threading.main_thread()
    assert seen[0][1] is threading.main_thread()
    assert status.bar.isHidden()


def test_newer_work_supersedes_older(qtbot, running):
    worker, _ = running
    results = []
    worker.start(lambda _, cancel: cancel.wait(5) and "old", results.append)
    worker.start(lambda *_: "new", results.append)
    qtbot.waitUntil(lambda: not worker.busy)
    qtbot.wait(30)
    assert results == ["new"]


def test_cancel_frees_the_worker_at_once_and_drops_the_result(qtbot, running):
    worker, status = running
    calls = []
    worker.start(lambda _, cancel: cancel.wait(5), calls.append, stopped=lambda: calls.append("stopped"))
    status.cancel_button.click()
    assert not worker.busy
    qtbot.wait(30)
    assert (calls, status.message.text()) == (["stopped"], "Cancelled.")


@pytest.mark.parametrize(
    ("error", "text"),
    [(InputError("<b>bad</b>"), "<b>bad</b>"), (RuntimeError("x"), "Unexpected error: RuntimeError: x")],
)
def test_errors_are_shown_as_plain_text(qtbot, running, error, text):
    worker, status = running

    def work(*_):
        raise error

    worker.start(work)
    qtbot.waitUntil(lambda: not worker.busy)
    assert (status.message.text(), status.is_error) == (text, True)
    assert status.message.textFormat() == Qt.TextFormat.PlainText


def test_destroying_the_parent_cancels_the_work(qtbot):
    parent, stopped = QWidget(), threading.Event()
    Worker(parent).start(lambda _, cancel: cancel.wait(5) and stopped.set())
    parent.deleteLater()
    qtbot.waitUntil(stopped.is_set)


def test_tooltips_keep_markup_as_text():
    assert "&lt;img src=x&gt;" in plain_tooltip("<img src=x>")
