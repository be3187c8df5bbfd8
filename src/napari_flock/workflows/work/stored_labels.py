"""Labels that come from a file and have no model: they can be painted, named and counted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.analysis.taught import TaughtPixels
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.legend import LegendEntry, default_color, default_name
from napari_flock.pixels.settings import LARGEST_CODE

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 255  # What a palette of 8 bits holds. More labels than that are objects rather than classes.


@dataclass(frozen=True, eq=False)
class Legend:
    """The names and colours that labels have been given. It answers as a `ClassList` does.

    ``merges`` has the labels that were made one since the file was opened, each group with the lowest first.
    """

    names: Mapping[int, str] = field(default_factory=dict)
    colors: Mapping[int, str] = field(default_factory=dict)
    merges: tuple[tuple[int, ...], ...] = ()

    def name(self, label: int) -> str:
        """Return the name of the class."""
        return self.names.get(label) or default_name(label)

    def color(self, label: int) -> str:
        """Return the colour of the class as #rrggbb."""
        return self.colors.get(label) or default_color(label)

    def renamed(self, label: int, name: str) -> Legend:
        """Return these classes with one of them renamed."""
        LegendEntry(self.color(label), name)  # Refuses what a model would.
        return replace(self, names={**self.names, label: name})

    def recolored(self, label: int, color: str) -> Legend:
        """Return these classes with one of them in another colour."""
        return replace(self, colors={**self.colors, label: LegendEntry(color).color})

    def merged(self, labels: Iterable[int]) -> Legend:
        """Return these classes with several as one, which has the lowest number and the first name that was given."""
        first, *others = group = tuple(sorted(labels))
        named = [self.names[label] for label in group if self.name(label) != default_name(label)]
        names, colors = (
            {code: part[code] for code in part if code not in others} for part in (self.names, self.colors)
        )
        return Legend(names | ({first: named[0]} if named else {}), colors, (*self.merges, group))

    def described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return ``table`` with these names and colours."""
        return table.assign(name=table["class"].map(self.name), color=table["class"].map(self.color))


@dataclass(frozen=True, eq=False)
class StoredLabels:
    """Labels with their legend, on a grid.

    Attributes
    ----------
    labels : array-like of shape ``record.shape``
    legend : Legend
    record : ImageRecord
        The image that they lie on, or else their own grid.
    has_image : bool
        Whether ``record`` is an image.
    path : Path, optional
        Their file, if they are on its grid and so could take its place.
    teaching : TaughtPixels, optional
        That of the file.
    found_by, coverage, is_drawn
        As for `LabelImage`.
    """

    labels: Any
    legend: Legend
    record: ImageRecord
    has_image: bool
    path: Path | None = None
    teaching: TaughtPixels | None = None
    found_by: str | None = None
    coverage: Any = None
    is_drawn: bool = False

    def table(self, job: Job) -> pd.DataFrame:
        """Return the class table. An `InputError` says that the labels are too many to be classes."""
        from napari_flock.pixels.apply.table import measure
        from napari_flock.pixels.prepare.blocks import blocks_of

        blocks = blocks_of(ImageRecord(self.labels, self.record.pixel_axes))
        codes = set().union(*job.part(0, 0.3).map(_present, blocks, "Counting labels")) - {0}
        named = codes | set(self.legend.names)
        listed = sorted(named if len(named) <= MOST_ROWS else codes) or [1]  # An atlas's table names thousands.
        if len(listed) > MOST_ROWS or listed[-1] > LARGEST_CODE:
            raise InputError(
                f"There are {len(listed):,} labels, up to {listed[-1]:,}. A class table has at most {MOST_ROWS}, "
                f"up to {LARGEST_CODE:,}."
            )
        blank = [""] * len(listed)
        table = measure(self.record, self.labels, blank, blank, job.part(0.3, 1), means=self.has_image, codes=listed)
        return self.legend.described(table)


def _present(block: Any) -> list[int]:
    labels = block.read()[0].ravel()
    changes = labels[1:][labels[1:] != labels[:-1]]  # Sorting only the starts of runs is many times quicker.
    return [int(labels[0]), *np.unique(changes).tolist()]
