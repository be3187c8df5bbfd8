"""Finding the best few of many rows while scoring only a small share of them exactly."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from napari_flock.ranking.linear import Floats, Rows, best

# Each stage corrects the estimates, and costs a pass over all of them.
_STAGES = 3


def shortlisted(
    exact: Callable[[Rows], Floats],
    merit: Callable[[Floats], Floats],
    estimates: Floats,
    cells: NDArray[np.int16],
    length: int,
) -> tuple[Rows, Floats]:
    """Score about ``length`` rows, those most likely to have the highest merit; return their places and scores.

    Estimates are better at ordering the rows of one cell than at comparing cells. So the best row of every cell is
    scored first, and after each stage a cell's estimates are moved by the error seen in it so far.

    Parameters
    ----------
    exact : callable
        The scores at some places.
    merit : callable
        How much each of some scores is wanted.
    estimates, cells : ndarray of shape (n_rows,)
        A guess at each row's score, and the cell that it is in.
    """
    n_cells, merits = int(cells.max()) + 1, merit(estimates)
    tops = np.full(n_cells, -np.inf, np.float32)
    np.maximum.at(tops, cells, merits)
    leaders = np.flatnonzero(merits == tops[cells])
    places = leaders[np.unique(cells[leaders], return_index=True)[1]]
    scores = exact(places)
    for _ in range(_STAGES):
        counts = np.bincount(cells[places], minlength=n_cells)
        errors = np.bincount(cells[places], scores - estimates[places], n_cells) / np.maximum(counts, 1)
        # The error that a cell's few scores show is itself unsure, so a cell seen less gets the benefit of the doubt.
        doubt = errors.std() / np.sqrt(np.maximum(counts, 1))
        merits = merit(estimates + errors.astype(np.float32)[cells]) + doubt.astype(np.float32)[cells]
        merits[places] = -np.inf
        more = best(merits, min(length // _STAGES, len(merits) - len(places)))
        places, scores = np.append(places, more), np.append(scores, exact(more))
    order = np.argsort(places)
    return places[order], scores[order]
