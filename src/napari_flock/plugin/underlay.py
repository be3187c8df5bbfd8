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
from pint import get_application_registry

from napari_flock.errors import InputError
from napari_flock.io.geometry import UNIT_NAMES, Geometry
from napari_flock.io.warping import Linear, locator
from napari_flock.plugin import ground
from napari_flock.plugin.layers import LayerState, Source, read_layers
from napari_flock.plugin.masks import seen_from
from napari_flock.plugin.origins import SHOWN
from napari_flock.plugin.placement import Placement, world_matrix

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
    """Return the images of the labels' shape that Flock has opened, as it laid them out: for scripts with no window."""
    if any(origin.record.shape == labels.shape for origin in list(SHOWN)):
        gc.collect()  # A closed image lingers until then.
    found = []
    for origin in list(SHOWN):
        record, geometry = origin.record, origin.record.geometry
        if record.shape == labels.shape and geometry.spacing and len(geometry.spacing) == len(record.shape):
            transform = {
                **labels.transform,
                "scale": geometry.spacing,
                "translate": np.zeros(len(record.shape)),
                "affine": np.eye(len(record.shape) + 1),
                "units": [get_application_registry().Unit(UNIT_NAMES.get(geometry.unit or "", "pixel"))]
                * len(record.shape),
                **ground.layer_options(record, record.pixel_axes),
            }
            found.append((Source(record, Placement(transform), record.pixel_axes, str(record.path)), True))
    return found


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
        with suppress(InputError):
            seen = seen_from(source, labels)
            if len(labels.shape) >= len(source.record.shape):
                fits.append(((_has_pixels_of(labels, source), is_visible), source, seen))
    if not fits:
        return None
    best = max(rank for rank, _, _ in fits)
    (source, seen), *others = [(source, seen) for rank, source, seen in fits if rank == best]
    for other, _ in others:
        if other.record.shape != source.record.shape or not _coincide(source.record.geometry, other.record.geometry):
            raise InputError(
                f"“{labels.name}” could lie on “{source.name}” or on “{other.name}”, which have different grids. "
                "Hide or close the one that it was not painted on, and save again."
            )
    pixels, record = seen[(slice(None),) * len(source.record.shape)], source.record
    origin = replace(source.result_origin(), axes=record.pixel_axes)
    return replace(labels, levels=(pixels,), transform=source.placement.pixel_transform(), origin=origin)


def _has_pixels_of(labels: LayerState, source: Source) -> bool:
    n_axes = min(len(source.record.shape), 3 if source.record.geometry.scanner else 2)
    own, theirs = world_matrix(labels.transform), world_matrix(source.placement.pixel_transform())
    corner = (slice(-n_axes - 1, None),) * 2
    return labels.shape[-n_axes:] == source.record.shape[-n_axes:] and np.allclose(own[corner], theirs[corner])


def _coincide(one: Geometry, other: Geometry) -> bool:
    locate = locator(one, other)
    if locate is None:
        return one == other
    return isinstance(locate, Linear) and np.allclose(locate.matrix, np.eye(len(locate.matrix)), atol=1e-3)
