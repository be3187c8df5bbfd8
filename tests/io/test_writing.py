import os
import signal
import sys
import tempfile
import threading
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

from napari_flock.errors import Cancelled, InputError, StorageError
from napari_flock.io.image.geometry import Geometry, MapGrid
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

LABELS = np.random.default_rng(0).integers(0, 4, (600, 700)).astype(np.uint8)
ON_A_MAP = Geometry(map=MapGrid(CRS.from_epsg(32632).to_wkt(), (10, 0, 5e5, 0, -10, 5e6), LABELS.shape))
LIKE = ImageRecord(LABELS, "YX", geometry=ON_A_MAP)
SUFFIXES = [".tif", ".ome.tif", ".nii.gz", ".ome.zarr", ".png"]


@settings(max_examples=40)
@given(
    st.data(),
    st.sampled_from(["YX", "XY", "ZYX", "YXZ", "TYX", "ZTYX"]),
    st.sampled_from([".ome.tif", ".zarr", ".nii"]),
)
def test_labels_come_back_whatever_their_axes_and_chunks(data, axes, suffix):
    sizes = {"T": 2, "Z": 3, "Y": data.draw(st.sampled_from([5, 530])), "X": 17}
    labels = np.random.default_rng(0).integers(0, 4, [sizes[axis] for axis in axes]).astype(np.uint8)
    chunks = [data.draw(st.integers(max(1, size // 3), size)) for size in labels.shape]
    spacing = {"Z": 2.0, "Y": 0.5, "X": 0.25}
    like = ImageRecord(labels, axes, geometry=Geometry(tuple(spacing[axis] for axis in axes if axis != "T"), "um"))
    with tempfile.TemporaryDirectory() as folder:
        write_labels(
            Path(folder, "out" + suffix), da.from_array(labels, chunks) if data.draw(st.booleans()) else labels, like
        )
        back = read_image(Path(folder, "out" + suffix))
    shown = [axis for axis in back.axes if axis in axes]
    np.testing.assert_array_equal(back.data.squeeze(), labels.transpose([axes.index(axis) for axis in shown]))
    assert (back.geometry.spacing[-2:], back.geometry.unit) == ((0.5, 0.25), "µm")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_chunk_of_lazy_labels_is_computed_once(tmp_path, suffix):
    calls = []
    lazy = da.from_array(LABELS, 256).map_blocks(lambda block: calls.append(1) or block, meta=LABELS[:0, :0])
    write_labels(tmp_path / f"out{suffix}", lazy, LIKE, names="abc", colors=["#ffffff"] * 3)
    assert len(calls) == 9


def test_an_ome_tiff_has_a_palette_and_keeps_names_as_text(tmp_path):
    write_labels(tmp_path / "out.ome.tif", LABELS, LIKE, names=["<b>é & 水\x00", "b"], colors=["#ff0000"])
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as tiff:
        assert tiff.pages.first.colormap[:, 1].tolist() == [65535, 0, 0]
        assert tiff.pages.first.colormap[:, 3].any()  # A painted label with no colour is not black.
        description = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Description"]
    assert description == "1: <b>é & 水 \n2: b\n3: Class 3"


def test_dates_become_the_bands_of_a_geotiff(tmp_path):
    dates = np.stack([LABELS, LABELS[::-1]])
    write_labels(tmp_path / "out.tif", dates, ImageRecord(dates, "TYX", geometry=ON_A_MAP))
    np.testing.assert_array_equal(read_image(tmp_path / "out.tif").data, dates)


def test_labels_above_255_are_kept_or_refused(tmp_path):
    labels = LABELS.astype(np.int64) * 100
    write_labels(tmp_path / "out.tif", labels, LIKE)
    np.testing.assert_array_equal(read_image(tmp_path / "out.tif").data, labels)
    with pytest.raises(InputError, match="up to 255"):
        write_labels(tmp_path / "out.png", labels, LIKE)
    with pytest.raises(InputError, match="from 0 to 65,535"):
        write_labels(tmp_path / "out.tif", -labels, LIKE)


def test_the_source_and_a_folder_of_other_things_are_never_replaced(tmp_path):
    write_labels(tmp_path / "a.tif", LABELS, LIKE)
    with pytest.raises(InputError, match="is an input"):
        write_labels(tmp_path / "a.tif", LABELS, read_image(tmp_path / "a.tif"))
    (tmp_path / "notes.zarr" / "thesis").mkdir(parents=True)
    with pytest.raises(InputError, match="is a folder"):
        write_labels(tmp_path / "notes.zarr", LABELS, LIKE)


def test_too_many_labels_for_a_format_are_refused_before_any_is_computed(tmp_path):
    labels = da.zeros((100_000, 100_000), dtype=np.uint8)
    with pytest.raises(InputError, match=r"too many for \.png"):
        write_labels(tmp_path / "out.png", labels, ImageRecord(labels, "YX"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cancelled_or_impossible_write_leaves_nothing(tmp_path, suffix):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        write_labels(tmp_path / f"out{suffix}", LABELS, LIKE, progress=lambda *_: cancel.set(), cancel=cancel)
    with pytest.raises(StorageError, match=r"Cannot write .*absent"):
        write_labels(tmp_path / "absent" / f"out{suffix}", LABELS, LIKE)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files, which Windows cannot")
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".nii"])
def test_a_full_disk_keeps_the_old_output(tmp_path, suffix):
    import resource

    target = tmp_path / f"out{suffix}"
    write_labels(target, LABELS * 0, LIKE)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(StorageError, match=f"Cannot write .*{os.sep}out"):
            write_labels(target, LABELS, LIKE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
