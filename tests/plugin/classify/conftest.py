import pytest
from qtpy.QtCore import QItemSelectionModel
from qtpy.QtWidgets import QPushButton

from napari_flock.plugin.classify.widget import ClassifyWidget


class Panel:
    """Works the widget as a person would, and waits for it."""

    def __init__(self, qtbot, viewer, widget):
        self.qtbot, self.viewer, self.widget = qtbot, viewer, widget

    @property
    def results(self):
        return self.widget.results

    @property
    def layer(self):
        return self.results.editor.layer

    @property
    def message(self):
        return self.widget.status.message.text()

    def wait(self, *, error=False):
        self.qtbot.waitUntil(lambda: not self.widget.busy, timeout=120_000)
        assert self.widget.status.is_error == error, self.message
        return self.layer

    def counted(self):
        self.qtbot.waitUntil(
            lambda: not (self.results.editor.is_counting or self.results.count.redrawer.busy), timeout=60_000
        )
        return self.layer.features

    def press(self, text, *, error=False):
        (button,) = [each for each in self.widget.findChildren(QPushButton) if each.text() == text]
        assert button.isEnabled()
        button.click()
        return self.wait(error=error)

    def select(self, *labels):
        table, flags = self.results.table, QItemSelectionModel.SelectionFlag
        table.clearSelection()
        for label in labels:
            table.selectionModel().select(table.model().index(label - 1, 0), flags.Select | flags.Rows)

    def rename(self, label, name):
        model = self.results.table.model()
        model.setData(model.index(label - 1, 1), name)

    def slide_to(self, count):
        self.results.count.slider.setValue(sorted(self.widget.session.classes.model.scores).index(count))
        return self.wait()

    def fix_pixels(self):
        """Make strokes change only their own pixels."""
        self.results.correct.mode.setCurrentText("fixes only its own pixels")

    def stroke(self, label, place, *, error=False):
        """Paint an example, with the panel's brush."""
        self.results.brush.paint(label)
        self.wait()
        self.examples.paint(place, label)
        return self.wait(error=error)

    @property
    def examples(self):
        return self.results.teaching.layer

    def column(self, number):
        model = self.results.table.model()
        return [model.index(row, number).data() for row in range(model.rowCount())]


@pytest.fixture(autouse=True)
def _own_unsaved_work(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("unsaved")
    monkeypatch.setattr("napari_flock.workflows.work.backups._folder", lambda: folder)


@pytest.fixture
def panel(qtbot, viewer_model):
    widget = ClassifyWidget(viewer_model)
    qtbot.addWidget(widget)
    return Panel(qtbot, viewer_model, widget)


@pytest.fixture
def docked(qtbot, real_viewer):
    _, widget = real_viewer.window.add_plugin_dock_widget("napari-flock", "Classify pixels (DCPSO)")
    return Panel(qtbot, real_viewer, widget)


@pytest.fixture
def classified(panel, stripes):
    """The panel after Classify on three stripes of 48 x 20 pixels."""
    panel.viewer.add_image(stripes()[0], name="stripes", scale=(0.5, 0.5), units="um")
    panel.widget.inputs.settings["n_clusters"].value = 3
    panel.press("Classify")
    return panel
