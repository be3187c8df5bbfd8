import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_flock.errors import InputError
from napari_flock.io.filenames import folded
from napari_flock.io.reading import read_image
from napari_flock.workflows.inputs.finding import find_inputs
from tests.benchmarks.generated import write_scene


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


def test_a_wide_pattern_does_not_take_contrasts_and_masks_for_images(tmp_path):
    touch(
        tmp_path,
        *(f"sub-{n}_{kind}" for n in (1, 2) for kind in ("T1w.nii.gz", "T1w.json", "FLAIR.nii.gz", "mask.nii")),
    )
    touch(tmp_path, "sub-3_T1w.nii.gz", "sub-3_mask.nii")
    for images in (tmp_path, tmp_path / "*", sorted(tmp_path.iterdir())):
        inputs = find_inputs(images, contrasts=[tmp_path / "*_FLAIR.nii.gz"], mask=tmp_path / "*_mask.nii")
        assert [each.name for each in inputs] == ["sub-1", "sub-2", "sub-3"]
        assert [path.name for path in inputs[1].paths] == ["sub-2_T1w.nii.gz", "sub-2_FLAIR.nii.gz", "sub-2_mask.nii"]
        with pytest.raises(InputError, match=r"No file of .*FLAIR"):
            inputs[2].open()


def test_what_cannot_be_paired_is_refused(tmp_path):
    images = touch(tmp_path, "a.nii", "b.nii")
    (other,) = touch(tmp_path, "masks/c.nii")
    assert [each.masks[0].source for each in find_inputs(images, mask=other)] == [other, other]
    for options, message in (
        ({"mask": tmp_path / "masks/*.nii"}, "quoted pattern"),
        ({"mask": tmp_path / "none/*.nii"}, "No image matches"),
        ({"mask": tmp_path / "none.nii"}, "No such file"),
        ({"contrasts": [other]}, "is one file"),
        ({"exclude_values": [3]}, "not the mask"),
    ):
        with pytest.raises(InputError, match=message):
            find_inputs(images, **options)


def test_band_files_are_one_scene_however_they_are_named(tmp_path):
    for date in ("june", "july"):
        write_scene(tmp_path / date, 64, bands=("B02", "B04", "B08", "B11"))
    for images in (tmp_path, tmp_path / "*", tmp_path / "*/*.tif", sorted(tmp_path.glob("*/*"))):
        inputs = find_inputs(images, exclude=tmp_path / "*/*_cloud.tif")
        assert sorted(each.name for each in inputs) == ["T32UMV_july", "T32UMV_june"]
        assert all(len(each.files) == 4 and each.masks[0].source.parent == each.files[0].parent for each in inputs)
    assert len(find_inputs(tmp_path / "june")) == len(find_inputs(list((tmp_path / "june").iterdir()))) == 1


def test_sentinel_products_are_one_scene_each(tmp_path):
    for date in ("20240601T103021", "20240711T103021"):
        write_scene(tmp_path / date, 64, bands=("B02", "B04", "B11"))
        for path in (tmp_path / date).iterdir():
            metres = 10 if "B0" in path.name else 20
            folder = tmp_path / f"S2A_MSIL2A_{date}_N0510.SAFE/GRANULE/L2A_T32UMV/IMG_DATA/R{metres}m"
            folder.mkdir(parents=True, exist_ok=True)
            path.rename(folder / f"{path.stem.replace('cloud', 'SCL')}_{metres}m.tif")
    for images in (tmp_path, tmp_path / "*.SAFE"):
        for masks in ("**/*_SCL_20m.tif", "*.SAFE/**/*_SCL_20m.tif", "*/GRANULE/*/IMG_DATA/R20m/*SCL*"):
            inputs = find_inputs(images, exclude=tmp_path / masks)
            assert [each.masks[0].source.name for each in inputs] == [f"{each.name}_SCL_20m.tif" for each in inputs]
    assert (
        inputs[1].open().channel_names
        == read_image(inputs[1].files[0].parents[4]).channel_names
        == ("B02", "B04", "B11")
    )


def test_an_envi_pair_counts_once_by_either_name(tmp_path):
    touch(tmp_path, "a.hdr", "a.img", "b.hdr", "b")
    for images in (tmp_path, tmp_path / "*", tmp_path / "*.hdr"):
        assert [each.name for each in find_inputs(images)] == ["a", "b"]


def test_a_plates_wells_are_not_bands(tmp_path):
    for well in ("B02", "B03"):
        tifffile.imwrite(tmp_path / f"plate_{well}.tif", np.zeros((4, 4), np.uint8))
    assert [each.name for each in find_inputs(tmp_path)] == ["plate_B02", "plate_B03"]
    assert find_inputs(tmp_path, stack=True)[0].open().n_channels == 2


def test_inputs_of_one_name_are_told_apart_by_their_folders(tmp_path):
    files = touch(tmp_path, "study/ann/t1.nii", "study/bob/T1.nii", "x.tif", "x.png")
    assert [each.name for each in find_inputs([*files, files[0]])] == ["ann_t1", "bob_T1", "x_tif", "x_png"]


@settings(max_examples=60)
@given(
    st.sets(
        st.tuples(
            st.sampled_from(["a", "b", "a_b", "a/b"]),
            st.sampled_from(["a", "A", "a_a", "b_a", "a_tif", "a_tif_1", "sub-1_T1w", "sub-1_T2w", "sub-1"]),
            st.sampled_from([".tif", ".TIF", ".png"]),
        ),
        min_size=1,
    )
)
def test_no_two_inputs_share_a_name(parts):
    with tempfile.TemporaryDirectory() as folder:
        touch(Path(folder), *(f"{parent}/{stem}{suffix}" for parent, stem, suffix in parts))
        names = [folded(each.name) for each in find_inputs(folder)]
        assert len(set(names)) == len(names) == len(list(Path(folder).rglob("*.*")))
