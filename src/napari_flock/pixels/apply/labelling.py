"""Applying classes to an image block by block, with no float copy of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_flock.clustering.mixture import Mixture, posteriors
from napari_flock.execution import Job
from napari_flock.pixels.apply.smoothing import STEPS, Contest, contest
from napari_flock.pixels.match.gains import Match, moved
from napari_flock.pixels.model.edits import Edit, Merge, Split
from napari_flock.pixels.prepare.blocks import Block
from napari_flock.pixels.prepare.sampling import unit_position
from napari_flock.pixels.prepare.shading import Shading
from napari_flock.pixels.prepare.space import FeatureSpace
from napari_flock.pixels.prepare.surround import Surround

_SLAB_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Classes:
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

    def moved(self, anchors: Mixture, moves: np.ndarray) -> "Classes":
        """Return the classes, and the halves of each split, moved as the ``anchors`` are in one image."""
        edits = (
            replace(edit, halves=moved(edit.halves, anchors, moves)) if isinstance(edit, Split) else edit
            for edit in self.edits
        )
        return Classes(moved(self.mixture, anchors, moves), tuple(edits))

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


@dataclass(frozen=True, eq=False)
class Labeller:
    """All that a thread, or another machine, needs to label any block of one image.

    ``scale`` and ``offset`` take stored values to real ones, and ``match`` takes those, after shading, to the
    model's. ``grid`` gives the length of each spatial axis by its position in the label image, and ``pulls`` the
    weight of the neighbours along it.
    """

    space: FeatureSpace
    classes: Classes
    scale: np.ndarray
    offset: np.ndarray
    match: Match
    shading: Shading | None
    surround: Surround | None
    grid: dict[int, int]
    pulls: dict[int, int]

    @property
    def halo(self) -> int:
        """The margin that makes a block's labels those of the whole image."""
        smoothed = STEPS * (1 + sum(isinstance(edit, Split) for edit in self.classes.edits)) if self.pulls else 0
        return smoothed + (self.surround.halo if self.surround else 0)

    def labels(self, block: Block) -> np.ndarray:
        """Return the labels of a block's core."""
        return self._decide(block, with_chances=False)[0][block.inner]

    def probabilities(self, block: Block) -> np.ndarray:
        """Return the (n_classes, ...) probabilities in a block's core; all are 0 where a pixel is left out."""
        labels, chances = self._decide(block, with_chances=True)
        return np.array([chance[block.inner] for chance in chances]) * (labels[block.inner] > 0)

    def confidence(self, block: Block) -> np.ndarray:
        """Return the probability of each pixel's own class in a block's core."""
        labels, chances = self._decide(block, with_chances=True)
        return np.select([labels == number + 1 for number in range(len(chances))], chances)[block.inner]

    def _decide(self, block: Block, *, with_chances: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        values, valid = block.read(self.surround)
        shape = values.shape[1:]
        if valid is not None and not with_chances and not valid.any():
            return np.zeros(shape, np.uint8), []
        gain, lift = self.match.gain, self.match.offset
        if gain.ndim == 2:  # A block lies in one frame.
            frame = block.core[block.record.pixel_axes.index("T")].start
            gain, lift = gain[frame], lift[frame]
        scale, offset, factors = self.scale * gain, self.offset * gain, None
        if self.shading is not None:
            along = [unit_position(np.arange(size)[block.padded[at]], size) for at, size in self.grid.items()]
            factors = self.shading.on_grid(along).reshape(-1, *shape)
        # Slabs along the first long axis keep the float copy small enough to stay in the cache.
        features = np.empty((len(self.space.shift), math.prod(shape)), np.float32)
        axis = next((at for at, size in enumerate(shape) if size > 1), 0)
        row = math.prod(shape[axis + 1 :])
        step = max(1, _SLAB_VALUES // (row * len(values)))
        for start in range(0, shape[axis], step):
            slab = (slice(None),) * (axis + 1) + (slice(start, start + step),)
            stored, part = values[slab], None if factors is None else factors[slab]
            if part is None or not lift.any():
                self.space.write_features(stored, scale, offset + lift, part, features, start * row)
            else:  # The match's offset comes after shading.
                column = (-1,) + (1,) * len(shape)
                with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
                    shaded = (stored * scale.reshape(column) + offset.reshape(column)) * part
                self.space.write_features(shaded, np.ones_like(lift), lift, None, features, start * row)
        return self.classes.decide(features, shape, valid, self.pulls, with_chances=with_chances)


def assemble(
    function: Callable[[Block], np.ndarray], blocks: Sequence[Block], out: np.ndarray, job: Job, step: str
) -> np.ndarray:
    """Fill ``out``, whose last axes are the image's, with ``function`` of each block."""
    for block, part in zip(blocks, job.map(function, blocks, step), strict=True):
        out[(slice(None),) * (out.ndim - len(block.core)) + block.core] = part
    return out
