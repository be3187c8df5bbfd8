import numpy as np
import pytest
from qtpy.QtWidgets import QPushButton

pytestmark = [pytest.mark.viewer, pytest.mark.filterwarnings("error:Private attribute:FutureWarning")]


def test_the_sample_brain_is_classified_corrected_and_fits_a_small_screen(docked, tmp_path):
    docked.viewer.open_sample("napari-flock", "brain")
    layer = docked.press("Classify")
    assert layer.features["index"].tolist() == [1, 2, 3]
    assert 1500 < layer.features["volume_mL"].sum() < 2100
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
    assert docked.widget.scroll_area.horizontalScrollBar().maximum() == 0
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
