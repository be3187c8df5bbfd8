import shutil

import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_flock.plugin.annotate import marking
from napari_flock.plugin.annotate.tabs import sort
from napari_flock.plugin.annotate.widget import AnnotateWidget


class Person:
    """Uses the panel by mouse and keyboard, and waits for it as a person would."""

    def __init__(self, widget, qtbot):
        self.widget, self.grid, self.session, self.qtbot = widget, widget.grid, widget.session, qtbot

    def wait(self):
        widget, session = self.widget, self.session
        workers = (session.indexer, session.writer, session.tasks, widget.marking.pager, widget.loader)
        workers += (widget.sort_tab.estimator, widget.sort_tab.rehearser)

        def is_idle():
            self.grid.viewport().repaint()
            widget.sort_tab.board.viewport().repaint()
            return not session.is_starting and not any(worker.busy for worker in workers)

        self.qtbot.waitUntil(is_idle, timeout=60_000)

    def open(self, folder, label="bright", **options):
        self.widget.open_folder(folder, **{"features": "classic", **options})
        self.wait()
        if label:
            self.name(label)
        return self

    def name(self, text):
        box = self.widget.label_bar.name
        box.setFocus()
        box.setText(text)
        QTest.keyClick(box, Qt.Key.Key_Return)
        self.wait()

    def click(self, tile, button=Qt.MouseButton.LeftButton, modifier=Qt.KeyboardModifier.NoModifier):
        QTest.mouseClick(self.grid.viewport(), button, modifier, self.grid.box(tile).center())

    def press(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        QTest.keyClick(self.grid, getattr(Qt.Key, f"Key_{key}"), modifier)
        self.wait()

    def answer(self):
        """Tick the bright cells that are in view, and submit."""
        for tile in sorted(self.grid.page.seen):
            if self.grid.page.path(tile).startswith("bright"):
                self.click(tile)
        self.press("Return")

    def go_to(self, tab):
        self.widget.workspace.tab_bar.setCurrentIndex(["Find", "Groups", "Review", "Finish", "Sort"].index(tab))
        self.wait()

    def choose(self, menu, text):
        menu.aboutToShow.emit()
        next(action for action in menu.actions() if action.text().startswith(text)).trigger()
        self.wait()

    @property
    def page(self):
        return [self.grid.page.path(tile) for tile in range(len(self.grid.page))]

    @property
    def ticks(self):
        return {self.page.index(path): tick.choice.name for path, tick in self.grid.page.ticks.items()}

    @property
    def message(self):
        return self.widget.status.message.text()


@pytest.fixture(scope="session")
def _indexed_cells(tmp_path_factory):
    from napari_flock import Annotator

    folder, random = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    for number in range(90):
        kind = "dim" if number % 2 else "bright"
        pixels = random.normal([[[900]], [[4000 if kind == "bright" else 500]], [[700]]], 60, (3, 16, 16))
        (folder / kind).mkdir(exist_ok=True)
        path = folder / kind / f"A0{1 + number % 3}_{number:02d}.tif"
        tifffile.imwrite(path, pixels.astype(np.uint16), imagej=True, metadata={"axes": "CYX"})
    with Annotator(folder, features="classic") as annotator:
        annotator.index()
    return folder


@pytest.fixture
def cells(_indexed_cells, tmp_path):
    """45 bright and 45 dim crops of three 16-bit channels."""
    return shutil.copytree(_indexed_cells, tmp_path / "cells")


@pytest.fixture
def make_person(qtbot, monkeypatch):
    for module in (marking, sort):
        monkeypatch.setattr(module, "DOUBLE_PRESS_SECONDS", 0)
    return lambda widget: Person(widget, qtbot)


@pytest.fixture
def newcomer(viewer_model, qtbot, make_person):
    widget = AnnotateWidget(viewer_model)
    qtbot.addWidget(widget)
    widget.resize(480, 620)
    widget.show()
    widget.view.follow.value = False
    return make_person(widget)


@pytest.fixture
def person(newcomer, cells):
    return newcomer.open(cells)
