import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_flock.errors import InputError
from napari_flock.io.bands.band_names import channel_names, scenes_among
from napari_flock.io.reading import read_image


@pytest.mark.parametrize("name", ["a.tif", "a.nii.gz", "a.nii", "a.png", "a.jp2", "a.img", "a.dcm", "a.zarr", "a.txt"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>" * 40])
def test_what_is_no_image_gets_one_message_that_names_it(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name) as raised:
        read_image(tmp_path / name)
    assert "\n" not in str(raised.value)


def test_an_empty_folder_or_list_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no image files"):
        read_image(tmp_path)
    with pytest.raises(InputError, match="No image file"):
        read_image([])


def test_a_picture_loads_no_other_formats_library(tmp_path):
    Image.fromarray(np.zeros((4, 4), np.uint8)).save(tmp_path / "a.jpg")
    code = "import sys, napari_flock; napari_flock.read_image(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.jpg"], text=True).split()
    assert not {"rasterio", "nibabel", "tifffile", "zarr", "dask", "SimpleITK", "pandas"} & set(loaded)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("LC08_T1_SR_B1.TIF LC08_T1_ST_B10.TIF", "B1 B10"),
        ("T32_b02_10m.jp2 T32_B8A_20m.jp2", "B02 B8A"),
        ("band1.tif Band_2.tif", "B1 B2"),
        ("plate_B02_dapi.tif plate_B02_gfp.tif", "dapi gfp"),
        ("s1_T1w_brain.nii s1_FLAIR_brain.nii.gz", "T1w FLAIR"),
        ("t1/01.nii flair/01.nii", "t1 flair"),
    ],
)
def test_channels_are_named_by_what_differs(files, names):
    assert channel_names(list(map(Path, files.split()))) == names.split()


def test_bands_are_grouped_by_product_and_put_in_order():
    files = [Path(f"{date}_{band}.tif") for date in ("june", "july") for band in ("B11", "B09", "B8A", "B08", "BQA")]
    scenes = scenes_among(files)
    assert list(scenes) == ["june", "july"]
    assert channel_names(scenes["july"]) == ["B08", "B8A", "B09", "B11"]


def test_ranges_of_channels(tmp_path):
    for number in range(1, 18):
        tifffile.imwrite(tmp_path / f"scene_B{number}.tif", np.arange(20, dtype=np.uint8).reshape(4, 5) + number)
    for wanted, numbers in [(["1-6"], range(1, 7)), (["b2 - B4", 9], [2, 3, 4, 9]), (["3–1"], [3, 2, 1])]:
        assert read_image(tmp_path, channels=wanted).data[:, 0, 0].tolist() == list(numbers)
    with pytest.raises(InputError, match="no channel 1-18"):
        read_image(tmp_path, channels=["1-18"])
