import imagecodecs
import numpy as np
import pytest
from PIL import Image

from napari_flock.errors import InputError
from napari_flock.io.masks.mask_reading import read_mask
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

RGB = np.random.default_rng(0).integers(0, 65535, (30, 40, 3)).astype(np.uint16)
BYTES = (RGB >> 8).astype(np.uint8)


@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0], BYTES])
def test_a_png_keeps_its_bit_depth(tmp_path, pixels):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").data, pixels, strict=True)


def test_transparent_pixels_do_not_count(tmp_path):
    alpha = np.where(BYTES[..., 0] > 50, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([BYTES[..., 1], alpha])).save(tmp_path / "a.png")
    record = read_image(tmp_path / "a.png")
    assert record.axes == "YX"
    np.testing.assert_array_equal(record.read()[1], alpha > 0)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_a_mask_in_any_mode(tmp_path, mode):
    Image.fromarray(BYTES).save(tmp_path / "a.jpg")
    Image.fromarray(BYTES[..., 0] > 99).convert(mode).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png", read_image(tmp_path / "a.jpg")), BYTES[..., 0] > 99)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_truncated_picture_is_refused(tmp_path, name):
    Image.fromarray(BYTES).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / name)


def test_a_label_png_has_the_colours_and_turns_with_its_photo(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(BYTES).save(tmp_path / "a.jpg", exif=exif)
    labels = BYTES[..., 0] % 3
    write_labels(
        tmp_path / "out.png", labels, read_image(tmp_path / "a.jpg"), names=["é", "水"], colors=["#ff0000", "#00ff00"]
    )
    with Image.open(tmp_path / "out.png") as picture:
        np.testing.assert_array_equal(picture, labels)
        assert (picture.getpalette()[3:9], picture.getexif()[274]) == ([255, 0, 0, 0, 255, 0], 6)
        assert picture.text["Description"] == "1: é\n2: 水"
