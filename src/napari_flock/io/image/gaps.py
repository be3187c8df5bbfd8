"""Classifying a pixel that has no temperature by its other bands."""

from collections.abc import Sequence

import numpy as np

from napari_flock.io.image.sampled import has_data

_DONORS = 2048  # Enough for a cover of 1% to have twenty, and few enough that a search takes microseconds.


class StandIns:
    """Lends a gap in one band the value of the pixel that is most like it in the ``others``.

    A constant, or a fitted value, would give the gap a spread of its own, and so make it a class.
    """

    def __init__(self, sample: np.ndarray, nodata: Sequence[float | None], band: int, others: list[int]) -> None:
        from scipy.spatial import KDTree

        whole = np.flatnonzero(np.logical_and.reduce([has_data(sample[at], nodata[at]) for at in (band, *others)]))
        donors = sample[:, np.random.default_rng(0).permutation(whole)[:_DONORS]]
        self._values, self._others = donors[band], others
        if len(self):
            spread = donors[others].std(axis=1, dtype=float)
            self._spread = np.where(spread > 0, spread, 1)
            self._tree = KDTree(donors[others].T / self._spread)

    def __len__(self) -> int:
        return len(self._values)

    def of(self, pixels: np.ndarray) -> np.ndarray:
        """Return a value for each of the (n_channels, n) pixels."""
        return np.asarray(self._values[self._tree.query(pixels[self._others].T / self._spread)[1]])
