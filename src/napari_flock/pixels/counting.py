"""How many classes an image has: the evidence for each candidate partition, and the rules that weigh it."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from napari_flock.clustering.mixture import Mixture, one_hot
from napari_flock.pixels.summary import Summary

_PRICE = 0.45
_CHANCE_GAIN = 0.03
_CLEAR_GAIN = 0.2
_MOST_HIDDEN = 0.25
_TRACE_HIDDEN = 0.05
_ONLY_NOISE = 0.12
_LEAST_SHAPE = 0.01
_RIM = -0.2
_DISTINCT = 0.03
_RESOLVED = 0.25
_CUT_NOISE = 0.38
_ARBITRARY = 0.6
_LEAST_MULTISPECTRAL = 4


@dataclass(frozen=True)
class Evidence:
    """What speaks for one partition.

    Attributes
    ----------
    fit : float
        Mean log-likelihood of a pixel in its own class, in nats. Overlap between classes lowers it.
    free_fit : float
        The same for classes that do not pool their shapes.
    density : float
        Mean log-likelihood under the whole mixture. Overlap does not lower it.
    hidden : ndarray of shape (K,)
        The share of the image's spatial structure that is left inside each class.
    unexplained : float
        The share of the variance inside the classes that is structure, and not noise.
    ambiguity : ndarray of shape (K,)
        For each class, the chance that a pixel of it belongs to another.
    has_rim : bool
        Whether some class is just the step between two others, so that its pixels' neighbours lie on either side.
    """

    fit: float
    free_fit: float
    density: float
    hidden: np.ndarray
    unexplained: float
    ambiguity: np.ndarray
    has_rim: bool

    @property
    def is_resolved(self) -> bool:
        """Whether every class can be told from the others."""
        return not self.has_rim and self.ambiguity.max() < _RESOLVED

    @property
    def is_apart(self) -> bool:
        """Whether hardly a pixel is in doubt."""
        return self.is_resolved and self.ambiguity.max() < _DISTINCT

    @property
    def cuts_noise(self) -> bool:
        """Whether some class is no more than a part of another's scatter."""
        return self.ambiguity.max() > _CUT_NOISE


@dataclass(frozen=True)
class Choice:
    """The score of each count (higher is better), the best, its lead from 0 to 1, and whether its classes are real."""

    scores: dict[int, float]
    count: int
    firmness: float
    is_clear: bool

    @classmethod
    def best_of(cls, scores: dict[int, float], firm_lead: float, is_clear: bool) -> "Choice":
        """Return the choice of the highest score, which is wholly firm when it leads by ``firm_lead``."""
        best, *others = sorted(scores, key=lambda count: -scores[count])
        lead = (scores[best] - scores[others[0]]) / firm_lead if others else 1.0
        return cls(
            {count: float(score) for count, score in sorted(scores.items())},
            best,
            min(float(lead), 1.0),
            bool(is_clear),
        )

    @classmethod
    def of_format_1(cls, scores: dict[int, float], count: int, is_clear: bool) -> "Choice":
        """Return the choice of a model of format 1, whose firmness was never measured."""
        return cls(scores, count, 0.0, is_clear)

    def verdict(self, asked: int | None) -> str:
        """Return the choice in a plain sentence. ``asked`` is the count that the person gave, if any."""
        if asked is not None and asked not in self.scores:
            return f"The image has too few different values for {asked} classes."
        if not self.is_clear:
            return "This image has no clear classes: any division of it is arbitrary."
        lead = f"{self.count} classes fit best"
        if self.firmness >= 0.4:
            return f"{lead}, and the choice is {'firm' if self.firmness >= 0.8 else 'fairly firm'}."
        return f"{lead}, but {sorted(self.scores, key=self.scores.__getitem__)[-2]} would do nearly as well."

    def raised_to(self, count: int) -> "Choice":
        """Return the choice of a count that is known to hold classes which the scores miss."""
        return replace(self, scores=self.scores | {count: self.scores[self.count] + 0.1}, count=count, is_clear=True)


