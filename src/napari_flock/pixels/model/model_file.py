"""The JSON form of a model, and the checks that a file from anywhere has to pass."""

import json
import math
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from napari_flock.errors import InputError
from napari_flock.io.image.lazy import reading
from napari_flock.pixels.classes.choice import CountChoice, Redraws
from napari_flock.pixels.classes.edits import Edit, Merge, Split
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.classes.legend import LegendEntry
from napari_flock.pixels.describe.texture import TextureFeatures
from napari_flock.pixels.match.format_1 import Format1Rule
from napari_flock.pixels.match.standard import Standard
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.model.lesson_file import StoredLesson, lesson_from, stored_lesson
from napari_flock.pixels.model.parts_file import (
    StoredMixture,
    StoredParts,
    StoredSpace,
    mixture_from,
    parts_from,
    space_from,
    stored_parts,
)
from napari_flock.pixels.model.standard_file import StoredFormat1, StoredStandard, format_1_from, standard_from
from napari_flock.pixels.model.stored import Part, require
from napari_flock.pixels.prepare.channels import Channels
from napari_flock.pixels.prepare.space import FeatureSpace
from napari_flock.pixels.settings import MOST_CLASSES, Settings

FORMAT = "napari-flock pixel model"
FORMAT_VERSION = 2
MOST_BYTES = 64_000_000  # The most examples take less, and a file of another kind is refused without reading it all.
_HEAD = 4096  # Bytes, within which a JSON file says what it is.
_DATA_AS_JSON = re.compile(rb'"(Feature|FeatureCollection|coordinates|zarr_format|multiscales)"')
_MOST_EDITS = 256  # Four for each of the most classes. Every split widens the margin of every block.

_Model = TypeVar("_Model", bound=ModelData)
_Number = Annotated[int, Field(ge=1, le=MOST_CLASSES)]


class _Merge(Part):
    merge: list[_Number] = Field(min_length=2)


class _Split(Part):
    split: _Number
    halves: StoredMixture


class _Class(Part):
    name: str | None
    color: str


class _Choice(Part):
    scores: dict[_Number, float | None]
    count: _Number
    is_clear: bool
    redraws: list[_Number]


class _Textures(Part):
    choice: _Choice
    partitions: list[StoredMixture]


class _File(Part):
    format: str
    format_version: int
    written_by: str
    classes: list[_Class]
    channels: Channels
    settings: dict[str, int | float | str | None]
    normalisation: StoredSpace
    zero_is_class: bool
    is_spatial: bool
    count: _Number
    edits: list[_Merge | _Split] = Field(max_length=_MOST_EDITS)
    choice: _Choice
    partitions: list[StoredMixture]
    parts: StoredParts | None = None
    textures: _Textures | None = None
    lesson: StoredLesson | None = None
    standard: StoredStandard | None = None
    format_1: StoredFormat1 | None = None


class _Scored(StoredMixture):
    score: float


class _ChangedSinceFormat1(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    channels: list[str] | None
    normalisation: dict[str, Any]
    reference: dict[str, Any]
    chosen_count: _Number
    is_clear: bool
    partitions: list[_Scored]


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a file of format 1 in today's form."""
    old = _ChangedSinceFormat1.model_validate(content)
    scores = {len(item.shares): item.score for item in old.partitions}
    space, gone = old.normalisation, ("chosen_count", "firmness", "is_clear", "reference")
    levels = space.pop("levels", None)
    require(space.pop("scaling", None) == ("fixed" if levels is None else "per-image"), "its scaling is not valid")
    return {key: value for key, value in content.items() if key not in gone} | {
        "channels": {"count": len(space.get("origin", ())), "names": old.channels},
        "normalisation": {"roots": space.pop("takes_root", None), **space},
        "choice": {"scores": scores, "count": old.chosen_count, "is_clear": old.is_clear, "redraws": []},
        "partitions": [item.model_dump(exclude={"score"}) for item in old.partitions],
        "format_1": old.reference | {"levels": levels},
    }


def refuse_replacing_data(path: Path) -> None:
    """Refuse to write a model over an image, a mask or a part of one. A model does not know its own inputs."""
    if not os.path.isfile(path):  # noqa: PTH113 (a name may be too long)
        return
    with reading(path), path.open("rb") as file:
        start = file.read(_HEAD)
    if start and FORMAT.encode() not in start and (path.suffix.lower() != ".json" or _DATA_AS_JSON.search(start)):
        raise InputError(f"{path} holds something other than a model, and is never replaced. Choose another name.")


def encode(model: ModelData) -> str:
    """Return a model as JSON, a line for each top-level key."""
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": model.version,
        "classes": [asdict(entry) for entry in model.legend],
        "channels": asdict(model.channels),
        "settings": asdict(model.settings),
        "normalisation": asdict(model.found.space),
        "zero_is_class": model.zero_is_class,
        "is_spatial": model.is_spatial,
        "count": model.count,
        "edits": [
            {"merge": edit.classes}
            if isinstance(edit, Merge)
            else {"split": edit.number, "halves": asdict(edit.halves)}
            for edit in model.edits
        ],
        **_stored_found(model.found),
    }
    if model.textures is not None:
        content["textures"] = _stored_found(model.textures)
    if model.parts is not None:
        content["parts"] = stored_parts(model.parts)
    if model.lesson is not None:
        content["lesson"] = stored_lesson(model.lesson)
    if isinstance(model.standard, Format1Rule):
        content["format_1"] = {key: value for key, value in asdict(model.standard).items() if key != "text"}
    else:
        content["standard"] = asdict(model.standard)
    lines = (f'"{key}": {json.dumps(value, default=_plain, ensure_ascii=False)}' for key, value in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _stored_found(found: FoundClasses) -> dict[str, Any]:
    choice = found.choice
    scores = {count: score if math.isfinite(score) else None for count, score in choice.scores.items()}
    return {
        "choice": {
            "scores": scores,
            "count": choice.count,
            "is_clear": choice.is_clear,
            "redraws": choice.redraws.counts,
        },
        "partitions": [asdict(item) for item in found.partitions.values()],
    }


def text_of_format_1(model: ModelData) -> str | None:
    """Return the file of format 1 that a model was read from, unless it has changed since."""
    text = model.standard.text if isinstance(model.standard, Format1Rule) else None
    return text if text is not None and encode(decode(text, ModelData)) == encode(model) else None


def _plain(value: np.ndarray | np.generic) -> Any:
    return value.tolist()


def decode(text: str | bytes, model_type: type[_Model]) -> _Model:
    """Return the model in ``text``, or raise an `InputError` that says what is wrong with it."""
    if len(text) > MOST_BYTES:
        raise InputError(f"A pixel model is at most {MOST_BYTES // 10**6} MB, and this is larger.")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This is not a pixel model, for it is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f'This is not a pixel model: it lacks "format": "{FORMAT}".')
    if (version := content.get("format_version")) not in (1, FORMAT_VERSION):
        raise InputError(
            f"The model has format version {version!r:.20}, and this napari-flock reads up to {FORMAT_VERSION}. "
            "If a newer release wrote it, upgrade napari-flock."
        )
    try:
        if version == 1:
            as_text = text if isinstance(text, str) else text.decode(errors="replace")
            return _model(_File.model_validate(_from_format_1(content)), model_type, as_text)
        return _model(_File.model_validate(content), model_type, None)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"The model is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"The model is damaged: {str(error).rstrip('.')}.") from error


