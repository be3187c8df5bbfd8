import json
import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile

from napari_flock import FlockError, Session, classify, open_work, read_image, save_work
from napari_flock.execution import Job
from napari_flock.io.image.channels import picked
from napari_flock.io.image.record import ImageRecord
from napari_flock.workflows.work.stored_labels import Legend, StoredLabels
from napari_flock.workflows.work.work_file import Work


def stripes(shape=(40, 60), seed=0):
    means = np.broadcast_to(np.arange(shape[-1]) * 3 // shape[-1] * 60.0 + 60, shape)
    return (means + np.random.default_rng(seed).normal(0, 2, shape)).astype(np.float32)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, **changes):
    kept = members(path) | {name.replace("_", "."): content for name, content in changes.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in kept.items():
            archive.writestr(name, content)


@pytest.fixture
def saved(tmp_path):
    tifffile.imwrite(tmp_path / "image.tif", stripes())
    save_work(tmp_path / "work.flock", Session(classify(read_image(tmp_path / "image.tif"))))
    return tmp_path / "work.flock"


def test_an_array_is_kept_inside_with_its_mask_examples_painting_and_names(tmp_path):
    mask = np.ones((40, 60), bool)
    mask[:5] = False
    session = Session(classify(stripes(), mask=mask, n_clusters=2))
    session.teach(np.s_[18:22, 28:32], 7)
    session.paint(np.s_[30, 3], 9)
    session.rename(9, "dust")
    save_work(tmp_path / "work.flock", session)
    again = open_work(tmp_path / "work.flock").session
    np.testing.assert_array_equal(again.labels, session.labels)
    np.testing.assert_array_equal(again.examples, session.examples)
    assert again.measure().equals(session.measure())


@pytest.mark.parametrize("channels", [[0, 1], [1]])
def test_volumes_are_pointed_to_and_found_after_a_move(tmp_path, channels):
    affine, folder = np.array([[0, 0, -2, 9], [1, 0, 0, 8], [0, 3, 0, 7], [0, 0, 0, 1.0]]), tmp_path / "a"
    (folder / "work").mkdir(parents=True)
    for seed, name in enumerate(("T1w", "FLAIR")):
        nibabel.save(nibabel.Nifti1Image(stripes((10, 12, 30), seed), affine), folder / f"s_{name}.nii.gz")
    record = picked(read_image([folder / "s_T1w.nii.gz", folder / "s_FLAIR.nii.gz"]), channels)
    session = Session(classify(record))
    save_work(folder / "work/s.flock", session)
    assert "image.npy" not in members(folder / "work/s.flock")
    again = open_work(folder.rename(tmp_path / "b") / "work/s.flock")
    assert (again.record.geometry, again.record.channel_names) == (record.geometry, record.channel_names)
    np.testing.assert_array_equal(again.session.labels, session.labels)


def test_pixels_that_differ_from_their_files_are_kept_inside(saved):
    record = read_image(saved.with_name("image.tif"))
    record.data[3, 3] += 1
    save_work(saved, Session(classify(replace(record, nodata=(float("nan"),)))))
    np.testing.assert_array_equal(open_work(saved).record.data, record.data)


def test_an_image_that_is_gone_or_changed_is_named(saved):
    tifffile.imwrite(saved.with_name("image.tif"), stripes(seed=1))
    with pytest.raises(FlockError, match=r"image\.tif, has changed"):
        open_work(saved)
    saved.with_name("image.tif").unlink()
    with pytest.raises(FlockError, match=r"image\.tif, is not at"):
        open_work(saved)


def test_a_newer_or_damaged_file_is_refused_by_name(saved):
    contents = json.loads(members(saved)["work.json"])
    rewrite(saved, painted_npy=b"none")
    with pytest.raises(FlockError, match="damaged"):
        open_work(saved)
    rewrite(saved, work_json=json.dumps({**contents, "version": 2}))
    with pytest.raises(FlockError, match="format 2"):
        open_work(saved)
    saved.write_bytes(saved.read_bytes()[:200])
    with pytest.raises(FlockError, match="damaged"):
        open_work(saved)


def test_labels_without_a_model_or_image_are_kept_with_their_legend(tmp_path):
    labels = np.array([[0, 2035, 2035], [17, 17, 17]], np.uint16)
    save_work(
        tmp_path / "w.flock", Work(StoredLabels(labels, Legend({17: "hippocampus"}), ImageRecord(labels, "YX"), False))
    )
    table = open_work(tmp_path / "w.flock").session.table(Job())
    assert table[["class", "name", "pixels"]].to_numpy().tolist() == [[17, "hippocampus", 3], [2035, "Class 2035", 2]]


def test_the_map_is_the_saved_one_where_the_model_now_gives_another(tmp_path):
    result = classify(stripes())
    result.labels[:4] = 0
    save_work(tmp_path / "work.flock", Session(result))
    work = open_work(tmp_path / "work.flock")
    np.testing.assert_array_equal(work.session.labels, result.labels)
    assert work.session.measure()["pixels"].tolist() == [720] * 3
    assert "10.0% of its pixels" in work.notes[0]
