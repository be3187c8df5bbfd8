"""Giving a model the examples of one or more images."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.apply.labelling import Labeller
from napari_flock.pixels.apply.preparing import prepare_for
from napari_flock.pixels.apply.taught import Memory, described_for
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.lesson.lesson import Lesson, TaughtImage
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.blocks import block_in_cell, block_shape
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.settings import MOST_CLASSES
from napari_flock.pixels.teach.gathering import describe, source_of, unpainted_rows

_Model = TypeVar("_Model", bound=ModelData)

_MOST_BLOCKS_CHECKED = 64


@dataclass(frozen=True, eq=False)
class Given:
    """Examples as a person gave them, with any names and colours of their classes."""

    examples: Examples
    names: Mapping[int, str] = field(default_factory=dict)
    colors: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any, record: ImageRecord) -> "Given":
        """Check an array, or a `LabelImage`, against the image that it is for."""
        if isinstance(given, Given):
            return given
        labels = getattr(given, "record", given)
        examples = Examples.of(labels.data if isinstance(labels, ImageRecord) else labels, record.shape)
        if len(examples.codes) > MOST_CLASSES:
            raise InputError(
                f"The examples have {len(examples.codes):,} classes, and a model has at most {MOST_CLASSES}. "
                "If each object has a number of its own, give the objects of one class the same number."
            )
        return cls(examples, getattr(given, "names", {}), getattr(given, "colors", {}))


def require_two_classes(codes: Sequence[int]) -> None:
    """Refuse examples that are to be all the classes, and leave nothing to tell apart."""
    if len(codes) < 2:
        raise InputError(
            f"The examples show {f'only class {codes[0]}' if codes else 'no class: no pixel is painted'}. "
            "Paint at least two classes, or classify without examples and then teach the one."
        )


def lies_on_surround(image: PreparedImage, examples: Examples) -> bool:
    """Return whether most of some class's examples are on the surround, which the person then means to classify."""
    if image.surround is None:
        return False
    steps, balance = block_shape(image.record), np.zeros(max(examples.codes, default=0) + 1)
    cells = examples.cells(steps)
    for cell in cells[:: len(cells) // _MOST_BLOCKS_CHECKED + 1]:
        block = block_in_cell(image.record, cell, steps, image.surround.halo)
        (values, valid), codes = block.read(), examples[block.core]
        codes = codes if valid is None else codes * valid[block.inner]
        balance += np.bincount(codes.ravel(), 0.5 - image.surround.spares(values)[block.inner].ravel(), len(balance))
    return bool((balance[1:] > 0).any())


class Teacher(Generic[_Model]):
    """Gathers the examples of images for a ``model``, and then returns it taught.

    With ``alone``, the classes are exactly the painted ones; without, the examples correct the found classes and add
    to them. If it is None, a model that was taught before goes on as it began.
    """

    def __init__(self, model: _Model, alone: bool | None) -> None:
        self._before = model
        self._model, self._names, self._colors = model, dict[int, str](), dict[int, str]()
        earlier = model.lesson.kept if model.lesson else None
        is_alone = earlier == () if alone is None else alone
        self._kept = () if is_alone else earlier or tuple(range(1, model.n_found + 1))

    def add(self, image: PreparedImage, memory: Memory, given: Given, job: Job) -> None:
        """Take in an image's examples, in place of any that it gave before."""
        found, halo = self._described(image, memory, job.part(0, 0.4))
        lesson = self._model.lesson
        assert lesson is not None
        sources: Iterable[TaughtImage | None] = lesson.sources
        earlier, source = memory.source_in(lesson), None
        if given.examples.codes:
            source = source_of(image, memory, given.examples, found, halo, job.part(0.4, 1))
        sources = [source if each is earlier else each for each in sources] if earlier else [*sources, source]
        self._model = replace(self._model, lesson=lesson.with_sources([each for each in sources if each]))
        self._names |= given.names
        self._colors |= given.colors

    def warm_up(self, image: PreparedImage, memory: Memory, job: Job) -> None:
        """Do all for an image that does not depend on its examples."""
        found, halo = self._described(image, memory, job.part(0, 0.4))
        unpainted_rows(image, memory, found, halo, job.part(0.4, 1))

    def taught(self) -> _Model:
        """Return the model with all that was gathered. With no example left, it has the found classes."""
        lesson, like = self._model.lesson, self._before
        assert lesson is not None
        identity = tuple(range(1, like.n_found + 1))
        lesson = replace(lesson, kept=self._kept if lesson.sources else self._kept or identity)
        seen = {code for source in lesson.sources for code in np.unique(source.painted.codes).tolist()}
        if hidden := sorted(set(lesson.codes) - seen - set(lesson.kept if seen or not lesson.sources else ())):
            which = f"The examples of class {', '.join(map(str, hidden))} lie" if seen else "All the examples lie"
            raise InputError(f"{which} under the mask, or on pixels that have no data. Paint pixels that count.")
        if len(lesson.codes) > MOST_CLASSES:
            raise InputError(f"That would make {len(lesson.codes)} classes, and a model has at most {MOST_CLASSES}.")
        is_empty = not lesson.sources and lesson.kept == identity
        return like.with_lesson(None if is_empty else lesson.learned(), self._names, self._colors)

    def _described(self, image: PreparedImage, memory: Memory, job: Job) -> tuple[Labeller | None, int]:
        """Get an image's features ready. Return what labels it with the found classes, if they stay, and the halo."""
        model = self._model
        if model.lesson is not None:
            described, problem = described_for(model, image, memory, job)
            if problem is not None:
                self._model = replace(model, lesson=model.lesson.without_tokens(problem))
                described = described_for(self._model, image, memory, job)[0]
        else:
            memory.own = memory.own or describe(model, image, job)
            described, note = memory.own
            self._model = replace(model, lesson=Lesson(described.description, (), self._kept, note=note))
        memory.described = described.keeping()
        found = Labeller.of(model, image, image.record)
        return found if self._kept else None, max(described.halo, found.halo)


def taught_on_all(
    model: _Model,
    record_at: Callable[[int], ImageRecord],
    examples: Sequence[Any],
    passed_over: Container[int],
    job: Job,
) -> _Model:
    """Return the model with exactly the classes that are painted on some images, which are read one at a time."""
    teacher, codes = Teacher(model, alone=True), set[int]()
    for at, each in enumerate(examples):
        if each is None or at in passed_over:
            continue
        record, part = record_at(at), job.part(at / len(examples), (at + 1) / len(examples))
        try:
            given = Given.of(each, record)
        except InputError as error:
            raise InputError(f"{record.path.name if record.path else f'Image {at + 1}'}: {error}") from error
        if given.examples.codes:
            image = prepare_for(model, record, part.part(0, 0.2))
            if model.settings.background == "auto" and lies_on_surround(image, given.examples):
                return taught_on_all(model.with_settings(background="keep"), record_at, examples, passed_over, job)
            teacher.add(image, Memory(image.record), given, part.part(0.2, 1))
            codes.update(given.examples.codes)
    require_two_classes(sorted(codes))
    return teacher.taught()
