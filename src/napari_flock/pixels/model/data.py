"""A model as plain data, and the edits that need no image."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import xxhash

from napari_flock.clustering.mixture import Mixture
from napari_flock.errors import InputError
from napari_flock.pixels.classes.choice import CountChoice
from napari_flock.pixels.classes.edits import Edit, Merge, Split
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.classes.legend import LegendEntry, completed, default_name
from napari_flock.pixels.classes.parts import Parts
from napari_flock.pixels.classes.rule import ClassRule
from napari_flock.pixels.lesson.lesson import Lesson
from napari_flock.pixels.match.format_1 import Format1Rule
from napari_flock.pixels.match.standard import Standard
from napari_flock.pixels.prepare.channels import Channels
from napari_flock.pixels.prepare.gains import ScaleMatch, moved
from napari_flock.pixels.settings import MOST_CLASSES, Settings
from napari_flock.version import __version__

_AFTER_THE_FIT = ("smoothing", "min_size", "background", "shading")


@dataclass(frozen=True, eq=False, repr=False)
class ModelData:
    """All that it takes to find some classes again in another image. Classes are known by their `codes`.

    It never changes: each edit returns a new one. The classes are those of ``found`` for ``count``, unless other
    ``parts`` stand in for them; ``edits`` act on either, a ``lesson`` of examples corrects or
    replaces what they leave, and ``legend`` describes the outcome. Where classes are by texture, ``textures`` has
    those of every count.
    """

    settings: Settings
    channels: Channels
    zero_is_class: bool
    is_spatial: bool
    found: FoundClasses
    standard: Standard | Format1Rule
    count: int
    edits: tuple[Edit, ...]
    legend: tuple[LegendEntry, ...]
    version: str = __version__
    parts: Parts | None = None
    lesson: Lesson | None = None
    textures: FoundClasses | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(names={self.names})"

    @property
    def n_clusters(self) -> int:
        """The number of classes, after merges and splits."""
        return len(self.legend)

    @property
    def is_taught(self) -> bool:
        """Whether it has learned from examples."""
        return self.lesson is not None

    @cached_property
    def codes(self) -> tuple[int, ...]:
        """The label of each class, in rising order: 1, 2 and so on, or the numbers that examples were given."""
        return tuple(range(1, self.n_clusters + 1)) if self.lesson is None else self.lesson.codes

    @property
    def n_before_edits(self) -> int:
        """The number of classes before any merge or split."""
        return self.count if self.parts is None else len(self.parts.classifier)

    @property
    def n_found(self) -> int:
        """The number of classes before any teaching."""
        return self.n_before_edits + sum(1 - len(edit.classes) if isinstance(edit, Merge) else 1 for edit in self.edits)

    @property
    def found_by(self) -> str | None:
        """A text that is equal for models whose found classes are the same; None if all classes are a person's own."""
        if self.lesson is not None and not self.lesson.kept:
            return None
        means = self.found.partitions[self.count].means.tolist()
        edits = [edit.classes if isinstance(edit, Merge) else edit.number for edit in self.edits]
        return xxhash.xxh3_64_hexdigest(json.dumps([means, self.settings.classes_by, self.n_found, edits]).encode())

    def by_code(self) -> tuple[dict[int, str], dict[int, str]]:
        """Return the names and the colours of the classes, by their codes."""
        return dict(zip(self.codes, self.names, strict=True)), dict(zip(self.codes, self.colors, strict=True))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each class."""
        return tuple(entry.name or default_name(number) for number, entry in zip(self.codes, self.legend, strict=True))

    @property
    def colors(self) -> tuple[str, ...]:
        """The colour of each class, as ``#rrggbb``."""
        return tuple(entry.color for entry in self.legend)

    @property
    def channel_names(self) -> tuple[str, ...] | None:
        """The names of the channels that it was fitted on, if they had any."""
        return self.channels.names

    @property
    def scaling(self) -> str:
        """``"per-image"`` if each image is fitted to the classes, and else ``"fixed"``."""
        return self.standard.scaling

    @property
    def choice(self) -> CountChoice:
        """How the count was chosen, with the evidence."""
        return (self.textures or self.found).choice

    @property
    def scores(self) -> dict[int, float]:
        """The score of each count that `with_count` takes; higher is better."""
        return dict(self.choice.scores)

    @property
    def chosen_count(self) -> int:
        """The count with the best score."""
        return self.choice.count

    @property
    def firmness(self) -> float:
        """The share of redrawn samples on which the same count was chosen. It is measured on first use.

        It is NaN for a model of format 1, which never measured it.
        """
        return self.choice.firmness

    @property
    def has_clear_classes(self) -> bool:
        """False if no division scores clearly better than one class, as for noise, a gradient or one material."""
        return self.choice.is_clear

    @property
    def verdict(self) -> str:
        """The choice of count, in a plain sentence."""
        if self.lesson is not None:
            return f"The classes were {'found, and corrected' if self.lesson.kept else 'taught'} by examples."
        return self.choice.verdict(self.settings.n_clusters)

    def rule(self, match: ScaleMatch | None = None) -> ClassRule:
        """Return the rule that labels pixels. Found classes, and the halves of splits, move as a ``match`` says."""
        mixture, edits = self.found.partitions[self.count], self.edits
        if match is not None and match.moves is not None:
            move = partial(moved, anchors=self.found.partitions[len(match.moves)], moves=match.moves)
            mixture = move(mixture)
            edits = tuple(
                replace(edit, halves=move(edit.halves)) if isinstance(edit, Split) else edit for edit in edits
            )
        return ClassRule(self.parts or Parts(self.found.space, mixture), self.found.space, edits)

    def renamed(self, number: int, name: str) -> Self:
        """Return the model with one class under another name."""
        return self._with_entry(number, name=name)

    def recolored(self, number: int, color: str) -> Self:
        """Return the model with one class in another colour, given as ``#rrggbb``."""
        return self._with_entry(number, color=color)

    def merged(self, numbers: Iterable[int]) -> Self:
        """Return the model in which the classes are one, with the lowest number.

        Later classes move down, unless the model is taught: then every other class keeps its code.
        """
        first, *others = classes = sorted({self.checked(number) for number in numbers}) or [0]
        if not others:
            raise InputError("Choose at least two classes to merge.")
        name = next(filter(None, (self.legend[self.codes.index(number)].name for number in classes)), None)
        legend = self._with_entry(first, name=name).legend
        kept = tuple(entry for number, entry in zip(self.codes, legend, strict=True) if number not in others)
        if self.lesson is not None:
            return replace(self, lesson=self.lesson.merged(classes), legend=kept)
        return replace(self, edits=(*self.edits, Merge(tuple(classes))), legend=kept)

    def with_split(self, number: int, halves: Mixture) -> Self:
        """Return the model with a class divided by two Gaussians; the second takes the next number."""
        number = self.untaught("split").checked(number)
        if self.n_clusters >= MOST_CLASSES:
            raise InputError(f"There are {MOST_CLASSES} classes already, which is the limit.")
        legend = completed([*self.legend[:number], None, *self.legend[number:]])
        return replace(self, edits=(*self.edits, Split(number, halves)), legend=legend)

    def with_parts(self, parts: Parts) -> Self:
        """Return the model whose classes other features and another classifier tell, with no edits.

        A class has the name and colour that its number has now. Images are still matched by the found classes.
        """
        count = len(parts.classifier)
        if not 1 <= count <= MOST_CLASSES:
            raise InputError(f"A model has 1 to {MOST_CLASSES} classes, and not {count}.")
        legend = completed([*self.legend[:count], *[None] * (count - self.n_clusters)])
        return replace(self, parts=parts, edits=(), legend=legend, lesson=None)

    def with_lesson(self, lesson: Lesson | None, names: Mapping[int, str], colors: Mapping[int, str]) -> Self:
        """Return the model with another lesson, or none. A code keeps its name and colour unless it is given one."""
        codes = lesson.codes if lesson else range(1, self.n_found + 1)
        known = dict(zip(self.codes, self.legend, strict=True))
        legend = (
            LegendEntry(colors.get(code, entry.color), names.get(code, entry.name))
            for code, entry in zip(codes, completed([known.get(code) for code in codes]), strict=True)
        )
        return replace(self, lesson=lesson, legend=tuple(legend))

    def untaught(self, action: str) -> Self:
        """Return this model, or refuse an ``action`` that only found classes allow."""
        if self.lesson is not None:
            raise InputError(f"Taught classes cannot be {action}. To add a class, paint an example with a new label.")
        return self

    def with_count(self, count: int) -> Self:
        """Return the model with another of the counts in `scores`, without a new search.

        Merges and splits are dropped. A class that is still there keeps its name and colour.
        """
        if count not in self.untaught("counted anew").scores:
            raise InputError(
                f"This model has no partition into {count} classes; it has {', '.join(map(str, self.scores))}."
            )
        if self.textures is not None and self.parts is not None:
            parts = replace(self.parts, classifier=self.textures.partitions[count])
            return replace(self, legend=completed([None] * count)).with_parts(parts)
        other = replace(self, count=int(count), parts=None, edits=(), legend=completed([None] * count))
        if self.parts is not None:  # Its classes are none of the found ones.
            return other
        forth, back = self.correspondence(other), other.correspondence(self)
        kept = [self.legend[back[new] - 1] if forth[back[new]] == new else None for new in range(1, count + 1)]
        return replace(other, legend=completed(kept))

    def with_settings(self, **settings: Any) -> Self:
        """Return the same classes with another ``smoothing``, ``min_size``, ``background`` or ``shading``."""
        if others := set(settings) - set(_AFTER_THE_FIT):
            raise InputError(f"Changing {', '.join(sorted(others))} needs a new fit.")
        return replace(self, settings=replace(self.settings, **settings))

    def correspondence(self, other: ModelData) -> np.ndarray:
        """Return, for 0 and each class, the class that most of it has in another model from the same fit.

        Between models of different `parts`, a class keeps its number, as far as the other has it. These are
        the classes before any teaching.
        """
        if self.parts is not other.parts or (self.count, self.edits) == (other.count, other.edits):
            return np.arange(self.n_found + 1, dtype=np.uint8).clip(max=other.n_found)
        mixtures = [self.found.partitions[self.count], *(edit.halves for edit in self.edits if isinstance(edit, Split))]
        means = np.concatenate([mixture.means for mixture in mixtures])
        shapes = np.linalg.cholesky(np.concatenate([mixture.covariances for mixture in mixtures]))
        scatter = 0.5 * np.random.default_rng(0).standard_normal((means.shape[1], 64))
        probes = np.hstack(list(means[:, :, None] + shapes @ scatter))
        overlap = np.zeros((self.n_found + 1, other.n_found + 1))
        overlap[0, 0], overlap[1:, 1] = 1, 1e-12
        weights = np.repeat(np.concatenate([mixture.shares for mixture in mixtures]), 64)
        rules = self.rule(), other.rule()
        if self.parts is None:
            starts = [rule.before_edits(probes) for rule in rules]
        else:  # Values do not tell its classes, so each class is tried at every probe.
            numbers = np.arange(1, len(self.parts.classifier) + 1, dtype=np.uint8)
            starts = [numbers.repeat(len(weights))] * 2
            probes, weights = np.tile(probes, len(numbers)), np.tile(weights, len(numbers))
        mine, theirs = (rule.after_edits(start, probes) for rule, start in zip(rules, starts, strict=True))
        np.add.at(overlap, (mine, theirs), weights)
        return overlap.argmax(axis=1).astype(np.uint8)

    def checked(self, number: int) -> int:
        """Return the number of a class as an int, or refuse it if there is no such class."""
        if number not in self.codes:
            known = ", ".join(map(str, self.codes)) if self.lesson else f"from 1 to {self.n_clusters}"
            raise InputError(f"There is no class {number!r}; classes are numbered {known}.")
        return int(number)

    def _with_entry(self, number: int, **changes: Any) -> Self:
        legend, at = list(self.legend), self.codes.index(self.checked(number))
        legend[at] = replace(legend[at], **changes)
        return replace(self, legend=tuple(legend))
