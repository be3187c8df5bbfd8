"""`save_work` and `open_work`: image, masks, model, strokes and edits in one ``.flock`` file.

It is a ZIP archive of ``work.json``, ``model.json`` and NumPy arrays, and holds no pickle.
"""

from __future__ import annotations

import io
import json
import math
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, with_config

from napari_flock.analysis.taught import TaughtPixels
from napari_flock.errors import FlockError, InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.atomic import replacing
from napari_flock.io.filenames import StrPath
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.sources import opened_for, refuse_replacing
from napari_flock.pixels.classes.legend import LegendEntry
from napari_flock.pixels.editing.canvas import Canvas, PaintedPixels
from napari_flock.pixels.editing.session import Session
from napari_flock.pixels.settings import LARGEST_CODE
from napari_flock.workflows.work import image_part
from napari_flock.workflows.work.image_part import MOST_BYTES_INSIDE, ImagePart, Link
from napari_flock.workflows.work.naming import WORK_SUFFIX, is_work_file
from napari_flock.workflows.work.stored_labels import Legend, StoredLabels

VERSION = 1
_KIND = "napari-flock work"


@dataclass(frozen=True, eq=False)
class Work:
    """What a person has in hand.

    Attributes
    ----------
    session : Session or StoredLabels
        The image with its masks, model, examples and painted pixels; or labels from a file, which have no model.
    name : str
    waiting : ndarray of shape (2, n)
        The flat index and the label of each painted example that the model has not learnt from yet.
    only_painted : bool
        Whether the found classes are to be dropped as soon as two classes have examples.
    place : tuple of int
        The pixel that the person was looking at, if that is known.
    notes : tuple of str
        What the person should know on opening it, in plain sentences.
    """

    session: Any
    name: str = "image"
    waiting: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))
    only_painted: bool = False
    place: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def record(self) -> ImageRecord:
        """The image, with its masks as one."""
        is_stored = isinstance(self.session, StoredLabels)
        return self.session.record if is_stored else self.session.canvas.result.record


@with_config(ConfigDict(val_json_bytes="hex"))
@dataclass(frozen=True)
class _Contents:
    """``work.json``. ``names`` and ``colors`` are those of the labels that are no class of the model.

    The last three are for labels from a file, whose `TaughtPixels` has its runs in ``taught.npy``.
    """

    name: str
    image: ImagePart
    has_image: bool
    names: Mapping[int, str]
    colors: Mapping[int, str]
    labels_file: Link | None
    only_painted: bool
    place: tuple[int, ...]
    found_by: str | None = None
    is_drawn: bool = False
    own_codes: bool = False


_images: weakref.WeakKeyDictionary[ImageRecord, tuple[ImagePart, bytes]] = weakref.WeakKeyDictionary()
"""Each image's part, and an archive of its arrays. They are slow to make, and the same at each later save."""


def save_work(
    path: StrPath, work: Work | Session, *, progress: Progress | None = None, cancel: threading.Event | None = None
) -> None:
    """Write a `Session`, or a `Work`, so that `open_work` or the panel carries on with it. Undo steps are not kept.

    An image is pointed to if its files give it, and is else kept inside. A failure leaves the target as it was.
    """
    path, job = Path(path), Job(progress, cancel)
    work = work if isinstance(work, Work) else Work(work)
    session, record = work.session, work.record
    if not is_work_file(path):
        raise InputError(f"The name of a work file ends in {WORK_SUFFIX}, and {path.name} does not.")
    refuse_replacing([path], opened_for(record))
    is_stored = isinstance(session, StoredLabels)
    has_image = not is_stored or session.has_image
    part, archive = _image(record, job.part(0, 0.8)) if has_image else (ImagePart.of(record), b"")
    members: dict[str, Any] = {"waiting.npy": work.waiting}
    if is_stored:
        names, colors = session.legend.names, session.legend.colors
        members["labels.npy"] = _unsigned(image_part.pixels_of(ImageRecord(session.labels, record.pixel_axes)))
        members["taught.npy"] = session.teaching and session.teaching.runs
    else:
        names, colors = session.classes.own_names, session.classes.own_colors
        members |= {"model.json": session.model.to_json(), "painted.npy": _painted(session.canvas)}
        members["map.npy"] = None if session.canvas.is_lazy else session.canvas.result.labels
    link = Link.to(session.path, path.parent) if is_stored and session.path else None
    part = part.seen_from(path.parent)
    contents = _Contents(work.name, part, has_image, dict(names), dict(colors), link, work.only_painted, work.place)
    if is_stored:
        own_codes = bool(session.teaching and session.teaching.own_codes)
        contents = replace(contents, found_by=session.found_by, is_drawn=session.is_drawn, own_codes=own_codes)
    members["work.json"] = json.dumps({"kind": _KIND, "version": VERSION, **asdict(contents)}, default=_plain, indent=1)
    job.report(0.9, "Saving")
    with replacing(path) as temporary:
        temporary.write_bytes(archive)
        _add(temporary, members)


def _image(record: ImageRecord, job: Job) -> tuple[ImagePart, bytes]:
    known = _images.get(record)
    reading = known and known[0].reading
    if known is None or (reading and not all(Path(link.absolute).exists() for link in reading.files)):
        part, archive = image_part.with_reading(record, job.part(0, 0.5)), io.BytesIO()
        pixels = None if part.reading else np.asarray(image_part.pixels_of(record))
        _add(archive, {"image.npy": pixels, "mask.npy": image_part.packed_mask(record, job.part(0.5, 1))})
        known = _images[record] = part, archive.getvalue()
    return known


