import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile

from napari_flock import PixelModel, read_image
from napari_flock.cli.main import main
from napari_flock.pixels.settings import Settings
from tests.benchmarks.generated import write_cohort, write_scene


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds a.tif and b.tif; return its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a.tif", "b.tif")):
        stripes = np.arange(60) // 20 * 60 + 40 + np.random.default_rng(seed).normal(0, 3, (50, 60))
        tifffile.imwrite(name, stripes.astype(np.uint8))

    def run(command):
        with pytest.raises(SystemExit) as stopped:
            main(command.split())
        printed = capsys.readouterr()
        return stopped.value.code, printed.out, printed.err

    return run


def test_help_loads_nothing_heavy():
    code = "import sys, napari_flock.cli.main as m\ntry: m.main(['classify', '--help'])\nfinally: print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "numba", "rich", "qtpy", "napari"} & set(loaded)


def test_every_setting_is_an_option_and_reaches_the_model(run):
    text = "".join(run("classify --help")[1].split())
    assert all("".join(setting.metadata["help"].split()) in text for setting in fields(Settings))
    assert (
        run("classify a.tif -o out.png --classes 2 --seed 7 --smoothing 0.5 --optimizer ga --save-model m.json")[0] == 0
    )
    assert PixelModel.load("m.json").settings == Settings(n_clusters=2, random_state=7, smoothing=0.5, optimizer="ga")


def test_a_saved_model_gives_its_own_image_the_same_labels(run):
    status, printed, _ = run("classify a.tif -o one.tif --save-model m.json --table t.csv")
    assert (status, list(pd.read_csv("t.csv")["pixels"])) == (0, [1000] * 3)
    assert "read as YX: 50 x 60 pixels, 1 channel" in printed
    assert run("apply m.json a.tif -o two.zarr")[0] == 0
    np.testing.assert_array_equal(read_image("one.tif").data, read_image("two.zarr").data)


def test_the_scene_job(run, tmp_path):
    for date in ("june", "july"):
        write_scene(tmp_path / date, 400, bands=("B03", "B04", "B08", "B11"), flooded=date == "july")
    assert run("classify june --exclude june/*_cloud.tif --classes 6 -o june.tif --save-model m.json")[0] == 0
    assert (
        run("edit m.json -o named.json --merge 2,3 --merge 3,4 --name 1=water --color 1=navy --name 6=[b]last")[0] == 0
    )
    assert "  4  " in run("show named.json")[1].split("[b]last")[0].splitlines()[-1]
    assert run("apply named.json june july --exclude */*_cloud.tif -o maps")[0] == 0
    water = pd.read_csv("maps/areas.csv").query("name == 'water'").set_index("image")["area_ha"]
    assert water["T32UMV_july"] > 2 * water["T32UMV_june"]
    with rasterio.open("maps/T32UMV_july_classes.tif") as out:
        assert (out.crs.to_epsg(), out.colormap(1)[1], out.tags(1)["CLASS_1"]) == (32632, (0, 0, 128, 255), "water")
        assert np.count_nonzero(out.read(1) == 1) / 100 == pytest.approx(water["T32UMV_july"])
    assert "needs 4 channels (B03" in run("apply named.json july --channels b04,b08 -o x.tif")[2]


def test_the_cohort_job(run, tmp_path):
    write_cohort(tmp_path / "data", 3)
    files = "data/*_T1w.nii.gz --with data/*_FLAIR.nii.gz --mask data/*_mask.nii.gz"
    for _ in range(2):
        status, printed, _ = run(f"classify {files} -o draft --save-model m.json")
        assert status == 0
    assert "3 by an earlier run" in printed
    assert run("edit m.json -o m.json --overwrite --name 1=CSF")[0] == 0
    assert run(f"apply m.json {files} -o final")[0] == 0
    assert list(pd.read_csv("final/volumes.csv").query("name == 'CSF'")["image"]) == ["sub-01", "sub-02", "sub-03"]


def test_a_batch_goes_on_past_a_bad_file_and_exits_non_zero(run, tmp_path):
    (tmp_path / "bad.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:1000])
    status, printed, errors = run("classify bad.tif a.tif gone.tif b.tif -o out")
    assert (status, printed.count("Labelled 2 of 4")) == (1, 1)
    assert [line.split(":")[1] for line in errors.splitlines() if line.startswith("Failed")] == [" bad", " gone"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("classify gone.tif -o out.tif", "No such file"),
        ("classify a.tif -o out.jpg", "end the name with"),
        ("classify a.tif b.tif -o out.tif", "must be a folder"),
        ("classify a.tif -o b.tif", "exists already"),
        ("classify a.tif -o a.tif --overwrite", "is an input"),
        ("classify a.tif --mask b.tif -o b.tif --overwrite", "is an input"),
        ("classify a.tif -o out.tif --save-model b.tif", "exists already"),
        ("classify a.tif b.tif -o out --save-model b.tif --overwrite", "is an input"),
        ("classify a.tif -o out.tif --table out.tif", "one name"),
        ("classify a.tif -o absent/out.tif", "Cannot write"),
        ("classify a.tif -o out.tif --save-model absent/m.json", "Cannot write"),
        ("classify a.tif b.tif -o b.tif/out", "Cannot write"),
        ("classify a.tif b.tif -o out --format bmp", "end the name with"),
        ("classify a.tif b.tif -o out --separate --save-model m.json", "no one model"),
        ("classify a.tif --exclude b.tif -o out.tif", "No pixel is left"),
        ("classify a.tif --mask b.tif --mask-values x -o out.tif", "takes numbers"),
        ("apply b.tif a.tif -o out.tif", "b.tif"),
        ("show gone.json", "No such file"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(run, tmp_path, command, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, printed, errors = run(command)
    assert (status, printed, errors.count("Error: ")) == (1, "", 1)
    assert cause in errors.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_edits_that_make_no_sense_are_refused(run):
    run("classify a.tif -o out.png --save-model m.json")
    for edit, cause in (
        ("--name 9=x", "they are 1, 2, 3"),
        ("--name x", "1=blue"),
        ("--color 1=blurple", "not a colour"),
        ("--merge 1", "two classes"),
        ("--classes 2 --merge 1,2", "give it alone"),
    ):
        assert cause in run(f"edit m.json -o new.json {edit}")[2]
    assert run("edit m.json -o new.json --classes 2")[0] == 0
    assert PixelModel.load("new.json").n_clusters == 2


def test_masks_combine_and_what_they_report_is_shown(run):
    top, bottom = np.zeros((2, 50, 60), np.uint8)
    top[:10], bottom[40:], bottom[30:40] = 1, 1, 2
    tifffile.imwrite("top.tif", top)
    tifffile.imwrite("bottom.tif", bottom)
    for second in ("bottom.tif=1,77", "bottom.tif --exclude-values 1 --exclude-values 1,77"):
        status, printed, _ = run(f"classify a.tif --exclude top.tif --exclude {second} -o out.tif --overwrite")
        assert (status, np.count_nonzero(tifffile.imread("out.tif") == 0)) == (0, 1200)
        assert "77" in printed.split("Note: ")[1].splitlines()[0]


def test_an_option_that_takes_one_value_is_not_given_two(run):
    status, _, errors = run("classify a.tif -o out.tif --channels 1 --channels 2")
    assert (status, "--channels is given 2 times" in errors) == (2, True)


def test_the_commands_on_models_also_refuse_a_second_value(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["edit", "model.json", "-o", "a.json", "-o", "b.json"])
    assert "is given 2 times" in capsys.readouterr().err
