"""Layers, bands and files as masks on an image's grid, worked out window by window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.bands import quality
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.grids import map_matrix
from napari_flock.io.image.lazy import LazyArray, Window, load
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks import marking
from napari_flock.io.masks.mask_reading import mask_files, named_band, raster_mask, read_mask, unmatched
from napari_flock.io.masks.warping import locator
from napari_flock.plugin.layers.outlines import Outlines, drawn
from napari_flock.plugin.layers.placement import world_matrix
from napari_flock.plugin.layers.sources import LayerState, Source, read_layers


@dataclass(frozen=True)
class MaskBand:
    """A band or cloud layer by its name, in the record that the layers show; if None, in what is classified."""

    name: str
    record: ImageRecord | None = field(default=None, compare=False)

    @property
    def is_clouds(self) -> bool:
        """Whether it is the product's cloud layer."""
        return self.name == quality.CLOUDS


@dataclass(frozen=True, eq=False)
class MaskChoice:
    """A mask layer, band or file, and how to use it.

    Attributes
    ----------
    mask : LayerState, Outlines, MaskBand or Path
    exclude : bool
        Whether the mask marks what to leave out.
    values : tuple of float
        The values that make up the mask; if empty, all but 0.
    """

    mask: LayerState | Outlines | MaskBand | Path
    exclude: bool = False
    values: tuple[float, ...] = ()

    def on(self, source: Source, notes: list[str]) -> Any:
        """Return an array-like of the source's pixel shape, True where pixels count, and add to ``notes``."""
        mask, like = self.mask, source.record
        if isinstance(mask, Path):
            return read_mask(mask, like, exclude=self.exclude, values=self.values, notes=notes)
        if isinstance(mask, Outlines):
            return drawn(mask, source, self.exclude)
        if isinstance(mask, MaskBand):
            band, name = named_band(mask.name, mask.record or like)
            return raster_mask(band, like, name, self.exclude, self.values, notes)
        mask, labels = mask.with_origin(), mask.levels[0]
        if isinstance(labels, np.ndarray):
            labels = labels.copy()  # Later painting on the mask must not change a result that is being edited.
        record, name = _as_record(mask, labels) or _on_ground(mask, labels, source), f"“{mask.name}”"
        if record is not None and locator(like.geometry, record.geometry) is not None:
            # Where a layer lies on screen may say nothing: volumes all start at one corner. Its file knows.
            return raster_mask(record, like, name, self.exclude, self.values, notes)
        record = record or ImageRecord(labels, "CTZYX"[-len(mask.shape) :])
        if self.values:
            tests = [marking.equal_to(record, [value]) for value in self.values]
            matched = marking.found(record, (slice(None),) * len(record.shape), tests)
            notes += unmatched(name, self.values, matched, exclude=self.exclude)
        test = marking.equal_to(record, self.values) if self.values else marking.not_zero(record)
        return seen_from(source, replace(mask, levels=(labels,)), partial(_marked, test), invert=self.exclude)

    def files(self, source: Source) -> Sequence[Path]:
        """Return what the mask is read from."""
        if isinstance(self.mask, MaskBand):
            return mask_files(self.mask.name, (self.mask.record or source.record).path)
        if isinstance(self.mask, Path):
            return mask_files(self.mask, None)
        return () if isinstance(self.mask, Outlines) else self.mask.files


def labels_seen_from(source: Source, layer: LayerState) -> Any:
    """Return an array-like of a Labels layer's labels at each of the source's pixels."""
    from napari_flock.io.labels.label_reading import on_grid_of

    record = _as_record(layer.with_origin(), layer.levels[0])
    if record is not None and locator(source.record.geometry, record.geometry) is not None:
        return on_grid_of(source.record, record, []).data
    try:
        return seen_from(source, layer)
    except InputError as error:
        raise InputError(
            f"“{layer.name}”, of shape {layer.shape}, does not lie on “{source.name}”, whose pixels have shape "
            f"{source.record.shape}."
        ) from error


def _as_record(layer: LayerState, labels: Any) -> ImageRecord | None:
    """Return a mask layer with its file's place, nodata and scale; None if it has no file, or has channels."""
    if layer.origin is None or "C" in layer.origin.axes:
        return None
    return read_layers([replace(layer, levels=(labels,))]).record


