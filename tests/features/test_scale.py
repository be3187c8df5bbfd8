import numpy as np
import pytest

from napari_flock.errors import InputError
from napari_flock.features.scale import MAX_CHANNELS, IntensityScale


def noise(channels=1, level=1000, dtype=np.uint16, seed=0):
    return (level * np.random.default_rng(seed).uniform(0.5, 1, (channels, 20, 30))).astype(dtype)


def test_a_brighter_picture_stays_brighter_even_past_the_sample():
    scale = IntensityScale.fit([noise(level=level) for level in (500, 1000)])
    means = [scale.to_unit(noise(level=level), (8, 8)).mean() for level in (500, 1000, 4000, 60000)]
    assert np.all(np.diff(means) > 0.2)
    assert means[-1] < 8


def test_eight_bit_photos_are_left_alone_and_dim_folders_are_stretched():
    photo, dim = noise(3, 200, np.uint8), noise(1, 20, np.uint8)
    np.testing.assert_array_equal(IntensityScale.fit([photo]).to_rgb(photo), np.moveaxis(photo, 0, -1))
    assert IntensityScale.fit([dim]).to_rgb(dim).max() == 255


def test_each_channel_has_its_own_range():
    picture = noise(4, 1, float) * np.array([1e-6, 1, 1e3, 1e12])[:, None, None]
    unit = IntensityScale.fit([picture]).to_unit(picture, (20, 30))
    np.testing.assert_allclose(unit.mean(axis=(1, 2)), 0.5, atol=0.05)


def test_gaps_and_no_data_codes_do_not_spoil_the_scale():
    clean = noise(dtype=np.float32)
    holed = clean.copy()
    holed[0, 0, :4] = np.nan, np.inf, -np.inf, np.finfo(np.float32).min
    units = [IntensityScale.fit([picture]).to_unit(picture, (20, 30)) for picture in (clean, holed)]
    np.testing.assert_allclose(units[1][:, 1:], units[0][:, 1:], atol=0.01)
    assert not units[1][0, 0, :4].any()


@pytest.mark.parametrize(("dtype", "code"), [(np.int16, -32768), (np.float32, -9999)])
def test_a_border_of_no_data_leaves_the_contrast(dtype, code):
    tile = noise(dtype=dtype)
    tile[:, :5] = code
    unit = IntensityScale.fit([tile]).to_unit(tile, (20, 30))
    assert np.ptp(unit[:, 5:]) == pytest.approx(1, abs=0.02)
    assert -1 < unit[:, :5].max() < 0


def test_grey_and_rgb_and_bit_depths_mix():
    grey, rgb, deep = noise(1, 250, np.uint8), noise(3, 250, np.uint8), noise(1, 60000)
    scale = IntensityScale.fit([grey, grey, rgb, deep])
    for picture in (grey, rgb, deep, noise(1, 1, float)):
        unit = scale.to_unit(picture, (5, 5))
        assert unit.shape == (3, 5, 5)
        assert 0.4 < unit.mean() < 0.8
    assert IntensityScale.fit([grey]).to_unit(rgb, (5, 5)).shape == (1, 5, 5)


@pytest.mark.parametrize("channels", [2, 4, 7, 40])
def test_a_thumbnail_shows_every_channel(channels):
    scale = IntensityScale(channels, {"float": np.outer([0, 1], np.ones(channels))})
    for picture in np.eye(channels)[:, :, None, None] * np.ones((4, 8)):
        assert scale.to_rgb(picture, 4).shape == (2, 4, 3)
        assert scale.to_rgb(picture).any()
    assert scale.to_rgb(picture, channels=[channels - 1]).min() == 255


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (noise(5), "has 5 channels and the folder's pictures have 1"),
        (np.zeros((4, 4)), r"shape \(4, 4\)"),
        (np.zeros((1, 0, 4)), "real array"),
        (np.zeros((1, 4, 4), complex), "complex"),
        (np.zeros((MAX_CHANNELS + 1, 1, 1)), "the limit is 1,024"),
    ],
)
def test_pictures_that_do_not_fit_are_refused(picture, message):
    with pytest.raises(InputError, match=message):
        IntensityScale.fit([noise()]).to_unit(picture, (4, 4))
