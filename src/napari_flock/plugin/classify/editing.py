"""A classification while it is being corrected: its classes, their history, and what was painted over it.

napari reports neither what a brush changed nor an undo in any public form. So painted pixels are found by
comparing the layer with what we put there, which also catches changes made from the console.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.execution import Job

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import Classification, PixelModel

_PAINTED_COLORS = ("#d9d9d9", "#ff3d7f", "#7a5cff", "#b4ff3d", "#5c4033")
_LARGEST_LABEL = 255
_MOST_PIXELS_AHEAD = 1500**2
_MOST_REPAINTED = 1 << 20


@dataclass(frozen=True, eq=False)
class Classes:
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

    def renamed(self, label: int, name: str) -> Classes:
        """Return these classes with one of them renamed."""
        if label <= self.model.n_clusters:
            return replace(self, model=self.model.renamed(label, name))
        return replace(self, own_names={**self.own_names, label - self.model.n_clusters: name})

    def recolored(self, label: int, color: str) -> Classes:
        """Return these classes with one of them in another colour."""
        if label <= self.model.n_clusters:
            return replace(self, model=self.model.recolored(label, color))
        return replace(self, own_colors={**self.own_colors, label - self.model.n_clusters: color})

    def described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return ``table`` with these names and colours."""
        labels = table["class"].tolist()
        return table.assign(name=[self.name(c) for c in labels], color=[self.color(c) for c in labels])


@dataclass(frozen=True, eq=False)
class Strokes:
    """Pixels painted while ``model`` was shown: their flat indices and the labels that they were given.

    They are always carried over from that model, so going to fewer classes and back loses nothing.
    """

    model: PixelModel
    indices: np.ndarray
    labels: np.ndarray

    def under(self, model: PixelModel) -> np.ndarray:
        """Return the labels that these pixels have among the classes of ``model``."""
        n_own = _LARGEST_LABEL - self.model.n_clusters
        own = np.arange(model.n_clusters + 1, model.n_clusters + 1 + n_own).clip(max=_LARGEST_LABEL)
        return np.concatenate([self.model.correspondence(model), own]).astype(np.uint8)[self.labels]


@dataclass(frozen=True, eq=False)
class Partition:
    """The model's own labels, and the strokes that were carried over onto them."""

    result: Classification
    strokes: tuple[Strokes, ...] = ()
    _measured: list[pd.DataFrame] = field(default_factory=list, init=False)

    @property
    def is_lazy(self) -> bool:
        """Whether the labels are computed as they are looked at, and so cannot be painted."""
        return not isinstance(self.result.labels, np.ndarray)

    def render(self) -> Any:
        """Return the data for the layer: a new array to paint on, or a lazy one, with its levels if it has any."""
        if self.is_lazy:
            levels = self.result.pyramid()
            return _with_overview(levels) if len(levels) > 1 else levels[0]
        labels = self.result.labels.copy(order="C")
        for strokes in self.strokes:
            labels.reshape(-1)[strokes.indices] = strokes.under(self.result.model)
        return labels

    def with_painting(self, shown: Any) -> Partition:
        """Return the partition that includes whatever has been painted on ``shown`` since `render`."""
        if self.is_lazy:
            return self
        changed = shown != (self.render() if self.strokes else self.result.labels)
        indices = np.flatnonzero(changed)
        if not indices.size:
            return self
        labels = shown[np.unravel_index(indices, shown.shape)]
        return replace(self, strokes=(*self.strokes, Strokes(self.result.model, indices, labels)))

    def table(self, shown: Any, job: Job) -> pd.DataFrame:
        """Return the exact table of ``shown``. Only the first call takes a pass over the image."""
        from napari_flock.pixels.apply.table import repainted

        if not self._measured:
            self._measured.append(self.result.measure(progress=job.report, cancel=job.cancel))
        painted = np.empty(0, np.intp) if self.is_lazy else np.flatnonzero(shown != self.result.labels)
        if not painted.size:
            return self._measured[0]
        if painted.size > _MOST_REPAINTED:
            return self.result.measure(shown, progress=job.report, cancel=job.cancel)
        indices = np.unravel_index(painted, shown.shape)
        return repainted(self._measured[0], self.result.record, indices, self.result.labels[indices], shown[indices])


@dataclass(frozen=True, eq=False)
class Step:
    """An entry of the history: the classes on its far side, and whether pixels change class on the way."""

    classes: Classes
    action: str
    relabels: bool


@dataclass
class History:
    """The current classes, with the steps that can be undone and redone."""

    classes: Classes
    past: list[Step] = field(default_factory=list)
    future: list[Step] = field(default_factory=list)

    def take(self, step: Step) -> None:
        """Go to the classes of ``step``: the last of `past`, the last of `future`, or a new edit."""
        back = replace(step, classes=self.classes)
        if self.past and step is self.past[-1]:
            self.past.pop()
            self.future.append(back)
        else:
            self.future = self.future[:-1] if self.future and step is self.future[-1] else []
            self.past.append(back)
        self.classes = step.classes


def _with_overview(levels: list[Any]) -> list[Any]:
    """Compute the small levels now, for napari would compute the first view on the GUI thread."""
    first = next((at for at in range(1, len(levels)) if levels[at].size <= _MOST_PIXELS_AHEAD), None)
    if first is None:
        return levels
    overview = np.asarray(levels[first])
    # Each level of a source without a pyramid costs a pass over it, so the others are cut from this one.
    picks = [
        [np.arange(size) * full // size for size, full in zip(level.shape, overview.shape, strict=True)]
        for level in levels[first + 1 :]
    ]
    return [*levels[:first], overview, *(overview[np.ix_(*indices)] for indices in picks)]