def ambiguity(memberships: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `Evidence.ambiguity` from (K, n) memberships."""
    return (memberships * (1 - memberships)) @ weights / (memberships @ weights + 1e-12)


def weigh(summary: Summary, mixture: Mixture, memberships: np.ndarray) -> Evidence:
    """Return the evidence for a mixture on the summary's denoised points."""
    points, weights = summary.clean.points, summary.clean.weights
    labels, surest = memberships.argmax(axis=0), memberships.max(axis=0)
    fit = -float(mixture.costs(points).min(axis=0) @ weights)
    hidden, unexplained = np.zeros(len(mixture)), 0.0
    if summary.is_spatial:
        # The covariance of a pixel's two opposite neighbours holds structure, and none of the noise.
        before, after = summary.around[0::2], summary.around[1::2]
        means = mixture.means.astype(np.float32)[labels].T
        left = ((before - means) * (after - means)).sum(axis=(0, 1)) * weights
        hidden = np.bincount(labels, left, len(mixture)) / max((before * after).sum(axis=(0, 1)) @ weights, 1e-3)
        scatter = np.bincount(
            labels, len(before) * ((summary.raw.points - means) ** 2).sum(axis=0) * weights, len(mixture)
        )
        unexplained = float(mixture.shares @ (np.bincount(labels, left, len(mixture)) / np.maximum(scatter, 1e-9)))
    overlap = -float(np.log(surest) @ weights)
    free = summary.clean.estimate(one_hot(labels, len(mixture)), own_shape=1.0)
    return Evidence(
        fit,
        -float(free.shares @ free.base_costs),
        fit + overlap,
        hidden,
        unexplained,
        ambiguity(memberships, weights),
        bool((hidden < _RIM * mixture.shares).any()),
    )


def choose_count(summary: Summary, evidence: dict[int, Evidence], is_skewed: bool) -> Choice:
    """Choose among partitions by count; the first has one class."""
    gains = {count: item.fit - evidence[1].fit for count, item in evidence.items()}
    scores = {count: gain - _CHANCE_GAIN * (count - 1) for count, gain in gains.items()}
    top = max(scores, key=scores.__getitem__)
    apart = max(count for count, item in evidence.items() if count == 1 or item.is_apart)
    if top > 1 and _is_flat(evidence, top, apart, summary.is_spatial):
        return Choice.best_of(scores, 0.05, True)
    if not summary.is_spatial or len(evidence) == 1:
        price = 0.01 + 3 * len(summary.clean.points) / len(summary.brightness)  # Above what chance gives a class.
        scores = {count: item.density - evidence[1].density - price * (count - 1) for count, item in evidence.items()}
        return Choice.best_of(scores, 0.05, gains[max(scores, key=scores.__getitem__)] > _CLEAR_GAIN)

    # Real classes are never quite Gaussian, so each further one has to pay a price.
    scores = {count: gain - _PRICE * (count - 1) for count, gain in gains.items()}
    least = min(max(apart, _least_count(summary, evidence, gains, is_skewed)), max(scores))
    # Beside a large, flat class, any split seems to gain, for it narrows the pooled shape. Free shapes set a ceiling.
    most = max(
        (count for count in scores if count >= least),
        key=lambda count: evidence[count].free_fit - 0.75 * _PRICE * count,
    )
    best = max((count for count in scores if least <= count <= most), key=scores.__getitem__)
    for count in scores:
        if not least <= count <= most:
            scores[count] = min(scores[count], scores[best] - _PRICE / 2 * abs(count - best))
    has_modes = evidence[best].density - evidence[1].density > _LEAST_SHAPE
    is_clear = (is_skewed or has_modes or gains[best] > _CLEAR_GAIN) and not summary.is_gradient
    return Choice.best_of(scores, _PRICE, is_clear)


def _is_flat(evidence: dict[int, Evidence], top: int, apart: int, is_spatial: bool) -> bool:
    """Return whether the image is flat classes and noise, so that the likeliest partition is the true one."""
    best = evidence[top]
    if not is_spatial or not best.is_resolved:
        return best.is_resolved
    is_last = any(item.cuts_noise for count, item in evidence.items() if top < count <= top + 2)
    # Cutting long classes across narrows the pooled shape, but gains nothing with free ones.
    return is_last and best.unexplained < _ONLY_NOISE and best.free_fit >= evidence[apart].free_fit


def _least_count(summary: Summary, evidence: dict[int, Evidence], gains: dict[int, float], is_skewed: bool) -> int:
    split_up = 2
    for count, finer in itertools.pairwise(list(evidence)[1:]):
        if evidence[count].hidden.max() < _MOST_HIDDEN or evidence[finer].ambiguity.max() > _ARBITRARY:
            break
        split_up = finer
    floors = [split_up, _LEAST_MULTISPECTRAL if summary.is_multispectral else 2]
    # Tissues blend: there is no object on a background, but a dark, a middle and a bright part.
    if 2 in gains and not is_skewed and gains[2] < _CLEAR_GAIN and evidence[2].hidden.max() > _TRACE_HIDDEN:
        floors.append(3)
    return max(floors)
