"""An image under a model: its labels, and all that can be asked of them."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from napari_flock.execution import Job, Progress
from napari_flock.io.image.pyramids import shrunk_to
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.apply.labelling import Labeller, assemble
from napari_flock.pixels.apply.lazy import coarser_records, lazily
from napari_flock.pixels.apply.preparing import prepare_for
from napari_flock.pixels.apply.sampled import sample_with_labels
from napari_flock.pixels.apply.specks import remove_specks, speck_halo
from napari_flock.pixels.apply.taught import Memory, TaughtLabeller, with_examples
from napari_flock.pixels.classes.edits import Merge
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.match.misfit import Misfit
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.blocks import Block, blocks_of
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

_Model = TypeVar("_Model", bound=ModelData)

_MOST_BYTES_HELD = 2**30  # A gigabyte, which leaves room for the image and the copies that editing makes.


class LabelledImage(Generic[_Model]):
    """The ``labels`` that a ``model`` gives to a ``prepared`` image."""

    def __init__(
        self, model: _Model, prepared: PreparedImage, lazy: bool | None, job: Job, memory: Memory | None = None
    ) -> None:
        self.model, self.prepared, self._lazy, self._scheduler = model, prepared, lazy, job.scheduler
        self.memory = memory or Memory(prepared.record)
        self.labeller = labeller = self._labeller(self.record, job)
        min_size, kind = model.settings.min_size, np.min_scalar_type(model.codes[-1]).type
        self.labels = self._image(
            labeller.labels, self.record, labeller.halo, kind, (), job.part(0, 0.6 if min_size > 1 else 1)
        )
        if min_size > 1:
            speckled, clean = ImageRecord(self.labels, self.record.pixel_axes), partial(remove_specks, min_size)
            if self.examples is not None:
                clean = partial(with_examples, self.examples, clean)
            self.labels = self._image(clean, speckled, speck_halo(min_size), kind, (), job.part(0.6, 1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.record.shape}, names={self.model.names})"

    @property
    def n_clusters(self) -> int:
        """The number of classes."""
        return self.model.n_clusters

    @property
    def settings(self) -> Settings:
        """The settings that gave this result, with its seed."""
        return self.model.settings

    @property
    def record(self) -> ImageRecord:
        """The image, with its mask."""
        return self.prepared.record

    @property
    def examples(self) -> Examples | None:
        """The examples that this image has given to the model, if any. They are sliced like an array."""
        source = self.memory.source_in(self.model.lesson)
        return None if source is None else source.examples

    @property
    def notes(self) -> tuple[str, ...]:
        """What a person should know of how it was made, in plain sentences; for one, that DINOv2 was not to be had."""
        return self.labeller.notes if isinstance(self.labeller, TaughtLabeller) else ()

    @property
    def left_out(self) -> float:
        """The share of all pixels that have label 0; for a very large image, an estimate."""
        return 1 - self.prepared.sample.valid_share

    @property
    def background_left_out(self) -> bool:
        """Whether a surround, or else the pixels that are zero in every channel, are left out."""
        return self.prepared.surround is not None

    @property
    def surround_value(self) -> tuple[float, ...] | None:
        """The stored value, in each channel, of the surround that is left out."""
        surround = self.prepared.surround
        return None if surround is None else tuple(surround.value.tolist())

    @property
    def has_zeros(self) -> bool:
        """Whether there is a surround of any value, or a zero background, to leave out or keep."""
        return self.prepared.has_fill

    @property
    def shading_corrected(self) -> bool:
        """Whether a bias field or uneven illumination was corrected."""
        return self.prepared.shading is not None

    @property
    def gain(self) -> np.ndarray:
        """With `offset`, what took the image's values to the model's: by channel, and by frame first in a series."""
        return self.prepared.match.gain.copy()

    @property
    def offset(self) -> np.ndarray:
        """What was added to each channel after `gain`, in the model's units."""
        return self.prepared.match.offset.copy()

    @property
    def matched_on(self) -> str:
        """What `gain` and `offset` were found on: "classes", "unchanged ground", "bit depth" or "nothing"."""
        return self.prepared.match.basis

    @property
    def class_shift(self) -> float:
        """The farthest that a class then moved to follow this image's pixels, in its own standard deviations."""
        if (moves := self.prepared.match.moves) is None:
            return 0.0
        inverses = np.linalg.inv(self.model.found.partitions[len(moves)].covariances)
        return float(np.sqrt(np.einsum("ki,kij,kj->k", moves, inverses, moves).max()))

    @cached_property
    def _misfit(self) -> Misfit:
        return self.model.standard.misfit(self.prepared, self.model.found)

    @property
    def misfit(self) -> float:
        """How unlike the matched image is to those that the model was fitted on: near 0 if alike, over 1 if poor."""
        return self._misfit.value

    @property
    def fit_problem(self) -> str | None:
        """Why the fit is poor and what to check, in plain sentences; None if it is not."""
        return self._misfit.reason if self.poor_fit else None

    @property
    def poor_fit(self) -> bool:
        """Whether the model suits this image so badly that a person should look."""
        return self.misfit > 1

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each class: name, colour, pixels, share of the classified pixels, real size, and channel means.

        A time series has these rows for each ``frame``. It is measured on first use, by a pass over the image.
        """
        return self.measure()

    @property
    def estimated_table(self) -> pd.DataFrame:
        """`table` as a sample suggests it, at once. Of a long time series it has only the frames that were sampled."""
        from napari_flock.pixels.apply.table import estimate, estimate_frames, frame_count

        model = self.model
        if frame_count(self.record) == 1:
            return estimate(self.record, *self._labelled_sample, model.names, model.colors, model.codes)
        if self._needs_surroundings:
            return self.table
        return estimate_frames(self.prepared, self._labels_of, model.names, model.colors)

    def measure(
        self,
        labels: Any = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        means: bool = True,
    ) -> pd.DataFrame:
        """Return the `table` of other labels on this image, such as painted ones, or of its own.

        Without ``means`` it has no channel means, and the image is not read.
        """
        from napari_flock.pixels.apply.table import measure

        job = Job(progress, cancel, self._scheduler)
        table = measure(
            self.record,
            self.labels if labels is None else labels,
            self.model.names,
            self.model.colors,
            job,
            means=means,
            codes=self.model.codes,
        )
        if labels is None and means:
            self.__dict__["table"] = table
        return table

    def histogram(self, bins: int = 128) -> tuple[np.ndarray, np.ndarray]:
        """Return the bin edges and the (n_clusters, n_bins) counts of the first channel, in a sample."""
        sample, labels = self._labelled_sample
        values = sample.values[0]
        low, high = np.quantile(values, [0.0005, 0.9995], method="nearest")
        if (values == values.round()).all():  # Bins of whole steps show no comb.
            step = max(1, math.ceil((high - low + 1) / bins))
            edges = low - 0.5 + step * np.arange((high - low) // step + 2)
        else:
            edges = np.histogram_bin_edges(values, bins, (low, high))
        return edges, np.array([np.histogram(values[labels == code], edges)[0] for code in self.model.codes])

    def confidence(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> Any:
        """Return the probability of each pixel's class before speck removal, as float32; 0 where it is left out."""
        labeller, job = self.labeller, Job(progress, cancel, self._scheduler)
        return self._image(labeller.confidence, self.record, labeller.halo, np.float32, (), job)

    def probabilities(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> Any:
        """Return each class's probability, as float32 of shape (n_clusters, ...); a dask array past 1 GB."""
        labeller, job = self.labeller, Job(progress, cancel, self._scheduler)
        return self._image(labeller.probabilities, self.record, labeller.halo, np.float32, (self.n_clusters,), job)

    def pyramid(self) -> list[Any]:
        """Return the labels at full and ever lower resolution; the lower ones are computed where they are read."""
        if self.model.textures is not None:  # A coarse level has other textures, so the labels themselves are thinned.
            return [self.labels, *(shrunk_to(self.labels, level.shape) for level in coarser_records(self.record))]
        labellers = ((level, self._labeller(level, Job())) for level in coarser_records(self.record))
        return [
            self.labels,
            *(lazily(item.labels, level, item.halo, self.labels.dtype.type) for level, item in labellers),
        ]

    def with_model(
        self, model: _Model, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> Self:
        """Return this image under an edited model, with no new search. To undo, keep the earlier result or model.

        Where only names or colours differ, both results share one array of labels.
        """
        old, job = self.model, Job(progress, cancel, self._scheduler)
        if not self._is_prepared_for(model):
            prepared = prepare_for(model, self.record, job.part(0, 0.2))
            return type(self)(model, prepared, self._lazy, job.part(0.2, 1))
        added = model.edits[len(old.edits) :]
        continues = (model.settings, model.count, model.edits[: len(old.edits)]) == (old.settings, old.count, old.edits)
        continues &= model.parts is old.parts and model.lesson is old.lesson
        is_merge = (
            len(added) == 1
            and isinstance(added[0], Merge)
            and isinstance(self.labels, np.ndarray)
            and old.settings.min_size < 2
        )
        if not continues or (added and not is_merge):
            return type(self)(model, self.prepared, self._lazy, job, self.memory)
        result = copy.copy(self)
        result.model, table = model, result.__dict__.pop("table", None)
        result.__dict__.pop("_labelled_sample", None)
        if added and isinstance(added[0], Merge):
            result.labels = added[0].lookup(old.n_clusters)[self.labels]
            result.labeller = result._labeller(self.record, job)
        elif table is not None:
            at = np.searchsorted(model.codes, table["class"])
            result.__dict__["table"] = table.assign(name=np.take(model.names, at), color=np.take(model.colors, at))
        return result

    def lazily_with(self, model: _Model, job: Job) -> Self:
        """Return this image under another model, with labels that are computed only where they are read."""
        if self._is_prepared_for(model):
            return type(self)(model, self.prepared, True, job, self.memory)
        return type(self)(model, prepare_for(model, self.record, job), True, job)

    def _is_prepared_for(self, model: _Model) -> bool:
        ours, theirs = (replace(each.settings, smoothing=0, min_size=0) for each in (self.model, model))
        return model.found is self.model.found and ours == theirs

    @property
    def _needs_surroundings(self) -> bool:
        return self.model.is_taught or self.model.textures is not None

    @cached_property
    def _labelled_sample(self) -> tuple[Sample, np.ndarray]:
        if self._needs_surroundings:
            return sample_with_labels(self.prepared, self.labels, self.labeller.halo)
        return self.prepared.sample, self._labels_of(self.prepared.corrected)

    def _labels_of(self, sample: Sample) -> np.ndarray:
        return self.model.rule(self.prepared.match).of_sample(sample, denoised=self.settings.smoothing > 0)

    def _labeller(self, level: ImageRecord, job: Job) -> Labeller | TaughtLabeller:
        found = Labeller.of(self.model, self.prepared, level)
        if self.model.lesson is None:
            return found
        return TaughtLabeller.of(self.model, self.prepared, self.memory, found, level, job.part(0, 0))

    def _image(
        self,
        function: Callable[[Block], np.ndarray],
        record: ImageRecord,
        halo: int,
        dtype: type,
        leading: tuple[int, ...],
        job: Job,
    ) -> Any:
        shape = (*leading, *record.shape)
        if self._lazy or (self._lazy is None and math.prod(shape) * np.dtype(dtype).itemsize > _MOST_BYTES_HELD):
            return lazily(function, record, halo, dtype, leading)
        return assemble(function, blocks_of(record, halo), np.empty(shape, dtype), job, "Labelling")
