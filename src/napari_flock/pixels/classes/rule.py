"""The rule from features to class numbers: a classifier, then a person's edits."""

from dataclasses import dataclass, replace

import numpy as np

from napari_flock.clustering.mixture import Mixture, posteriors
from napari_flock.pixels.classes.edits import Edit, Merge, Split
from napari_flock.pixels.classes.smoothing import Contest, contest
from napari_flock.pixels.prepare.gains import moved


@dataclass(frozen=True, eq=False)
class ClassRule:
    """The rule from features to class numbers: a mixture, then a person's edits."""

    mixture: Mixture
    edits: tuple[Edit, ...] = ()

    def decide(
        self,
        features: np.ndarray,
        shape: tuple[int, ...],
        valid: np.ndarray | None = None,
        pulls: dict[int, int] | None = None,
        *,
        with_chances: bool = False,
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the labels of a block of features (D, n_pixels) and, if asked, each class's probability."""
        outcome = contest(self.mixture, features, shape, valid, pulls or {})
        labels, count = outcome.winners, len(self.mixture)
        chances = list(_chances(self.mixture, features, outcome)) if with_chances else []
        for edit in self.edits:
            if isinstance(edit, Merge):
                lookup = edit.lookup(count)
                labels, count = lookup[labels], int(lookup.max())
                if with_chances:
                    chances = [
                        sum(chances[old - 1] for old in np.flatnonzero(lookup == new)) for new in range(1, count + 1)
                    ]
            else:
                outcome = contest(edit.halves, features, shape, labels == edit.number, pulls or {})
                labels, count = labels + ((labels > edit.number) | (outcome.winners == 2)), count + 1
                if with_chances:
                    at = edit.number - 1
                    chances[at : at + 1] = chances[at] * _chances(edit.halves, features, outcome)
        return labels, chances

    def moved(self, anchors: Mixture, moves: np.ndarray) -> "ClassRule":
        """Return the classes, and the halves of each split, moved as the ``anchors`` are in one image."""
        edits = (
            replace(edit, halves=moved(edit.halves, anchors, moves)) if isinstance(edit, Split) else edit
            for edit in self.edits
        )
        return ClassRule(moved(self.mixture, anchors, moves), tuple(edits))

    def of_points(self, features: np.ndarray) -> np.ndarray:
        """Return the class of each of the (D, n) points, each judged alone."""
        return self.decide(np.ascontiguousarray(features, np.float32), (features.shape[1],))[0]


def _chances(mixture: Mixture, features: np.ndarray, outcome: Contest) -> np.ndarray:
    """Return the components' probabilities, in which the neighbours redivide the share of the likeliest two."""
    with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
        chances = np.nan_to_num(posteriors(mixture.costs(features)), nan=1 / len(mixture))
    (at,) = np.nonzero((outcome.first != outcome.second).ravel())
    first, second = outcome.first.ravel()[at] - 1, outcome.second.ravel()[at] - 1
    both = chances[first, at] + chances[second, at]
    chances[first, at] = both * outcome.first_chance.ravel()[at]
    chances[second, at] = both - chances[first, at]
    return chances.reshape(-1, *outcome.first.shape)