def _on_ground(layer: LayerState, labels: Any, source: Source) -> ImageRecord | None:
    """Return labels that were painted among scenes with the place on the map at which they are shown."""
    grid, transform = source.record.geometry.map, source.placement.pixel_transform()
    if grid is None or not len(layer.shape) == len(source.record.shape) == 2:
        return None
    if not all(unit.is_compatible_with("m") for unit in (*layer.transform["units"], *transform["units"])):
        return None
    shown = np.diag([*source.placement.conversion(layer.transform["units"]), 1]) @ world_matrix(layer.transform)
    (b, a, x), (e, d, y), _ = (map_matrix(grid) @ np.linalg.solve(world_matrix(transform), shown)).tolist()
    own = replace(
        grid, transform=(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2), shape=(layer.shape[0], layer.shape[1])
    )
    return ImageRecord(labels, "YX", geometry=Geometry(map=own))


def _marked(test: marking.Test, labels: np.ndarray) -> np.ndarray:
    return np.asarray(test(labels) & (labels == labels))  # NaN is outside.


def _with_dims(matrix: np.ndarray, n_dims: int) -> np.ndarray:
    """Return a homogeneous matrix for ``n_dims`` dimensions. Like napari, count them from the last."""
    grown = np.eye(max(n_dims + 1, len(matrix)))
    grown[-len(matrix) :, -len(matrix) :] = matrix
    return grown[-n_dims - 1 :, -n_dims - 1 :]


class _SeenLabels(LazyArray):
    """Labels seen from an image's pixels: ``matrix`` takes a pixel's indices to those of the nearest label.

    ``pooled`` are the labels' axes that the image lacks; the highest value along them counts.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        labels: Any,
        matrix: np.ndarray,
        pooled: tuple[int, ...],
        convert: Callable[[np.ndarray], np.ndarray],
        invert: bool,
    ) -> None:
        super().__init__(shape, convert(np.zeros(1, labels.dtype)).dtype)
        self.labels, self.matrix, self.pooled, self.convert, self.invert = labels, matrix, pooled, convert, invert

    def fill(self, window: Window, out: np.ndarray) -> None:
        ranges = [range(size)[part] for part, size in zip(window, self.shape, strict=True)]
        grids = np.ix_(*ranges)
        box, picks = [], []
        rows = iter(self.matrix)
        for axis, size in enumerate(self.labels.shape):
            if axis in self.pooled:
                box.append(slice(None))
                continue
            *weights, offset = next(rows)
            place = sum((weight * grid for weight, grid in zip(weights, grids, strict=True) if weight), offset)
            index = np.ceil(np.asarray(place) - 0.5).astype(np.intp).clip(0, size - 1)
            box.append(slice(index.min(), index.max() + 1))
            picks.append(index - index.min())
        inside = self.convert(load(self.labels[tuple(box)]))
        inside = np.asarray(inside.max(axis=self.pooled)) if self.pooled else inside
        if not (inside.shape == out.shape and np.array_equal(self.matrix[:, :-1], np.eye(self.ndim))):
            inside = inside[tuple(picks)]
        out[...] = ~inside if self.invert else inside


def seen_from(
    source: Source, layer: LayerState, convert: Callable[[np.ndarray], np.ndarray] = np.asarray, *, invert: bool = False
) -> Any:
    """Return an array-like of what a layer shows at each of the source's pixels, all of which it must cover."""
    placement, shape, labels = source.placement, source.record.shape, layer.levels[0]
    n_own, n_dims = len(layer.shape), len(placement.transform["scale"])
    own = world_matrix(layer.transform)

    # A mask that was given no position of its own and has the image's shape is meant pixel for pixel.
    if np.allclose(own, np.eye(n_own + 1)) and layer.shape == shape[-n_own:]:
        return _SeenLabels(shape, labels, np.eye(len(shape) + 1)[-n_own - 1 : -1], (), convert, invert)

    own = np.diag([*source.placement.conversion(layer.transform["units"]), 1]) @ own
    n_world = max(n_own, n_dims)
    matrix = np.linalg.inv(_with_dims(own, n_world)) @ _with_dims(world_matrix(placement.transform), n_world)
    columns = [n_world - n_dims + dim for dim in placement.pixel_dims]
    rows = [row for row in columns if row >= n_world - n_own]
    pooled = tuple(axis for axis in range(n_own) if n_world - n_own + axis not in rows)
    matrix = matrix[np.ix_(rows, [*columns, n_world])].round(9)

    sizes = np.array([size for axis, size in enumerate(layer.shape) if axis not in pooled])
    reach = matrix[:, :-1] * (np.array(shape) - 1)
    first, last = matrix[:, -1] + reach.clip(max=0).sum(axis=1), matrix[:, -1] + reach.clip(min=0).sum(axis=1)
    if not rows or (first <= -1).any() or (last >= sizes).any():
        raise InputError(
            f"The mask “{layer.name}”, of shape {layer.shape}, does not cover “{source.name}”, whose pixels have "
            f"shape {shape}. If it is a file on another grid, choose it with File…."
        )
    return _SeenLabels(shape, labels, matrix, pooled, convert, invert)
