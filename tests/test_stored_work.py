"""What this release stores of pixels opens whole in every later one. The files hold generated images."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from napari_flock import FlockError, PixelModel, assess, change, find_inputs, open_work, read_labels, run_batch
from napari_flock.pixels.settings import Settings

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def batches(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "batch-v2", tmp_path / "moved"))


@pytest.mark.parametrize("kind", ["plain", "corrected", "faint", "taught", "texture"])
def test_a_model_of_format_2_gives_the_labels_that_it_gave(kind):
    model, cases = PixelModel.load(FIXTURES / f"model-v2/{kind}.json"), np.load(FIXTURES / "model-v2/cases.npz")
    image = cases[f"{kind}_image"]
    assert (model.names, model.colors) == (tuple(cases[f"{kind}_names"]), tuple(cases[f"{kind}_colors"]))
    for each in (model, PixelModel.from_json(model.to_json())):
        labels = each.apply(image, channel_axis=-1 if image.ndim == 3 else None).labels
        np.testing.assert_array_equal(labels, cases[f"{kind}_labels"])


def test_a_taught_model_knows_its_image_and_learns_on():
    cases, more = np.load(FIXTURES / "model-v2/cases.npz"), np.zeros((24, 36), int)
    result = PixelModel.load(FIXTURES / "model-v2/taught.json").apply(cases["taught_on"], channel_axis=-1)
    np.testing.assert_array_equal(result.examples, np.where(cases["examples"] == 9, 7, cases["examples"]))
    more[18:22, 28:32] = 30
    assert result.taught(more).model.codes == (7, 20, 30, 311)


@pytest.mark.parametrize("kind", ["linked", "inside"])
def test_work_of_format_1_has_its_map_and_table(kind):
    work = open_work(FIXTURES / f"work-v1/{kind}.flock")
    np.testing.assert_array_equal(work.session.labels, np.load(FIXTURES / "work-v1/labels.npz")[kind])
    pd.testing.assert_frame_equal(work.session.measure(), pd.read_csv(FIXTURES / f"work-v1/{kind}.csv"))
    assert work.notes == ()


def test_work_of_format_1_has_its_strokes_and_place():
    work, opened = (open_work(FIXTURES / f"work-v1/{kind}.flock") for kind in ("linked", "labels"))
    assert (work.name, work.place, work.waiting.tolist()) == ("scene", (12, 18), [[400], [2]])
    assert np.argwhere(work.session.examples)[[0, -1]].tolist() == [[5, 4], [7, 6]]
    stored = opened.session
    np.testing.assert_array_equal(stored.labels, work.session.labels)
    np.testing.assert_array_equal(stored.teaching.pixels((24, 36)), np.asarray(work.session.examples) > 0)
    assert (stored.legend.name(4), stored.legend.color(4)) == ("pond", "#0000ff")
    assert stored.found_by == work.session.model.found_by


@pytest.mark.parametrize("folder", ["found", "taught"])
def test_a_batch_of_format_2_resumes_with_its_tables(batches, folder):
    before = {path: pd.read_csv(path) for path in Path(folder).glob("*.csv")}
    options = {
        "found": {"settings": Settings(n_clusters=3, max_clusters=4, deep_features="off")},
        "taught": {"model": PixelModel.load("taught/model.json")},
    }[folder]
    report = run_batch(find_inputs("images"), folder, **options)
    assert (len(report.resumed), report.written, report.edited) == (2, [], [])
    for path, table in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(path), table)


def test_label_files_know_how_their_classes_were_made(batches):
    assert read_labels("found/a_classes.tif").found_by == PixelModel.load("found/model.json").found_by
    assert "by code" in change("found/a_classes.tif", "found/b_classes.tif").summary()
    report = assess("taught/a_classes.tif", "taught/b_classes.tif")
    assert report.pixels == np.sum(read_labels("marks/a_marks.tif").data == 0)


def test_a_newer_list_of_taught_pixels_is_refused_by_name(batches):
    with Path("taught/a_classes.tif.taught").open("wb") as file:
        np.savez(file, version=2)
    with pytest.raises(FlockError, match=r"a_classes\.tif\.taught was written by a newer napari-flock \(format 2\)"):
        assess("taught/a_classes.tif", "taught/b_classes.tif")
