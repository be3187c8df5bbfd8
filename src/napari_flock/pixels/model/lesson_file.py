"""The JSON form of a lesson. Its long arrays are little-endian bytes, deflated and in Base64."""

import base64
import math
import zlib
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from napari_flock.pixels.describe.described import Description
from napari_flock.pixels.describe.tokens import TokenSpace
from napari_flock.pixels.lesson.examples import MOST_RUNS, Examples, Runs
from napari_flock.pixels.lesson.kernel import KernelClassifier
from napari_flock.pixels.lesson.lesson import Lesson, TaughtImage
from napari_flock.pixels.lesson.rows import Rows
from napari_flock.pixels.lesson.weighing import Metric
from napari_flock.pixels.model.parts_file import StoredFilters, filters_from
from napari_flock.pixels.model.stored import Feature, Part, Positive, require, shaped
from napari_flock.pixels.settings import LARGEST_CODE, MOST_CLASSES

Code = Annotated[int, Field(ge=1, le=LARGEST_CODE)]
_Count = Annotated[int, Field(ge=0, le=MOST_RUNS)]
_MOST_ROWS = 2**14


class _Tokens(Part):
    digest: str
    ends: list[list[float]]
    patch: float = Field(gt=0, le=100)
    width: int = Field(ge=1, le=4096)
    means: str
    bases: str
    variances: list[list[Positive]]


class _Rows(Part):
    count: int = Field(ge=0, le=_MOST_ROWS)
    features: str
    codes: str
    strokes: str
    found: str


class _TaughtImage(Part):
    fingerprint: str
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=4)
    n_runs: _Count
    steps: str
    codes: str
    painted: _Rows
    unpainted: _Rows


class _Classifier(Part):
    n_centres: int = Field(ge=1, le=_MOST_ROWS)
    pull: Feature
    means: str
    factors: str
    weights: str
    slopes: str
    biases: str
    centres: str
    coefficients: str
    offsets: str
    mixing: str | None = None


class StoredLesson(Part):
    """The fields of `Lesson`."""

    filters: StoredFilters
    tokens: _Tokens | None
    sources: list[_TaughtImage]
    kept: list[Code]
    classifier: _Classifier | None
    gives: list[Annotated[int, Field(ge=0, le=LARGEST_CODE)]] = Field(max_length=2 * MOST_CLASSES)
    merges: list[Annotated[list[Code], Field(min_length=2)]]
    note: str | None


def stored_lesson(lesson: Lesson) -> dict[str, Any]:
    """Return the content of `StoredLesson`."""
    filters, tokens, classifier = lesson.description.filters, lesson.description.tokens, lesson.classifier
    content = {name: getattr(lesson, name) for name in ("kept", "gives", "merges", "note")}
    content["filters"] = asdict(filters)
    content["tokens"] = tokens and asdict(tokens) | {
        "width": tokens.means.shape[1],
        **{name: _packed(getattr(tokens, name), "f4") for name in ("means", "bases")},
    }
    content["classifier"] = None
    if classifier is not None:
        arrays = vars(classifier) | classifier.metric._asdict()
        content["classifier"] = {"n_centres": len(classifier.centres), "pull": classifier.metric.pull} | {
            name: None if array is None else _packed(array, "f4")
            for name, array in arrays.items()
            if name not in ("metric", "pull")
        }
    return content | {"sources": [_stored_source(source) for source in lesson.sources]}


def _stored_source(source: TaughtImage) -> dict[str, Any]:
    def stored(rows: Rows) -> dict[str, Any]:
        return {"count": len(rows)} | {name: _packed(getattr(rows, name), kind) for name, kind in _ROW_TYPES.items()}

    runs = source.examples.runs
    return {
        "fingerprint": source.fingerprint,
        "shape": source.examples.shape,
        "n_runs": len(runs.codes),
        "steps": _packed(np.diff(np.column_stack([runs.starts, runs.stops]).ravel(), prepend=0), "i8"),
        "codes": _packed(runs.codes, "u2"),
        "painted": stored(source.painted),
        "unpainted": stored(source.unpainted),
    }


