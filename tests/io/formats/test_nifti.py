import gzip
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from napari_flock.errors import InputError
from napari_flock.io.formats.nifti import on_same_voxels
from napari_flock.io.formats.opening import companion_files
from napari_flock.io.masks.mask_reading import read_mask
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

VOXELS = np.random.default_rng(0).integers(0, 200, (7, 8, 9)).astype(np.int16)
OBLIQUE = nibabel.affines.from_matvec(
    Rotation.from_euler("xz", (20, 10), degrees=True).as_matrix() * (1, 2, 3), (-9, 4, 30)
)


def save(path, voxels=VOXELS, affine=OBLIQUE):
    nibabel.Nifti1Image(voxels, affine).to_filename(path)
    return path


@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from((1, -1))] * 3),
    st.sampled_from((".nii", ".nii.gz")),
    st.booleans(),
)
def test_any_stored_orientation_is_shown_alike_and_restored(order, signs, suffix, lazy):
    image = nibabel.Nifti1Image(VOXELS, OBLIQUE).as_reoriented(np.column_stack([order, signs]))
    image.set_qform(image.affine + np.eye(4, k=3), "scanner")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "a" + suffix), Path(folder, "out" + suffix)
        image.to_filename(source)
        record = read_image(source, lazy=lazy)
        np.testing.assert_array_equal(record.data[...], VOXELS.T[:, ::-1])
        assert record.geometry.spacing == pytest.approx((3, 2, 1))
        write_labels(target, record.data[...].astype(np.uint8), record)
        before, after = nibabel.load(source, mmap=False), nibabel.load(target, mmap=False)
        np.testing.assert_array_equal(after.dataobj, before.dataobj)
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(after, form)(coded=True), getattr(before, form)(coded=True))
    assert (after.get_data_dtype(), after.header.get_intent()[0]) == (np.uint8, "label")


def test_a_sheared_voxel_has_the_volume_of_its_determinant(tmp_path):
    affine = OBLIQUE @ (np.eye(4) + np.diag([0.7, 0, 0], 1))
    assert read_image(save(tmp_path / "a.nii", affine=affine)).geometry.pixel_measure() == (pytest.approx(0.006), "mL")


def test_units_come_from_the_header(tmp_path):
    assert read_image(save(tmp_path / "nowhere.nii", affine=None)).geometry.pixel_measure() == (1, "pixels")
    image = nibabel.Nifti1Image(VOXELS, OBLIQUE)
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "a.nii")
    assert read_image(tmp_path / "a.nii").geometry.pixel_measure() == (pytest.approx(6), "µm3")


def test_scaled_big_endian_voxels(tmp_path):
    image = nibabel.Nifti1Image(VOXELS / 7 - 3, OBLIQUE, nibabel.Nifti1Header(endianness=">"), dtype=np.int16)
    image.to_filename(tmp_path / "a.nii.gz")
    record = read_image(tmp_path / "a.nii.gz")
    real = record.data * record.value_scale[0] + record.value_offset[0]
    np.testing.assert_allclose(real, VOXELS.T[:, ::-1] / 7 - 3, atol=1e-3)


@pytest.mark.parametrize(("time_unit", "axes"), [("sec", "TZYX"), (None, "CZYX")])
def test_a_fourth_axis_is_time_if_it_has_a_unit_of_time(tmp_path, time_unit, axes):
    image = nibabel.Nifti2Image(np.stack([VOXELS, VOXELS + 1], -1), OBLIQUE)
    image.header.set_xyzt_units("mm", time_unit)
    image.to_filename(tmp_path / "a.nii")
    record = read_image(tmp_path / "a.nii")
    assert record.axes == axes
    assert read_image(tmp_path / "a.nii", axes="CZYX").n_channels == 2
    assert record.masked(read_mask(save(tmp_path / "mask.nii"), record)).read()[1].shape == record.shape
    write_labels(tmp_path / "out.nii", record.read()[0][0].astype(np.uint8), record)
    np.testing.assert_array_equal(nibabel.load(tmp_path / "out.nii").dataobj, image.dataobj if time_unit else VOXELS)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.AnalyzeImage])
