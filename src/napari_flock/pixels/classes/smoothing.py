"""Giving pixels their classes under a Markov random field: each leans toward the class of its neighbours.

It is a mean-field solution of the Potts model between each pixel's two likeliest classes. All pixels update at
once, in integers, so a block with a margin of `STEPS` pixels gets exactly what the whole image would.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from napari_flock.compilation import aligned, kernel
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.parts import PixelClassifier
from napari_flock.pixels.prepare.blocks import spatial_axes

STEPS = 3  # Each step reaches a pixel farther, and costs a pass and a pixel of every block's margin.
_PULL = 3.0  # In nats, from all of a pixel's neighbours together, at a smoothing of 1.
_NAT = 256  # A lead is counted in this many parts of a nat, so that it is an int16.
_SURE = 32  # A belief is counted out of this, so that the support of two neighbours is an int8.
_MOST_LEAD = 60.0  # In nats: twice the strongest pull, and with that pull still within an int16.
_RUN_COSTS = 2**17  # Costs at a time, of all classes: half a megabyte, which stays in the cache.
_STRIP = 512  # Pixels of a run at a time, so that their two least costs stay in the fastest cache.


@dataclass(frozen=True, eq=False)
class Contest:
    """Each pixel's two likeliest components, from 1 and 0 where it does not count, and the first one's lead."""

    first: np.ndarray
    second: np.ndarray
    lead: np.ndarray

    @property
    def winners(self) -> np.ndarray:
        """The component of each pixel."""
        return self.first + (self.lead < 0).view(np.uint8) * (self.second - self.first)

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
    features: np.ndarray | Iterable[np.ndarray],
    shape: tuple[int, ...],
    valid: np.ndarray | None,
    pulls: dict[int, int],
) -> Contest:
    """Decide between the components for a block of ``shape``, by its float32 features (D, n_pixels) or their pieces."""
    n, done = math.prod(shape), 0
    first, second, lead = np.empty(n, np.uint8), np.empty(n, np.uint8), np.empty(n, np.int16)
    length = max(_RUN_COSTS // len(classifier) // _STRIP, 1) * _STRIP
    room, scratch = aligned(len(classifier) * length), aligned(4, _STRIP)
    counts = None if valid is None else valid.reshape(-1)
    for piece in [features] if isinstance(features, np.ndarray) else features:
        for start in range(0, piece.shape[1], length):
            run = slice(done + start, done + min(start + length, piece.shape[1]))
            if counts is None or counts[run].any():
                costs = room[: len(classifier) * (run.stop - run.start)].reshape(len(classifier), -1)
                classifier.write_costs(piece, start, costs)
                _two_least(costs, scratch, first[run], second[run], lead[run])
        done += piece.shape[1]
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
    least, next_least, best, next_best = scratch[0], scratch[1], scratch[2], scratch[3]
    for start in range(0, costs.shape[1], _STRIP):
        n, row = min(_STRIP, costs.shape[1] - start), costs[0, start:]
        for i in range(n):
            least[i], next_least[i], best[i], next_best[i] = row[i], np.inf, 1, 1
        for k in range(1, costs.shape[0]):
            label, row = np.float32(k + 1), costs[k, start:]
            for i in range(n):
                cost, low, high = row[i], least[i], next_least[i]
                # Sums in place of branches, which would compile to slow masked stores.
                wins, places = np.float32(cost < low), np.float32(cost < high)
                next_best[i] += places * (label - next_best[i]) + wins * (best[i] - label)
                best[i] += wins * (label - best[i])
                least[i], next_least[i] = min(low, cost), min(high, max(low, cost))
        firsts, seconds, leads = first[start:], second[start:], lead[start:]
        for i in range(n):
            gap = next_least[i] - least[i]
            firsts[i], seconds[i] = np.int32(best[i]), np.int32(next_best[i])
            leads[i] = np.int32((gap if gap < np.float32(_MOST_LEAD) else np.float32(_MOST_LEAD)) * np.float32(_NAT))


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
