"""How badly a model suits an image once that is matched to it, and why."""

from dataclasses import dataclass

import numpy as np

from napari_flock.pixels.match.matching import Matcher, MatchTrial, Reference
from napari_flock.pixels.match.profile import Members, Probe, Profile, ratio
from napari_flock.pixels.prepare.gains import ScaleMatch

_UNLIKE = 1.0  # In nats a feature: as if every class lay 1.4 standard deviations off in each.
_STRAYED = 0.09  # T1 brains of other scanners stray by up to 0.06, and a whole head by 0.13.
_RESHAPED = 0.35  # The share of such brains that is another tissue is up to 0.25, and of a FLAIR 0.4 or more.
NEXT_TO_NONE = 0.001  # Of an image. One nucleus in a field is twice this.
_USUALLY = 0.02  # The least that the model's lesser classes must hold for their absence to mean anything.
STRETCHED = 0.75
"""The `stretch` of whole T1 brains of other scanners is at most 0.03, and of white matter alone 0.9 or more."""


@dataclass(frozen=True)
class Misfit:
    """A measure that is near 0 for an image like the fitted ones and above 1 for a poor fit, and what it is of."""

    value: float
    reason: str


def layout(probe: Probe, matcher: Matcher) -> np.ndarray:
    """Return each class's mean rank by distance from the body's centre: 0.5 if it lies evenly, whatever the pose."""
    centred = probe.positions - probe.positions.mean(axis=1, keepdims=True)
    distances = (centred * (np.linalg.pinv(centred @ centred.T) @ centred)).sum(axis=0)
    ranks = (distances.argsort().argsort() + 0.5) / len(distances)
    members = Members(matcher.space.project(probe.values), matcher.mixture)
    return np.where(members.shares > 0, members.means(ranks[None])[:, 0], 0.5)


def misfit_of(trial: MatchTrial, usual: Profile, strayed: np.ndarray | None, *, is_fixed: bool) -> Misfit:
    """Return the worst of the ways in which an image differs. ``strayed`` is its `layout` less the model's, if any.

    Other shares count only among bodies of one build: a flooded scene is a change, and not a poor fit.
    """
    shares = trial.profile.shares
    advice = "are on the model's scale, or fit with per-image scaling" if is_fixed else "are of the model's kind"
    found = [
        Misfit(
            trial.unlikeness / _UNLIKE,
            f"Its values are unlike the model's classes. Check that its channels {advice}, and mask clouds or debris.",
        )
    ]
    if (rest := 1 - shares.max()) < _USUALLY <= 1 - usual.shares.max():
        found.append(
            Misfit(
                2 * NEXT_TO_NONE / (rest + NEXT_TO_NONE),
                "Nearly all of it is one class. Unless it is empty or of one cover, check its exposure and its mask.",
            )
        )
    if strayed is not None:
        elsewhere = np.sqrt(usual.shares @ (strayed - usual.shares @ strayed) ** 2)
        found.append(
            Misfit(
                np.hypot(elsewhere / _STRAYED, np.abs(shares - usual.shares).sum() / 2 / _RESHAPED),
                "Its classes lie elsewhere, or have other shares, than the model's. Check that it has the same "
                "contrast (T1 and not FLAIR, say), and that it is stripped or masked in the same way.",
            )
        )
    worst = max(found, key=lambda misfit: misfit.value)
    return Misfit(max(float(worst.value), 0.0), worst.reason)


def stretch(match: ScaleMatch, reference: Reference) -> float:
    """Return how far below the model's zero a match puts the image's, in spans of the model's values."""
    spans = np.ptp(reference.ends, axis=0)
    return float(np.mean(-match.offset * ratio(np.ones_like(spans), spans)))


def misfit_of_a_part(match: ScaleMatch, reference: Reference) -> Misfit:
    """Return how far a body's values had to be pulled apart, beyond what another gain explains."""
    return Misfit(
        max(stretch(match, reference), 0.0) / STRETCHED,
        "Its values differ far less than the model's, so one tissue may have been stretched over all the classes. "
        "Check its mask: label the whole, then measure the part.",
    )
