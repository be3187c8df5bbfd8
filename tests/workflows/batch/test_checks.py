import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_flock import ImageRecord, Settings, classify, find_inputs, run_batch
from napari_flock.cli.main import main
from napari_flock.workflows.batch.checks import reasons_to_look
from napari_flock.workflows.outputs.overlays import overlay
from tests.workflows.conftest import stripes

RADIUS = np.sqrt(sum(axis**2 for axis in np.meshgrid(*[np.linspace(-1.4, 1.4, 40)] * 3, indexing="ij")))


def brain(size=1.0, levels=(110, 75, 35, 0, 0)):
    values = np.take(levels, np.digitize(RADIUS / size, (0.7, 0.92, 1, 1.38)))
    return ((values + np.random.default_rng(0).normal(0, 3, values.shape)) * (values > 0)).astype(np.float32)


def write(path, voxels):
    nibabel.Nifti1Image(voxels, np.diag([5, 5, 5, 1])).to_filename(path)


@pytest.mark.parametrize("shared", [True, False], ids=["applied", "separate"])
@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (brain(levels=(110, 75, 35, 90, 0)), "skull-stripped"),
        (brain(levels=(75, 110, 20, 0, 0)), "FLAIR"),
        (brain(1.1) * (np.indices(RADIUS.shape).sum(axis=0) < 66), "cut off"),
        (brain(0.7), "median is"),
    ],
    ids=["head", "flair", "cut", "small"],
)
def test_a_gross_error_among_three_is_flagged_with_its_reason_also_on_resuming(tmp_path, odd, reason, shared):
    for name, voxels in (("a", brain(0.98)), ("b", odd), ("c", brain(1.02))):
        write(tmp_path / f"{name}.nii", voxels)
    model = classify(brain(), n_clusters=3).model if shared else None
    for _ in range(2):
        report = run_batch(
            find_inputs(tmp_path / "*.nii"),
            tmp_path / "out",
            settings=Settings(n_clusters=3),
            model=model,
            shared=shared,
        )
        assert report.poor_fits == ["b"]
        assert reason in report.reasons["b"]
        assert f"b: {report.reasons['b']}" in report.summary()
        flagged = pd.read_csv(tmp_path / "out" / "volumes.csv").query("poor_fit")
        assert set(zip(flagged["image"], flagged["what_to_check"], strict=True)) == set(report.reasons.items())


def test_flags_follow_a_corrected_file(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.nii", brain())

    def run():
        return run_batch(find_inputs(tmp_path / "*.nii"), tmp_path / "out", settings=Settings(n_clusters=3))

    path = run().written[0]
    labels = np.asarray(nibabel.load(path, mmap=False).dataobj)
    write(path, labels * (np.arange(40) < 23).astype(np.uint8))
    assert "cut off" in run().reasons["a"]
    write(path, labels.clip(max=1))
    assert "one class" in run().reasons["a"]
    write(path, labels)
    assert run().poor_fits == []


def fields(shares):
    rows = (
        [{"class": 1, "name": "dark", "pixels": 1e6 * (1 - each)}, {"class": 2, "name": "lit", "pixels": 1e6 * each}]
        for each in shares
    )
    return reasons_to_look([{"rows": each, "table": "areas.csv", "poor_fit": False} for each in rows], shared=True)


def test_a_plate_is_judged_by_its_own_spread():
    assert not any(fields(np.random.default_rng(0).uniform(0.01, 0.5, 500)))
    assert not any(fields([0.0004, 0.0002, 0.0009]))
    *sound, empty, inverted = fields([0.1, 0.15, 0.2, 0.12, 0, 0.9])
    assert not any(sound)
    assert "right if it is empty" in empty
    assert "the difference is real" in inverted


def test_a_volume_is_shown_in_three_planes():
    labels = np.zeros((20, 20, 20), np.uint8)
    labels[2:8, 4:16, 10:13] = 1
    picture = np.asarray(overlay(ImageRecord(labels, "ZYX"), labels, ["#ff0000"], size=20))
    red = picture[..., 0] > picture[..., 1]
    assert [part.sum() for part in np.hsplit(red[20:], 3)] == [12 * 3, 6 * 3, 6 * 12]


def test_a_series_has_rows_for_each_frame_also_once_corrected_as_a_plain_stack(save, capsys):
    save("in/a.tif")
    movie = np.stack([stripes((8, 16)), stripes((6, 16))])
    tifffile.imwrite("in/b.tif", movie, imagej=True, metadata={"axes": "TYX", "finterval": 5})
    report = run_batch(find_inputs("in"), "out", settings=Settings(n_clusters=3))
    assert list(report.table.columns[:4]) == ["image", "frame", "time_s", "class"]
    assert list(report.table["pixels"]) == [160] * 6 + [120, 200, 160]
    labels = tifffile.imread(report.written[1])
    labels[1, :, :6] = 2
    tifffile.imwrite(report.written[1], labels, imagej=True, metadata={"axes": "ZYX"})
    last = run_batch(find_inputs("in"), "out", settings=Settings(n_clusters=3)).table[-3:]
    assert last[["frame", "time_s", "pixels"]].to_numpy().tolist() == [[1, 5, 0], [1, 5, 320], [1, 5, 160]]
    with pytest.raises(SystemExit, match="0"):
        main(["classify", "in/b.tif", "-o", "b.tif", "--classes", "3", "--table", "b.csv"])
    assert list(pd.read_csv("b.csv")["frame"]) == [0, 0, 0, 1, 1, 1]
    assert "frame" in capsys.readouterr().out
