"""Reading and writing OME-Zarr."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from napari_flock.errors import InputError
from napari_flock.io.filenames import chosen_series
from napari_flock.io.image.geometry import SECONDS, UNIT_NAMES, Geometry, calibration, length_unit
from napari_flock.io.image.lazy import BLOCK, Chunked, Window, rearranged, truncated
from napari_flock.io.image.pyramids import thinned
from napari_flock.io.image.record import ImageRecord


def read_zarr(path: Path, series: int | None = None) -> ImageRecord:
    """Open an OME-Zarr image, of version 0.1 to 0.6, lazily and with its pyramid."""
    group: Any = zarr.open(path.absolute(), mode="r")
    index = chosen_series(path, series, zarr_series(path))
    if _is_collection(group):
        group = group[str(index)]
    attributes = _attributes(group)
    if not attributes.get("multiscales"):
        raise InputError(
            f"{path} is not an OME-Zarr image: it has no multiscales. For a plate, open a field, such as A/1/0."
        )
    pyramid = attributes["multiscales"][0]
    described, steps = _axes_and_steps(pyramid)
    stored_axes = "".join(
        {"time": "T", "channel": "C"}.get(axis.get("type", ""), axis["name"][0].upper()) for axis in described
    )
    arrays = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    kept = [position for position, axis in enumerate(stored_axes) if arrays[0].shape[position] > 1 or axis in "YX"]
    axes = "".join(stored_axes[position] for position in kept)
    data, *levels = (rearranged(_cached(path, array, stored_axes), kept) for array in arrays)

    scale, shift = np.ones(len(described)), np.zeros(len(described))
    for step in steps:
        if step["type"] not in ("identity", "scale", "translation") or "path" in step:
            raise InputError(f"{path} gives its pixel size by a transformation that is not read: {step['type']}.")
        factor = step.get("scale", 1)
        scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    spatial = [position for position in kept if stored_axes[position] in "ZYX"]
    time = stored_axes.find("T")
    seconds = float(scale[time]) * SECONDS.get(described[time].get("unit", ""), 0) if "T" in axes else 0.0
    units = [length_unit(described[position].get("unit")) for position in spatial]
    geometry = calibration(scale[spatial].tolist(), units, seconds)
    if shift[spatial].any():
        origin = shift[spatial] / scale[spatial] * (geometry.spacing or 1)
        geometry = replace(geometry, origin=tuple(origin.tolist()))

    names = tuple(str(channel.get("label") or "") for channel in attributes.get("omero", {}).get("channels", ()))
    named = all(names) and len(names) == len(set(names)) == (data.shape[axes.index("C")] if "C" in axes else 1)
    return ImageRecord(data, axes, names if named else None, geometry=geometry, path=path, levels=tuple(levels))


def _axes_and_steps(pyramid: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the axes, and the transformations from the finest level's indices to their units."""
    steps = list(pyramid["datasets"][0].get("coordinateTransformations", ()))
    if systems := pyramid.get("coordinateSystems"):
        # From version 0.6, a level names the system that it maps to. The pyramid's own steps lead on to others.
        target = steps[0].get("output") if steps else None
        name = target.get("name") if isinstance(target, dict) else target
        axes = next((system for system in systems if system["name"] == name), systems[0])["axes"]
        return axes, [part for step in steps for part in step.get("transformations", [step])]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")]
    return axes, [*steps, *pyramid.get("coordinateTransformations", ())]


def _is_collection(group: Any) -> bool:
    return "bioformats2raw.layout" in _attributes(group) and "plate" not in _attributes(group)


def zarr_series(path: Path) -> list[str]:
    """Describe each image of an OME-Zarr."""
    group: Any = zarr.open(path.absolute(), mode="r")
    if not _is_collection(group):
        return [path.name]
    images = (group[str(number)] for number in range(sum(name.isdigit() for name in group.group_keys())))
    return [_attributes(image).get("multiscales", [{}])[0].get("name") or "unnamed" for image in images]


def label_metadata(path: Path) -> dict[str, Any] | None:
    """Return what an OME-Zarr label image says of its classes; None for any other image."""
    return _attributes(zarr.open(path.absolute(), mode="r")).get("image-label")


def _attributes(node: Any) -> dict[str, Any]:
    return dict(node.attrs.get("ome", node.attrs))


