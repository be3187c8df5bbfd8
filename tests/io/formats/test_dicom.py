import struct
import sys

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

from napari_flock.errors import InputError
from napari_flock.io.formats.opening import companion_files, series_of
from napari_flock.io.reading import read_image
from napari_flock.io.writing import write_labels

VOXELS = np.random.default_rng(0).integers(0, 200, (5, 20, 30)).astype(np.int16)


def save_series(folder, series="1.2.3", names="edcba", suffix=".dcm"):
    """Coronal slices, 3 mm apart, whose file names run against their positions."""
    for position, (name, plane) in enumerate(zip(names, VOXELS, strict=True)):
        image = sitk.GetImageFromArray(plane)
        image.SetSpacing((0.5, 2.0))
        tags = {
            "0008|0060": "MR",
            "0020|000e": series,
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


AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [2, 0.5]}
SHOWN = VOXELS[..., ::-1].astype(np.uint16)  # The subject's right is shown on the right.


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def save(path, pixels, change=None, **tags):
    dataset = item(**{"SOPClassUID": uid.MRImageStorage, "SeriesInstanceUID": "1.2", "Modality": "MR"} | tags)
    dataset.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
    if change:
        change(dataset)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_volume(folder, prefix="", add=0, depths=(0, 3, 6, 9, 12), **tags):
    for index, (plane, depth) in enumerate(zip(VOXELS, depths, strict=False)):
        save(folder / f"{prefix}{index}.dcm", plane + add, ImagePositionPatient=[0, 0, depth], **AXIAL | tags)


def test_echoes_are_channels_and_repeats_are_time(tmp_path):
    for time, echo in np.ndindex(3, 2):
        tags = {"EchoTime": 4.6 + 10 * echo, "AcquisitionTime": f"12{time:02}00.5"}
        save_volume(tmp_path, f"{9 - time}{9 - echo}", 1000 * time + 300 * echo, **tags)
    record = read_image(tmp_path)
    assert (record.axes, record.channel_names, record.notes) == ("TCZYX", ("TE 4.6", "TE 14.6"), ())
    added = np.add.outer([0, 1000, 2000], [0, 300])
    np.testing.assert_array_equal(record.data, np.add.outer(added, SHOWN))
    write_labels(tmp_path / "out.nii", record.data[:, 0] % 3, record)
    assert sitk.ReadImage(tmp_path / "out.nii").GetSize() == (30, 20, 5, 3)
    assert read_image(tmp_path / "out.nii").geometry.frame_seconds is None
    (tmp_path / "992.dcm").unlink()
    with pytest.raises(InputError, match="6 images at some positions and 5 at others"):
        read_image(tmp_path)


@pytest.mark.parametrize(("keyword", "axes"), [("EffectiveEchoTime", "CZYX"), ("TemporalPositionIndex", "TZYX")])
def test_the_frames_of_an_enhanced_file_in_any_order(tmp_path, keyword, axes):
    order = np.random.default_rng(0).permutation(list(np.ndindex(2, 5))).tolist()
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 3 * z])],
            FrameContentSequence=[item(**{keyword: 1 + volume})],
            PixelValueTransformationSequence=[item(RescaleSlope=1 + volume, RescaleIntercept=-5)],
        )
        for volume, z in order
    ]
    shared = [item(PixelMeasuresSequence=[item(**AXIAL)])]
    planes = np.stack([VOXELS[z] for _, z in order])
    save(tmp_path / "a.dcm", planes, PerFrameFunctionalGroupsSequence=groups, SharedFunctionalGroupsSequence=shared)
    record = read_image(tmp_path / "a.dcm")
    assert (record.axes, record.geometry.spacing) == (axes, (3, 2, 0.5))
    np.testing.assert_array_equal(record.data, np.multiply.outer([1, 2], SHOWN) - 5)


def siemens_header(**tags):
    parts = [b"SV10\4\3\2\1", struct.pack("<2I", len(tags), 77)]
    for name, (kind, values) in tags.items():
        parts.append(struct.pack("<64si4s3i", name.encode(), len(values), kind, 0, len(values), 77))
        parts += [struct.pack("<4i8s", 8, 8, 77, 8, str(value).encode()) for value in values]
    return b"".join(parts)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_mosaic_is_cut_into_its_slices(tmp_path, direction):
    tiles = np.concatenate([VOXELS[::direction], np.zeros((4, 20, 30))])
    mosaic = tiles.reshape(3, 3, 20, 30).swapaxes(1, 2).reshape(60, 90)
    private = siemens_header(NumberOfImagesInMosaic=(b"US", [5]), SliceNormalVector=(b"FD", [0, 0, direction]))
    tags = AXIAL | {"ImageType": ["ORIGINAL", "MOSAIC"], "SpacingBetweenSlices": 3}
    tags["ImagePositionPatient"] = [-15, -40, 0 if direction > 0 else 12]

    def add_private(dataset):
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", private)

    save_volume(tmp_path / "slices")
    record = read_image(save(tmp_path / "a.dcm", mosaic, add_private, **tags))
    np.testing.assert_array_equal(record.data, SHOWN)
    assert record.geometry == read_image(tmp_path / "slices").geometry
    with pytest.raises(InputError, match="mosaic"):
        read_image(save(tmp_path / "a.dcm", mosaic, **tags))


