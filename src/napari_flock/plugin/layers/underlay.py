"""Finding the scene or volume on which a Labels layer was painted, so that it can be saved on that file's grid.

napari's new Labels layer copies an image's transform, but nothing that says where the image lies.
"""

import gc
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_flock.errors import InputError
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.lazy import rearranged
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks.warping import Linear, locator
from napari_flock.plugin.layers.display import own_source
from napari_flock.plugin.layers.masks import seen_from
from napari_flock.plugin.layers.origins import SHOWN, Origin
from napari_flock.plugin.layers.placement import Placement, select_dims, world_matrix
from napari_flock.plugin.layers.sources import LayerState, Source, read_layers

Candidate = tuple[Source, bool]
"""An image, and whether it is visible."""


def among(layers: Iterable[Any], *, open_files: bool) -> list[Candidate]:
    """Return the layers whose file Flock knows. With ``open_files``, it gets to know those that others opened."""
    found = []
    for layer in layers:
        if isinstance(layer, Image | Labels):
            state = LayerState.of(layer).with_origin() if open_files else LayerState.of(layer)
            with suppress(InputError):
                found += [(read_layers([state]), bool(layer.visible))] if state.origin else []
    return found


def without_window(labels: LayerState) -> list[Candidate]:
    """Return the images with the labels' planes that Flock has opened, as it laid them out: for scripts."""

    def alike() -> list[Origin]:
        return [origin for origin in list(SHOWN) if origin.record.shape[-2:] == labels.shape[-2:]]

    if alike():
        gc.collect()  # A closed image lingers until then.
    records = [origin.record for origin in alike()]
    return [
        (own_source(record, str(record.path)), True)
        for record in records
        if record.shape[-3:] == labels.shape[-3:] or record.geometry.scanner is None
    ]


def laid_on(labels: LayerState, images: Sequence[Candidate], *, is_for_scanner: bool) -> LayerState | None:
    """Return the labels on the grid of the volume, or else the scene, that they lie on; None if there is none.

    An image with the labels' own pixels goes before one that they only cover, and a visible one before a hidden.
    """
    fits = []
    for source, is_visible in images:
        geometry = source.record.geometry
        if (geometry.scanner if is_for_scanner else geometry.map) is None:
            continue
        # Only labels that napari made for a scene have its units. Others of its shape are left to napari.
        if not is_for_scanner and labels.transform["units"][-1] != source.placement.transform["units"][-1]:
            continue
        if source.record.pixel_axes[0] == "T" and len(labels.shape) < len(source.record.shape):
            source = _one_frame(source)
        with suppress(InputError):
            seen = seen_from(source, labels)
            if len(labels.shape) >= len(source.record.shape):
                fits.append(((_has_pixels_of(labels, source), is_visible), source, seen))
    if not fits:
        return None
    best = max(rank for rank, _, _ in fits)
    (source, seen), *others = [(source, seen) for rank, source, seen in fits if rank == best]
    for other, _ in others:
        if other.record.shape != source.record.shape or not coincide(source.record.geometry, other.record.geometry):
            raise InputError(
                f"“{labels.name}” could lie on “{source.name}” or on “{other.name}”, which have different grids. "
                "Hide or close the one that it was not painted on, and save again."
            )
    pixels, record = seen[(slice(None),) * len(source.record.shape)], source.record
    origin = replace(source.result_origin(), axes=record.pixel_axes)
    return replace(labels, levels=(pixels,), transform=source.placement.pixel_transform(), origin=origin)


def _one_frame(source: Source) -> Source:
    whole, transform = source.record, source.placement.pixel_transform()
    axes = whole.pixel_axes[1:]
    frame = rearranged(whole.data, [whole.axes.index(axis) for axis in axes])
    record = ImageRecord(frame, axes, geometry=whole.geometry, path=whole.path, sources=whole.sources)
    placement = Placement(select_dims(transform, list(range(1, len(axes) + 1))))
    return replace(source, record=record, placement=placement, axes=axes)


def _has_pixels_of(labels: LayerState, source: Source) -> bool:
    n_axes = min(len(source.record.shape), 3 if source.record.geometry.scanner else 2)
    own, theirs = world_matrix(labels.transform), world_matrix(source.placement.pixel_transform())
    corner = (slice(-n_axes - 1, None),) * 2
    return labels.shape[-n_axes:] == source.record.shape[-n_axes:] and np.allclose(own[corner], theirs[corner])


def coincide(one: Geometry, other: Geometry) -> bool:
    """Tell whether two grids have their pixels in the same places."""
    locate = locator(one, other)
    if locate is None:
        return one == other
    return isinstance(locate, Linear) and np.allclose(locate.matrix, np.eye(len(locate.matrix)), atol=1e-3)