def test_a_pair_of_header_and_image_is_not_taken_for_envi(tmp_path, kind):
    kind(VOXELS, OBLIQUE).to_filename(tmp_path / "a.img")
    assert companion_files(tmp_path / "a.img") == [tmp_path / "a.hdr"]
    assert read_image(tmp_path / "a.img").geometry.pixel_measure() == (pytest.approx(0.006), "mL")
    for name in ("a.img", "a.hdr"):
        write_labels(tmp_path / "out.nii", (record := read_image(tmp_path / name)).data, record)
        np.testing.assert_array_equal(nibabel.load(tmp_path / "out.nii", mmap=False).dataobj, VOXELS)
        np.testing.assert_allclose(*(nibabel.load(tmp_path / each).affine for each in (name, "out.nii")), atol=1e-5)
        if kind is not nibabel.Nifti2Pair:  # ITK reads no NIfTI-2.
            np.testing.assert_allclose(place_in_itk(tmp_path / name), place_in_itk(tmp_path / "out.nii"))


def test_a_single_slice_keeps_its_shape(tmp_path):
    for voxels in (VOXELS[..., 0], VOXELS[..., :1]):
        record = read_image(save(tmp_path / "a.nii.gz", voxels))
        write_labels(tmp_path / "out.nii.gz", record.data, record)
        out = nibabel.load(tmp_path / "out.nii.gz")
        np.testing.assert_array_equal(out.dataobj, voxels)
        np.testing.assert_allclose(out.affine, OBLIQUE, atol=1e-5)


