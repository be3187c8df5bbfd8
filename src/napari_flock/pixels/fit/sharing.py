"""Finding the classes that several images share, together with the scale of each.

Either needs the other, so they are found by turns, from more than one start.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from napari_flock.execution import Job, one_blas_thread
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.fit.fitting import fit_classes
from napari_flock.pixels.match.ground import Ground, Place
from napari_flock.pixels.match.matching import MatchTrial, Reference
from napari_flock.pixels.match.misfit import layout
from napari_flock.pixels.match.profile import Probe, ratio
from napari_flock.pixels.match.standard import Standard
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.sampling import SAMPLE_SIZE, Sample, pooled
from napari_flock.pixels.settings import Settings

_Item = TypeVar("_Item")

MOST_COMPARED = 24
"""Starts are compared on this many images, so that a large batch pays for only one."""

# Discord, in nats. Fields of one plate have 0.2 once matched; two images that share no class have 0.28 or more.
_SURPRISE = 0.4  # What other shares count for beside other values: less, since make-up varies among sound images.
_AGREED = 0.1  # Half of what a matched plate has: below it, another start has little to gain.
_BENEFIT_OF_DOUBT = 0.12  # What a gain and an offset save even among parts of one scene.


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The little that a fit needs of one image or frame. ``kind`` is as in a record."""

    sample: Sample
    place: Place | None
    kind: str | None

    @cached_property
    def probe(self) -> Probe:
        """What it is matched on."""
        return Probe.of(self.sample)


@dataclass(frozen=True, eq=False)
class SharedClasses:
    """Classes, the sample that they were found on, and the images that it was pooled from under their matches."""

    found: FoundClasses
    standard: Standard
    sample: Sample
    images: list[Excerpt]
    matches: list[ScaleMatch]

    @property
    def count(self) -> int:
        """The count in use."""
        return len(self.standard.reference.profile.shares)

    @cached_property
    def trials(self) -> list[MatchTrial]:
        """How each image looks among the classes."""
        matcher = self.standard.matcher(self.found)
        return [matcher.trial(image.probe, match) for image, match in zip(self.images, self.matches, strict=True)]

    @property
    def discord(self) -> float:
        """How much the images' classes differ, in their values and their shares."""
        return float(np.mean([trial.unlikeness + _SURPRISE * trial.surprise for trial in self.trials]))


def share_classes(images: list[Excerpt], settings: Settings, job: Job) -> SharedClasses:
    """Return the classes of images that have the same channels, with the rule by which they meet any other."""
    if settings.scaling == "fixed":
        return _as_they_are(images, settings, job)
    with one_blas_thread:
        ground, matches = _same_ground(images)
        if ground is None and len(images) > 1:
            shared, tolerated = _by_classes(images, settings, job)
        else:
            known = {image: match for image, match in zip(images, matches, strict=True) if match}
            firm = {image: match for image, match in known.items() if not match.is_doubtful}
            shared = _fit(list(firm), list(firm.values()), settings, job.part(0, len(firm) / len(images)))
            if len(firm) < len(images):
                shared = _refit(images, shared, settings, job.part(len(firm) / len(images), 1), known)
            tolerated = 0.0 if _may_keep_scale(shared, settings) else None
    return replace(shared, standard=replace(shared.standard, ground=ground, tolerated=tolerated))


def _same_ground(images: list[Excerpt]) -> tuple[Ground | None, list[ScaleMatch | None]]:
    """Return the map of the ground that most images show, if any, and the match to it of each that does."""
    none = ScaleMatch.none(len(images[0].sample.values))
    if len(images) == 1:
        return Ground.of(images[0].sample, images[0].place), [none]
    for anchor in spread(images, 3):  # The first date may be the cloudy one.
        ground = Ground.of(anchor.sample, anchor.place)
        if ground is None or anchor.kind == "mri":
            break
        matches = [none if image is anchor else ground.match(image.sample, image.place) for image in images]
        if 2 * sum(match is not None for match in matches) > len(images):
            return ground, matches
    return None, []


