import numpy as np
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_flock.annotation.project import location
from napari_flock.plugin.annotate.menus.forms import Form, Report
from napari_flock.plugin.qt import dialogs


@pytest.fixture
def chooses(monkeypatch):
    def answer_with(path):
        for name in ("ask_file", "ask_folder", "ask_target"):
            monkeypatch.setattr(dialogs, name, lambda *_: path)

    return answer_with


def test_from_pages_to_an_audit_and_rates_by_well(person, chooses, tmp_path):
    finish = person.widget.finish_tab
    person.go_to("Finish")
    assert "Mark some images" in person.grid.page.empty_text
    person.go_to("Find")
    person.answer()
    person.go_to("Finish")
    assert person.grid.page.scores is not None
    finish.audit_button.click()
    person.wait()
    assert person.grid.page.scores is None
    person.answer()
    finish.audit_button.click()
    person.wait()
    assert "Precision above 0.50: 100%" in finish.estimate.text()
    finish.predict_button.click()
    person.wait()
    chooses(tmp_path / "rates.csv")
    person.choose(person.widget.export_menu, "Counts")
    form = person.widget.findChild(Form)
    assert "well = A01" in form.outcome.text()
    form.accept()
    person.wait()
    assert pd.read_csv(tmp_path / "rates.csv")["rate"].tolist() == [1, 1, 1, 0, 0, 0]
    person.choose(person.widget.export_menu, "Images that")
    tally = person.widget.marking.summary.tally
    assert len(pd.read_csv(tmp_path / "rates.csv")) == tally.yes + tally.predicted_yes == 45


def test_accepting_a_group_is_undone_in_one_step(person):
    person.answer()
    person.widget.view.page_size.value = 10
    person.go_to("Groups")
    before = person.widget.marking.summary.tally
    seen = len(person.grid.page.seen)
    person.click(0, Qt.MouseButton.RightButton)
    person.widget.groups_tab.accept_button.click()
    person.wait()
    after = person.widget.marking.summary.tally
    assert (after.yes - before.yes, after.no - before.no) == (seen - 1, 1)
    assert after.predicted_yes > 0
    person.widget.workspace.undo_button.click()
    person.wait()
    assert person.widget.marking.summary.tally == before


def test_like_a_layer(person, viewer_model, cells):
    viewer_model.add_image(tifffile.imread(cells / "dim" / "A02_01.tif"), channel_axis=0)
    viewer_model.layers.select_all()
    person.widget.find_tab.like_layers()
    person.wait()
    assert person.page[0] == "dim/A02_01.tif"


def test_double_click_opens_without_ticking(person, viewer_model, qtbot):
    person.click(1)
    QTest.mouseDClick(person.grid.viewport(), Qt.MouseButton.LeftButton, pos=person.grid.box(1).center())
    qtbot.waitUntil(lambda: len(viewer_model.layers) == 3)
    assert person.ticks == {}


def test_one_channel_is_shown_in_grey(person):
    for action in person.widget.view.channel_menu.actions()[::2]:
        action.trigger()
    person.wait()
    colour = person.widget.loader.get(int(person.grid.page.files[0])).toImage().pixelColor(4, 4)
    assert colour.red() == colour.green() == colour.blue()


def test_without_weights_classic_features_are_one_click_away(newcomer, cells, tmp_path):
    person = newcomer.open(cells, features="deep", weights=tmp_path)
    assert "classic" in person.widget.indexing_status.message.text()
    assert person.page
    person.widget.notice.buttons[0].click()
    person.wait()
    assert (person.session.annotator.features, person.session.annotator.is_indexed) == ("classic", True)


def test_channel_files_are_offered_to_be_joined(newcomer, tmp_path, qtbot):
    for number in range(8):
        tifffile.imwrite(tmp_path / f"{number // 2}_ch{number % 2}.tif", np.full((8, 8), number, np.uint16))
    person = newcomer.open(tmp_path)
    qtbot.waitUntil(person.widget.notice.isVisible)
    person.widget.notice.buttons[0].click()
    person.wait()
    assert len(person.page) == 4


