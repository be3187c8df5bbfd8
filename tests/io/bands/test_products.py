import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio

import napari_flock as flock
from napari_flock.errors import InputError
from napari_flock.io.bands.band_names import product_files
from napari_flock.io.format_1 import as_stored
from napari_flock.io.image.channels import true_colour
from napari_flock.io.reading import read_image
from napari_flock.workflows.single import notes_on

COVER = np.digitize(np.arange(60), (20, 40)) + np.zeros((48, 1), int)
# The reflectance of water, forest and soil.
SPECTRA = {
    "coastal": (0.05, 0.02, 0.10),
    "blue": (0.06, 0.03, 0.12),
    "green": (0.05, 0.07, 0.17),
    "red": (0.03, 0.04, 0.22),
    "nir": (0.02, 0.40, 0.28),
    "swir1": (0.02, 0.18, 0.36),
    "swir2": (0.02, 0.08, 0.30),
}
OLI = {"B1": "coastal", "B2": "blue", "B3": "green", "B4": "red", "B5": "nir", "B6": "swir1", "B7": "swir2"}
TM = {"B1": "blue", "B2": "green", "B3": "red", "B4": "nir", "B5": "swir1", "B7": "swir2"}
MSI = {"B02": "blue", "B03": "green", "B04": "red", "B08": "nir", "B11": "swir1", "B12": "swir2"}
EIGHT, SEVEN = "LC08_L2SP_008059_20191201_20200825_02_T1", "LE07_L2SP_008059_20191209_20200825_02_T1"
LEVEL_1 = "LC08_L1TP_195025_20130707_20170503_01_T1"


def reflectance(band):
    noise = np.random.default_rng(list(SPECTRA).index(band)).normal(0, 0.002, COVER.shape)
    return np.array(SPECTRA[band])[COVER] + noise


def save(path, values, dtype="uint16", size=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(size, 0, 500_000, 0, -size, 5_000_000)}
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, dtype=dtype, **place) as dataset:
        dataset.write((values if dtype == "float32" else values.round()).astype(dtype), 1)
    return path


def landsat(folder, name=EIGHT, bands=OLI, word="SR_", scale=2.75e-5, offset=-0.2):
    for number, band in bands.items():
        save(folder / name / f"{name}_{word}{number}.TIF", (reflectance(band) - offset) / scale)
    return folder / name


def sentinel(folder, time="20220413T103021", offset=1000, bands=MSI, inner=""):
    for number, band in bands.items():
        save(folder / inner / f"T32UMV_{time}_{number}.tif", reflectance(band) * 10_000 + offset)
    return folder


def sentinel_metadata(folder, level="L2A", offset=1000, time=""):
    steps, added = ("BOA_QUANTIFICATION_VALUE", "BOA") if level == "L2A" else ("QUANTIFICATION_VALUE", "RADIO")
    offsets = "".join(f'<{added}_ADD_OFFSET band_id="{n}">{-offset}</{added}_ADD_OFFSET>' for n in range(13))
    path = folder / f"MTD_MSI{level}.xml"
    path.write_text(f"<P><URI>{time}</URI><{steps}>10000</{steps}>{offsets if offset else ''}</P>")
    return path


def mtl(folder, groups, suffix=".txt"):
    if suffix == ".json":
        text = json.dumps({"LANDSAT_METADATA_FILE": groups})
    else:
        group, entry = (
            ("<{0}>{1}</{0}>",) * 2 if suffix == ".xml" else ("GROUP = {0}\n{1}END_GROUP = {0}\n", " {} = {}\r\n")
        )
        inner = (group.format(name, "".join(entry.format(*each) for each in groups[name].items())) for name in groups)
        text = group.format("LANDSAT_METADATA_FILE", "".join(inner))
    path = folder / f"{folder.name}_MTL{suffix}"
    path.write_text(text)
    return path


def rescaling(scale, offset):
    terms = {"MULT": scale, "ADD": offset}
    return {f"REFLECTANCE_{term}_BAND_{n}": str(value) for term, value in terms.items() for n in range(1, 10)}


def real(record, channel="red"):
    at = [band.measures for band in record.bands].index(channel)
    return record.data[at] * record.value_scale[at] + record.value_offset[at]


@pytest.mark.parametrize("inner", ["", "bands", "GRANULE/tile/IMG_DATA/R10m"])
@pytest.mark.parametrize(("level", "offset"), [("L2A", 0), ("L2A", 1000), ("L1C", 0), ("L1C", 1000)])
def test_sentinel_2_is_read_with_the_offset_of_its_metadata(tmp_path, inner, level, offset):
    sentinel(tmp_path, "20210122T103021", offset, inner=inner)
    metadata, files = sentinel_metadata(tmp_path, level, offset), sorted(tmp_path.rglob("*.tif"))
    for source in (tmp_path / inner, files):
        np.testing.assert_allclose(real(read_image(source)), reflectance("red"), atol=1e-4)
    assert product_files(files[0]) == [metadata]


