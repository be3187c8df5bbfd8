"""Scoring every other row and column of a block, and the pixels between them only where they could differ."""

from collections.abc import Sequence

import numpy as np

from napari_flock.compilation import kernel
from napari_flock.pixels.describe.described import STEPS_PER_UNIT, DescribedBlock
from napari_flock.pixels.describe.scales import as_volume
from napari_flock.pixels.lesson.kernel import KernelClassifier

_CLEAR_LEAD = 0.25  # Of the 1 by which an example's class leads. Scores seldom change by this much in one pixel.
_ODD = 9.0  # Times the usual squared step: a pixel that differs by more from the grid around it is a thing of its own.


def scores_of(
    classifier: KernelClassifier,
    gives: Sequence[int],
    block: DescribedBlock,
    long: list[int],
    n_values: int,
    edge: float,
) -> np.ndarray:
    """Return the (K, n_pixels) scores of a block, whose axes ``long`` have neighbours.

    It does not matter which wins of the classes that ``gives`` the same label.
    The first ``n_values`` features are a pixel's own values, of which ``edge`` is the usual squared step. The grid is
    that of the whole image, so no score depends on where blocks are cut.
    """
    features, valid = as_volume(block.features, long), as_volume(block.valid[None], long)[0]
    top, left = ([0, 0] + [block.near.padded[at].start % 2 for at in long])[-2:]
    flat, on_grid = features.reshape(len(features), -1), np.zeros_like(valid)
    on_grid[:, top::2, left::2] = valid[:, top::2, left::2]
    scores, pixels = np.zeros((len(classifier), valid.size), np.float32), np.flatnonzero(on_grid)
    winners, labels = np.zeros(valid.size, np.uint8), np.unique(gives, return_inverse=True)[1].astype(np.uint8) + 1
    _put(classifier.scores(flat, pixels), pixels, labels, scores, winners)
    is_open, odd = valid & ~on_grid, np.float32(_ODD * edge * STEPS_PER_UNIT**2)
    _fill(flat[:n_values], winners, top, left, odd, scores, is_open)
    pixels = np.flatnonzero(is_open)
    _put(classifier.scores(flat, pixels), pixels, labels, scores, winners)
    return scores


@kernel
def _put(found: np.ndarray, pixels: np.ndarray, labels: np.ndarray, scores: np.ndarray, winners: np.ndarray) -> None:
    """Write the scores of some pixels, and the label from 1 of those at which one leads clearly."""
    for i in range(len(pixels)):
        best, first, second = 0, np.float32(-np.inf), np.float32(-np.inf)
        for k in range(len(found)):
            score = scores[k, pixels[i]] = found[k, i]
            second = second if labels[k] == best else max(second, min(first, score))
            best, first = labels[k] if score > first else best, max(first, score)
        winners[pixels[i]] = best if first - second > _CLEAR_LEAD else 0


@kernel
def _fill(
    values: np.ndarray,
    winners: np.ndarray,
    top: int,
    left: int,
    odd: np.float32,
    scores: np.ndarray,
    is_open: np.ndarray,
) -> None:
    """Give an open pixel the mean scores of the grid around it, and close it, if those agree and it is like them."""
    depth, height, width = is_open.shape
    for z in range(depth):
        for y in range(height):
            dy = (y + top) & 1
            for x in range(width if dy <= y < height - dy else 0):
                dx, at = (x + left) & 1, (z * height + y) * width + x
                if not (is_open[z, y, x] and dx <= x < width - dx):
                    continue
                a, b, c, d = at - dy * width - dx, at - dy * width + dx, at + dy * width - dx, at + dy * width + dx
                if not 0 != winners[a] == winners[b] == winners[c] == winners[d]:
                    continue
                step = np.float32(0)
                for n in range(len(values)):
                    around = np.float32(np.int32(values[n, a]) + values[n, b] + values[n, c] + values[n, d])
                    step += (values[n, at] - around * np.float32(0.25)) ** 2
                if step < odd:
                    is_open[z, y, x] = False
                    for k in range(len(scores)):
                        scores[k, at] = (scores[k, a] + scores[k, b] + scores[k, c] + scores[k, d]) * np.float32(0.25)
