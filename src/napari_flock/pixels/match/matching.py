"""Fitting an image to shared classes: a gain and an offset for each channel, then a small move of each class.

Whole histograms are never matched, for an empty well, a flood or atrophy changes them. Each class is compared with
itself, so the share that it has in an image is free.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_flock.clustering.mixture import Mixture
from napari_flock.pixels.match.profile import Members, Probe, Profile, ratio
from napari_flock.pixels.prepare.gains import OTHER_UNITS, ScaleMatch, moved
from napari_flock.pixels.prepare.space import FeatureSpace

_MOST_STEPS = 25  # Fields and brains settle in under 10.
_SETTLED = 1e-3  # Of the span of the model's values.
_WITHIN = 0.1  # What the spread within classes counts for, beside that between them: it sets the gain of a lone class.
_FLOOR = 0.03  # Of a class's covariance. It bounds the unlikeness of a class that is flat or has few pixels.
_MOST_NOISE = 2.5  # Times the model's. Fields of one plate reach 2 once matched; a stretched empty one has over 4.
_RARITY = 0.05  # Nats of unlikeness for each nat of surprise at the classes' shares: it decides ties.
_BENEFIT_OF_DOUBT = 0.15  # In nats, for values as they are.
_ALIKE = 0.06  # The unlikeness of other pixels of the same things. Parts of one scene, forced alike, keep 0.1 to 0.4.

_WHOLE = 0.95  # Of an image that is one class, but for its noise and specks.
_FEW = 0.025  # Two readings that differ in less of the image are one, and the one that is free of units is kept.
_WHOLLY_ALIKE = 0.3  # In nats, of values and shares together. Brains of other scanners have up to 0.25.
_HOLD = 0.2  # A class with this much of its usual share moves half as far as its pixels ask.
_MOVING_STEPS = 5  # Moves follow gain and offset, so they are small; more steps would let a class wander.


@dataclass(frozen=True, eq=False)
class Reference:
    """The fitted pixels, with which every image is compared: their classes, and the rest as in `Probe`.

    ``roughness`` is that of each class.
    """

    profile: Profile
    ends: np.ndarray
    noise: np.ndarray
    roughness: np.ndarray
    detail: np.ndarray
    is_spatial: bool

    @classmethod
    def of(cls, probe: Probe, space: FeatureSpace, mixture: Mixture) -> "Reference":
        """Describe the pixels to which ``mixture`` was fitted."""
        profile = Profile.of(probe.values, probe.ends, space, mixture)
        roughness = Members(space.project(probe.values), mixture).means(probe.roughness[None])[:, 0]
        return cls(profile, probe.ends, probe.noise, roughness, probe.detail, probe.is_spatial)


@dataclass(frozen=True, eq=False)
class MatchTrial:
    """A match, and the image's classes under it.

    Attributes
    ----------
    unlikeness, surprise : float
        How far their values and their shares are from the model's, in nats.
    disorder : float
        Their entropy in the image's own units, in nats a channel. Any image is like some one class under some gain,
        but only its own classes are tight.
    """

    match: ScaleMatch
    profile: Profile
    unlikeness: float
    surprise: float
    disorder: float

    @property
    def is_wholly_alike(self) -> bool:
        """Whether the image has the model's classes, in about their usual shares."""
        return self.unlikeness + self.surprise < _WHOLLY_ALIKE

    @property
    def cost(self) -> float:
        """What the best match has least of. A crowded field is very unlike a sparse one, so unlikeness tapers."""
        return float(np.log1p(max(self.unlikeness, 0))) / 2 + self.disorder + _RARITY * self.surprise


