import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from napari_flock.errors import InputError
from napari_flock.io.formats.opening import companion_files, series_of
from napari_flock.io.formats.tiff.colours import turned_back
from napari_flock.io.masks.mask_reading import read_mask
from napari_flock.io.pictures import load_picture
from napari_flock.io.reading import read_image

STACK = np.random.default_rng(0).integers(0, 4000, (2, 3, 2, 40, 50)).astype(np.uint16)
OME = {
    "axes": "TZCYX",
    "Channel": {"Name": ["DAPI", "β-tubulin"]},
    **{"PhysicalSizeZ": 2, "PhysicalSizeY": 250, "PhysicalSizeX": 0.25, "PhysicalSizeYUnit": "nm"},
}
LAYOUTS = {
    "ome": {"ome": True, "metadata": OME},
    "ome-tiled": {"ome": True, "metadata": OME, "compression": "zstd", "tile": (16, 16)},
    "imagej": {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "TZCYX", "unit": "micron", "spacing": 2}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes_and_calibration_come_from_the_file(tmp_path, layout):
    tifffile.imwrite(tmp_path / "a.tif", STACK, photometric="minisblack", **LAYOUTS[layout])
    record = read_image(tmp_path / "a.tif")
    assert (record.axes, record.geometry.unit) == ("TZCYX", "µm")
    assert record.geometry.spacing == pytest.approx((2, 0.25, 0.25))
    assert record.channel_names == (None if layout == "imagej" else ("DAPI", "β-tubulin"))
    np.testing.assert_array_equal(record.data, STACK)
    lazy = pickle.loads(pickle.dumps(read_image(tmp_path / "a.tif", lazy=True).data))
    with ThreadPoolExecutor(4) as pool:
        planes = list(pool.map(lazy.__getitem__, np.ndindex(2, 3, 2)))
    np.testing.assert_array_equal(planes, STACK.reshape(-1, 40, 50))


@pytest.mark.parametrize("share", [0.001, 0.3, 0.7, 0.9])
@pytest.mark.parametrize("layout", [*LAYOUTS, "plain", "pages"])
def test_a_truncated_stack_is_never_read_as_a_shorter_one(tmp_path, layout, share):
    path, options = tmp_path / "a.tif", {"plain": {}, "pages": {"metadata": None, "compression": "zlib"}} | LAYOUTS
    tifffile.imwrite(path, STACK, photometric="minisblack", **options[layout])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match="truncated"):
        read_image(path, lazy=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((40, 50), "YX"),
        ((6, 40, 50), "CYX"),
        ((40, 50, 6), "YXC"),
        ((40, 50, 3), "YXC"),
        ((20, 40, 50), "ZYX"),
        ((40, 40, 50), "ZYX"),
        ((64, 64, 31), "YXC"),
        ((2, 20, 30, 40), "CZYX"),
        ((20, 30, 40, 2), "ZYXC"),
    ],
)
def test_axes_that_the_file_does_not_name(tmp_path, shape, axes):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8))
    record = read_image(tmp_path / "a.tif")
    assert (record.axes, record.data.shape) == (axes, shape)


def test_axes_can_be_corrected_and_a_mask_follows(tmp_path):
    volume = STACK[0, :, 0]
    tifffile.imwrite(tmp_path / "a.tif", volume, photometric="minisblack")
    tifffile.imwrite(tmp_path / "mask.tif", volume > 2000, photometric="minisblack")
    record = read_image(tmp_path / "a.tif", axes="zyx")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.tif", record), volume > 2000)
    with pytest.raises(InputError, match=r"read as CYX of shape \(3, 40, 50\)"):
        read_image(tmp_path / "a.tif", axes="TZYX")


def test_slices_that_were_frames_lose_their_depth(tmp_path):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 3}
    tifffile.imwrite(tmp_path / "a.tif", STACK[0, :, 0], imagej=True, resolution=(2, 2), metadata=metadata)
    assert read_image(tmp_path / "a.tif", axes="TYX").geometry.pixel_measure() == (0.25, "µm2")


def test_print_resolution_is_not_a_pixel_size(tmp_path):
    for per_inch, spacing in ((300, None), (50_800, (0.5, 0.5))):
        tifffile.imwrite(tmp_path / "a.tif", STACK[0, 0, 0], resolution=(per_inch, per_inch), resolutionunit="inch")
        assert read_image(tmp_path / "a.tif").geometry.spacing == spacing


def test_a_stack_saved_page_by_page_is_one_volume(tmp_path):
    for plane in np.arange(20):
        tifffile.imwrite(tmp_path / "a.tif", np.full((30, 40), plane, np.uint8), append=True)
    assert read_image(tmp_path / "a.tif").data[:, 0, 0].tolist() == list(range(20))


