from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from napari_flock import classify, read_image
from napari_flock.execution import Job
from napari_flock.io import reading
from napari_flock.pixels.apply import labelled
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.inputs.finding import find_inputs
from napari_flock.workflows.outputs.class_tables import write_tables_beside
from napari_flock.workflows.outputs.overlays import overlay
from napari_flock.workflows.single import label_image
from tests.benchmarks.generated import write_scene


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene") / "june"
    write_scene(folder, 1100, bands=("B04", "B08", "B11"))
    return find_inputs(folder, exclude=folder / "*_cloud.tif")[0]


@pytest.mark.parametrize("suffix", [".tif", ".nii.gz"])
def test_a_scene_streamed_from_file_to_file_equals_one_classified_in_memory(scene, tmp_path, monkeypatch, suffix):
    settings = {"n_clusters": 9, "smoothing": 2.0, "min_size": 4}
    expected = classify(scene.open(), **settings)
    monkeypatch.setattr(reading, "EAGER_BYTES", 0)
    monkeypatch.setattr(labelled, "_MOST_BYTES_HELD", 0)
    result, table = label_image(scene.open(), tmp_path / f"out{suffix}", Settings(**settings), Job())
    assert not isinstance(result.record.data, np.ndarray)
    assert not isinstance(result.labels, np.ndarray)
    np.testing.assert_array_equal(read_image(tmp_path / f"out{suffix}", lazy=False).data.squeeze(), expected.labels)
    np.testing.assert_allclose(table["area_ha"], np.bincount(expected.labels.ravel())[1:] / 100)


def test_tables_go_beside_a_label_file(scene, tmp_path):
    result = classify(scene.open(), n_clusters=2)
    assert write_tables_beside(tmp_path / "a.tif", result.record, result.table) == [tmp_path / "a_areas.csv"]
    assert write_tables_beside(tmp_path / "b.nii.gz", result.record, result.table)[1] == tmp_path / "b.tsv"
    assert list(pd.read_csv(tmp_path / "b.tsv", sep="\t")["index"]) == [1, 2]


def test_an_overlay_keeps_true_proportions_and_shows_the_classes(scene):
    record = scene.open()
    record = replace(record, geometry=replace(record.geometry, spacing=(10, 20)))
    labels = np.ones(record.shape, np.uint8)
    picture = np.asarray(overlay(record, labels, ["#ff0000"], size=100))
    assert picture.shape == (50, 200, 3)
    assert picture[:, :100].std() > 20
    assert (picture[:, 100:, 0] > picture[:, 100:, 1] + 150).all()
