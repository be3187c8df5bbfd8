"""Bringing the samples of one or many images to the same channels and scale, to be fitted as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job
from napari_flock.io.record import ImageRecord, as_record
from napari_flock.pixels.channels import Channels
from napari_flock.pixels.preparation import Prepared, prepare
from napari_flock.pixels.sampling import SAMPLE_SIZE, Sample, pooled
from napari_flock.pixels.settings import Settings


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The little that a fit needs of one image. ``levels`` is None if its values are to be taken as they are."""

    sample: Sample
    channels: Channels
    levels: np.ndarray | None
    path: Path | None

    @classmethod
    def of(cls, image: Prepared, settings: Settings) -> "Excerpt":
        """Return the excerpt of a prepared image."""
        levels = image.levels if _scales_per_image(image.record, settings) else None
        return cls(image.corrected, Channels.of(image.record), levels, image.record.path)


def excerpt_at(
    images: Sequence[Any], masks: Sequence[Any] | None, axes: dict[str, Any], settings: Settings, at: int
) -> Excerpt | FlockError:
    """Return one image's share of a pooled sample, or the reason why it has none."""
    try:
        record = as_record(images[at], **axes).masked(None if masks is None else masks[at])
        excerpt = Excerpt.of(prepare(record, settings, Job(scheduler="threads")), settings)
    except FlockError as error:
        return error
    if len(images) == 1:
        return excerpt
    return replace(
        excerpt, sample=excerpt.sample.take(np.arange(min(len(excerpt.sample), SAMPLE_SIZE // len(images) + 1)))
    )


class Pool:
    """Samples in the channel order and on the intensity scale of the first."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._samples: list[Sample] = []

    def add(self, excerpt: Excerpt | FlockError) -> None:
        """Take in an image, or raise the reason why it cannot join."""
        if isinstance(excerpt, FlockError):
            raise excerpt
        sample = excerpt.sample
        if not self._samples:
            self.channels, self.levels = excerpt.channels, excerpt.levels
        else:
            name = excerpt.path.name if excerpt.path else f"Image {len(self._samples) + 1}"
            if len(sample.positions) != len(self._samples[0].positions) or (excerpt.levels is None) != (
                self.levels is None
            ):
                raise InputError(
                    f"{name} is not of the first image's kind: planes, volumes and scans cannot share a model."
                )
            order = self.channels.order_in(excerpt.channels, excerpt.path)
            sample = replace(sample, patches=sample.patches[:, order], rounding=sample.rounding[order])
            if self.levels is not None and excerpt.levels is not None:
                sample = sample.times((self.levels / excerpt.levels[order])[:, None])
        self._samples.append(sample)

    def sample(self) -> Sample:
        """Return the pooled sample."""
        if not self._samples:
            raise InputError("None of the images can be used, so there is nothing to fit on.")
        return self._samples[0] if len(self._samples) == 1 else pooled(self._samples)


def _scales_per_image(record: ImageRecord, settings: Settings) -> bool:
    if settings.scaling != "auto":
        return settings.scaling == "per-image"
    # A volume from a file that is not an MRI is a microscope's stack, whose brightness means something.
    is_bare_volume = record.kind is None and record.path is None and "Z" in record.axes
    return "T" not in record.axes and (record.kind == "mri" or is_bare_volume)
