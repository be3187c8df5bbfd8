import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from qtpy.QtWidgets import QFileDialog

from napari_flock.plugin.classify import outputs


@pytest.fixture
def answer(monkeypatch):
    """Make the Save dialog answer with a path."""
    return lambda path: monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))


def test_a_scene_from_band_files_to_a_named_geotiff_and_a_second_date(panel, geotiff, stripes, tmp_path, answer):
    def open_date(date, image):
        panel.widget.open_image([geotiff(f"{date}_B0{n}.tif", image[..., n - 2 : n - 1]) for n in (2, 3, 4)])
        panel.wait()

    image, _ = stripes(n_channels=3)
    open_date("june", image)
    panel.widget.inputs.masks.add(geotiff("cloud.tif", np.pad([[9]], ((0, 23), (0, 29)))[..., None], metres=20))
    panel.widget.inputs.masks.rows[0].mode.setCurrentText("leave out")
    panel.press("Classify")
    panel.rename(1, "water")
    panel.select(2, 3)
    layer = panel.press("Merge")
    panel.fix_pixels()
    layer.brush_size = 1
    layer.paint((20, 50), 1)
    panel.results.recolor(1, "#0000ff")
    answer(tmp_path / "june_classes")
    panel.press("Save labels…")

    with rasterio.open(tmp_path / "june_classes.tif") as saved, rasterio.open(tmp_path / "june_B02.tif") as band:
        np.testing.assert_array_equal(saved.read(1), layer.data)
        assert (saved.crs, saved.transform, saved.colormap(1)[1][:3]) == (band.crs, band.transform, (0, 0, 255))
    areas = pd.read_csv(tmp_path / "june_classes_areas.csv")
    assert (areas["name"][0], areas["area_ha"][0]) == ("water", pytest.approx((960 - 4 + 1) / 100))

    answer(tmp_path / "model.json")
    panel.press("Save model…")
    image[:, 20:30] = image[:, :10]
    open_date("july", image)
    panel.widget.apply_model(tmp_path / "model.json")
    flooded = panel.wait().features
    assert (flooded["name"][0], flooded["pixels"][0]) == ("water", 48 * 30)


def test_the_table_is_saved_with_the_last_stroke_and_its_names_as_text(classified, tmp_path, answer):
    classified.rename(1, "=1+1")
    classified.fix_pixels()
    classified.layer.brush_size = 1
    classified.layer.paint((5, 5), 2)
    answer(tmp_path / "table.csv")
    classified.press("Save table…")
    table = pd.read_csv(tmp_path / "table.csv")
    assert (table["name"][0], table["pixels"].tolist()) == ("'=1+1", [959, 961, 960])


def test_a_table_beside_the_labels_is_not_replaced_unasked(classified, tmp_path, answer, monkeypatch):
    (tmp_path / "out_areas.csv").write_text("mine")
    monkeypatch.setattr(outputs, "ask_yes_no", lambda *_: False)
    answer(tmp_path / "out.png")
    classified.press("Save labels…")
    assert (tmp_path / "out.png").exists()
    assert (tmp_path / "out_areas.csv").read_text() == "mine"


def test_an_unwritable_target_gets_a_message(classified, tmp_path, answer):
    answer(tmp_path / "missing" / "out.tif")
    classified.press("Save labels…", error=True)
    assert "Cannot write" in classified.message


def test_confidence_and_probabilities_lie_on_the_source_and_are_no_input(classified):
    labels = classified.layer
    classified.press("Show confidence")
    classified.press("Show probabilities")
    confidence, probabilities = list(classified.viewer.layers)[-2:]
    np.testing.assert_array_equal(probabilities.data.argmax(axis=0) + 1, labels.data)
    assert confidence.data.min() > 0.9
    assert probabilities.data_to_world((0, 4, 6))[1:] == confidence.data_to_world((4, 6)) == (2, 3)
    assert [layer.name for layer in classified.widget.inputs.chosen_layers()] == ["stripes"]


def test_of_a_lazy_image_only_the_confidence_in_view_is_computed(panel, stripes, monkeypatch):
    monkeypatch.setattr("napari_flock.plugin.classify.running.laziness", lambda record: True)
    monkeypatch.setattr(outputs, "_LARGEST_LAZY_PLANE", 16)
    image = panel.viewer.add_image(stripes()[0], scale=(2, 3), rotate=30)
    panel.press("Classify").corner_pixels = np.array([[20, 30], [28, 38]])
    assert not panel.layer.editable
    whole = np.asarray(panel.widget.session.result.confidence())
    panel.press("Show confidence")
    part = panel.viewer.layers[-1]
    np.testing.assert_array_equal(part.data, whole[16:32, 26:42])
    np.testing.assert_allclose(part.data_to_world((0, 0)), image.data_to_world((16, 26)))


@pytest.mark.parametrize("picked", [(2,), (2, 3)])
def test_classes_that_are_not_picked_out_are_saved_in_their_colours(classified, tmp_path, picked):
    classified.results.recolor(1, "#123456")
    classified.select(*picked)
    classified.results.outputs.save_labels(tmp_path / "labels.png")
    classified.wait()
    with Image.open(tmp_path / "labels.png") as saved:
        assert saved.convert("RGB").getpixel((0, 0)) == (0x12, 0x34, 0x56)
