import subprocess
import sys
import threading

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from napari_flock import Cancelled, classify, execution, label_accuracy, synthetic_image
from napari_flock.pixels.prepare import blocks

SMALL, TRUTH = synthetic_image(3, shape=(60, 70), n_channels=2)
WHOLE = np.round(SMALL * 3)


def labels_of(image, **options):
    return np.asarray(classify(image, **{"channel_axis": -1, **options}).labels)


@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", ">u2", ">i2", "i4", "u8", "f2", "<f4", ">f4", ">f8", "g"])
def test_any_dtype_and_byte_order(dtype):
    labels = labels_of(WHOLE.astype(dtype))
    assert labels.dtype == np.uint8
    assert (labels == TRUTH).mean() > 0.998


def test_a_boolean_image_has_two_classes():
    np.testing.assert_array_equal(classify(TRUTH == 2).labels, 1 + (TRUTH == 2))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda image: (np.asfortranarray(image), -1),
        lambda image: (np.moveaxis(image, -1, 0).copy(), 0),
        lambda image: (np.moveaxis(image, -1, 1).copy(), 1),
        lambda image: (np.repeat(image[::-1], 2, axis=1)[::-1, ::2], -1),
        lambda image: (da.from_array(image, (100, 333, 1)), -1),
        lambda image: (zarr.array(image, chunks=(256, 200, 4)), -1),
    ],
)
def test_layout_and_chunks_do_not_matter(scene, result, arrange):
    image, axis = arrange(scene[0])
    np.testing.assert_array_equal(labels_of(image, channel_axis=axis), result.labels)


@pytest.mark.parametrize("cores", [1, 5])
def test_threads_do_not_matter(scene, result, cores, monkeypatch):
    monkeypatch.setattr(execution, "core_count", lambda: cores)
    np.testing.assert_array_equal(labels_of(scene[0]), result.labels)


@given(st.floats(-30, 30))
def test_a_common_rescaling_does_not_matter(exponent):
    np.testing.assert_array_equal(labels_of(SMALL.astype(float) * 10**exponent), labels_of(SMALL))


def test_a_large_offset_does_not_matter():
    assert (labels_of(SMALL.astype(float) + 1e10) == TRUTH).mean() > 0.998


@pytest.mark.parametrize("lazy", [False, True])
def test_blocks_leave_no_seams(result, monkeypatch, lazy):
    edited = result.model.split(2, result).with_settings(min_size=6)
    whole = result.with_model(edited).labels
    monkeypatch.setattr(blocks, "_PLANE_EDGE", 128)
    monkeypatch.setattr(result, "_lazy", lazy)
    np.testing.assert_array_equal(result.with_model(edited).labels, whole)


@given(hnp.arrays(st.sampled_from(["u1", "i2", "f4"]), hnp.array_shapes(min_dims=2, max_dims=4, max_side=6)))
def test_any_small_array_gets_labels_and_is_left_as_it_was(image):
    counts, before = np.isfinite(image).all(axis=-1), image.copy()
    image.flags.writeable = False
    if not counts.any():
        with pytest.raises(ValueError, match="No pixel"):
            classify(image, channel_axis=-1)
        return
    result = classify(image, channel_axis=-1, background="keep", max_clusters=4)
    np.testing.assert_array_equal(result.labels > 0, counts)
    assert result.labels.max() <= result.n_clusters == len(result.table)
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
def test_missing_pixels_are_as_masked_ones(junk):
    mask = np.random.default_rng(0).random(TRUTH.shape) > 0.2
    spoilt, wild = SMALL.copy(), np.where(mask[..., None], SMALL, 1e30)
    spoilt[~mask, 1] = junk
    expected = labels_of(SMALL, mask=mask)
    np.testing.assert_array_equal(expected > 0, mask)
    for labels in labels_of(spoilt), labels_of(wild, mask=mask), labels_of(np.ma.masked_invalid(spoilt)):
        np.testing.assert_array_equal(labels, expected)


def test_a_tiny_mask_in_a_large_image_is_sampled_whole():
    image, mask = np.zeros((1500, 1500, 2), np.float32), np.zeros((1500, 1500), bool)
    image[900:960, 30:100], mask[900:960, 30:100] = SMALL, True
    assert (labels_of(image, mask=mask)[900:960, 30:100] == TRUTH).mean() > 0.998


