"""A folder's own groups, as DCPSO finds them with no marks."""

import numpy as np

from napari_flock.clustering.dcpso import DCPSO
from napari_flock.execution import one_blas_thread
from napari_flock.ranking.linear import Rows
from napari_flock.ranking.space import Space
from napari_flock.ranking.variety import CANDIDATES, spanning

# Of the group view, the directions that vary by at least this share of the first. The others hold no groups, and make
# DCPSO cut true ones into pieces.
_LEAST_VARIANCE = 0.15
# As many as DCPSO searches on.
_SAMPLE = 2048


def typical_of_groups(space: Space, rows: Rows, n: int) -> list[Rows]:
    """Return about ``n`` of ``rows`` in all that stand for each group, the largest group first."""
    rows = rows[:_SAMPLE]
    points = space.rows[rows, : space.embedding.views[0]]
    variances = points.var(axis=0)
    points = points[:, variances >= _LEAST_VARIANCE * variances.max()]
    labels = DCPSO().fit(points).labels_ if len(rows) > 2 else np.zeros(len(rows), int)
    groups = sorted((rows[labels == label][:CANDIDATES] for label in np.unique(labels)), key=len, reverse=True)
    with one_blas_thread:
        return [group[spanning(space.rows[group], space.rows[:0], max(1, n // len(groups)))] for group in groups]
