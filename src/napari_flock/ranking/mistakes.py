"""How many of the images that nobody has seen would get a wrong class.

The chance of a mistake falls as a class's lead over the next grows, along much the same curve in most folders. Images
that were drawn at random, each judged by a model that has not learned it, show how far this folder lies above that.
The other marks cannot: they were chosen for being hard, and suggest several times too many mistakes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from napari_flock.ranking.audit import Interval
from napari_flock.ranking.linear import Floats, Rows

# Leads are rounded to this many steps from 0 to 1, so that the cost does not grow with the folder.
_STEPS = 40
_DRAWS = 2000
# The usual curve is expit(0.8 - 9 lead). It fitted best on the benchmark folders, over all rounds.
_START, _FALL = 0.8, 9.0
# A folder's own lies higher or lower in log odds, by a normal amount with about the spread that those showed.
_SHIFTS, _SHIFT_SPREAD = np.linspace(-4.5, 4.5, 41), 1.0
# It also has a floor, for images that look quite like another class. Each of these is as likely beforehand.
_FLOORS = np.geomspace(2e-5, 0.9, 40)


class Verdicts(NamedTuple):
    """For each image its best class (-1 if none is possible), the next best, and the lead of the first."""

    first: Rows
    second: Rows
    lead: Floats

    @classmethod
    def of(cls, scores: Floats) -> "Verdicts":
        """Read them off (n_images, n_classes) scores, in which minus infinity rules a class out."""
        scores, every = np.maximum(scores, -1e3), np.arange(len(scores))
        first = scores.argmax(axis=1)
        top, scores[every, first] = scores[every, first], -1e3
        second = scores.argmax(axis=1)
        return cls(np.where(top > -1e3, first, -1), second, np.minimum(top - scores[every, second], 1))


def count_mistakes(
    tried: Floats, wrong: NDArray[np.bool_], unseen: Floats, *, lacks_class: bool = False
) -> tuple[Interval, Floats]:
    """Return the number of mistakes among images with the leads ``unseen``, and each one's chance of being one.

    ``tried`` are the leads of randomly drawn, held-out marks, and ``wrong`` says which of those were mistaken. If the
    model ``lacks_class``, that class may be any share of the folder, and only the drawn images can rule that out.
    """
    tried_steps, steps = (np.rint(np.clip(leads, 0, 1) * _STEPS).astype(int) for leads in (tried, unseen))
    misses, hits, sizes = (
        np.bincount(part, minlength=_STEPS + 1) for part in (tried_steps[wrong], tried_steps[~wrong], steps)
    )
    shift, floor = (axis.reshape(-1, 1) for axis in np.meshgrid(_SHIFTS, _FLOORS))
    curves = floor + (1 - floor) * expit(_START + shift - _FALL * np.linspace(0, 1, _STEPS + 1))
    prior = -((shift[:, 0] / _SHIFT_SPREAD) ** 2) / 2
    prior += lacks_class * np.log(floor[:, 0])
    belief = softmax(np.log(curves) @ misses + np.log1p(-curves) @ hits + prior)
    rng = np.random.default_rng(0)
    drawn = curves[rng.choice(len(curves), _DRAWS, p=belief)]
    counts = np.percentile(rng.binomial(sizes, drawn).sum(axis=1), [50, 2.5, 97.5], method="nearest")
    return Interval(*map(float, counts)), np.median(drawn, axis=0).astype(np.float32)[steps]
