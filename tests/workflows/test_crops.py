import shutil
from pathlib import Path

import numpy as np
import pytest
from rasterio.crs import CRS

from napari_flock import Annotator, FlockError, ImageRecord, map_of_crops, read_labels
from napari_flock.analysis import class_map
from napari_flock.io.image.geometry import Geometry, MapGrid
from napari_flock.io.pictures import load_picture, load_stack
from napari_flock.workflows.crops import crop_objects, cut_tiles, labels_from_crops, lists

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGE = np.random.default_rng(0).integers(60000, size=(40, 50, 2), dtype=np.uint16)


def test_tiles_keep_their_pixels_and_their_labels_come_back(tmp_path):
    assert cut_tiles(IMAGE, tmp_path / "tiles", size=16, channel_axis=-1) == 12
    corner, edge = "tile_y00000_x00016.tif", "tile_y00032_x00048.tif"
    np.testing.assert_array_equal(load_picture(tmp_path / "tiles" / corner), IMAGE[:16, 16:32].transpose(2, 0, 1))
    np.testing.assert_array_equal(load_picture(tmp_path / "tiles" / edge), IMAGE[-16:, -16:].transpose(2, 0, 1))
    (tmp_path / "tiles" / corner).rename(tmp_path / "tiles" / "renamed.tif")
    with Annotator(tmp_path / "tiles") as annotator:
        annotator.mark("a", yes=["renamed.tif", edge])
        annotator.mark("b", yes=[edge], no=["renamed.tif"])
        labels, names, counts = labels_from_crops(annotator)
    expected = np.zeros((40, 50))
    expected[:16, 16:32], expected[32:, 48:] = 1, 3
    np.testing.assert_array_equal(labels, expected)
    assert (names, counts) == (["a", "b", "a + b"], [1, 0, 1])


def test_tiles_with_no_valid_pixel_are_left_out(tmp_path):
    image = np.ones((3, 32, 32), np.float32)
    image[0], image[1, :16] = np.nan, np.nan
    assert cut_tiles(image, tmp_path / "tiles", size=16, channel_axis=None) == 6


