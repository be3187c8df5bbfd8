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
from napari_flock.pixels.legend import Entry
from napari_flock.pixels.misfit import Reference
from napari_flock.pixels.model import PixelModel
from napari_flock.pixels.preparation import MOST_CHANNELS
from napari_flock.pixels.settings import MOST_CLASSES, Settings
from napari_flock.pixels.space import FeatureSpace

FORMAT = "napari-flock pixel model"
FORMAT_VERSION = 2
MOST_BYTES = 16_000_000
_MOST_EDITS = 256

_Positive = Annotated[float, Field(gt=0)]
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
    scaling: Literal["per-image", "fixed"]
    levels: list[_Positive] | None
    origin: list[float] = Field(min_length=1, max_length=MOST_CHANNELS)
    width: list[_Positive]
    takes_root: bool
    basis: list[list[_Feature]]
    shift: list[_Feature] = Field(min_length=1, max_length=MOST_FEATURES)
    gaps: list[list[float]] | None


class _Reference(_Part):
    distance: float
    deciles: list[list[float]]
    shares: list[list[float]]


class _File(_Part):
    format: str
    format_version: int
    written_by: str
    classes: list[_Class]
    channels: list[str] | None
    settings: dict[str, int | float | str | None]
    normalisation: _Normalisation
    zero_is_class: bool
    is_spatial: bool
    count: _Number
    edits: list[_Merge | _Split] = Field(max_length=_MOST_EDITS)
    choice: Choice
    reference: _Reference
    partitions: list[_Mixture]
    is_of_format_1: bool


class _Scored(_Mixture):
    score: float


class _ChoiceOfFormat1(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    chosen_count: _Number
    is_clear: bool
    partitions: list[_Scored]


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a file of format 1 in today's form."""
    old = _ChoiceOfFormat1.model_validate(content)
    scores = {len(item.shares): item.score for item in old.partitions}
    return {key: value for key, value in content.items() if key not in ("chosen_count", "firmness", "is_clear")} | {
        "choice": Choice.of_format_1(scores, old.chosen_count, old.is_clear),
        "partitions": [item.model_dump(exclude={"score"}) for item in old.partitions],
        "is_of_format_1": True,
    }


def encode(model: PixelModel) -> str:
    """Return a model as JSON, a line for each top-level key."""
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": model.version,
        "classes": [asdict(entry) for entry in model.legend],
        "channels": model.channel_names,
        "settings": asdict(model.settings),
        "normalisation": {"scaling": model.scaling, "levels": model.levels, **asdict(model.found.space)},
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
        "reference": asdict(model.reference),
        "partitions": [asdict(item) for item in model.found.partitions.values()],
        "is_of_format_1": model.is_of_format_1,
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
        return _model(_File.model_validate(_from_format_1(content) if version == 1 else content))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"The model is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"The model is damaged: {str(error).rstrip('.')}.") from error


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
    _require(file.channels is None or len(file.channels) == n_channels, f"it does not name {n_channels} channels")
    _require((scale.levels is None) == (scale.scaling == "fixed"), "its scaling and levels disagree")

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

    reference = file.reference
    return PixelModel(
        Settings(**file.settings),  # type: ignore[arg-type]
        Channels(n_channels, None if file.channels is None else tuple(file.channels)),
        None if scale.levels is None else _array("levels", scale.levels, n_channels),
        file.zero_is_class,
        file.is_spatial,
        Fit(space, partitions, file.choice),
        Reference(
            reference.distance,
            _array("deciles", reference.deciles, 9, n_features),
            _array("shares", reference.shares, n_features, 10),
        ),
        file.count,
        tuple(edits),
        tuple(Entry(item.color, item.name) for item in file.classes),
        file.written_by,
        file.is_of_format_1,
    )


def _mixture(part: _Mixture, count: int, n_features: int) -> Mixture:
    covariances = _array("covariances", part.covariances, count, n_features, n_features)
    _require(np.linalg.eigvalsh(covariances).min() > 1e-12, "a covariance is not positive definite")
    return Mixture(_array("shares", part.shares, count), _array("means", part.means, count, n_features), covariances)


def _array(name: str, values: Any, *shape: int) -> np.ndarray:
    # Kernels do not check bounds, so every shape is checked here.
    array = np.array(values, float)
    _require(array.shape == shape, f"{name} has shape {array.shape} and not {shape}")
    return array


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
