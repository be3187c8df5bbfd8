from pathlib import Path

import dask.array as da
import nibabel
import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import rasterio
import shapely
from scipy import ndimage

from napari_flock import find_objects, read_image, read_labels, write_labels, write_map, write_polygons
from napari_flock.analysis import class_map
from napari_flock.cli.main import main

COVER = np.repeat([1, 2, 3], 20)[:, None] * np.ones(50, np.uint8)


def scene(name, values, west=500_000, nodata=None):
    place = {"nodata": nodata, "crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, west, 0, -10, 5e6)}
    with rasterio.open(name, "w", "GTiff", *values.shape[::-1], 1, dtype="uint8", **place) as out:
        out.write(values.astype(np.uint8), 1)


def pixels(cover):
    return cover * 60 + np.random.default_rng(0).normal(0, 2, cover.shape)


@pytest.fixture
def flock(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def flock(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        printed = "".join(capsys.readouterr())
        assert stopped.value.code == status, printed
        return printed

    return flock


def test_a_scene_gives_objects_maps_polygons_and_methods(flock):
    scene("a.tif", pixels(COVER))
    printed = flock("classify a.tif -o out.tif --classes 3 --objects 2 --also probabilities,polygons --also methods")
    assert "1 object of Class 2" in printed
    assert pd.read_csv("out_objects.csv")[["map_x", "map_y", "area_ha"]].to_numpy().tolist() == [[500250, 4999700, 10]]
    with rasterio.open("out_probabilities.tif") as maps, rasterio.open("a.tif") as image:
        assert (maps.transform, maps.crs, maps.nodata) == (image.transform, image.crs, None)
        assert maps.descriptions == ("Class 1", "Class 2", "Class 3")
        np.testing.assert_array_equal(maps.read().argmax(axis=0) + 1, COVER)
    assert [pyogrio.read_info(f"out_{kind}.gpkg")["features"] for kind in ("polygons", "outlines")] == [3, 1]
    assert "Shading was not corrected" in Path("out_methods.txt").read_text()
    assert "already" in flock("classify a.tif -o out.tif --objects 2", 1)


def test_maps_of_a_volume_keep_its_orientation(flock):
    affine = np.array([[0, 0, -2, 9], [1, 0, 0, 5], [0, 3, 0, 7], [0, 0, 0, 1.0]])
    truth = np.repeat(COVER[::2, :20, None], 18, axis=2)
    nibabel.Nifti1Image(pixels(truth), affine).to_filename("t1.nii")
    nibabel.Nifti1Image((4 - truth).astype(np.uint8), affine).to_filename("truth.nii")
    flock("classify t1.nii -o out.nii.gz --classes 3 --also probabilities,confidence")
    maps = nibabel.load("out_probabilities.nii.gz")
    np.testing.assert_array_equal(maps.affine, affine)
    np.testing.assert_array_equal(maps.get_fdata().argmax(axis=3) + 1, truth)
    assert nibabel.load("out_confidence.nii.gz").shape == truth.shape
    assert "100.0%" in flock("assess out.nii.gz truth.nii")
    assert "lies on a map" in flock("classify t1.nii -o other.nii --also polygons", 1)


def test_lazy_maps_and_polygons_across_blocks_are_those_of_the_whole(flock, monkeypatch):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 50)), 1.5)
    scene("a.tif", np.digitize(noise, (-0.2, 0.05)))
    labels, image = read_labels("a.tif"), read_image("a.tif")
    write_map("map.tif", da.from_array(np.stack([noise, -noise]), 16), image)
    np.testing.assert_array_equal(read_image("map.tif").read()[0], [noise, -noise])
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "map.tif"]
    monkeypatch.setattr(class_map, "_PLANE_EDGE", 16)
    objects = find_objects(labels, 2, min_pixels=0)
    patches = sum(ndimage.label(labels.data == code)[1] for code in (1, 2))
    for source, count in ((labels, patches), (objects, len(objects))):
        assert write_polygons("a.gpkg", source) == count
        meta, _, shapes, fields = pyogrio.raw.read("a.gpkg")
        shapes, areas = shapely.from_wkb(shapes), fields[list(meta["fields"]).index("area_ha")]
        assert shapely.is_valid(shapes).all()
        np.testing.assert_allclose(shapely.area(shapes) / 1e4, areas)
    write_polygons("a.gpkg", labels)
    np.testing.assert_array_equal(read_labels("a.gpkg", image), labels)