def _found(stored: _File | _Textures, space: FeatureSpace) -> FoundClasses:
    choice = stored.choice
    partitions = {
        len(item.shares): mixture_from(item, len(item.shares), space.n_features) for item in stored.partitions
    }
    require(choice.count in partitions, "it has no partition for its count")
    require(set(choice.scores) == set(partitions), "its scores and partitions disagree")
    require(not choice.is_clear or len(partitions) > 1, "it has only one partition")
    scores = {number: -math.inf if score is None else score for number, score in choice.scores.items()}
    return FoundClasses(space, partitions, CountChoice(scores, choice.count, choice.is_clear, Redraws(choice.redraws)))


def _model(file: _File, model_type: type[_Model], old_text: str | None) -> _Model:
    found = _found(file, space_from(file.normalisation))
    n_channels, n_features, partitions = len(found.space.origin), found.space.n_features, found.partitions
    require(file.count in partitions, "it has no partition for its count")
    count, *about = (value for key, value in asdict(file.channels).items() if key != "left_out")
    is_described = count == n_channels and all(each is None or len(each) == count for each in about)
    require(is_described, f"it does not describe {n_channels} channels")

    parts = None if file.parts is None else parts_from(file.parts, n_channels)
    count, edits = file.count if parts is None else len(parts.classifier), list[Edit]()
    for edit in file.edits:
        if isinstance(edit, _Merge):
            require(edit.merge == sorted(set(edit.merge)) and edit.merge[-1] <= count, f"it cannot merge {edit.merge}")
            edits.append(Merge(tuple(edit.merge)))
            count -= len(edit.merge) - 1
        else:
            require(edit.split <= count < MOST_CLASSES, f"it cannot split class {edit.split}")
            edits.append(Split(edit.split, mixture_from(edit.halves, 2, n_features)))
            count += 1
    lesson = None if file.lesson is None else lesson_from(file.lesson, n_channels, n_features, count)
    count = len(lesson.codes) if lesson else count
    require(len(file.classes) == count <= MOST_CLASSES, f"it has {count} classes, but names {len(file.classes)}")

    standard: Standard | Format1Rule
    if file.format_1 is not None:
        standard = format_1_from(file.format_1, n_channels, n_features, old_text)
    elif file.standard is not None:
        standard = standard_from(file.standard, partitions, n_channels, n_features)
    else:
        raise ValueError("it has no standard")
    features, textures = parts and parts.features, None
    if isinstance(features, TextureFeatures) and file.textures is not None:
        textures = _found(file.textures, features.space)
    require(isinstance(features, TextureFeatures) == (file.textures is not None), "its textures are incomplete")
    return model_type(
        Settings(**file.settings),  # type: ignore[arg-type]
        file.channels,
        file.zero_is_class,
        file.is_spatial,
        found,
        standard,
        file.count,
        tuple(edits),
        tuple(LegendEntry(item.color, item.name) for item in file.classes),
        file.written_by,
        parts,
        lesson,
        textures,
    )