_ROW_TYPES = {"features": "i2", "codes": "u2", "strokes": "u4", "found": "u1"}


def lesson_from(stored: StoredLesson, n_channels: int, n_values: int, n_found: int) -> Lesson:
    """Return the lesson of a model with so many channels, features of values, and classes before teaching."""
    filters, tokens = filters_from(stored.filters, n_values), None
    if (part := stored.tokens) is not None:
        layers, count = TokenSpace.SHAPE
        tokens = TokenSpace(
            part.digest,
            shaped("ends", part.ends, 2, n_channels),
            part.patch,
            _unpacked(part.means, "f4", layers, part.width),
            _unpacked(part.bases, "f4", layers, part.width, count),
            shaped("variances", part.variances, layers, count),
        )
    description = Description(filters, tokens)
    width, count, classifier = len(description.columns), len(stored.gives), None
    if (fit := stored.classifier) is not None:
        means, factors, weights = (_unpacked(each, "f4", width) for each in (fit.means, fit.factors, fit.weights))
        biases, offsets = (_unpacked(each, "f4", count) for each in (fit.biases, fit.offsets))
        require(count > 0 and weights.min() > 0, "its classifier is empty")
        mixing = None if fit.mixing is None else _unpacked(fit.mixing, "f4", width, width)
        metric = Metric(weights, _unpacked(fit.slopes, "f4", width, count), biases, np.float32(fit.pull), mixing)
        centres = _unpacked(fit.centres, "f4", fit.n_centres, width + count)
        coefficients = _unpacked(fit.coefficients, "f4", fit.n_centres, count)
        classifier = KernelClassifier(means, factors, metric, centres, coefficients, offsets)
    sources = tuple(_source_from(each, width, n_found) for each in stored.sources)
    merges = tuple(map(tuple, stored.merges))
    lesson = Lesson(description, sources, tuple(stored.kept), classifier, tuple(stored.gives), merges, stored.note)
    require(
        len(lesson.kept) == n_found or (not lesson.kept and all(stored.gives) and count > 0), "it leaves pixels open"
    )
    given = {*lesson.gives, *(code for each in sources for code in np.unique(each.painted.codes).tolist())}
    require(given <= {0, *lesson.codes}, "its classifier gives a class that has no examples")
    return lesson


def _source_from(stored: _TaughtImage, width: int, n_found: int) -> TaughtImage:
    def rows_from(part: _Rows) -> Rows:
        shapes = {name: (part.count, width) if name == "features" else (part.count,) for name in _ROW_TYPES}
        rows = {name: _unpacked(getattr(part, name), kind, *shapes[name]) for name, kind in _ROW_TYPES.items()}
        require(rows["found"].max(initial=0) <= n_found, "an example lies in a class that it lacks")
        return Rows(**rows | {"strokes": np.unique(rows["strokes"], return_inverse=True)[1] + 1})

    steps, codes = _unpacked(stored.steps, "i8", stored.n_runs, 2), _unpacked(stored.codes, "u2", stored.n_runs)
    starts, stops = np.cumsum(steps).reshape(-1, 2).T
    is_inside = steps.min(initial=0) >= 0 and steps.sum(dtype=float) <= math.prod(stored.shape) and codes.all()
    require(is_inside, "its examples lie outside their image")
    examples = Examples(tuple(stored.shape), Runs(starts.copy(), stops.copy(), codes))
    return TaughtImage(stored.fingerprint, examples, rows_from(stored.painted), rows_from(stored.unpainted))


def _packed(array: np.ndarray, kind: str) -> str:
    return base64.b64encode(zlib.compress(np.asarray(array, f"<{kind}").tobytes(), 1)).decode()


def _unpacked(text: str, kind: str, *shape: int) -> np.ndarray:
    size = math.prod(shape) * np.dtype(kind).itemsize
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), size + 1)
    except zlib.error as error:
        raise ValueError(f"an array cannot be unpacked ({error})") from error
    require(len(data) == size, f"an array does not have shape {shape}")
    array = np.frombuffer(data, f"<{kind}").astype(kind).reshape(shape)
    require(np.isfinite(array).all(), "an array is not finite")
    return array
