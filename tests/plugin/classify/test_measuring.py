import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QPlainTextEdit

from napari_flock.analysis import class_map
from napari_flock.analysis.objects import blockwise
from napari_flock.plugin.qt import dialogs


@pytest.fixture
def stage(classified):
    return classified.results.measure


def save(panel, monkeypatch, entry, path):
    menu = panel.results.measure.menu
    menu.fill()
    monkeypatch.setattr(dialogs, "ask_target", lambda *_: path)
    next(action for action in menu.actions() if action.text().startswith(entry)).trigger()
    panel.wait()


def test_objects_follow_painting_and_a_row_goes_to_its_object(classified, stage, monkeypatch, tmp_path):
    classified.fix_pixels()
    classified.layer.data_setitem(tuple(np.mgrid[5:11, 3:9].reshape(2, -1)), 3)
    classified.select(3)
    classified.press("Count objects")
    assert sorted(stage.answer.saved["area_µm2"]) == [9, 240]
    stage.table.sortByColumn(1, Qt.SortOrder.AscendingOrder)
    stage.table.clicked.emit(stage.table.model().index(0, 0))
    assert classified.viewer.scene.camera.center[1:] == (4, 3)
    save(classified, monkeypatch, "Table of objects", tmp_path / "a.csv")
    save(classified, monkeypatch, "Map of objects", tmp_path / "a.tif")
    assert len(pd.read_csv(tmp_path / "a.csv")) == tifffile.imread(tmp_path / "a.tif").max() == 2
    assert "corrected by hand" in stage.menu.show_methods().findChild(QPlainTextEdit).toPlainText()

    classified.press("Count objects")
    assert [layer.name for layer in classified.viewer.layers].count("stripes objects") == 1
    classified.layer.data_setitem((np.array([0]), np.array([0])), 2)
    classified.counted()
    assert stage.answer is None
    assert classified.layer.visible


def test_the_class_chosen_on_one_layer_is_not_taken_for_another(classified, stage):
    stage.which.setCurrentIndex(0)
    classified.rename(1, "ground")
    assert stage.which.currentText() == "ground"
    classified.press("Classify")
    assert stage.which.currentText() == "Class 3"


def test_accuracy_and_change_against_a_layer(classified, stage):
    reference = np.array(classified.layer.data)
    reference[:12, :10] = 2
    classified.viewer.add_labels(reference, name="truth", scale=(0.5, 0.5), units="um")
    stage.other.setCurrentText("truth")
    classified.press("Accuracy")
    assert "95.8%" in stage.headline.text()
    assert "by overlap" in classified.message
    assert np.count_nonzero(classified.viewer.layers["stripes disagreement"].data) == 120
    classified.press("Change since")
    assert stage.answer.shown.iloc[0].tolist()[:3] == ["Class 2", "Class 1", 30]


def test_points_with_a_class_are_a_reference(classified, stage):
    for code, name in enumerate(("a", "b", "c"), 1):
        classified.rename(code, name)
    features = {"class": ["c", "a", "b", "b"]}
    classified.viewer.add_points([(5, 25), (5, 2), (5, 15), (9, 2)], name="points", features=features, units="um")
    stage.other.setCurrentText("points")
    classified.press("Accuracy")
    assert "75.0%" in stage.headline.text()


def test_a_reference_of_another_shape_is_refused(classified, monkeypatch, tmp_path):
    tifffile.imwrite(tmp_path / "other.tif", np.ones((9, 9), np.uint8))
    monkeypatch.setattr(dialogs, "ask_file", lambda *_: tmp_path / "other.tif")
    classified.press("Accuracy", error=True)
    assert "9 x 9" in classified.message


def test_maps_too_large_to_hold_are_shown_and_saved(classified, stage, monkeypatch, tmp_path):
    for module in (class_map, blockwise):
        monkeypatch.setattr(module, "MOST_BYTES_HELD", 0)
    tifffile.imwrite(tmp_path / "before.tif", np.ones(classified.layer.data.shape, np.uint8))
    monkeypatch.setattr(dialogs, "ask_file", lambda *_: tmp_path / "before.tif")
    for text, kind, pixels in (("Count objects", "objects", 960), ("Change since", "change", 2880)):
        classified.press(text)
        assert not isinstance(stage.answer.source.labels, np.ndarray)
        assert np.count_nonzero(classified.viewer.layers[f"stripes {kind}"].data[:, :]) == pixels
        save(classified, monkeypatch, f"Map of {kind}", tmp_path / f"{kind}.tif")
        assert np.count_nonzero(tifffile.imread(tmp_path / f"{kind}.tif")) == pixels


def test_an_answer_too_wide_for_the_screen_gets_a_pyramid(classified, monkeypatch):
    monkeypatch.setattr("napari_flock.plugin.classify.measure.answers.LARGEST_TEXTURE", 32)
    classified.press("Count objects")
    assert classified.viewer.layers["stripes objects"].data.shapes[:2] == ((48, 60), (24, 30))


def test_points_of_one_class_give_its_recall(classified, stage):
    places = [(5000, 25_000), (9000, 25_000), (7000, 27_000), (5000, 2000)]
    classified.viewer.add_points(places, name="cells", units="nm")
    stage.other.setCurrentText("cells")
    classified.press("Accuracy")
    assert "75.0%" in stage.headline.text()
    assert "on 4 pixels" in stage.headline.text()


def test_an_answer_goes_when_napari_undoes_a_stroke(classified, stage):
    classified.fix_pixels()
    classified.layer.paint((10, 10), 3)
    classified.counted()
    classified.press("Count objects")
    classified.counted()
    assert len(stage.answer.saved) == 2
    classified.layer.visible = True
    classified.layer.undo()
    classified.counted()
    assert stage.answer is None


def test_the_panel_asks_which_field_holds_the_classes(classified, stage, monkeypatch, tmp_path):
    points = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [x, 20]},
            "properties": {"y2019": a, "y2024": b},
        }
        for x, a, b in ((5, 1, 1), (9, 2, 1), (30, 2, 2), (50, 2, 3), (500, 1, 1))
    ]
    (tmp_path / "plots.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": points}))
    monkeypatch.setattr(dialogs, "ask_file", lambda *_: tmp_path / "plots.geojson")
    monkeypatch.setattr(dialogs.QInputDialog, "getItem", lambda *given: (given[3][1], True))
    classified.press("Accuracy")
    assert stage.answer.saved["reference_pixels"].tolist() == [2, 1, 1]


def test_examples_make_way_for_an_answer_and_come_back_with_the_classes(classified):
    classified.stroke(1, (24, 10))
    assert not classified.press("Count objects").visible
    assert not classified.examples.visible
    classified.press("Undo")
    assert classified.layer.visible
    assert classified.examples.visible
