"""What a batch did, in figures and in words."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from napari_flock.pixels.classification import PixelModel
from napari_flock.workflows.inputs.discovery import passed_over_lines

_MOST_NAMES_IN_A_LINE = 5  # Enough to see which they are, within one line of a terminal.
_REFIT = (
    "A faulty image that helped to find the classes can spoil them for all. "
    "Mend or remove it, and find them again (--overwrite)."
)


@dataclass
class BatchReport:
    """What a batch did.

    Attributes
    ----------
    folder : Path
        Where the outputs are.
    model : PixelModel or None
        The shared model; None if each image had its own, or if no image could be read.
    written, resumed : list of Path
        The label files written now, and those that an earlier run had finished.
    failures : dict
        The message for each input that has no labels, by its name.
    poor_fits : list of str
        The names of the images to look at: the model fits them poorly, or they are unlike the others.
    reasons : dict
        For each of those, what is amiss and what to do.
    table : pandas.DataFrame
        A row for each image, frame and class, as in ``volumes.csv`` or ``areas.csv``.
    objects, counts : pandas.DataFrame
        If objects were asked for, a row for each and for each image, as in ``objects.csv`` and ``counts.csv``.
    rates : pandas.DataFrame
        If their crops were labelled, a row for each group of images and each label, as in ``rates.csv``.
    summaries : list of Path
        The tables and pages of overlays written.
    edited : list of str
        The names of the images whose label files were changed by hand, and are counted as they now are.
    notes : dict
        What reading an image and its masks found, as a list of sentences, by the image's name.
    teaching : list of str
        If examples taught the model, a sentence on each.
    passed_over : dict
        The reason for each image file that was met and not used, by its path.
    set_aside : dict
        The reason for each label file that was moved into the subfolder ``set-aside``, by its new path.
    uncounted : list of Path
        Label files in the folder that the table does not count, such as renamed copies.
    """

    folder: Path
    model: PixelModel | None = None
    written: list[Path] = field(default_factory=list)
    resumed: list[Path] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    poor_fits: list[str] = field(default_factory=list)
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    summaries: list[Path] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    notes: dict[str, list[str]] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)
    set_aside: dict[Path, str] = field(default_factory=dict)
    uncounted: list[Path] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    objects: pd.DataFrame = field(default_factory=pd.DataFrame)
    counts: pd.DataFrame = field(default_factory=pd.DataFrame)
    rates: pd.DataFrame = field(default_factory=pd.DataFrame)
    teaching: list[str] = field(default_factory=list)

    def outcome(self) -> str:
        """Say what is in the folder now."""
        done = len(self.written) + len(self.resumed)
        earlier = f" ({len(self.resumed)} by an earlier run)" if self.resumed else ""
        # An image whose objects or maps failed has labels all the same.
        labelled = set() if self.table.empty else set(self.table["image"])
        lines = [f"Labelled {done} of {done + len(self.failures.keys() - labelled)} images in {self.folder}{earlier}."]
        if self.summaries:
            lines.append(f"Also there: {', '.join(path.name for path in self.summaries)}.")
        if not self.table.empty and (others := self.table["image"].nunique() - done):
            lines.append(f"The table also has {others} image{'s' * (others > 1)} of earlier runs.")
        if not self.counts.empty:
            lines.append(f"Counted {len(self.objects):,} objects of {self.counts['name'].iloc[0]}.")
        if self.edited:
            lines.append(f"Edited by hand, kept, and counted as they now are: {', '.join(self.edited)}.")
        lines += [f"Moved to {path.parent.name}/{path.name}: {reason}." for path, reason in self.set_aside.items()]
        if self.uncounted:
            lines.append(f"In the folder, but not in the table: {_some([path.name for path in self.uncounted])}.")
        lines += [*passed_over_lines(self.passed_over), *self._note_lines()]
        if self.poor_fits:
            lines.append("Look at these, which come first in overlays.png and have poor_fit set in the table:")
            lines += [f"  {name}: {reason}" for name, reason in self.reasons.items()]
            if self.model is not None:
                lines.append(_REFIT)
        return "\n".join([*self.teaching, *lines])

    def _note_lines(self) -> list[str]:
        images: dict[str, list[str]] = defaultdict(list)
        for name, notes in self.notes.items():
            for note in notes:
                images[note].append(name)
        return [f"Note on {_some(names)}: {note}" for note, names in images.items()]

    def failure_lines(self) -> list[str]:
        """Say why each failed input has no labels."""
        return [f"Failed: {name}: {message}" for name, message in self.failures.items()]

    def summary(self) -> str:
        """Return the outcome and the failures as plain text."""
        return "\n".join([self.outcome(), *self.failure_lines()])


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES_IN_A_LINE
    return ", ".join(names[:_MOST_NAMES_IN_A_LINE]) + (f" and {more} more" if more > 0 else "")
