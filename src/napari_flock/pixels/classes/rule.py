"""The rule from features to class numbers: a classifier, then a person's edits."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from napari_flock.clustering.mixture import posteriors
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.edits import Edit, Merge, Split
from napari_flock.pixels.classes.parts import Parts, PixelClassifier
from napari_flock.pixels.classes.smoothing import STEPS, Contest, contest
from napari_flock.pixels.prepare.block_values import BlockValues
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.space import FeatureSpace


@dataclass(frozen=True, eq=False)
class ClassRule:
    """The ``parts`` give each pixel a class, and the ``edits`` then act on those in turn.

    A split divides a class by its values, in ``space``, whatever features the class itself is known by.
    """

    parts: Parts
    space: FeatureSpace
    edits: tuple[Edit, ...] = ()

    def halo(self, record: ImageRecord, *, is_smoothed: bool) -> int:
        """Return the margin that makes a block's labels those of the whole image."""
        return self.parts.features.halo(record) + is_smoothed * STEPS * (1 + self._n_splits)

    def of_block(
        self, values: BlockValues, pulls: dict[int, int], *, with_chances: bool = False
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the labels of a padded block and, if asked, each class's probability."""
        if self.parts.features is self.space and not (with_chances or self._n_splits):  # No feature is needed twice.
            outcome = contest(self.parts.classifier, self.space.in_pieces(values), values.shape, values.valid, pulls)
            return self._edited(outcome.winners, [], np.empty(0), pulls)
        features = self.parts.features.of_block(values)
        in_space = self.space.of_block(values) if self._needs_values else features
        outcome = contest(self.parts.classifier, features, values.shape, values.valid, pulls)
        chances = list(chances_of(self.parts.classifier, features, outcome)) if with_chances else []
        return self._edited(outcome.winners, chances, in_space, pulls)

    def of_sample(self, sample: Sample, *, denoised: bool) -> np.ndarray:
        """Return the class of each sampled pixel, judged alone."""
        features = self.parts.features.of_sample(sample, denoised=denoised)
        in_space = self.space.of_sample(sample, denoised=denoised) if self._needs_values else features
        return self.after_edits(self.before_edits(features), in_space)

    def before_edits(self, features: np.ndarray) -> np.ndarray:
        """Return the classifier's class for each of the (D, n) points."""
        return contest(
            self.parts.classifier, np.ascontiguousarray(features, np.float32), features.shape[1:], None, {}
        ).winners

    def after_edits(self, labels: np.ndarray, in_space: np.ndarray) -> np.ndarray:
        """Return what the edits make of the classifier's ``labels``, for points that lie at ``in_space`` (D, n)."""
        return self._edited(labels, [], np.ascontiguousarray(in_space, np.float32), {})[0]

    @property
    def _n_splits(self) -> int:
        return sum(isinstance(edit, Split) for edit in self.edits)

    @property
    def _needs_values(self) -> bool:
        return self._n_splits > 0 and self.parts.features is not self.space

    def _edited(
        self, labels: np.ndarray, chances: list[np.ndarray], in_space: np.ndarray, pulls: dict[int, int]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        count = len(self.parts.classifier)
        for edit in self.edits:
            if isinstance(edit, Merge):
                lookup = edit.lookup(count)
                labels, count = lookup[labels], int(lookup.max())
                if chances:
                    chances = [
                        reduce(np.add, (chances[old - 1] for old in np.flatnonzero(lookup == new)))
                        for new in range(1, count + 1)
                    ]
            else:
                outcome = contest(edit.halves, in_space, labels.shape, labels == edit.number, pulls)
                labels, count = labels + ((labels > edit.number) | (outcome.winners == 2)), count + 1
                if chances:
                    at = edit.number - 1
                    chances[at : at + 1] = chances[at] * chances_of(edit.halves, in_space, outcome)
        return labels, chances


def chances_of(classifier: PixelClassifier, features: np.ndarray, outcome: Contest) -> np.ndarray:
    """Return the components' probabilities, in which the neighbours redivide the share of the likeliest two."""
    costs = np.empty((len(classifier), features.shape[1]), np.float32)
    classifier.write_costs(features, 0, costs)
    with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
        chances = np.nan_to_num(posteriors(costs), nan=1 / len(classifier))
    (at,) = np.nonzero((outcome.first != outcome.second).ravel())
    first, second = outcome.first.ravel()[at] - 1, outcome.second.ravel()[at] - 1
    both = chances[first, at] + chances[second, at]
    chances[first, at] = both * outcome.first_chance.ravel()[at]
    chances[second, at] = both - chances[first, at]
    return chances.reshape(-1, *outcome.first.shape)
