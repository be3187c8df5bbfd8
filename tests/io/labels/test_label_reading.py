import json
import pickle

import nibabel
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image

from napari_flock import ImageRecord, is_label_file, read_image, read_labels, write_labels
from napari_flock.errors import InputError

LABELS = np.random.default_rng(0).integers(0, 4, (40, 50), np.uint8)
NAMES, COLORS = {1: "wäter <deep>", 2: "=wood", 3: "town: old"}, {1: "#0000ff", 2: "#000000", 3: "#ff8000"}
KEY = {"names": list(NAMES.values()), "colors": list(COLORS.values())}


def raster(path, data, metres=10, east=0, **options):
    data, grid = data.reshape(-1, *data.shape[-2:]), rasterio.Affine(metres, 0, 5e5 + east, 0, -metres, 5e6)
    driver = options.pop("driver", "GTiff")
    with rasterio.open(path, "w", driver, *data.shape[::-1], "EPSG:32633", grid, data.dtype, **options) as file:
        file.write(data)
    return path


def shapes(path, geometries, **fields):
    placed = shapely.transform(geometries, lambda points: points * (10, -10) + (5e5, 5e6))
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    pyogrio.raw.write(path, shapely.to_wkb(placed), columns, list(fields), crs="EPSG:32633", geometry_type="Unknown")
    return path


@pytest.fixture
def scene(tmp_path):
    return read_image(raster(tmp_path / "scene.tif", LABELS * np.uint16(900)))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.png", "a.zarr", "a.nii.gz"])
def test_what_is_written_comes_back(tmp_path, scene, name, lazy):
    write_labels(tmp_path / name, LABELS, scene, **KEY)
    assert is_label_file(tmp_path / name)
    assert not is_label_file(scene.path)
    found = read_labels(tmp_path / name, scene, lazy=lazy)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)), LABELS)
    assert (found.names, found.colors) == (NAMES, {} if "nii" in name else COLORS)
    assert found.notes == ()


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr", "a.nii"])
def test_a_series_keeps_its_frames(tmp_path, scene, name):
    series = np.stack([LABELS, LABELS[::-1], LABELS[:, ::-1]])
    like = ImageRecord(series, "TYX", geometry=scene.geometry)
    write_labels(tmp_path / name, series, like, **KEY)
    assert read_labels(tmp_path / name).record.axes[0] == "T"
    np.testing.assert_array_equal(read_labels(tmp_path / name, like), series)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dseg.tsv", "index\tname\tcolor\n2\tgrey\t#FF8000\n"),
        ("sub/a_dseg.csv", "My classes\n\nValue;Class name;R;G;B\n2;grey;255;128;0\n"),
        ("sub/a_dseg.txt", "# FreeSurfer\n0 Unknown 0 0 0 0\n2  grey 255 128 0 0\n"),
        ("sub/a_dseg.label", '2 255 128 0 1 1 1 "grey"\n'),
        ("sub/a_dseg.clr", "2 255 128 0 255 grey\n"),
        ("sub/a_dseg.qml", '<qgis><paletteEntry value="2" color="#ff8000" label="grey"/></qgis>'),
    ],
)
def test_lookup_tables(tmp_path, name, text):
    (tmp_path / "sub").mkdir()
    nibabel.Nifti1Image(LABELS[None].astype(np.float32), np.eye(4)).to_filename(tmp_path / "sub/a_dseg.nii")
    (tmp_path / name).write_text(text)
    found = read_labels(tmp_path / "sub/a_dseg.nii")
    assert (found.names, found.colors, found.data.dtype) == ({2: "grey"}, {2: "#ff8000"}, np.uint8)


def test_envi_classes(tmp_path):
    raster(tmp_path / "a.img", LABELS, driver="ENVI")
    with (tmp_path / "a.hdr").open("a") as header:
        header.write("classes = 3\nclass names = {Water, Wood, Town}\nclass lookup = {0,0,9, 0,255,0, 255,0,0}\n")
    found = read_labels(tmp_path / "a.hdr")
    assert (found.names, found.colors) == ({1: "Wood", 2: "Town"}, {1: "#00ff00", 2: "#ff0000"})
    assert "calls 0 “Water”" in found.notes[0]