def _add(file: Any, members: Mapping[str, np.ndarray | str | None]) -> None:
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            if isinstance(content, str):
                archive.writestr(name, content)
            elif content is not None:
                with archive.open(name, "w", force_zip64=True) as member:
                    np.save(member, content, allow_pickle=False)


def _painted(canvas: Canvas) -> np.ndarray:
    """Return the flat index and the label of each painted pixel, later ones last."""
    parts = [np.stack([pixels.indices, pixels.under(canvas.result.model)]) for pixels in canvas.painted()]
    return np.hstack([np.empty((2, 0), np.int64), *parts])


def _unsigned(labels: np.ndarray) -> np.ndarray:
    return labels if labels.dtype.kind == "u" else labels.astype(np.uint32)


def _plain(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else value.tolist()


def open_work(
    path: StrPath,
    *,
    lazy: bool | Callable[[ImageRecord], bool | None] | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Work:
    """Read what `save_work` wrote, with the map exactly as it was. Carry on with the ``session`` of what it returns.

    The image's files are looked for as they lay to the work file, where they were, and beside the work file.
    ``lazy`` is for work whose labels were lazy: as for `classify`, or a function that says so for the image.
    """
    from napari_flock.pixels.classification import PixelModel

    path = Path(path)
    try:
        with zipfile.ZipFile(path) as archive:
            contents = _contents(archive)
            labels = _array(archive, "labels.npy")
            pixels = _array(archive, "image.npy") if contents.has_image else labels
            record = contents.image.record(pixels, _array(archive, "mask.npy"), path.parent)
            waiting = _pixels(archive, "waiting.npy", record)
            if labels is None:
                model = PixelModel.from_json(_member(archive, "model.json").read())
                indices, painted = _pixels(archive, "painted.npy", record)
            saved_map, runs = _array(archive, "map.npy"), _array(archive, "taught.npy")
            teaching = None if runs is None else TaughtPixels(runs.reshape(2, -1), record.shape, contents.own_codes)
            if any(
                each.shape != record.shape or each.dtype.kind != "u" for each in (labels, saved_map) if each is not None
            ):
                raise ValueError("its labels do not fit its image")
    except FlockError as error:
        raise InputError(f"Cannot open {path.name}. {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is no work file: {str(error).splitlines()[0]:.120}.") from error
    session: Session | StoredLabels
    notes: tuple[str, ...] = ()
    if labels is not None:
        places = contents.labels_file.places(path.parent) if contents.labels_file else []
        file = next((place for place in places if place.exists()), None)
        legend, known = Legend(contents.names, contents.colors), (file, teaching, contents.found_by)
        session = StoredLabels(labels, legend, record, contents.has_image, *known, is_drawn=contents.is_drawn)
    else:
        is_lazy = False if saved_map is not None else lazy(record) if callable(lazy) else lazy
        result = model.apply(record, lazy=is_lazy, progress=progress, cancel=cancel)
        if saved_map is not None and (share := np.mean(result.labels != saved_map)):
            result.labels = saved_map
            notes = (
                f"The map is as it was saved. Here the model gives {max(share, 0.001):.1%} of its pixels another "
                "class, which the next stroke or edit will show.",
            )
        fixes = PaintedPixels(model, indices, painted.astype(np.min_scalar_type(painted.max(initial=0))))
        session = Session(Canvas(result, (fixes,) if indices.size else ()))
        session.history.classes = replace(session.classes, own_names=contents.names, own_colors=contents.colors)
    return Work(session, contents.name, waiting, contents.only_painted, contents.place, notes)


def name_of_work(path: Path) -> str:
    """Return the name of the work in a file, without opening its image; the file's own if it cannot be read."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _contents(archive).name
    except (OSError, ValueError, KeyError, FlockError, zipfile.BadZipFile, zlib.error):
        return path.stem


def _contents(archive: zipfile.ZipFile) -> _Contents:
    text = _member(archive, "work.json").read()
    head = json.loads(text)
    if not isinstance(head, dict) or head.get("kind") != _KIND:
        raise ValueError("it is another program's")
    if head.get("version") != VERSION:
        raise InputError(f"It has format {head.get('version')!r:.20}, and this Flock reads {VERSION}. Update Flock.")
    contents = TypeAdapter(_Contents).validate_json(text)
    for color in contents.colors.values():
        LegendEntry(color)
    return contents


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).file_size > 2 * MOST_BYTES_INSIDE:
        raise ValueError(f"{name} is larger than any that Flock writes")
    return archive.open(name)


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray | None:
    return np.lib.format.read_array(_member(archive, name), allow_pickle=False) if name in archive.namelist() else None


def _pixels(archive: zipfile.ZipFile, name: str, record: ImageRecord) -> np.ndarray:
    """Return flat indices and labels, which are checked to lie in the image."""
    pixels = _array(archive, name)
    if pixels is None or pixels.ndim != 2 or len(pixels) != 2 or pixels.dtype.kind != "i":
        raise ValueError(f"{name} is no list of pixels")
    if (pixels < 0).any() or ([math.prod(record.shape) - 1, LARGEST_CODE] < pixels.T).any():
        raise ValueError(f"{name} does not fit the image")
    return pixels
