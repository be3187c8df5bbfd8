"""Finding where the labels of a file belong: on an image of the viewer, or on their own grid."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image

from napari_flock.analysis.taught import TaughtPixels
from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.image.grids import same_crs
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks.mask_reading import POLYGON_SUFFIXES
from napari_flock.io.masks.warping import locator
from napari_flock.io.reading import EAGER_BYTES
from napari_flock.plugin.layers.display import own_source
from napari_flock.plugin.layers.sources import LayerState, Source, read_layers
from napari_flock.plugin.layers.underlay import coincide
from napari_flock.workflows.work.stored_labels import Legend, StoredLabels

if TYPE_CHECKING:
    from napari_flock.io.labels.label_reading import LabelImage

Channels = Sequence[LayerState]
"""The layers of one image."""


def images_among(layers: Iterable[Any]) -> list[Channels]:
    """Return the images that the layers show, the uppermost first."""
    images: dict[object, list[LayerState]] = {}
    for state in (LayerState.of(layer) for layer in layers if isinstance(layer, Image)):
        if state.origin is None or not state.origin.is_result:
            images.setdefault(state.origin.record if state.origin else state, []).append(state)
    return [*reversed(images.values())]


def placed_labels(path: Path, images: Sequence[Channels], field: str | None = None) -> tuple[Source, StoredLabels]:
    """Read a label file, and say where it goes. This opens files, so it belongs in a worker.

    It lies on an image that has its grid: the one that it is named after, or the first. Else it keeps its own, unless
    only resampling could line it up with an image that it overlaps.
    """
    from napari_flock.io.labels.label_reading import coverage_of, on_grid_of, read_labels

    sources = []
    for channels in images:
        with suppress(InputError):
            sources.append(read_layers(channels))
    name = filenames.stem(path)
    sources.sort(key=lambda source: -_words_in_common(source.name, name))
    if path.suffix.lower() in POLYGON_SUFFIXES:
        like = sources[0].record if sources else None
        return _on(sources[0] if sources else None, read_labels(path, like, field=field), name, None)
    own = read_labels(path)
    geometry = own.record.geometry
    for source in sources:
        other = source.record.geometry
        is_alike = math.prod(source.record.shape) == math.prod(own.record.shape)
        if is_alike and (locator(other, geometry) is None or coincide(other, geometry)):
            with suppress(InputError):  # Formats differ in the order of axes, and in whether they keep one of length 1.
                record = on_grid_of(source.record, own.record, [])
                coverage = coverage_of(own.record, source.record, own.coverage)
                notes = (f"They are shown and measured on “{source.name}”.",) * (len(sources) > 1) + own.notes
                return _on(source, replace(own, record=record, coverage=coverage, notes=notes), name, path)
    for source in sources:
        if locator(source.record.geometry, geometry) is not None and not _lines_up(source, own.record):
            with suppress(InputError):  # They do not overlap.
                resampled = read_labels(path, replace(source.record, sources=[]))
                note = f"{path.name} has another grid than “{source.name}”, and is shown and counted on the image's."
                return _on(source, replace(resampled, notes=(note, *resampled.notes)), name, None)
    return _on(None, own, name, path)


def _words_in_common(image: str, labels: str) -> int:
    """Return how many words two names begin with alike."""
    return len(os.path.commonprefix([re.split(r"[\W_]+", name.casefold()) for name in (image, labels)]))  # noqa: RUF071


def _lines_up(image: Source, labels: ImageRecord) -> bool:
    """Tell whether both are laid on the ground by one anchor. Only a scene that Flock has opened is in metres."""
    one, other = image.record.geometry.map, labels.geometry.map
    is_laid = image.placement.transform["units"][-1].is_compatible_with("m")
    return bool(one and other and is_laid and other.is_rectified and same_crs(one.crs, other.crs))


def _on(image: Source | None, labels: LabelImage, name: str, path: Path | None) -> tuple[Source, StoredLabels]:
    # Corrected labels may take the file's place, unless they are still being read from it.
    source = image or own_source(replace(labels.record, path=None, sources=[]), name)
    is_small = math.prod(labels.data.shape) * labels.data.dtype.itemsize <= EAGER_BYTES
    files = source.files if path and is_small else (*source.files, *labels.record.sources, *filter(None, [path]))
    data = np.ascontiguousarray(labels.data) if is_small else labels.data
    stored = StoredLabels(data, Legend(labels.names, labels.colors), source.record, image is not None, path)
    known = {part: getattr(labels, part) for part in ("found_by", "coverage", "is_drawn")}
    stored = replace(stored, teaching=TaughtPixels.beside(path) if path else None, **known)
    return replace(source, name=name, files=files, notes=labels.notes), stored
