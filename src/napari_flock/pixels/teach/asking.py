"""Where a stroke would teach most: at a doubtful place that is like many others, and unlike the examples so far."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_flock.execution import Job, one_blas_thread
from napari_flock.pixels.apply.taught import TaughtLabeller
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.lesson.weighing import squared_distances
from napari_flock.pixels.prepare.blocks import Block

_CANDIDATES = 1024  # Each is compared with every other.
_DAB = 5  # Pixels across. Doubt along a clean edge is thinner than this, and a stroke there teaches little.
_APART = 24  # Pixels. Two places that are nearer are in one view.
_LEAST_SHARE = 0.01  # A small class counts for more, as it does in a mean overlap, but not without bound.


class _Candidates(NamedTuple):
    """``pixels`` (n, n_axes) that were drawn by their doubt, of which each ``stands_for`` so much of a block's.

    ``around`` is the doubt in a dab there. They have ``chances`` (n, K), and ``places`` (n, E) that lie near each
    other if they look alike, and a ``novelty``: the distance from the nearest example.
    """

    pixels: np.ndarray
    stands_for: np.ndarray
    around: np.ndarray
    chances: np.ndarray
    places: np.ndarray
    novelty: np.ndarray


def places_to_paint(
    labeller: Any, blocks: list[Block], examples: Examples | None, n: int, job: Job
) -> list[tuple[int, ...]]:
    """Return up to ``n`` pixels of the blocks, the most useful first."""
    draw = partial(_drawn, labeller, examples, _CANDIDATES // max(len(blocks), 1))
    parts = [part for part in job.map(draw, blocks, "Looking for doubt") if part is not None]
    if not parts:
        return []
    drawn = _Candidates(*map(np.concatenate, zip(*(candidates for candidates, _ in parts), strict=True)))
    sizes = np.sum([sizes for _, sizes in parts], axis=0)
    doubt = drawn.chances * (1 - drawn.chances)
    rarity = doubt @ (sizes / sizes.sum() + _LEAST_SHARE) ** -0.5 / (doubt.sum(axis=1) + 1e-9)
    worth, appeal = drawn.stands_for * doubt.sum(axis=1) * rarity**2, drawn.around * rarity
    with one_blas_thread:
        distances, novelty = squared_distances(drawn.places, drawn.places) ** 0.5, drawn.novelty
        is_open, chosen = np.ones(len(worth), bool), list[tuple[int, ...]]()
        while len(chosen) < n and is_open.any():
            # An example is worth what it brings doubtful pixels nearer to one.
            best = np.where(is_open, (novelty - distances).clip(0) @ worth * appeal, -1).argmax()
            chosen.append(tuple(drawn.pixels[best].tolist()))
            is_open &= np.abs(drawn.pixels - drawn.pixels[best]).max(axis=1) > _APART
            novelty = np.minimum(novelty, distances[best])
    return chosen


def _drawn(labeller: Any, examples: Examples | None, count: int, block: Block) -> tuple[_Candidates, np.ndarray] | None:
    """Return candidates among a block's unpainted pixels, if it has any, and the size of each class in it."""
    from scipy.ndimage import uniform_filter

    chances = labeller.probabilities(block)
    is_open = chances.any(axis=0) & (True if examples is None else examples[block.core] == 0)
    if not is_open.any():
        return None
    doubt = ((1 - np.einsum("k...,k...->...", chances, chances)).clip(1e-6) * is_open).astype(np.float32)
    total = np.cumsum(doubt, dtype=float)
    flat = np.searchsorted(total, (np.arange(count) + 0.5) * total[-1] / count)
    at = np.unravel_index(flat, doubt.shape)
    around = uniform_filter(doubt, [_DAB if axis in "YX" else 1 for axis in block.record.pixel_axes], mode="constant")
    own = chances[:, *at].T
    places, novelty = own, np.full(count, 0.5)  # With no examples, pixels are alike if the same classes vie for them.
    if isinstance(labeller, TaughtLabeller) and (classifier := labeller.lesson.classifier) is not None:
        part = labeller.described.of(block)
        features = part.features[: len(classifier.means), *part.near.inner][:, *at].T
        places = classifier.metric.place((features - classifier.means) * classifier.factors)
        novelty = squared_distances(places, classifier.centres).min(axis=1) ** 0.5
    pixels = np.column_stack(at) + [part.start for part in block.core]
    candidates = _Candidates(pixels, np.full(count, total[-1] / count), around[at], own, places, novelty)
    return candidates, chances.reshape(len(chances), -1).sum(axis=1)
