"""A trained label, or trained classes, as plain arrays, which can score the images of another folder."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from napari_flock.execution import Job, Progress
from napari_flock.features.archive import pack, reading, unpack
from napari_flock.ranking.class_tree import ClassTree
from napari_flock.ranking.classifier import CHUNK
from napari_flock.ranking.embedding import VERSION, Embedding
from napari_flock.ranking.examples import MarkedRows
from napari_flock.ranking.expert_tree import ExpertTree
from napari_flock.ranking.linear import Floats, in_chunks, some
from napari_flock.ranking.published import PublishedTree

_KIND, _CLASSES_KIND = "trained label", "set of trained classes"
# A few pages' worth: enough to hold a boundary, and few enough for new marks to move it.
_STAND_INS = 200
_MODELS: dict[str, type[ExpertTree] | type[PublishedTree]] = {"kernel": ExpertTree, "published": PublishedTree}


@dataclass(frozen=True, eq=False)
class TrainedLabel:
    """A label's tree, with the embedding of the folder on which it was trained."""

    embedding: Embedding
    model: ExpertTree | PublishedTree

    @property
    def n_features(self) -> int:
        """The length of the raw vectors that it scores."""
        return self.embedding.n_features

    def scores(
        self, features: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> Floats:
        """Return a score from 0 to 1 for each row of raw ``features``; above 0.5 is predicted yes."""
        self.embedding.check(features)

        def score(part: slice) -> Floats:
            return expit(self.model.decide(self.embedding.rows(features[part])))

        return in_chunks(score, np.empty(len(features), np.float32), CHUNK, Job(progress, cancel), "Scoring")

    @property
    def n_classes(self) -> int:
        """The number of columns in its examples' marks."""
        return 1

    def examples(self, here: Floats) -> MarkedRows:
        """Return the marks that the label has learned.

        The published tree keeps none, so its leaves with a yes stand in, and its answers on some of the rows ``here``.
        """
        if isinstance(model := self.model, ExpertTree):
            rows = np.vstack([expert.points for expert in model.experts]) / np.where(model.metric > 0, model.metric, 1)
            yes = np.concatenate([expert.answers() for expert in model.experts])
        else:
            centres, sample = [leaf.centre for leaf in model.root.leaves() if leaf.n_yes], some(here, _STAND_INS)
            rows, yes = np.vstack([*centres, sample]), np.append(np.ones(len(centres), bool), model.decide(sample) > 0)
        return MarkedRows.of(rows.astype(np.float32), yes, self.embedding.views)

    def to_bytes(self) -> bytes:
        """Return the label in its stored form."""
        scoring = next(name for name, kind in _MODELS.items() if isinstance(self.model, kind))
        return pack(_KIND, {"scoring": scoring}, {**self.embedding.to_arrays(), **self.model.to_arrays()}, VERSION)

    @classmethod
    def from_bytes(cls, data: bytes) -> "TrainedLabel":
        """Rebuild a label from `to_bytes`."""
        header, arrays = unpack(_KIND, data, VERSION)
        with reading(_KIND):
            embedding = Embedding.from_arrays(arrays)
            return cls(embedding, _MODELS[header["scoring"]].from_arrays(arrays, sum(embedding.views)))


@dataclass(frozen=True, eq=False)
class TrainedClasses:
    """The model of some classes, with the embedding of the folder on which it was trained, and its marks."""

    embedding: Embedding
    model: ClassTree
    learned: MarkedRows

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.model.offsets)

    def examples(self, here: Floats) -> MarkedRows:
        """Return the marks that it has learned."""
        return self.learned

    def to_bytes(self) -> bytes:
        """Return the classes in their stored form."""
        arrays = {**self.embedding.to_arrays(), **self.model.to_arrays(), **self.learned._asdict()}
        return pack(_CLASSES_KIND, {}, arrays, VERSION)

    @classmethod
    def from_bytes(cls, data: bytes) -> "TrainedClasses":
        """Rebuild them from `to_bytes`."""
        arrays = unpack(_CLASSES_KIND, data, VERSION)[1]
        with reading(_CLASSES_KIND):
            embedding = Embedding.from_arrays(arrays)
            model = ClassTree.from_arrays(arrays, width := sum(embedding.views))
            rows, marks = arrays["rows"].astype(np.float32), arrays["marks"].astype(np.int8)
            if (rows.shape, marks.shape) != ((len(rows), width), (len(rows), len(model.offsets))):
                raise ValueError("its marks do not fit its model")
            return cls(embedding, model, MarkedRows(rows, marks))