def test_an_empty_folder_leaves_the_welcome_with_a_message(newcomer, tmp_path):
    newcomer.open(tmp_path, label=None)
    assert newcomer.widget.welcome.choose_button.isVisible()
    assert "holds no" in newcomer.widget.indexing_status.message.text()
    assert not any(tmp_path.iterdir())


def test_rows_that_an_import_leaves_out_are_shown(person, chooses, tmp_path):
    (tmp_path / "in.csv").write_text("path,label\ndim/A02_01.tif,dim\n<b>gone.tif,dim\n")
    chooses(tmp_path / "in.csv")
    person.choose(person.widget.folder_menu, "Import labels from a CSV")
    assert person.session.labels == ["bright", "dim"]
    assert "<b>gone.tif" in person.widget.findChild(Report).lines.toPlainText()


def test_objects_go_to_a_folder_and_their_labels_come_back_on_the_source(newcomer, viewer_model, chooses, tmp_path):
    objects = np.kron(np.arange(1, 10, dtype=np.uint8).reshape(3, 3), np.pad(np.ones((6, 6), np.uint8), 5))
    place = {"scale": (2, 3), "translate": (10, -5)}
    viewer_model.add_image(np.stack([objects * 100.0, objects * 7.0]), channel_axis=0, name=["a", "b"], **place)
    viewer_model.add_labels(objects, **place)
    chooses(tmp_path)
    newcomer.widget.welcome.features.value = "classic"
    newcomer.widget.cropping.ask_and_cut()
    newcomer.widget.findChild(Form).accept()
    newcomer.wait()
    newcomer.name("chosen")
    assert newcomer.session.scale.n_channels == 2
    newcomer.click(next(tile for tile, path in enumerate(newcomer.page) if path.endswith("value5.tif")))
    newcomer.press("Return")
    newcomer.choose(newcomer.widget.export_menu, "A Labels layer")
    layer = viewer_model.layers[-1]
    np.testing.assert_array_equal(layer.data, objects == 5)
    np.testing.assert_array_equal(layer.extent.world, viewer_model.layers["a"].extent.world)
    assert layer.features["label"].tolist() == ["", "chosen"]


def test_a_project_that_is_taken_elsewhere_keeps_its_marks(person, chooses, tmp_path, monkeypatch):
    monkeypatch.setattr(location, "_home", lambda: tmp_path / "user data")
    person.answer()
    tally = person.widget.marking.summary.tally
    chooses(tmp_path / "shared")
    person.choose(person.widget.folder_menu, "Keep the project")
    assert (person.session.annotator.project, person.widget.marking.summary.tally) == (tmp_path / "shared", tally)
    person.qtbot.waitUntil(lambda: location.locate_project(person.session.annotator.folder) == tmp_path / "shared")


def test_unlike_pictures_replace_each_others_layers_without_emptying_the_viewer(newcomer, viewer_model, tmp_path):
    ramp, counts = np.arange(3 * 20 * 20).reshape(3, 20, 20), []
    for number, pixels in enumerate([ramp.astype("u2"), (ramp / 1200).astype("f4"), ramp[:1].astype("u1")]):
        tifffile.imwrite(tmp_path / f"{number}.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    newcomer.open(tmp_path)
    viewer_model.layers.events.removed.connect(lambda: counts.append(len(viewer_model.layers)))
    tops = []
    for file in range(3):
        newcomer.grid.opened.emit(file)
        newcomer.qtbot.waitUntil(lambda: not newcomer.widget.follower.busy)
        tops.append(viewer_model.layers[-1].contrast_limits[1])
    assert tops == pytest.approx([1200, 1, 255], rel=0.02)
    assert counts == [3, 2, 1]


@pytest.mark.viewer
def test_the_real_canvas_survives_unlike_pictures(real_viewer, make_person, qtbot, tmp_path):
    for number, count in enumerate([3, 1, 3, 5, 3]):
        pixels = np.full((count, 20, 20), number, np.uint16)
        tifffile.imwrite(tmp_path / f"{number}.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    _, widget = real_viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
    real_viewer.show()
    make_person(widget).open(tmp_path)
    for file, count in enumerate([3, 1, 3, 5]):
        widget.grid.opened.emit(file)
        qtbot.waitUntil(lambda: not widget.follower.busy, timeout=60_000)
        assert len(real_viewer.layers) == count
