import threading
from dataclasses import fields

import dask.array as da
import numpy as np
import pytest
from qtpy.QtWidgets import QFileDialog

from napari_flock.pixels.settings import Settings
from napari_flock.plugin.classify import running
from napari_flock.plugin.classify.widget import ClassifyWidget


def names(viewer):
    return [layer.name for layer in viewer.layers]


@pytest.fixture
def gate(monkeypatch):
    """Hold each run until the gate is set or the run is cancelled."""
    opened, label = threading.Event(), running.label

    def held(request, model, progress, cancel):
        opened.cancel = cancel
        while not (opened.wait(0.005) or cancel.is_set()):
            pass
        return label(request, model, progress, cancel)

    monkeypatch.setattr(running, "label", held)
    return opened


def test_an_empty_panel_says_what_to_do(panel):
    assert "Open an image" in panel.widget.hint.text()
    panel.press("Classify", error=True)
    assert panel.message == "Open an image first."


def test_one_click_gives_a_layer_that_carries_its_count_table_and_settings(panel, stripes):
    panel.viewer.add_image(stripes()[0], scale=(0.5, 0.5), units="um")
    layer = panel.press("Classify")
    np.testing.assert_array_equal(layer.data, stripes()[1])
    assert layer.metadata["n_clusters"] == 3
    assert Settings(**layer.metadata["settings"]).random_state == 0
    assert layer.features["index"].tolist() == [1, 2, 3]
    assert layer.features["area_µm2"].tolist() == [240, 240, 240]
    assert panel.column(2) == ["960"] * 3


def test_every_setting_has_a_control_with_its_help_and_reaches_the_result(panel, stripes):
    controls = panel.widget.inputs.settings
    assert list(controls) == [setting.name for setting in fields(Settings)]
    assert all(len(control.tooltip) > 40 for control in controls.values())
    assert Settings(**panel.widget.inputs.read_settings()) == Settings()
    controls["n_clusters"].value, controls["random_state"].value = 2, 7
    panel.viewer.add_image(stripes()[0])
    layer = panel.press("Classify")
    assert (layer.data.max(), layer.metadata["settings"]["random_state"]) == (2, 7)


def test_the_newest_image_is_chosen_with_its_sister_channels(panel, stripes):
    panel.viewer.add_image(stripes()[0], name="older")
    panel.viewer.add_image(stripes(n_channels=2)[0], channel_axis=-1, name=["DAPI", "GFP"])
    assert [layer.name for layer in panel.widget.inputs.chosen_layers()] == ["DAPI", "GFP"]
    assert {"mean_DAPI", "mean_GFP"} <= set(panel.press("Classify").features)


def test_axes_are_shown_and_can_be_corrected(panel, stripes):
    panel.viewer.add_image(stripes((4, 48, 60))[0])
    axes = panel.widget.inputs.axes
    assert [axis.current_choice for axis in axes] == ["channel 4", "space 48", "space 60"]
    assert panel.press("Classify").data.shape == (48, 60)
    axes[0].value = "time"
    assert panel.press("Classify").data.shape == (4, 48, 60)
    axes[1].value = "time"
    panel.press("Classify", error=True)
    assert "at most one" in panel.message


def test_a_geotiff_taken_for_a_volume_is_classified_and_shown_as_a_scene(panel, geotiff, stripes):
    image, truth = stripes(n_channels=20)
    (layer,) = panel.viewer.open(geotiff("scene.tif", image))
    panel.qtbot.waitUntil(lambda: panel.widget.inputs.axes[2].value == "channel")
    panel.widget.inputs.settings["n_clusters"].value = 3
    labels = panel.press("Classify")
    np.testing.assert_array_equal(labels.data, truth)
    assert layer.data.shape == (20, 48, 60)
    assert labels.features["area_ha"].tolist() == pytest.approx([9.6] * 3)
    assert "area_ha" in panel.press("Classify").features


def test_a_mask_layer_keeps_or_leaves_out_and_does_not_outlive_its_image(panel, stripes):
    image, truth = stripes()
    panel.viewer.add_image(image)
    inputs = panel.widget.inputs
    mask = inputs.masks.add(panel.viewer.add_labels(truth).unique_id)
    mask.values.setText("2-3")
    np.testing.assert_array_equal(panel.press("Classify").data > 0, truth > 1)
    mask.values.setText("3")
    mask.mode.setCurrentText("leave out")
    np.testing.assert_array_equal(panel.press("Classify").data > 0, truth < 3)
    panel.viewer.add_image(image, name="second date")
    assert panel.press("Classify").data.all()


def test_a_mask_that_arrived_as_an_image_layer_can_be_chosen_whatever_its_name(panel, stripes):
    image, truth = stripes()
    inputs, layer = panel.widget.inputs, panel.viewer.add_image(image)
    mask = panel.viewer.add_image(np.where(truth > 1, 1.0, np.nan), name="none")
    inputs.images.value = [layer.unique_id]
    assert not inputs.request().masks
    inputs.masks.add(mask.unique_id)
    np.testing.assert_array_equal(panel.press("Classify").data > 0, truth > 1)


