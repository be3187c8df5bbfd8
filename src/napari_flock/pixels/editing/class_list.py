"""The names and colours of all the labels that a person may see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from napari_flock.pixels.classes.legend import LegendEntry

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import PixelModel

_PAINTED_COLORS = ("#d9d9d9", "#ff3d7f", "#7a5cff", "#b4ff3d", "#5c4033")


@dataclass(frozen=True, eq=False)
class ClassList:
    """A model's classes, followed by any that the user has painted with higher labels.

    ``own_names`` and ``own_colors`` describe the latter, keyed by how far a label lies above the model's last.
    """

    model: PixelModel
    own_names: Mapping[int, str] = field(default_factory=dict)
    own_colors: Mapping[int, str] = field(default_factory=dict)

    def name(self, label: int) -> str:
        """Return the name of the class."""
        above = label - self.model.n_clusters
        return self.model.names[label - 1] if above <= 0 else self.own_names.get(above, f"painted {above}")

    def color(self, label: int) -> str:
        """Return the colour of the class as #rrggbb."""
        above = label - self.model.n_clusters
        return (
            self.model.colors[label - 1]
            if above <= 0
            else self.own_colors.get(above, _PAINTED_COLORS[(above - 1) % len(_PAINTED_COLORS)])
        )

    def renamed(self, label: int, name: str) -> ClassList:
        """Return these classes with one of them renamed."""
        if label <= self.model.n_clusters:
            return replace(self, model=self.model.renamed(label, name))
        LegendEntry(self.color(label), name)  # Refuses what a model would.
        return replace(self, own_names={**self.own_names, label - self.model.n_clusters: name})

    def recolored(self, label: int, color: str) -> ClassList:
        """Return these classes with one of them in another colour."""
        if label <= self.model.n_clusters:
            return replace(self, model=self.model.recolored(label, color))
        LegendEntry(color)  # Refuses what a model would.
        return replace(self, own_colors={**self.own_colors, label - self.model.n_clusters: color})

    def described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return ``table`` with these names and colours."""
        labels = table["class"].tolist()
        return table.assign(name=[self.name(c) for c in labels], color=[self.color(c) for c in labels])
