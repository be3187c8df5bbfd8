"""Reading and writing NIfTI, and turning any scanner's volume the way that a viewer shows it."""

import gzip
import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import io_orientation

from napari_flock.errors import InputError
from napari_flock.io.formats.nifti_header import placing, stated_affines
from napari_flock.io.image.axes import volumes_are_channels
from napari_flock.io.image.geometry import METRES, Geometry, ScannerGrid, length_unit
from napari_flock.io.image.lazy import Mapped, rearranged, truncated
from napari_flock.io.image.record import ImageRecord

MOST_GZIPPED_BYTES = 16 << 30  # It is unpacked into memory, and few workstations have more to spare.
_UNIT_CODES = {"m": "meter", "mm": "mm", "µm": "micron"}
_GRID_FIELDS = (
    *("pixdim", "xyzt_units", "toffset", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def read_nifti(path: Path) -> ImageRecord:
    """Open a NIfTI or Analyze file: lazily, unless it is gzipped and so cannot be read in parts."""
    image: Any = nibabel.load(path)
    if not isinstance(image, nibabel.AnalyzeImage):
        raise InputError(f"{path} holds surface data, not a volume.")
    header = image.header
    proxy: Any = image.dataobj
    shape = (*proxy.shape, 1, 1, 1, 1)[: max(5, len(proxy.shape))]
    if math.prod(shape[5:]) > 1:
        raise InputError(f"{path} has shape {proxy.shape}; NIfTI is read up to five axes: space, time and channels.")
    # The file's first axis varies fastest, so in C order its axes are channel, time, k, j, i.
    dtype, stored_shape, axes = proxy.dtype, shape[4::-1], "CT"
    if dtype.names:  # RGB voxels.
        dtype, stored_shape = dtype[0], (*stored_shape[1:], len(dtype.names))
    if path.name.lower().endswith(".gz"):
        stored: Any = _gunzipped(path, proxy.offset, stored_shape, dtype)
    else:
        stored = Mapped(Path(proxy.file_like), proxy.offset, stored_shape, dtype)
    if proxy.dtype.names:
        stored = rearranged(stored, (4, 0, 1, 2, 3))

    is_nifti = isinstance(header, nibabel.Nifti1Header)
    seconds = {8: 1.0, 16: 1e-3, 24: 1e-6}.get(int(header["xyzt_units"]) & 56) if is_nifti else None
    if seconds is None and stored.shape[0] == 1 and volumes_are_channels(shape[3]):
        axes = "TC"
    with image.file_map.get("header", image.file_map["image"]).get_prepare_fileobj("rb") as file:
        placed = placing(path, image, type(header)(file.read(header.sizeof_hdr), check=False))
    step = float(header["pixdim"][4]) * (seconds or 0.0) if shape[3] > 1 else 0.0
    block = header.binaryblock if is_nifti else _without_forms(image, placed.unit)
    data, axes, geometry = upright(path, stored, axes, placed.affine, placed.unit, block, step)
    if geometry.scanner is not None:
        geometry = replace(geometry, spacing=tuple(float(placed.sizes[axis]) for axis in geometry.scanner.order))
    n_channels = data.shape[axes.index("C")] if "C" in axes else 1
    scaled = (proxy.slope, proxy.inter) != (1, 0)
    return ImageRecord(
        data,
        axes,
        value_scale=(float(proxy.slope),) * n_channels if scaled else None,
        value_offset=(float(proxy.inter),) * n_channels if scaled else None,
        geometry=geometry,
        kind="mri",
        path=path,
        notes=placed.notes,
    )


def _without_forms(image: Any, unit: str | None) -> bytes | None:
    """Return a NIfTI header that, like an Analyze image's, leaves its place to each program's own default."""
    header = nibabel.Nifti1Header.from_header(image.header, check=False)
    header["qform_code"] = header["sform_code"] = 0
    header.set_xyzt_units(unit)
    return header.binaryblock if np.allclose(image.affine, header.get_base_affine()) else None  # SPM may place it.


def _gunzipped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size > MOST_GZIPPED_BYTES:
        raise InputError(
            f"{path} unpacks to {size / 2**30:,.0f} GiB, and a gzipped file is read whole, up to "
            f"{MOST_GZIPPED_BYTES >> 30} GiB. Unpack it to .nii, which is read in parts."
        )
    buffer, packed = np.empty(offset + size, np.uint8), path.read_bytes()
    if int.from_bytes(packed[-4:], "little") == len(buffer):  # One member, of the right length: the usual file.
        import imagecodecs  # Three times as fast as gzip.

        done = len(imagecodecs.gzip_decode(packed, out=buffer.data))
    else:
        with gzip.open(io.BytesIO(packed)) as file:
            done = sum(file.readinto(buffer[start : start + 2**22].data) for start in range(0, len(buffer), 2**22))
            file.read(1)  # Reaching the end checks the checksum, which nibabel leaves unread.
    if done < len(buffer):
        raise truncated(path, f"it unpacks to {done:,} of its {len(buffer):,} bytes")
    return np.require(buffer[offset:].view(dtype).reshape(shape), dtype.newbyteorder("="), "A")


def upright(
    path: Path,
    stored: Any,
    leading: str,
    affine: np.ndarray,
    unit: str | None,
    header: bytes | None = None,
    frame_seconds: float = 0.0,
) -> tuple[Any, str, Geometry]:
    """Turn an array with axes (*leading, k, j, i) into axial slices with the face at the top.

    Returns the view, its axes and its geometry. Leading axes with one entry are dropped.
    """
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has an affine that gives its voxels no volume: {affine[:3, :3].tolist()}.")
    toward, sign = io_orientation(affine).T
    order = tuple(int(np.flatnonzero(toward == world)[0]) for world in (2, 1, 0))
    flipped = tuple(bool(sign[axis] != wanted) for axis, wanted in zip(order, (1, -1, 1), strict=True))
    kept = [position for position in range(len(leading)) if stored.shape[position] > 1]
    data = rearranged(stored, kept + [len(leading) + 2 - axis for axis in order], [False] * len(kept) + list(flipped))
    grid = ScannerGrid(tuple(map(tuple, affine.tolist())), tuple(stored.shape[:-4:-1]), order, flipped, header)
    spacing = tuple(float(np.linalg.norm(affine[:3, axis])) for axis in order)
    geometry = Geometry(spacing, unit, frame_seconds=frame_seconds or None, scanner=grid)
    return data, "".join(leading[position] for position in kept) + "ZYX", geometry


def on_same_voxels(other: ImageRecord, like: ImageRecord) -> ImageRecord:
    """Give ``other`` the grid of ``like`` if it was made from it by a program that kept only its other form.

    nibabel hands on an image's sform, and ITK often its qform. Any other record is returned as it is.
    """
    own, grid = other.geometry.scanner, like.geometry.scanner
    if own is None or grid is None or own.shape != grid.shape or not other.axes.endswith("ZYX"):
        return other
    if not any(np.allclose(own.affine, affine, atol=1e-3) for affine in stated_affines(grid.header)):
        return other
    lead, places = len(other.axes) - 3, [own.order.index(axis) for axis in grid.order]
    flipped = [own.flipped[place] != flip for place, flip in zip(places, grid.flipped, strict=True)]
    data = rearranged(other.data, [*range(lead), *(lead + place for place in places)], [False] * lead + flipped)
    return replace(other, data=data, geometry=like.geometry)


def write_nifti(path: Path, labels: np.ndarray, geometry: Geometry, n_classes: int | None, legend: str = "") -> None:
    """Write labels with axes TZYX in the source's own orientation, with its qform and sform.

    Without ``n_classes`` they are other values. The ``legend`` goes into the header as a comment.
    """
    grid = geometry.scanner
    if grid is None:
        stored = labels.T
    else:
        unflipped = rearranged(labels, range(4), (False, *grid.flipped))
        stored = unflipped.transpose(*(1 + grid.order.index(axis) for axis in range(3)), 0)
    stored = stored[..., 0] if stored.shape[3] == 1 else stored
    source = grid and grid.header
    wide = max(stored.shape) >= 2**15 or (source and len(source) == nibabel.Nifti2Header.sizeof_hdr)
    kind = nibabel.Nifti2Image if wide else nibabel.Nifti1Image
    image = kind(stored, None, dtype=stored.dtype)
    header: Any = image.header
    if source:
        original = kind.header_class.from_fileobj(io.BytesIO(source + bytes(4)))
        for name in _GRID_FIELDS:
            header[name] = original[name]
        if original["dim"][0] == 2 and stored.ndim == 3:
            header["dim"][0] = 2
            image = kind(stored[..., 0], None, header)
            header = image.header
    else:
        _place(header, geometry)
    if n_classes is not None:
        header.set_intent("label")
        header["cal_min"], header["cal_max"] = 0, max(n_classes, 1)
    if legend:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", legend.encode()))
    image.to_filename(path)


def _unsheared(affine: np.ndarray) -> np.ndarray:
    """Stack a tilted gantry's slices along their normal, as ITK does with the series, since a qform cannot shear."""
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    upright = affine.copy()
    upright[:3, 2] = normal * np.copysign(
        np.linalg.norm(affine[:3, 2]) / np.linalg.norm(normal), normal @ affine[:3, 2]
    )
    return upright


def _place(header: Any, geometry: Geometry) -> None:
    unit = length_unit(geometry.unit)
    if geometry.scanner is not None:
        affine = np.array(geometry.scanner.affine)
    else:
        spacing = np.array((*(geometry.spacing or ())[::-1], 1.0, 1.0, 1.0)[:3])
        if unit and unit not in _UNIT_CODES:
            spacing, unit = spacing * METRES[unit] / METRES["µm"], "µm"
        affine = np.diag([*spacing * (1, -1, 1), 1.0])  # Rows run downward.
    code = "scanner" if geometry.scanner else "aligned"
    header.set_qform(_unsheared(affine), code)
    header.set_sform(affine, code)
    timed = header["dim"][0] == 4
    header.set_xyzt_units(_UNIT_CODES.get(unit or ""), "sec" if timed else None)
    if timed:
        header["pixdim"][4] = geometry.frame_seconds or 0.0
