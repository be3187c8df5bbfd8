"""What a DICOM file's header says about each plane in it: where it lies, what it shows, and when."""

import math
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from napari_flock.errors import InputError
from napari_flock.io.image.lazy import reading, truncated

# What tells apart the contrasts at one position, and how each is worded in a channel's name.
_CONTRASTS = {
    "{}": ("FrameType", "ImageType"),
    "TE {}": ("EffectiveEchoTime", "EchoTime"),
    "TI {}": ("InversionTimes", "InversionTime"),
    "flip {}": ("FlipAngle",),
    "b {}": ("DiffusionBValue",),
    "direction {}": ("DiffusionGradientOrientation",),
    "{} part": ("ComplexImageComponent",),
}
_COUNTS_OF_TIME = ("TemporalPositionIndex", "TemporalPositionIdentifier", "NominalCardiacTriggerDelayTime")
_CLOCKS = ("TriggerTime", "FrameAcquisitionDateTime", "AcquisitionDate", "AcquisitionTime", "AcquisitionNumber")
_FRAME_TIME, _FRAME_TIMES = 0x00181063, 0x00181065
_REMEMBERED_FILES = 50_000  # A large study; a batch asks about its folder once for each series.


@dataclass(frozen=True)
class Frame:
    """One plane. Lengths are in millimetres, and coordinates run toward left, posterior and superior.

    Attributes
    ----------
    index : int
        Which of its file's planes it is.
    identity : str
        The same for copies of one file.
    shape : tuple of int
        Rows, columns and samples.
    orientation : tuple of 6 float, optional
        The directions of a row and of a column.
    spacing : tuple of float, optional
        Between rows, and between columns.
    contrast : dict
        By the wording of its name, each setting that could differ between channels.
    moment : tuple of float
        Sorts the frames at one position by time; equal if the header does not tell them apart.
    tiles : int
        The number of planes along each side of a mosaic; 1 for any other file.
    """

    file: Path
    index: int
    identity: str
    series: str
    description: str
    modality: str
    shape: tuple[int, int, int]
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    spacing: tuple[float, ...] | None
    thickness: float | None
    slope: float
    intercept: float
    contrast: Mapping[str, tuple[Any, ...]]
    moment: tuple[float, ...]
    number: int
    frame_seconds: float
    tiles: int = 1


