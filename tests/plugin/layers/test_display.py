import numpy as np
import pytest

from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import read_image
from napari_flock.plugin.layers.display import image_layers
from napari_flock.plugin.layers.sources import LayerState, read_layers


def shown(viewer, record):
    return [viewer.add_image(data, **options) for data, options, _ in image_layers(record, "image")]


@pytest.mark.parametrize(
    ("shape", "axes", "n_layers"),
    [((20, 30), "YX", 1), ((20, 30, 3), "YXC", 1), ((5, 2, 20, 30), "TCYX", 2), ((20, 30, 40), "YXC", 2)],
)
def test_layers_give_their_record_back(viewer_model, shape, axes, n_layers):
    data = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    record = ImageRecord(data, axes, geometry=Geometry((0.5, 0.25), "µm"))
    layers = shown(viewer_model, record)
    source = read_layers([LayerState.of(layer) for layer in layers if "in colour" not in layer.name])
    assert len(layers) == n_layers
    assert source.record.data is data
    assert source.record.geometry is record.geometry
    assert source.add_labels(viewer_model, np.zeros(record.shape, np.uint8)).data.shape == record.shape


def test_a_scene_is_in_true_colour_with_limits_that_nodata_does_not_spoil(viewer_model):
    bands = np.random.default_rng(0).integers(100, 200, (4, 40, 50)).astype(np.int16)
    bands[:, :10] = -9999
    record = ImageRecord(bands, "CYX", ("B02", "B03", "B04", "B08"), nodata=(-9999,) * 4, kind="scene")
    layers = shown(viewer_model, record)
    assert [layer.colormap.name for layer in layers if layer.visible] == ["blue", "green", "red"]
    assert all(100 <= limit <= 200 for layer in layers for limit in layer.contrast_limits)
    part = read_layers([LayerState.of(layer) for layer in layers[2:]]).record
    assert (part.channel_names, part.nodata) == (("B04", "B08"), (-9999, -9999))


def test_recalibrating_a_layer_changes_its_areas(viewer_model):
    (layer,) = shown(viewer_model, ImageRecord(np.ones((20, 30)), "YX", geometry=Geometry((1, 1), "µm")))
    layer.scale = (2, 2)
    assert read_layers([LayerState.of(layer)]).record.geometry.pixel_measure() == (pytest.approx(4), "µm2")


def test_a_large_lazy_image_gets_a_pyramid_with_its_overview_in_memory(geotiff):
    bands = np.random.default_rng(0).integers(0, 255, (3300, 200, 2), np.uint8)
    levels = image_layers(read_image(geotiff("long.tif", bands), lazy=True), "long")[1][0]
    assert [isinstance(level, np.ndarray) for level in levels] == [False, True, True]
    for number, level in enumerate(levels):
        np.testing.assert_array_equal(level[:, :], bands[:: 2**number, :: 2**number, 1])


@pytest.mark.parametrize(("cloudy_rows", "is_lifted"), [(0, False), (30, True)])
def test_the_ground_of_a_cloudy_scene_is_not_black(viewer_model, cloudy_rows, is_lifted):
    bands = np.random.default_rng(0).integers(300, 1200, (3, 60, 50)).astype(np.uint16)
    bands[:, :cloudy_rows] += 7000
    for layer in shown(viewer_model, ImageRecord(bands, "CYX", ("B02", "B03", "B04"), kind="scene")):
        low, high = layer.contrast_limits
        assert ((750 - low) / (high - low)) ** layer.gamma > 0.18
        assert (layer.gamma < 0.9) == is_lifted
