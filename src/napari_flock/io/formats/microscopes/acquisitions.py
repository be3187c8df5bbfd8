"""What the reader of each microscope maker's format says of a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Place = Mapping[str, int]
"""An index along each of a file's axes but Y and X, by the maker's letter."""


@dataclass(frozen=True)
class Acquisition:
    """One array of a maker's file.

    Attributes
    ----------
    name : str
    sizes : dict
        The length of each axis. T, C, Z, Y and X are as in a record, and S holds red, green and blue. Any other
        axis, such as stage positions, runs over separate images, and is named in words.
    dtype : dtype
    read : callable
        Takes the open file, a `Place` without S, and slices of rows and columns. Returns (rows, columns) or
        (rows, columns, S). It must pickle.
    channel_names : sequence of str
    microns : dict
        The pixel size along each of Z, Y and X that the file calibrates.
    frame_seconds : float
    tile : int, optional
        The side of the windows in which a plane can be read; None if it is read whole.
    """

    name: str
    sizes: Mapping[str, int]
    dtype: Any
    read: Callable[[Any, Place, slice, slice], np.ndarray]
    channel_names: Sequence[str] = ()
    microns: Mapping[str, float] = field(default_factory=dict)
    frame_seconds: float = 0.0
    tile: int | None = None
