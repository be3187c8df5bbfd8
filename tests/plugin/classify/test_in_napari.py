import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QLineEdit, QPushButton

from napari_flock.plugin import commands
from napari_flock.samples import sample_path

pytestmark = [pytest.mark.viewer, pytest.mark.filterwarnings("error:Private attribute:FutureWarning")]


def test_the_sample_brain_is_classified_corrected_and_fits_a_small_screen(docked, tmp_path):
    docked.viewer.open_sample("napari-flock", "brain")
    layer = docked.press("Classify")
    assert layer.features["index"].tolist() == [1, 2, 3]
    assert 1500 < layer.features["volume_mL"].sum() < 2100
    docked.fix_pixels()
    layer.paint((90, 100, 100), 3)
    docked.select(1, 2)
    assert docked.press("Merge").data[90, 100, 100] == 2
    docked.results.outputs.save_labels(tmp_path / "labels.nii.gz")
    docked.wait()
    assert (tmp_path / "labels.tsv").exists()

    window = docked.widget.window()
    window.resize(1366, 768)
    window.show()
    docked.qtbot.wait(100)
    assert window.height() <= 768
    assert docked.widget.stages.scroll_area.horizontalScrollBar().maximum() == 0
    buttons = [button for button in docked.widget.findChildren(QPushButton) if button.isVisible()]
    assert [button.text() for button in buttons if button.width() < button.sizeHint().width()] == []


def test_removing_the_dock_in_mid_run_is_safe(docked, stripes):
    viewer = docked.viewer
    viewer.add_image(stripes((600, 600))[0])
    docked.widget.classify()
    viewer.window.remove_dock_widget(docked.widget)
    docked.qtbot.wait(100)
    viewer.add_image(np.zeros((5, 5)))
    viewer.layers.clear()
    assert not viewer.window.dock_widgets


def test_the_file_menu_opens_an_image_through_the_widget(docked, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(sample_path("scene"))], ""))
    commands.open_image()
    docked.wait()
    assert len(docked.widget.inputs.chosen_layers()) == 4


def test_a_name_is_typed_into_the_table_and_no_key_reaches_napari(docked, stripes):
    docked.viewer.add_image(stripes()[0])
    layer, table = docked.press("Classify"), docked.results.table
    docked.widget.window().show()
    place = table.visualRect(table.model().index(1, 1)).center()
    docked.qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=place)
    docked.qtbot.mouseDClick(table.viewport(), Qt.MouseButton.LeftButton, pos=place)
    editor = table.findChild(QLineEdit)
    docked.qtbot.keyClicks(editor, "zone 2")
    docked.qtbot.keyClick(editor, Qt.Key.Key_Return)
    docked.qtbot.waitUntil(lambda: layer.features["name"][1] == "zone 2")
    assert (layer.mode, layer.selected_label, layer.show_selected_label) == ("pan_zoom", 2, True)


def test_the_table_keeps_its_room_in_every_stage_with_both_panels_open(docked, stripes):
    docked.viewer.add_image(stripes()[0])
    docked.press("Classify")
    window, tabs = docked.widget.window(), docked.widget.stages.tabs
    window.resize(1366, 768)
    window.show()
    docked.viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
    docked.qtbot.wait(100)
    docked.widget.parent().raise_()
    window.resize(1366, 768)
    for stage in range(tabs.count()):
        tabs.setCurrentIndex(stage)
        docked.qtbot.wait(50)
        assert window.height() <= 768
        assert docked.results.table.height() >= 170
        assert docked.widget.stages.scroll_area.verticalScrollBar().maximum() == 0