@dataclass(frozen=True, eq=False)
class Matcher:
    """Matches images to the classes ``mixture``, which ``reference`` describes."""

    space: FeatureSpace
    mixture: Mixture
    reference: Reference

    def match(self, probe: Probe, tolerated: float | None) -> ScaleMatch:
        """Return the match of an image.

        Unless ``tolerated`` is None, values may mean something as they are, in any bit depth. They are then left so
        if their unlikeness is no more than that, or if no match makes them clearly more alike.
        """
        plain = self.trial(probe, ScaleMatch.of_depth(self.reference.ends, probe.ends))
        if plain.unlikeness + plain.surprise < 1e-6 or (tolerated is not None and plain.unlikeness <= tolerated):
            return plain.match
        best = self.best(probe)
        if self.blank_channels(probe).all():  # Its brightest value says nothing of its bit depth.
            plain = self.trial(probe, ScaleMatch.none(len(probe.values)))
            is_smooth = plain.profile.shares[self._smooth_classes(probe)].sum() > _WHOLE
            is_plain = is_smooth and plain.cost < best.cost + _BENEFIT_OF_DOUBT
        else:  # It may as well hold other things as have another scale.
            is_plain = tolerated is not None and max(plain.unlikeness / 2, _ALIKE) < min(best.unlikeness, 0.5)
        return plain.match if is_plain else replace(best.match, moves=self._moves(probe, best.match))

    def checked(self, probe: Probe, doubtful: ScaleMatch) -> ScaleMatch:
        """Return a match on the ground, unless only another makes the image's classes the very same as the model's.

        Where nearly everything has moved, some gain always makes a quarter of the ground look unchanged.
        """
        unlikeness = self._unlikeness(self._profile(probe, doubtful))
        if unlikeness <= _ALIKE / 2:
            return doubtful
        best = self.best(probe)
        return best.match if best.unlikeness < min(_ALIKE, unlikeness / 2) else doubtful

    def best(self, probe: Probe) -> MatchTrial:
        """Return the gain and offset under which an image's classes are tightest and most like the model's."""
        blank, smooth = self.blank_channels(probe), self._smooth_classes(probe)
        if blank.all():
            alone = [self._settled(probe, start, blank) for start in self._starts(probe, blank)]
            return min(alone, key=lambda trial: (not smooth[trial.profile.shares.argmax()], trial.cost))
        plain = replace(ScaleMatch.of_depth(self.reference.ends, probe.ends), basis="classes")

        def rank(trial: MatchTrial) -> tuple[bool, float]:
            """Put last a reading of a picture as one class, unless it is that as it is, or is specks on glass."""
            shares = trial.profile.shares
            is_glass = smooth[shares.argmax()] and not smooth.all()
            return bool(shares.max() > _WHOLE and not is_glass and not self._is_near(trial.match, plain)), trial.cost

        best = min((self._settled(probe, start, blank) for start in self._starts(probe, blank)), key=rank)
        # A gain that makes an image far noisier than the model's may be making classes of nothing.
        noisy = ratio(probe.noise * best.match.gain, self.reference.noise) > _MOST_NOISE
        if ((held := blank | (noisy & (best.match.gain > plain.gain))) != blank).any():
            other = min((self._settled(probe, start, held) for start in self._starts(probe, held)), key=rank)
            best = min(best, other, key=rank) if _relabelled(other, best) > _FEW else best
        return self._or_as_it_is(probe, best, plain, held, is_doubtful=rank(best)[0])

    def _or_as_it_is(
        self, probe: Probe, best: MatchTrial, plain: ScaleMatch, held: np.ndarray, *, is_doubtful: bool
    ) -> MatchTrial:
        """Let an image's own values break the tie, for one that lacks some classes may be read in several ways."""
        low, high = self.reference.ends
        if best.is_wholly_alike and not is_doubtful:
            return best
        if (np.abs(probe.quartiles[1] * plain.gain - (low + high) / 2) > high - low).any():
            return best
        near = self._settled(probe, plain, held)
        if not self._is_near(near.match, plain) or _relabelled(near, best) < 4 * _FEW:
            return best
        if near.profile.shares.max() <= _WHOLE:
            is_better = near.cost < best.cost + _ALIKE
        else:  # One class, unless the image has tighter ones.
            is_better = near.cost < best.cost and near.disorder < best.disorder + _ALIKE
        return near if is_better or is_doubtful else best

    def _is_near(self, match: ScaleMatch, plain: ScaleMatch) -> bool:
        """Return whether a match moves values by under a tenth of their span from where ``plain`` puts them."""
        ends = self.reference.ends.T
        moves = np.abs(match.of(ends / plain.gain[:, None]) - ends).mean(axis=1)
        return bool(moves.sum() <= 0.1 * np.ptp(ends, axis=1).sum())

    def _smooth_classes(self, probe: Probe) -> np.ndarray:
        """Return True for each class that a blank image may be: glass or water, and not nuclei or a town."""
        roughness, present = self.reference.roughness, self.reference.profile.shares > 0
        own = np.median(ratio(probe.noise, self.reference.noise))
        return present & (roughness <= max(2 * roughness[present].min(), 1.25 * own * (own < OTHER_UNITS)))

    def blank_channels(self, probe: Probe) -> np.ndarray:
        """Return True for each channel that shows nothing here but noise, and showed something to the model."""
        reference = self.reference
        chance = 0.03 + 4 / np.sqrt(probe.values.shape[1])  # Three standard errors of `detail`.
        has_lost = (reference.detail > 0.4) | (reference.is_spatial and not probe.is_spatial)
        low, middle, high = probe.quartiles
        # Under strong noise objects show as a tail. That of noise, or of uneven light, ends near 2 quartile ranges.
        has_tail = np.abs(probe.ends - middle).max(axis=0) > 4 * np.maximum(high - low, probe.noise)
        return (probe.detail < chance) & has_lost & ~has_tail

    def trial(self, probe: Probe, match: ScaleMatch) -> MatchTrial:
        """Return how an image looks under a match."""
        ours, profile = self.reference.profile, self._profile(probe, match)
        unlikeness, present = self._unlikeness(profile), profile.shares > 0
        surprise = profile.shares[present] @ np.log(profile.shares[present] / np.maximum(ours.shares[present], 1e-4))
        members = Members(self.space.project(match.of(probe.values)), self._mixture(match))
        centred = probe.values - probe.values.mean(axis=1, keepdims=True)
        shares, variances = members.shares, members.moments(centred)[1] + probe.noise**2
        variances += 1e-6 * centred.var(axis=1) + 1e-300
        disorder = shares @ (np.log(variances).mean(axis=1) / 2 - np.log(shares + 1e-12) / ours.means.shape[1])
        return MatchTrial(match, profile, unlikeness, float(surprise), float(disorder))

    def _unlikeness(self, profile: Profile) -> float:
        weights = np.sqrt(profile.shares)  # A root gives a few nuclei a say against a wide background.
        each = self.reference.profile.unlikeness(profile, _FLOOR * self.mixture.covariances)
        return float(each @ weights / weights.sum())

    def _mixture(self, match: ScaleMatch) -> Mixture:
        return self.mixture if match.moves is None else moved(self.mixture, self.mixture, match.moves)

    def _profile(self, probe: Probe, match: ScaleMatch) -> Profile:
        return Profile.of(match.of(probe.values), self.reference.ends, self.space, self._mixture(match))

    def _starts(self, probe: Probe, held: np.ndarray) -> list[ScaleMatch]:
        """Return first guesses: for the same make-up and for the same range, or else for each class alone."""
        reference, ours, values = self.reference, self.reference.profile, probe.values
        # With nothing to measure it on, the gain stays 1, unless the noise shows that the units are others.
        by_noise, blank = ratio(reference.noise, probe.noise), self.blank_channels(probe)
        depth = np.where(blank.all(), 1, ScaleMatch.of_depth(reference.ends, probe.ends).gain)
        has_other_units = blank & (np.abs(np.log(by_noise / depth)) > np.log(OTHER_UNITS))
        kept, middle = np.where(has_other_units, by_noise, depth), probe.quartiles[1]
        if held.all():
            return [ScaleMatch(kept, level - kept * middle, "classes") for level in ours.levels[ours.shares > 0]]
        mean = ours.shares @ ours.levels
        by_spread = ratio(np.sqrt(_variance(ours, ours.shares[:, None], 1)), values.std(axis=1))
        by_range = ratio(np.ptp(reference.ends, axis=0), np.ptp(probe.ends, axis=0))
        guesses = [
            (by_spread, mean - by_spread * values.mean(axis=1)),
            (by_range, reference.ends[0] - by_range * probe.ends[0]),
        ]
        dark = ours.levels[ours.shares > 0].min(axis=0) - kept * middle
        return [
            ScaleMatch(np.where(held, kept, gain), np.where(held, dark, offset), "classes") for gain, offset in guesses
        ]

    def _settled(self, probe: Probe, match: ScaleMatch, held: np.ndarray) -> MatchTrial:
        """Label the image, match the mean and spread that it would have with the model's make-up, and repeat."""
        ours, ends = self.reference.profile, self.reference.ends
        # Values beyond the model's ends all count alike, so that they would ask for ever more gain.
        most = 2 * ratio(np.ptp(ends, axis=0), np.maximum(np.ptp(probe.quartiles, axis=0), probe.noise))
        for _ in range(_MOST_STEPS):
            theirs = self._profile(probe, match)
            weights = np.sqrt(np.minimum(ours.shares, theirs.shares))
            if not weights.any():
                break
            say = weights[:, None] * np.sqrt(self._precisions)
            wider = np.sqrt(ratio(_variance(ours, say, _WITHIN), _variance(theirs, say, _WITHIN)))
            gain = np.where(held, 1, np.minimum(wider.clip(0.2, 5), most / match.gain))
            # A tight class, such as water or a dark background, has to be met most exactly.
            say = weights[:, None] * self._precisions
            offset = (say * (ours.levels - gain * theirs.levels)).sum(axis=0) / say.sum(axis=0)
            if (np.abs((gain - 1) * ends + offset) <= _SETTLED * np.ptp(ends, axis=0)).all():
                break
            match = replace(match, gain=match.gain * gain, offset=match.offset * gain + offset)
        return self.trial(probe, match)

    @cached_property
    def _precisions(self) -> np.ndarray:
        spreads = self.reference.profile.spreads
        return 1 / (ratio(spreads, spreads.max(axis=0)) ** 2 + 1e-4)

    def _moves(self, probe: Probe, match: ScaleMatch) -> np.ndarray:
        """Return how far each class follows its pixels. One that is rare in the image is held where it is."""
        ours = self.reference.profile
        for _ in range(_MOVING_STEPS):
            theirs = self._profile(probe, match)
            shares = theirs.shares * (ours.shares > 0)
            moves = (shares / (shares + _HOLD * ours.shares + 1e-12))[:, None] * (theirs.means - ours.means)
            match = replace(match, moves=moves)
        return moves


def _relabelled(one: MatchTrial, other: MatchTrial) -> float:
    """Return the least share of the pixels that two trials give to other classes."""
    return float(np.abs(one.profile.shares - other.profile.shares).sum() / 2)


def _variance(profile: Profile, weights: np.ndarray, within: float) -> np.ndarray:
    """Return each channel's variance between classes of the given weights, and a part of that within them."""
    weights = weights / weights.sum(axis=0)
    gaps = profile.levels - (weights * profile.levels).sum(axis=0)
    return (weights * (gaps**2 + within * profile.spreads**2)).sum(axis=0)
