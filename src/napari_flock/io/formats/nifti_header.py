"""Settling a volume's place and voxel size from a NIfTI header, which can give each of them twice."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes

from napari_flock.errors import InputError

_SCANNER, _ALIGNED = 1, 2  # Higher codes are templates.
_UNITS = {1: "m", 2: "mm", 3: "µm"}
_SAME_SIZE = 2e-3  # Some programs write an sform with three decimals.
_MOST_REGISTRATION_SCALE = 1.35  # Along one axis, adult heads and their templates differ by less.
_NO_UNIT = "so sizes are counted in pixels."


@dataclass(frozen=True)
class Placing:
    """Where a volume lies, and how large its voxels are.

    Attributes
    ----------
    affine : ndarray of shape (4, 4)
    sizes : ndarray of shape (3,)
        Along i, j and k. They are not the affine's where that scales the subject to fit a template.
    unit : str, optional
    notes : tuple of str
    """

    affine: np.ndarray
    sizes: np.ndarray
    unit: str | None
    notes: tuple[str, ...]


def placing(path: Path, image: Any, stored: Any) -> Placing:
    """Settle the grid of a nibabel image. ``stored`` is its header from before nibabel turned sizes of 0 into 1."""
    header = image.header
    pixdim = np.abs(stored["pixdim"][1:4].astype(float))
    sized = bool(np.isfinite(pixdim).all() and pixdim.all())
    if not isinstance(header, nibabel.Nifti1Header):
        # Analyze defines its sizes as millimetres, but programs that know none write 1.
        unit = "mm" if sized and ((pixdim != 1).any() or header["vox_units"] == b"mm") else None
        notes = ["An Analyze header does not say which side is left; the first voxel is taken for the right."]
        notes += [f"It gives no voxel size, {_NO_UNIT}"] * (unit is None)
        return Placing(image.affine, voxel_sizes(image.affine), unit, tuple(notes))

    affine, sizes, notes = _settled(path, header, pixdim if sized else None)
    unit = _UNITS.get(int(header["xyzt_units"]) & 7)
    if not (sized or header["sform_code"]) or (header["dim"][0] < 3 and np.isclose(sizes[2], 1)):
        unit = None
        notes.append(f"The header does not give a voxel's size along all three axes, {_NO_UNIT}")
    elif unit is None and (header["sform_code"] or header["qform_code"]):
        unit = "mm"  # Coordinates in a scanner or a template are millimetres, and many programs leave that unsaid.
    elif unit is None:
        notes.append(f"The header gives neither a unit nor a place, {_NO_UNIT}")
    return Placing(affine, sizes, unit, tuple(notes))


def stated_affines(block: bytes | None) -> list[np.ndarray]:
    """Return the sform and the qform of a NIfTI header's bytes, as far as it has them."""
    if block is None:
        return []
    kind = nibabel.Nifti2Header if len(block) == nibabel.Nifti2Header.sizeof_hdr else nibabel.Nifti1Header
    header = kind(block)
    return [affine for affine, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]


def _settled(path: Path, header: Any, pixdim: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the affine, the voxel's sizes and notes. The qform's sizes are those of ``pixdim``."""
    affine, s_code, q_code = header.get_best_affine(), int(header["sform_code"]), int(header["qform_code"])
    sizes = voxel_sizes(affine)
    if not s_code or pixdim is None or not (np.isfinite(affine).all() and sizes.all()):
        return affine, sizes, []
    qform = header.get_qform() if q_code else None
    volumes = abs(np.linalg.det(affine[:3, :3])), pixdim.prod()  # Of sheared voxels, pixdim may be the heights.
    if np.allclose(sizes, pixdim, rtol=_SAME_SIZE) or np.isclose(*volumes, rtol=_SAME_SIZE):
        return affine, sizes, [] if qform is None else _on_places(affine, qform, same_space=s_code == q_code)

    told = f"The sform gives voxels of {_text(sizes)}, and {'the qform' if q_code else 'pixdim'} {_text(pixdim)}."
    # A program that knows no geometry writes the identity, and one that learns it may update only one form.
    blank_sform = np.allclose(np.abs(affine[:3, :3]), np.eye(3))
    blank_qform = np.allclose(pixdim, 1) and (qform is None or np.allclose(np.abs(qform), np.eye(4)))
    modest = np.abs(np.log(sizes / pixdim)).max() < np.log(_MOST_REGISTRATION_SCALE)
    to_template = s_code > _ALIGNED and s_code != q_code and (modest or (q_code and not blank_qform))
    if blank_sform and not to_template:
        rescaled = affine * [*pixdim, 1]
        return rescaled if qform is None else qform, pixdim, [f"{told} The sform was never set, and is not used."]
    if to_template or (s_code == _ALIGNED and q_code == _SCANNER and modest and not blank_qform):
        return affine, pixdim, [f"{told} The sform fits the subject to another image; sizes are the subject's own."]
    if blank_qform:
        return affine, sizes, [f"{told} The latter was never set, so the sform is used."]
    raise InputError(
        f"{path} contradicts itself. {told} Nothing shows which is right. Copy the right one over the other, for "
        "example with fslorient -copysform2qform or -copyqform2sform, or with nibabel's set_qform and set_sform."
    )


def _on_places(sform: np.ndarray, qform: np.ndarray, *, same_space: bool) -> list[str]:
    """Remark on forms that agree on sizes. Two spaces may differ by any turn and shift, but are never mirrored."""
    outcome = "The sform is shown. Sizes are not affected, and labels get both forms."
    if np.linalg.det(sform) * np.linalg.det(qform) < 0:
        return [f"The qform and sform are mirror images, so left and right are uncertain. {outcome}"]
    # A qform cannot shear, so its third axis is not compared.
    apart = np.abs(sform - qform)[:3, [0, 1, 3]].max(axis=0) / voxel_sizes(sform).min()
    if same_space and (apart > (0.01, 0.01, 0.5)).any():
        return [f"The qform and sform put the volume in different places. {outcome}"]
    return []


def _text(sizes: np.ndarray) -> str:
    return " × ".join(f"{size:.4g}" for size in sizes)
