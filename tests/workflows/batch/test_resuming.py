import json
import os
import shutil
import threading
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

from napari_flock import PixelModel, Settings, find_inputs, read_image, run_batch
from napari_flock.errors import Cancelled, InputError
from napari_flock.io import filenames
from napari_flock.io.formats.opening import open_file
from napari_flock.workflows.outputs.receipts import Receipts
from tests.io.test_sources import vrt
from tests.workflows.conftest import stripes


@pytest.fixture
def run(save, stripe_model):
    save("in/a.tif")
    save("in/b.tif", (4, 16))
    return lambda images="in", out="out", **options: run_batch(
        find_inputs(images), out, **{"model": stripe_model} | options
    )


def account(folder="out"):
    """Return each image's pixels by class, after checking the table against the folder's label files."""
    table = pd.read_csv(f"{folder}/areas.csv")
    listed = {name: list(rows["pixels"]) for name, rows in table.groupby("image")}
    files = [
        path for kind in ("classes", "dseg") for path in Path(folder).glob(f"*_{kind}.*") if filenames.suffix(path)
    ]
    counted = {
        filenames.stem(path).rpartition("_")[0]: np.bincount(
            np.asarray(open_file(path, None, indexed=True).data).astype(int).ravel(), minlength=3
        )[1:].tolist()
        for path in files
    }
    assert (listed, len(listed)) == (counted, len(files))
    return listed


def paint(path, value=3):
    """Give the first 4 columns another class, as an editor does that keeps no metadata."""
    labels = tifffile.imread(path)
    labels[:, :4] = value
    tifffile.imwrite(path, labels)


def test_a_corrected_file_is_kept_and_counted_whether_or_not_its_image_is_in_the_run(run, save):
    run()
    paint("out/a_classes.tif", 4)
    save("more/c.tif")
    for images, overwrite in (("more", False), ("in", False), ("in", True)):
        report = run(images, overwrite=overwrite)
        assert account()["a"] == [80, 160, 160, 80]
        assert report.edited == ["a"]
    table = pd.read_csv("out/areas.csv")
    assert list(table["area_µm2"]) == list(table["pixels"] * 4)
    assert set(table.query("edited")["image"]) == {"a"}
    assert "counted as they now are: a" in report.summary()


@pytest.mark.parametrize("suffix", [".png", ".nii.gz", ".ome.zarr"])
def test_corrections_count_in_every_format(run, suffix):
    path = run(suffix=suffix).written[0]
    if suffix == ".png":
        Image.fromarray(np.full((20, 24), 2, np.uint8)).save(path)
    elif suffix == ".nii.gz":
        nibabel.Nifti1Image(np.full((24, 20, 1), 2.0), np.eye(4)).to_filename(path)
    else:
        zarr.open_array(path / "0", mode="r+")[:] = 2
    assert list(run(suffix=suffix).table.query("image == 'a'")["area_µm2"]) == [0, 1920, 0]


def test_a_correction_that_is_undone_is_none(run):
    run()
    original = Path("out/a_classes.tif").read_bytes()
    paint("out/a_classes.tif", 7)
    run()
    Path("out/a_classes.tif").write_bytes(original)
    assert run().edited == []
    assert account()["a"] == [160] * 3


def test_labels_that_were_saved_as_colours_are_not_counted(run):
    run(suffix=".png")
    Image.open("out/a_classes.png").convert("RGB").save("out/a_classes.png")
    with pytest.raises(InputError, match="has 3 channels"):
        run(suffix=".png")
    assert "cannot be counted" in run("in/b.tif", suffix=".png").failures["a"]


def test_a_correction_outlives_overwriting(run, save):
    run()
    paint("out/a_classes.tif")
    corrected = Path("out/a_classes.tif").read_bytes()
    save("in/a.tif", (2, 4))
    with pytest.raises(InputError, match=r"already has a_classes\.tif"):
        run()
    assert "set-aside/a_classes.tif" in run(overwrite=True).summary()
    assert Path("out/set-aside/a_classes.tif").read_bytes() == corrected
    assert account()["a"] == [40, 40, 400]


def test_an_image_counts_once_as_its_name_grows_and_the_run_narrows(run, save):
    save("days/day1/A.tif")
    run("days")
    paint("out/A_classes.tif")
    save("days/day2/A.tif", (4, 16))
    for images in ("days", "days/day2", "days/day1/A.tif"):
        run(images)
        assert account() == {"day1_A": [80, 160, 240], "day2_A": [80, 240, 160]}


def test_an_image_counts_once_in_another_format(run):
    run()
    run(suffix=".png")
    assert list(account()) == ["a", "b"]


def test_labels_follow_a_renamed_image_and_leave_with_a_removed_one(run, save):
    save("in/sub/c.tif", (2, 4))
    run(model=None, settings=Settings(n_clusters=3))
    paint("out/a_classes.tif")
    Path("in/a.tif").rename("in/z.tif")
    shutil.rmtree("in/sub")
    report = run(model=None, settings=Settings(n_clusters=3))
    assert account() == {"b": [80, 240, 160], "z": [80, 160, 240]}
    assert (report.written, list(report.set_aside.values())) == ([], ["its image is no longer there"])
    assert Path("out/set-aside/c_classes.tif").exists()


def test_images_elsewhere_stay_in_the_table_when_they_are_archived(run, save):
    run()
    shutil.rmtree("in")
    save("next/c.tif", (2, 4))
    run("next")
    assert list(account()) == ["a", "b", "c"]


