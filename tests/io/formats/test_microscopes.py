import pickle
import struct
import sys
from types import SimpleNamespace

import nd2
import numpy as np
import pytest
from pylibCZIrw import czi

from napari_flock.errors import InputError
from napari_flock.io.formats.microscopes import nikon
from napari_flock.io.formats.opening import series_of
from napari_flock.io.pictures import load_picture, load_stack
from napari_flock.io.reading import read_image

TCZYX = np.random.default_rng(0).integers(1, 4000, (2, 2, 3, 20, 30)).astype(np.uint16)
RGB = np.random.default_rng(1).integers(1, 255, (20, 30, 3)).astype(np.uint8)
NAMES = ("DAPI", "Alexa 488")


def save_czi(path, images, **options):
    """A scene for each image, in two tiles, away from the stage's origin."""
    with czi.create_czi(str(path), **options) as file:
        for scene, image in enumerate(images):
            for at in np.ndindex(image.shape[:3]):
                for left in (0, 15):
                    tile, plane = image[at][:, left : left + 15].copy(), dict(zip("TCZ", at, strict=True))
                    file.write(tile, location=(100 * scene + left - 40, 7), plane=plane, scene=scene)
        file.write_metadata(channel_names=dict(enumerate(NAMES)), scale_x=0.25e-6, scale_y=0.5e-6, scale_z=2e-6)
    return path


def lif_element(number, nbytes, channels, dimensions):
    described = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{bits}" NameOfMeasuredQuantity="" Min="0" '
        f'Max="255" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{offset}" BitInc="0"><ChannelProperty>'
        f"<Key>DyeName</Key><Value>Leica/{dye}</Value></ChannelProperty></ChannelDescription>"
        for dye, tag, bits, offset in channels
    )
    axes = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{count}" Origin="0" Length="{step * (count - 1)}" '
        f'Unit="{unit}" BitInc="0" BytesInc="{stride}"/>'
        for axis, count, step, unit, stride in dimensions
    )
    return (
        f'<Element Name="Series{number}"><Data><Image><ImageDescription><Channels>{described}</Channels>'
        f"<Dimensions>{axes}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{nbytes}" MemoryBlockID="MemBlock_{number}"/><Children/></Element>'
    )


def write_lif(path, elements, blocks):
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="a"><Children>{"".join(elements)}</Children></Element>'
    xml += "</LMSDataContainerHeader>"
    parts = [struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)), xml.encode("utf-16-le")]
    for number, block in enumerate(blocks):
        name = f"MemBlock_{number}"
        parts += [struct.pack("<IIBQBI", 0x70, 14 + 2 * len(name), 0x2A, block.nbytes, 0x2A, len(name))]
        parts += [name.encode("utf-16-le"), block.tobytes()]
    path.write_bytes(b"".join(parts))
    return path


def save_lif(path, images, first_axis=4):
    blocks = [np.ascontiguousarray(image.swapaxes(1, 2)) for image in images]
    t, z, c, y, x = blocks[0].strides
    channels = [(name, 0, 12, index * c) for index, name in enumerate(NAMES)]
    axes = [(1, 30, 0.25e-6, "m", x), (2, 20, 0.5e-6, "m", y), (3, 3, -2e-6, "m", z), (first_axis, 2, 5, "s", t)]
    return write_lif(path, [lif_element(n, block.nbytes, channels, axes) for n, block in enumerate(blocks)], blocks)


SAVERS = pytest.mark.parametrize(("name", "save"), [("a.czi", save_czi), ("a.lif", save_lif)])


@SAVERS
def test_pixels_names_and_sizes_in_both_halves(tmp_path, name, save):
    path = save(tmp_path / name, [TCZYX])
    record = read_image(path)
    assert (record.axes, record.channel_names, record.geometry.unit) == ("TCZYX", NAMES, "µm")
    assert record.geometry.spacing == pytest.approx((2, 0.5, 0.25))
    np.testing.assert_array_equal(record.data, TCZYX, strict=True)
    lazy = pickle.loads(pickle.dumps(read_image(path, lazy=True).data))
    np.testing.assert_array_equal(lazy[1, 1, 1:, 3:9, 10:25], TCZYX[1, 1, 1:, 3:9, 10:25])
    np.testing.assert_array_equal(load_picture(path), TCZYX.max(axis=(0, 2)))
    assert load_stack(path).shape == (6, 2, 20, 30)


