import errno
import shutil
import threading
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from napari_flock import read_labels, synthetic_image
from napari_flock.errors import Cancelled, InputError, StorageError
from napari_flock.pixels.settings import Settings
from napari_flock.workflows import single
from napari_flock.workflows.batch import fit_inputs, run_batch
from napari_flock.workflows.inputs.finding import find_inputs
from napari_flock.workflows.outputs.own_files import is_own_output
from tests.benchmarks.generated import write_cohort

NAMES = ["sub-01", "sub-02", "sub-03", "sub-04"]


def subjects(folder):
    return find_inputs(folder / "*_T1w.nii.gz", contrasts=[folder / "*_FLAIR.nii.gz"], mask=folder / "*_mask.nii.gz")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    return folder, write_cohort(folder, len(NAMES))


@pytest.fixture(scope="module")
def model(original):
    return fit_inputs(subjects(original[0]), Settings(n_clusters=3))[0]


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "data")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_class_is_one_tissue_in_everyone_whatever_the_scanner(original, out):
    folder, truth = original
    shares = []
    report = run_batch(subjects(folder), out, progress=lambda share, _: shares.append(share))
    assert (report.failures, report.poor_fits, shares[-1]) == ({}, [], 1)
    assert shares == sorted(shares)
    labels = [f"{name}_dseg.nii.gz" for name in NAMES]
    assert sorted(contents(out)) == ["dseg.tsv", "methods.txt", "model.json", "overlays.png", *labels, "volumes.csv"]
    volumes = pd.read_csv(out / "volumes.csv").pivot(index="image", columns="class", values="volume_mL")
    np.testing.assert_allclose(np.sort(volumes), np.sort(list(truth.values())), rtol=0.03)
    assert len({tuple(row) for row in np.argsort(volumes)}) == 1
    for name in NAMES:
        written, mask = (nibabel.load(path) for path in (out / f"{name}_dseg.nii.gz", folder / f"{name}_mask.nii.gz"))
        np.testing.assert_array_equal(written.get_fdata() > 0, mask.get_fdata() > 0)
        np.testing.assert_array_equal(written.affine, mask.affine)


def test_names_and_colours_are_handed_on_as_text(data, model, out):
    run_batch(subjects(data)[:1], out, model=model.renamed(1, "Liquor é").renamed(2, "=1+1").recolored(1, "#123456"))
    lines = (out / "dseg.tsv").read_text(encoding="utf-8").splitlines()
    assert lines[:2] == ["index\tname\tcolor", "1\tLiquor é\t#123456"]
    assert list(pd.read_csv(out / "volumes.csv")["name"][:2]) == ["Liquor é", "'=1+1"]


def test_bad_files_are_listed_and_once_mended_get_the_same_classes(original, data, out):
    (data / "sub-01_T1w.nii.gz").write_bytes((data / "sub-01_T1w.nii.gz").read_bytes()[:5000])
    (data / "sub-03_FLAIR.nii.gz").unlink()
    report = run_batch(subjects(data), out)
    assert list(report.failures) == ["sub-01", "sub-03"]
    assert "truncated" in report.failures["sub-01"]
    assert set(report.table["image"]) == {"sub-02", "sub-04"}
    before = contents(out)
    for name in ("sub-01_T1w.nii.gz", "sub-03_FLAIR.nii.gz"):
        shutil.copy(original[0] / name, data)
    report = run_batch(subjects(data), out)
    assert (len(report.written), len(report.resumed), report.failures) == (2, 2, {})
    assert contents(out)["model.json"] == before["model.json"]
    assert list(pd.read_csv(out / "volumes.csv")["image"].unique()) == NAMES


def test_a_first_image_with_other_channels_does_not_fail_the_rest(data):
    inputs = subjects(data)
    model, failures = fit_inputs([replace(inputs[0], files=inputs[0].files[:1]), *inputs[1:]])
    assert (model.channel_names, list(failures)) == (("T1w", "FLAIR"), ["sub-01"])


def test_if_no_image_can_be_read_nothing_is_left(data, out):
    for path in data.glob("*_T1w.nii.gz"):
        path.write_bytes(b"no")
    with pytest.raises(InputError, match="None of the 4 images"):
        run_batch(subjects(data), out)
    assert not out.exists()


def test_a_poor_fit_is_flagged_and_comes_first_on_the_page(data, model, out):
    shutil.copy(data / "sub-04_T1w.nii.gz", data / "sub-04_FLAIR.nii.gz")
    report = run_batch(subjects(data), out, model=model)
    assert report.poor_fits == ["sub-04"]
    assert model.apply(subjects(data)[3].open()).fit_problem in report.summary()
    assert set(pd.read_csv(out / "volumes.csv").query("poor_fit")["image"]) == {"sub-04"}
    with Image.open(out / "overlays.png") as page:
        framed = (np.asarray(page) == (255, 80, 80)).all(axis=2).any(axis=0)
    assert framed[:496].any()
    assert not framed[496:].any()


