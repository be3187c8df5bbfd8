"""A person's changes to the classes. Each acts on the labels before it, so other classes keep every pixel."""

from dataclasses import dataclass

import numpy as np

from napari_flock.clustering.mixture import Mixture


@dataclass(frozen=True)
class Merge:
    """Join the classes, given in rising order, under the first one's number; later classes move down."""

    classes: tuple[int, ...]

    def lookup(self, count: int) -> np.ndarray:
        """Return the new number of each of ``count`` classes, after a leading 0."""
        numbers = np.cumsum(~np.isin(np.arange(count + 1), self.classes[1:])) - 1
        numbers[list(self.classes)] = self.classes[0]
        return numbers.astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Split:
    """Divide a class by two components. The darker keeps its number, and the lighter takes the next."""

    number: int
    halves: Mixture


Edit = Merge | Split
