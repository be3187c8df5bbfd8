import threading

import dask.array as da
import numpy as np
import pytest
from rasterio.crs import CRS
from scipy import ndimage
from skimage.measure import regionprops_table

from napari_flock import Cancelled, FlockError, ImageRecord, classify, find_objects
from napari_flock.analysis.objects import blockwise, kernels, splitting
from napari_flock.io.image.geometry import Geometry, MapGrid


def balls(shape, centres, radius, spacing=1):
    places = np.moveaxis(np.indices(shape), 0, -1)
    return np.any([np.linalg.norm((places - at) * spacing, axis=-1) <= radius for at in centres], axis=0)


def pairs_of_discs(radius, count=3):
    """Return count x count pairs that overlap by a quarter of a diameter, each at its own angle."""
    angles, cell = np.linspace(0, np.pi, count**2), 5 * radius
    middles = (np.indices((count, count)).reshape(2, -1).T + 0.5) * cell
    arms = 0.75 * radius * np.column_stack([np.sin(angles), np.cos(angles)])
    return balls((count * cell,) * 2, [*(middles + arms), *(middles - arms)], radius)


def test_depths_are_scipys():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(12, 40, 50)), 2) > 0
    expected = ndimage.distance_transform_edt(mask, (2.5, 1, 1.2))
    np.testing.assert_allclose(splitting._depths(mask, (2.5, 1, 1.2)), expected, rtol=1e-4)


def test_the_highest_nearby_is_scipys():
    values = np.random.default_rng(0).random((4, 30, 5), np.float32) + 0.1
    expected = ndimage.maximum_filter1d(values, 7, axis=1)
    kernels.spread_highest(values, 3)
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("radius", [6, 12, 40])
def test_touching_discs_are_split_at_any_size(radius):
    mask = pairs_of_discs(radius)
    objects = find_objects(mask, 1)
    assert len(objects) == 18
    np.testing.assert_array_equal(objects.labels > 0, mask)
    assert objects.table["pixels"].std() < 0.08 * objects.table["pixels"].mean()
    assert len(find_objects(mask, 1, split=False)) == 9


@pytest.mark.parametrize("angle", np.linspace(0, 1.5, 7))
def test_long_shapes_and_rings_stay_whole(angle):
    y, x = np.indices((140, 140)) - 70
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    ellipse, rod = np.hypot(along / 50, across / 12) < 1, np.hypot((abs(along) - 40).clip(0), across) < 5
    ring = abs(np.hypot(y, x) - 30 - angle) < 6
    assert [len(find_objects(mask, 1)) for mask in (ellipse, rod, ring)] == [1, 1, 1]


def test_a_dark_seam_splits_what_has_no_neck_and_a_nucleolus_does_not():
    y, x = np.indices((80, 160))
    pair, single = np.hypot((y - 40) / 20, (x - 45) / 30) < 1, np.hypot((y - 40) / 16, (x - 120) / 26) < 1
    spots = balls(y.shape, [(40, 112), (38, 128)], 3)
    image = 100.0 * (pair | single) - 95 * (pair & (abs(x - 45) < 2)) - 55 * spots
    objects = find_objects((pair | single) & ~spots, 1, image=ImageRecord(image, "YX"))
    assert [len(np.unique(objects.labels[mask & ~spots])) for mask in (pair, single)] == [2, 1]


