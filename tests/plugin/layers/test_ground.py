import numpy as np
import pytest
import rasterio

from napari_flock.io.reading import read_image
from napari_flock.plugin.layers.display import image_layers
from napari_flock.plugin.layers.masks import MaskChoice
from napari_flock.plugin.layers.outlines import Outlines
from napari_flock.plugin.layers.sources import LayerState, read_layers

UTM = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
DEGREES = rasterio.Affine(0.01, 0, 10, 0, -0.01, 60)


@pytest.fixture
def opened(viewer_model, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_flock.plugin.layers.ground._anchors", [])

    def add(name, transform, crs="EPSG:32633"):
        with rasterio.open(tmp_path / f"{name}.tif", "w", "GTiff", 60, 50, 1, crs, transform, "uint8") as file:
            file.write(np.ones((1, 50, 60), np.uint8))
        ((data, options, _),) = image_layers(read_image(tmp_path / f"{name}.tif"), name)
        return viewer_model.add_image(data, **options)

    return add


def kept(image, mask):
    return np.asarray(MaskChoice(mask).on(read_layers([LayerState.of(image)]), [])[:, :])


@pytest.mark.parametrize(("first", "crs"), [(UTM, "EPSG:32633"), (DEGREES, "EPSG:4326")])
@pytest.mark.parametrize(
    "change", [(1, 0, 7, 0, 1, -4), (2, 0, -9, 0, 2, -30), (0.8, -0.6, 20, 0.6, 0.8, -9), (1, 0, 0, 0, -1, 50)]
)
def test_one_polygon_lands_on_the_same_ground_in_two_scenes(viewer_model, opened, first, crs, change):
    second = rasterio.Affine(*(np.reshape(first, (3, 3)) @ np.reshape((*change, 0, 0, 1), (3, 3)))[:2].ravel())
    june, july = opened("june", first, crs), opened("july", second, crs)
    assert not june.translate.any()
    corners = [june.data_to_world(corner) for corner in ((9.53, 14.53), (29.53, 39.53))]
    shapes = viewer_model.add_shapes([np.array(corners)], units=june.units)
    rows, columns = np.indices((50, 60)) + 0.5
    x, y = np.tensordot(np.reshape(change, (2, 3)), [columns, rows, np.ones_like(rows)], 1)
    np.testing.assert_array_equal(
        kept(july, Outlines.of(shapes)), (x > 15.03) & (x < 40.03) & (y > 10.03) & (y < 30.03)
    )


def test_labels_painted_on_one_date_mask_another_that_they_partly_cover(viewer_model, opened):
    opened("june", UTM)
    viewer_model._new_labels()
    painted = viewer_model.layers[-1]
    painted.data[10:20, 30:40] = 1
    july = opened("july", rasterio.Affine(10, 0, 500_250, 0, -10, 5_000_000))
    expected = np.zeros((50, 60), bool)
    expected[10:20, 5:15] = True
    np.testing.assert_array_equal(kept(july, LayerState.of(painted)), expected)