def frames_of(file: Path) -> tuple[Frame, ...]:
    """Return the planes of a file; none for a report, an index or anything else that is no image."""
    with reading(file):
        status = file.stat()
        return _frames(file, file.absolute(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=_REMEMBERED_FILES)
def _frames(file: Path, *_: object) -> tuple[Frame, ...]:
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "BitsAllocated" not in header:
        kind = header.file_meta.get("MediaStorageSOPClassUID")
        if not kind or "Image" in kind.name:
            raise truncated(file, "it ends before its pixels, or is not DICOM")
        return ()
    if "TotalPixelMatrixColumns" in header:
        raise InputError(f"{file} holds the tiles of a slide, which are not read from DICOM. Convert it to OME-TIFF.")
    shared = ChainMap(_flat(header.get("SharedFunctionalGroupsSequence")), _Top(header))
    own = header.get("PerFrameFunctionalGroupsSequence")
    count = int(header.get("NumberOfFrames") or 1)
    frames = [_frame(file, index, shared.new_child(_flat(own and [own[index]]))) for index in range(count)]
    if "MOSAIC" in _values(shared, "ImageType"):
        return tuple(_mosaic(header, frames[0]))
    return tuple(frames if own or count == 1 else _spread(header, frames))


class _Top(dict[str, Any]):
    """A header's own attributes, each parsed only if it is asked for."""

    def __init__(self, header: Any) -> None:
        self._header = header

    def __missing__(self, keyword: str) -> Any:
        return self._header.get(keyword)


def _flat(groups: Any) -> dict[str, Any]:
    """Return the public attributes of an enhanced file's functional groups, however deep they lie."""
    found: dict[str, Any] = {}
    for item in (groups or ())[:1]:
        for tag in item.keys():  # noqa: SIM118 (iterating would parse every private element)
            if not tag.is_private:
                element = item[tag]
                found |= _flat(element.value) if element.VR == "SQ" else {element.keyword: element.value}
    return found


def _values(tags: Mapping[str, Any], *keywords: str) -> tuple[Any, ...]:
    """Return the values of the first of these attributes that has any."""
    for keyword in keywords:
        if (value := tags[keyword]) is not None and value != "":
            return (value,) if isinstance(value, str | int | float) else tuple(value)
    return ()


def _numbers(tags: Mapping[str, Any], count: int, *keywords: str) -> tuple[float, ...] | None:
    values = _values(tags, *keywords)
    return tuple(map(float, values)) if len(values) == count and "" not in values else None


def _number(tags: Mapping[str, Any], *keywords: str) -> float:
    return (_numbers(tags, 1, *keywords) or (0.0,))[0]


def _clock(tags: Mapping[str, Any], keyword: str) -> float:
    # Dates and times are digits from the year down, and may end in a time zone.
    text = "".join(map(str, _values(tags, keyword))).replace(":", "")
    return float((text[:1] + text[1:].replace("-", "+").partition("+")[0]).strip() or 0) if text.count(".") < 2 else 0.0


def _frame(file: Path, index: int, tags: Mapping[str, Any]) -> Frame:
    position, orientation = _numbers(tags, 3, "ImagePositionPatient"), _numbers(tags, 6, "ImageOrientationPatient")
    placed = position and orientation and np.linalg.norm(np.cross(orientation[:3], orientation[3:])) > 0.5
    spacing = _numbers(tags, 2, "PixelSpacing")
    return Frame(
        file,
        index,
        identity=str(tags["SOPInstanceUID"] or file),
        series=str(tags["SeriesInstanceUID"] or ""),
        description=str(tags["SeriesDescription"] or tags["ProtocolName"] or "").strip(),
        modality=str(tags["Modality"] or ""),
        shape=(tags["Rows"], tags["Columns"], tags["SamplesPerPixel"] or 1),
        position=position if placed else None,
        orientation=orientation if placed else None,
        spacing=spacing if spacing and min(spacing) > 0 else None,
        thickness=abs(_number(tags, "SliceThickness") or _number(tags, "SpacingBetweenSlices")) or None,
        slope=_number(tags, "RescaleSlope") or 1.0,
        intercept=_number(tags, "RescaleIntercept"),
        contrast={wording: _values(tags, *keywords) for wording, keywords in _CONTRASTS.items()},
        moment=(*(_number(tags, each) for each in _COUNTS_OF_TIME), *(_clock(tags, each) for each in _CLOCKS)),
        number=int(_number(tags, "InstanceNumber")),
        frame_seconds=_number(tags, "FrameTime") / 1000,
    )


def _spread(header: Any, frames: list[Frame]) -> list[Frame]:
    """Place the frames of a file that has one header for all: along time, or along their normal."""
    pointers = set(np.atleast_1d(header.get("FrameIncrementPointer") or ()).tolist())
    if pointers & {_FRAME_TIME, _FRAME_TIMES} or "FrameTime" in header:
        return [replace(frame, moment=(*frame.moment, frame.index)) for frame in frames]
    # Nuclear medicine keeps the place of a reconstructed volume with its detector.
    detector = _flat(header.get("DetectorInformationSequence")) if "SliceVector" in header else {}
    first = _frame(frames[0].file, 0, ChainMap(detector, _Top(header)))
    step = float(header.get("SpacingBetweenSlices") or 0)
    offsets = header.get("GridFrameOffsetVector") or (step and [step * frame.index for frame in frames])
    if not offsets or first.position is None:
        return frames
    return [_moved(first, index, float(offset) - float(offsets[0])) for index, offset in enumerate(offsets)]


def normal(frame: Frame) -> np.ndarray:
    """Return the unit vector that stands on a placed frame."""
    vector = np.cross(*np.reshape(frame.orientation or (), (2, 3)))
    return vector / np.linalg.norm(vector)


def _moved(frame: Frame, index: int, distance: float) -> Frame:
    return replace(frame, index=index, position=tuple(frame.position + distance * normal(frame)))


def _mosaic(header: Any, whole: Frame) -> Iterator[Frame]:
    """Cut up a Siemens mosaic: the slices of one volume, side by side."""
    with warnings.catch_warnings(action="ignore"):  # On import, nibabel warns about parts that are not used here.
        from nibabel.nicom import csareader

    private = csareader.get_csa_header(header)
    count, toward = (csareader.get_n_mosaic(private), csareader.get_slice_normal(private)) if private else (0, None)
    step = float(header.get("SpacingBetweenSlices") or whole.thickness or 0)
    if not (count and step and whole.orientation and whole.spacing) or toward is None:
        raise InputError(
            f"{whole.file} is a mosaic of slices, but its header has lost their number or direction, as happens "
            "when private tags are removed. Export it again with them."
        )
    tiles = math.ceil(math.sqrt(count))
    rows, columns = whole.shape[0] // tiles, whole.shape[1] // tiles
    # The header's position is that of the whole mosaic, as if it were centred on the first slice.
    margins = np.subtract(whole.shape[:2], (rows, columns)) / 2 * whole.spacing
    corner = whole.position + margins[::-1] @ np.reshape(whole.orientation, (2, 3))
    first = replace(whole, shape=(rows, columns, 1), position=tuple(corner), tiles=tiles)
    for index in range(count):
        yield _moved(first, index, index * math.copysign(step, np.dot(toward, normal(whole))))
