import pickle

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.control import GroundControlPoint

from napari_flock.errors import InputError
from napari_flock.io.masks.mask_reading import read_mask
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

PIXELS = np.random.default_rng(0).integers(1, 250, (3, 600, 700)).astype(np.uint16)


def save(path, pixels, *, size=10, west=500_000, north=5_000_000, crs="EPSG:32632", driver="GTiff", **options):
    pixels = pixels.reshape(-1, *pixels.shape[-2:])
    count, height, width = pixels.shape
    options = {"transform": rasterio.Affine(size, 0, west, 0, -size, north), **options}
    with rasterio.open(path, "w", driver, width, height, count, crs, dtype=pixels.dtype, **options) as dataset:
        dataset.write(pixels)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.TIF", {"compress": "lzw", "predictor": 2, "interleave": "band"}),
        ("a.tif", {"compress": "zstd", "tiled": True, "bigtiff": "yes", "endianness": "big"}),
        ("a.tif", {"compress": "deflate", "predictor": 2, "interleave": "band", "tiled": True}),
        ("a.tif", {"compress": "deflate", "blockysize": 70}),
        ("a.tif", {"compress": "lerc"}),
        ("a.tif", {"driver": "COG", "blocksize": 256}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}),
        ("a.img", {"driver": "ENVI", "interleave": "bil"}),
    ],
)
def test_every_layout_gives_the_same_pixels_and_refuses_a_truncated_copy(tmp_path, name, options):
    path = save(tmp_path / name, PIXELS, **options)
    record, lazy = read_image(path), pickle.loads(pickle.dumps(read_image(path, lazy=True)))
    np.testing.assert_array_equal(record.data, PIXELS, strict=True)
    np.testing.assert_array_equal(lazy.data[1:, 500:530, ::7], PIXELS[1:, 500:530, ::7])
    assert (record.axes, record.kind, record.geometry.pixel_measure()) == ("CYX", "scene", (0.01, "ha"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_image(path, lazy=True)


def test_envi_opens_by_its_header(tmp_path):
    save(tmp_path / "cube", PIXELS, driver="ENVI")
    np.testing.assert_array_equal(read_image(tmp_path / "cube.hdr").data, PIXELS)
    (tmp_path / "cube").unlink()
    with pytest.raises(InputError, match="only a header"):
        read_image(tmp_path / "cube.hdr")


def test_names_scale_and_offset_come_from_the_file(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", PIXELS), "r+") as dataset:
        dataset.descriptions, dataset.scales, dataset.offsets = ("red", "nir", "swir"), (1e-4, 1e-4, 2), (-0.1, 0, 0)
    record = read_image(tmp_path / "a.tif", channels=["SWIR", 1])
    assert (record.channel_names, record.value_scale, record.value_offset) == (("swir", "red"), (2, 1e-4), (0, -0.1))
    np.testing.assert_array_equal(record.data, PIXELS[[2, 0]])
    with pytest.raises(InputError, match="no channel blue; its channels are red, nir, swir"):
        read_image(tmp_path / "a.tif", channels=["blue"])


@pytest.mark.parametrize(
    ("dtype", "tag", "stored", "missing"),
    [
        ("uint8", "0", 0, True),
        ("uint8", "-9999", 241, False),
        ("uint8", "-9999", 0, False),
        ("uint16", "nan", 0, False),
        ("int16", "0.5", 0, False),
        ("float32", "-9999.9", -9999.9, True),
        ("float32", "nan", np.nan, True),
        ("float32", "-3.40282e+38", np.finfo("f4").min, True),
        ("float32", "-3.4e+38", -3.4e38, True),
        ("float32", "-1.7976931348623157e+308", np.finfo("f4").min, True),
    ],
)
def test_any_nodata_value(tmp_path, dtype, tag, stored, missing):
    pixels = np.ones((20, 30), dtype)
    pixels[0, 0] = stored
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, tag)])
    valid = read_image(tmp_path / "a.tif").read()[1]
    assert (0 if valid is None else np.count_nonzero(~valid)) == missing


def test_zero_is_nodata_in_the_band_files_of_a_product(tmp_path):
    names = ("T32UMV_20240601T103021_B02_10m.tif", "LC08_L1TP_195025_20130707_20170503_01_T1_B4.TIF", "mine_B02.tif")
    assert [read_image(save(tmp_path / name, PIXELS[0])).nodata for name in names] == [(0,), (0,), None]


def test_a_fourth_band_tagged_as_alpha_is_kept_unless_it_is_alpha(tmp_path):
    pixels = np.concatenate([PIXELS, PIXELS[:1]]).astype(np.uint8)
    assert read_image(save(tmp_path / "infrared.tif", pixels)).n_channels == 4
    pixels[3], pixels[3, :100] = 255, 0
    record = read_image(save(tmp_path / "drone.tif", pixels))
    assert record.n_channels == 3
    np.testing.assert_array_equal(record.read()[1], pixels[3] > 0)