@pytest.mark.parametrize(
    ("folder", "time", "offset"),
    [
        ("S2A_MSIL2A_20210122T103021_N0500_R025.SAFE", "20210122T103021", 1000),
        ("S2A_MSIL2A_20210122T103021_N0214_R025.SAFE", "20210122T103021", 0),
        ("june", "20240601T103021", 1000),
    ],
)
def test_without_metadata_a_name_may_settle_the_offset(tmp_path, folder, time, offset):
    record = read_image(sentinel(tmp_path / folder, time, offset))
    np.testing.assert_allclose(real(record), reflectance("red"), atol=1e-4)


def test_an_offset_that_nothing_settles_is_not_guessed(tmp_path):
    old, new = read_image(sentinel(tmp_path / "a", "20210122T103021", 0)), read_image(sentinel(tmp_path / "b"))
    assert old.value_scale is None
    assert "not found" in old.notes[0]
    with pytest.raises(InputError, match=r"fitted on reflectance, but .* holds stored numbers"):
        flock.classify(new).model.apply(old)


def test_metadata_among_several_dates_belong_to_the_one_that_they_name(tmp_path):
    sentinel(sentinel(tmp_path, "20210122T103021", 0), "20220413T103021")
    metadata = sentinel_metadata(tmp_path, time="20220413T103021")
    assert [product_files(file) for file in sorted(tmp_path.glob("*B04.tif"))] == [[], [metadata]]


@pytest.mark.parametrize("suffix", [".txt", ".xml", ".json"])
def test_landsat_takes_the_scale_of_its_own_level_from_the_mtl(tmp_path, suffix):
    folder = landsat(tmp_path, scale=3e-5, offset=-0.25)
    groups = {"LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": rescaling(3e-5, -0.25)}
    path = mtl(folder, groups | {"LEVEL1_RADIOMETRIC_RESCALING": rescaling(2e-5, -0.1)}, suffix)
    np.testing.assert_allclose(real(read_image(folder)), reflectance("red"), atol=1e-4)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=f"_MTL{suffix}"):
        read_image(folder)


@pytest.mark.parametrize(
    ("name", "bands"),
    [
        (LEVEL_1, OLI),
        ("LT05_L1TP_195025_19900707_20200903_02_T1", TM),
        ("LE71950252001210EDC00", TM),
        ("LM02_L1TP_210025_19760707_20200903_02_T2", {"B4": "green", "B5": "red", "B7": "nir"}),
        ("LM05_L1TP_195025_19860707_20200903_02_T2", {"B1": "green", "B2": "red", "B4": "nir"}),
    ],
)
def test_level_1_is_corrected_for_the_height_of_the_sun(tmp_path, name, bands):
    folder = landsat(tmp_path, name, bands, "", 2e-5 / math.sin(math.radians(30)), -0.2)
    mtl(folder, {"IMAGE_ATTRIBUTES": {"SUN_ELEVATION": 30}, "RADIOMETRIC_RESCALING": rescaling(2e-5, -0.1)})
    np.testing.assert_allclose(real(read_image(folder)), reflectance("red"), atol=1e-4)


def test_collection_1_surface_reflectance_has_another_scale(tmp_path):
    bands = {f"band{number[1]}": band for number, band in OLI.items()}
    record = read_image(landsat(tmp_path, LEVEL_1, bands, "sr_", 1e-4, 0))
    np.testing.assert_allclose(real(record), reflectance("red"), atol=1e-4)


def test_a_band_that_is_reflectance_already_is_not_scaled_again(tmp_path):
    path = tmp_path / f"{EIGHT}_SR_B4_clip.tif"
    assert read_image(save(path, reflectance("red"), "float32")).value_scale is None
    assert read_image(save(path, (reflectance("red") + 0.2) / 2.75e-5, "float32")).value_scale == (2.75e-5,)