def test_a_pyramid_gives_its_finest_level_and_lists_the_others(tmp_path):
    image = np.arange(64 * 64, dtype=np.uint16).reshape(64, 64)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(image, subifds=1, tile=(16, 16), compression="zlib")
        writer.write(image[::2, ::2], subfiletype=1, tile=(16, 16), compression="zlib")
    record = read_image(tmp_path / "a.ome.tif", lazy=True)
    np.testing.assert_array_equal(record.data[3:, 5], image[3:, 5])
    np.testing.assert_array_equal(record.levels[0][1:], image[2::2, ::2])


def test_of_several_images_one_must_be_chosen(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(STACK[0, 0, 0])
        writer.write(STACK[1, 0, 0])
    with pytest.raises(InputError, match="holds 2 images"):
        read_image(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "a.ome.tif", series=2).data, STACK[1, 0, 0])


def test_a_slide_has_its_pixel_size_and_its_label_is_no_image(tmp_path):
    slide = np.random.default_rng(0).integers(0, 255, (512, 768, 3), dtype=np.uint8)
    options = {"metadata": None, "description": "Aperio Image Library v12\r\n768x512|AppMag = 20|MPP = 0.4990"}
    with tifffile.TiffWriter(path := tmp_path / "a.svs") as writer:
        writer.write(slide, tile=(128, 128), compression="zlib", **options)
        writer.write(slide[::8, ::8], **options)
        writer.write(slide[::4, ::4], tile=(128, 128), compression="zlib", **options)
        writer.write(slide[:300, :300], subfiletype=1, metadata=None, description="Aperio Image Library\r\nlabel")
    record = read_image(path)
    assert (len(series_of(path)), record.geometry.spacing, record.geometry.unit) == (1, (0.499, 0.499), "µm")
    np.testing.assert_array_equal(record.data, slide)
    np.testing.assert_array_equal(load_picture(path, at_least=100), np.moveaxis(slide[::4, ::4], -1, 0))


def test_a_cameras_preview_is_no_second_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(STACK[0, 0, 0], metadata=None)
        writer.write(np.zeros((8, 10, 3), np.uint8), metadata=None)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").data, STACK[0, 0, 0])


@pytest.mark.parametrize(
    ("unit", "per_unit", "measure"),
    [
        ("\\u00B5m", 2, (0.25, "µm2")),
        ("nm", 0.1, (100, "nm2")),
        ("cm", 50, (4e-4, "cm2")),
        ("inch", 50_800, (0.25, "µm2")),
        ("inch", 300, (1, "pixels")),
        ("cm", 72 / 2.54, (1, "pixels")),
        ("pixel", 1, (1, "pixels")),
    ],
)
def test_imagej_units(tmp_path, unit, per_unit, measure):
    options = {"imagej": True, "resolution": (per_unit, per_unit), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", STACK[0, 0, 0], **options)
    assert read_image(tmp_path / "a.tif").geometry.pixel_measure() == pytest.approx(measure)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_set_of_ome_files_with_a_companion(tmp_path, compression):
    head = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    files, channels = [tmp_path / f"a_c{index}.ome.tif" for index in range(2)], STACK[0].swapaxes(0, 1)
    for index, file in enumerate(files):
        pointer = head.format(index) + '<BinaryOnly MetadataFile="a.companion.ome" UUID="urn:uuid:9"/></OME>'
        options = {"metadata": None, "photometric": "minisblack", "compression": compression}
        tifffile.imwrite(file, channels[index], description=pointer, **options)
    assert "is not beside it" in read_image(files[0]).notes[0]
    (tmp_path / "a.companion.ome").write_text(
        head.format(9) + '<Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="40" SizeZ="3" '
        'SizeC="2" SizeT="1" PhysicalSizeX="0.25" PhysicalSizeY="0.5" PhysicalSizeZ="2">'
        '<Channel Name="DAPI"/><Channel Name="GFP"/>'
        + "".join(
            f'<TiffData FirstC="{n}" PlaneCount="3" IFD="0"><UUID FileName="{file.name}">urn:uuid:{n}</UUID></TiffData>'
            for n, file in enumerate(files)
        )
        + "</Pixels></Image></OME>"
    )
    record = read_image(files[1])
    assert (record.channel_names, record.geometry.spacing, record.notes) == (("DAPI", "GFP"), (2, 0.5, 0.25), ())
    np.testing.assert_array_equal(record.data, channels)
    np.testing.assert_array_equal(read_image(files[1], lazy=True).data[0, 2], channels[0, 2])
    assert companion_files(files[1]) == [tmp_path / "a.companion.ome", files[0]]
    for source in (files[0], files):
        np.testing.assert_array_equal(load_picture(source), channels.max(axis=1))
    files[0].unlink()
    with pytest.raises(InputError, match="files that are not here"):
        read_image(files[1])


def test_white_as_zero_is_turned_over_but_not_in_a_mask_or_for_an_old_model(tmp_path):
    stored = STACK[0, 0, 0] % 2
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
    record = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(record.data, 65535 - stored)
    np.testing.assert_array_equal(turned_back(record).data, stored)
    np.testing.assert_array_equal(read_mask(tmp_path / "a.tif", record), stored == 1)
