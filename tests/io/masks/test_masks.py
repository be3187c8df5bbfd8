import pickle

import nibabel
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
from nibabel.processing import resample_from_to
from pyproj import Transformer
from rasterio.warp import Resampling, reproject

from napari_flock.errors import InputError
from napari_flock.io.masks.mask_reading import is_band_name, mask_files, read_mask
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

PIXELS = np.random.default_rng(0).integers(1, 4000, (3, 120, 140), np.uint16)
GRID = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
OBLIQUE = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3, 0.1, -0.2) * (1, 1.2, 2), (-9, 4, 7))
LANDSAT = "LC08_L2SP_008059_20191201_20200825_02_T1"


def grid_of(metres, east=0):
    return rasterio.Affine(metres, 0, 500_000 + east, 0, -metres, 5_000_000)


def save(path, data, transform=GRID, crs="EPSG:32633", names=None, **options):
    data = data.reshape(-1, *data.shape[-2:])
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *data.shape[::-1], crs, transform, data.dtype, **options) as file:
        file.write(data)
        if names:
            file.descriptions = names
    return path


def nifti(path, data, affine=OBLIQUE, dtype=None):
    nibabel.Nifti1Image(data, affine, dtype=dtype or data.dtype).to_filename(path)
    return path


def shapes(path, geometries, crs="EPSG:32633", layer=None, **fields):
    columns = [np.array(values) for values in fields.values()]
    kind = "Polygon" if path.suffix == ".shp" else "Unknown"
    pyogrio.raw.write(path, shapely.to_wkb(geometries), columns, list(fields), crs=crs, geometry_type=kind, layer=layer)
    return path


def box(top, bottom, left, right):
    return shapely.box(500_000 + 10 * left, 5_000_000 - 10 * bottom, 500_000 + 10 * right, 5_000_000 - 10 * top)


def boxed(top, bottom, left, right):
    inside = np.zeros(PIXELS.shape[1:], bool)
    inside[top:bottom, left:right] = True
    return inside


@pytest.fixture
def scene(tmp_path):
    return read_image(save(tmp_path / "scene.tif", PIXELS))


