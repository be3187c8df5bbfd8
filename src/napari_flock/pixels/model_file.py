"""The JSON form of a `PixelModel`, and the checks that a file from anywhere has to pass."""

import json
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from napari_flock.clustering.mixture import MOST_FEATURES, Mixture
from napari_flock.errors import InputError
from napari_flock.pixels.channels import Channels
from napari_flock.pixels.counting import Choice
from napari_flock.pixels.edits import Edit, Merge, Split
from napari_flock.pixels.fitting import Fit
from napari_flock.pixels.format_1 import Format1
from napari_flock.pixels.ground import Ground, Place
from napari_flock.pixels.legend import Entry
from napari_flock.pixels.matching import Reference
from napari_flock.pixels.model import PixelModel
from napari_flock.pixels.preparation import MOST_CHANNELS
from napari_flock.pixels.profile import Profile
from napari_flock.pixels.settings import MOST_CLASSES, Settings
from napari_flock.pixels.space import FeatureSpace
from napari_flock.pixels.standard import Standard

FORMAT = "napari-flock pixel model"
FORMAT_VERSION = 2
MOST_BYTES = 16_000_000
_MOST_EDITS = 256

_Positive = Annotated[float, Field(gt=0)]
_Size = Annotated[float, Field(ge=0)]
_Feature = Annotated[float, Field(gt=-1e15, lt=1e15)]
_Number = Annotated[int, Field(ge=1, le=MOST_CLASSES)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Mixture(_Part):
    shares: list[Annotated[float, Field(gt=0, le=1.001)]] = Field(min_length=1, max_length=MOST_CLASSES)
    means: list[list[_Feature]]
    covariances: list[list[list[_Feature]]]


class _Merge(_Part):
    merge: list[_Number] = Field(min_length=2)


class _Split(_Part):
    split: _Number
    halves: _Mixture


class _Class(_Part):
    name: str | None
    color: str


class _Normalisation(_Part):
    origin: list[float] = Field(min_length=1, max_length=MOST_CHANNELS)
    width: list[_Positive]
    takes_root: bool
    basis: list[list[_Feature]]
    shift: list[_Feature] = Field(min_length=1, max_length=MOST_FEATURES)
    gaps: list[list[float]] | None


class _Format1(_Part):
    levels: list[_Positive] | None
    distance: float
    deciles: list[list[float]]
    shares: list[list[float]]


class _Profile(_Part):
    shares: list[Annotated[float, Field(ge=0, le=1.001)]]
    levels: list[list[float]]
    spreads: list[list[_Size]]
    means: list[list[_Feature]]
    covariances: list[list[list[_Feature]]]


class _Reference(_Part):
    profile: _Profile
    ends: list[list[float]]
    noise: list[_Size]
    roughness: list[_Size]
    detail: list[float]
    is_spatial: bool


class _Ground(_Part):
    side: int = Field(ge=1, le=256)
    cells: list[Annotated[int, Field(ge=0, lt=256**2)]]
    means: list[list[float]]
    place: Place | None


class _Standard(_Part):
    scaling: Literal["per-image", "fixed"]
    reference: _Reference
    ground: _Ground | None
    tolerated: _Size | None
    layout: list[float] | None


class _File(_Part):
    format: str
    format_version: int
    written_by: str
    classes: list[_Class]
    channels: Channels
    settings: dict[str, int | float | str | None]
    normalisation: _Normalisation
    zero_is_class: bool
    is_spatial: bool
    count: _Number
    edits: list[_Merge | _Split] = Field(max_length=_MOST_EDITS)
    choice: Choice
    partitions: list[_Mixture]
    standard: _Standard | None = None
    format_1: _Format1 | None = None


class _Scored(_Mixture):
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
    _require(space.pop("scaling", None) == ("fixed" if levels is None else "per-image"), "its scaling is not valid")
    return {key: value for key, value in content.items() if key not in gone} | {
        "channels": {"count": len(space.get("origin", ())), "names": old.channels},
        "normalisation": space,
        "choice": Choice.of_format_1(scores, old.chosen_count, old.is_clear),
        "partitions": [item.model_dump(exclude={"score"}) for item in old.partitions],
        "format_1": old.reference | {"levels": levels},
    }


def encode(model: PixelModel) -> str:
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
        "choice": asdict(model.choice),
        "partitions": [asdict(item) for item in model.found.partitions.values()],
        "format_1" if isinstance(model.standard, Format1) else "standard": asdict(model.standard),
    }
    lines = (f'"{key}": {json.dumps(value, default=_plain, ensure_ascii=False)}' for key, value in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _plain(value: np.ndarray | np.generic) -> Any:
    return value.tolist()


def decode(text: str | bytes) -> PixelModel:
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
        model = _model(_File.model_validate(_from_format_1(content) if version == 1 else content))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"The model is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"The model is damaged: {str(error).rstrip('.')}.") from error
    object.__setattr__(model, "stored_text", text if isinstance(text, str) else text.decode(errors="replace"))
    return model


def _model(file: _File) -> PixelModel:
    scale = file.normalisation
    n_channels, n_features = len(scale.origin), len(scale.shift)
    space = FeatureSpace(
        np.array(scale.origin),
        _array("width", scale.width, n_channels),
        scale.takes_root,
        _array("basis", scale.basis, n_features, n_channels),
        np.array(scale.shift),
        None if scale.gaps is None else _array("gaps", scale.gaps, 3, n_channels),
    )
    partitions = {len(item.shares): _mixture(item, len(item.shares), n_features) for item in file.partitions}
    _require({file.count, file.choice.count} <= set(partitions), "it has no partition for its count")
    _require(set(file.choice.scores) == set(partitions), "its scores and partitions disagree")
    _require(not file.choice.is_clear or len(partitions) > 1, "it has only one partition")
    count, *about = (value for key, value in asdict(file.channels).items() if key != "left_out")
    is_described = count == n_channels and all(each is None or len(each) == count for each in about)
    _require(is_described, f"it does not describe {n_channels} channels")

    count, edits = file.count, list[Edit]()
    for edit in file.edits:
        if isinstance(edit, _Merge):
            _require(edit.merge == sorted(set(edit.merge)) and edit.merge[-1] <= count, f"it cannot merge {edit.merge}")
            edits.append(Merge(tuple(edit.merge)))
            count -= len(edit.merge) - 1
        else:
            _require(edit.split <= count < MOST_CLASSES, f"it cannot split class {edit.split}")
            edits.append(Split(edit.split, _mixture(edit.halves, 2, n_features)))
            count += 1
    _require(len(file.classes) == count, f"it has {count} classes, but names {len(file.classes)}")

    return PixelModel(
        Settings(**file.settings),  # type: ignore[arg-type]
        file.channels,
        file.zero_is_class,
        file.is_spatial,
        Fit(space, partitions, file.choice),
        _standard(file, n_channels, n_features),
        file.count,
        tuple(edits),
        tuple(Entry(item.color, item.name) for item in file.classes),
        file.written_by,
    )


def _standard(file: _File, n_channels: int, n_features: int) -> Standard | Format1:
    if old := file.format_1:
        return Format1(
            None if old.levels is None else _array("levels", old.levels, n_channels),
            old.distance,
            _array("deciles", old.deciles, 9, n_features),
            _array("shares", old.shares, n_features, 10),
        )
    if file.standard is None:
        raise ValueError("it has no standard")
    part, map_ = file.standard.reference, file.standard.ground
    count = len(part.profile.shares)
    _require(any(len(item.shares) == count for item in file.partitions), "it has no partition for its standard")
    profile = Profile(
        np.array(part.profile.shares),
        _array("levels", part.profile.levels, count, n_channels),
        _array("spreads", part.profile.spreads, count, n_channels),
        _array("means", part.profile.means, count, n_features),
        _array("covariances", part.profile.covariances, count, n_features, n_features),
    )
    _require(profile.shares.any() and np.linalg.eigvalsh(profile.covariances).min() > -1e-9, "its profile is not valid")
    noise, detail = _array("noise", part.noise, n_channels), _array("detail", part.detail, n_channels)
    ends, roughness = _array("ends", part.ends, 2, n_channels), _array("roughness", part.roughness, count)
    reference = Reference(profile, ends, noise, roughness, detail, part.is_spatial)
    ground = None
    if map_ is not None:
        means = _array("ground", map_.means, n_channels, len(map_.cells))
        _require(map_.cells == sorted(set(map_.cells)), "the cells of its ground are not in order")
        ground = Ground(map_.side, np.array(map_.cells, int), means, map_.place)
    layout = None if file.standard.layout is None else _array("layout", file.standard.layout, count)
    return Standard(file.standard.scaling, reference, ground, file.standard.tolerated, layout)


def _mixture(part: _Mixture, count: int, n_features: int) -> Mixture:
    covariances = _array("covariances", part.covariances, count, n_features, n_features)
    _require(np.linalg.eigvalsh(covariances).min() > 1e-12, "a covariance is not positive definite")
    return Mixture(_array("shares", part.shares, count), _array("means", part.means, count, n_features), covariances)


def _array(name: str, values: Any, *shape: int) -> np.ndarray:
    # Kernels do not check bounds, so every shape is checked here.
    array = np.array(values, float)
    _require(array.shape == shape, f"{name} has shape {array.shape} and not {shape}")
    return array


def _require(holds: bool | np.bool_, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