def test_contrasts_and_masks_may_be_stored_in_another_orientation(tmp_path):
    turned = nibabel.Nifti1Image(VOXELS, OBLIQUE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    turned.to_filename(tmp_path / "sub-01_FLAIR.nii.gz")
    record = read_image([save(tmp_path / "sub-01_T1w.nii"), tmp_path / "sub-01_FLAIR.nii.gz"])
    assert (record.channel_names, record.kind) == (("T1w", "FLAIR"), "mri")
    np.testing.assert_array_equal(record.data[0], record.data[1])
    np.testing.assert_array_equal(read_mask(tmp_path / "sub-01_FLAIR.nii.gz", record), record.data[0] != 0)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("keep", [40, -200, -3])
def test_a_truncated_volume_is_refused(tmp_path, name, keep):
    path = save(tmp_path / name)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_gzip_in_several_members_is_read_and_a_flipped_bit_is_not(tmp_path):
    plain, path = save(tmp_path / "a.nii").read_bytes(), tmp_path / "a.nii.gz"
    path.write_bytes(gzip.compress(plain[:600]) + gzip.compress(plain[600:]))
    np.testing.assert_array_equal(read_image(path).data, VOXELS.T[:, ::-1])
    damaged = bytearray(gzip.compress(plain, 0))
    damaged[-50] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


def test_a_gzipped_volume_past_the_limit_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    with nibabel.openers.Opener(tmp_path / "a.nii.gz", "wb") as file:
        header.write_to(file)
    with pytest.raises(InputError, match="up to 16 GiB"):
        read_image(tmp_path / "a.nii.gz")


def with_forms(path, qform, q_code, sform, s_code):
    header = nibabel.Nifti1Image(VOXELS, None).header
    header.set_qform(qform, q_code)
    header.set_sform(sform, s_code)
    header.set_xyzt_units("mm")
    nibabel.Nifti1Image(VOXELS, None, header).to_filename(path)
    return path


def scaled(factor):
    return np.diag([factor, factor, factor, 1]) @ OBLIQUE


def place_in_itk(path):
    image = sitk.ReadImage(path)
    return np.array([image.TransformIndexToPhysicalPoint(index) for index in np.ndindex(2, 2, 2)])


@pytest.mark.parametrize(
    ("forms", "note"),
    [
        ((OBLIQUE, 1, OBLIQUE, 1), None),
        ((OBLIQUE, 1, OBLIQUE + 40 * np.eye(4, k=3), 4), None),
        ((OBLIQUE, 1, OBLIQUE + 40 * np.eye(4, k=3), 1), "different places"),
        ((OBLIQUE, 1, np.diag([-1, 1, 1, 1]) @ OBLIQUE, 2), "mirror images"),
        ((OBLIQUE, 1, np.eye(4), 1), "sform was never set"),
        ((OBLIQUE, 1, np.eye(4), 2), "sform was never set"),
        ((OBLIQUE, 0, np.eye(4), 2), "sform was never set"),
        ((np.eye(4), 1, OBLIQUE, 1), "sform is used"),
        ((np.eye(4), 0, OBLIQUE, 4), "sform is used"),
        ((OBLIQUE, 1, scaled(1.1), 4), "subject's own"),
        ((OBLIQUE, 1, scaled(1.6), 3), "subject's own"),
        ((OBLIQUE, 1, scaled(0.9), 2), "subject's own"),
    ],
)
def test_the_volume_is_the_subjects_and_labels_lie_on_it_whatever_the_forms(tmp_path, forms, note):
    source, target = with_forms(tmp_path / "a.nii", *forms), tmp_path / "out.nii"
    record = read_image(source)
    assert record.geometry.pixel_measure() == (pytest.approx(0.006), "mL")
    assert [note in each for each in record.notes] == [True] * bool(note)
    write_labels(target, record.data.astype(np.uint8), record)
    np.testing.assert_array_equal(nibabel.load(target, mmap=False).dataobj, VOXELS)
    np.testing.assert_array_equal(nibabel.load(target).affine, nibabel.load(source).affine)
    np.testing.assert_array_equal(place_in_itk(target), place_in_itk(source))


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (0, 2), (4, 4)])
def test_two_credible_voxel_sizes_are_refused(tmp_path, codes):
    with pytest.raises(InputError, match=r"contradicts itself.*2 × 4 × 6.*1 × 2 × 3"):
        read_image(with_forms(tmp_path / "a.nii", OBLIQUE, codes[0], scaled(2), codes[1]))


def test_a_mask_that_kept_only_the_stale_form_is_on_the_same_voxels(tmp_path):
    record = read_image(with_forms(tmp_path / "a.nii", OBLIQUE[:, [2, 0, 1, 3]] * (-1, 1, 1, 1), 1, np.eye(4), 1))
    mask = on_same_voxels(read_image(save(tmp_path / "mask.nii", affine=np.eye(4))), record)
    np.testing.assert_array_equal(mask.data, record.data)
    elsewhere = read_image(save(tmp_path / "other.nii", affine=scaled(2)))
    assert on_same_voxels(elsewhere, record) is elsewhere


def test_a_placed_volume_without_a_unit_is_in_millimetres(tmp_path):
    assert read_image(save(tmp_path / "a.nii", affine=np.eye(4))).geometry.pixel_measure() == (
        pytest.approx(0.001),
        "mL",
    )


def test_no_size_is_made_up(tmp_path):
    save(tmp_path / "bare.nii", affine=None)
    nibabel.AnalyzeImage(VOXELS, np.eye(4)).to_filename(tmp_path / "analyze.img")
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS[0]), tmp_path / "plane.nii")
    unsized = bytearray(with_forms(tmp_path / "unsized.nii", OBLIQUE, 1, OBLIQUE, 0).read_bytes())
    unsized[88:92] = bytes(4)  # pixdim[3]
    (tmp_path / "unsized.nii").write_bytes(unsized)
    for name in ("bare.nii", "analyze.img", "plane.nii", "unsized.nii"):
        record = read_image(tmp_path / name)
        assert record.geometry.pixel_measure() == (1, "pixels")
        assert "counted in pixels" in record.notes[-1]