def test_running_again_replaces_only_an_untouched_layer(classified):
    classified.press("Classify")
    assert names(classified.viewer) == ["stripes", "stripes classes"]
    painted = classified.layer
    classified.fix_pixels()
    painted.paint((5, 5), 3)
    poked = classified.press("Classify")
    poked.data[0, 0] = 2
    classified.press("Classify")
    assert list(classified.viewer.layers)[1:3] == [painted, poked]
    assert painted.data[5, 5] == 3

    classified.viewer.layers.selection.active = painted
    assert classified.layer is painted


def test_cancel_adds_nothing(panel, stripes, gate):
    panel.viewer.add_image(stripes()[0])
    panel.widget.classify()
    assert not panel.widget.classify_button.native.isEnabled()
    panel.press("Cancel")
    panel.qtbot.waitUntil(lambda: hasattr(gate, "cancel") and gate.cancel.is_set())
    assert (len(panel.viewer.layers), panel.message) == (1, "Cancelled.")
    assert panel.widget.classify_button.native.isEnabled()


def test_deleting_the_layer_in_mid_run_stops_the_run(panel, stripes, gate):
    panel.viewer.add_image(stripes()[0])
    panel.widget.classify()
    panel.viewer.layers.clear()
    assert not panel.widget.busy
    assert "deleted" in panel.message


def test_renaming_and_moving_the_layer_in_mid_run_is_followed(panel, stripes, gate):
    image = panel.viewer.add_image(stripes()[0])
    panel.widget.classify()
    image.name, image.translate = "other", (5, 6)
    gate.set()
    assert tuple(panel.wait().translate) == (5, 6)


def test_closing_the_panel_in_mid_run_stops_the_run_and_a_new_one_takes_over(qtbot, viewer_model, stripes, gate):
    viewer_model.add_image(stripes()[0])
    widget = ClassifyWidget(viewer_model)
    gate.set()
    widget.classify()
    qtbot.waitUntil(lambda: not widget.busy, timeout=120_000)
    first_run = gate.cancel
    gate.clear()
    widget.classify()
    widget.deleteLater()
    qtbot.waitUntil(lambda: gate.cancel is not first_run and gate.cancel.is_set())
    viewer_model.layers[1].paint((5, 5), 3)
    viewer_model.add_image(stripes()[0])

    again = ClassifyWidget(viewer_model)
    qtbot.addWidget(again)
    assert again.results.editor.layer is viewer_model.layers[1]


def test_a_fully_masked_image_gets_a_message(panel):
    panel.viewer.add_image(np.ones((20, 30)))
    panel.widget.inputs.masks.add(panel.viewer.add_labels(np.zeros((20, 30), np.uint8)).unique_id)
    panel.press("Classify", error=True)
    assert "Unexpected" not in panel.message


def test_an_image_larger_than_memory_gets_a_lazy_pyramid_and_an_estimate(panel, stripes, monkeypatch):
    monkeypatch.setattr(running, "laziness", lambda record: True)
    image, truth = stripes((96, 120))
    full = da.from_array(image, chunks=32)
    panel.viewer.add_image([full, full[::2, ::2]], multiscale=True)
    notes = []
    panel.results.editor.changed.connect(lambda: notes.append((panel.results.note.text(), panel.column(2)[0])))
    layer = panel.press("Classify")
    assert "estimate" in notes[0][0]
    assert notes[0][1].startswith("≈")
    assert panel.counted()["pixels"].tolist() == [3840] * 3
    assert "cannot be painted" in notes[-1][0]
    assert "estimate" not in notes[-1][0]
    assert isinstance(layer.data[0], da.Array)
    assert not layer.editable
    np.testing.assert_array_equal(layer.data[0], truth)
    assert np.asarray(panel.slide_to(2).data[0]).max() == 2


def test_a_bad_file_or_model_gets_a_message(classified, tmp_path, monkeypatch):
    (tmp_path / "bad.tif").write_text("not an image")
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(tmp_path / "bad.tif")], ""))
    classified.widget.ask_for_image()
    classified.wait(error=True)
    assert "Cannot read" in classified.message
    classified.widget.apply_model(tmp_path / "bad.tif")
    classified.wait(error=True)
    assert "Unexpected" not in classified.message


def test_classes_by_texture_are_chosen_in_plain_sight(panel):
    rows, columns = np.indices((128, 256))
    image = np.where(columns < 128, rows // 2 % 2, columns // 8 % 2) + np.random.default_rng(0).normal(
        0, 0.05, rows.shape
    )
    panel.viewer.add_image(image)
    settings = panel.widget.inputs.settings
    assert not panel.widget.inputs.advanced.isAncestorOf(settings["classes_by"].native)
    settings["classes_by"].value, settings["n_clusters"].value = "texture", 2
    labels = panel.press("Classify").data
    assert np.mean(labels[:, :100] == labels[64, 50]) > 0.95 > 0.05 > np.mean(labels[:, 156:] == labels[64, 50])
    panel.select(1)
    assert not panel.results.split_button.isEnabled()
