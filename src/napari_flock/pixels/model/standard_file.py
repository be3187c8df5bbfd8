"""The JSON form of the rule by which a model meets images."""

from collections.abc import Container
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from napari_flock.pixels.match.format_1 import Format1Rule
from napari_flock.pixels.match.ground import Ground, Place
from napari_flock.pixels.match.matching import Reference
from napari_flock.pixels.match.profile import Profile
from napari_flock.pixels.match.standard import Standard
from napari_flock.pixels.model.stored import Feature, Part, Positive, Size, require, shaped


class StoredFormat1(Part):
    """The fields of `Format1Rule`."""

    levels: list[Positive] | None
    distance: float
    deciles: list[list[float]]
    shares: list[list[float]]


class _Profile(Part):
    shares: list[Annotated[float, Field(ge=0, le=1.001)]]
    levels: list[list[float]]
    spreads: list[list[Size]]
    means: list[list[Feature]]
    covariances: list[list[list[Feature]]]


class _Reference(Part):
    profile: _Profile
    ends: list[list[float]]
    noise: list[Size]
    roughness: list[Size]
    detail: list[float]
    is_spatial: bool


class _Ground(Part):
    n_pixels: int = Field(ge=1)
    side: int = Field(ge=1, le=256)
    cells: list[Annotated[int, Field(ge=0, lt=256**2)]]
    means: list[list[float]]
    place: Place | None


class StoredStandard(Part):
    """The fields of `Standard`."""

    scaling: Literal["per-image", "fixed"]
    background: Literal["auto", "exclude", "keep"]
    reference: _Reference
    ground: _Ground | None
    tolerated: Size | None
    layout: list[float] | None


def format_1_from(old: StoredFormat1, n_channels: int, n_features: int, text: str | None) -> Format1Rule:
    """Return the rule of a model that began in format 1."""
    return Format1Rule(
        None if old.levels is None else shaped("levels", old.levels, n_channels),
        old.distance,
        shaped("deciles", old.deciles, 9, n_features),
        shaped("shares", old.shares, n_features, 10),
        text,
    )


def standard_from(stored: StoredStandard, counts: Container[int], n_channels: int, n_features: int) -> Standard:
    """Return the standard of a model that has partitions of these ``counts``."""
    part, map_ = stored.reference, stored.ground
    count = len(part.profile.shares)
    require(count in counts, "it has no partition for its standard")
    profile = Profile(
        np.array(part.profile.shares),
        shaped("levels", part.profile.levels, count, n_channels),
        shaped("spreads", part.profile.spreads, count, n_channels),
        shaped("means", part.profile.means, count, n_features),
        shaped("covariances", part.profile.covariances, count, n_features, n_features),
    )
    require(profile.shares.any() and np.linalg.eigvalsh(profile.covariances).min() > -1e-9, "its profile is not valid")
    noise, detail = shaped("noise", part.noise, n_channels), shaped("detail", part.detail, n_channels)
    ends, roughness = shaped("ends", part.ends, 2, n_channels), shaped("roughness", part.roughness, count)
    reference = Reference(profile, ends, noise, roughness, detail, part.is_spatial)
    ground = None
    if map_ is not None:
        means = shaped("ground", map_.means, n_channels, len(map_.cells))
        require(map_.cells == sorted(set(map_.cells)), "the cells of its ground are not in order")
        ground = Ground(map_.n_pixels, map_.side, np.array(map_.cells, int), means, map_.place)
    layout = None if stored.layout is None else shaped("layout", stored.layout, count)
    return Standard(stored.scaling, stored.background, reference, ground, stored.tolerated, layout)