@SAVERS
def test_no_image_of_several_is_passed_over(tmp_path, name, save):
    path = save(tmp_path / name, [TCZYX, TCZYX + 1])
    assert len(series_of(path)) == 2
    with pytest.raises(InputError, match=r"holds 2 images .*2 × 2 × 3 × 20 × 30"):
        read_image(path)
    np.testing.assert_array_equal(read_image(path, series=2).data, TCZYX + 1)
    projected = TCZYX.max(axis=(0, 2))
    np.testing.assert_array_equal(load_picture(path), np.dstack([projected, projected + 1]))


@SAVERS
@pytest.mark.parametrize("share", [0.01, 0.5, 0.8])
def test_a_truncated_file_is_refused(tmp_path, name, save, share):
    path = save(tmp_path / name, [TCZYX])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    for read in (read_image, load_picture):
        with pytest.raises(InputError, match="truncated"):
            read(path)


def test_the_tiles_of_a_lif_are_images_and_not_slices(tmp_path):
    path = save_lif(tmp_path / "a.lif", [TCZYX], first_axis=10)
    assert series_of(path) == [f"Series0, tile {number}, 2 × 3 × 20 × 30" for number in (1, 2)]
    np.testing.assert_array_equal(read_image(path, series=2).data, TCZYX[1])


def test_colour_comes_as_red_green_blue(tmp_path):
    with czi.create_czi(str(tmp_path / "a.czi"), compression_options="zstd1:") as file:
        file.write(RGB[..., ::-1].copy())
    padded = np.pad(RGB[..., ::-1], ((0, 0), (0, 2), (0, 0)))
    channels = [("", 3 - offset, 8, offset) for offset in range(3)]
    element = lif_element(0, padded.nbytes, channels, [(1, 30, 1, "", 3), (2, 20, 1, "", 96)])
    for path in (tmp_path / "a.czi", write_lif(tmp_path / "a.lif", [element], [padded])):
        record = read_image(path)
        np.testing.assert_array_equal(record.data, np.moveaxis(RGB, -1, 0))
        assert (record.channel_names, record.geometry.pixel_measure()) == (None, (1, "pixels"))


class TimesAndPositions:
    """Stands in for nd2's reader, since no library writes the format."""

    path, dtype, is_legacy, experiment = "a.nd2", TCZYX.dtype, False, ()

    def __init__(self, written=12):
        self.sizes = {"T": 2, "P": 2, "Z": 3, "C": 2, "Y": 20, "X": 30}
        self.frames = np.stack([TCZYX, TCZYX + 1], 1).swapaxes(2, 3).reshape(12, 2, 20, 30)
        self.read_frame, self.loop_indices = self.frames.__getitem__, range(12)
        self.attributes = SimpleNamespace(sequenceCount=written)
        volume = SimpleNamespace(axesCalibration=(0.3, 0.3, 1.0), axesCalibrated=(True, True, False))
        channel = SimpleNamespace(channel=SimpleNamespace(name="Mono"), volume=volume)
        self.metadata = SimpleNamespace(channels=[channel, channel])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def test_the_positions_of_an_nd2_are_its_images(tmp_path, monkeypatch):
    (path := tmp_path / "a.nd2").write_bytes(b"not an image")
    with pytest.raises(InputError, match="damaged"):
        read_image(path)
    monkeypatch.setattr(nikon, "opened", lambda _: TimesAndPositions())
    record = read_image(path, series=2)
    np.testing.assert_array_equal(record.data, TCZYX + 1)
    assert (record.channel_names, record.geometry.unit) == (("Mono 1", "Mono 2"), None)
    monkeypatch.setattr(nikon, "opened", lambda _: TimesAndPositions(written=7))
    with pytest.raises(InputError, match="7 of its 12 frames"):
        read_image(path, series=1)


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "a.nd2").write_bytes(b"any")
    monkeypatch.delitem(sys.modules, nikon.__name__)
    monkeypatch.setitem(sys.modules, nd2.__name__, None)
    for read in (read_image, load_picture):
        with pytest.raises(InputError, match=r"needs nd2: install napari-flock\[microscopy\]"):
            read(tmp_path / "a.nd2")
