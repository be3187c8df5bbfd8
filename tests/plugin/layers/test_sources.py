import dask.array as da
import nibabel
import numpy as np
import pytest
import xarray as xr
from PIL import Image

from napari_flock.errors import InputError
from napari_flock.plugin.layers.sources import LayerState, bring_channels_forward, read_layers


def source_of(*layers, roles=None):
    return read_layers([LayerState.of(layer) for layer in layers], roles)


def test_labels_take_every_part_of_the_transform_and_share_none(viewer_model):
    affine = np.array([[0, 1, 5], [-1, 0, 2], [0, 0, 1.0]])
    options = {"scale": (2, 3), "translate": (7, -4), "rotate": 30, "shear": [0.3], "units": "um", "affine": affine}
    image = viewer_model.add_image(np.zeros((20, 30)), axis_labels=("row", "col"), **options)
    source = source_of(image)
    labels = source.add_labels(viewer_model, np.zeros((20, 30), np.uint8))
    np.testing.assert_allclose(labels.data_to_world((13, 17)), image.data_to_world((13, 17)))
    assert (labels.units, labels.axis_labels) == (image.units, image.axis_labels)
    assert labels.affine is not image.affine
    assert source.record.geometry.pixel_measure() == (pytest.approx(6), "µm2")


def test_a_leading_channel_is_dropped(viewer_model):
    image = viewer_model.add_image(np.zeros((4, 20, 30)), scale=(1, 2, 3), translate=(0, 5, 6), rotate=20)
    labels = source_of(image).add_labels(viewer_model, np.zeros((20, 30), np.uint8))
    np.testing.assert_allclose(labels.data_to_world((3, 4)), image.data_to_world((0, 3, 4))[1:])


def test_a_channel_behind_time_is_repeated_and_painting_writes_through(viewer_model):
    image = viewer_model.add_image(np.zeros((5, 2, 20, 30)), axis_labels=("t", "c", "y", "x"))
    source, pixels = source_of(image), np.zeros((5, 20, 30), np.uint8)
    labels = source.add_labels(viewer_model, pixels)
    assert (source.record.axes, labels.data.shape) == ("TCYX", image.data.shape)
    labels.brush_size = 1
    labels.paint((3, 1, 10, 12), 2)
    assert np.argwhere(pixels).tolist() == [[3, 10, 12]]
    assert source.placement.pixels(labels.data)[3, 10, 12] == 2


def test_a_transform_that_mixes_channel_and_space_is_refused(viewer_model):
    image = viewer_model.add_image(np.zeros((4, 20, 30)), shear=[0.5, 0, 0])
    with pytest.raises(InputError, match="mixes its channel"):
        source_of(image)


def test_split_channels_are_one_image_without_names(viewer_model, stripes):
    image, _ = stripes(n_channels=3)
    record = source_of(*viewer_model.add_image(image, channel_axis=-1)).record
    np.testing.assert_array_equal(record.read()[0], np.moveaxis(image, -1, 0))
    assert record.channel_names is None


def test_named_layers_name_their_channels(viewer_model):
    layers = [viewer_model.add_image(np.zeros((20, 30)), name=f"well 3 {stain}") for stain in ("DAPI", "GFP")]
    assert source_of(*layers).record.channel_names == ("DAPI", "GFP")


@pytest.mark.parametrize(("shape", "translate"), [((20, 31), (0, 0)), ((20, 30), (0, 4))])
def test_layers_on_other_grids_are_refused(viewer_model, shape, translate):
    layers = viewer_model.add_image(np.zeros((20, 30))), viewer_model.add_image(np.zeros(shape), translate=translate)
    with pytest.raises(InputError, match="cannot be a channel"):
        source_of(*layers)


def test_multiscale_dask_is_read_at_full_size_and_stays_lazy(viewer_model):
    full = da.zeros((64, 80), chunks=16)
    record = source_of(viewer_model.add_image([full, full[::2, ::2]], multiscale=True)).record
    assert record.data is full
    assert record.levels[0].shape == (32, 40)


