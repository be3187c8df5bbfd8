"""A fill around the picture is left out whatever its value, and a measured background is a class."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.draw import disk

from napari_flock import ImageRecord, classify, synthetic_image
from napari_flock.pixels.prepare import blocks

LAND = 10 * synthetic_image(3, shape=(400, 400), n_channels=3)[0]
PIECES = np.zeros((400, 400), bool)
PIECES[10:150, 10:150] = PIECES[250:390, 230:380] = PIECES[20:110, 290:390] = True
SWATH = ndimage.rotate(np.pad(np.ones((310, 310)), 45), 12, reshape=False) > 0.5
NOISE = np.random.default_rng(0).standard_normal((400, 400))


def resampled(image):
    return ndimage.shift(image, 0.2, order=3)


@pytest.mark.parametrize(
    "change",
    [
        resampled,
        lambda brain: resampled(brain).round().clip(0, 255).astype(np.uint8),
        lambda brain: resampled(brain) - 1024,
        lambda brain: brain + np.random.default_rng(0).normal(0, 0.2, brain.shape),
        lambda brain: brain + 50,
        lambda brain: np.where(brain > 0, (brain - 170) / 40, 0),
        lambda brain: np.where(brain > 0, brain, -9999),
    ],
)
def test_a_brain_keeps_its_tissues_in_any_surround(brain, change):
    plain, result = classify(brain, n_clusters=3), classify(change(brain), n_clusters=3)
    assert result.left_out == pytest.approx(plain.left_out, abs=0.01)
    assert (result.labels == plain.labels)[brain > 0].mean() > 0.8


@pytest.mark.parametrize("inside", [PIECES, SWATH], ids=["pieces", "swath"])
@pytest.mark.parametrize("fill", [0, 255, 128, -9999, 65535, -3.4e38])
def test_a_surround_is_as_a_mask(inside, fill):
    result = classify(np.where(inside[..., None], LAND, np.float32(fill)), channel_axis=-1)
    assert result.surround_value == pytest.approx([fill] * 3)
    assert ((result.labels > 0) == inside).mean() > 0.9999
    assert (result.labels == classify(LAND, channel_axis=-1, mask=inside).labels).mean() > 0.999


def test_scattered_impossible_values_are_left_out_and_can_be_kept():
    image = np.where(NOISE[..., None] > 2, -9999, LAND)
    np.testing.assert_array_equal(classify(image, channel_axis=-1).labels == 0, NOISE > 2)
    assert classify(image, channel_axis=-1, background="keep").labels.all()


def test_a_surround_is_found_among_stored_values():
    stored = np.where(SWATH[..., None], LAND, 65535).astype(np.uint16)
    record = ImageRecord(stored, "YXC", value_scale=(2.75e-5,) * 3, value_offset=(-0.2,) * 3)
    np.testing.assert_array_equal(classify(record).labels > 0, SWATH)


def test_a_compressed_surround_leaves_no_seams(monkeypatch):
    file = io.BytesIO()
    Image.fromarray((np.tile(LAND[::4, ::4], (4, 4, 1)).clip(0, 255) * PIECES[..., None]).astype(np.uint8)).save(
        file, "JPEG", quality=85
    )
    result = classify(np.array(Image.open(file)))
    assert ((result.labels > 0) == PIECES).mean() > 0.98
    monkeypatch.setattr(blocks, "_PLANE_EDGE", 50)
    smoothed = result.with_model(result.model.with_settings(smoothing=2))
    np.testing.assert_array_equal(smoothed.labels > 0, result.labels > 0)


def test_the_pictures_own_white_stays_inside_a_white_surround():
    image = np.where(SWATH & (NOISE < 2.5), LAND[..., 0].clip(0, 250), 255).astype(np.uint8)
    assert classify(image).labels[ndimage.binary_erosion(SWATH, iterations=3)].all()


def cells(radius, count):
    inside = np.zeros((400, 400), bool)
    for centre in np.random.default_rng(1).integers(radius, 400 - radius, (count, 2)):
        inside[disk(centre, radius)] = True
    return inside * (100 + 10 * NOISE)


def patched(window, value):
    image = LAND[..., 0].copy()
    image[window] = value
    return image


@pytest.mark.parametrize(
    "image",
    [
        cells(10, 25),
        ndimage.gaussian_filter(cells(40, 5), 3).round(),
        ndimage.gaussian_filter(cells(40, 5), 3) * (ndimage.gaussian_filter(cells(40, 5), 3) > 30),
        (ndimage.gaussian_filter(cells(90, 1), 1) + 10 + 0.3 * NOISE).round(),
        200 * ndimage.gaussian_filter(cells(90, 1), 1) + 100 + 5 * NOISE,
        patched(np.s_[:60, :60], 4095),
        patched(np.s_[100:300, 100:300], 3),
        patched(np.s_[:, :120], 3 + 0.5 * NOISE[:, :120]),
        np.where(SWATH, np.where(PIECES, 40, 90), 255),
    ],
    ids=["nuclei", "fading", "thresholded", "quiet", "bright", "saturated", "lake", "calm sea", "drawing"],
)
def test_what_was_measured_or_drawn_stays_a_class(image):
    assert classify(image).labels.all()


def test_a_model_leaves_out_the_surround_that_its_fit_did_despite_stray_zeros():
    image = np.where(SWATH & (NOISE < 1.8), 500 + LAND[..., 0], 0).astype(np.int16)
    result = classify(image)
    assert result.background_left_out
    assert np.array_equal(result.model.apply(image).labels, result.labels)