def test_assess_scores_one_file_or_a_pattern(flock):
    for name in ("a", "b"):
        scene(f"{name}_classes.tif", COVER)
    scene("a_truth.tif", np.where(np.arange(50) < 10, 1, COVER))
    scene("far.tif", COVER, west=600_000)
    assert "86.7%" in flock("assess a_classes.tif a_truth.tif -o report.csv --disagreement wrong.tif")
    assert pd.read_csv("report.csv")["precision"].tolist() == [1, 0.8, 0.8]
    assert read_labels("wrong.tif").data.sum() == 400
    assert "b: No file of *_truth.tif" in flock("assess *_classes.tif *_truth.tif -o all.csv", 1)
    assert set(pd.read_csv("all.csv")["image"]) == {"a"}
    assert "does not touch" in flock("assess a_classes.tif far.tif", 1)
    flock("assess a_classes.tif a_truth.tif --disagreement a_truth.tif --overwrite", 1)


@pytest.mark.parametrize(
    ("output", "table", "labels"),
    [("out", "out/change.csv", "out/change.tif"), ("c.csv", "c.csv", "c.tif"), ("c.tif", "c.csv", "c.tif")],
)
def test_change_writes_a_table_and_a_map(flock, output, table, labels):
    scene("june.tif", COVER)
    july = np.where(np.arange(50) < 10, 1, COVER) * (np.arange(50) < 45)
    scene("july.tif", july)
    assert "4.00 of 27.00 ha changed" in flock(f"change june.tif july.tif -o {output}")
    assert pd.read_csv(table).query("changed and pixels > 0")["area_ha"].tolist() == [2, 2]
    assert read_labels(labels).names == {1: "Unchanged", 2: "Class 2 to Class 1", 3: "Class 3 to Class 1"}


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii.gz", ".zarr", ".png"])
def test_classes_keep_their_own_numbers_in_a_file(flock, suffix):
    scene("a.tif", COVER)
    write_labels(f"b{suffix}", (COVER * 10).astype(np.uint8), read_image("a.tif"), names={10: "a", 20: "b", 30: "c"})
    assert read_labels(f"b{suffix}").names == {10: "a", 20: "b", 30: "c"}


def test_tiles_are_cut_and_put_back(flock):
    scene("a.tif", pixels(COVER))
    assert "9 crops" in flock("cut a.tif -o tiles --size 20")
    assert "No crop has a label" in flock("put-back tiles -o map.tif", 1)
    Path("marks.csv").write_text("path,label\ntile_y00000_x00020.tif,water\n")
    flock("import tiles marks.csv")
    flock("put-back tiles -o map.tif")
    assert pd.read_csv("map_areas.csv")[["name", "area_ha"]].to_numpy().tolist() == [["water", 4]]


def strokes(*codes):
    examples = np.zeros(COVER.shape, np.uint8)
    for row, code in zip((10, 30, 50), codes, strict=True):
        examples[row : row + 2, 5:45] = code
    return examples


def test_examples_teach_one_image_their_own_codes(flock):
    scene("a.tif", pixels(COVER))
    scene("marks.tif", strokes(30, 10, 30))
    flock("classify a.tif --examples marks.tif -o out.tif --deep-features off --objects 10 --save-model m.json")
    assert np.mean(read_labels("out.tif").data == np.where(COVER == 2, 10, 30)) > 0.95
    assert "taught" in flock("assess out.tif marks.tif", 1)
    assert "30" in flock("edit m.json -o n.json --name 30=land")
    flock("classify a.tif --examples marks.tif -o marks.tif --overwrite", 1)
    flock("classify a.tif -o out.tif --overwrite")
    assert "on 240 pixels" in flock("assess out.tif marks.tif")


