"""The choice of a count: the top of the scores, how often it held when the sample was redrawn, and that in words."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

CLEAR_LEAD = 0.15
"""The lead over one class from which classes are called clear. Brains have 0.25 or more, and gravel under 0.1."""

_CLOSE = 0.02  # About what the score changes by when a sample is redrawn.


class Redraws:
    """The counts that were chosen on redrawn samples. Each costs a whole search, so they are found when first read."""

    def __init__(self, counts: Sequence[int] | Callable[[], Sequence[int]] = ()) -> None:
        self._counts, self._lock = counts, threading.Lock()

    @property
    def are_made(self) -> bool:
        """Whether `counts` can be had without waiting."""
        return not callable(self._counts)

    @property
    def counts(self) -> tuple[int, ...]:
        """The count for each redraw."""
        with self._lock:
            if callable(self._counts):
                self._counts = self._counts()
            return tuple(self._counts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Redraws, (self.counts,)  # The sample does not travel with a model.


@dataclass(frozen=True, eq=False)
class CountChoice:
    """The count with the best score.

    Attributes
    ----------
    scores : dict
        The score of each count, as it was computed; minus infinity for a count that an index cannot rate.
    count : int
    is_clear : bool
        Whether the image has classes at all.
    redraws : Redraws
        None were made for a model of format 1.
    """

    scores: dict[int, float]
    count: int
    is_clear: bool
    redraws: Redraws = field(default_factory=Redraws)

    @property
    def firmness(self) -> float:
        """The share of redrawn samples that gave the same count; NaN if none was drawn."""
        counts = self.redraws.counts
        return counts.count(self.count) / len(counts) if counts else math.nan

    @property
    def rival(self) -> int | None:
        """Another count that won more than one redraw, or else that scores nearly as well; None if there is none."""
        wins = Counter(count for count in self.redraws.counts if count != self.count and count in self.scores)
        if wins and (most := wins.most_common(1)[0])[1] > 1:
            return most[0]
        others = [count for count in self.scores if count != self.count]
        best = max(others, key=self.scores.__getitem__, default=None)
        return best if best is not None and self.scores[self.count] - self.scores[best] < _CLOSE else None

    def verdict(self, asked: int | None) -> str:
        """Return the choice in plain sentences. ``asked`` is the count that the person gave, if any."""
        if asked is not None and asked not in self.scores:
            return f"The image has too few different values for {asked} classes."
        if not self.is_clear:
            weak = f" {self.count} classes score best, but hardly better than one." * (self.count > 1)
            return f"This image has no clear classes in its values.{weak}"
        if not (counts := self.redraws.counts):
            return f"{self.count} classes were chosen. This model does not record how firmly; classify again to see."
        held = counts.count(self.count)
        text = f"{self.count} classes score best, and did so in {held} of {len(counts)} redrawn samples."
        if (rival := self.rival) is None:
            return text
        name = "One class" if rival == 1 else f"{rival} classes"
        if (wins := counts.count(rival)) > 1:
            return f"{text} {name} won {wins} of them: look at both."
        return f"{text} {name} would do nearly as well: look at both."
