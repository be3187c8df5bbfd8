import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from napari_flock import find_inputs, run_batch
from napari_flock.errors import InputError
from tests.io.test_sources import raster
from tests.workflows.conftest import stripes


def test_images_that_are_passed_over_are_named(save, stripe_model):
    Path("in").mkdir()
    for name in ("red", "nir", "ndvi_2020", "ndvi_2021"):
        raster(Path(f"in/{name}.tif"))
    Path("in/scan.nrrd").touch()
    inputs = find_inputs("in")
    assert {path.name for path in inputs.passed_over} == {"ndvi_2020.tif", "ndvi_2021.tif", "scan.nrrd"}
    assert "ndvi_2020.tif, ndvi_2021.tif" in run_batch(inputs, "out", model=stripe_model).summary()


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".png", ".nii", ".nii.gz", ".ome.zarr"])
def test_our_outputs_are_no_inputs_wherever_they_are_moved(save, stripe_model, suffix):
    save("in/a.tif")
    (labels,) = run_batch(find_inputs("in"), "out", model=stripe_model, suffix=suffix).written
    moved = shutil.move(labels, f"in/renamed{suffix}")
    shutil.move("out/overlays.png", "in/check.png")
    for images in ("in", "in/*", sorted(Path("in").iterdir())):
        inputs = find_inputs(images)
        assert ([each.name for each in inputs], len(inputs.passed_over)) == (["a"], 2)
    with pytest.raises(InputError, match="labels or overlays"):
        find_inputs(moved)
    assert find_inputs("in/a.tif", mask=moved)[0].masks


def test_each_series_of_a_file_is_an_image(save, stripe_model):
    with tifffile.TiffWriter("well.ome.tif") as writer:
        for cuts in ((8, 16), (2, 4)):
            writer.write(stripes(cuts))
    table = run_batch(find_inputs("well.ome.tif"), "out", model=stripe_model).table.query("`class` == 1")
    assert dict(zip(table["image"], table["pixels"], strict=True)) == {"well_series1": 160, "well_series2": 40}
    assert [each.name for each in find_inputs("well.ome.tif", series=2)] == ["well"]


def test_the_files_of_one_ome_tiff_are_one_image(save):
    planes = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1"><UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    for c in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image ID="Image:0"><Pixels DimensionOrder="XYCZT" '
            f'Type="uint8" SizeX="24" SizeY="20" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"c{c}.ome.tif", stripes(), description=xml, metadata=None, ome=False)
    assert [each.open().n_channels for each in find_inputs(".")] == [2]


@pytest.mark.parametrize(
    "masks",
    [
        {"exclude": ["rows.tif=1", "columns.tif"], "mask": "rows.tif=0-1"},
        {"exclude": ["rows.tif", Path("columns.tif")], "exclude_values": [[1, 2], None]},
        {"mask": ["rows.tif=0", "columns.tif=0"]},
    ],
)
def test_masks_combine_each_with_its_own_values(save, masks):
    rows, columns = np.zeros((2, 20, 24), np.uint8)
    rows[:2], rows[2:5], columns[:, :4] = 1, 2, 9
    for name, content in (("a", (8, 16)), ("rows", rows), ("columns", columns)):
        save(f"{name}.tif", content)
    (image,) = find_inputs(".", **masks)
    np.testing.assert_array_equal(image.open().read()[1], (rows == 0) & (columns == 0))


def test_values_that_could_be_any_masks_are_refused(save):
    for name in "amn":
        save(f"{name}.tif")
    with pytest.raises(InputError, match="not clear for which"):
        find_inputs("a.tif", exclude=["m.tif", "n.tif"], exclude_values=[3, 8])
    with pytest.raises(InputError, match="values twice"):
        find_inputs("a.tif", exclude="m.tif=1", exclude_values=[3])


def test_what_a_mask_reports_reaches_the_report_also_on_resuming(save, stripe_model):
    save("a.tif")
    save("m.tif", np.ones((20, 24), np.uint8))
    for _ in range(2):
        report = run_batch(find_inputs("a.tif", mask="m.tif=1,77"), "out", model=stripe_model)
        assert "77" in report.summary().split("Note on a: ")[1]