def test_examples_on_several_images_teach_one_model_and_are_not_scored(flock):
    for name in "abc":
        scene(f"{name}_image.tif", pixels(COVER) + ord(name) - 97)
    scene("a_marks.tif", strokes(5, 7, 0))
    scene("b_marks.tif", strokes(0, 7, 9))
    scene("truth.tif", 3 + 2 * COVER)
    command = "classify *_image.tif --examples *_marks.tif -o out --deep-features off"
    flock(command)
    assert "3 by an earlier run" in flock(command)
    assert pd.read_csv("out/dseg.tsv", sep="\t")["index"].tolist() == [5, 7, 9]
    flock("assess out/*_classes.tif truth.tif -o report.csv")
    report = pd.read_csv("report.csv").groupby("image")
    assert report["reference_pixels"].sum().tolist() == [2840, 2840, 3000]
    assert report["overall_accuracy"].min().min() > 0.95


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii.gz", ".png", ".zarr"])
def test_files_know_whether_one_model_found_their_classes(flock, suffix):
    scene("dry.tif", pixels(COVER))
    scene("negative.tif", pixels(4 - COVER))
    flock(f"classify dry.tif -o a{suffix} --classes 3 --scaling fixed --save-model model.json")
    flock(f"classify negative.tif -o own{suffix} --classes 3")
    flock(f"apply model.json negative.tif -o same{suffix}")
    assert "changed (0.0%). Classes are matched by overlap" in flock(f"change a{suffix} own{suffix} -o x.csv")
    assert "changed (66.7%). Classes are matched by code" in flock(f"change a{suffix} same{suffix} -o y.csv")


@pytest.mark.parametrize(
    ("reference", "options", "confusion"),
    [
        ([1, 0, 0, 9, 9, 1], {"nodata": 9}, [[1, 1], [0, 1]]),
        ([1, 0, 0], {}, [[1, 1], [0, 1]]),
        ([1, 0, 0], {"nodata": 0}, [[1, 1], [0, 1]]),
        ([1, 9, 9, 9, 9, 1], {"nodata": 9}, [[2, 2], [0, 1]]),
    ],
    ids=["gaps", "part of the scene", "0 tagged as nodata", "only marks and gaps"],
)
def test_ground_that_a_mask_or_a_map_does_not_know_is_no_background(flock, reference, options, confusion):
    scene("map.tif", np.array([[2, 2, 1, 2, 1, 0]]))
    scene("water.tif", np.array([reference]), **options)
    flock("assess map.tif water.tif -o report.csv")
    assert pd.read_csv("report.csv").filter(like="mapped_as").to_numpy().tolist() == confusion


def test_examples_of_two_images_that_number_their_classes_differently_go_by_name(flock):
    for name, codes in (("a", (1, 2, 3)), ("b", (3, 1, 2))):
        scene(f"{name}_image.tif", pixels(COVER))
        scene(f"{name}_marks.tif", np.array([0, *codes])[COVER] * (np.arange(50) < 9))
        Path(f"{name}_marks.csv").write_text("value;name\n{};sea\n{};farm\n{};town\n".format(*codes))
    scene("b_image.tif", pixels(COVER)[:, ::-1])
    flock("classify *_image.tif --examples *_marks.tif -o out")
    np.testing.assert_array_equal(read_labels("out/b_image_classes.tif"), COVER)


def test_a_batchs_folder_is_scored_against_a_folder_of_references(flock):
    for folder, values in (("in", pixels(COVER)), ("truth", COVER)):
        Path(folder).mkdir()
        for name in ("north", "south"):
            scene(f"{folder}/{name}.tif", values)
    flock("classify in -o out --classes 3 --objects 2 --also confidence,polygons")
    flock("assess out truth -o report.csv")
    assert pd.read_csv("report.csv").groupby("image")["dice"].min().to_dict() == {"north": 1, "south": 1}
    assert "workbook" in flock("assess out truth -o report.xlsx", 1)


def test_placemarks_of_google_earth_are_classed_by_their_names(flock):
    scene("map.tif", COVER)
    marks = "".join(
        f"<Placemark><name>{name}</name><Point><coordinates>15.002,{north}</coordinates></Point></Placemark>"
        for name, north in (("sea", 45.1530), ("sea", 45.1525), ("farm", 45.1508), ("town", 45.1490))
    )
    Path("a.kml").write_text(f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{marks}</Document></kml>')
    assert "100.0% (kappa 1.000) on 4 pixels" in flock("assess map.tif a.kml")
