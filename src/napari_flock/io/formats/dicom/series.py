"""Gathering DICOM frames into series, and reading a series as one image."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.filenames import chosen_series, is_dicom, is_dicom_index, visible_children
from napari_flock.io.formats.dicom.decoding import read_planes
from napari_flock.io.formats.dicom.frames import Frame, frames_of, normal
from napari_flock.io.formats.nifti import upright
from napari_flock.io.image.axes import volumes_are_channels
from napari_flock.io.image.channels import without_axes
from napari_flock.io.image.geometry import calibration
from napari_flock.io.image.record import ImageRecord

_SAME_MM = 0.01  # Positions are decimal text, which some scanners round to this.
_SAME_DIRECTION = 1e-3  # So are directions. This moves the far side of a 250 mm field by a quarter of a millimetre.
_MOST_SLICE_SHIFT = 0.1  # Of the step between slices. A missing slice shifts some by at least a third.

Series = list[Frame]


def dicom_series(path: Path) -> list[str]:
    """Describe each series of a folder, or the one that a file belongs to."""
    return [_described(series) for series in _gathered(path)]


def dicom_files(path: Path) -> list[Path]:
    """Return the files of every series of a folder, or of the one that a file belongs to."""
    return [frame.file for series in _gathered(path) for frame in series]


def read_dicom(path: Path, series: int | None = None) -> ImageRecord:
    """Read a series of a folder, or the series that one file belongs to."""
    every = _gathered(path)
    # A file has chosen its series already, unless it holds several itself.
    number = series if path.is_dir() or len(every) > 1 else None
    listed = every[chosen_series(path, number, list(map(_described, every)))]
    frames = list({_identity(frame): frame for frame in listed}.values())
    notes = [f"{len(listed) - len(frames)} DICOM frames are copies of others, and count once."] * (frames != listed)
    slices = _slices(path, frames)
    grid, names, remarks = _arranged(path, slices)
    first = grid[0, 0, 0]
    affine = None if first.position is None else _affine(path, slices)

    planes = read_planes(grid.ravel().tolist())
    if planes.shape[-1] > 1 and grid.shape[1] > 1:
        raise InputError(f"The DICOM series at {path} has several contrasts, each in colour. Export one of them.")
    planes = np.moveaxis(planes.reshape(*grid.shape, *planes.shape[1:]), -1, 2)
    stored = planes.reshape(len(grid), -1, *planes.shape[3:])
    kind = "mri" if first.modality == "MR" else None
    if affine is None:
        geometry = calibration(first.spacing or (0, 0), ("mm", "mm"), first.frame_seconds)
        record = without_axes(ImageRecord(stored, "TCZYX", geometry=geometry), "TCZ")
    else:
        lacking = "pixel size" if not first.spacing else "" if len(slices) > 1 or first.thickness else "slice thickness"
        notes += [f"The DICOM header gives no {lacking}, so sizes are counted in pixels."] * bool(lacking)
        data, axes, geometry = upright(path, stored, "TC", affine, None if lacking else "mm", None, first.frame_seconds)
        record = ImageRecord(data, axes, geometry=geometry)
    return replace(record, channel_names=names, kind=kind, path=path, notes=(*notes, *remarks))  # type: ignore[arg-type]


def _identity(frame: Frame) -> tuple[object, ...]:
    # Some anonymisers give every file one identifier, so that alone does not show a copy.
    return frame.identity, frame.index, frame.number, frame.position, frame.moment, *frame.contrast.values()


def _files(folder: Path, *, deep: bool) -> Iterator[Path]:
    for child in visible_children(folder):
        if os.path.isfile(child) and is_dicom(child):  # noqa: PTH113 (a child may be out of reach)
            yield child
        elif deep and child.is_dir() and not child.is_symlink():
            yield from _files(child, deep=True)


def _gathered(path: Path) -> list[Series]:
    """Split the frames at ``path`` into images: those of one series that share a size and an orientation."""
    folder = path if path.is_dir() else path.parent
    every: list[Series] = []
    candidates: dict[object, list[Series]] = defaultdict(list)
    is_study = path.is_dir() and any(map(is_dicom_index, path.iterdir()))
    for file in dict.fromkeys([*_files(folder, deep=is_study)] + [path] * path.is_file()):
        for frame in frames_of(file):
            # With no position, nothing says that two files are slices of one volume.
            alike = candidates[frame.series, frame.shape, file if frame.position is None else None]
            if (series := next((each for each in alike if _are_parallel(each[0], frame)), None)) is None:
                alike.append(series := [])
                every.append(series)
            series.append(frame)
    if not path.is_dir():
        every = [series for series in every if any(frame.file == path for frame in series)]
    if not every:
        raise InputError(f"{path} holds no DICOM image that can be read.")
    return every


def _are_parallel(one: Frame, other: Frame) -> bool:
    first, second = ((*(frame.orientation or ()), *(frame.spacing or (0, 0))) for frame in (one, other))
    return all(abs(a - b) < _SAME_DIRECTION for a, b in zip(first, second, strict=True))


def _described(series: Series) -> str:
    first, count = series[0], len(series)
    name = " ".join(filter(None, (first.modality, first.description))) or "unnamed"
    return f"{name}, {count} frame{'s' * (count > 1)} of {first.shape[1]} × {first.shape[0]}, {first.file.name}"


def _slices(path: Path, frames: Series) -> list[Series]:
    """Return the frames at each position, in the order of the positions along their normal."""
    if frames[0].position is None:
        return [frames]
    depths = np.array([frame.position for frame in frames]) @ normal(frames[0])
    order = np.argsort(depths, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_MM) + 1)
    counts = sorted(set(map(len, parts)))
    if len(counts) > 1:
        raise InputError(
            f"The DICOM series at {path} has {counts[-1]} images at some positions and {counts[0]} at others: "
            "a slice is missing, or the series is not one volume."
        )
    return [[frames[index] for index in part] for part in parts]


def _arranged(path: Path, slices: list[Series]) -> tuple[np.ndarray, tuple[str, ...] | None, list[str]]:
    """Return the frames in an array with axes (T, C, Z), the channels' names, and notes."""
    varied = [key for key in slices[0][0].contrast if len({frame.contrast[key] for frame in slices[0]}) > 1]

    def contrast(frame: Frame) -> tuple[tuple[object, ...], ...]:
        return tuple(frame.contrast[key] for key in varied)

    slices = [sorted(each, key=lambda one: (contrast(one), one.moment, one.number, one.index)) for each in slices]
    contrasts = list(map(contrast, slices[0]))
    if any(list(map(contrast, each)) != contrasts for each in slices):
        raise InputError(f"The DICOM series at {path} has other contrasts at some positions: a slice is missing.")
    kinds = list(dict.fromkeys(contrasts))
    repeats = {contrasts.count(kind) for kind in kinds}
    timed = all(len({(contrast(frame), frame.moment) for frame in each}) == len(each) for each in slices)
    grid = np.array(slices, object).T
    if len(repeats) == 1 and timed:
        return grid.reshape(len(kinds), -1, len(slices)).swapaxes(0, 1), _names(varied, kinds), []
    as_channels = len(kinds) > 1 or (slices[0][0].shape[2] == 1 and volumes_are_channels(len(grid)))
    note = (
        f"The DICOM header does not say how all {len(grid)} images at one position differ; "
        f"they are read as {'channels' if as_channels else 'time points'}."
    )
    return grid[None] if as_channels else grid[:, None], None, [note]