def _by_classes(images: list[Excerpt], settings: Settings, job: Job) -> tuple[SharedClasses, float | None]:
    """Return the classes on which images of different things agree best, and `Standard.tolerated`."""
    few = spread(images, MOST_COMPARED)
    details = np.array([image.probe.detail.mean() for image in few])
    least = min(0.7 * np.quantile(details, 0.9), details.max())
    full = [image for image, detail in zip(few, details, strict=True) if detail >= least]  # No empty wells.
    start = _fit(full, _by_moments(full), settings, job.part(0, 0.1))
    best = _refit(few, start, settings, job.part(0.1, 0.3))
    # Where the make-up varies, so do the moments. One image's classes are then the better start.
    for at, anchor in enumerate(sorted(full, key=lambda image: -_contrast(image.probe))[:2]):
        if best.discord > _AGREED:
            part = job.part(0.3 + 0.2 * at, 0.5 + 0.2 * at)
            other = _refit(few, _as_they_are([anchor], settings, part.part(0, 0.3)), settings, part.part(0.3, 1))
            best = other if other.discord < best.discord - _AGREED / 2 else best

    depths = [ScaleMatch.of_depth(full[0].probe.ends, image.probe.ends) for image in few]
    # One sensor has one noise, which gains that merely force other things alike make unequal.
    is_forced = best.discord > _AGREED / 2 and _noise_spread(few, depths) < _noise_spread(few, best.matches)
    if is_forced and _may_keep_scale(best, settings):
        plain = _fit(few, depths, settings, job.part(0.7, 0.8))
        if plain.discord < best.discord + _BENEFIT_OF_DOUBT:
            return _kept_as_they_are(images, plain, settings, job.part(0.8, 1))
    return best if len(few) == len(images) else _refit(images, best, settings, job.part(0.8, 1)), None


def _kept_as_they_are(
    images: list[Excerpt], plain: SharedClasses, settings: Settings, job: Job
) -> tuple[SharedClasses, float]:
    """Return the classes of images that differ in what they show, and the unlikeness that is usual among them."""
    tolerated = min(1.25 * max(trial.unlikeness for trial in plain.trials), 1.0)
    if len(plain.images) < len(images):  # Some image that was not compared may still be on another scale.
        matcher = plain.standard.matcher(plain.found)
        plain = _fit(images, [matcher.match(image.probe, tolerated) for image in images], settings, job)
    return plain, tolerated


def _by_moments(images: list[Excerpt]) -> list[ScaleMatch]:
    """Return what brings each image to the mean and spread of a middling one."""
    means, spreads = (np.array([of(image.probe.values, axis=1) for image in images]) for of in (np.mean, np.std))
    middling = spreads.sum(axis=1).argsort(kind="stable")[(len(images) - 1) // 2]
    gains = [ratio(spreads[middling], own) for own in spreads]
    return [ScaleMatch(gain, means[middling] - gain * mean, "classes") for gain, mean in zip(gains, means, strict=True)]


def _contrast(probe: Probe) -> float:
    return float(ratio(probe.values.std(axis=1), probe.noise).mean())


def _may_keep_scale(shared: SharedClasses, settings: Settings) -> bool:
    """Return whether values may be left as they are. Only a spectrum can tell another cover from another exposure."""
    kind, has_spectra = shared.images[0].kind, len(shared.found.space.shift) > 2
    return settings.scaling == "auto" and (kind == "scene" or (kind is None and has_spectra))


def _noise_spread(images: list[Excerpt], matches: list[ScaleMatch]) -> float:
    noises = [image.probe.noise * match.gain + 1e-300 for image, match in zip(images, matches, strict=True)]
    return float(np.log(noises).std(axis=0).mean())


def _refit(
    images: list[Excerpt],
    earlier: SharedClasses,
    settings: Settings,
    job: Job,
    known: dict[Excerpt, ScaleMatch] | None = None,
) -> SharedClasses:
    """Return the classes of the images once each is matched to earlier ones, unless its match is ``known``."""
    matcher, matches = earlier.standard.matcher(earlier.found), []
    for done, image in enumerate(images):
        job.part(0, 0.6).report(done / len(images), "Matching images")
        match = (known or {}).get(image) or matcher.best(image.probe).match
        matches.append(matcher.checked(image.probe, match) if match.is_doubtful else match)
    return _fit(images, matches, settings, job.part(0.6, 1))


def _as_they_are(images: list[Excerpt], settings: Settings, job: Job) -> SharedClasses:
    return _fit(images, [ScaleMatch.none(len(images[0].sample.values))] * len(images), settings, job)


def _fit(images: list[Excerpt], matches: list[ScaleMatch], settings: Settings, job: Job) -> SharedClasses:
    """Return the classes of the images under their matches, each with an equal say."""
    if len(images) == 1:
        sample = images[0].sample.scaled(matches[0].gain, matches[0].offset)
    else:
        parts = (image.sample.take(slice(SAMPLE_SIZE // len(images) + 1)) for image in images)
        sample = pooled([part.scaled(match.gain, match.offset) for part, match in zip(parts, matches, strict=True)])
    found = fit_classes(sample, settings, job)
    count = max(count for count in found.partitions if count <= (settings.n_clusters or found.choice.count))
    probe, scaling = Probe.of(sample), "fixed" if settings.scaling == "fixed" else "per-image"
    standard = Standard(scaling, settings.background, Reference.of(probe, found.space, found.partitions[count]))
    if images[0].kind == "mri" and len(sample.positions) == 3:
        standard = replace(standard, layout=layout(probe, standard.matcher(found)))
    return SharedClasses(found, standard, sample, images, matches)


def spread(items: list[_Item], most: int) -> list[_Item]:
    """Return at most so many of the items, evenly spread from the first to the last."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]