def test_an_internal_mask_counts(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", PIXELS), "r+") as dataset:
        dataset.write_mask(PIXELS[0] > 100)
    for lazy in (False, True):
        np.testing.assert_array_equal(read_image(tmp_path / "a.tif", lazy=lazy).read()[1], PIXELS[0] > 100)


@pytest.fixture
def scene(tmp_path):
    for band, pixels, size in (("B8A", PIXELS[0, :300, :350], 20), ("B11", PIXELS[1, :300, :350], 20)):
        save(tmp_path / f"T32UMV_2024_{band}_20m.tif", pixels, size=size, nodata=7, driver="COG", blocksize=128)
    save(tmp_path / "T32UMV_2024_B08_10m.tif", PIXELS[2], driver="COG", blocksize=128)
    save(tmp_path / "T32UMV_2024_B08_20m.tif", PIXELS[2, ::2, ::2], size=20)
    save(tmp_path / "T32UMV_2024_SCL_20m.tif", (PIXELS[0, :300, :350] % 12).astype(np.uint8), size=20, nodata=0)
    return tmp_path


def test_a_folder_of_bands_is_one_image_on_the_finest_grid(scene):
    record = read_image(scene, lazy=True)
    assert (record.channel_names, record.nodata) == (("B08", "B8A", "B11"), (None, 7, 7))
    np.testing.assert_array_equal(record.data[0], PIXELS[2])
    np.testing.assert_array_equal(record.data[1:], PIXELS[:2, :300, :350].repeat(2, 1).repeat(2, 2))
    assert [level.shape[1:] for level in record.levels] == [(300, 350), (150, 175), (75, 87)]
    np.testing.assert_array_equal(record.levels[0][1], PIXELS[0, :300, :350])
    assert read_image(scene, channels=["B11", "B8A"]).geometry.spacing == (20, 20)


def test_bands_that_share_pixel_centres_as_landsats_do(tmp_path):
    coarse = np.arange(16, dtype=np.uint8).reshape(4, 4)
    files = [save(tmp_path / "L_B1.tif", coarse, size=30), tmp_path / "L_B8.tif"]
    save(files[1], np.ones((7, 7), np.uint8), size=15, west=500_007.5, north=4_999_992.5)
    np.testing.assert_array_equal(read_image(files).data[0, ::2, ::2], coarse)


def test_a_mask_with_no_data_leaves_those_pixels_out(tmp_path):
    record = read_image(save(tmp_path / "a.tif", PIXELS[0, :1, :3]))
    path = save(tmp_path / "mask.tif", np.array([[0, 1, 255]], np.uint8), nodata=255)
    assert read_mask(path, record).tolist() == [[False, True, False]]
    assert read_mask(path, record, exclude=True).tolist() == [[True, False, False]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"crs": "EPSG:32633"}, "EPSG:32633, not EPSG:32632"), ({"west": 500_010}, "covers"), ({"size": 5}, "covers")],
)
def test_a_mismatched_grid_is_named(tmp_path, change, cause):
    image, other = save(tmp_path / "a.tif", PIXELS), save(tmp_path / "b.tif", PIXELS[0], **change)
    with pytest.raises(InputError, match=f"is not on the grid of .*{cause}"):
        read_image([image, other])


def test_a_geotiff_of_labels_has_place_palette_names_and_overviews(tmp_path):
    record = read_image(save(tmp_path / "a.tif", np.ones((2100, 300), np.uint8)))
    labels = (np.arange(2100 * 300).reshape(2100, 300) // 7 % 3).astype(np.uint8)
    names = ["Forêt <&> 水", "=water"]
    write_labels(tmp_path / "out.tif", labels, record, names=names, colors=["#00aa00", "#0000ff"])
    with rasterio.open(tmp_path / "out.tif") as out, rasterio.open(tmp_path / "a.tif") as source:
        assert (out.crs, out.transform, out.nodata) == (source.crs, source.transform, 0)
        assert (out.profile["tiled"], out.profile["compress"], out.overviews(1)) == (True, "deflate", [4])
        assert [out.colormap(1)[value] for value in range(3)] == [(0, 0, 0, 0), (0, 170, 0, 255), (0, 0, 255, 255)]
        assert out.tags(1) == {"CLASS_1": names[0], "CLASS_2": names[1]}
        np.testing.assert_array_equal(out.read(1), labels)
        np.testing.assert_array_equal(out.read(1, out_shape=(525, 75)), labels[::4, ::4])
    # rasterio has no call for category names, but GDAL copies those that it has read into a VRT.
    rasterio.shutil.copy(tmp_path / "out.tif", tmp_path / "out.vrt", driver="VRT")
    copied = (tmp_path / "out.vrt").read_text(encoding="utf-8")
    assert "<Category>Forêt &lt;&amp;&gt; 水</Category>" in copied
    assert "<F>=water</F>" in copied


def test_control_points_are_handed_on(tmp_path):
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
    record = read_image(save(tmp_path / "a.tif", PIXELS[0, :9, :9], transform=None, gcps=points, crs="EPSG:4326"))
    assert record.geometry.pixel_measure() == (1, "pixels")
    write_labels(tmp_path / "out.tif", np.ones((9, 9), np.uint8), record)
    assert read_image(tmp_path / "out.tif").geometry == record.geometry


def test_a_world_file_places_a_picture(tmp_path):
    record = read_image(save(tmp_path / "a.png", PIXELS, driver="PNG", worldfile="yes"))
    assert record.geometry.map.transform == (10, 0, 500_000, 0, -10, 5_000_000)


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="2000000" rasterYSize="2000000"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with pytest.raises(InputError, match="the most is 274,877,906,944 pixels"):
        read_image(tmp_path / "a.vrt")