class _BloscStore(LocalStore):
    """Checks each chunk against the length in its header: Blosc would read on past the end of a truncated one."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if (
            chunk is not None
            and key[-1].isdigit()
            and len(chunk) < max(16, int.from_bytes(chunk[12:16].to_bytes(), "little"))
        ):
            raise truncated(self.root, f"its chunk {key} ends early")
        return chunk


def _cached(path: Path, array: Any, axes: str) -> Chunked:
    if array.shards is None and any("Blosc" in type(codec).__name__ for codec in array.compressors[-1:]):
        array = zarr.open_array(_BloscStore(path.absolute(), read_only=True), path=array.path, mode="r")
    chunks = [
        chunk * math.ceil(BLOCK / chunk) if axis in "YX" else chunk
        for axis, chunk in zip(axes, array.chunks, strict=True)
    ]
    return Chunked(_Chunks(path, array), array.shape, array.dtype, chunks, axes)


class _Chunks:
    def __init__(self, path: Path, array: Any) -> None:
        self.path, self._array = path, array

    def decode(self, window: Window, *, whole: bool) -> np.ndarray:
        return self._array[window]


class WholeChunks(zarr.storage.WrapperStore):
    """Serves parts of chunks, which zarr asks for, from a store that has only whole ones, as tifffile's does."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        """Return a chunk, or a range of its bytes."""
        chunk = await super().get(key, prototype)
        return chunk if chunk is None or byte_range is None else chunk[byte_range.start : byte_range.end]


def write_zarr(
    path: Path,
    slabs: Iterator[tuple[Window, np.ndarray]],
    like: ImageRecord,
    dtype: np.dtype,
    names: Sequence[str],
    palette: np.ndarray,
    found_by: str | None = None,
) -> None:
    """Write labels, whose axes are in the order TZYX, as an OME-Zarr 0.4 label image with a pyramid."""
    shape, axes, geometry = like.shape, like.pixel_axes, like.geometry
    group: Any = zarr.create_group(path, zarr_format=2)
    factors = [1]
    while max(shape[-2:]) > 2 * BLOCK * factors[-1]:
        factors.append(2 * factors[-1])
    arrays = [
        group.create_array(
            str(level),
            shape=(*shape[:-2], *(math.ceil(size / factor) for size in shape[-2:])),
            chunks=(*[1] * (len(shape) - 2), *(min(size, BLOCK) for size in shape[-2:])),
            dtype=dtype,
            fill_value=0,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        for level, factor in enumerate(factors)
    ]
    for window, slab in slabs:
        for array, factor in zip(arrays, factors, strict=True):
            rows, coarse = thinned(slab, window[-2].start, factor)
            # A chunk at a time: zarr goes on writing the others after one has failed, and would leave them behind.
            for plane in np.ndindex(coarse.shape[:-2]):
                at = tuple((part.start or 0) + index for part, index in zip(window, plane, strict=False))
                for left in range(0, coarse.shape[-1], BLOCK):
                    columns = slice(left, left + BLOCK)
                    array[(*at, rows, columns)] = coarse[plane][:, columns]

    timed = "T" in axes
    spacing = geometry.spacing or (1.0,) * (len(axes) - timed)
    scale = [geometry.frame_seconds or 1.0] * timed + list(spacing)
    shift = [{"type": "translation", "translation": [0.0] * timed + list(geometry.origin)}] if geometry.origin else []
    datasets: list[Any] = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [*scale[:-2], *(size * factor for size in scale[-2:])]},
                *shift,
            ],
        }
        for level, factor in enumerate(factors)
    ]
    classes = [(value, name) for value, name in enumerate(names, 1) if name]
    limits = {"min": 0, "max": len(names), "start": 0, "end": len(names)}
    group.attrs.update(
        {
            "multiscales": [
                {
                    "version": "0.4",
                    "name": "classes",
                    "axes": [_axis(axis, geometry) for axis in axes],
                    "datasets": datasets,
                }
            ],
            "image-label": {
                "version": "0.4",
                "colors": [{"label-value": value, "rgba": [*palette[value].tolist(), 255]} for value, _ in classes],
                "properties": [{"label-value": value, "name": name} for value, name in classes],
                **({"found-by": found_by} if found_by else {}),
            },
            # For viewers that open it as an image, which would otherwise be black.
            "omero": {"channels": [{"label": "classes", "color": "FFFFFF", "active": True, "window": limits}]},
        }
    )


def _axis(letter: str, geometry: Geometry) -> dict[str, str]:
    if letter == "T":
        kind, unit = "time", "second" if geometry.frame_seconds else None
    else:
        kind, unit = "space", UNIT_NAMES.get(length_unit(geometry.unit) or "")
    return {"name": letter.lower(), "type": kind, **({"unit": unit} if unit else {})}
