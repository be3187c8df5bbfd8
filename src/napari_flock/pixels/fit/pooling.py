"""Gathering the samples of one or many images in the same channels, to be fitted as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job
from napari_flock.io.bands.usable import without_unusable
from napari_flock.io.image.record import as_record
from napari_flock.pixels.classes.legend import completed
from napari_flock.pixels.fit.majority import classes_of_the_majority
from napari_flock.pixels.fit.sharing import MOST_COMPARED, Excerpt, spread
from napari_flock.pixels.match.ground import Place
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.channels import Channels
from napari_flock.pixels.prepare.preparation import PreparedImage, prepare
from napari_flock.pixels.prepare.sampling import kept_of_each
from napari_flock.pixels.settings import Settings

_Model = TypeVar("_Model", bound=ModelData)


@dataclass(frozen=True, eq=False)
class PoolMember:
    """An image's part of a pool: its excerpt, or one for each of its sampled frames.

    It ``lacks_zeros`` if a surround of zeros was left out.
    """

    excerpts: list[Excerpt]
    channels: Channels
    path: Path | None
    lacks_zeros: bool

    @classmethod
    def of(cls, image: PreparedImage) -> "PoolMember":
        """Return all that is known of a prepared image."""
        record = image.record
        # A volume from a file that is not an MRI is a microscope's stack.
        is_bare_volume = record.kind is None and record.path is None and "Z" in record.axes
        place, kind = Place.of(record), "mri" if is_bare_volume else record.kind
        samples = image.frames.values() or [image.shaded]
        lacks_zeros = image.surround is not None and not image.surround.value.any()
        return cls([Excerpt(sample, place, kind) for sample in samples], Channels.of(record), record.path, lacks_zeros)


def member_at(
    images: Sequence[Any], masks: Sequence[Any] | None, axes: dict[str, Any], settings: Settings, at: int
) -> PoolMember | FlockError:
    """Return one image's part of a pool of them all, or the reason why it has none."""
    try:
        record = without_unusable(as_record(images[at], **axes).masked(None if masks is None else masks[at]))
        member = PoolMember.of(prepare(record, settings, Job(scheduler="threads")))
    except FlockError as error:
        return error
    if len(images) == 1:
        return member
    excerpts = spread(member.excerpts, max(1, MOST_COMPARED // len(images)))
    size = kept_of_each(len(images) * len(excerpts), record.n_channels)
    cut = [replace(item, sample=item.sample.take(np.arange(min(len(item.sample), size)))) for item in excerpts]
    return replace(member, excerpts=cut)


class Pool:
    """Excerpts in the channel order of the first image."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._excerpts: list[Excerpt] = []
        self._n_offered = self._n_lacking_zeros = 0

    def add(self, member: PoolMember | FlockError) -> None:
        """Take in an image, or raise the reason why it cannot join."""
        self._n_offered += 1
        if isinstance(member, FlockError):
            raise member
        self._n_lacking_zeros += member.lacks_zeros
        if not self._excerpts:
            self.channels, self._excerpts = member.channels, list(member.excerpts)
            return
        if len(member.excerpts[0].sample.positions) != len(self._excerpts[0].sample.positions):
            name = member.path.name if member.path else f"Image {self._n_offered}"
            raise InputError(f"{name} is not of the first image's kind: planes and volumes cannot share a model.")
        kept = self.channels.shared_with(member.channels)
        channels = self.channels.only(kept)
        order = channels.order_in(member.channels, member.path)
        if len(kept) < self.channels.count:
            self.channels, self._excerpts = channels, _picked(self._excerpts, kept)
        self._excerpts += _picked(member.excerpts, order)

    def fit(self, model_type: type[_Model], job: Job) -> _Model:
        """Return the model of the classes that the images share."""
        if not self._excerpts:
            raise InputError("None of the images can be used, so there is nothing to fit on.")
        shared = classes_of_the_majority(self._excerpts, self.settings, job)
        return model_type(
            settings=self.settings,
            channels=self.channels,
            # The stray zeros inside a picture are no reason to keep a surround that the fit left out.
            zero_is_class=bool(shared.sample.blank[0].mean() > 0.01) and 2 * self._n_lacking_zeros < self._n_offered,
            is_spatial=shared.sample.is_spatial,
            found=shared.found,
            standard=shared.standard,
            count=shared.count,
            edits=(),
            legend=completed([None] * shared.count),
        )


def _picked(excerpts: list[Excerpt], channels: list[int]) -> list[Excerpt]:
    samples = (item.sample for item in excerpts)
    return [
        replace(item, sample=replace(sample, patches=sample.patches[:, channels], rounding=sample.rounding[channels]))
        for item, sample in zip(excerpts, samples, strict=True)
    ]
