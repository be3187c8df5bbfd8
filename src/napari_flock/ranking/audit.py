"""Estimating a label's precision, and what is still unfound, from a blind sample of the unmarked images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_flock.errors import InputError
from napari_flock.ranking.linear import Rows

# Simulated totals. Fifty lie beyond each end of a 95% interval, which holds the ends steady at little cost.
_DRAWS = 2000
# Sets the number of strata. More strata follow the scores better, but each then has fewer answers to go by.
_LEAST_PER_STRATUM = 8


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


class Seen(NamedTuple):
    """The unmarked images on one side of the threshold, how many of them were judged, and how many of those fit."""

    size: int
    judged: int
    fit: int

    @property
    def is_whole(self) -> bool:
        """Whether none is left unseen."""
        return self.judged == self.size


@dataclass(frozen=True)
class Estimate:
    """What an audit found.

    Attributes
    ----------
    precision : Interval or None
        The share of true yes among the unmarked images above the threshold; None if there are none.
    unfound : Interval
        The number of true yes among all unmarked images.
    missed : Interval
        The number of true yes at or below the threshold.
    above, below : Seen
        How much of each side was judged. Where all of it was, its figures are counts and no estimates.
    """

    precision: Interval | None
    unfound: Interval
    missed: Interval
    above: Seen
    below: Seen


@dataclass(frozen=True, eq=False)
class Audit:
    """A random sample, stratified by score.

    Attributes
    ----------
    rows : ndarray
        The rows to show, shuffled so that their order tells nothing.
    strata : ndarray
        The stratum of each of them.
    sizes : ndarray
        The number of unmarked images in each stratum.
    above : ndarray of bool
        Which strata lie above the threshold.
    """

    rows: Rows
    strata: Rows
    sizes: Rows
    above: NDArray[np.bool_]

    def estimate(self, answers: Mapping[int, bool]) -> Estimate:
        """Return the estimates, given whether each row fits. Rows with no answer are left out."""
        answered = np.array([row in answers for row in self.rows.tolist()], bool)
        if not answered.any():
            raise InputError("None of the audit's images has an answer yet.")
        fits = [bool(answers[row]) for row in self.rows[answered].tolist()]
        seen, hits = (np.bincount(self.strata[answered], w, len(self.sizes)) for w in (None, np.array(fits, float)))
        everything = np.ones_like(self.above)
        right, unfound, missed = (
            _total(self.sizes[part], seen[part], hits[part]) for part in (self.above, everything, ~self.above)
        )
        above, below = (
            Seen(*(int(counts[side].sum()) for counts in (self.sizes, seen, hits)))
            for side in (self.above, ~self.above)
        )
        precision = Interval(*(count / above.size for count in right)) if above.size else None
        return Estimate(precision, unfound, missed, above, below)


def draw_audit(
    rows: ArrayLike, scores: ArrayLike, *, threshold: float = 0.5, size: int = 100, random_state: int | None = None
) -> Audit:
    """Draw an audit of up to ``size`` of the unmarked ``rows``, given their ``scores``.

    Strata are narrow near the threshold, where the mistakes are, and grow fourfold away from it.
    """
    rows, scores = np.asarray(rows, np.intp), np.asarray(scores, float)
    if rows.ndim != 1 or rows.shape != scores.shape or np.isnan(scores).any():
        raise InputError(f"An audit needs one score for each row, not {scores.size} for {rows.size}.")
    if not len(rows):
        raise InputError("There are no unmarked images left to audit.")
    if size < 2:
        raise InputError(f"An audit needs at least 2 images, not {size}.")
    rng = np.random.default_rng(random_state)
    order = np.lexsort((rng.random(len(rows)), np.abs(scores - threshold)))
    high, low = order[scores[order] > threshold], order[scores[order] <= threshold]
    quota = min(len(high), max(1, round(0.4 * size), size - len(low)))
    groups, counts, above = [], [], []
    for side, wanted in ((high, quota), (low, min(len(low), size - quota))):
        for group, count in _strata(side, wanted):
            groups.append(group)
            counts.append(count)
            above.append(side is high)
    picked = np.concatenate(
        [rng.choice(group, count, replace=False) for group, count in zip(groups, counts, strict=True)]
    )
    shuffle = rng.permutation(len(picked))
    strata = np.repeat(np.arange(len(groups)), counts)
    return Audit(rows[picked][shuffle], strata[shuffle], np.array([len(group) for group in groups]), np.array(above))


def _strata(side: Rows, wanted: int) -> list[tuple[Rows, int]]:
    """Cut one side of the threshold into strata, and share ``wanted`` draws by the square root of their sizes."""
    if not len(side):
        return []
    count = int(np.clip(min(wanted // (2 * _LEAST_PER_STRATUM), np.log(len(side) / wanted) / np.log(4) + 1), 1, 4))
    groups = np.split(side, [len(side) // 4**step for step in range(count - 1, 0, -1)])
    shares = np.cumsum(np.sqrt([len(group) for group in groups]))
    draws = np.diff(np.round(wanted * shares / shares[-1]).astype(int), prepend=0)
    return [(group, min(len(group), int(draw))) for group, draw in zip(groups, draws, strict=True)]


def _total(sizes: Rows, seen: NDArray[Any], hits: NDArray[Any]) -> Interval:
    """Estimate the yes in some strata: those seen, plus a simulated count among those not seen.

    Each stratum's share has a beta posterior. For the upper end its prior leans to yes, so that a stratum in which
    none turned up may still hide some; for the lower end it leans to no.
    """
    rng = np.random.default_rng(0)
    unseen, misses = (sizes - seen).astype(np.int64), seen - hits

    def bound(extra_yes: float, extra_no: float, percent: float) -> float:
        shares = rng.beta(hits + extra_yes, misses + extra_no, (_DRAWS, len(sizes)))
        return float(hits.sum() + np.percentile(rng.binomial(unseen, shares).sum(axis=1), percent))

    value = float(hits.sum() + unseen @ np.where(seen > 0, hits / np.maximum(seen, 1), 0.5))
    return Interval(value, min(value, bound(0.05, 0.7, 2.5)), max(value, bound(0.7, 0.05, 97.5)))
