"""Applying a taught model to an image block by block."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from napari_flock.execution import Job, one_blas_thread
from napari_flock.features.patches import patch_network
from napari_flock.features.weights import WeightsUnavailable
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.apply.labelling import Labeller
from napari_flock.pixels.classes.rule import chances_of
from napari_flock.pixels.classes.smoothing import contest
from napari_flock.pixels.describe.described import DescribedBlock, DescribedImage
from napari_flock.pixels.describe.tokens import TokenMap
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.lesson.grid import scores_of
from napari_flock.pixels.lesson.lesson import Lesson, TaughtImage, fingerprint
from napari_flock.pixels.lesson.weighing import VIEWS
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.blocks import Block, spatial_axes
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.reader import BlockReader

_NATS = 4.0  # For a difference of 1 between two scores.
_GENTLER = 12  # Features are averages already, and the pull that suits found classes would wipe out thin ones.


@dataclass(eq=False)
class Memory:
    """What has been worked out about one prepared image, for all its results to share.

    Once the image has been taught, ``described`` keeps its features and ``sampled`` its unpainted pixels. ``own`` is
    the image in features that were fitted to itself, and why they lack tokens.
    """

    record: ImageRecord
    described: DescribedImage | None = None
    own: tuple[DescribedImage, str | None] | None = None
    sampled: dict[Any, Any] = field(default_factory=dict)
    _fingerprint: str | None = None

    @property
    def fingerprint(self) -> str:
        """How the image is known among the sources of a lesson."""
        self._fingerprint = self._fingerprint or fingerprint(self.record)
        return self._fingerprint

    def source_in(self, lesson: Lesson | None) -> TaughtImage | None:
        """Return what this image has given to a lesson."""
        alike = (each for each in lesson.sources if each.examples.shape == self.record.shape) if lesson else ()
        return next((each for each in alike if each.fingerprint == self.fingerprint), None)


@dataclass(frozen=True)
class _Costs:
    """A classifier whose points are the costs themselves."""

    count: int

    def __len__(self) -> int:
        return self.count

    def write_costs(self, points: np.ndarray, start: int, out: np.ndarray) -> None:
        out[:] = points[:, start : start + out.shape[1]]


@dataclass(frozen=True, eq=False)
class TaughtLabeller:
    """Like a `Labeller`. A pixel gets the class that the lesson gives it, and else keeps the one that was ``found``."""

    found: Labeller
    lesson: Lesson
    codes: tuple[int, ...]
    described: DescribedImage
    examples: Examples | None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, model: ModelData, image: PreparedImage, memory: Memory, found: Labeller, level: ImageRecord, job: Job
    ) -> "TaughtLabeller":
        """Return the labeller of an image, or of a coarser ``level`` of it, which shows no texture."""
        lesson, record, source = model.lesson, image.record, memory.source_in(model.lesson)
        assert lesson is not None
        notes = () if lesson.note is None else (lesson.note,)
        if level is not record:
            lags = lesson.description.filters.ruler.lags(record, level)
            described = DescribedImage(lesson.description, model.found.space, found.reader, lags, None)
            return cls(found, replace(lesson.learned(VIEWS[:2]), sources=()), model.codes, described, None)
        described, problem = described_for(model, image, memory, job)
        if problem is not None:
            lesson, notes = lesson.learned(VIEWS[:-1]), (problem,)
        # The described pixels of the sources need not travel to a cluster.
        return cls(
            found,
            replace(lesson, sources=()),
            model.codes,
            described,
            None if source is None else source.examples,
            notes,
        )

    @property
    def halo(self) -> int:
        """The margin that a block needs."""
        return max(self.described.halo, self.found.halo)

    def labels(self, block: Block) -> np.ndarray:
        """Return the labels of a block's core, in which every example that the mask lets count has its class."""
        labels = self._decide(block, with_chances=False)[0]
        if self.examples is not None and (codes := self.examples[block.core]).any():
            valid = block.read()[1] if not labels[codes > 0].all() else None
            np.copyto(labels, codes, where=(codes > 0) & (True if valid is None else valid[block.inner]))
        return labels

    def probabilities(self, block: Block) -> np.ndarray:
        """Return the (n_classes, ...) probabilities in a block's core; all are 0 where a pixel is left out."""
        labels, chances = self._decide(block, with_chances=True)
        return chances * (labels > 0)

    def confidence(self, block: Block) -> np.ndarray:
        """Return the probability of each pixel's own class in a block's core."""
        labels, chances = self._decide(block, with_chances=True)
        return np.select([labels == code for code in self.codes], list(chances))

    def _decide(self, block: Block, *, with_chances: bool) -> tuple[np.ndarray, np.ndarray]:
        shape, kind = [part.stop - part.start for part in block.core], np.min_scalar_type(self.codes[-1])
        labels, chances = np.zeros(shape, kind), np.zeros((len(self.codes) * with_chances, *shape), np.float32)
        if self.lesson.kept:
            found, of_found = self.found.decide(block, with_chances=with_chances)
            labels = np.array([0, *self.lesson.kept], kind)[found[block.inner]]
            for code, chance in zip(self.lesson.kept, of_found, strict=False):
                chances[self.codes.index(code)] += chance[block.inner]
        if self.lesson.classifier is None or not (described := self.described.of(block)).valid.any():
            return labels, chances
        costs, judge, inner = self._costs(described), _Costs(len(self.lesson.gives)), described.near.inner
        pulls = {axis: gentle for axis, pull in self.found.pulls.items() if (gentle := round(pull / _GENTLER))}
        outcome = contest(judge, costs, described.valid.shape, described.valid, pulls)
        given = np.array([0, *self.lesson.gives], kind)[outcome.winners[inner]]
        if with_chances:
            own = chances_of(judge, costs, outcome)[:, *inner]
            chances *= own[np.equal(self.lesson.gives, 0)].sum(axis=0)
            for code, chance in zip(self.lesson.gives, own, strict=True):
                if code:
                    chances[self.codes.index(code)] += chance
        return np.where(given > 0, given, labels), chances

    def _costs(self, described: DescribedBlock) -> np.ndarray:
        assert self.lesson.classifier is not None
        filters, long = self.lesson.description.filters, list(self.described.reader.grid)
        with one_blas_thread:
            scores = scores_of(
                self.lesson.classifier, self.lesson.gives, described, long, len(filters.variances), filters.edge
            )
        return np.multiply(scores, np.float32(-_NATS), out=scores)


