import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from napari_flock.errors import InputError
from napari_flock.features import archive, words
from napari_flock.features.deep import salient_patches
from napari_flock.features.extractor import KINDS, Extractor, _fine_detail
from napari_flock.features.scale import IntensityScale
from napari_flock.ranking.ranker import Ranker
from napari_flock.ranking.space import Space


def pictures(count=4, channels=3, side=32, seed=0):
    return np.random.default_rng(seed).normal(1000, 100, (count, channels, side, side)).astype(np.uint16)


@pytest.fixture(params=KINDS)
def fit(request, weights_folder):
    return lambda sample: Extractor.fit(sample, request.param, weights=weights_folder)


def test_features_do_not_depend_on_batch_thread_or_storage(fit, weights_folder):
    sample = pictures()
    before = sample.copy()
    extractor = fit(sample)
    alone = extractor.extract(sample[0])
    assert (alone.shape, alone.dtype) == ((extractor.n_features,), np.float32)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(extractor.extract, [sample[1] * 30, sample[0], sample[2] * 0, sample[0]]))
    copies = Extractor.from_bytes(extractor.to_bytes(), weights=weights_folder), pickle.loads(pickle.dumps(extractor))
    for vector in (together[1], together[3], *(copy.extract(sample[0]) for copy in copies)):
        np.testing.assert_array_equal(vector, alone)
    assert {copy.fingerprint for copy in copies} == {extractor.fingerprint}
    np.testing.assert_array_equal(sample, before)


@pytest.mark.parametrize(("channels", "telling"), [(1, 0), (2, 1), (5, 4), (60, 31)])
def test_brightness_in_any_one_channel_can_be_learned(fit, channels, telling):
    sample = pictures(12, channels)
    sample[::2, telling] += 1000
    extractor = fit(sample)
    space = Space.build(np.array([extractor.extract(picture) for picture in sample], np.float16), extractor.blocks)
    assert sorted(Ranker(space).fit([0, 2], [1, 3]).page(4)) == [4, 6, 8, 10]


@settings(max_examples=12)
@given(
    dtype=st.sampled_from(["?", "u1", "i1", ">u2", "i4", "u8", "f2", ">f4", "f8"]),
    shape=st.tuples(st.integers(1, 5), st.sampled_from([1, 2, 33]), st.sampled_from([1, 7, 300])),
    constant=st.booleans(),
)
def test_any_picture_gives_finite_features_whatever_its_layout(fit, dtype, shape, constant):
    picture = (np.random.default_rng(0).integers(0, 100, shape) * (not constant)).astype(dtype)
    extractor = fit([picture])
    vector = extractor.extract(picture)
    assert np.isfinite(vector.astype(np.float16)).all()
    np.testing.assert_array_equal(extractor.extract(np.asfortranarray(picture)), vector)


@given(factor=st.sampled_from([1e-9, 0.01, 3, 1e12]), offset=st.sampled_from([0, -5000, 1e6]))
def test_a_common_rescaling_changes_nothing(factor, offset):
    sample = pictures(2).astype(float)
    vectors = [Extractor.fit(each, "classic").extract(each[0]) for each in (sample, (sample + offset) * factor)]
    np.testing.assert_allclose(*vectors, atol=0.02)


