"""The objects of a class."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.analysis.class_map import as_class_map, codes_among, grid_of
from napari_flock.analysis.objects.blockwise import assembled, found_in_blocks
from napari_flock.analysis.remembering import remembered
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.record import ImageRecord, as_record

if TYPE_CHECKING:
    import pandas as pd

# A speck is too small to have a shape, and also far smaller than the objects around it. So neither the spots of an
# image that has only spots are lost, nor a small lesion beside a large one.
_LARGEST_SPECK, _SPECK_SHARE = 15, 1 / 10


@dataclass(frozen=True, eq=False, repr=False)
class Objects:
    """The objects of a class.

    Attributes
    ----------
    record : ImageRecord
        Their `labels`, on the image's grid.
    count : int
        They are numbered from 1 to this, through all frames.
    name : str
        That of the class.
    image : ImageRecord, optional
    notes : tuple of str
        How they were found and what was left out, in plain sentences.
    """

    record: ImageRecord
    count: int
    name: str
    image: ImageRecord | None
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"Objects(name={self.name!r}, count={self.count})"

    @property
    def labels(self) -> Any:
        """Each object's own number, as uint32; 0 elsewhere. Past 2**27 pixels it is kept compressed, and sliced."""
        return self.record.data

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each object: position, size, shape and the mean of each channel. It is measured on first use."""
        return self.measure()

    def measure(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> "pd.DataFrame":
        """Return `table`, with progress and cancel."""
        from napari_flock.analysis.objects.measuring import measured

        if "table" not in self.__dict__:
            self.__dict__["table"] = measured(self.record, self.count, self.image, Job(progress, cancel, "threads"))
        return self.table

    def summary(self) -> str:
        """Return the count and the notes as plain text."""
        frames = dict(zip(self.record.axes, self.record.shape, strict=True)).get("T", 1)
        summed = f", summed over {frames:,} frames" * (frames > 1)
        return " ".join([f"{self.count:,} object{'s' * (self.count != 1)} of {self.name}{summed}.", *self.notes])


def find_objects(
    labels: Any,
    classes: int | str | Sequence[int | str],
    *,
    image: Any = None,
    split: bool = True,
    min_pixels: int | None = None,
    border: bool = True,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> Objects:
    """Turn a class into objects, in 2-D or 3-D, frame by frame.

    Parameters
    ----------
    labels : Classification, array, LabelImage or path
    classes : int or str, or a list of them
        The class, by number or name; or several that make up the objects together.
    image : ImageRecord or array, optional
        The image of the labels, for its values and pixel size. A result has its own.
    split : bool, default True
        Whether touching objects are split. If not, each connected piece is one.
    min_pixels : int, optional
        Smaller objects are left out. By default only specks are; 0 keeps them too.
    border : bool, default True
        Whether objects that the image's border cuts are kept.
    progress, cancel, scheduler
        As for `classify`.
    """
    if min_pixels is not None and min_pixels < 0:
        raise InputError(f"The least size of an object is {min_pixels} pixels; it must be 0 or more.")
    image = None if image is None else as_record(image)
    source = as_class_map(labels) if image is None else replace(as_class_map(labels, grid_of(image)), image=image)
    codes = codes_among(source.names, classes)
    source = replace(source, image=source.image and replace(source.image, valid=None, keeps_gaps=True))
    source = source.with_labels(remembered(source.labels, source.record.axes))
    parts, wholes = found_in_blocks(source, codes, split, Job(progress, cancel, scheduler))
    pixels = np.bincount(wholes, np.concatenate([part.pixels for part in parts]))
    is_cut = np.bincount(wholes, np.concatenate([part.at_border for part in parts])) > 0

    least = max(_least_pixels(pixels) if min_pixels is None else min_pixels, 1)
    kept = pixels >= least
    notes = ["Touching objects are split at necks and seams." if split else "Each connected piece is one object."]
    if count := np.count_nonzero((pixels > 0) & ~kept):
        notes.append(f"{count:,} of fewer than {least:,} pixels {'is' if count == 1 else 'are'} left out.")
    if not border:
        count, kept = np.count_nonzero(kept & is_cut), kept & ~is_cut
        notes.append(f"{count:,} that the border cuts {'is' if count == 1 else 'are'} left out.")
    record = replace(source.record, data=assembled(source.record, parts, (kept.cumsum() * kept)[wholes]), levels=())
    return Objects(record, int(kept.sum()), " + ".join(map(source.name, codes)), source.image, tuple(notes))


def _least_pixels(pixels: np.ndarray) -> int:
    """Return the size under which an object is a speck. The typical object is that of the median pixel."""
    sizes = np.sort(pixels)
    typical = sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)]
    return int(min(_LARGEST_SPECK + 1, _SPECK_SHARE * typical))
