import nibabel
import numpy as np
import pytest
import rasterio
from napari.layers import Labels
from napari_builtins.io import napari_write_labels

from napari_flock.errors import InputError
from napari_flock.io.reading import read_image
from napari_flock.plugin import commands
from napari_flock.plugin.layers.display import image_layers

STORED = np.random.default_rng(0).integers(0, 200, (10, 12, 14), np.uint8)
TURN = nibabel.eulerangles.euler2mat(0.3, 0.1, -0.2)
AXES = {
    "flipped": np.diag([-1, 1, -2.5]),
    "permuted": np.array([[0, 0, -2], [1, 0, 0], [0, 3, 0]]),
    "oblique": TURN @ np.array([[0, 1.5, 0], [0, 0, -2], [1, 0, 0]]),
}


@pytest.fixture(params=["window", "script"])
def viewer(request, viewer_model, monkeypatch):
    monkeypatch.setattr("napari.current_viewer", lambda: viewer_model if request.param == "window" else None)
    return viewer_model


def volume(path, axes, origin=(9, -80, 7)):
    nibabel.Nifti1Image(STORED, nibabel.affines.from_matvec(axes * 1.0, origin)).to_filename(path)
    return path


def painted_on(viewer, image):
    viewer.layers.selection.active = image
    viewer._new_labels()
    viewer.layers[-1].data[...] = np.asarray(image.data) > 100
    return viewer.layers[-1]


@pytest.mark.parametrize("kind", AXES)
def test_a_mask_painted_on_a_volume_lies_on_its_file(viewer, tmp_path, kind):
    (image,) = viewer.open(volume(tmp_path / "t1.nii.gz", AXES[kind]), plugin="napari-flock")
    painted_on(viewer, image).save(tmp_path / "mask.nii.gz")
    saved = nibabel.load(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, STORED > 100)
    np.testing.assert_array_equal(saved.affine, nibabel.load(tmp_path / "t1.nii.gz").affine)
    with pytest.raises(InputError, match="never replaced"):
        commands.write_labels(str(tmp_path / "t1.nii.gz"), *viewer.layers[-1].as_layer_data_tuple()[:2])

    itk = pytest.importorskip("SimpleITK")
    t1, mask = (itk.ReadImage(tmp_path / name) for name in ("t1.nii.gz", "mask.nii.gz"))
    np.testing.assert_array_equal(itk.GetArrayFromImage(itk.Mask(t1, mask)).T, STORED * (STORED > 100))


@pytest.mark.parametrize("is_one_frame", [False, True])
def test_a_mask_painted_on_a_time_series_lies_on_its_file(viewer, tmp_path, is_one_frame):
    stored = np.stack([STORED[1:]] * 20, axis=-1)
    series = nibabel.Nifti1Image(stored, nibabel.affines.from_matvec(AXES["oblique"], (9, -80, 7)))
    series.header.set_xyzt_units("mm", "sec")
    series.to_filename(tmp_path / "bold.nii")
    (image,) = viewer.open(tmp_path / "bold.nii", plugin="napari-flock")
    mask = viewer.add_labels(image.data[0] > 100, scale=image.scale[1:]) if is_one_frame else painted_on(viewer, image)
    mask.save(tmp_path / "mask.nii")
    saved = nibabel.load(tmp_path / "mask.nii")
    np.testing.assert_array_equal(saved.dataobj, (STORED[1:] if is_one_frame else stored) > 100)
    np.testing.assert_allclose(saved.affine, series.affine, atol=1e-5)


def test_of_two_volumes_under_a_mask_the_hidden_one_is_passed_over(viewer_model, tmp_path, monkeypatch):
    monkeypatch.setattr("napari.current_viewer", lambda: viewer_model)
    paths = [volume(tmp_path / f"{name}.nii", AXES["flipped"], (at, 0, 0)) for name, at in (("a", 5), ("b", 50))]
    first, second = viewer_model.open(paths, plugin="napari-flock")
    mask = painted_on(viewer_model, first)
    with pytest.raises(InputError, match="could lie on “a” or on “b”"):
        commands.write_labels(str(tmp_path / "mask.nii"), *mask.as_layer_data_tuple()[:2])
    second.visible = False
    mask.save(tmp_path / "mask.nii")
    assert nibabel.load(tmp_path / "mask.nii").affine[0, 3] == 5


def assert_lies_on(path, scene, expected):
    with rasterio.open(path) as saved, rasterio.open(scene) as source:
        assert (saved.crs, saved.transform) == (source.crs, source.transform)
        np.testing.assert_array_equal(saved.read(1), expected)


def test_a_mask_painted_on_a_scene_lies_on_its_file(viewer, geotiff, stripes, tmp_path):
    scene = geotiff("scene.tif", stripes((37, 41), 2)[0], east=512_340)
    layers = [viewer.add_image(data, **options) for data, options, _ in image_layers(read_image(scene), "scene")]
    mask = painted_on(viewer, layers[0])
    mask.save(tmp_path / "mask.tif", plugin="napari-flock")
    assert_lies_on(tmp_path / "mask.tif", scene, mask.data)


def test_the_menu_saves_a_mask_on_a_scene_that_napari_opened(viewer_model, geotiff, stripes, tmp_path, monkeypatch):
    monkeypatch.setattr("napari.current_viewer", lambda: viewer_model)
    monkeypatch.setattr("napari_flock.plugin.qt.dialogs.ask_target", lambda *asked: tmp_path / f"mask{asked[-1]}")
    scene = geotiff("scene.tif", stripes(n_channels=1)[0])
    mask = painted_on(viewer_model, *viewer_model.open(scene))
    commands.save_on_image()
    assert_lies_on(tmp_path / "mask.tif", scene, mask.data)


@pytest.mark.parametrize("name", ["cells.tif", "cells.ome.tiff"])
def test_other_labels_are_saved_as_napari_saves_them(viewer, geotiff, stripes, tmp_path, name):
    image, truth = stripes(n_channels=1)
    ((data, options, _),) = image_layers(read_image(geotiff("scene.tif", image)), "scene")
    viewer.add_image(data, **options)
    layer = viewer.add_labels(truth)
    layer.save(tmp_path / name, plugin="napari-flock")
    assert isinstance(*viewer.open(tmp_path / name), Labels)
    own = napari_write_labels(str(tmp_path / f"own_{name}"), *layer.as_layer_data_tuple()[:2])
    assert (tmp_path / name).stat().st_size == (tmp_path / own).stat().st_size
