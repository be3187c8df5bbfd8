"""The names and colours of all the labels that a person may see."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from napari_flock.pixels.classes.legend import LegendEntry, default_name

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import PixelModel

# Vivid, so that a stroke shows on any grey, and unlike the colours of found classes.
_PAINTED_COLORS = ("#ff2d55", "#00e5ff", "#b4ff3d", "#d500f9", "#ff9100", "#7a5cff", "#00e676", "#ffea00")


@dataclass(frozen=True, eq=False)
class ClassList:
    """A model's classes, and any other labels that the user has painted or is about to.

    ``own_names`` and ``own_colors`` describe the latter, keyed by how far a label lies above the last found class.
    """

    model: PixelModel
    own_names: Mapping[int, str] = field(default_factory=dict)
    own_colors: Mapping[int, str] = field(default_factory=dict)

    def name(self, label: int) -> str:
        """Return the name of the class."""
        if label in self.model.codes:
            return self.model.names[self.model.codes.index(label)]
        return self.own_names.get(label - self.model.n_found, default_name(label))

    def color(self, label: int) -> str:
        """Return the colour of the class as #rrggbb."""
        if label in self.model.codes:
            return self.model.colors[self.model.codes.index(label)]
        above = label - self.model.n_found
        return self.own_colors.get(above, _PAINTED_COLORS[(above - 1) % len(_PAINTED_COLORS)])

    def renamed(self, label: int, name: str) -> ClassList:
        """Return these classes with one of them renamed."""
        if label in self.model.codes:
            return replace(self, model=self.model.renamed(label, name))
        LegendEntry(self.color(label), name)  # Refuses what a model would.
        return replace(self, own_names={**self.own_names, label - self.model.n_found: name})

    def recolored(self, label: int, color: str) -> ClassList:
        """Return these classes with one of them in another colour."""
        if label in self.model.codes:
            return replace(self, model=self.model.recolored(label, color))
        LegendEntry(color)  # Refuses what a model would.
        return replace(self, own_colors={**self.own_colors, label - self.model.n_found: color})

    def legend_for(self, labels: Iterable[int]) -> tuple[dict[int, str], dict[int, str]]:
        """Return the names and colours with which those of the labels that the model lacks would join it."""
        new = {label: label - self.model.n_found for label in labels if label not in self.model.codes}
        names = {label: self.own_names[above] for label, above in new.items() if above in self.own_names}
        return names, {label: self.color(label) for label in new}

    def with_model(self, model: PixelModel) -> ClassList:
        """Return the classes of a model that was taught more or less. One that it has lost keeps its name here."""
        lost = {
            code: entry
            for code, entry in zip(self.model.codes, self.model.legend, strict=True)
            if code not in model.codes
        }
        names = {code - model.n_found: entry.name for code, entry in lost.items() if entry.name}
        colors = {code - model.n_found: entry.color for code, entry in lost.items()}
        return ClassList(model, {**self.own_names, **names}, {**self.own_colors, **colors})

    def described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return ``table`` with these names and colours."""
        labels = table["class"].tolist()
        return table.assign(name=[self.name(c) for c in labels], color=[self.color(c) for c in labels])