def test_one_model_maps_three_satellites(tmp_path):
    eight, seven = landsat(tmp_path), landsat(tmp_path, SEVEN, TM)
    narrow = {{"B08": "B8A"}.get(number, number): band for number, band in MSI.items()}
    result = flock.classify(read_image(eight, channels=["Red", "nir", "SWIR16"]))
    np.testing.assert_array_equal(result.labels, COVER + 1)
    np.testing.assert_allclose(result.table["mean_B5"], SPECTRA["nir"], atol=1e-3)
    model = flock.PixelModel.from_json(result.model.to_json())
    for folder in (seven, sentinel(tmp_path / "wide"), sentinel(tmp_path / "narrow", bands=narrow)):
        np.testing.assert_array_equal(model.apply(read_image(folder)).labels, result.labels)
    record = read_image(seven)
    assert [record.channel_names[at] for at in true_colour(record.channel_names, record.bands)] == ["B3", "B2", "B1"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_fit_on_two_satellites_takes_the_bands_that_both_have(tmp_path, order):
    records = [read_image(landsat(tmp_path)), read_image(landsat(tmp_path, SEVEN, TM))][::order]
    model = flock.PixelModel.fit(records)
    assert model.channels.measures == tuple(TM.values())
    for record in records:
        np.testing.assert_array_equal(model.apply(record).labels, COVER + 1)


def test_equal_numbers_do_not_pair_other_bands_or_other_levels(tmp_path):
    eight, numbers = landsat(tmp_path), ["B2", "B3", "B4"]
    model = flock.classify(read_image(eight, channels=numbers)).model
    with pytest.raises(InputError, match=r"B2 = blue.*B2 = green"):
        model.apply(read_image(landsat(tmp_path, SEVEN, TM), channels=numbers))
    with pytest.raises(InputError, match="depends on the sensor"):
        model.apply(read_image([save(tmp_path / f"{name}.tif", reflectance("red"), "float32") for name in numbers]))
    top = sentinel(tmp_path / "top")
    sentinel_metadata(top, "L1C")
    with pytest.raises(InputError, match=r"surface reflectance, but .* top-of-atmosphere"):
        model.apply(read_image(top))


def with_heat(folder, gap):
    kelvin = np.array([288, 295, 310])[COVER] + np.random.default_rng(9).normal(0, 0.5, COVER.shape)
    save(folder / f"{EIGHT}_ST_B10.TIF", np.where(gap, 0, (kelvin - 149) / 0.00341802))
    return np.where(gap, np.nan, kelvin)


@pytest.mark.parametrize("channels", [["red", "nir", "thermal"], [*OLI, "ST_B10"]])
def test_a_thermal_gap_keeps_its_pixels_and_stays_out_of_the_means(tmp_path, channels):
    folder, gap, red = landsat(tmp_path), np.zeros(COVER.shape, bool), (reflectance("red") + 0.2) / 2.75e-5
    gap[10:35, 10:50], red[:3] = True, 0
    kelvin = with_heat(folder, gap)
    save(folder / f"{EIGHT}_SR_B4.TIF", red)
    result = flock.classify(read_image(folder, channels=channels))
    np.testing.assert_array_equal(result.labels, (COVER + 1) * (red > 0))
    expected = [np.nanmean(kelvin[result.labels == number]) for number in (1, 2, 3)]
    np.testing.assert_allclose(result.table["mean_B10"], expected, atol=1e-3)
    whole = read_image(folder)
    assert (whole.channel_names, "B10 (thermal)" in whole.notes[0]) == (tuple(OLI), True)
    applied = result.model.apply(whole)
    np.testing.assert_array_equal(applied.labels, result.labels)
    assert not any("B10" in note for note in notes_on(whole, applied.record))
    assert notes_on(whole, whole) == list(whole.notes)


def test_as_stored_has_every_band_on_the_finest_grid_with_the_mask(tmp_path):
    folder, gap = landsat(tmp_path), COVER == 0
    with_heat(folder, gap)
    save(folder / f"{EIGHT}_SR_B8.TIF", np.ones((96, 120)), size=15)
    record = read_image(folder).masked(COVER != 2)
    assert record.shape == COVER.shape
    stored = as_stored(as_stored(pickle.loads(pickle.dumps(record))))
    assert stored.channel_names == (*OLI, "B8", "B10")
    assert (set(stored.value_scale), set(stored.value_offset)) == ({1}, {0})
    np.testing.assert_array_equal(stored.read()[1], (COVER == 1).repeat(2, 0).repeat(2, 1))


def test_a_model_of_format_1_gives_the_labels_that_it_gave(tmp_path):
    folder, gap = landsat(tmp_path), np.zeros(COVER.shape, bool)
    gap[10:20] = True
    with_heat(folder, gap)
    model = flock.PixelModel.load(Path(__file__).parents[2] / "fixtures" / "landsat-model-v1.json")
    np.testing.assert_array_equal(model.apply(read_image(folder)).labels, (COVER + 1) * ~gap)
