"""The default finds the right classes, also in images that are hard in a known way."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import disk

from napari_flock import ImageRecord, classify, label_accuracy, synthetic_image
from napari_flock.io.image.geometry import Geometry
from napari_flock.pixels.classes.smoothing import neighbour_pulls


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def blobs(rng, shape, width):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width)
    return field / field.std()


def nuclei(rng):
    inside = np.zeros((256, 256), bool)
    for centre in rng.integers(12, 244, (25, 2)):
        inside[disk(centre, 10)] = True
    return ndimage.gaussian_filter(inside * rng.normal(100, 20, inside.shape), 1), inside


@pytest.mark.parametrize("kind", ["separated", "overlapping", "mixed"])
@pytest.mark.parametrize(("count", "n_channels"), [(2, 1), (3, 3), (5, 1), (7, 6), (12, 1), (12, 3)])
def test_synthetic_classes_are_found_darkest_first(kind, count, n_channels):
    image, truth = synthetic_image(count, kind=kind, n_channels=n_channels, random_state=count)
    result = classify(image, channel_axis=-1 if n_channels > 1 else None)
    assert (result.n_clusters, result.model.has_clear_classes) == (count, True)
    assert (result.labels == truth).mean() > 0.96


@pytest.mark.parametrize("levels", [[0, 100, 200], [10, 11, 12, 13, 90]])
def test_flat_colours_are_the_classes(levels):
    truth = synthetic_image(len(levels), shape=(90, 90))[1]
    np.testing.assert_array_equal(classify(np.array(levels, np.uint8)[truth - 1]).labels, truth)


@pytest.mark.parametrize(("count", "n_channels"), [(3, 1), (3, 4), (3, 20), (6, 2)])
def test_a_stair_of_stripes_is_neither_shading_nor_skew(count, n_channels, rng):
    truth = np.tile(np.arange(60) * count // 60 + 1, (48, 1))
    image = rng.normal(truth[..., None] * np.linspace(60, 20, n_channels), 2).astype(np.uint16)
    np.testing.assert_array_equal(classify(image, channel_axis=-1).labels, truth)


def test_scattered_classes_are_not_smoothed(rng):
    truth = rng.integers(1, 5, (100, 100))
    assert (classify(rng.normal(truth * 7.0)).labels == truth).mean() > 0.999


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(100, 5, (200, 200)),
        lambda rng: rng.random((200, 200)),
        lambda rng: np.linspace(50, 100, 200) + rng.normal(0, 0.5, (200, 200)),
        lambda rng: blobs(rng, (300, 300), 3),
    ],
)
def test_noise_and_gradients_have_no_clear_classes(make, rng):
    assert "no clear classes" in classify(make(rng)).model.verdict


@pytest.mark.parametrize("seed", range(4))
def test_a_brain_has_three_tissues_whatever_the_seed(brain, seed):
    result = classify(brain, random_state=seed)
    assert result.n_clusters == 3
    np.testing.assert_array_equal(result.labels > 0, brain > 0)
    assert result.left_out == pytest.approx((brain == 0).mean())
    assert (result.labels == classify(brain, mask=brain > 0).labels)[brain > 0].mean() > 0.97


@pytest.mark.parametrize("trouble", ["bias", "noise", "little fluid"])
def test_a_troubled_brain_keeps_its_tissues(brain, trouble, rng):
    clean, mask, image = classify(brain).labels, brain > 0, brain
    if trouble == "bias":
        image = brain * np.linspace(0.75, 1.25, brain.shape[1])[:, None]
    elif trouble == "noise":
        image = brain + rng.normal(0, 0.05 * brain[clean == 3].mean(), brain.shape)
    else:
        mask &= (clean > 1) | (blobs(rng, brain.shape, 2) > 1)
    result = classify(image, mask=mask)
    assert (result.n_clusters, result.shading_corrected) == (3, trouble == "bias")
    assert (result.labels == clean)[mask].mean() > 0.85


def test_a_saturated_patch_takes_no_tissue_from_a_brain(brain):
    image = brain.copy()
    image[40:50, 50:62, 40:52] = 4095
    clean, result = classify(brain).labels, classify(image)
    assert result.n_clusters == 4
    assert (result.labels == np.where(image == 4095, 4, clean))[brain > 0].mean() > 0.85


def test_uneven_illumination_is_corrected(rng):
    bright, inside = nuclei(rng)
    image = rng.normal(200 - 0.6 * bright, 2) * np.outer(np.linspace(0.7, 1, 256), np.linspace(0.7, 1, 256))
    assert (
        label_accuracy(classify(image).labels, inside + 1)
        > 0.95
        > label_accuracy(classify(image, shading="off").labels, inside + 1)
    )


@pytest.mark.parametrize(
    "darken",
    [
        lambda x, rng: x * (x > 30),
        lambda x, rng: np.maximum(x + rng.normal(-2, 3, x.shape), 0),
        lambda x, rng: x.round(),
    ],
)
def test_a_fluorescence_background_is_a_class_even_at_zero(darken, rng):
    bright, inside = nuclei(rng)
    result = classify(darken(bright, rng))
    assert result.labels.all()
    assert result.n_clusters <= 3
    assert ((result.labels > 1) == inside).mean() > 0.94
    assert classify(darken(bright, rng), background="exclude").background_left_out


@pytest.mark.parametrize("n_channels", [3, 6])
def test_a_scenes_zero_border_is_left_out(n_channels):
    image, _ = synthetic_image(4, n_channels=n_channels)
    swath = ndimage.rotate(np.pad(np.ones((200, 200)), 28), 12, reshape=False) > 0.5
    np.testing.assert_array_equal(
        classify(image * swath[..., None], channel_axis=-1).labels, classify(image, channel_axis=-1, mask=swath).labels
    )
    assert classify(image * swath[..., None], channel_axis=-1, background="keep").labels.all()


def land(rng):
    """Three textured covers in six bands."""
    image, truth = synthetic_image(3, shape=(400, 400), n_channels=6)
    texture = np.dstack([blobs(rng, truth.shape, 2) for _ in range(6)])
    return 40 + image + 0.8 * texture, truth


def purity(labels, truth):
    return sum(np.bincount(truth[labels == label]).max() for label in np.unique(labels)) / truth.size


def test_a_lake_on_a_five_hundredth_of_the_scene_is_kept(rng):
    image, truth = land(rng)
    lake = disk((100, 300), 10)
    image[lake], truth[lake] = rng.normal(42, 1, image[lake].shape), 4
    labels = classify(image, channel_axis=-1).labels
    assert ((labels == 1) != (truth == 4)).sum() < 20
    assert purity(labels, truth) > 0.99


@pytest.mark.parametrize("trouble", ["hot", "saturated", "fill", "cloud", "thermal", "dead band"])
def test_outliers_and_units_do_not_swallow_classes(trouble, rng):
    image, truth = land(rng)
    clear = np.ones(truth.shape, bool)
    if trouble == "hot":
        clear = rng.random(truth.shape) > 0.01
        image[~clear, 2] = 65535
    elif trouble in ("saturated", "fill"):
        clear[:60, :90] = False
        image[~clear] = 65535 if trouble == "saturated" else -3e38
    elif trouble == "cloud":
        cover = np.clip(blobs(rng, truth.shape, 15) - 1, 0, 1)[..., None]
        image, clear = image * (1 - cover) + rng.normal(1000, 30, image.shape) * cover, cover[..., 0] == 0
    elif trouble == "thermal":
        image = np.dstack([image / 1000, 29000 + 300 * blobs(rng, truth.shape, 6)])
    else:
        image[..., 0] = 3
    labels = classify(image, channel_axis=-1).labels
    assert purity(labels[clear], truth[clear]) > 0.98
    assert label_accuracy(labels, truth * clear) > 0.7


def test_two_hundred_bands(rng):
    truth = synthetic_image(5, shape=(100, 100))[1]
    spectra = 2000 + 300 * ndimage.gaussian_filter1d(rng.standard_normal((5, 200)), 8)
    assert label_accuracy(classify(rng.normal(spectra[truth - 1], 60), channel_axis=-1).labels, truth) > 0.99


def test_smoothing_helps_and_weighs_near_neighbours_more():
    image, truth = synthetic_image(4, kind="overlapping")
    assert (
        (classify(image).labels == truth).mean() > 0.98 > 0.93 > (classify(image, smoothing=0).labels == truth).mean()
    )
    pulls = neighbour_pulls(ImageRecord(np.ones((9, 9, 9)), "ZYX", geometry=Geometry((5.0, 1.0, 1.0), "mm")), 1)
    assert pulls[1] == pulls[2] == 5 * pulls[0]


@pytest.mark.parametrize("shape", [(700, 300), (20, 140, 60)])
def test_specks_go_and_larger_patches_stay(shape):
    image, _ = synthetic_image(3, kind="overlapping", shape=shape)
    before, after = (classify(image, channel_axis=None, smoothing=0, min_size=size).labels for size in (0, 12))
    for number in (1, 2, 3):
        patches, _ = ndimage.label(before == number)
        assert (after[(patches > 0) & (np.bincount(patches.ravel())[patches] >= 12)] == number).all()
        assert np.bincount(ndimage.label(after == number)[0].ravel()).min() >= 12


def test_label_accuracy_pairs_classes_and_counts_left_out_pixels_as_wrong():
    assert label_accuracy([2, 2, 1, 1, 3, 0, 1], [1, 1, 2, 2, 2, 2, 0]) == pytest.approx(4 / 6)