def test_a_tilted_series_lies_right_in_nibabel_and_in_itk(tmp_path):
    save_volume(tmp_path / "ct", ImageOrientationPatient=[1, 0, 0, 0, 0.8, -0.6])
    record = read_image(tmp_path / "ct")
    write_labels(tmp_path / "out.nii", record.data, record)
    labels = read_image(tmp_path / "out.nii")
    assert labels.notes == ()
    assert labels.geometry.pixel_measure() == (pytest.approx(0.0024), "mL")
    assert record.geometry.pixel_measure() == (pytest.approx(0.0024), "mL")
    np.testing.assert_allclose(nibabel.load(tmp_path / "out.nii").affine @ (2, 10, 4, 1), (-1, -16, 0, 1), atol=1e-4)
    series = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    corners = [
        each.TransformIndexToPhysicalPoint((29, 19, 4)) for each in (series, sitk.ReadImage(tmp_path / "out.nii"))
    ]
    np.testing.assert_allclose(*corners, atol=1e-3)


def test_slices_that_drift_apart_are_refused_and_rounded_positions_are_not(tmp_path):
    save_volume(tmp_path, depths=(0, 0.6, 1.3, 1.9, 2.5))
    assert read_image(tmp_path).geometry.spacing[0] == 0.625
    save_volume(tmp_path, depths=(0, 2, 4, 7, 10))
    with pytest.raises(InputError, match="from 2 to 3 mm apart"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("tags", "measure"),
    [
        ({"ImagePositionPatient": [0, 0, 0], "SliceThickness": 4, **AXIAL}, (0.004, "mL")),
        ({"ImagePositionPatient": [0, 0, 0], **AXIAL}, (1, "pixels")),
        ({"PixelSpacing": [2, 3]}, (6, "mm2")),
        ({"ImagerPixelSpacing": [2, 3]}, (1, "pixels")),
    ],
)
def test_a_lone_plane_has_only_the_sizes_that_its_header_gives(tmp_path, tags, measure):
    assert read_image(save(tmp_path / "a.dcm", VOXELS[0], **tags)).geometry.pixel_measure() == pytest.approx(measure)


def test_a_cine_is_a_time_series(tmp_path):
    record = read_image(save(tmp_path / "a.dcm", VOXELS, FrameTime=40, FrameIncrementPointer=0x00181063))
    assert (record.axes, record.geometry.frame_seconds, record.geometry.unit) == ("TYX", 0.04, None)


@pytest.mark.parametrize("index", ["DICOMDIR", "DIRFILE"])
def test_a_study_offers_its_series(tmp_path, index):
    save_volume(tmp_path / "S1" / "A", SeriesDescription="T1")
    save_volume(tmp_path / "S1" / "B", add=7, SeriesDescription="FLAIR", SeriesInstanceUID="1.3")
    for folder in (tmp_path, tmp_path / "S1" / "A"):
        (folder / index).write_bytes(bytes(128) + b"DICM")
    described = ["MR T1, 5 frames of 30 × 20, 0.dcm", "MR FLAIR, 5 frames of 30 × 20, 0.dcm"]
    assert series_of(tmp_path) == series_of(tmp_path / index) == described
    np.testing.assert_array_equal(read_image(tmp_path, series=2).data, SHOWN + 7)
    np.testing.assert_array_equal(read_image(tmp_path / "S1" / "A").data, SHOWN)
    assert [file.name for file in companion_files(tmp_path / "S1/B/0.dcm")] == ["1.dcm", "2.dcm", "3.dcm", "4.dcm"]


def test_a_scout_inside_a_series_is_another_image_and_a_copy_counts_once(tmp_path):
    save_volume(tmp_path)
    (tmp_path / "2 (copy).dcm").write_bytes((tmp_path / "2.dcm").read_bytes())
    sagittal = AXIAL | {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "ImagePositionPatient": [0, 0, 0]}
    save(tmp_path / "scout.dcm", VOXELS[0], **sagittal)
    assert len(series_of(tmp_path)) == 2
    np.testing.assert_array_equal(read_image(tmp_path / "0.dcm").data, SHOWN)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k")),
    ],
)
@pytest.mark.parametrize("signed", [0, 1])
def test_compressed_pixels(tmp_path, syntax, encode, signed):
    plane = VOXELS[0] * 9 - 900 * signed

    def compress(dataset):
        dataset.file_meta.TransferSyntaxUID, dataset.PixelRepresentation = syntax, signed
        dataset.PixelData = encapsulate([bytes(encode(plane.astype(np.uint16)))])
        dataset["PixelData"].VR = "OB"

    np.testing.assert_array_equal(read_image(save(tmp_path / "a.dcm", plane, compress)).data, plane)


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    save_volume(tmp_path)
    for name in ("series", "frames"):
        monkeypatch.delitem(sys.modules, f"napari_flock.io.formats.dicom.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"install napari-flock\[dicom\]"):
        read_image(tmp_path)
