"""`classify`, `PixelModel` and `Classification`: they check what users give, and call the packages below."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.atomic import replacing
from napari_flock.io.bands.usable import without_unusable
from napari_flock.io.image.record import UNSET, ImageRecord, Unset, as_record
from napari_flock.io.sources import opened_for
from napari_flock.pixels.apply.labelled import LabelledImage
from napari_flock.pixels.apply.preparing import prepare_for
from napari_flock.pixels.apply.sampled import sampled_blocks
from napari_flock.pixels.apply.taught import Memory
from napari_flock.pixels.fit.pooling import Pool, PoolMember, member_at
from napari_flock.pixels.fit.sharing import MOST_COMPARED, spread
from napari_flock.pixels.fit.splitting import halves_of
from napari_flock.pixels.match.standard import Standard
from napari_flock.pixels.methods import methods_text
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.preparation import prepare
from napari_flock.pixels.settings import Settings
from napari_flock.pixels.teach.asking import places_to_paint
from napari_flock.pixels.teach.teaching import Given, Teacher, lies_on_surround, require_two_classes, taught_on_all
from napari_flock.pixels.teach.textures import by_texture

if TYPE_CHECKING:  # These bring pandas and SciPy, for which loading or applying a model should not wait.
    from napari_flock.analysis.class_map import ClassMap
    from napari_flock.analysis.objects.finding import Objects


def classify(
    image: Any,
    *,
    channel_axis: int | Unset | None = UNSET,
    time_axis: int | None = None,
    mask: Any = None,
    examples: Any = None,
    lazy: bool | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
    **settings: Any,
) -> Classification:
    """Sort an image's pixels into classes, and choose how many; or into the classes that examples show.

    Parameters
    ----------
    image : array or ImageRecord
        A NumPy, dask or zarr array of real numbers, or a record from `read_image`, which knows its own axes.
    channel_axis : int or None, optional
        None says that there are no channels. Left out, it means the same, except that uint8 with a last axis
        of 3 is RGB, and another 3-D array whose first or last axis is at most 16 long is refused.
    time_axis : int, optional
        All frames share classes, to which each is fitted, and none is smoothed into the next. Of four axes beside
        the channel, the first is time.
    mask : array of bool, optional
        True where pixels count; of the image's shape without channels.
    examples : array of int or LabelImage, optional
        Of the same shape: 0 is unpainted, and n is an example of class n. The result then has exactly the painted
        classes, by their numbers. To correct the classes that were found, see `Classification.taught`.
    lazy : bool, optional
        Return labels as a dask array that is computed where it is read. By default, past 2**30 pixels.
    progress : callable, optional
        Called with the share done and the name of the step.
    cancel : threading.Event, optional
        Once it is set, `Cancelled` is raised.
    scheduler : str or distributed.Client, optional
        The dask cluster that shares the blocks. By default an active client, and else this machine's cores.
    **settings
        Any of `Settings`, such as ``n_clusters`` or ``random_state``.

    Returns
    -------
    Classification
    """
    chosen, job = Settings(**settings), Job(progress, cancel, scheduler)
    record = without_unusable(as_record(image, channel_axis=channel_axis, time_axis=time_axis).masked(mask))
    given = None if examples is None else Given.of(examples, record)
    if given is not None:
        require_two_classes(given.examples.codes)
    prepared = prepare(record, chosen, job.part(0, 0.15))
    if given is not None and chosen.background == "auto" and lies_on_surround(prepared, given.examples):
        chosen = replace(chosen, background="keep")
        prepared = prepare(record, chosen, job.part(0.15, 0.15))
    pool = Pool(chosen)
    pool.add(PoolMember.of(prepared))
    model = pool.fit(PixelModel, job.part(0.15, 0.35))
    if prepared.frames and isinstance(model.standard, Standard):
        prepared = model.standard.matched(prepared, model.found, job.part(0.35, 0.4))
    if given is None and chosen.classes_by == "texture":
        return Classification(by_texture(model, [prepared], job.part(0.4, 0.7)), prepared, lazy, job.part(0.7, 1))
    if given is None:
        return Classification(model, prepared, lazy, job.part(0.4, 1))
    teacher, memory = Teacher(model, alone=True), Memory(record)
    teacher.add(prepared, memory, given, job.part(0.4, 0.7))
    return Classification(teacher.taught(), prepared, lazy, job.part(0.7, 1), memory)


class PixelModel(ModelData):
    """Classes of pixels, with all that is needed to find them again in another image.

    Make one with `fit` or `load`, or take it from a result of `classify`. A model never changes: each edit
    returns a new one. Classes are numbered from 1, or as their examples were; see `codes`.
    """

    @classmethod
    def fit(
        cls,
        images: Sequence[Any],
        *,
        masks: Sequence[Any] | None = None,
        examples: Sequence[Any] | None = None,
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
        reported there. With ``examples``, one array or None for each image, the model has exactly the painted
        classes. The rest is as for `classify`.
        """
        if hasattr(images, "shape") or not len(images):
            raise InputError("Give a list of one or more images to fit on, such as [image].")
        for name, items in (("masks", masks), ("examples", examples)):
            if items is not None and len(items) != len(images):
                raise InputError(f"There are {len(images)} images but {len(items)} {name}; give one each, or None.")
        chosen, job = Settings(**settings), Job(progress, cancel, scheduler)
        axes: dict[str, Any] = {"channel_axis": channel_axis, "time_axis": time_axis}
        read, passed_over = partial(member_at, images, masks, axes, chosen), set()
        if examples is not None or chosen.classes_by == "texture":
            job, rest = job.part(0, 0.5), job.part(0.5, 1)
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
                passed_over.add(at)
        model = pool.fit(cls, job.part(0.7, 1))

        def record_at(at: int) -> ImageRecord:
            return as_record(images[at], **axes).masked(None if masks is None else masks[at])

        if examples is not None:
            return taught_on_all(model, record_at, examples, passed_over, rest)
        if chosen.classes_by == "values":
            return model
        some = spread([at for at in range(len(images)) if at not in passed_over], MOST_COMPARED)
        return by_texture(model, (prepare_for(model, record_at(at), rest.part(0, 0)) for at in some), rest)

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
        job = Job(progress, cancel, scheduler)
        record = as_record(image, channel_axis=channel_axis, time_axis=time_axis).masked(mask)
        return Classification(self, prepare_for(self, record, job.part(0, 0.2)), lazy, job.part(0.2, 1))

    def split(self, number: int, result: Classification) -> PixelModel:
        """Return the model with a class divided in two, as its pixels in ``result`` divide best.

        The darker half keeps the number and name; the lighter takes the next number, and later classes move up.
        """
        return self.with_split(number, halves_of(self, number, result.prepared))

    @property
    def stored_text(self) -> str | None:
        """The file that it was read from, if that is of format 1 and the model has not been changed."""
        from napari_flock.pixels.model.model_file import text_of_format_1  # pydantic is a tenth of a first job.

        return text_of_format_1(self)

    def to_json(self) -> str:
        """Return the model as the text that `save` writes."""
        from napari_flock.pixels.model.model_file import encode

        return encode(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> PixelModel:
        """Return the model that `to_json` wrote."""
        from napari_flock.pixels.model.model_file import decode

        return decode(text, cls)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, but never over an image or a mask.

        It holds statistics of the classes and a coarse map of a plane. A taught one also holds its examples, and the
        features of some thousand pixels.
        """
        from napari_flock.pixels.model.model_file import refuse_replacing_data

        refuse_replacing_data(Path(path))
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


class Classification(LabelledImage[PixelModel]):
    """An image's classes.

    Attributes
    ----------
    labels : array of uint8, or of uint16 if a code is over 255
        Of the image's shape without channels: 0 where a pixel is left out, and else its class's code.
    model : PixelModel
        The classes, to edit, save or apply to other images.
    """

    @property
    def class_map(self) -> ClassMap:
        """The labels with their names and grid, as `assess`, `change` and `find_objects` take them."""
        from napari_flock.analysis.class_map import ClassMap

        model, record = self.model, self.record
        names, colors = model.by_code()
        grid = ImageRecord(self.labels, record.pixel_axes, geometry=record.geometry, sources=opened_for(record))
        return ClassMap(grid, names, colors, model.found_by, self.examples, record)

    def taught(
        self, examples: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> Classification:
        """Return this image with its classes corrected by examples, beside any that the model has had.

        ``examples`` is as for `classify`. A number that no class has is a new class. A pixel changes only to a
        class that was painted, and only if it looks like those examples.
        """
        given, job = Given.of(examples, self.record), Job(progress, cancel, self._scheduler)
        if not given.examples.codes:
            raise InputError("No pixel of the examples is painted. Give some pixels the number of their class.")
        if self.examples is not None:
            given = replace(given, examples=self.examples.under(given.examples.runs))
        model = self.model_with(given, None, job.part(0, 0.5))
        return self.with_model(model, progress=job.part(0.5, 1).report, cancel=cancel)

    def model_with(self, given: Given, alone: bool | None, job: Job) -> PixelModel:
        """Return the model for which these are all of this image's examples; ``alone`` is as for `Teacher`."""
        result = self
        if self.settings.background == "auto" and lies_on_surround(self.prepared, given.examples):
            result = self.lazily_with(self.model.with_settings(background="keep"), job.part(0, 0))
        teacher = Teacher(result.model, alone)
        teacher.add(result.prepared, result.memory, given, job)
        return teacher.taught()

    def warm_up(self, job: Job) -> None:
        """Load DINOv2 and describe the image, so that the first example is learned as quickly as any other."""
        Teacher(self.model, None).warm_up(self.prepared, self.memory, job)

    def where_next(
        self, n: int = 5, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> list[tuple[int, ...]]:
        """Return up to ``n`` pixels at which an example would teach most, the best first.

        Each is doubtful, like many others, and unlike the examples so far. Of a large image, some blocks are searched.
        """
        blocks = sampled_blocks(self.prepared, self.labeller.halo)
        return places_to_paint(self.labeller, blocks, self.examples, n, Job(progress, cancel, "threads"))

    @property
    def methods(self) -> str:
        """What was done and what every "auto" decided, in a few plain sentences, with the works to cite."""
        return methods_text(self)

    def objects(self, classes: int | str | Sequence[int | str], **options: Any) -> Objects:
        """Return the objects of a class, given by number or name, with touching ones split; see `find_objects`."""
        from napari_flock.analysis.objects.finding import find_objects

        return find_objects(self, classes, **options)