def described_for(
    model: ModelData, image: PreparedImage, memory: Memory, job: Job
) -> tuple[DescribedImage, str | None]:
    """Return an image in a taught model's features, and why it lacks the model's tokens, if it does."""
    assert model.lesson is not None
    description, record, problem = model.lesson.description, image.record, None
    if description.tokens is not None and len(spatial_axes(record)) != 2:
        problem = "The model was taught with DINOv2 on planes, and this image is none, so filters alone were used."
    elif description.tokens is not None:
        try:
            patch_network(job, description.tokens.digest, retry=model.settings.deep_features == "on")
        except WeightsUnavailable as error:
            if model.settings.deep_features == "on":
                raise
            problem = f"The model was taught with DINOv2, but filters alone were used here. {error}"
    known, has_tokens = memory.described, description.tokens is not None and problem is None
    if known is not None and known.description is description and (known.token_map is not None) == has_tokens:
        return known, problem
    reader, lags = BlockReader.of(image, record), description.filters.ruler.lags(record)
    token_map = TokenMap(description.tokens, record, reader, lags) if description.tokens and has_tokens else None
    return DescribedImage(description, model.found.space, reader, lags, token_map), problem


def with_examples(examples: Examples, function: Callable[[Block], np.ndarray], block: Block) -> np.ndarray:
    """Return the labels that ``function`` gives to a block, with the examples among them back in their classes."""
    labels, codes = function(block), examples[block.core]
    return np.where((codes > 0) & (labels > 0), codes, labels)
