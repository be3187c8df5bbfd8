import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from napari_flock.errors import InputError
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

VOXELS = np.random.default_rng(0).integers(0, 200, (5, 20, 30)).astype(np.int16)


def save_series(folder, uid="1.2.3", names="edcba", suffix=".dcm"):
    """Coronal slices, 3 mm apart, whose file names run against their positions."""
    for position, (name, plane) in enumerate(zip(names, VOXELS, strict=True)):
        image = sitk.GetImageFromArray(plane)
        image.SetSpacing((0.5, 2.0))
        tags = {
            "0008|0060": "MR",
            "0020|000e": uid,
            "0020|0037": "1\\0\\0\\0\\0\\-1",
            "0020|0032": f"4\\{3 * position}\\9",
        }
        for key, value in tags.items():
            image.SetMetaData(key, value)
        writer = sitk.ImageFileWriter()
        writer.KeepOriginalImageUIDOn()
        writer.SetImageIO("GDCMImageIO")
        writer.SetFileName(str(folder / f"{name}{suffix}"))
        writer.Execute(image)


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_labels_land_where_itk_puts_the_series(tmp_path, suffix):
    save_series(tmp_path, suffix=suffix)
    record = read_image(tmp_path)
    assert (record.kind, record.geometry.pixel_measure()) == ("mri", (pytest.approx(0.003), "mL"))
    series = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)), imageIO="GDCMImageIO")
    sitk.WriteImage(series, tmp_path / "itk.nii")
    write_labels(tmp_path / "out.nii", record.data, record)
    ours, theirs = nibabel.load(tmp_path / "out.nii"), nibabel.load(tmp_path / "itk.nii")
    np.testing.assert_array_equal(ours.dataobj, theirs.dataobj)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-5)


def test_one_file_picks_its_series_among_several(tmp_path):
    save_series(tmp_path)
    save_series(tmp_path, "1.2.4", "fghij")
    with pytest.raises(InputError, match="holds 2 images"):
        read_image(tmp_path)
    assert read_image(tmp_path / "g.dcm").data.size == read_image(tmp_path, series=2).data.size == VOXELS.size


def test_a_missing_slice_is_refused(tmp_path):
    save_series(tmp_path)
    (tmp_path / "c.dcm").unlink()
    with pytest.raises(InputError, match="a slice is missing"):
        read_image(tmp_path)


@pytest.mark.parametrize("keep", [-100, 400])
def test_a_truncated_slice_is_refused(tmp_path, keep):
    save_series(tmp_path)
    (tmp_path / "a.dcm").write_bytes((tmp_path / "a.dcm").read_bytes()[:keep])
    with pytest.raises(InputError, match=r"a\.dcm.*truncated"):
        read_image(tmp_path)
