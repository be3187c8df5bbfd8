import pickle
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from napari_flock import ImageRecord, classify, synthetic_image
from napari_flock.io.image import chunks as chunks_module
from napari_flock.io.image.lazy import Chunked, Resampled, Stacked, rearranged
from napari_flock.pixels.prepare import sampling

VALUES = np.arange(4 * 9 * 11).reshape(4, 9, 11)
INDICES = basic_indices(VALUES.shape)


class Counting:
    path = Path("memory")

    def __init__(self, values):
        self.values, self.calls = values, Counter()

    def decode(self, window, *, whole):
        self.calls[tuple(part.start for part in window)] += 1
        return self.values[window].copy()


def chunked(values, chunks=(2, 4, 3)):
    return Chunked(Counting(values), values.shape, values.dtype, chunks, "CYX")


@settings(max_examples=150)
@given(INDICES, st.tuples(*[st.integers(1, 12)] * 3))
def test_chunks_are_indexed_as_numpy_is(index, chunks):
    np.testing.assert_array_equal(chunked(VALUES, chunks)[index], VALUES[index], strict=True)


@settings(max_examples=100)
@given(st.data(), st.permutations(range(3)), st.tuples(*[st.booleans()] * 3))
def test_a_rearranged_array_is_a_transposed_and_flipped_one(data, order, flipped):
    expected = np.flip(VALUES.transpose(order), tuple(np.flatnonzero(flipped)))
    index = data.draw(basic_indices(expected.shape))
    np.testing.assert_array_equal(rearranged(chunked(VALUES), order, flipped)[index], expected[index])


@settings(max_examples=100)
@given(st.data(), st.lists(st.integers(0, 8), min_size=1), st.lists(st.integers(0, 10), min_size=1))
def test_a_resampled_array_takes_the_given_rows_and_columns(data, rows, columns):
    expected = VALUES[:, rows][:, :, columns]
    index = data.draw(basic_indices(expected.shape))
    np.testing.assert_array_equal(Resampled(chunked(VALUES), {1: rows, 2: columns})[index], expected[index])


@settings(max_examples=100)
@given(INDICES)
def test_stacked_arrays_are_joined_along_channels(index):
    stack = Stacked([VALUES[0].astype(np.uint8), chunked(VALUES[1:3]), VALUES[3:]], 3)
    np.testing.assert_array_equal(stack[index], VALUES[index])


def test_windows_with_a_halo_share_their_chunks_on_any_thread():
    values = np.zeros((1, 4096, 2048), np.uint8)
    decoder = Counting(values)
    array = Chunked(decoder, values.shape, values.dtype, (1, 512, 512), "CYX")
    with ThreadPoolExecutor(2) as pool:
        for top in range(0, 4096, 512):
            rows = slice(max(top - 2, 0), top + 514)
            list(pool.map(array.__getitem__, [(0, rows, slice(max(x - 2, 0), x + 514)) for x in range(0, 2048, 512)]))
    # With no cache there would be 220. The order of the threads may cost a chunk at the cache's edge.
    assert len(decoder.calls) == 32 <= sum(decoder.calls.values()) <= 40
    before = decoder.calls[0, 0, 0]
    array[0, 0, 0]
    assert decoder.calls[0, 0, 0] == before + 1  # The first rows were let go.


def test_copies_on_a_worker_share_what_they_decode():
    sent = pickle.dumps(chunked(VALUES))
    first, second = pickle.loads(sent), pickle.loads(sent)
    assert first[0, 0, 1] == second[0, 0, 1] == 1
    assert second._decoder.calls == {(0, 0, 0): 1}


def test_a_scene_is_sampled_and_labelled_with_each_tile_decoded_once(monkeypatch):
    image = np.tile(synthetic_image(3, shape=(512, 256))[0], (1, 12, 3))
    monkeypatch.setattr(sampling, "_MOST_PIXELS_READ", image.size // 2)
    data = chunked(image, (1, 512, 512))
    classify(ImageRecord(data, "CYX"), scheduler="threads")
    assert set(data._decoder.calls.values()) == {1}


def test_chunks_that_are_read_ahead_have_one_limit_for_all_arrays(monkeypatch):
    arrays = [chunked(np.zeros((1, 4096, 8), np.uint8), (1, 512, 8)) for _ in range(2)]
    monkeypatch.setattr(chunks_module, "_bytes_ahead", weakref.WeakKeyDictionary())
    monkeypatch.setattr(chunks_module, "_MOST_BYTES_AHEAD", arrays[0].nbytes)
    with chunks_module.reading_ahead():
        for array in arrays:
            array[:, 1:]
    for array in arrays:
        array[:, 1:]
    assert [max(array._decoder.calls.values()) for array in arrays] == [1, 2]


@settings(max_examples=100)
@given(st.data(), st.sampled_from(["bool", "u1", "i2", "f4", "f8"]))
def test_a_band_of_half_the_resolution_has_each_pixel_twice(data, dtype):
    values = (VALUES % 7 - 1).astype(dtype)
    expected = values.repeat(2, 1).repeat(2, 2)
    index = data.draw(basic_indices(expected.shape))
    doubled = Resampled(values, {1: np.arange(18) // 2, 2: np.arange(22) // 2})
    np.testing.assert_array_equal(doubled[index], expected[index], strict=True)
