import numpy as np
import pytest
from rasterio.crs import CRS

from napari_flock import FlockError, ImageRecord, change, classify
from napari_flock.analysis.class_map import ClassMap
from napari_flock.io.image.geometry import Geometry, MapGrid


def scene(values, west=500_000):
    grid = MapGrid(CRS.from_epsg(32633).to_wkt(), (10, 0, west, 0, -10, 5e6), values.shape)
    return ImageRecord(values, "YX", geometry=Geometry(grid.spacing, "m", map=grid))


def test_hectares_go_from_class_to_class_where_both_dates_are_clear():
    moved = change(scene(np.array([[1, 1, 1, 2, 2, 0]])), scene(np.array([[1, 2, 2, 2, 0, 1]])))
    rows = moved.table[["from_class", "to_class", "changed", "area_ha"]].to_numpy().tolist()
    assert rows == [[1, 1, False, 0.01], [1, 2, True, 0.02], [2, 1, True, 0], [2, 2, False, 0.01]]
    assert moved.labels.tolist() == [[1, 2, 2, 1, 0, 0]]
    assert moved.class_map.names == {1: "Unchanged", 2: "Class 1 to Class 2"}
    assert moved.summary().startswith("0.02 of 0.04 ha changed (50.0%)")


def test_a_shifted_date_is_compared_on_the_ground():
    values = np.array([[1, 1, 2, 2, 1, 1]])
    moved = change(scene(values), scene(values[:, 2:], west=500_020))
    assert moved.labels.tolist() == [[0, 0, 1, 1, 1, 1]]
    with pytest.raises(FlockError, match="does not touch"):
        change(scene(values), scene(values, west=600_000))


def test_one_model_keeps_its_codes_through_a_flood_and_two_are_matched():
    noise = np.random.default_rng(0).normal(size=(60, 100))
    dry, wet = (50 + 100 * (np.arange(100) >= edge) + noise for edge in (10, 90))
    before = classify(dry, n_clusters=2, scaling="fixed")
    assert change(before, before.model.apply(wet)).table["pixels"].tolist() == [600, 0, 4800, 600]
    moved = change(before, classify(255 - dry, n_clusters=2))
    assert "by overlap" in moved.summary()
    assert (moved.labels == 1).all()


def test_dates_with_no_common_pixel_are_refused():
    with pytest.raises(FlockError, match="both dates"):
        change(np.array([[1, 0]]), np.array([[0, 1]]))


def test_ground_that_keeps_its_name_has_not_changed():
    names = {1: "forest", 2: "Forest", 3: "town"}
    before, after = (ClassMap(scene(np.array([values])), names) for values in ([1, 2, 2, 2], [1, 2, 1, 3]))
    assert change(before, after).labels.tolist() == [[1, 1, 1, 2]]


def test_new_classes_that_only_share_their_number_are_a_change():
    before, after = (
        ClassMap(scene(np.array([[1, 2]])), {1: "forest", 2: name}, found_by="one fit") for name in ("snow", "burn")
    )
    assert change(before, after).class_map.names == {1: "Unchanged", 2: "snow to burn"}
