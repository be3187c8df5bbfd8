"""Masks, notes and series in the panel, and what it does when its inputs change or could be overwritten."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

from napari_flock.io.reading import read_image
from napari_flock.plugin.layers.display import image_layers


def choose(panel, text):
    row = panel.widget.inputs.masks.rows[-1]
    assert row.mask_box.findText(text) > 0
    row.mask_box.setCurrentText(text)
    return row


@pytest.fixture
def scene(panel, geotiff, stripes, tmp_path):
    """The panel with a product whose first ten rows are cloudy, and whose third band is 0 in the last five."""
    (tmp_path / "june").mkdir()
    image = stripes(n_channels=3)[0]
    image[-5:, :, 2] = 0
    for band in range(3):
        geotiff(f"june/tile_B0{band + 2}_10m.tif", image[..., [band]])
    geotiff("june/tile_SCL_20m.tif", np.where(np.indices((24, 30, 1))[0] < 5, 9, 4).astype(np.uint8), metres=20)
    panel.widget.open_image([tmp_path / "june"])
    panel.wait()
    return panel


def test_clouds_a_band_and_a_shape_combine(scene):
    assert choose(scene, "clouds (SCL)").mode.currentText() == "leave out"
    choose(scene, "band B04")
    image = scene.viewer.layers[0]
    corners = np.array([[-0.5, -0.5], [47.5, 4.5]]) * image.scale + image.translate
    scene.viewer.add_shapes([corners], name="road", units=image.units)
    choose(scene, "road").mode.setCurrentText("leave out")
    expected = np.zeros((48, 60), bool)
    expected[10:-5, 5:] = True
    np.testing.assert_array_equal(scene.press("Classify").data > 0, expected)

    masks = scene.widget.inputs.masks
    masks.rows[0].mask_box.setCurrentText("none")
    scene.viewer.layers.remove("road")
    assert [row.mask_box.currentText() for row in masks.rows] == ["band B04", "add another…"]
    assert scene.press("Classify").data[:-5].all()


def test_a_value_that_matches_nothing_is_shown_with_the_result(scene):
    choose(scene, "clouds (SCL)").values.setText("8, 9")
    assert not scene.press("Classify").data[:10].any()
    assert "has no value 8." in scene.results.note.text()


def test_a_channel_of_a_plain_array_is_a_mask(panel, stripes):
    image, truth = stripes()
    panel.viewer.add_image(np.stack([image, truth > 1]))
    choose(panel, "band 2")
    np.testing.assert_array_equal(panel.press("Classify").data > 0, truth > 1)


@pytest.mark.parametrize("name", ["tile_SCL_20m.tif", "tile_B03_10m.tif"])
@pytest.mark.parametrize("save", ["save_labels", "save_table", "save_model"])
def test_no_band_or_mask_is_replaced(scene, tmp_path, name, save):
    choose(scene, "clouds (SCL)")
    scene.press("Classify")
    before = (target := tmp_path / "june" / name).read_bytes()
    getattr(scene.results.outputs, save)(target)
    scene.wait(error=True)
    assert "never replaced" in scene.message
    assert target.read_bytes() == before


def test_one_output_does_not_replace_another(classified, tmp_path):
    for _ in range(2):
        classified.results.outputs.save_labels(tmp_path / "a.tif")
        classified.wait()
    classified.results.outputs.save_model(tmp_path / "a_areas.csv")
    classified.wait(error=True)
    assert "holds the table" in classified.message


def test_what_reading_decided_is_shown(panel, geotiff, stripes):
    record = replace(read_image(geotiff("a.tif", stripes(n_channels=2)[0])), notes=("Band <b>3</b> is empty.",))
    for data, options, _ in image_layers(record, "a"):
        panel.viewer.add_image(data, **options)
    notes = panel.widget.inputs.notes
    assert (notes.text(), notes.isHidden()) == ("Band <b>3</b> is empty.", False)
    panel.viewer.add_image(stripes()[0])
    assert notes.isHidden()


def test_the_series_of_a_file_are_offered(panel, stripes, tmp_path):
    with tifffile.TiffWriter(tmp_path / "wells.ome.tif") as file:
        for seed in range(3):
            file.write(stripes(seed=seed)[0], metadata={"Name": f"well {seed}"})
    panel.widget.open_image([tmp_path / "wells.ome.tif"])
    panel.wait()
    opener = panel.widget.opener
    assert (opener.series.count(), opener.isHidden()) == (3, False)
    opener.series.activated.emit(2)
    panel.wait()
    assert [layer.name for layer in panel.viewer.layers] == ["wells series 1", "wells series 3"]
    np.testing.assert_array_equal(panel.viewer.layers[-1].data, stripes(seed=2)[0])


def test_replacing_the_image_stops_the_run(panel, stripes):
    image = panel.viewer.add_image(stripes()[0])
    panel.widget.classify()
    image.data = image.data[:, ::-1].copy()
    assert panel.wait(error=True) is None
    assert "was replaced" in panel.message


def test_classes_of_replaced_pixels_are_marked_and_not_worked_on(classified):
    image = classified.viewer.layers[0]
    image.data = image.data[:, ::-1].copy()
    assert "of the old ones" in classified.results.note.text()
    classified.select(1, 2)
    classified.press("Merge", error=True)
    classified.press("Show confidence", error=True)
    assert classified.press("Classify").data[0, 0] == 3
    assert not classified.results.note.text()


@pytest.mark.parametrize("shape", [(5, 5), (2, 48, 60)])
def test_labels_of_another_shape_get_a_message(classified, tmp_path, shape):
    classified.layer.data = np.ones(shape, np.uint8)
    for save in (classified.results.outputs.save_labels, classified.results.outputs.save_table):
        save(tmp_path / "a.tif")
        assert "now holds an array of shape" in classified.message
    assert classified.press("Classify").data.shape == (48, 60)


def test_labels_replaced_by_others_of_that_shape_are_counted(classified, qtbot):
    classified.layer.data = np.where(classified.layer.data == 3, 4, classified.layer.data.astype(int))
    table = classified.counted()
    assert not classified.widget.status.is_error, classified.message
    assert table.set_index("index")["pixels"][[3, 4]].tolist() == [0, 960]