def _names(varied: list[str], kinds: list[tuple[tuple[object, ...], ...]]) -> tuple[str, ...] | None:
    """Name each contrast by what sets it apart, such as ``TE 4.6``."""
    words: list[list[str]] = [[] for _ in kinds]
    for wording, settings in zip(varied, zip(*kinds, strict=True), strict=True):
        common = {value for value in set.intersection(*map(set, settings)) if isinstance(value, str)}
        for name, values in zip(words, settings, strict=True):
            own = [value if isinstance(value, str) else f"{value:g}" for value in values if value not in common]
            name += [wording.format(" ".join(own))] * bool(own)
        names = tuple(" ".join(name) for name in words)
        if all(names) and len(set(names)) == len(names):
            return names
    return None


def _affine(path: Path, slices: list[Series]) -> np.ndarray:
    """Return the affine from (column, row, slice) to RAS+. It follows the positions, so a tilted gantry is right."""
    first = slices[0][0]
    positions = np.array([[frame.position for frame in each] for each in slices])
    step = normal(first) * (first.thickness or 1.0)
    if len(slices) > 1:
        step = (positions[-1, 0] - positions[0, 0]) / (len(slices) - 1)
    even = positions[0, 0] + np.arange(len(slices))[:, None, None] * step
    if (shift := np.linalg.norm(positions - even, axis=-1).max()) > _MOST_SLICE_SHIFT * np.linalg.norm(step):
        gaps = np.diff(positions[:, 0] @ normal(first)) if len(slices) > 1 else np.zeros(1)
        raise InputError(
            f"The slices of the DICOM series at {path} are from {gaps.min():.3g} to {gaps.max():.3g} mm apart, and "
            f"up to {shift:.3g} mm off an even grid: a slice is missing, or the series is not one volume."
        )
    affine = np.eye(4)
    affine[:3, :2] = np.reshape(first.orientation or (), (2, 3)).T * (first.spacing or (1, 1))[::-1]
    affine[:3, 2], affine[:3, 3] = step, positions[0, 0]
    affine[:2] *= -1  # DICOM counts toward left and posterior.
    return affine
