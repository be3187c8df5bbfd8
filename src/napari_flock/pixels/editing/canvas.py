"""A model's labels, with what a person has painted over them.

Painted pixels are found by comparing the array with what was put there. So it may be changed by any means: a viewer's
brush, that viewer's own undo, or plain indexing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.execution import Job
from napari_flock.pixels.settings import LARGEST_CODE

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.pixels.classification import Classification, PixelModel

_MOST_REPAINTED = 1 << 20  # Correcting a table holds every painted pixel's values; past this, a pass by blocks is made.


@dataclass(frozen=True, eq=False)
class PaintedPixels:
    """Pixels painted while ``model`` was shown: their flat indices and the labels that they were given.

    They are always carried over from that model, so going to fewer classes and back loses nothing.
    """

    model: PixelModel
    indices: np.ndarray
    labels: np.ndarray

    def under(self, model: PixelModel) -> np.ndarray:
        """Return the labels that these pixels have among the classes of ``model``."""
        labels, made = self.labels.astype(int), self.model.lesson.merges if self.model.lesson else ()
        # A label above the last found class stays that far above it.
        lookup, own = self.model.correspondence(model), labels - self.model.n_found
        labels = np.where(own > 0, own + model.n_found, lookup[labels.clip(max=len(lookup) - 1)])
        for codes in model.lesson.merges if model.lesson else ():
            if codes not in made:
                labels[np.isin(labels, codes)] = codes[0]
        return labels.clip(max=LARGEST_CODE)


class Canvas:
    """The labels of a ``result``, and the ``painted`` pixels that were carried over onto them.

    Attributes
    ----------
    labels : array of uint8 or uint16
        A new array to paint on, or the result's own if that is lazy.
    """

    def __init__(self, result: Classification, painted: tuple[PaintedPixels, ...] = ()) -> None:
        self.result, self._carried = result, painted
        self._measured: pd.DataFrame | None = None
        self.labels: Any = result.labels if self.is_lazy else self._rendered()

    @property
    def is_lazy(self) -> bool:
        """Whether the labels are computed as they are looked at, and so cannot be painted."""
        return not isinstance(self.result.labels, np.ndarray)

    def painted(self) -> tuple[PaintedPixels, ...]:
        """Return the pixels that were carried over, and then any that have been changed in `labels` since."""
        if self.is_lazy:
            return ()
        labels = self.labels
        indices = np.flatnonzero(labels != (self._rendered() if self._carried else self.result.labels))
        if not indices.size:
            return self._carried
        return (
            *self._carried,
            PaintedPixels(self.result.model, indices, labels[np.unravel_index(indices, labels.shape)]),
        )

    def table(self, job: Job) -> pd.DataFrame:
        """Return the exact table of `labels`. Only the first call takes a pass over the image."""
        from napari_flock.pixels.apply.table import repainted

        labels, result = self.labels, self.result
        if self._measured is None:
            self._measured = result.measure(progress=job.report, cancel=job.cancel)
        changed = np.empty(0, np.intp) if self.is_lazy else np.flatnonzero(labels != result.labels)
        if not changed.size:
            return self._measured
        if changed.size > _MOST_REPAINTED:
            return result.measure(labels, progress=job.report, cancel=job.cancel)
        indices = np.unravel_index(changed, labels.shape)
        return repainted(self._measured, result.record, indices, result.labels[indices], labels[indices])

    def _rendered(self) -> np.ndarray:
        carried = [(pixels.indices, pixels.under(self.result.model)) for pixels in self._carried]
        largest = max([self.result.model.codes[-1], *(int(values.max(initial=0)) for _, values in carried)])
        labels: np.ndarray = self.result.labels.astype(np.min_scalar_type(largest), order="C")
        for indices, values in carried:
            labels.reshape(-1)[indices] = values
        if carried and (examples := self.result.examples) is not None:  # They keep their class, whatever is painted.
            where = examples.indices()[0]
            labels[where] = self.result.labels[where]
        return labels
