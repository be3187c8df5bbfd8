import numpy as np
import pytest
import zarr

from napari_flock.errors import InputError
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

PIXELS = np.random.default_rng(0).integers(0, 4000, (1, 2, 1, 40, 60)).astype(np.uint16)


def save(path, version):
    group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for level, step in enumerate((1, 2)):
        group.create_array(f"s{level}", data=PIXELS[..., ::step, ::step], chunks=(1, 1, 1, 16, 16))
        steps = [
            {"type": "scale", "scale": [1, 1, 5, step / 2, step / 2]},
            {"type": "translation", "translation": [0, 0, 0, 7, 8]},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": steps})
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    ome = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": "a"}, {"label": "b"}]},
    }
    group.attrs.update(ome if version == "0.4" else {"ome": {"version": version, **ome}})
    return path


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_image_with_its_pyramid(tmp_path, version):
    record = read_image(save(tmp_path / "a.ome.zarr", version), lazy=True)
    assert (record.axes, record.channel_names) == ("CYX", ("a", "b"))
    assert record.geometry == Geometry((0.5, 0.5), "µm", origin=(7, 8))
    np.testing.assert_array_equal(record.data[:, 3:30], PIXELS[0, :, 0, 3:30])
    np.testing.assert_array_equal(record.levels[0], PIXELS[0, :, 0, ::2, ::2])


def test_the_layout_of_bioformats2raw(tmp_path):
    zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    save(tmp_path / "a.zarr" / "0", "0.4")
    assert read_image(tmp_path / "a.zarr").shape == (40, 60)


def test_a_damaged_chunk_and_a_plain_group_are_refused(tmp_path):
    chunk = save(tmp_path / "a.zarr", "0.4") / "s0" / "0.0.0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a.zarr")
    zarr.create_group(tmp_path / "b.zarr")
    with pytest.raises(InputError, match="no multiscales"):
        read_image(tmp_path / "b.zarr")


def test_labels_have_a_pyramid_colours_and_names(tmp_path):
    labels = np.random.default_rng(0).integers(0, 3, (1500, 33)).astype(np.uint8)
    like = ImageRecord(labels, "YX", geometry=Geometry((0.5, 0.25), "µm", origin=(7, 8)))
    write_labels(tmp_path / "out.zarr", labels, like, names=["a", "b"], colors=["#010203", "#040506"])
    record = read_image(tmp_path / "out.zarr", lazy=True)
    assert record.geometry == like.geometry
    np.testing.assert_array_equal(record.levels[0], labels[::2, ::2])
    described = zarr.open(tmp_path / "out.zarr", mode="r").attrs["image-label"]
    assert described["colors"][1] == {"label-value": 2, "rgba": [4, 5, 6, 255]}
    assert described["properties"][1] == {"label-value": 2, "name": "b"}


def test_version_0_6_gives_the_scale_of_the_system_that_its_levels_map_to(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("s0", data=np.ones((8, 9), np.uint8))
    systems = [
        {"name": name, "axes": [{"name": axis, "type": "space", "unit": unit} for axis in "yx"]}
        for name, unit in (("stage", "millimeter"), ("own", "micrometer"))
    ]
    steps = [{"type": "scale", "scale": [0.5, 0.25]}, {"type": "translation", "translation": [3, 4]}]
    step = {"type": "sequence", "output": {"name": "own"}, "transformations": steps}
    pyramid = {"coordinateSystems": systems, "datasets": [{"path": "s0", "coordinateTransformations": [step]}]}
    group.attrs["ome"] = {"version": "0.6", "multiscales": [pyramid]}
    geometry = read_image(tmp_path / "a.zarr").geometry
    assert (geometry.spacing, geometry.unit, geometry.origin) == ((0.5, 0.25), "µm", (3, 4))
