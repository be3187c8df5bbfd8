"""What is worked out from each image alone, before any model meets it: background, shading and intensity scale."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job, one_blas_thread
from napari_flock.io.record import ImageRecord
from napari_flock.pixels.background import is_surround
from napari_flock.pixels.sampling import Sample, draw_sample
from napari_flock.pixels.settings import Settings
from napari_flock.pixels.shading import Shading, estimate_shading

MOST_CHANNELS = 1024
MOST_PIXELS = 2**38


@dataclass(frozen=True, eq=False)
class Prepared:
    """An image with its sample and corrections.

    Attributes
    ----------
    sample : Sample
        Of the pixels that count, as they are in the image.
    has_zeros, without_zeros : bool
        Whether some pixels are zero in every channel, and whether those are left out.
    gains : ndarray of shape (n_channels,)
        What brings the image to the model's intensity scale.
    """

    record: ImageRecord
    sample: Sample
    has_zeros: bool
    without_zeros: bool
    shading: Shading | None
    gains: np.ndarray

    @cached_property
    def corrected(self) -> Sample:
        """The sample after shading and gains."""
        factors = self.gains[:, None] * (1 if self.shading is None else self.shading.at(self.sample.positions))
        return self.sample if (factors == 1).all() else self.sample.times(factors)

    @property
    def levels(self) -> np.ndarray:
        """Each channel's typical bright value, which lesions and the amount of fluid hardly move."""
        ordered = np.sort(np.abs(self.corrected.values), axis=1)
        levels = ordered[:, int(0.75 * ordered.shape[1]) : int(0.95 * ordered.shape[1]) + 1].mean(axis=1)
        return np.where(levels > 0, levels, 1.0)

    def scaled_to(self, levels: np.ndarray | None) -> "Prepared":
        """Return the image brought to the given `levels`, or as it is for None."""
        return self if levels is None else replace(self, gains=self.gains * levels / self.levels)


def prepare(record: ImageRecord, settings: Settings, job: Job, *, zero_is_class: bool = False) -> Prepared:
    """Sample an image and find its corrections. ``zero_is_class`` says that the model has a class of zeros."""
    if record.n_channels > MOST_CHANNELS:
        raise InputError(
            f"The image has {record.n_channels:,} channels; the limit is {MOST_CHANNELS:,}. Check its axes."
        )
    if np.prod(record.shape, dtype=float) > MOST_PIXELS:
        raise InputError(
            f"The image has shape {record.shape}, past the limit of {MOST_PIXELS:,} pixels. Classify it in parts."
        )
    sample = draw_sample(record, job.part(0, 0.5))
    has_zeros, without_zeros = bool(sample.blank[0].any()), settings.background == "exclude"
    if settings.background == "auto" and not zero_is_class:
        without_zeros = is_surround(sample, from_scanner=record.kind is not None)
    if has_zeros and without_zeros:
        sample = draw_sample(record, job.part(0.5, 1), without_zeros=True)
    with one_blas_thread:
        shading = estimate_shading(sample, settings.shading, is_scene=record.kind == "scene")
    return Prepared(record, sample, has_zeros, without_zeros, shading, np.ones(record.n_channels))
