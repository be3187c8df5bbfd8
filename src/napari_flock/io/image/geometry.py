"""Where an image's pixels lie, and how large they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_flock.io.image.areas import Areas, pixel_areas, pixel_spacing

METRES = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10}
"""The length of each unit that a `Geometry` read from a file may have."""

SECONDS = {
    "ms": 1e-3,
    "millisecond": 1e-3,
    "s": 1,
    "sec": 1,
    "second": 1,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
}
UNIT_NAMES = {
    "km": "kilometer",
    "m": "meter",
    "cm": "centimeter",
    "mm": "millimeter",
    "µm": "micrometer",
    "nm": "nanometer",
    "Å": "angstrom",
}
_SPELLINGS = {
    **{symbol.casefold(): symbol for symbol in METRES},
    **{name: symbol for symbol, name in UNIT_NAMES.items()},
    **dict.fromkeys(("um", "micron", r"\u00b5m"), "µm"),
}


def length_unit(text: object) -> str | None:
    """Return the symbol of a unit of length, however it is spelled; None for anything else."""
    return _SPELLINGS.get(str(text).strip().casefold().replace("metre", "meter").removesuffix("s"))


@dataclass(frozen=True)
class MapGrid:
    """The place of a raster on the ground.

    Attributes
    ----------
    crs : str, optional
        The coordinate system, as WKT.
    transform : tuple of 6 float
        ``x = a * column + b * row + c`` and ``y = d * column + e * row + f``, at a pixel's corner.
    shape : tuple of int
        Rows and columns.
    control_points : tuple of (row, column, x, y, z)
        What places a raster that has not been rectified; its transform is then the identity.
    rpcs : tuple of (str, str)
        The rational polynomial coefficients that do the same for a satellite's raw image, as GDAL names them.
    """

    crs: str | None
    transform: tuple[float, ...]
    shape: tuple[int, int]
    control_points: tuple[tuple[float, ...], ...] = ()
    rpcs: tuple[tuple[str, str], ...] = ()

    @property
    def is_rectified(self) -> bool:
        """Whether the transform places the pixels. GDAL gives the identity to a file that has none."""
        return not self.control_points and tuple(self.transform) != (1, 0, 0, 0, 1, 0)

    @cached_property
    def spacing(self) -> tuple[float, float] | None:
        """A pixel's height and width in metres; None if the file does not say how large it is."""
        return pixel_spacing(self.crs, self.transform, self.shape) if self.crs and self.is_rectified else None

    @cached_property
    def areas(self) -> float | Areas | None:
        """The pixels' area on the ground in m²: one number, unless the projection makes it vary."""
        return pixel_areas(self.crs, self.transform, self.shape) if self.crs and self.spacing else None


@dataclass(frozen=True)
class ScannerGrid:
    """The place of a volume in the scanner, and how its file stores it.

    A record's axes Z, Y and X run toward superior, posterior and right, whatever the file's order.

    Attributes
    ----------
    affine : 4 x 4 nested tuple
        From the file's voxel indices (i, j, k) to RAS+ coordinates.
    shape : tuple of int
        The file's size along i, j and k.
    order : tuple of int
        Which of i, j and k is the record's Z, Y and X.
    flipped : tuple of bool
        Whether the record's Z, Y and X run against the file's axis.
    header : bytes, optional
        The source's NIfTI header, whose qform and sform go into the labels' file.
    """

    affine: tuple[tuple[float, ...], ...]
    shape: tuple[int, ...]
    order: tuple[int, ...]
    flipped: tuple[bool, ...]
    header: bytes | None = None

    def position(self, indices: np.ndarray) -> np.ndarray:
        """Return the RAS+ coordinates, of shape (n, 3), of the record's voxels at rows of (z, y, x)."""
        affine, order = np.array(self.affine), list(self.order)
        stored = np.where(self.flipped, np.array(self.shape)[order] - 1 - indices, indices)
        return stored @ affine[:3, order].T + affine[:3, 3]


@dataclass(frozen=True)
class Geometry:
    """The grid of an image.

    Attributes
    ----------
    spacing : tuple of float, optional
        Pixel size along each spatial axis, in the order of the image's axes. For a raster in longitude and
        latitude it is in metres, at the centre.
    unit : str, optional
        The unit of ``spacing``; None if it is unknown.
    origin : tuple of float, optional
        The first pixel's position along each spatial axis, where a microscope's file gives one.
    frame_seconds : float, optional
        The time between frames.
    map : MapGrid, optional
        The place on the ground of a georeferenced raster.
    scanner : ScannerGrid, optional
        The place and stored orientation of a NIfTI or DICOM volume.
    exif_orientation : int, optional
        How picture viewers turn a photo. Pixels stay as stored, and a label PNG is given the same tag.
    """

    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    origin: tuple[float, ...] | None = None
    frame_seconds: float | None = None
    map: MapGrid | None = None
    scanner: ScannerGrid | None = None
    exif_orientation: int | None = None

    def pixel_measure(self) -> tuple[float | np.ndarray, str]:
        """Return one pixel's area or volume and its unit, such as ``"ha"``, ``"mL"``, ``"µm2"`` or ``"pixels"``.

        Where the area varies over a map it is an array with the mean of each row; `MapGrid.areas` has each pixel's.
        """
        if self.map is not None and (areas := self.map.areas) is not None:
            return (areas.of_rows() if isinstance(areas, Areas) else areas) / 1e4, "ha"
        if self.spacing is None or self.unit is None:
            return 1.0, "pixels"
        unit, size = length_unit(self.unit) or self.unit, math.prod(self.spacing)
        metres = METRES.get(unit, 0.0)
        if len(self.spacing) == 3:
            if self.scanner is not None:  # A sheared voxel holds less than the product of its edges.
                edges = np.array(self.scanner.affine)[:3, :3]
                size *= float(abs(np.linalg.det(edges / np.linalg.norm(edges, axis=0))))
            if metres >= 1e-3:
                return size * metres**3 * 1e6, "mL"
        elif len(self.spacing) == 2 and metres >= 1:
            return size * metres**2 / 1e4, "ha"
        return size, f"{unit}{len(self.spacing)}"


def calibration(sizes: Sequence[float], units: Sequence[str | None], frame_seconds: float = 0.0) -> Geometry:
    """Return the geometry for a pixel size and unit along each spatial axis, in the last axis's unit."""
    seconds = frame_seconds or None
    if not all(0 < size < math.inf for size in sizes):
        return Geometry(frame_seconds=seconds)
    lengths = [METRES[unit] for unit in units if unit]
    if len(lengths) < len(sizes):
        return Geometry(None if lengths or set(sizes) == {1} else tuple(sizes), frame_seconds=seconds)
    spacing = tuple(size * (length / lengths[-1]) for size, length in zip(sizes, lengths, strict=True))
    return Geometry(spacing, units[-1], frame_seconds=seconds)
