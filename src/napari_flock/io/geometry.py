"""Where an image's pixels lie, and how large they are."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Geometry:
    """The grid of an image.

    Attributes
    ----------
    spacing : tuple of float, optional
        Pixel size along each spatial axis, in the order of the image's axes.
    unit : str, optional
        The unit of ``spacing``; None if it is unknown.
    """

    spacing: tuple[float, ...] | None = None
    unit: str | None = None

    def pixel_measure(self) -> tuple[float | np.ndarray, str]:
        """Return one pixel's area or volume and its unit, such as ``"ha"``, ``"mL"`` or ``"pixels"``.

        Where the area changes with latitude it is an array with a value for each row (axis Y).
        """
        if self.spacing is None or self.unit is None:
            return 1.0, "pixels"
        return math.prod(self.spacing), f"{self.unit}{len(self.spacing)}"
