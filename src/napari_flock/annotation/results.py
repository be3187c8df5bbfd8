"""What the suggester hands back: groups, scores and the samples of audits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_flock.ranking.audit import Audit, Estimate, Interval


class Group(NamedTuple):
    """One of a label's sub-concepts: marked images that are typical of it, and unmarked ones predicted to belong."""

    examples: list[str]
    members: list[str]


@dataclass(frozen=True)
class AuditSample:
    """Unmarked images to be judged without their scores, drawn at random from each range of scores."""

    paths: list[str]
    _audit: Audit
    _below: frozenset[str]

    def estimate(self, answers: Mapping[str, bool]) -> Estimate:
        """Return ``precision``, ``unfound`` and ``missed``, each with a ``value`` and a 95% ``low`` and ``high``.

        They are the share of true positives above the threshold, the positives that neither the marks nor these
        answers have found, and those of them that lie below the threshold.
        """
        rows = dict(zip(self.paths, self._audit.rows.tolist(), strict=True))
        estimate = self._audit.estimate({rows[path]: answer for path, answer in answers.items() if path in rows})
        found = {path for path in rows if answers.get(path)}
        unfound, missed = (
            Interval(*(max(0.0, bound - len(known)) for bound in interval))
            for interval, known in ((estimate.unfound, found), (estimate.missed, found & self._below))
        )
        return replace(estimate, unfound=unfound, missed=missed)


@dataclass(frozen=True, eq=False)
class Scores:
    """A label's score, from 0 to 1, for each unmarked image. ``files`` are places in `Annotator.paths`."""

    files: np.ndarray
    values: np.ndarray
    all_paths: list[str]

    def above(self, threshold: float) -> int:
        """Count the images that the threshold would predict to be yes."""
        return int(np.count_nonzero(self.values > threshold))

    def near(self, threshold: float, n: int = 50) -> dict[str, float]:
        """Return the scores of the images just above and just below the threshold, highest first."""
        start = max(0, min(self.above(threshold) - n // 2, len(self.values) - n))
        return {self.all_paths[self.files[at]]: float(self.values[at]) for at in self._order[start : start + n]}

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.values, kind="stable")


@dataclass(frozen=True)
class SortingEstimate:
    """How many of the images that have no answer would get a wrong class.

    Attributes
    ----------
    remaining : int
        The images that have no answer.
    wrong : Interval
        The mistakes to expect among them, with a 95% interval.
    confusions : list of (str, str, float)
        Pairs of classes with the mistakes to expect between them, most first.
    n_drawn : int
        The randomly drawn images on which the model was checked.
    untaught : list of str
        The classes that have no example yet, and so are never predicted.
    """

    remaining: int
    wrong: Interval
    confusions: list[tuple[str, str, float]]
    n_drawn: int
    untaught: list[str]

    def __str__(self) -> str:
        value, low, high = self.wrong
        text = f"About {value:,.0f} of the other {self.remaining:,} would be wrong (95%: {low:,.0f} to {high:,.0f})."
        if self.untaught:
            return f"{text} No example yet of: {', '.join(self.untaught[:3])}{', …' if self.untaught[3:] else '.'}"
        pairs = [f"{first} and {second}" for first, second, count in self.confusions[:2] if count >= 0.5]
        return text + (f" Most confused: {'; '.join(pairs)}." if pairs else "")
