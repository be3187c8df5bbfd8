"""`PixelModel`: classes that are found once, edited, saved, and applied to any number of images."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock import __version__
from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.atomic import replacing
from napari_flock.io.image.record import UNSET, ImageRecord, Unset, as_record
from napari_flock.pixels.classes.choice import CountChoice
from napari_flock.pixels.classes.edits import Edit, Merge, Split
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.classes.legend import LegendEntry, completed, default_name
from napari_flock.pixels.classes.rule import ClassRule
from napari_flock.pixels.fit.fitting import fit_halves
from napari_flock.pixels.fit.pooling import Pool, member_at
from napari_flock.pixels.match.format_1 import Format1Rule
from napari_flock.pixels.match.standard import Standard
from napari_flock.pixels.prepare.channels import Channels
from napari_flock.pixels.prepare.gains import ScaleMatch, moved
from napari_flock.pixels.prepare.preparation import PreparedImage, prepare
from napari_flock.pixels.settings import MOST_CLASSES, Settings

if TYPE_CHECKING:
    from napari_flock.pixels.classification import Classification

_AFTER_THE_FIT = ("smoothing", "min_size", "background", "shading")


@dataclass(frozen=True, eq=False, repr=False)
class PixelModel:
    """Classes of pixels, with all that is needed to find them again in another image.

    Make one with `fit` or `load`, or take it from a result of `classify`. A model never changes: each edit
    returns a new one. Classes are numbered from 1.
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
    stored_text: str | None = field(default=None, init=False)
    """The JSON that it was read from, until it is edited."""

    @classmethod
    def fit(
        cls,
        images: Sequence[Any],
        *,
        masks: Sequence[Any] | None = None,
        channel_axis: int | Unset | None = UNSET,
        time_axis: int | None = None,
        on_error: Callable[[int, FlockError], None] | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        scheduler: Any = None,
        **settings: Any,
    ) -> PixelModel:
        """Find one set of classes on pixels pooled from several images, each with an equal say.

        ``images`` and ``masks`` are lists whose items are taken a few at a time, so they may open files
        on demand. With ``on_error``, an image that cannot be used is passed over, and its position and error are
        reported there. The rest is as for `classify`.
        """
        if hasattr(images, "shape") or not len(images):
            raise InputError("Give a list of one or more images to fit on, such as [image].")
        if masks is not None and len(masks) != len(images):
            raise InputError(f"There are {len(images)} images but {len(masks)} masks; give one each, or None.")
        chosen, job = Settings(**settings), Job(progress, cancel, scheduler)
        read = partial(member_at, images, masks, {"channel_axis": channel_axis, "time_axis": time_axis}, chosen)
        # An image that is in memory already would travel to a cluster whole.
        local = replace(job, scheduler="threads") if isinstance(images, list | tuple) else job
        pool = Pool(chosen)
        for at, member in enumerate(local.part(0, 0.7).map(read, range(len(images)), "Sampling")):
            try:
                pool.add(member)
            except FlockError as error:
                if on_error is None:
                    raise
                on_error(at, error)
        return cls._from_pool(pool, job.part(0.7, 1))

    @classmethod
    def _from_pool(cls, pool: Pool, job: Job) -> PixelModel:
        shared = pool.fit(job)
        return cls(
            settings=pool.settings,
            channels=pool.channels,
            zero_is_class=bool(shared.sample.blank[0].mean() > 0.01),
            is_spatial=shared.sample.is_spatial,
            found=shared.found,
            standard=shared.standard,
            count=shared.count,
            edits=(),
            legend=completed([None] * shared.count),
        )

    def apply(
        self,
        image: Any,
        *,
        channel_axis: int | Unset | None = UNSET,
        time_axis: int | None = None,
        mask: Any = None,
        lazy: bool | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        scheduler: Any = None,
    ) -> Classification:
        """Label an image with these classes. The arguments are as for `classify`."""
        from napari_flock.pixels.classification import Classification

        job = Job(progress, cancel, scheduler)
        record = as_record(image, channel_axis=channel_axis, time_axis=time_axis).masked(mask)
        return Classification(self, self._prepare(record, job.part(0, 0.2)), lazy, job.part(0.2, 1))

    def _prepare(self, record: ImageRecord, job: Job) -> PreparedImage:
        if isinstance(self.standard, Format1Rule):
            return self.standard.prepared(record, self.channels, self.settings, job, zero_is_class=self.zero_is_class)
        prepared = partial(prepare, self.channels.matched(record), zero_is_class=self.zero_is_class)
        as_fitted = replace(self.settings, background=self.standard.background)
        if self.settings.background != "keep" or as_fitted == self.settings:
            return self.standard.matched(prepared(self.settings, job.part(0, 0.7)), self.found, job.part(0.7, 1))
        # A surround that is labelled after all is still no part of the classes, and must not move them.
        inner = self.standard.matched(prepared(as_fitted, job.part(0, 0.4)), self.found, job.part(0.4, 0.6))
        return replace(prepared(self.settings, job.part(0.6, 1)), shading=inner.shading, match=inner.match)

    def __repr__(self) -> str:
        return f"PixelModel(names={self.names})"

    @property
    def n_clusters(self) -> int:
        """The number of classes, after merges and splits."""
        return len(self.legend)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each class."""
        return tuple(entry.name or default_name(number) for number, entry in enumerate(self.legend, 1))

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
        return self.found.choice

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
        return self.choice.verdict(self.settings.n_clusters)

    @property
    def _classes(self) -> ClassRule:
        return ClassRule(self.found.partitions[self.count], self.edits)

    def _classes_in(self, match: ScaleMatch) -> ClassRule:
        if match.moves is None:
            return self._classes
        return self._classes.moved(self.found.partitions[len(match.moves)], match.moves)

    def renamed(self, number: int, name: str) -> PixelModel:
        """Return the model with one class under another name."""
        return self._with_entry(number, name=name)

    def recolored(self, number: int, color: str) -> PixelModel:
        """Return the model with one class in another colour, given as ``#rrggbb``."""
        return self._with_entry(number, color=color)

    def merged(self, numbers: Iterable[int]) -> PixelModel:
        """Return the model in which the classes are one, with the lowest number; later classes move down."""
        first, *others = classes = sorted({self._checked(number) for number in numbers}) or [0]
        if not others:
            raise InputError("Choose at least two classes to merge.")
        name = next((self.legend[number - 1].name for number in classes if self.legend[number - 1].name), None)
        legend = self._with_entry(first, name=name).legend
        kept = tuple(entry for number, entry in enumerate(legend, 1) if number not in others)
        return replace(self, edits=(*self.edits, Merge(tuple(classes))), legend=kept)

    def split(self, number: int, result: Classification) -> PixelModel:
        """Return the model with a class divided in two, as its pixels in ``result`` divide best.

        The darker half keeps the number and name; the lighter takes the next number, and later classes move up.
        """
        number, sample, match = self._checked(number), result._prepared.corrected, result._prepared.match
        if self.n_clusters >= MOST_CLASSES:
            raise InputError(f"There are {MOST_CLASSES} classes already, which is the limit.")
        members = sample.take(self._classes_in(match).of_points(self.found.space.project(sample.denoised)) == number)
        halves = fit_halves(members, self.found.space, self.settings) if len(members) > 1 else None
        if halves is None:
            raise InputError(f"{self.names[number - 1]} cannot be split: its pixels are too few, or all the same.")
        if match.moves is not None:  # From where they lie in this image, back to among the shared classes.
            halves = moved(halves, self.found.partitions[len(match.moves)], -match.moves)
        legend = completed([*self.legend[:number], None, *self.legend[number:]])
        return replace(self, edits=(*self.edits, Split(number, halves)), legend=legend)

    def with_count(self, count: int) -> PixelModel:
        """Return the model with another of the counts in `scores`, without a new search.

        Merges and splits are dropped. A class that is still there keeps its name and colour.
        """
        if count not in self.found.partitions:
            raise InputError(
                f"This model has no partition into {count} classes; it has {', '.join(map(str, self.scores))}."
            )
        other = replace(self, count=int(count), edits=(), legend=completed([None] * count))
        forth, back = self.correspondence(other), other.correspondence(self)
        kept = [self.legend[back[new] - 1] if forth[back[new]] == new else None for new in range(1, count + 1)]
        return replace(other, legend=completed(kept))

    def with_settings(self, **settings: Any) -> PixelModel:
        """Return the same classes with another ``smoothing``, ``min_size``, ``background`` or ``shading``."""
        if others := set(settings) - set(_AFTER_THE_FIT):
            raise InputError(f"Changing {', '.join(sorted(others))} needs a new fit.")
        return replace(self, settings=replace(self.settings, **settings))

    def correspondence(self, other: PixelModel) -> np.ndarray:
        """Return, for 0 and each class, the class that most of it has in another model from the same fit."""
        if (self.count, self.edits) == (other.count, other.edits):
            return np.arange(self.n_clusters + 1, dtype=np.uint8)
        mixtures = [self._classes.mixture, *(edit.halves for edit in self.edits if isinstance(edit, Split))]
        means = np.concatenate([mixture.means for mixture in mixtures])
        shapes = np.linalg.cholesky(np.concatenate([mixture.covariances for mixture in mixtures]))
        scatter = 0.5 * np.random.default_rng(0).standard_normal((means.shape[1], 64))
        probes = np.hstack(list(means[:, :, None] + shapes @ scatter))
        overlap = np.zeros((self.n_clusters + 1, other.n_clusters + 1))
        overlap[0, 0], overlap[1:, 1] = 1, 1e-12
        weights = np.repeat(np.concatenate([mixture.shares for mixture in mixtures]), 64)
        np.add.at(overlap, (self._classes.of_points(probes), other._classes.of_points(probes)), weights)
        return overlap.argmax(axis=1).astype(np.uint8)

    def _checked(self, number: int) -> int:
        if number not in range(1, self.n_clusters + 1):
            raise InputError(f"There is no class {number!r}; classes are numbered from 1 to {self.n_clusters}.")
        return int(number)

    def _with_entry(self, number: int, **changes: Any) -> PixelModel:
        legend = list(self.legend)
        legend[self._checked(number) - 1] = replace(legend[self._checked(number) - 1], **changes)
        return replace(self, legend=tuple(legend))

    def to_json(self) -> str:
        """Return the model as the text that `save` writes."""
        from napari_flock.pixels.model.model_file import encode

        return encode(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> PixelModel:
        """Return the model that `to_json` wrote."""
        from napari_flock.pixels.model.model_file import decode

        return decode(text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. It holds statistics of the classes and a coarse map of a plane, and no pixels."""
        with replacing(path) as temporary:
            temporary.write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> PixelModel:
        """Read a model that `save` wrote."""
        from napari_flock.pixels.model.model_file import MOST_BYTES

        try:
            with Path(path).open("rb") as file:
                return cls.from_json(file.read(MOST_BYTES + 1))
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
