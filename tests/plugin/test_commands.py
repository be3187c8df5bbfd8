import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from npe2 import PluginManifest
from PIL import Image

from napari_flock.plugin import commands, demo
from napari_flock.plugin.layers.sources import LayerState, read_layers
from napari_flock.samples import sample_path


def test_every_command_of_the_manifest_can_be_imported():
    manifest = PluginManifest.from_distribution("napari-flock")
    manifest.validate_imports()
    assert [widget.display_name for widget in manifest.contributions.widgets] == [
        commands.CLASSIFY_WIDGET,
        "Annotate folder",
    ]


@pytest.mark.parametrize(("key", "n_layers"), [("brain", 1), ("scene", 4), ("microscopy", 1), ("synthetic", 4)])
def test_samples_open(viewer_model, key, n_layers):
    assert len(viewer_model.open_sample("napari-flock", key)) == n_layers


def test_a_sagittal_nifti_is_read_and_its_labels_saved_as_the_file_has_them(viewer_model, tmp_path):
    stored = np.random.default_rng(0).integers(0, 4, (10, 12, 14), np.uint8)
    affine = np.array([[0, 0, -2, 9], [1, 0, 0, 8], [0, 3, 0, 7], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(stored, affine), tmp_path / "t1.nii.gz")
    (image,) = viewer_model.open(tmp_path / "t1.nii.gz", plugin="napari-flock")
    assert tuple(image.scale) == (3, 1, 2)
    read_layers([LayerState.of(image)]).add_labels(viewer_model, np.array(image.data)).save(tmp_path / "labels.nii.gz")
    saved = nibabel.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, stored)
    np.testing.assert_allclose(saved.affine, affine)


def test_naparis_save_keeps_the_place_of_a_scene(viewer_model, geotiff, stripes, tmp_path):
    image, truth = stripes(n_channels=4)
    source = read_layers([LayerState.of(*viewer_model.open(geotiff("scene.tif", image)))])
    source.add_labels(viewer_model, truth).save(tmp_path / "labels.tif", plugin="napari-flock")
    with rasterio.open(tmp_path / "labels.tif") as saved:
        assert saved.crs == "EPSG:32633"
        np.testing.assert_array_equal(saved.read(1), truth)


def test_any_labels_layer_is_saved_in_the_colours_on_screen(viewer_model, stripes, tmp_path):
    layer = viewer_model.add_labels(stripes()[1].astype(np.int64))
    layer.save(tmp_path / "labels.png")
    with Image.open(tmp_path / "labels.png") as saved:
        np.testing.assert_array_equal(saved, layer.data)
        np.testing.assert_allclose(saved.convert("RGB").getpixel((30, 0)), layer.get_color(2)[:3] * 255, atol=1)


@pytest.mark.parametrize("shape", [(300, 300), (2, 3, 4, 5, 6)])
def test_labels_that_our_formats_cannot_hold_are_still_saved_whole(viewer_model, tmp_path, shape):
    labels = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    viewer_model.add_labels(labels).save(tmp_path / "cells.tif", plugin="napari-flock")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "cells.tif"), labels)


@pytest.mark.viewer
def test_the_demo_opens_both_widgets_and_leaves_the_samples_alone(real_viewer, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(
        "napari_flock.plugin.annotate.widget.AnnotateWidget.open_folder", lambda _, path: opened.append(path)
    )
    demo.fill(real_viewer, tmp_path / "tiles")
    assert len(real_viewer.window.dock_widgets) == 2
    assert [layer.name for layer in real_viewer.layers] == ["brain"]
    assert opened == [tmp_path / "tiles"]
    assert len(list(opened[0].rglob("*.png"))) == len(list(sample_path("tiles").rglob("*.png")))
