"""All that examples have added to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.describe.described import Description
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.lesson.kernel import KernelClassifier
from napari_flock.pixels.lesson.learning import learn
from napari_flock.pixels.lesson.rows import Rows, at_most
from napari_flock.pixels.prepare.blocks import blocks_of
from napari_flock.pixels.settings import LARGEST_CODE

N_UNPAINTED = 4096
_MOST_BLOCKS_HASHED = 16  # All of four megapixels, and quick to read of a scene.


@dataclass(frozen=True, eq=False)
class TaughtImage:
    """An image that taught: how to know it again, its examples, and described samples of them and of all its pixels."""

    fingerprint: str
    examples: Examples
    painted: Rows
    unpainted: Rows


@dataclass(frozen=True, eq=False)
class Lesson:
    """The examples of one or more images, and the classifier that was learned from them.

    Attributes
    ----------
    kept : tuple of int
        The code of each class that the model had before it was taught. Empty if there are only the painted classes.
    classifier : KernelClassifier or None
        None if the examples only confirm the found classes.
    gives : tuple of int
        For each class of the classifier, the code that its pixels get; 0 leaves them as they were found.
    merges : tuple of tuple of int
        The codes that have been merged since the first example, each time into the first of them.
    note : str or None
        Why DINOv2 was not used, if it was wanted.
    """

    description: Description
    sources: tuple[TaughtImage, ...]
    kept: tuple[int, ...]
    classifier: KernelClassifier | None = None
    gives: tuple[int, ...] = ()
    merges: tuple[tuple[int, ...], ...] = ()
    note: str | None = None

    @property
    def codes(self) -> tuple[int, ...]:
        """The codes of all its classes, in rising order."""
        return tuple(sorted({*self.kept, *(code for source in self.sources for code in source.examples.codes)}))

    @property
    def weights(self) -> dict[str, float]:
        """The share of each view in the distance between pixels."""
        if self.classifier is None:
            return {}
        squares, views = self.classifier.metric.weights**2, self.description.views
        return {view: float(squares[views == view].sum() / squares.sum()) for view in dict.fromkeys(views.tolist())}

    def learned(self, views: Sequence[str] | None = None) -> "Lesson":
        """Return the lesson with the classifier that its sources call for, on all features or only on some views."""
        columns = self.description.columns
        if views is not None:
            is_used = np.isin(self.description.views, views)
            columns = [(kind, share * used) for (kind, share), used in zip(columns, is_used, strict=True)]
            columns = columns[: np.flatnonzero(is_used).max() + 1]
        found = None
        if self.sources:
            painted = Rows.joined([source.painted for source in self.sources])
            samples = [source.unpainted for source in self.sources]
            # By turns, so that each image has an equal say in any first part of them.
            turns = np.concatenate([np.arange(len(rows)) for rows in samples]).argsort(kind="stable")
            found = learn(painted, Rows.joined(samples).take(turns[:N_UNPAINTED]), columns, self.kept)
        classifier, gives = found or (None, ())
        return replace(self, classifier=classifier, gives=gives)

    def merged(self, codes: Sequence[int]) -> "Lesson":
        """Return the lesson in which the classes have the first one's code. No other pixel changes its class."""
        lookup = recoding([codes])
        sources = (
            replace(
                each,
                examples=each.examples.recoded(lookup),
                painted=replace(each.painted, codes=lookup[each.painted.codes]),
            )
            for each in self.sources
        )
        kept, gives = (tuple(lookup[list(each)].tolist()) for each in (self.kept, self.gives))
        return replace(self, sources=tuple(sources), kept=kept, gives=gives, merges=(*self.merges, tuple(codes)))

    def without_tokens(self, note: str) -> "Lesson":
        """Return the lesson, not yet learned, in filters alone."""
        width = len(self.description.filters.columns)

        def cut(rows: Rows) -> Rows:
            return replace(rows, features=rows.features[:, :width])

        sources = [replace(each, painted=cut(each.painted), unpainted=cut(each.unpainted)) for each in self.sources]
        return replace(self.with_sources(sources), description=Description(self.description.filters, None), note=note)

    def with_sources(self, sources: Sequence[TaughtImage]) -> "Lesson":
        """Return the lesson, not yet learned, of other images. The more they are, the fewer pixels each keeps."""
        share = max(2 * N_UNPAINTED // max(len(sources), 1), 256)
        cut = (
            replace(
                each,
                painted=each.painted.take(at_most(each.painted.codes, share)),
                unpainted=each.unpainted.take(slice(share)),
            )
            for each in sources
        )
        return replace(self, sources=tuple(cut), classifier=None, gives=())


def recoding(merges: Sequence[Sequence[int]]) -> np.ndarray:
    """Return what every code has become after some merges."""
    lookup = np.arange(LARGEST_CODE + 1, dtype=np.uint16)
    for codes in merges:
        lookup[np.isin(lookup, codes)] = codes[0]
    return lookup


def fingerprint(record: ImageRecord) -> str:
    """Return a digest of an image's shape and stored values, whatever its mask; of a large one, of some blocks."""
    blocks, digest = blocks_of(record), xxhash.xxh3_64(repr(record.shape).encode())
    for at in np.unique(np.linspace(0, len(blocks) - 1, _MOST_BLOCKS_HASHED).round().astype(int)):
        with np.errstate(over="ignore"):
            digest.update(np.ascontiguousarray(record.stored(blocks[at].core), "<f4").data)
    return digest.hexdigest()
