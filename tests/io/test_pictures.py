import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageOps

from napari_flock import FlockError, write_labels
from napari_flock.io.format_1 import as_stored
from napari_flock.io.pictures import decode_picture, load_picture, load_stack, may_differ_from_format_1
from napari_flock.io.reading import read_image

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(256, size=(20, 30, 3), dtype=np.uint8)
DEEP = RANDOM.integers(60000, size=(4, 20, 30), dtype=np.uint16)


def first(array):
    return np.moveaxis(np.asarray(array), -1, 0)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_16_bit_png_keeps_its_depth_and_channels(count):
    picture = decode_picture([imagecodecs.png_encode(np.moveaxis(DEEP[:count], 0, -1).copy())])
    np.testing.assert_array_equal(picture, DEEP[:count], strict=True)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (DEEP, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (DEEP, {"photometric": "minisblack", "byteorder": ">"}),
        (DEEP, {"photometric": "minisblack", "metadata": None}),
        (np.moveaxis(DEEP, 0, -1), {"photometric": "rgb"}),
        (np.moveaxis(DEEP, 0, -1), {"photometric": "minisblack"}),
    ],
)
def test_tiff_channels_however_they_are_stored(tmp_path, data, options):
    tifffile.imwrite(tmp_path / "a.tif", data, **options)
    np.testing.assert_array_equal(load_picture(tmp_path / "a.tif"), DEEP, strict=True)


def test_a_stack_is_projected_past_its_gaps(tmp_path):
    stack = RANDOM.random((5, 2, 20, 30), np.float32)
    stack[0, 0, 0, 0] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(load_stack(tmp_path / "a.tif"), stack)
    np.testing.assert_array_equal(load_picture(tmp_path / "a.tif"), np.nanmax(stack, axis=0))


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("P", "gif"), ("P", "tif"), ("CMYK", "tif"), ("CMYK", "jpg"), ("1", "tif")]
)
def test_colour_models_look_as_pillow_shows_them(tmp_path, mode, suffix):
    Image.fromarray(RGB).convert(mode).save(tmp_path / f"a.{suffix}")
    with Image.open(tmp_path / f"a.{suffix}") as saved:
        expected = first(saved.convert("RGB"))
    assert np.abs(load_picture(tmp_path / f"a.{suffix}").astype(int) - expected).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2"])
def test_what_is_transparent_does_not_show(tmp_path, suffix):
    alpha = np.full((20, 30, 1), 255, np.uint8)
    alpha[:10] = 0
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(load_picture(tmp_path / f"a.{suffix}"), first(np.where(alpha, RGB, 255)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    image.save(tmp_path / "a.png", exif=image.getexif())
    tifffile.imwrite(tmp_path / "a.tif", RGB, extratags=[(274, "H", 1, orientation)])
    for name in ("a.png", "a.tif"):
        np.testing.assert_array_equal(load_picture(tmp_path / name), first(ImageOps.exif_transpose(image)))


def test_shrinking_keeps_the_type_and_the_brightness(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[0])
    small = load_picture(tmp_path / "a.tif", at_least=10)
    assert (small.shape, small.dtype) == ((1, 10, 15), np.uint16)
    assert small.mean() == pytest.approx(DEEP[0].mean(), abs=1)


def test_a_huge_picture_is_refused_from_its_header():
    png = bytearray(imagecodecs.png_encode(RGB))
    png[16:24] = struct.pack(">II", 50_000, 50_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(FlockError, match="150 megapixels"):
        decode_picture([bytes(png)])


def test_files_cut_short_and_unlike_channels_are_named():
    tifffile.imwrite(tiff := io.BytesIO(), RGB)
    for content in (imagecodecs.png_encode(RGB), imagecodecs.jpeg8_encode(RGB), tiff.getvalue()):
        with pytest.raises(FlockError, match=r"damaged|truncated|not a picture"):
            decode_picture([content[: len(content) // 2]])
    with pytest.raises(FlockError, match="differ in size"):
        decode_picture([imagecodecs.png_encode(RGB), imagecodecs.png_encode(RGB[:5])])


GREY, PAGES = RGB[..., 0], RANDOM.integers(256, size=(17, 20, 30), dtype=np.uint8)
TINT = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
PALETTE = RANDOM.integers(256, size=(3, 256), dtype=np.uint16)


@pytest.mark.parametrize(
    ("stored", "options", "expected", "is_new"),
    [
        (RGB, {}, first(RGB), False),
        (PAGES[:8], {}, PAGES[:8], False),
        (PAGES[:12], {}, PAGES[:12], True),
        (PAGES[:12], {"metadata": None}, PAGES[:12], True),
        (PAGES, {}, PAGES.max(axis=0)[None], False),
        (GREY, {"photometric": "miniswhite"}, 255 - GREY[None], True),
        (GREY, {"photometric": "miniswhite", "imagej": True}, GREY[None], True),
        (GREY, {"colormap": PALETTE * 257}, PALETTE[:, GREY], True),
        (PAGES[:3], {"colormap": PALETTE * 257, "photometric": "palette"}, PALETTE[:, PAGES[:3]].max(axis=1), True),
        (np.stack([RGB, RGB // 2]), {"imagej": True}, np.concatenate([first(RGB), first(RGB // 2)]), False),
        (GREY, {"colormap": TINT}, GREY[None], True),
        (GREY, {"colormap": PALETTE * 257, "ome": True}, GREY[None], True),
        (np.dstack([255 - RGB, 0 * GREY]), {"photometric": "separated"}, first(RGB), False),
    ],
)
def test_a_picture_is_the_projection_of_what_read_image_gives(tmp_path, stored, options, expected, is_new):
    tifffile.imwrite(path := tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(load_picture(path), expected)
    for lazy in (False, True):
        values = read_image(path, lazy=lazy).read()[0]
        np.testing.assert_array_equal(values.reshape(len(values), -1, 20, 30).max(axis=1), expected)
    assert may_differ_from_format_1(path) == is_new


@pytest.mark.parametrize("suffix", ["bmp", "gif", "jp2", "jpg", "png", "ppm", "webp"])
def test_both_readers_give_the_same_photo(tmp_path, suffix):
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(load_picture(path), read_image(path).read()[0], strict=True)


def test_graded_alpha_of_a_photo_is_no_channel_unless_asked_for(tmp_path):
    Image.fromarray(stored := np.dstack([RGB, PAGES[0]])).save(path := tmp_path / "a.png")
    values, valid = read_image(path).read()
    assert values.shape == load_picture(path).shape
    np.testing.assert_array_equal(values, first(RGB))
    np.testing.assert_array_equal(valid, PAGES[0] > 0)
    for whole in (read_image(path, channels=["1-4"]), as_stored(read_image(path))):
        np.testing.assert_array_equal(whole.data, stored)


@pytest.mark.parametrize("lazy", [False, True])
def test_the_palette_of_a_scanned_map_is_looked_up(tmp_path, lazy):
    place = "EPSG:32633", rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 30, 20, 1, *place, "uint8", nodata=GREY[0, 0]) as file:
        file.write_colormap(1, dict(enumerate(map(tuple, PALETTE.T.tolist()))))
        file.write(GREY, 1)
    record = read_image(path, lazy=lazy)
    np.testing.assert_array_equal(record.read()[0], load_picture(path))
    np.testing.assert_array_equal(record.read()[1], np.not_equal(GREY, GREY[0, 0]))
    np.testing.assert_array_equal(as_stored(record).data, GREY)
    write_labels(tmp_path / "labels.tif", GREY % 3, record)
    np.testing.assert_array_equal(read_image(tmp_path / "labels.tif").data, GREY % 3)
