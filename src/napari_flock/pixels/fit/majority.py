"""Keeping a faulty image from deciding the classes that the others share.

Classes that were fitted with such an image suit it too, so it cannot be told by its fit to them. It is told by its
fit to the classes of the most typical half of the images.
"""

import numpy as np

from napari_flock.clustering.kmeans import nearest
from napari_flock.execution import Job, one_blas_thread
from napari_flock.pixels.fit.sharing import MOST_COMPARED, Excerpt, SharedClasses, share_classes, spread
from napari_flock.pixels.match.ground import Place
from napari_flock.pixels.match.profile import Probe, ratio
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.settings import Settings

_LEAST_IMAGES = 3  # Of two images that differ, neither is the odd one.
_MOST_TYPICAL = 6  # Enough to show what is usual; each more has to be matched several times.
_UNSPOILT = 0.9  # The adjusted Rand index of classes that are alike. A negative among three fields can leave 0.8.
_LEAST_KNOWN = 0.125  # Of an image, in the usual classes. Less is too little to show that it is of their kind.
_ITS_OWN = 5  # A class with this many times its share in the other images is what one image adds.
_MOST_CHANNELS = 8  # Of a cube's bands, which mostly repeat each other.


def classes_of_the_majority(images: list[Excerpt], settings: Settings, job: Job) -> SharedClasses:
    """Return the shared classes, without a minority of images that are of another kind and would change them."""
    if len(images) < _LEAST_IMAGES:
        return share_classes(images, settings, job)
    of_all = share_classes(images, settings, job.part(0, 0.6))
    if all(_is_on_ground(image, of_all) for image in images):
        return of_all
    with one_blas_thread:
        shared = share_classes(_typical(spread(images, MOST_COMPARED)), settings, job.part(0.6, 0.8))
        if not shared.found.choice.is_clear or (
            shared.count == of_all.count and _agreement(shared, of_all) >= _UNSPOILT
        ):
            return of_all
        odd = [image for image in images if image not in shared.images and not _is_on_ground(image, of_all)]
        # The typical half may lack a cover that others bring, so those that are left out get a second hearing.
        for part in job.part(0.8, 0.9), job.part(0.9, 1):
            if not (still := _foreign(odd, shared, of_all, part)):
                return of_all
            if len(images) - len(still) > len(shared.images):
                shared = share_classes([image for image in images if image not in still], settings, part)
            odd = still
    return shared if 2 * len(odd) < len(images) else of_all


def _is_on_ground(image: Excerpt, shared: SharedClasses) -> bool:
    """Return whether an image shows the ground that most do, and so is of their kind."""
    return shared.standard.ground is not None and shared.standard.ground.match(image.sample, image.place) is not None


def _typical(images: list[Excerpt]) -> list[Excerpt]:
    """Return of the images the half that are most alike, by what no gain or offset changes."""
    shapes = np.array([_shape(image.probe) for image in images])
    distances = np.abs(shapes[:, None] - shapes).sum(axis=2)
    halves = distances.argsort(axis=1, kind="stable")[:, : (len(images) + 1) // 2]
    closest = halves[np.take_along_axis(distances, halves, axis=1).sum(axis=1).argmin()]
    return spread([images[at] for at in np.sort(closest)], _MOST_TYPICAL)


def _shape(probe: Probe) -> np.ndarray:
    """Return the standardised deciles of some channels, and their correlations."""
    values = np.array(spread(list(probe.values), _MOST_CHANNELS))
    values = (values - values.mean(axis=1, keepdims=True)) * ratio(np.ones(len(values)), values.std(axis=1))[:, None]
    return np.append(np.quantile(values, np.linspace(0.05, 0.95, 10), axis=1), values @ values.T / values.shape[1])


def _matched(sample: Sample, place: Place | None, shared: SharedClasses) -> Sample:
    match = shared.standard.match(sample, place, shared.found)
    return sample.scaled(match.gain, match.offset)


def _labels(image: Excerpt, shared: SharedClasses) -> np.ndarray:
    features = shared.found.space.project(_matched(image.sample, image.place, shared).denoised)
    return nearest(shared.found.partitions[shared.count].costs(features))[0]


def _agreement(typical: SharedClasses, other: SharedClasses) -> float:
    """Return the adjusted Rand index between two sets of classes, on the images of the first."""
    together = np.zeros((typical.count, other.count))
    for image in typical.images:
        np.add.at(
            together, (_labels(image, typical), _labels(image, other)), 1 / len(image.sample) / len(typical.images)
        )
    one, two = ((together.sum(axis=axis) ** 2).sum() for axis in (0, 1))
    return float(((together**2).sum() - one * two) / ((one + two) / 2 - one * two + 1e-9))


def _foreign(images: list[Excerpt], sound: SharedClasses, of_all: SharedClasses, job: Job) -> list[Excerpt]:
    """Return the images that are blank, or fit poorly and not merely for holding one thing more, such as a lake."""

    def shares(labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=of_all.count) / len(labels)

    def fits(sample: Sample, place: Place | None) -> bool:
        return sound.standard.misfit_of(_matched(sample, place, sound), sound.found).value <= 1

    def belongs(image: Excerpt) -> bool:
        job.check()
        if sound.standard.matcher(sound.found).blank_channels(image.probe).all():
            return False
        if fits(image.sample, image.place):
            return True
        if sound.standard.layout is not None:  # In bodies of one build, something more is a skull or a neck.
            return False
        labels = _labels(image, of_all)
        is_known = (shares(labels) <= _ITS_OWN * usual)[labels]
        return bool(is_known.mean() >= _LEAST_KNOWN) and fits(image.sample.take(is_known), image.place)

    usual = np.mean([shares(_labels(image, of_all)) for image in spread(sound.images, _MOST_TYPICAL)], axis=0)
    return [image for image in images if not belongs(image)]
