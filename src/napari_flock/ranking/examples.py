"""The marks that a saved model brings along, so that it can go on learning in another folder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_flock.ranking.linear import Floats, Rows, unit

UNKNOWN = -1
# Rounding moves a stored row by far less than this, and two different images lie much further apart.
_SAME_ROW = 1e-4


class MarkedRows(NamedTuple):
    """Rows with their marks, of shape (n_rows, n_classes): 1 for yes, 0 for no, or `UNKNOWN`."""

    rows: Floats
    marks: NDArray[np.int8]

    @classmethod
    def of(cls, rows: Floats, yes: NDArray[np.bool_], views: Sequence[int]) -> "MarkedRows":
        """Return one label's examples, each once, with every view at length 1 as in a folder's rows."""
        rows, first = np.unique(rows, axis=0, return_index=True)
        parts = np.split(rows, np.cumsum(views)[:-1], axis=1)
        for part in parts:
            part[~part.any(axis=1), -1] = 1
        return cls(np.hstack([unit(part) for part in parts]), yes[first, None].astype(np.int8))

    def classes(self) -> NDArray[np.intp]:
        """Return the class of each example, or -1 for one that has only noes."""
        return np.where((self.marks == 1).any(axis=1), self.marks.argmax(axis=1), -1)

    def where(self, chosen: NDArray[np.bool_] | Rows) -> "MarkedRows":
        """Return some of the examples."""
        return MarkedRows(self.rows[chosen], self.marks[chosen])

    def about(self, places: Sequence[int | None]) -> "MarkedRows":
        """Return what the examples say of some classes. None stands for a class that they do not have."""
        other = np.where((self.marks == 1).any(axis=1), 0, UNKNOWN)
        marks = np.column_stack([other if place is None else self.marks[:, place] for place in places])
        return MarkedRows(self.rows, marks.astype(np.int8)).where((marks != UNKNOWN).any(axis=1))

    def apart_from(self, marked: Floats) -> "MarkedRows":
        """Return those whose image is not among the rows ``marked``: a new answer takes the place of an old one."""
        kept = np.ones(len(self.rows), bool)
        lengths = np.einsum("ij,ij->i", self.rows, self.rows)
        for start in range(0, len(marked), 1024):
            kept &= (self.rows @ marked[start : start + 1024].T).max(axis=1) < lengths - _SAME_ROW
        return self.where(kept)
