import numpy as np
import pytest
import rasterio
import tifffile

import napari_flock as flock
from napari_flock.errors import InputError
from napari_flock.io.format_1 import as_stored
from napari_flock.io.image.channels import true_colour
from napari_flock.io.reading import read_image

COVER = np.digitize(np.arange(60), (20, 40)) + np.zeros((48, 1), int)


def cube(count=20, dtype="int16"):
    rng = np.random.default_rng(0)
    spectra = np.sort(rng.uniform(500, 4000, (count, 3)))
    return (spectra[:, COVER] + rng.normal(0, 30, (count, *COVER.shape))).astype(dtype)


def save(path, pixels, names=None, **options):
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 5_000_000)}
    with rasterio.open(path, "w", "GTiff", 60, 48, len(pixels), dtype=pixels.dtype, **place, **options) as dataset:
        dataset.write(pixels)
        dataset.descriptions = names or dataset.descriptions
    return path


def lacking(path, bands, fill=-9999, dtype="int16", nodata=-9999):
    pixels = cube(dtype=dtype)
    pixels[bands] = fill
    return read_image(save(path, pixels, nodata=nodata))


def envi(path, pixels, extra):
    path.write_bytes(pixels.astype("<i2").tobytes())
    head = f"ENVI\nsamples = 60\nlines = 48\nbands = {len(pixels)}\ndata type = 2\ninterleave = bsq\nbyte order = 0\n"
    path.with_suffix(".hdr").write_bytes(head.encode() + extra)
    return path


@pytest.mark.parametrize(
    ("fill", "dtype", "nodata"), [(-9999, "int16", -9999), (np.nan, "float32", None), (0, "uint16", None)]
)
def test_empty_bands_are_left_out_and_named(tmp_path, fill, dtype, nodata):
    record = lacking(tmp_path / "a.tif", [3, 4], fill, dtype, nodata)
    assert record.notes == read_image(tmp_path / "a.tif", lazy=True).notes == ("Left out as empty: bands 4, 5.",)
    result = flock.classify(record)
    np.testing.assert_array_equal(result.labels, COVER + 1)
    assert result.table["mean_6"][0] == pytest.approx(cube(dtype=dtype)[5, COVER == 0].mean())
    assert as_stored(record).n_channels == read_image(tmp_path / "a.tif", every_band=True).n_channels == 20


def test_images_that_lack_different_bands_never_pair_by_position(tmp_path):
    first, second, whole = (lacking(tmp_path / f"{n}.tif", bands) for n, bands in enumerate(([3], [11], [])))
    model = flock.PixelModel.from_json(flock.classify(first).model.to_json())
    np.testing.assert_array_equal(model.apply(whole).labels, COVER + 1)
    for other in (model, flock.classify(whole).model):
        with pytest.raises(InputError, match="Empty or bad there: 12"):
            other.apply(second)
    with pytest.raises(InputError, match="needs 19 channels"):
        model.apply(read_image(save(tmp_path / "other.tif", cube(30))))
    shared = flock.PixelModel.fit([whole, first, second])
    for record in (first, second, whole):
        np.testing.assert_array_equal(shared.apply(record).labels, COVER + 1)


def test_envi_bad_bands_wavelengths_and_scale(tmp_path):
    extra = b"bbl = {1, 1.0, 1,\n 1, 0.0}\nreflectance scale factor = 10000\nwavelength units = Nanometers\n"
    path = envi(tmp_path / "a.img", cube(5), extra + b"wavelength = {480, 560, 660, 830, 1400}\n")
    record = read_image(path)
    assert record.notes == ("Left out as bad: band 1400 Nanometers.",)
    assert (record.value_scale, true_colour(record.channel_names, record.bands)) == ((1e-4,) * 4, [2, 1, 0])
    np.testing.assert_array_equal(read_image(path, channels=["nir", 5]).data, cube(5)[3:])
    assert as_stored(record).value_scale == (1,) * 5
    with pytest.raises(InputError, match="2 entries in bbl, for 5 bands"):
        read_image(envi(path, cube(5), b"bbl = {1, 0}\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_an_envi_header_from_windows_reads_like_any_other(tmp_path, encoding):
    extra = "band names = {grün, rot}\r\nwavelength units = µm\r\nwavelength = {0.56, 0.66}\r\n"
    record = read_image(envi(tmp_path / "a.img", cube(2), extra.encode(encoding)))
    assert record.channel_names == ("grün (0.56 µm)", "rot (0.66 µm)")
    assert [band.measures for band in record.bands] == ["green", "red"]


@pytest.mark.parametrize("channels", [None, [1], [1, 2]])
@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 0), ("uint8", 255), ("uint16", 0)])
def test_a_picture_lacks_a_pixel_only_where_it_lacks_every_colour(tmp_path, channels, dtype, nodata):
    pixels = np.full((3, 48, 60), 50, dtype)
    pixels[0, :20], pixels[:, :5] = nodata, nodata
    record = read_image(save(tmp_path / "a.tif", pixels, nodata=nodata, photometric="RGB"), channels=channels)
    np.testing.assert_array_equal(record.read()[1], pixels[1] != nodata)
    np.testing.assert_array_equal(as_stored(record).read()[1], pixels[0] != nodata)


@pytest.mark.parametrize(("count", "dtype"), [(6, "uint8"), (3, "uint16")])
def test_the_ragged_edge_of_a_scene_is_missing(tmp_path, count, dtype):
    pixels = np.full((count, 48, 60), 50, dtype)
    pixels[0, :3], pixels[2, :, :4] = 0, 0
    np.testing.assert_array_equal(read_image(save(tmp_path / "a.tif", pixels, nodata=0)).read()[1], pixels.all(axis=0))


def test_a_stack_keeps_its_thermal_band_and_the_pixels_that_lack_it_but_not_its_cloud_layer(tmp_path):
    pixels = cube(4, "float32")
    pixels[2, 10:30] = np.nan
    result = flock.classify(read_image(save(tmp_path / "a.tif", pixels, ("SR_B4", "SR_B5", "ST_B10", "QA_PIXEL"))))
    assert result.record.channel_names == ("SR_B4", "SR_B5", "ST_B10")
    np.testing.assert_array_equal(result.labels, COVER + 1)
    assert result.table["mean_ST_B10"][1] == pytest.approx(np.nanmean(pixels[2, COVER == 1]))


def test_a_tiff_with_white_as_zero_is_turned_back_once(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COVER.astype("uint8"), photometric="miniswhite", metadata=None)
    np.testing.assert_array_equal(as_stored(as_stored(read_image(tmp_path / "a.tif"))).data, COVER)
