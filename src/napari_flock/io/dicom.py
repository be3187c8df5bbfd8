"""Reading a DICOM series as one volume."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.formats import DICOM, chosen_series, is_dicom, suffix, visible_children
from napari_flock.io.lazy import require_size
from napari_flock.io.record import ImageRecord
from napari_flock.io.volumes import upright

_SERIES, _DESCRIPTION, _MODALITY = "0020|000e", "0008|103e", "0008|0060"


def read_dicom(path: Path, series: int | None = None) -> ImageRecord:
    """Read the series in a folder, or the series that one file belongs to."""
    try:
        import SimpleITK as sitk
    except ImportError as error:
        raise InputError(f"Reading DICOM, such as {path}, needs SimpleITK: install napari-flock[dicom].") from error
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # What it would print is checked here, and named.

    slices = _series(sitk, path, series)
    first = slices[0]
    if len(slices) > 1 and {each.GetSize() for each in slices} != {(*first.GetSize()[:2], 1)}:
        raise InputError(f"The files of the DICOM series at {path} are not single slices of one size.")
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(first.GetDirection(), (3, 3)) * first.GetSpacing()
    slices.sort(key=lambda each: float(np.dot(each.GetOrigin(), affine[:3, 2])))
    origins = np.array([each.GetOrigin() for each in slices])
    affine[:3, 3] = origins[0]
    if len(slices) > 1:
        affine[:3, 2] = _step(path, origins)  # From the positions, so that a tilted gantry is right.
    affine[:2] *= -1  # DICOM counts toward left and posterior.

    stored = np.concatenate([_pixels(sitk, each) for each in slices])
    stored = np.moveaxis(stored, -1, 0) if stored.ndim == 4 else stored[None]
    data, axes, geometry = upright(path, stored, "C", affine, "mm")
    return ImageRecord(data, axes, geometry=geometry, kind="mri" if _tag(first, _MODALITY) == "MR" else None, path=path)


def dicom_series(path: Path) -> list[str]:
    """Describe each series of a folder, or the one that a file belongs to."""
    import SimpleITK as sitk

    return [f"{_tag(each[0], _DESCRIPTION) or 'unnamed'}, {len(each)} files" for each in _every(sitk, path)]


def dicom_files(path: Path) -> list[Path]:
    """Return the files of every series of a folder, or of the one that a file belongs to."""
    import SimpleITK as sitk

    return [Path(reader.GetFileName()) for each in _every(sitk, path) for reader in each]


def _every(sitk: Any, path: Path) -> list[list[Any]]:
    found: dict[str, list[Any]] = {}
    for file in visible_children(path if path.is_dir() else path.parent):
        if not (file.is_file() and is_dicom(file)):
            continue
        reader = sitk.ImageFileReader()
        reader.SetImageIO("GDCMImageIO")
        reader.SetFileName(str(file))
        try:
            reader.ReadImageInformation()
        except RuntimeError as error:
            if suffix(file) in DICOM or file == path:
                raise _damaged(file) from error
            continue  # A report or an index among the slices.
        found.setdefault(_tag(reader, _SERIES), []).append(reader)
    if not found:
        raise InputError(f"{path} holds no DICOM image that can be read.")
    every = list(found.values())
    if not path.is_dir():
        return [each for each in every if any(Path(reader.GetFileName()).name == path.name for reader in each)]
    return every


def _series(sitk: Any, path: Path, number: int | None) -> list[Any]:
    every = _every(sitk, path)
    if len(every) > 1 and number is None:
        listed = "; ".join(
            f"{position}: {_tag(each[0], _DESCRIPTION) or 'unnamed'}, {Path(each[0].GetFileName()).name}"
            for position, each in enumerate(every, 1)
        )
        raise InputError(f"{path} holds {len(every)} DICOM series ({listed}). Open one file of the series you want.")
    return every[chosen_series(path, number, len(every), alike=1)]


def _step(path: Path, origins: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(np.diff(origins, axis=0), axis=1)
    if gaps.min() < 1e-4:
        raise InputError(
            f"The DICOM series at {path} has several images at one position (echoes, times or copies). "
            "Convert it to NIfTI first, for example with dcm2niix."
        )
    if gaps.max() > 1.05 * gaps.min():
        raise InputError(
            f"The slices of the DICOM series at {path} are from {gaps.min():.3g} to {gaps.max():.3g} mm apart: "
            "a slice is missing, or the series is not one volume."
        )
    return (origins[-1] - origins[0]) / (len(origins) - 1)


def _pixels(sitk: Any, reader: Any) -> np.ndarray:
    file = Path(reader.GetFileName())
    with file.open("rb") as stream:
        head = stream.read(1 << 20)
    # GDCM pads uncompressed pixels that end early. Their element gives its length after the tag and type.
    if (start := max(head.find(b"\xe0\x7f\x10\x00" + kind + b"\0\0") for kind in (b"OW", b"OB"))) >= 0:
        start += 4
    else:
        start = head.find(b"\xe0\x7f\x10\x00")
    if start >= 0 and (length := int.from_bytes(head[start + 4 : start + 8], "little", signed=True)) > 0:
        require_size(file, start + 8 + length)
    try:
        return sitk.GetArrayFromImage(reader.Execute())
    except RuntimeError as error:
        raise _damaged(file) from error


def _damaged(file: Path) -> InputError:
    return InputError(f"Cannot read {file}: it is truncated, damaged or not a DICOM image.")


def _tag(reader: Any, key: str) -> str:
    return reader.GetMetaData(key).strip() if reader.HasMetaDataKey(key) else ""