def test_objects_are_centred_and_come_back_in_their_own_shape(tmp_path):
    objects = np.zeros((40, 50), np.uint8)
    objects[:4, :4] = objects[20:26, 20:26] = objects[35, 45] = 2
    objects[22:24, 22:24], objects[30:36, 5:11] = 0, 1
    assert crop_objects(IMAGE, objects, tmp_path / "cells", value=2, channel_axis=-1) == 2
    with Annotator(tmp_path / "cells") as annotator:
        at_edge, ring = (load_picture(annotator.folder / path) for path in annotator.paths)
        np.testing.assert_array_equal(at_edge[0, 6:10, 6:10], IMAGE[:4, :4, 0])
        np.testing.assert_array_equal(ring[1], IMAGE[15:31, 15:31, 1])
        annotator.mark("ring", yes=annotator.paths[1:])
        labels = labels_from_crops(annotator).labels
    assert labels.sum() == 32
    np.testing.assert_array_equal(labels[20:26, 20:26], objects[20:26, 20:26] // 2)


def test_objects_in_a_time_series_of_volumes_are_stacks(tmp_path):
    image, objects = np.ones((2, 9, 30, 30), np.float32), np.zeros((2, 9, 30, 30), int)
    objects[:, 2:5, 10:14, 10:14] = 7
    assert crop_objects(image, objects, tmp_path / "cells", channel_axis=None, time_axis=0) == 2
    with Annotator(tmp_path / "cells") as annotator:
        assert load_stack(annotator.folder / annotator.paths[0]).shape == (3, 1, 16, 16)
        annotator.mark("late", yes=annotator.paths[1:])
        np.testing.assert_array_equal(labels_from_crops(annotator).labels, [0 * objects[0], objects[1] // 7])


def test_refusals_leave_nothing_behind(tmp_path):
    huge = np.broadcast_to(np.uint8(0), (60_000, 60_000))
    with pytest.raises(FlockError, match="limit is 1,000,000"):
        cut_tiles(huge, tmp_path / "a", size=8)
    with pytest.raises(FlockError, match="Cut tiles instead"):
        crop_objects(huge, huge, tmp_path / "a")
    with pytest.raises(FlockError, match="shape"):
        crop_objects(IMAGE, np.ones((3, 3), int), tmp_path / "a", channel_axis=-1)
    with pytest.raises(FlockError, match="no object"):
        crop_objects(IMAGE, np.zeros((40, 50), int), tmp_path / "a", channel_axis=-1)
    assert not any(tmp_path.iterdir())
    (tmp_path / "mine.txt").touch()
    with pytest.raises(FlockError, match="not empty"):
        cut_tiles(IMAGE, tmp_path, channel_axis=-1)
    with Annotator(tmp_path) as annotator, pytest.raises(FlockError, match="was not cut"):
        labels_from_crops(annotator)


def test_the_background_is_no_object_and_touching_ones_can_be_split(tmp_path):
    y, x = np.indices((40, 50))
    classes = 1 + ((np.hypot(y - 20, x - 15) < 8) | (np.hypot(y - 20, x - 29) < 8))
    assert crop_objects(IMAGE, classes, tmp_path / "a", channel_axis=-1) == 1
    assert crop_objects(IMAGE, classes, tmp_path / "b", value=2, split=True, channel_axis=-1) == 2


def test_tiles_of_a_scene_come_back_named_and_measured_without_nodata(tmp_path):
    values = np.ones((32, 40), np.uint16)
    values[:8, :16] = 0
    grid = MapGrid(CRS.from_epsg(32633).to_wkt(), (10, 0, 500_000, 0, -10, 5e6), values.shape)
    scene = ImageRecord(values, "YX", nodata=(0,), geometry=Geometry(grid.spacing, "m", map=grid))
    cut_tiles(scene, tmp_path / "tiles", size=16)
    with Annotator(tmp_path / "tiles") as annotator:
        annotator.mark("forest", yes=["tile_y00000_x00000.tif", "tile_y00016_x00032.tif"])
        returned = map_of_crops(annotator)
    assert returned.areas[["name", "crops", "area_ha"]].to_numpy().tolist() == [["forest", 2, pytest.approx(2.56)]]
    assert returned.table.loc[0, ["map_x", "map_y"]].tolist() == [500_080, 5e6 - 80]
    returned.write(tmp_path / "map.tif")
    saved = read_labels(tmp_path / "map.tif")
    assert (saved.names, saved.data.sum(), saved.data[:8].any()) == ({1: "forest"}, 256, False)
    assert saved.record.geometry.map.transform == grid.transform


def test_a_large_map_is_drawn_where_it_is_read(tmp_path, monkeypatch):
    objects = np.zeros((40, 50), np.uint8)
    objects[3:20, 5:30] = np.tri(17, 25)
    crop_objects(IMAGE, objects, tmp_path / "cells", channel_axis=-1)
    monkeypatch.setattr(class_map, "MOST_BYTES_HELD", 0)
    with Annotator(tmp_path / "cells") as annotator:
        annotator.mark("wedge", yes=annotator.paths)
        np.testing.assert_array_equal(labels_from_crops(annotator).labels[7:38:3, 1::4], objects[7:38:3, 1::4])


def test_a_list_of_format_1_opens(tmp_path):
    shutil.copytree(FIXTURES / "crops-v1", tmp_path / "cells")
    with Annotator(tmp_path / "cells") as annotator:
        annotator.mark("wedge", yes=annotator.paths[1:])
        labels = labels_from_crops(annotator).labels
    assert labels.sum() == labels[10:15, 10:15].sum() == 15
    np.testing.assert_array_equal(labels[10:15, 10:15], np.tri(5))


def test_a_list_of_format_2_opens_with_its_grid_and_tells_of_undecided_crops(tmp_path):
    shutil.copytree(FIXTURES / "crops-v2" / "objects", tmp_path / "cells")
    with Annotator(tmp_path / "cells") as annotator:
        annotator.mark("wedge", yes=annotator.paths[1:])
        returned = map_of_crops(annotator)
    labels = np.asarray(returned.class_map.record.data)
    assert labels.sum() == 15
    np.testing.assert_array_equal(labels[10:15, 10:15], np.tri(5))
    assert returned.class_map.record.geometry.map.crs == CRS.from_epsg(32633).to_wkt()
    assert returned.areas.iloc[0].tolist() == [1, "wedge", 1, 15, pytest.approx(0.15)]
    assert returned.note.endswith(": 1.")


def test_a_list_of_a_batch_opens():
    header, arrays = lists.load_list(FIXTURES / "crops-v2" / "batch" / lists.BATCH_LIST)
    assert (header["images"], header["way"]) == (["A01_s1", "A02_s1"], "../counted")
    assert header["names"] == [f"A0{well}_s1_{number:06d}.tif" for well in (1, 2) for number in (1, 2)]
    assert (arrays["images"].tolist(), arrays["numbers"].tolist()) == ([0, 0, 1, 1], [1, 2, 1, 2])


def test_a_newer_list_is_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(lists, "_FORMAT", 3)
        cut_tiles(IMAGE, tmp_path / "tiles", size=16, channel_axis=-1)
    with pytest.raises(FlockError, match=r"newer napari-flock \(format 3\)"):
        lists.CropList.load(tmp_path / "tiles")
