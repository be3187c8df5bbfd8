"""What is worked out from each image alone, before any model meets it: its samples, surround and shading."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job, one_blas_thread
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.background import find_surround
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.sampling import SAMPLE_SIZE, Sample, draw_sample, in_real_units, pooled
from napari_flock.pixels.prepare.series import sample_frames
from napari_flock.pixels.prepare.shading import Shading, estimate_shading
from napari_flock.pixels.prepare.surround import Surround
from napari_flock.pixels.settings import Settings

MOST_CHANNELS = 1024  # Above the few hundred bands of a hyperspectral cube; more is likelier a wrong axis.
MOST_PIXELS = 2**38  # A plane of 524,288 pixels a side, which is beyond any slide or scene.


@dataclass(frozen=True, eq=False)
class PreparedImage:
    """An image with its sample and corrections.

    Attributes
    ----------
    sample : Sample
        Of the pixels that count, as they are in the image.
    has_fill : bool
        Whether there is a surround, or there are zeros, to leave out or keep.
    surround : Surround or None
        The pixels that are left out although they hold values.
    frames : dict of int to Sample
        Of a time series whose frames are matched one by one: each sampled frame, after shading.
    match : ScaleMatch
        What brings the image to a model's classes.
    """

    record: ImageRecord
    sample: Sample
    has_fill: bool
    surround: Surround | None
    shading: Shading | None
    frames: dict[int, Sample]
    match: ScaleMatch

    @cached_property
    def shaded(self) -> Sample:
        """The sample after shading."""
        return _shaded(self.sample, self.shading)

    @cached_property
    def corrected(self) -> Sample:
        """The sample on the model's scale."""
        gain, offset = self.match.gain, self.match.offset
        if gain.ndim == 1:
            return self.shaded.scaled(gain, offset)
        part = slice(_share(self.frames))
        return pooled([sample.take(part).scaled(gain[at], offset[at]) for at, sample in self.frames.items()])


def prepare(
    record: ImageRecord,
    settings: Settings,
    job: Job,
    *,
    zero_is_class: bool = False,
    find: Callable[[Sample, ImageRecord, bool], Surround | None] = find_surround,
) -> PreparedImage:
    """Sample an image and find its corrections. ``zero_is_class`` says that the model has a class of zeros."""
    if record.n_channels > MOST_CHANNELS:
        raise InputError(
            f"The image has {record.n_channels:,} channels; the limit is {MOST_CHANNELS:,}. Check its axes."
        )
    if np.prod(record.shape, dtype=float) > MOST_PIXELS:
        raise InputError(
            f"The image has shape {record.shape}, past the limit of {MOST_PIXELS:,} pixels. Classify it in parts."
        )
    stored = draw_sample(record, job.part(0, 0.4))
    sample = in_real_units(stored, record)
    surround = find(stored, record, zero_is_class and settings.background == "auto")
    has_fill = surround is not None or bool(sample.blank[0].any())
    if settings.background == "keep":
        surround = None
    elif settings.background == "exclude" and surround is None:
        surround = Surround.of_zeros(record.n_channels)
    if has_fill and surround is not None:
        sample = in_real_units(draw_sample(record, job.part(0.4, 0.7), surround), record)
    with one_blas_thread:
        shading = estimate_shading(sample, settings.shading, is_scene=record.kind == "scene")
    image = PreparedImage(record, sample, has_fill, surround, shading, {}, ScaleMatch.none(record.n_channels))
    return image if settings.scaling == "fixed" else _with_frames(image, job.part(0.7, 1))


def _with_frames(image: PreparedImage, job: Job) -> PreparedImage:
    """Return a time series with its frames' samples. Its own sample is then the same pixels, frame for frame."""
    frames = sample_frames(image.record, image.surround, job)
    if not frames:
        return image
    frames = {at: replace(sample, rounding=image.sample.rounding) for at, sample in frames.items()}
    parts = [sample.take(slice(_share(frames))) for sample in frames.values()]
    sample = replace(pooled(parts), valid_share=image.sample.valid_share)
    return replace(image, sample=sample, frames={at: _shaded(part, image.shading) for at, part in frames.items()})


def _share(frames: dict[int, Sample]) -> int:
    return SAMPLE_SIZE // len(frames) + 1


def _shaded(sample: Sample, shading: Shading | None) -> Sample:
    return sample if shading is None else sample.times(shading.at(sample.positions))
