"""What is worked out from each image alone, before any model meets it: background, shading and intensity scale."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job, one_blas_thread
from napari_flock.io.record import ImageRecord
from napari_flock.pixels.background import find_surround
from napari_flock.pixels.format_1 import find_zeros
from napari_flock.pixels.sampling import Sample, draw_sample, in_real_units
from napari_flock.pixels.settings import Settings
from napari_flock.pixels.shading import Shading, estimate_shading
from napari_flock.pixels.surround import Surround

MOST_CHANNELS = 1024
MOST_PIXELS = 2**38


@dataclass(frozen=True, eq=False)
class Prepared:
    """An image with its sample and corrections.

    Attributes
    ----------
    sample : Sample
        Of the pixels that count, as they are in the image.
    has_fill : bool
        Whether there is a surround, or there are zeros, to leave out or keep.
    surround : Surround or None
        The pixels that are left out although they hold values.
    gains : ndarray of shape (n_channels,)
        What brings the image to the model's intensity scale.
    """

    record: ImageRecord
    sample: Sample
    has_fill: bool
    surround: Surround | None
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


def prepare(
    record: ImageRecord, settings: Settings, job: Job, *, zero_is_class: bool = False, is_of_format_1: bool = False
) -> Prepared:
    """Sample an image and find its corrections. ``zero_is_class`` says that the model has a class of zeros."""
    if record.n_channels > MOST_CHANNELS:
        raise InputError(
            f"The image has {record.n_channels:,} channels; the limit is {MOST_CHANNELS:,}. Check its axes."
        )
    if np.prod(record.shape, dtype=float) > MOST_PIXELS:
        raise InputError(
            f"The image has shape {record.shape}, past the limit of {MOST_PIXELS:,} pixels. Classify it in parts."
        )
    stored = draw_sample(record, job.part(0, 0.5))
    sample = in_real_units(stored, record)
    if is_of_format_1:
        surround = None if zero_is_class else find_zeros(sample, record.kind)
    else:
        surround = find_surround(stored, record.kind, zero_is_class=zero_is_class and settings.background == "auto")
    has_fill = surround is not None or bool(sample.blank[0].any())
    if settings.background == "keep":
        surround = None
    elif settings.background == "exclude" and surround is None:
        surround = Surround.of_zeros(record.n_channels)
    if has_fill and surround is not None:
        sample = in_real_units(draw_sample(record, job.part(0.5, 1), surround), record)
    with one_blas_thread:
        shading = estimate_shading(sample, settings.shading, is_scene=record.kind == "scene")
    return Prepared(record, sample, has_fill, surround, shading, np.ones(record.n_channels))