def test_xarray_names_its_axes_and_bands(viewer_model):
    array = xr.DataArray(np.zeros((20, 2, 30, 40)), dims=("time", "band", "y", "x"), coords={"band": ["red", "nir"]})
    record = source_of(viewer_model.add_image(array)).record
    assert (record.axes, record.channel_names) == ("TCYX", ("red", "nir"))
    assert record.read()[0].shape == (2, 20, 30, 40)


@pytest.mark.parametrize(("n_bands", "interleave"), [(6, "pixel"), (6, "band"), (4, "pixel"), (20, "pixel")])
def test_a_geotiff_that_napari_opened_gets_its_bands_and_place_back(
    viewer_model, geotiff, stripes, n_bands, interleave
):
    image, _ = stripes(n_channels=n_bands)
    image[0] = 9999
    (layer,) = viewer_model.open(geotiff("scene.tif", image, nodata=9999, interleave=interleave))
    record = source_of(layer).record
    values, valid = record.read()
    np.testing.assert_array_equal(values, np.moveaxis(image, -1, 0))
    assert not valid[0].any()
    assert valid[1:].all()
    assert record.geometry.pixel_measure() == (pytest.approx(0.01), "ha")


def test_a_fourth_band_counts_unless_its_file_calls_it_alpha(viewer_model, tmp_path):
    rgba = np.random.default_rng(0).integers(0, 255, (40, 50, 4), np.uint8)
    rgba[..., 3] = 255
    rgba[:5, :, 3] = 0
    assert source_of(viewer_model.add_image(rgba)).record.n_channels == 4
    Image.fromarray(rgba).save(tmp_path / "picture.png")
    values, valid = source_of(*viewer_model.open(tmp_path / "picture.png")).record.read()
    assert len(values) == 3
    np.testing.assert_array_equal(valid, rgba[..., 3] > 0)


def test_bands_taken_for_columns_move_to_a_slider(viewer_model, stripes):
    image, _ = stripes(n_channels=6)
    layer = viewer_model.add_image(image, scale=(2, 3, 1), translate=(10, 20, 0))
    source = bring_channels_forward([layer], source_of(layer))
    labels = source.add_labels(viewer_model, np.zeros(image.shape[:2], np.uint8))
    np.testing.assert_array_equal(layer.data, np.moveaxis(image, -1, 0))
    np.testing.assert_allclose(labels.data_to_world((1, 1)), (12, 23))
    np.testing.assert_allclose(layer.data_to_world((0, 1, 1)), (0, 12, 23))
    assert source_of(layer).record.axes == "CYX"


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_a_volume_that_another_plugin_opened_is_saved_in_its_files_orientation(viewer_model, tmp_path, order):
    from dataclasses import replace

    from napari_flock.io.writing import write_labels

    stored = np.random.default_rng(0).integers(1, 200, (20, 20, 20), np.uint8)
    affine = np.array([[0, 0, -2, 9], [1, 0, 0, 8], [0, 3, 0, 7], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(stored, affine), tmp_path / "t1.nii")
    layer = viewer_model.add_image(stored.transpose(order))
    source = read_layers([replace(LayerState.of(layer), path=str(tmp_path / "t1.nii"))])
    write_labels(tmp_path / "labels.nii", layer.data, source.record)
    saved = nibabel.load(tmp_path / "labels.nii")
    np.testing.assert_array_equal(saved.dataobj, stored)
    np.testing.assert_allclose(saved.affine, affine)


def test_a_file_that_napari_opened_loses_its_empty_band_too(viewer_model, geotiff, stripes):
    image = stripes(n_channels=5)[0]
    image[..., 1] = 0
    record = read_layers([LayerState.of(*viewer_model.open(geotiff("scene.tif", image, nodata=0)))]).record
    np.testing.assert_array_equal(np.moveaxis(record.read()[0], 0, -1), image[..., [0, 2, 3, 4]])
    assert record.notes
