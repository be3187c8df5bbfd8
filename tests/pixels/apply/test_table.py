from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from napari_flock import ImageRecord, classify, synthetic_image
from napari_flock.io.image.geometry import Geometry
from napari_flock.pixels.apply.table import of_frame, repainted


def test_the_table_is_that_of_the_labels_in_real_units(scene):
    image = scene[0]
    record = ImageRecord(image, "YXC", channel_names=tuple("abcd"), value_scale=(2,) * 4, value_offset=(-1,) * 4)
    result = classify(replace(record, geometry=Geometry((0.5, 0.5), "µm")), mask=scene[1] != 3)
    pixels = np.bincount(result.labels.ravel())[1:]
    means = [image[result.labels == number].mean(axis=0, dtype=float) * 2 - 1 for number in (1, 2, 3)]
    assert list(result.table)[:6] == ["class", "name", "color", "pixels", "share_of_classified", "area_µm2"]
    np.testing.assert_array_equal(result.table["pixels"], pixels)
    np.testing.assert_allclose(result.table["share_of_classified"], pixels / pixels.sum())
    np.testing.assert_allclose(result.table["area_µm2"], pixels / 4)
    np.testing.assert_allclose(result.table[["mean_a", "mean_b", "mean_c", "mean_d"]], means)
    pd.testing.assert_frame_equal(result.measure(means=False), result.table.iloc[:, :6])
    pd.testing.assert_frame_equal(result.estimated_table, result.table, rtol=0.05)
    assert result.histogram()[1].argmax(axis=1).size == 3


def test_repainting_agrees_with_measuring_again(scene, result):
    rng, painted = np.random.default_rng(0), result.labels.copy()
    where = np.nonzero(rng.random(painted.shape) < 0.01)
    painted[where] = rng.choice([0, 1, 4, 9], len(where[0]))
    table = repainted(result.table, result.record, where, result.labels[where], painted[where])
    assert table["class"].tolist() == [1, 2, 3, 4, 9]
    pd.testing.assert_frame_equal(table, result.measure(painted))


def test_painting_on_missing_pixels_leaves_the_means_alone():
    image, _ = synthetic_image(2, shape=(40, 40))
    image[:5] = np.nan
    result = classify(image)
    table = result.measure(np.maximum(result.labels, 1))
    assert table["pixels"][0] == result.table["pixels"][0] + 200
    np.testing.assert_allclose(table["mean_1"], result.table["mean_1"])


def test_a_time_series_has_the_rows_of_each_frame_alone():
    image = synthetic_image()[0]
    frames = np.stack([image, image[::-1], np.roll(image, 9, axis=1)])
    geometry = Geometry((2, 2), "µm", frame_seconds=30)
    result = classify(ImageRecord(frames, "TYXC"[: frames.ndim], geometry=geometry), n_clusters=3)
    painted = result.labels.copy()
    painted[1, :5], painted[2, 7:30] = 5, 0
    table = result.measure(painted)
    assert list(table.columns[:3]) == ["frame", "time_s", "class"]
    assert list(table["time_s"]) == [0] * 4 + [30] * 4 + [60] * 4
    for frame, labels in enumerate(painted):
        rows = of_frame(table, frame)
        assert list(rows["area_µm2"]) == [4 * np.count_nonzero(labels == number) for number in (1, 2, 3, 5)]
        assert rows["share_of_classified"].sum() == pytest.approx(1)
        assert rows["mean_1"][0] == pytest.approx(np.atleast_3d(frames[frame])[labels == 1, 0].mean())
    where = np.nonzero(painted != result.labels)
    pd.testing.assert_frame_equal(
        repainted(result.table, result.record, where, result.labels[where], painted[where]), table
    )
    assert list(result.with_model(result.model.renamed(2, "b")).table["name"][1::3]) == ["b"] * 3
    assert list(result.estimated_table["frame"]) == list(result.table["frame"])
    estimated = of_frame(result.estimated_table, 1)
    np.testing.assert_allclose(estimated["pixels"], of_frame(result.table, 1)["pixels"], rtol=0.15)
