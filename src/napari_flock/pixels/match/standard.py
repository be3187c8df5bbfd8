"""What a model keeps of the images that it was fitted on, to bring every other image to its classes."""

from dataclasses import dataclass, replace

import numpy as np

from napari_flock.execution import Job, one_blas_thread
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.match.ground import Ground, Place
from napari_flock.pixels.match.matching import Matcher, Reference
from napari_flock.pixels.match.misfit import STRETCHED, Misfit, layout, misfit_of, misfit_of_a_part, stretch
from napari_flock.pixels.match.profile import Probe
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.preparation import PreparedImage, prepare
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.settings import Settings

_SAME = 1e-6  # Of the span of the model's values: no more than rounding.
_NARROWER = 1.5  # Grey or white matter alone asks for 2.4 times the gain of its brain, or more.


@dataclass(frozen=True, eq=False)
class Standard:
    """The rule by which a model meets images.

    Attributes
    ----------
    scaling : str
        "per-image" if images are matched, and "fixed" if their values are taken as they are.
    background : str
        That setting, as it was in the fit.
    reference : Reference
    ground : Ground or None
        The map of what the images showed, if they all showed the same.
    tolerated : float or None
        The unlikeness up to which an image is left as it is; None where the images' own scales meant nothing.
    layout : ndarray of shape (K,) or None
        How far out each class lies, where images are bodies of one build, as brains are.
    """

    scaling: str
    background: str
    reference: Reference
    ground: Ground | None = None
    tolerated: float | None = None
    layout: np.ndarray | None = None

    def matcher(self, found: FoundClasses) -> Matcher:
        """Return what matches images to the partition that the fit chose, whichever is in use now."""
        return Matcher(found.space, found.partitions[len(self.reference.profile.shares)], self.reference)

    def match(self, sample: Sample, place: Place | None, found: FoundClasses) -> ScaleMatch:
        """Return the match of one image or frame."""
        if self.scaling == "fixed":
            return ScaleMatch.none(len(sample.values))
        if self.ground is None or (match := self.ground.match(sample, place)) is None:
            return self.matcher(found).match(Probe.of(sample), self.tolerated)
        if match.is_doubtful:
            match = self.matcher(found).checked(Probe.of(sample), match)
        # On the same ground the classes do not move, or their moves would pass for change.
        ends = self.reference.ends.T
        is_same = (np.abs(match.of(ends) - ends) <= _SAME * np.ptp(ends, axis=1, keepdims=True)).all()
        return ScaleMatch.none(len(ends)) if is_same else match

    def matched(self, image: PreparedImage, found: FoundClasses, job: Job) -> PreparedImage:
        """Return an image with its match. A time series has a gain and an offset for each frame."""
        place = Place.of(image.record)
        with one_blas_thread:
            if not image.frames or self.scaling == "fixed":
                return self._or_as_a_part(replace(image, match=self.match(image.shaded, place, found)), found, job)
            matches = []
            for done, sample in enumerate(image.frames.values()):
                job.report(done / len(image.frames), "Matching frames")
                matches.append(self.match(sample, place, found))
        frames = np.arange(image.record.shape[image.record.pixel_axes.index("T")])
        gain, offset = (
            np.transpose([np.interp(frames, list(image.frames), channel) for channel in np.transpose(terms)])
            for terms in ([match.gain for match in matches], [match.offset for match in matches])
        )
        bases = [match.basis for match in matches if match.basis != "nothing"] or ["nothing"]
        return replace(image, match=ScaleMatch(gain, offset, max(bases, key=bases.count)))

    def _or_as_a_part(self, image: PreparedImage, found: FoundClasses, job: Job) -> PreparedImage:
        """Return a masked image with the match of all of it, if its own stretches a few classes over all.

        Within a mask, one tissue looks much like all of them at a lower contrast. What lies outside tells which it is.
        """
        own = stretch(image.match, self.reference)
        if image.record.valid is None or image.match.basis != "classes" or own < STRETCHED / 3:
            return image
        settings = Settings(background=self.background, shading="off" if image.shading is None else "on")
        whole = prepare(replace(image.record, valid=None), settings, job)
        whole = replace(whole, match=self.match(whole.shaded, None, found))
        is_narrower = np.median(image.match.gain / whole.match.gain) > _NARROWER
        if is_narrower and abs(stretch(whole.match, self.reference)) < own:
            trial = self.matcher(found).trial(Probe.of(whole.shaded), whole.match)
            if trial.is_wholly_alike and self.misfit(whole, found).value <= 1:
                return replace(image, shading=whole.shading, match=whole.match)
        return image

    def misfit(self, image: PreparedImage, found: FoundClasses) -> Misfit:
        """Return how badly the classes suit a matched image."""
        misfit = self.misfit_of(image.corrected, found)
        # Only an MRI's zero means no signal, and only if the model's values do not reach below it.
        if self.layout is None or image.sample.valid_share == 1 or (self.reference.ends[0] < 0).any():
            return misfit
        return max(misfit, misfit_of_a_part(image.match, self.reference), key=lambda each: each.value)

    def misfit_of(self, sample: Sample, found: FoundClasses) -> Misfit:
        """Return how badly the classes suit a sample that is on their scale."""
        matcher, probe = self.matcher(found), Probe.of(sample)
        trial = matcher.trial(probe, ScaleMatch.none(len(probe.values)))
        strayed = None if self.layout is None or len(probe.positions) != 3 else layout(probe, matcher) - self.layout
        return misfit_of(trial, self.reference.profile, strayed, is_fixed=self.scaling == "fixed")
