"""What ties a layer to the record of its file, also where napari or another plugin opened that file."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import FlockError
from napari_flock.io.formats.opening import open_file
from napari_flock.io.image.channels import without_axes
from napari_flock.io.image.lazy import Window, rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.reading import read_image

ORIGIN_KEY = "napari_flock_origin"
"""The key of a layer's metadata that holds its `Origin`."""

_PROBE_SIDE = 16  # Too many pixels to agree by chance, and seldom more than one tile to decode.


@dataclass(frozen=True, eq=False)
class Origin:
    """The record that a layer shows, or that it was computed from.

    Attributes
    ----------
    record : ImageRecord
    axes : str
        The record's letter for each axis of the layer's array.
    data : array-like, optional
        The layer's array at full size, for as long as the record may be classified in its place.
    channel : int, optional
        The one channel of the record that the layer shows.
    is_result : bool
        Whether the layer holds classes or their confidence, not the record's values.
    files : tuple of Path
        For a result, all that its image and masks were read from.
    colours : tuple of int
        For the colour view of a cube, which counts as a result, the channels that it shows as red, green and blue.
    """

    record: ImageRecord
    axes: str
    data: Any = None
    channel: int | None = None
    is_result: bool = False
    files: tuple[Path, ...] = ()
    colours: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.data is not None:
            SHOWN.add(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        return self

    def __repr__(self) -> str:
        return f"Origin({self.record.path})"

    def fits(self, shape: Sequence[int]) -> bool:
        """Tell whether an array of this shape lies on the record's grid."""
        if len(shape) != len(self.axes):
            return False
        return tuple(size for size, axis in zip(shape, self.axes, strict=True) if axis != "C") == self.record.shape


SHOWN: weakref.WeakSet[Origin] = weakref.WeakSet()
"""The origins of the image layers that Flock has made, for where there is no window to look for them in."""


def recover_origin(path: str | None, data: Any) -> Origin | None:
    """Return what the file at ``path`` knows about ``data``, if its pixels show that it is that file's array."""
    if path is None or not Path(path).exists():
        return None
    try:
        # Other readers show the first image of a file, with all its bands.
        is_file = Path(path).is_file()
        whole = open_file(Path(path), 1) if is_file else read_image(path, lazy=True, every_band=True)
        for record in _orientations(without_axes(whole.indexed or whole, "C")):
            fitting = [origin for origin in _readings(record, len(data.shape)) if origin.fits(data.shape)]
            probes = [(window, record.read(window)[0]) for window in _probe_windows(record.shape)] if fitting else []
            for origin in fitting:
                shown = ImageRecord(data, origin.axes)
                chosen = slice(None) if origin.channel is None else slice(origin.channel, origin.channel + 1)
                if all(_agree(shown.read(window)[0], stored[chosen]) for window, stored in probes):
                    return origin
    except FlockError:
        pass  # A format that only its own plugin knows.
    return None


def _orientations(record: ImageRecord) -> Iterator[ImageRecord]:
    """Yield the record, and a volume also as other readers show it: as stored, or with its axes reversed."""
    yield record
    geometry, grid = record.geometry, record.geometry.scanner
    if grid is None or record.axes != "ZYX" or record.valid is not None:
        return
    for order in ((0, 1, 2), (2, 1, 0)):
        axes = [grid.order.index(axis) for axis in order]
        yield replace(
            record,
            data=rearranged(record.data, axes, [grid.flipped[axis] for axis in axes]),
            geometry=replace(
                geometry,
                spacing=geometry.spacing and tuple(geometry.spacing[axis] for axis in axes),
                scanner=replace(grid, order=order, flipped=(False,) * 3),
            ),
        )


def _readings(record: ImageRecord, n_axes: int) -> list[Origin]:
    """Return each way in which an array of ``n_axes`` axes could show the record, or one of its channels."""
    if n_axes == len(record.shape):
        return [Origin(record, record.pixel_axes, channel=channel) for channel in range(record.n_channels)]
    return [Origin(record, f"{record.pixel_axes[:at]}C{record.pixel_axes[at:]}") for at in reversed(range(n_axes))]


def _probe_windows(shape: tuple[int, ...]) -> list[Window]:
    """Return a few small windows, off the axes of symmetry, in which to compare a layer with its file."""
    return [
        tuple(
            slice(start := int(size * (share + 0.03 * dim)), start + (_PROBE_SIDE if dim >= len(shape) - 2 else 1))
            for dim, size in enumerate(shape)
        )
        for share in (0.23, 0.41, 0.62)
    ]


def _agree(shown: np.ndarray, stored: np.ndarray) -> bool:
    # The layer has one channel more where the file's last is alpha.
    return len(shown) <= len(stored) + 1 and np.array_equal(shown[: len(stored)], stored, equal_nan=True)