def test_a_removed_label_file_and_labels_of_other_classes_leave_the_table(run, stripe_model):
    run()
    Path("out/a_classes.tif").unlink()
    run("in/b.tif")
    assert list(account()) == ["b"]
    run("in/a.tif", model=stripe_model.merged([1, 2]), overwrite=True)
    assert account() == {"a": [320, 160]}


def test_a_copy_of_images_and_folder_resumes(run):
    run()
    for folder in ("in", "out"):
        shutil.copytree(folder, f"copy/{folder}", copy_function=shutil.copy)
    report = run("copy/in", "copy/out")
    assert (len(report.resumed), report.edited, report.set_aside) == (2, [], {})


def test_another_image_of_the_same_name_size_and_time_is_not_taken_for_done(run, save):
    run()
    save("other/a.tif", (2, 4))
    shutil.copystat("in/a.tif", "other/a.tif")
    with pytest.raises(InputError, match="already has"):
        run("other")
    run("other", overwrite=True)
    assert (account()["a"], tifffile.imread("out/set-aside/a_classes.tif")[0, 7]) == ([40, 40, 400], 1)


def test_a_renamed_label_file_is_listed_as_not_counted(run):
    run()
    Path("out/a_classes.tif").rename("out/final.tif")
    assert "not in the table: final.tif" in run("in/b.tif").summary()
    assert list(account()) == ["b"]


@pytest.mark.parametrize("part", ["vrt source", "header", "world file", "zarr chunk"])
def test_a_change_in_any_file_of_an_image_is_noticed(run, save, part):
    save("src/s.tif")
    vrt(Path("src/inner.vrt"), "s.tif")
    vrt(Path("in/v.vrt"), "../src/inner.vrt")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 5000000)}
    with rasterio.open("in/e.img", "w", "ENVI", 24, 20, 1, dtype="uint8", **place) as file:
        file.write(stripes(), 1)
    group = zarr.open_group("in/z.zarr", mode="w", zarr_format=2)
    array = group.create_array("0", data=stripes(), chunk_key_encoding={"name": "v2", "separator": "/"})
    group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]
    assert len(run().written) == 5
    if part == "vrt source":
        save("src/s.tif", (2, 4))
    elif part == "header":
        Path("in/e.hdr").write_text(Path("in/e.hdr").read_text().replace("10, 10", "30, 30"))
    elif part == "world file":
        Path("in/a.tfw").write_text("10\n0\n0\n-10\n5\n5\n")
    else:
        array[:] = stripes((2, 4))
    with pytest.raises(InputError, match="already has"):
        run()
    report = run(overwrite=True)
    assert len(report.written) == 1
    pd.testing.assert_frame_equal(report.table, run(out="fresh").table)


def test_a_second_run_on_the_folder_is_refused(run):
    with Receipts(Path("out").absolute()).locked(), pytest.raises(InputError, match="Another run is writing"):
        run()
    assert len(run().written) == 2


def test_a_stopped_run_leaves_no_table_of_the_labels_that_it_replaced(run, stripe_model):
    run()
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        run(
            model=stripe_model.merged([1, 2]),
            overwrite=True,
            cancel=cancel,
            progress=lambda share, _: share > 0.9 and cancel.set(),
        )
    assert not Path("out/areas.csv").exists()


@pytest.mark.parametrize("name", ["areas.csv", "DSEG.tsv", "overlays.png", "a_classes.tif", "a_classes.tif.aux.xml"])
def test_the_saved_model_replaces_no_other_output(run, name):
    with pytest.raises(InputError, match="one name"):
        run(save_model=f"out/{name}", overwrite=True)
    assert not Path("out").exists()


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Work in a copy of the folders of format 1, whose files have the times that git does not keep."""
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "batch-v1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, time in json.loads(Path("mtimes.json").read_text()).items():
        os.utime(name, ns=(time, time))


@pytest.mark.parametrize("folder", ["classified", "applied", "separate"])
def test_a_folder_of_format_1_resumes_and_is_counted(released, folder):
    masks = {"mask": "masks/*.tif", "mask_values": [1]} if folder == "classified" else {}
    options = {
        "classified": {"settings": Settings(n_clusters=3, max_clusters=4)},
        "applied": {"model": PixelModel.from_json(PixelModel.load("classified/model.json").to_json())},
        "separate": {"settings": Settings(n_clusters=2), "shared": False},
    }[folder]
    before = pd.read_csv(f"{folder}/areas.csv")
    for overwrite in (False, False, True):
        report = run_batch(find_inputs("images", **masks), folder, overwrite=overwrite, **options)
        assert (len(report.resumed), report.edited) == (2, [])
        pd.testing.assert_frame_equal(
            pd.read_csv(f"{folder}/areas.csv").drop(columns=["edited", "what_to_check"]), before
        )


def test_format_1_takes_corrections_and_longer_names(released, save):
    paint("applied/b_classes.tif")
    save("images/later/a.tif", (2, 4))
    report = run_batch(find_inputs("images"), "applied", model=PixelModel.load("classified/model.json"))
    assert (len(report.written), report.edited) == (1, ["b"])
    assert sorted(account("applied").values()) == [[0, 240, 240], [40, 40, 400], [160] * 3]
    assert read_image(report.resumed[0]).shape == (20, 24)


def test_an_interrupted_folder_of_format_1_resumes(released):
    for name in ("model.json", "areas.csv", "dseg.tsv", "overlays.png", "b_classes.tif"):
        Path("applied", name).unlink()
    report = run_batch(find_inputs("images"), "applied", model=PixelModel.load("classified/model.json"))
    assert (len(report.resumed), len(report.written)) == (1, 1)
