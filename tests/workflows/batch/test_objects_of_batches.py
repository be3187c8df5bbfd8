import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_flock import (
    Annotator,
    FlockError,
    Settings,
    cut_batch,
    find_inputs,
    read_labels,
    return_to_batch,
    run_batch,
    update_batch,
)
from napari_flock.io.outlines import with_outline

CELLS = {"A01_s1": 3, "A01_s2": 2, "B02_s1": 4}


def field(count):
    y, x = np.indices((40, 90))
    discs = sum(np.hypot(y - 20, x - 15 - 14 * at) < 8 for at in range(count)) > 0  # They touch.
    return (20 + 150 * discs + np.random.default_rng(count).normal(0, 2, y.shape)).astype(np.uint8)


def run(**options):
    return run_batch(find_inputs("plate_1"), "out", settings=Settings(n_clusters=2), **options)


def erase_first_cell(path):
    labels = tifffile.imread(path)
    labels[:, :22] = 1
    tifffile.imwrite(path, labels)


@pytest.fixture(autouse=True)
def plate(save):
    for name, count in CELLS.items():
        save(f"plate_1/{name}.tif", field(count))


def test_objects_are_counted_by_image_and_by_well():
    report = run(objects=2, by="{plate}/{well}_*", also=["probabilities", "confidence"])
    assert dict(report.counts[["image", "objects"]].to_numpy()) == CELLS
    wells = pd.read_csv("out/counts_by_group.csv")
    assert wells[["plate", "well", "images", "objects"]].to_numpy().tolist() == [
        ["plate_1", "A01", 2, 5],
        ["plate_1", "B02", 1, 4],
    ]
    assert wells["total_area_µm2"].sum() == 4 * sum((field(count) > 90).sum() for count in CELLS.values())
    assert len(pd.read_csv("out/objects.csv")) == 9
    assert tifffile.imread("out/B02_s1_objects.tif").max() == 4
    np.testing.assert_array_equal(tifffile.imread("out/B02_s1_probabilities.tif")[1] > 0.5, field(4) > 90)
    methods = Path("out/methods.txt").read_text(encoding="utf-8")
    assert methods.count("number of classes was set to 2") == 1
    assert "4 objects of Class 2" in methods.split("B02_s1: ")[1]


def test_objects_are_added_to_a_finished_batch_and_then_remembered():
    run()
    assert not run(objects="class 2").written
    written = Path("out/A01_s1_objects.tif").stat().st_mtime_ns
    report = run()
    assert (len(report.objects), report.uncounted) == (9, [])
    assert Path("out/A01_s1_objects.tif").stat().st_mtime_ns == written
    Path("plate_1/A01_s2.tif").unlink()
    assert len(run().objects) == 7
    assert not Path("out/A01_s2_objects.tif").exists()


def test_a_correction_reaches_the_tables_the_overlays_and_the_objects():
    before, picture = run(objects=2).table, Path("out/overlays.png").read_bytes()
    erase_first_cell("out/B02_s1_classes.tif")
    report = update_batch("out/B02_s1_classes.tif")
    assert report.edited == ["B02_s1"]
    assert pd.read_csv("out/counts.csv")["objects"].tolist() == [3, 2, 3]
    after = pd.read_csv("out/areas.csv")
    assert (after["pixels"] != before["pixels"]).tolist() == [False] * 4 + [True] * 2
    assert Path("out/overlays.png").read_bytes() != picture
    assert len(run().resumed) == 3
    assert update_batch("plate_1/A01_s1.tif") is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objects": "nucleus"}, "no class “nucleus”"),
        ({"by": "{well}_*"}, "which class"),
        ({"objects": 2, "by": "{well}-x*"}, "matches no path"),
        ({"also": ["odds"]}, "choose from"),
    ],
)
def test_what_cannot_be_done_is_refused_before_labelling(options, cause):
    with pytest.raises(FlockError, match=cause):
        run(**options)
    assert not list(Path().glob("out/*.tif"))


def test_a_wish_that_cannot_be_met_is_not_remembered():
    assert "lies on a map" in run(also=["polygons"]).failures["A01_s1"]
    assert not run().failures


def test_an_empty_field_counts_none_and_one_without_a_pixel_size_has_no_area(save):
    save("plate_1/C01_s1.tif", field(0))
    tifffile.imwrite("plate_1/C02_s1.tif", field(2))
    counts = run(objects=2).counts.set_index("image")
    np.testing.assert_equal(
        counts.loc[["C01_s1", "C02_s1"], ["objects", "total_area_µm2"]].to_numpy(), [[0, 0], [2, np.nan]]
    )


def test_a_file_of_the_users_is_not_replaced_by_objects():
    run()
    Path("out/A01_s1_objects.tif").write_text("mine")
    assert "did not write it" in run(objects=2).failures["A01_s1"]
    assert Path("out/A01_s1_objects.tif").read_text() == "mine"


def test_a_plate_goes_to_crops_and_its_labels_come_back():
    run()
    assert cut_batch("out", "crops", objects="Class 2") == 9
    crop = tifffile.imread("crops/B02_s1_000002.tif").squeeze()
    assert crop[len(crop) // 2, len(crop) // 2] > 150
    outline = with_outline(np.zeros((*crop.shape, 3), np.uint8), Path("crops/B02_s1_000002.tif")).any(axis=2)
    assert np.ptp(np.nonzero(outline)[1]) <= 16  # Around the one cell, and not its neighbours.
    Path("moved").mkdir()
    for name in ("out", "crops"):
        shutil.move(name, "moved")
    with Annotator("moved/crops") as annotator:
        round_ones = ["A01_s1_000001.tif", "B02_s1_000002.tif", "B02_s1_000003.tif"]
        annotator.mark("round", yes=round_ones, no=set(annotator.paths) - set(round_ones))
        assert return_to_batch(annotator, by="{well}_*").rates["rate"].tolist() == [0.2, 0.5]
        objects = pd.read_csv("moved/out/objects.csv")
        assert objects.query("label == 'round'")["object"].tolist() == [1, 2, 3]
        returned = read_labels("moved/out/B02_s1_annotated.tif")
        assert returned.names == {1: "round", 2: "No label"}
        assert returned.data[20, 15:60:14].tolist() == [2, 1, 1, 2]

        erase_first_cell("moved/out/B02_s1_classes.tif")
        report = return_to_batch(annotator)
    assert list(report.failures) == ["B02_s1"]
    assert report.rates["undecided"].tolist() == [0, 3]
    assert not Path("moved/out/B02_s1_annotated.tif").exists()