@pytest.mark.parametrize("step", [1, 2, 4])
def test_volumes_are_split_by_real_distance(step):
    centres = np.array([(20, 20, 20), (35, 20, 20), (28, 50, 20), (28, 50, 35), (20, 20, 60), (29, 29, 69)])
    mask = balls((56 // step, 70, 90), centres / (step, 1, 1), 10, (step, 1, 1))
    record = ImageRecord(mask * 100.0, "ZYX", geometry=Geometry((step * 0.5, 0.5, 0.5), "µm"))
    table = find_objects(mask, 1, image=record).table
    assert len(table) == 6
    np.testing.assert_allclose(table["diameter_µm"], 10, rtol=0.06)
    assert table["volume_µm3"].sum() == pytest.approx(mask.sum() * step / 8)


def test_the_table_is_scikit_images():
    rng = np.random.default_rng(0)
    mask = ndimage.gaussian_filter(rng.normal(size=(150, 200)), 4) > 0.05
    image = rng.normal(size=(150, 200, 2)) + 10 * mask[..., None]
    objects = classify(image, channel_axis=-1, n_clusters=2).objects("class 2")
    wanted = ("centroid", "area", "intensity_mean", "axis_major_length", "equivalent_diameter_area")
    expected = np.column_stack(list(regionprops_table(objects.labels, image, wanted).values()))
    table = objects.table[["y", "x", "pixels", "mean_1", "mean_2", "length_pixels", "diameter_pixels"]]
    np.testing.assert_allclose(table, expected, rtol=0.03)
    np.testing.assert_allclose(table.iloc[:, :5], expected[:, :5])


def test_specks_small_objects_and_those_at_the_border_can_be_left_out():
    mask = balls((60, 90), [(30, 20), (0, 60)], 10) | balls((60, 90), [(40, 60)], 4)
    mask[55, 80] = True
    options = [{}, {"min_pixels": 0}, {"min_pixels": 60}, {"border": False}]
    assert [len(find_objects(mask, 1, **each)) for each in options] == [3, 4, 2, 2]
    assert "1 of fewer than 16 pixels is left out" in find_objects(mask, 1).summary()
    assert find_objects(mask, 1).table["on_border"].tolist() == [True, False, False]
    assert len(find_objects(np.indices((20, 20)).prod(axis=0) % 2, 1)) == 100


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("ndim", [2, 3])
def test_objects_that_cross_blocks_are_counted_once(monkeypatch, split, ndim):
    mask = pairs_of_discs(9, 4) | np.eye(180, dtype=bool) * (not split)
    if ndim == 3:
        mask = balls((70, 70, 70), np.random.default_rng(0).uniform(0, 70, (25, 3)), 7)
    whole = find_objects(mask, 1, split=split)
    monkeypatch.setattr(blockwise, "_EDGES", {2: 23, 3: 30})
    monkeypatch.setattr(blockwise, "MOST_BYTES_HELD", 0)
    cut = find_objects(da.from_array(mask, 50), 1, split=split)
    assert not isinstance(cut.labels, np.ndarray)
    assert len(cut) == len(whole) == len(np.unique(np.asarray(cut.labels) * 1000 + whole.labels)) - 1
    assert sorted(cut.table["pixels"]) == sorted(whole.table["pixels"])


def test_frames_have_their_own_objects():
    movie = np.stack([pairs_of_discs(6, 1)] * 3, axis=-1)
    table = find_objects(ImageRecord(movie, "YXT"), 1).table
    assert table["frame"].tolist() == [0, 0, 1, 1, 2, 2]


def test_patches_of_a_scene_have_map_coordinates_and_ground_areas():
    grid = MapGrid(CRS.from_epsg(4326).to_wkt(), (0.1, 0, 10, 0, -0.1, 70), (200, 20))
    labels = np.zeros(grid.shape, np.uint8)
    labels[:10, :10] = labels[190:, :10] = 3
    table = find_objects(ImageRecord(labels, "YX", geometry=Geometry(grid.spacing, "m", map=grid)), 3).table
    np.testing.assert_allclose(table[["map_x", "map_y"]], [(10.5, 69.5), (10.5, 50.5)])
    np.testing.assert_allclose(table["area_ha"], [436_200, 789_200], rtol=1e-3)


def test_no_objects_unknown_classes_and_cancel():
    empty = find_objects(np.zeros((9, 9), int), 1, image=ImageRecord(np.ones((9, 9)), "YX"))
    assert empty.table.empty
    assert "mean_1" in empty.table
    result, stop = classify(pairs_of_discs(6) * 1.0), threading.Event()
    with pytest.raises(FlockError, match=r"no class “7”; the classes are 1 \(Class 1\)"):
        result.objects(7)
    stop.set()
    with pytest.raises(Cancelled):
        result.objects(1, cancel=stop)


def test_lazy_labels_are_computed_once_although_blocks_overlap():
    tile, calls = np.ones((800, 800), np.uint8), []
    tile[100:180, 100:180] = 2
    labels = da.map_blocks(lambda: calls.append(0) or tile, chunks=((800,) * 2,) * 2, meta=tile[:0, :0])
    assert find_objects(labels, 2).table["pixels"].tolist() == [6400] * 4
    assert len(calls) == 4