@pytest.mark.parametrize("value", [0, 7])
def test_a_constant_image_has_one_class(value):
    result = classify(np.full((40, 40), value))
    assert (result.n_clusters, result.model.has_clear_classes) == (1, False)
    assert (result.labels == 1).all()


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((0, 5)), {}, "empty"),
        (np.ones((20, 20)), {"mask": np.zeros((20, 20), bool)}, "masked"),
        (np.ones((20, 20)), {"mask": np.ones((20, 21), bool)}, r"\(20, 21\)"),
        (np.ones((20, 20), complex), {}, "complex"),
        (np.ones((20, 20, 6)), {}, "channel_axis=-1 .* channel_axis=None"),
        (np.ones((20, 20)), {"channel_axis": 2}, "channel_axis=2"),
        (np.ones((20, 20)), {"n_clusters": 0}, "n_clusters is 0"),
        (np.ones((20, 20)), {"validity": "gap"}, "choose from auto"),
        (np.ones((2, 2, 1025)), {"channel_axis": -1}, "limit is 1,024"),
        (np.broadcast_to(np.uint8(1), (10**6, 10**6)), {}, "limit"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(ValueError, match=cause):
        classify(image, **options)


def test_uint8_with_three_last_is_rgb():
    assert classify(np.dstack([WHOLE, WHOLE[..., 0]]).astype(np.uint8)).labels.shape == TRUTH.shape


@pytest.mark.parametrize("count", [1, 2, 7, 30])
def test_a_fixed_count_is_met(count):
    result = classify(SMALL, channel_axis=-1, n_clusters=count, smoothing=0)
    assert np.unique(result.labels).tolist() == list(range(1, count + 1))


@pytest.mark.parametrize("validity", ["turi", "dunn", "s_dbw"])
def test_the_thesis_indices_give_pure_classes(validity):
    image, truth = synthetic_image(5, shape=(80, 80))
    result = classify(image, validity=validity, optimizer="ga", max_clusters=8)
    assert result.n_clusters == max(result.model.scores, key=result.model.scores.get)
    assert label_accuracy(result.with_model(result.model.with_count(5)).labels, truth) > 0.99


def test_a_time_series_shares_its_classes_and_is_not_smoothed_in_time():
    frames = np.stack([SMALL, np.where((TRUTH == 1)[..., None], SMALL[TRUTH == 3].mean(axis=0), SMALL), SMALL])
    labels = labels_of(frames, time_axis=0, mask=TRUTH > 0)
    assert (labels[1] == np.where(TRUTH == 1, 3, TRUTH)).mean() > 0.998
    np.testing.assert_array_equal(labels[0], labels[2])


def test_progress_rises_to_one_and_cancel_stops(scene):
    shares, cancel = [], threading.Event()
    labels_of(scene[0], progress=lambda share, step: shares.append(share))
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)
    with pytest.raises(Cancelled):
        labels_of(scene[0], progress=lambda share, step: share > 0.2 and cancel.set(), cancel=cancel)


def test_probabilities_and_confidence_follow_the_labels(scene):
    result = classify(scene[0], channel_axis=-1, mask=scene[1] != 4)
    result = result.with_model(result.model.merged([1, 2]))
    result = result.with_model(result.model.split(1, result))
    chances, counts = result.probabilities(), result.labels > 0
    np.testing.assert_allclose(chances.sum(axis=0), counts, atol=1e-5)
    assert (chances.argmax(axis=0) + 1 == result.labels)[counts].mean() > 0.9999
    own = np.take_along_axis(chances, np.maximum(result.labels, 1)[None] - 1, axis=0)[0]
    np.testing.assert_array_equal(result.confidence(), own)
    assert own[counts & (result.labels != scene[1])].mean() < own[result.labels == scene[1]].mean() - 0.05


def test_a_pyramid_shows_the_same_classes_under_the_same_mask():
    image, truth = synthetic_image(3, shape=(1101, 700))
    levels = classify(da.from_array(image, 400), mask=truth != 2, lazy=True).pyramid()
    assert [level.shape for level in levels] == [(1101, 700), (551, 350), (276, 175)]
    assert (np.asarray(levels[2]) == np.array([0, 1, 0, 2])[truth[::4, ::4]]).mean() > 0.998


def test_lazy_labels_read_only_the_chunks_that_are_looked_at():
    image, read = synthetic_image(2, shape=(2048, 1024))[0], []
    source = da.from_array(image, 512).map_blocks(lambda chunk: read.append(1) or chunk, meta=image[:0])
    labels = classify(source, lazy=True).labels
    read.clear()
    assert np.asarray(labels[:10, :10]).all()
    assert len(read) == 4  # The block's own, and the three that its margin touches.


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, napari_flock; sys.exit(any(m in sys.modules for m in ('numba', 'sklearn', 'qtpy')))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
