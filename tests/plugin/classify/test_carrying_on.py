import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_flock import assess, find_inputs, read_labels, run_batch
from napari_flock.plugin.classify.widget import ClassifyWidget
from napari_flock.workflows.work import backups


@pytest.fixture
def tomorrow(qtbot, panel):
    """Make a panel in a new viewer."""
    from napari.components import ViewerModel

    def make():
        viewer = ViewerModel()
        qtbot.addWidget(widget := ClassifyWidget(viewer))
        return type(panel)(qtbot, viewer, widget)

    return make


def test_saved_work_carries_on_after_its_folder_has_moved(panel, tomorrow, geotiff, stripes, tmp_path):
    image, truth = stripes(n_channels=3)
    image[6:14, 46:54] = image[32:40, 46:54] = 30
    (tmp_path / "a").mkdir()
    panel.widget.open_image([geotiff("a/scene.tif", image)])
    panel.wait()
    panel.widget.inputs.masks.add(geotiff("a/mask.tif", (truth > 1).astype(np.uint8)[..., None]))
    panel.press("Classify")
    panel.stroke(9, (10, 50))
    panel.results.rename(9, "pond")
    panel.fix_pixels()
    panel.layer.paint((24, 30), 12)
    table = panel.counted()
    assert panel.results.work.state.text() == "Not saved."
    panel.results.work.save(tmp_path / "a" / "scene.flock")
    before = panel.wait()
    assert (panel.results.work.state.text(), backups.kept()) == ("Saved in scene.flock.", [])

    again = tomorrow()
    again.widget.open_image([(tmp_path / "a").rename(tmp_path / "b") / "scene.flock"])
    np.testing.assert_array_equal(again.wait().data, before.data)
    np.testing.assert_array_equal(again.examples.data, panel.examples.data)
    pd.testing.assert_frame_equal(again.counted(), table)
    assert again.results.work.state.text() == "Saved in scene.flock."
    assert again.stroke(10, (44, 30)).data[10, 50] == 9
    np.testing.assert_array_equal(again.press("Classify").data > 0, truth > 1)


@pytest.mark.parametrize("start", ["Classify", "Start from strokes instead"])
def test_unsaved_strokes_are_offered_by_the_next_panel(panel, tomorrow, stripes, start):
    panel.viewer.add_image(stripes()[0], name="slide 7")
    panel.press(start)
    panel.stroke(4, (10, 10))
    painted = panel.examples.data.copy()
    panel.viewer.layers.clear()

    again = tomorrow()
    again.qtbot.waitUntil(lambda: "slide 7" in again.widget.recovery.text.text(), timeout=30_000)
    again.press("Carry on")
    np.testing.assert_array_equal(again.examples.data, painted)
    again.qtbot.waitUntil(again.widget.recovery.isHidden)
    assert len(backups.kept()) == 1


@pytest.mark.parametrize("name", ["out.tif", "out_dseg.nii.gz", "out.png"])
def test_saved_labels_reopen_on_their_image_with_names_colours_and_table(classified, tmp_path, name):
    classified.rename(2, "stroma")
    classified.results.recolor(2, "#ff0000")
    first = classified.layer
    classified.results.outputs.save_labels(tmp_path / name)
    classified.wait()
    classified.widget.open_image([tmp_path / name])
    layer = classified.wait()
    assert layer is not first
    np.testing.assert_array_equal(layer.data, first.data)
    assert (tuple(layer.scale), layer.get_color(2).tolist()) == ((0.5, 0.5), [1, 0, 0, 1])
    pd.testing.assert_frame_equal(layer.features, first.features)


def test_labels_of_a_part_of_a_scene_lie_where_they_belong(panel, geotiff, stripes):
    image, truth = stripes(n_channels=3)
    panel.widget.open_image([geotiff("scene.tif", image)])
    panel.wait()
    panel.widget.opener.open_labels(geotiff("theirs.tif", truth[:, 20:, None], east=500200))
    layer = panel.wait()
    assert layer.data_to_world((0, 0)) == pytest.approx(panel.viewer.layers[0].data_to_world((0, 20)))
    assert layer.features["area_ha"].tolist() == pytest.approx([9.6, 9.6], rel=0.01)


def test_labels_with_a_number_for_each_object_open_as_a_plain_layer(panel, tmp_path):
    tifffile.imwrite(tmp_path / "cells_labels.tif", np.arange(900, dtype=np.uint16).reshape(30, 30))
    panel.widget.open_image([tmp_path / "cells_labels.tif"])
    assert panel.wait() is None
    assert type(panel.viewer.layers[0]).__name__ == "Labels"