def test_an_interrupted_run_resumes_to_the_same_files(data, model, out, tmp_path):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        run_batch(subjects(data), out, model=model, cancel=cancel, progress=lambda share, _: share and cancel.set())
    for thread in threading.enumerate():
        if thread.name.startswith("napari-flock"):
            thread.join(10)
    (out / ".partial-killed").mkdir()
    (out / ".partial-killed" / "sub-04_dseg.nii.gz").touch()
    assert run_batch(subjects(data), out, model=model).resumed
    run_batch(subjects(data), tmp_path / "whole", model=model)
    assert contents(out) == contents(tmp_path / "whole")
    assert not list(out.glob(".partial*"))


@pytest.mark.parametrize("change", ["edited labels", "edited table", "other input", "other model"])
def test_nothing_is_replaced_unasked(data, model, out, change):
    run_batch(subjects(data)[:2], out, model=model)
    if change == "other model":
        model = model.merged([1, 2])
    elif change == "other input":
        shutil.copy(data / "sub-04_FLAIR.nii.gz", data / "sub-01_FLAIR.nii.gz")
    else:
        (out / ("volumes.csv" if "table" in change else "sub-02_dseg.nii.gz")).write_text("a day's work")
    before = contents(out)
    with pytest.raises(InputError, match="already has"):
        run_batch(subjects(data)[:3], out, model=model)
    assert contents(out) == before
    assert len(run_batch(subjects(data)[:3], out, model=model, overwrite=True).table) == 3 * model.n_clusters


def test_outputs_among_the_inputs_are_not_taken_for_inputs(data, model):
    for _ in range(2):
        inputs = find_inputs(data, contrasts=[data / "*_FLAIR.nii.gz"], mask=data / "*_mask.nii.gz")
        report = run_batch(inputs, data, model=model, suffix="ome.tif")
    assert [path.name for path in report.resumed] == [f"{name}_classes.ome.tif" for name in NAMES]


def test_an_input_is_not_replaced_even_when_asked(data):
    mask = (data / "sub-01_mask.nii.gz").rename(data / "sub-01_dseg.nii.gz")
    with pytest.raises(InputError, match="is an input"):
        run_batch(find_inputs(data / "sub-01_T1w.nii.gz", mask=mask), data, overwrite=True)


def test_separate_classes_have_no_shared_lookup_table(data, out):
    report = run_batch(subjects(data)[:2], out, settings=Settings(n_clusters=2), shared=False)
    assert report.model is None
    assert not {"model.json", "dseg.tsv"} & set(contents(out))
    assert list(report.table["class"]) == [1, 2, 1, 2]


def test_other_channels_are_refused_by_name(data, model, out):
    inputs = find_inputs(data / "*_T1w.nii.gz", contrasts=[data / "*_mask.nii.gz"])
    assert "(T1w, FLAIR)" in run_batch(inputs, out, model=model).failures["sub-02"]
    assert not out.exists()


def test_a_full_disk_stops_the_run_with_one_message(data, model, out, monkeypatch):
    def full(image, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(nibabel.Nifti1Image, "to_filename", full)
    with pytest.raises(StorageError, match=r"Cannot write .*out.sub-01_dseg.nii.gz: No space left"):
        run_batch(subjects(data)[:1], out, model=model)
    assert not out.exists()


def test_a_fault_in_one_image_does_not_stop_the_rest(data, model, out, monkeypatch):
    write = single.write_labels
    monkeypatch.setattr(
        single, "write_labels", lambda path, *a, **k: 1 / 0 if "02" in path.name else write(path, *a, **k)
    )
    report = run_batch(subjects(data), out, model=model)
    assert (list(report.failures), len(report.written)) == (["sub-02"], 3)


def test_a_folder_from_a_newer_version_is_refused(data, model, out):
    run_batch(subjects(data)[:1], out, model=model)
    for receipt in out.glob(".*/*.json"):
        receipt.write_text('{"version": 3}')
    with pytest.raises(InputError, match="newer napari-flock"):
        run_batch(subjects(data)[:1], out, model=model)


def test_a_page_of_overlays_is_drawn_again_only_if_it_would_change(data, out, model):
    def drawn(inputs):
        run_batch(inputs, out, model=model)
        return (out / "overlays.png").stat().st_mtime_ns

    first = drawn(subjects(data)[:3])
    assert first == drawn(subjects(data)[:3]) != drawn(subjects(data))
    assert is_own_output(shutil.copy(out / "overlays.png", data / "copy.png"))


def test_the_examples_of_the_inputs_teach_the_batch(tmp_path, out):
    for name, seed in ("a", 0), ("b", 1):
        image, truth = synthetic_image(2, shape=(64, 64), random_state=seed)
        Image.fromarray((image * 8).astype(np.uint8)).save(tmp_path / f"{name}_image.png")
    Image.fromarray(np.where(np.arange(64) % 8 == 0, truth + 4, 0).astype(np.uint8)).save(tmp_path / "b_marks.png")
    inputs = find_inputs(tmp_path / "*_image.png", examples=tmp_path / "*_marks.png")
    report = run_batch(inputs, out, settings=Settings(deep_features="off"))
    assert set(report.table["class"]) == {5, 6}
    assert (read_labels(report.written[1]).data == truth + 4).mean() > 0.95
    assert "teaches by b_marks.png" in report.summary()
    with pytest.raises(InputError, match="one model"):
        run_batch(inputs, out, shared=False)
