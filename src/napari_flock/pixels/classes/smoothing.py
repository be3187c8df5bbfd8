"""Giving pixels their classes under a Markov random field: each leans toward the class of its neighbours.

It is a mean-field solution of the Potts model between each pixel's two likeliest classes. All pixels update at
once, in integers, so a block with a margin of `STEPS` pixels gets exactly what the whole image would.
"""

import math
from dataclasses import dataclass

import numpy as np

from napari_flock.compilation import kernel
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.parts import PixelClassifier
from napari_flock.pixels.prepare.blocks import spatial_axes

STEPS = 3  # Each step reaches a pixel farther, and costs a pass and a pixel of every block's margin.
_PULL = 3.0  # In nats, from all of a pixel's neighbours together, at a smoothing of 1.
_NAT = 256  # A lead is counted in this many parts of a nat, so that it is an int16.
_SURE = 32  # A belief is counted out of this, so that the support of two neighbours is an int8.
_MOST_LEAD = 60.0  # In nats: twice the strongest pull, and with that pull still within an int16.
_RUN = 8192  # Pixels at a time, so that the costs of all classes stay in the cache.


@dataclass(frozen=True, eq=False)
class Contest:
    """Each pixel's two likeliest components, from 1 and 0 where it does not count, and the first one's lead."""

    first: np.ndarray
    second: np.ndarray
    lead: np.ndarray

    @property
    def winners(self) -> np.ndarray:
        """The component of each pixel."""
        return self.first + (self.lead < 0) * (self.second - self.first)

    @property
    def first_chance(self) -> np.ndarray:
        """The chance that a pixel is of its first component and not its second."""
        return 0.5 + 0.5 * np.tanh((self.lead + np.float32(0.5)) / (2 * _NAT))


def neighbour_pulls(record: ImageRecord, smoothing: float) -> dict[int, int]:
    """Return the weight of a neighbour along each axis of the label image; a nearer one weighs more."""
    axes = spatial_axes(record)
    in_space = [at for at, axis in enumerate(record.pixel_axes) if axis != "T"]
    spacing = dict(zip(in_space, record.geometry.spacing or (), strict=False))
    closeness = {at: 1 / (abs(spacing.get(at, 1.0)) or 1.0) for at in axes}
    unit = smoothing * _PULL * _NAT / _SURE / (2 * sum(closeness.values()) or 1)
    return {at: pull for at in axes if (pull := round(unit * closeness[at]))}


def contest(
    classifier: PixelClassifier,
    features: np.ndarray,
    shape: tuple[int, ...],
    valid: np.ndarray | None,
    pulls: dict[int, int],
) -> Contest:
    """Decide between the components for a block of ``shape``, from its float32 features (D, n_pixels)."""
    n = features.shape[1]
    first, second, lead = np.empty(n, np.uint8), np.empty(n, np.uint8), np.empty(n, np.int16)
    room, scratch = np.empty(len(classifier) * _RUN, np.float32), np.empty((4, _RUN), np.float32)
    counts = None if valid is None else valid.reshape(-1)
    for start in range(0, n, _RUN):
        run = slice(start, min(start + _RUN, n))
        if counts is None or counts[run].any():
            costs = room[: len(classifier) * (run.stop - start)].reshape(len(classifier), -1)
            classifier.write_costs(features, start, costs)
            _two_least(costs, scratch, first[run], second[run], lead[run])
    if counts is not None:
        first *= counts
        second *= counts
    outcome = Contest(first.reshape(shape), second.reshape(shape), lead.reshape(shape))
    return _smoothed(outcome, pulls) if pulls and len(classifier) > 1 else outcome


def _smoothed(outcome: Contest, pulls: dict[int, int]) -> Contest:
    # Inside a frame of pixels that do not count, every neighbour is a fixed step away in the flat array.
    shape = [size + 2 * (axis in pulls) for axis, size in enumerate(outcome.lead.shape)]
    inside = tuple(slice(1, -1) if axis in pulls else slice(None) for axis in range(len(shape)))
    first, second, own = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8), np.zeros(shape, np.int16)
    first[inside], second[inside], own[inside] = outcome.first, outcome.second, outcome.lead
    lead, belief = own.copy(), np.empty(own.size, np.uint8)
    for _ in range(STEPS):
        _believe(lead.ravel(), own.ravel(), belief)
        for axis, pull in pulls.items():
            _lean(first.ravel(), second.ravel(), belief, lead.ravel(), math.prod(shape[axis + 1 :]), pull)
    return Contest(outcome.first, outcome.second, lead[inside])


@kernel
def _two_least(
    costs: np.ndarray,
    scratch: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    lead: np.ndarray,
) -> None:
    n, least, next_least, best, next_best = costs.shape[1], scratch[0], scratch[1], scratch[2], scratch[3]
    for i in range(n):
        least[i], next_least[i], best[i], next_best[i] = costs[0, i], np.inf, 1, 1
    for k in range(1, costs.shape[0]):
        label = np.float32(k + 1)
        for i in range(n):
            cost, low, high = costs[k, i], least[i], next_least[i]
            # Sums in place of branches, which would compile to slow masked stores.
            wins, places = np.float32(cost < low), np.float32(cost < high)
            next_best[i] += places * (label - next_best[i]) + wins * (best[i] - label)
            best[i] += wins * (label - best[i])
            least[i], next_least[i] = min(low, cost), min(high, max(low, cost))
    for i in range(n):
        gap = next_least[i] - least[i]
        first[i], second[i] = np.int32(best[i]), np.int32(next_best[i])
        lead[i] = np.int32((gap if gap < np.float32(_MOST_LEAD) else np.float32(_MOST_LEAD)) * np.float32(_NAT))


@kernel
def _believe(lead: np.ndarray, own: np.ndarray, belief: np.ndarray) -> None:
    """Turn each lead into a chance out of `_SURE`, by a straight sigmoid, and reset it to the pixel's own."""
    for i in range(len(lead)):
        belief[i] = np.int16(min(max(lead[i], np.int16(-2 * _NAT)), np.int16(2 * _NAT)) + 2 * _NAT + 16) >> 5
        lead[i] = own[i]


@kernel
def _lean(first: np.ndarray, second: np.ndarray, belief: np.ndarray, lead: np.ndarray, stride: int, pull: int) -> None:
    """Add the pull of the two neighbours that lie ``stride`` away."""
    mine, my_next, leads = first[stride:], second[stride:], lead[stride:]
    far, far_next, far_belief = first[2 * stride :], second[2 * stride :], belief[2 * stride :]
    for i in range(len(far)):
        a, b = mine[i], my_next[i]
        support = np.int8(belief[i]) * ((first[i] == a) - (first[i] == b)) + np.int8(far_belief[i]) * (
            (far[i] == a) - (far[i] == b)
        )
        support += (_SURE - np.int8(belief[i])) * ((second[i] == a) - (second[i] == b))
        support += (_SURE - np.int8(far_belief[i])) * ((far_next[i] == a) - (far_next[i] == b))
        leads[i] += pull * np.int8(support)