def test_folders_of_ordinary_photos_share_one_fingerprint():
    first, second = ((pictures(seed=seed, side=side) // 5).astype(np.uint8) for seed, side in ((0, 120), (1, 300)))
    assert Extractor.fit(first, "classic").fingerprint == Extractor.fit(second, "classic").fingerprint
    assert Extractor.fit(first, "classic").fingerprint != Extractor.fit(pictures(), "classic").fingerprint


def test_words_count_the_regions_nearest_to_each():
    vocabulary = {"spread": np.float32([1, 10]), "words": np.float32([[0, 0], [1, 1], [9, 9]])}
    regions = np.float32([[0.1, 4], [0.9, 9], [1.2, 8], [0.8, 11]])
    np.testing.assert_allclose(words.count_words(regions, vocabulary) ** 2, [0.25, 0.75, 0], atol=1e-6)


def test_regions_follow_an_edge():
    unit = np.zeros((1, words.SIDE, words.SIDE), np.float32)
    unit[:, :, 41:] = 1
    assert cdist(words.region_features(unit)[:, :1], [[0], [1]]).min(axis=1).max() < 1e-6


def test_bad_requests_are_named():
    with pytest.raises(InputError, match="no features called 'sift'"):
        Extractor.fit(pictures(), "sift")
    with pytest.raises(InputError, match="no readable picture"):
        Extractor.fit([], "classic")


def test_newer_and_foreign_data_are_refused_by_name():
    extractor = Extractor.fit(pictures(), "classic")
    with pytest.raises(InputError, match="saved intensity scale, not a saved feature extractor"):
        Extractor.from_bytes(extractor.scale.to_bytes())
    newer = archive.pack("feature extractor", *archive.unpack("feature extractor", extractor.to_bytes()), version=3)
    with pytest.raises(InputError, match="format version 3"):
        Extractor.from_bytes(newer)


def test_damaged_extractors_are_refused_or_work():
    sample, rng = pictures(1, side=8), np.random.default_rng(0)
    data, refused = Extractor.fit(sample, "classic").to_bytes(), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice(list(b'0123456789-.,"[]{}ef\xff'))
        try:
            extractor = Extractor.from_bytes(bytes(damaged))
            assert len(extractor.extract(sample[0])) == extractor.n_features
        except InputError:
            refused += 1
    assert refused > 150


def test_small_sharp_things_count_as_fine_detail_and_a_large_soft_one_does_not():
    soft = 200 * np.exp(-np.add.outer(*[np.linspace(-3, 3, 240) ** 2] * 2))
    specks = 200 * (np.random.default_rng(0).random((240, 240)) < 0.01)
    soft, specks = ([picture[None].astype(np.uint8)] for picture in (soft, specks))
    assert _fine_detail(IntensityScale.fit(soft), soft) < 0.01
    assert _fine_detail(IntensityScale.fit(specks), specks) > 0.2


def blob(y, x, radius=25):
    rows, columns = np.indices((224, 224))
    return (200 * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 2 / radius**2))[None].astype(np.uint8)


def test_only_smooth_crops_are_focused_and_only_detailed_pictures_have_a_scene(weights_folder):
    samples = [blob(112, 112)], [blob(30, 30), blob(200, 100)], pictures(side=128), pictures(side=64)
    fitted = [Extractor.fit(sample, weights=weights_folder) for sample in samples]
    assert [(each.focused, each.network_side, each.scene) for each in fitted] == [
        (True, 224, None),
        (False, 154, None),
        (False, 224, slice(64, 128)),
        (False, 154, None),
    ]
    crops, picture = fitted[0], blob(100, 120)
    stored = Extractor.from_bytes(crops.to_bytes(), weights=weights_folder)
    np.testing.assert_array_equal(stored.extract(picture), crops.extract(picture))
    assert np.abs(replace(crops, focused=False).extract(picture) - crops.extract(picture)).max() > 0.1
    assert np.isfinite(crops.extract(picture * 0)).all()


@pytest.mark.parametrize("dark", [False, True])
def test_the_focus_follows_a_subject_into_a_corner(dark):
    unit = np.zeros((2, 224, 224), np.float32)
    unit[1, :28, -28:] = 1
    assert {14, 15, 30, 31, 7 * 16 + 7} <= set(salient_patches(1 - unit if dark else unit))


def test_a_stored_extractor_of_version_2_stays_focused_and_keeps_its_fingerprint():
    data = (Path(__file__).parents[1] / "fixtures" / "vectors-v2" / "focused-extractor").read_bytes()
    extractor = Extractor.from_bytes(data)
    assert (extractor.focused, extractor.network_side, extractor.to_bytes()) == (True, 224, data)
