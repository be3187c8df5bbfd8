"""The JSON form of features and classifiers. A new kind of either takes one row in a table here."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from napari_flock.clustering.mixture import MOST_FEATURES, Mixture
from napari_flock.pixels.classes.parts import Parts, PixelClassifier, PixelFeatures
from napari_flock.pixels.describe.filters import FilterBank
from napari_flock.pixels.describe.scales import Ruler
from napari_flock.pixels.describe.texture import TextureFeatures
from napari_flock.pixels.model.stored import Feature, Part, Positive, require, shaped
from napari_flock.pixels.prepare.preparation import MOST_CHANNELS
from napari_flock.pixels.prepare.space import FeatureSpace
from napari_flock.pixels.settings import MOST_CLASSES


class StoredMixture(Part):
    """The fields of `Mixture`."""

    shares: list[Annotated[float, Field(gt=0, le=1.001)]] = Field(min_length=1, max_length=MOST_CLASSES)
    means: list[list[Feature]]
    covariances: list[list[list[Feature]]]


class StoredSpace(Part):
    """The fields of `FeatureSpace`."""

    origin: list[float] = Field(min_length=1, max_length=MOST_CHANNELS)
    width: list[Positive]
    roots: int = Field(ge=0, le=3)
    basis: list[list[Feature]]
    shift: list[Feature] = Field(min_length=1, max_length=MOST_FEATURES)
    gaps: list[list[float]] | None


class _StoredRuler(Part):
    length: Positive
    unit: str | None
    is_flat: bool


class StoredFilters(Part):
    """The fields of `FilterBank`."""

    rotation: list[list[Feature]]
    variances: list[Positive]
    edge: Positive
    ruler: _StoredRuler


class _StoredTextures(Part):
    values: dict[str, Any]
    filters: StoredFilters
    space: dict[str, Any]


class StoredParts(Part):
    """The fields of each part, and its ``kind``."""

    features: dict[str, Any]
    classifier: dict[str, Any]


def space_from(stored: StoredSpace) -> FeatureSpace:
    """Return the features of a pixel's own values."""
    n_channels, n_features = len(stored.origin), len(stored.shift)
    return FeatureSpace(
        np.array(stored.origin),
        shaped("width", stored.width, n_channels),
        stored.roots,
        shaped("basis", stored.basis, n_features, n_channels),
        np.array(stored.shift),
        None if stored.gaps is None else shaped("gaps", stored.gaps, 3, n_channels),
    )


def mixture_from(part: StoredMixture, count: int, n_features: int) -> Mixture:
    """Return ``count`` Gaussians."""
    covariances = shaped("covariances", part.covariances, count, n_features, n_features)
    require(np.linalg.eigvalsh(covariances).min() > 1e-12, "a covariance is not positive definite")
    return Mixture(shaped("shares", part.shares, count), shaped("means", part.means, count, n_features), covariances)


def filters_from(stored: StoredFilters, n_values: int) -> FilterBank:
    """Return the filters of a space of so many features."""
    rotation, ruler = shaped("rotation", stored.rotation, n_values, n_values), Ruler(**stored.ruler.model_dump())
    return FilterBank(rotation, shaped("variances", stored.variances, n_values), stored.edge, ruler)


def _read_textures(fields: dict[str, Any], n_channels: int) -> TextureFeatures:
    stored = _StoredTextures.model_validate(fields)
    values = _read_space(stored.values, n_channels)
    filters = filters_from(stored.filters, values.n_features)
    return TextureFeatures(values, filters, _read_space(stored.space, filters.n_textures))


def _read_space(fields: dict[str, Any], n_channels: int) -> FeatureSpace:
    space = space_from(StoredSpace.model_validate(fields))
    require(len(space.origin) == n_channels, f"its features are not of {n_channels} channels")
    return space


def _read_mixture(fields: dict[str, Any], n_features: int) -> Mixture:
    require(n_features <= MOST_FEATURES, f"Gaussians take at most {MOST_FEATURES} features")
    stored = StoredMixture.model_validate(fields)
    return mixture_from(stored, len(stored.shares), n_features)


# By its name in the file: a part's class, and what checks and builds one from its fields and its number of inputs.
FEATURE_KINDS: dict[str, tuple[type, Callable[[dict[str, Any], int], PixelFeatures]]] = {
    "values": (FeatureSpace, _read_space),
    "textures": (TextureFeatures, _read_textures),
}
CLASSIFIER_KINDS: dict[str, tuple[type, Callable[[dict[str, Any], int], PixelClassifier]]] = {
    "gaussians": (Mixture, _read_mixture),
}


def stored_parts(parts: Parts) -> dict[str, Any]:
    """Return the content of `StoredParts`."""

    def stored(part: Any, kinds: dict[str, Any]) -> dict[str, Any]:
        names = {part_type: name for name, (part_type, _) in kinds.items()}
        return {"kind": names[type(part)], **asdict(part)}

    return {"features": stored(parts.features, FEATURE_KINDS), "classifier": stored(parts.classifier, CLASSIFIER_KINDS)}


def parts_from(stored: StoredParts, n_channels: int) -> Parts:
    """Return the parts of a model of so many channels."""

    def read(content: dict[str, Any], kinds: dict[str, Any], n_inputs: int) -> Any:
        fields = dict(content)
        kind = fields.pop("kind", None)
        require(kind in kinds, f"it has a part of the unknown kind {kind!r:.40}")
        return kinds[kind][1](fields, n_inputs)

    features = read(stored.features, FEATURE_KINDS, n_channels)
    return Parts(features, read(stored.classifier, CLASSIFIER_KINDS, features.n_features))
