import itertools

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile

from napari_flock import read_image, read_mask, write_labels
from napari_flock.errors import InputError
from napari_flock.io.sources import refuse_replacing, source_files

PLANE = np.arange(48, dtype=np.uint8).reshape(6, 8)


def raster(path, driver="GTiff"):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 5000000)}
    with rasterio.open(path, "w", driver, 8, 6, 1, dtype="uint8", **place) as file:
        file.write(PLANE, 1)
    return path


def vrt(path, source):
    path.write_text(
        '<VRTDataset rasterXSize="8" rasterYSize="6"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>'
    )
    return path


def names(path):
    return {file.name for file in source_files(path)}


def test_a_vrt_is_made_of_its_sources_at_any_depth_and_of_their_headers(tmp_path):
    raster(tmp_path / "a.img", "ENVI")
    vrt(tmp_path / "inner.vrt", "a.img")
    assert names(vrt(tmp_path / "outer.vrt", "inner.vrt")) >= {"outer.vrt", "inner.vrt", "a.img", "a.hdr"}
    assert names(tmp_path / "a.hdr") == names(tmp_path / "a.img")
    assert names(vrt(tmp_path / "loop.vrt", "loop.vrt")) == {"loop.vrt"}


def test_side_files_count_and_neighbours_do_not(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PLANE)
    beside = {"a.TFW", "a.tif.aux.xml", "a.tif.ovr", "a.tif.msk", "a.prj"}
    for name in (*beside, "a.csv", "b.tfw", "a_classes.tif"):
        (tmp_path / name).touch()
    assert names(tmp_path / "a.tif") == {"a.tif", *beside}


def test_a_nifti_pair_is_both_files(tmp_path):
    nibabel.Nifti1Pair(PLANE[..., None], np.eye(4)).to_filename(tmp_path / "a.img")
    assert names(tmp_path / "a.img") == names(tmp_path / "a.hdr") == {"a.img", "a.hdr"}


def test_a_zarr_is_its_chunks_but_not_its_labels(tmp_path):
    store = tmp_path / "a.zarr"
    write_labels(store, PLANE, read_image(raster(tmp_path / "a.tif")))
    before = source_files(store)
    assert {store / ".zattrs", store / "0/0/0"} <= set(before)
    (store / "labels").mkdir()
    for _ in range(2):
        write_labels(store / "labels/mine.zarr", PLANE, read_image(store))
    assert source_files(store) == before
    for target in (store, store / ".zattrs"):
        with pytest.raises(InputError, match="is an input"):
            refuse_replacing([target], [store])


def test_labels_never_replace_a_file_that_was_read_under_any_of_its_names(tmp_path):
    (tmp_path / "b").mkdir()
    bands = [raster(tmp_path / f"b/band{number}.tif") for number in (1, 2)]
    (tmp_path / "link.tif").symlink_to(bands[1])
    before = bands[1].read_bytes()
    for source in (tmp_path / "b", vrt(tmp_path / "v.vrt", "b/band2.tif"), tmp_path / "link.tif"):
        for target in (bands[1], tmp_path / "b/../link.tif"):
            with pytest.raises(InputError, match="is an input"):
                write_labels(target, PLANE, read_image(source))
    assert bands[1].read_bytes() == before


@pytest.mark.parametrize("pair", [("a.tif", "A.TIF"), ("a.tif", "a.tif.aux.xml"), ("a.zarr", "a.zarr/.zattrs")])
def test_one_output_never_replaces_another(tmp_path, pair):
    with pytest.raises(InputError, match="output"):
        refuse_replacing([tmp_path / name for name in pair], [])


def test_labels_replace_neither_a_listed_file_nor_a_mask(tmp_path):
    first, second, mask = (raster(tmp_path / f"{name}.tif") for name in ("t1", "t2", "mask"))
    image = read_image([first, second])
    masked = image.masked(read_mask(mask, image))
    for target, like in itertools.product((second, mask), (image, masked)):
        with pytest.raises(InputError, match="is an input"):
            write_labels(target, PLANE, like)