@pytest.mark.parametrize(
    ("name", "clear", "hidden"),
    [
        ("T33UVP_20240601T103021_SCL_20m", [2, 4, 5, 6, 7, 11], [0, 1, 3, 8, 9, 10]),
        (f"{LANDSAT}_QA_PIXEL", [21824, 21952, 30048], [1, 21762, 22280, 23888, 54596]),
        ("LC08_L1TP_195025_20130707_20170503_01_T1_BQA", [2720, 2724, 3744], [1, 2800, 2976, 6816]),
        ("LC80440342016259LGN00_BQA", [20480, 23552], [1, 53248, 28672]),
        ("LC08_L1TP_195025_20130707_20170503_01_T1_pixel_qa", [322, 324, 336], [1, 328, 480, 834]),
        ("HLS.S30.T33UVP.2024153T103021.v2.0.Fmask", [0, 64, 96, 144], [66, 68, 72, 255]),
        ("tile_Fmask4", [0, 1, 3], [2, 4, 255]),
        ("export.QA60", [0], [1024, 2048]),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_cloud_layer_needs_no_values(tmp_path, name, clear, hidden, dtype):
    layer = np.array([clear + hidden], dtype)
    image, path = read_image(save(tmp_path / "a.tif", np.ones_like(layer))), save(tmp_path / f"{name}.tif", layer)
    for exclude in (True, False):
        assert read_mask(path, image, exclude=exclude).tolist() == [[True] * len(clear) + [False] * len(hidden)]
    np.testing.assert_array_equal(read_mask(path, image, values=hidden[-1:]), layer == hidden[-1])


def test_a_plain_mask_named_after_a_cloud_layer_stays_plain(tmp_path, scene):
    path = save(tmp_path / "SCL_clouds.tif", boxed(0, 9, 0, 9).astype(np.uint8))
    np.testing.assert_array_equal(read_mask(path, scene, exclude=True), ~boxed(0, 9, 0, 9))


def test_fmask_classes_of_unknown_numbering_are_refused(tmp_path, scene):
    with pytest.raises(InputError, match="number in two ways"):
        read_mask(save(tmp_path / "fmask.tif", (PIXELS[0] % 5).astype(np.uint8)), scene)


def test_a_cloud_layer_is_found_by_name_in_its_own_product(tmp_path):
    data, classes = tmp_path / "a.SAFE/GRANULE/L2A/IMG_DATA", (PIXELS[0, :60, :70] % 12).astype(np.uint8)
    files = [save(data / f"R10m/T33UVP_20240601T103021_{band}_10m.tif", PIXELS[0]) for band in ("B02", "B03")]
    own = save(data / "R20m/T33UVP_20240601T103021_SCL_20m.tif", classes, grid_of(20))
    save(data / "R60m/T33UVP_20240601T103021_SCL_60m.tif", classes[::3, ::3], grid_of(60))
    save(data / "R10m/T33UVP_20240701T103021_SCL_10m.tif", PIXELS[0])
    clear = np.isin(classes, [2, 4, 5, 6, 7, 11]).repeat(2, 0).repeat(2, 1)
    for source, name in ((tmp_path / "a.SAFE", "clouds"), (files, "scl")):
        image = read_image(source)
        assert mask_files(name, image.path) == [own]
        np.testing.assert_array_equal(read_mask(name, image, exclude=True), clear)


def test_any_band_is_a_mask_also_if_it_is_not_classified(tmp_path):
    bands = np.stack([PIXELS[0], PIXELS[1] % 3, PIXELS[2] % 12])
    path = save(tmp_path / "export.tif", bands, names=("B4", "land", "SCL"))
    for image in (read_image(path), read_image(path, channels=["B4"])):
        np.testing.assert_array_equal(read_mask("Land", image), bands[1] != 0)
        np.testing.assert_array_equal(read_mask("clouds", image), np.isin(bands[2], [2, 4, 5, 6, 7, 11]))
    with pytest.raises(InputError, match=r"no file water, .* its bands are B4"):
        read_mask("water", image)


def test_a_missing_cloud_layer_is_named(scene):
    with pytest.raises(InputError, match="has no cloud layer"):
        read_mask("clouds", scene)


def test_names_are_told_from_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw").touch()
    (tmp_path / "clouds").mkdir()
    assert all(map(is_band_name, ["SCL", "clouds", "3", "550.5 nm"]))
    assert not any(map(is_band_name, ["raw", "mask.tif", "masks/a", "*_SCL", "."]))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_mask_in_another_coordinate_system_lies_where_gdal_puts_it(tmp_path, lazy):
    image = read_image(save(tmp_path / "a.tif", PIXELS), lazy=lazy)
    grid, marks = rasterio.Affine(3e-4, 0, 14.99, 0, -3e-4, 45.16), (PIXELS[0] % 2).astype(np.uint8)
    expected = np.zeros(image.shape, np.uint8)
    places = {"src_transform": grid, "src_crs": "EPSG:4326", "dst_transform": GRID, "dst_crs": "EPSG:32633"}
    reproject(marks, expected, resampling=Resampling.nearest, **places)
    mask = pickle.loads(pickle.dumps(read_mask(save(tmp_path / "m.tif", marks, grid, "EPSG:4326"), image)))
    assert np.mean(np.asarray(mask) == expected) > 0.995
    np.testing.assert_array_equal(mask[5:99:7, 3::2], np.asarray(mask)[5:99:7, 3::2])


def test_beyond_a_mask_nothing_is_marked_but_no_sky_is_clear(tmp_path, scene):
    part, grid = np.tile(np.array([9, 0], np.uint8).repeat(35), (120, 1)), grid_of(10, east=700)
    path = save(tmp_path / "part.tif", part, grid)
    np.testing.assert_array_equal(read_mask(path, scene), boxed(0, 120, 70, 105))
    with pytest.warns(UserWarning, match="covers about 50% of the image; nothing is left out of the rest"):
        np.testing.assert_array_equal(read_mask(path, scene, exclude=True), ~boxed(0, 120, 70, 105))
    with pytest.warns(UserWarning, match="the rest is left out"):
        clear = read_mask(save(tmp_path / "SCL.tif", np.maximum(part, 4), grid), scene, exclude=True)
    np.testing.assert_array_equal(clear, boxed(0, 120, 105, 140))


def test_a_mask_of_marks_and_gaps_leaves_out_only_its_marks(tmp_path, scene):
    path = save(tmp_path / "water.tif", np.where(boxed(0, 9, 0, 9), 1, np.nan).astype(np.float32))
    np.testing.assert_array_equal(read_mask(path, scene, exclude=True), ~boxed(0, 9, 0, 9))


def test_a_far_finer_mask_is_read_in_parts(tmp_path, scene, monkeypatch):
    monkeypatch.setattr("napari_flock.io.masks.warping._MOST_READ", 500)
    marks = (PIXELS[0] % 2).astype(np.uint8)
    path = save(tmp_path / "fine.tif", marks.repeat(5, 0).repeat(5, 1), grid_of(2))
    np.testing.assert_array_equal(read_mask(path, scene), marks)


@pytest.mark.parametrize("change", [{"crs": "EPSG:32632"}, {"transform": grid_of(10, east=1400)}])
@pytest.mark.parametrize("exclude", [False, True])
def test_a_mask_of_other_ground_is_refused(tmp_path, scene, change, exclude):
    with pytest.raises(InputError, match=r"m.tif does not touch .*scene.tif: one covers"):
        read_mask(save(tmp_path / "m.tif", PIXELS[0], **change), scene, exclude=exclude)


def test_a_volume_on_another_grid_lies_where_nibabel_puts_it(tmp_path):
    random = np.random.default_rng(0)
    image = nifti(tmp_path / "t1.nii", random.random((20, 18, 12), np.float32))
    affine = np.array([[0, 0, -2.1, 25], [1.7, 0, 0, -9], [0, 3.1, 0, -9], [0, 0, 0, 1]])
    mask = nifti(tmp_path / "mask.nii", random.integers(0, 2, (30, 20, 24), np.uint8), affine)
    resample_from_to(nibabel.load(mask), nibabel.load(image), order=0).to_filename(tmp_path / "expected.nii")
    np.testing.assert_array_equal(read_mask(mask, read_image(image)), read_image(tmp_path / "expected.nii").data)


def test_a_volume_whose_position_was_lost_or_is_elsewhere_is_refused(tmp_path):
    voxels = np.ones((9, 8, 7), np.uint8)
    image = read_image(nifti(tmp_path / "t1.nii", voxels))
    for affine in (np.eye(4), None):
        with pytest.raises(InputError, match="saved without its position"):
            read_mask(nifti(tmp_path / "m.nii", voxels, affine), image)
    with pytest.raises(InputError, match="does not touch"):
        read_mask(nifti(tmp_path / "far.nii", voxels, OBLIQUE + 99 * np.eye(4, k=3)), image)
    with pytest.warns(UserWarning, match="image's shape but another affine"):
        read_mask(nifti(tmp_path / "moved.nii", voxels, OBLIQUE + 2 * np.eye(4, k=3)), image)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_labels_that_drifted_still_match(tmp_path, dtype):
    labels = np.random.default_rng(0).choice([0, 2, 3, 17, 41, 42], (9, 8, 7))
    path = nifti(tmp_path / "aseg.nii", labels * (1 + 1e-4), dtype=dtype)
    image = read_image(nifti(tmp_path / "t1.nii", labels.astype(np.uint8)))
    np.testing.assert_array_equal(read_mask(path, image, values=[3, 41]), np.isin(image.data, [3, 41]))
    np.testing.assert_array_equal(read_mask(path, image), image.data != 0)


def test_a_value_that_matches_nothing_is_reported(tmp_path, scene):
    path, notes = save(tmp_path / "m.tif", PIXELS[0] % 3), []
    np.testing.assert_array_equal(read_mask(path, scene, values=[1, 7, 2.5], notes=notes), PIXELS[0] % 3 == 1)
    assert notes == ["Within the image, m.tif has no value 7, 2.5."]
    with pytest.warns(UserWarning, match="no value 7"):
        assert read_mask(path, scene, values=[7], exclude=True).all()
    with pytest.raises(InputError, match="no value 7, so no pixel would be kept"):
        read_mask(path, scene, values=[7])


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson"])
@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3035"])
def test_polygons_in_any_coordinate_system_are_masks(tmp_path, suffix, crs):
    drawn = [box(10, 60, 20, 90) - box(20, 30, 30, 40), box(50, 200, 80, 100)]
    drawn = shapely.transform(drawn, Transformer.from_crs(32633, crs, always_xy=True).transform, interleaved=False)
    path, image = shapes(tmp_path / f"fields{suffix}", drawn, crs, Class=[1, 2], id=[5, 6]), tmp_path / "a.tif"
    second = boxed(50, 120, 80, 100)
    both = boxed(10, 60, 20, 90) & ~boxed(20, 30, 30, 40) | second
    np.testing.assert_array_equal(read_mask(path, read_image(save(image, PIXELS)), exclude=True), ~both)
    np.testing.assert_array_equal(read_mask(path, read_image(image), values=[2]), second)
    lazy = pickle.loads(pickle.dumps(read_mask(path, read_image(image, lazy=True))))
    np.testing.assert_array_equal(lazy[3:111:4, 25:95:3], both[3:111:4, 25:95:3])
    assert len(mask_files(path, image)) == (5 if suffix == ".shp" else 1)


def test_a_polygon_round_half_the_globe_covers_the_scene(tmp_path, scene):
    assert read_mask(shapes(tmp_path / "a.geojson", [shapely.box(-170, 0, 170, 89)], "EPSG:4326"), scene).all()


def test_outlines_in_pixels_mask_a_picture_but_those_on_a_map_do_not(tmp_path):
    tifffile.imwrite(tmp_path / "slide.tif", PIXELS[0])
    image = read_image(tmp_path / "slide.tif")
    path = shapes(tmp_path / "tumour.geojson", [shapely.box(20, 10, 90, 110)], "EPSG:4326")
    np.testing.assert_array_equal(read_mask(path, image), boxed(10, 110, 20, 90))
    with pytest.raises(InputError, match="does not say where it lies"):
        read_mask(shapes(tmp_path / "farm.geojson", [shapely.box(10, 40, 14, 45)], "EPSG:4326"), image)


def test_polygons_that_cannot_be_used_are_refused(tmp_path, scene):
    with pytest.raises(InputError, match="does not touch"):
        read_mask(shapes(tmp_path / "far.gpkg", [box(900, 910, 0, 9)]), scene, exclude=True)
    with pytest.raises(InputError, match="only points or lines"):
        read_mask(shapes(tmp_path / "points.gpkg", [box(0, 9, 0, 9).centroid]), scene)
    for layer in ("lakes", "roads"):
        shapes(tmp_path / "two.gpkg", [box(0, 9, 0, 9)], layer=layer)
    with pytest.raises(InputError, match=r"2 layers \(lakes, roads\)"):
        read_mask(tmp_path / "two.gpkg", scene)
    (tmp_path / "broken.geojson").write_text("{")
    with pytest.raises(InputError, match="Cannot read"):
        read_mask(tmp_path / "broken.geojson", scene)


def test_a_mask_is_not_written_over(tmp_path, scene):
    path = save(tmp_path / "m.tif", PIXELS[0] % 2)
    labels = read_mask(path, scene)
    with pytest.raises(InputError, match="never replaced"):
        write_labels(path, labels, scene)


def test_a_mask_that_kept_only_a_stale_sform_is_on_the_images_voxels(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 2, (9, 8, 7), np.uint8)
    image = nibabel.Nifti1Image(voxels, OBLIQUE)
    image.set_qform(OBLIQUE, 1)
    image.set_sform(np.eye(4), 2)
    image.to_filename(tmp_path / "t1.nii")
    record = read_image(tmp_path / "t1.nii")
    mask = nifti(tmp_path / "m.nii", voxels, nibabel.load(tmp_path / "t1.nii").affine)
    np.testing.assert_array_equal(read_mask(mask, record), record.data)


def test_a_coarse_mask_goes_through_every_frame(tmp_path):
    marks = np.random.default_rng(0).integers(0, 2, (5, 4, 3), np.uint8)
    fine = marks.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    image = read_image(nifti(tmp_path / "bold.nii", np.stack([fine] * 20, axis=-1)), lazy=True)
    coarse = OBLIQUE @ nibabel.affines.from_matvec(2 * np.eye(3), (0.5, 0.5, 0.5))
    values, valid = image.masked(read_mask(nifti(tmp_path / "m.nii", marks, coarse), image)).read()
    np.testing.assert_array_equal(valid, values[0])


def test_a_level_1c_product_has_its_clouds_in_two_bands(tmp_path):
    granule, kinds = tmp_path / "a.SAFE/GRANULE/L1C", PIXELS[0, :20, :24] % 4
    for band in ("B02", "B03"):
        save(granule / f"IMG_DATA/T33UVP_20240601T103021_{band}.tif", PIXELS[0])
    save(granule / "QI_DATA/MSK_CLASSI_B00.jp2", np.uint8([kinds == 0, kinds == 1, kinds == 2]), grid_of(60))
    clear = (kinds >= 2).repeat(6, 0).repeat(6, 1)[:, :140]
    np.testing.assert_array_equal(read_mask("clouds", read_image(tmp_path / "a.SAFE")), clear)