def test_another_grid_with_nodata(tmp_path, scene):
    stored = np.where(LABELS == 3, -9999, LABELS.astype(np.int16))[:20, :10]
    found = read_labels(raster(tmp_path / "a.tif", stored, metres=20, nodata=-9999), scene)
    np.testing.assert_array_equal(found.data[:, :20], stored.clip(0).repeat(2, 0).repeat(2, 1))
    assert not found.data[:, 20:].any()
    assert found.notes == ("a.tif covers about 40% of the image.",)


def test_greys_saved_as_colours_and_plain_stacks(tmp_path):
    Image.fromarray(LABELS).convert("RGB").save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), LABELS)
    tifffile.imwrite(tmp_path / "a.tif", np.stack([LABELS] * 5))
    assert read_labels(tmp_path / "a.tif").record.axes == "ZYX"


def test_what_is_no_labels_is_refused(tmp_path, scene):
    Image.fromarray(np.dstack([LABELS, LABELS, LABELS[::-1]])).save(tmp_path / "rgb.png")
    Image.fromarray(LABELS[:9]).save(tmp_path / "small.png")
    for path, cause in [
        (tmp_path / "rgb.png", "3 channels"),
        (tmp_path / "small.png", "9 x 50 pixels, not 40 x 50"),
        (raster(tmp_path / "float.tif", LABELS / 2), "not whole numbers"),
        (raster(tmp_path / "minus.tif", LABELS.astype(np.int16) - 1), "holds -1"),
        (raster(tmp_path / "far.tif", LABELS, east=9000), "does not touch"),
        (shapes(tmp_path / "far.gpkg", [shapely.Point(900, 0)], code=[1]), "does not touch"),
        (shapes(tmp_path / "two.gpkg", [shapely.Point(1, 1)] * 2, a=[1, 2], b=[1, 1]), "which one holds the classes"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_labels(path, scene)


SHAPES = [shapely.Point(2.5, 3.5), shapely.box(0, 0, 10, 10), shapely.box(20.1, 5.1, 20.3, 5.3), shapely.Point(900, 0)]
QUPATH = [json.dumps({"name": name}) for name in "cbba"]


@pytest.mark.parametrize(
    ("fields", "options", "codes", "names"),
    [
        (
            {"id": [1, 2, 3, 4], "Class": [7, 300, 300, 1], "Type": list("cbba")},
            {},
            (7, 300),
            {1: "a", 7: "c", 300: "b"},
        ),
        ({"id": [1, 2, 3, 4], "what": ["c", "B", "b ", "a"]}, {}, (3, 2), {1: "a", 2: "B", 3: "c"}),
        ({"label": list("cbba")}, {"names": {5: "C"}}, (5, 7), {5: "c", 6: "a", 7: "b"}),
        ({"a": ["4", "2", "2", "1"], "b": [1, 1, 1, 1]}, {"field": "A"}, (4, 2), {}),
        ({"class": [0, 1, 1, 1]}, {}, (2, 1), {2: "Class 0"}),
        ({"classification": QUPATH}, {}, (3, 2), {1: "a", 2: "b", 3: "c"}),
    ],
)
def test_shapes_with_a_class(tmp_path, scene, fields, options, codes, names):
    found = read_labels(shapes(tmp_path / "a.gpkg", SHAPES, **fields), scene, **options)
    expected = np.zeros(scene.shape, int)
    expected[:10, :10] = expected[5, 20] = codes[1]
    expected[3, 2] = codes[0]
    np.testing.assert_array_equal(found, expected)
    assert found.names == names
    assert tmp_path / "a.gpkg" in scene.sources


def test_a_table_of_points_does_not_make_labels_of_an_image(tmp_path):
    tifffile.imwrite(tmp_path / "cells.tif", np.eye(9, dtype=np.uint8))
    (tmp_path / "cells.csv").write_text("id,x,y,class\n1,4,4,mitotic\n2,6,6,resting\n")
    assert not is_label_file(tmp_path / "cells.tif")
    (tmp_path / "cells.csv").write_text("id;class\n1,00E+00;mitotic\n")
    assert read_labels(tmp_path / "cells.tif").names == {1: "mitotic"}