def test_correcting_a_subject_updates_the_batchs_table(panel, stripes, tmp_path):
    (tmp_path / "in").mkdir()
    for seed in (1, 2):
        nibabel.save(nibabel.Nifti1Image(stripes((20, 24, 30), seed=seed)[0], np.eye(4)), tmp_path / f"in/s{seed}.nii")
    run_batch(find_inputs(tmp_path / "in"), tmp_path / "out")
    before, files = pd.read_csv(tmp_path / "out/volumes.csv"), set((tmp_path / "out").iterdir())
    (layer,) = panel.viewer.open(tmp_path / "out/s2_dseg.nii.gz", plugin="napari-flock")
    assert panel.layer is layer
    layer.brush_size = 1
    layer.paint(np.argwhere(layer.data == 1)[0], 2)
    panel.results.outputs.save_labels(tmp_path / "out/s2_dseg.nii.gz")
    panel.wait()
    change = pd.read_csv(tmp_path / "out/volumes.csv")["pixels"] - before["pixels"]
    assert change[change != 0].tolist() == [-1, 1]
    assert set((tmp_path / "out").iterdir()) == files
    assert panel.results.work.state.text() == ""


def test_a_cube_opens_in_three_bands_that_can_be_chosen(panel, geotiff, stripes):
    cube = stripes(n_channels=20)[0]
    cube[..., 4] = cube[:, ::-1, 4]
    panel.widget.open_image([geotiff("cube.tif", cube)])
    panel.wait()
    view, colours = panel.viewer.layers[-1], panel.widget.inputs.colours
    assert view.data[0, 0, 0] < view.data[0, -1, 0]
    colours.boxes[0].setCurrentIndex(4)
    panel.qtbot.waitUntil(lambda: view.data[0, 0, 0] > view.data[0, -1, 0])
    assert len(panel.press("Classify").features.filter(like="mean_").columns) == 20


@pytest.mark.parametrize("is_lazy", [False, True])
def test_opened_labels_are_merged_and_that_is_undone(panel, geotiff, stripes, tmp_path, monkeypatch, is_lazy):
    if is_lazy:
        for module in ("io.labels.label_reading", "plugin.layers.label_files"):
            monkeypatch.setattr(f"napari_flock.{module}.EAGER_BYTES", 0)
    truth = stripes()[1]
    (tmp_path / "cover.csv").write_text("value,name\n2,oak\n3,pine\n")
    panel.widget.opener.open_labels(geotiff("cover.tif", truth[..., None]))
    layer = panel.wait()
    panel.select(1, 3)
    panel.press("Merge")
    assert panel.counted()[["index", "name", "pixels"]].to_numpy().tolist() == [[1, "pine", 1920], [2, "oak", 960]]
    panel.results.outputs.save_labels(tmp_path / "merged.tif")
    panel.wait()
    saved = read_labels(tmp_path / "merged.tif")
    assert (saved.data[0, ::20].tolist(), saved.names) == ([1, 2, 1], {1: "pine", 2: "oak"})

    panel.results.outputs.save_labels(tmp_path / "cover.tif")
    panel.wait(error=is_lazy)  # They are still being read from it.
    if not is_lazy:
        layer.data_setitem((np.array([0]), np.array([59])), 2)
        truth[0, 59] = 2
    np.testing.assert_array_equal(panel.press("Undo").data[:, :], truth)
    assert panel.column(1) == ["Class 1", "oak", "pine"]
    assert panel.press("Redo").data[5, 59] == 1


def test_a_mask_of_255_can_be_given_a_new_class(panel, tmp_path):
    tifffile.imwrite(tmp_path / "cells_mask.tif", np.eye(30, dtype=np.uint8) * 255)
    panel.widget.open_image([tmp_path / "cells_mask.tif"])
    panel.wait()
    assert panel.press("New class").selected_label == 1


def test_the_pixels_that_taught_are_never_scored_however_the_labels_are_handed_on(
    classified, tomorrow, stripes, tmp_path
):
    layer = classified.stroke(1, (24, 10))
    untaught = (classified.examples.data == 0).sum()
    layer.save(str(tmp_path / "by_napari.tif"), plugin="napari-flock")

    again = tomorrow()
    again.widget.open_image([tmp_path / "by_napari.tif"])
    again.wait()
    again.results.work.save(tmp_path / "opened.flock")
    again.wait()
    last = tomorrow()
    last.widget.open_image([tmp_path / "opened.flock"])
    last.wait()
    last.results.outputs.save_labels(tmp_path / "corrected.png")
    last.wait()
    assert [assess(tmp_path / name, stripes()[1]).pixels for name in ("by_napari.tif", "corrected.png")] == [
        untaught
    ] * 2
    assert read_labels(tmp_path / "corrected.png").found_by == classified.widget.session.work.model.found_by


def test_labels_are_measured_on_the_image_that_they_are_named_after(panel, stripes, tmp_path):
    image, truth = stripes()
    for name, gain in (("well_A1", 1), ("well_A10", 2)):
        panel.viewer.add_image(image * gain, name=name)
    tifffile.imwrite(tmp_path / "well_A1_labels.tif", truth)
    panel.widget.open_image([tmp_path / "well_A1_labels.tif"])
    assert panel.wait().features["mean_1"].tolist() == pytest.approx([60, 120, 180], abs=1)
