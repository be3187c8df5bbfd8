"""Saving a Labels layer as it is on screen, for the widget and for napari's own Save."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_flock.analysis.taught import TaughtPixels, write_teaching
from napari_flock.errors import InputError
from napari_flock.io.image.axes import guess_roles, role_of_name
from napari_flock.io.sources import refuse_replacing
from napari_flock.io.writing import write_labels
from napari_flock.plugin.layers.sources import LayerState, read_layers
from napari_flock.workflows.work.stored_labels import MOST_ROWS

MAKING_KEY = "napari_flock_making"
"""The key of a layer's metadata that holds the ``found_by`` and the `TaughtPixels` of its classes."""


@dataclass(frozen=True, eq=False)
class LabelsOnScreen:
    """A Labels layer's data, with the name and colour of each of its classes."""

    layer: LayerState
    names: dict[int, str]
    colors: dict[int, str]
    found_by: str | None = None
    teaching: TaughtPixels | None = None

    @classmethod
    def of(cls, data: Any, options: dict[str, Any]) -> "LabelsOnScreen":
        """Read a layer's data and options. The names are those in the columns index and name of its features."""
        layer, features = LayerState.from_data(data, options), options["features"]
        named = dict(zip(features["index"], features["name"], strict=True)) if {"index", "name"} <= {*features} else {}
        count = 0
        if isinstance(layer.levels[0], np.ndarray) and not named:
            count = int(layer.levels[0].max())
        labels = sorted(int(label) for label in named if label > 0) or list(range(1, min(count, MOST_ROWS) + 1))
        colormap = options["colormap"]
        lookup = getattr(colormap, "color_dict", None)
        if lookup is None:
            numbers = np.array(labels, np.min_scalar_type(max(labels, default=0)))
            colors = colormap.model_copy(update={"use_selection": False}).map(numbers)
        else:
            colors = [lookup.get(label, lookup.get(None, (0, 0, 0))) for label in labels]
        texts = ["#{:02x}{:02x}{:02x}".format(*(round(255 * float(part)) for part in color[:3])) for color in colors]
        names = {label: str(named.get(label, f"Class {label}")) for label in labels}
        return cls(layer, names, dict(zip(labels, texts, strict=True)), *options["metadata"].get(MAKING_KEY, ()))

    def write(self, path: Path, **control: Any) -> None:
        """Write the labels on the grid of the image that they came from, or else on the layer's own."""
        layer, roles = self.layer, None
        if layer.origin is None:
            if len(layer.shape) > 4:
                raise InputError(
                    f"“{layer.name}” has {len(layer.shape)} axes; a label file has time and three of space."
                )
            known = ["time" if role_of_name(name) == "time" else None for name in layer.transform["axis_labels"]]
            roles = guess_roles(layer.shape, known, is_one_channel=True)
        source = read_layers([replace(layer, levels=layer.levels[:1])], roles)
        labels = layer.levels[0]
        if "C" in source.axes:
            labels = labels[(slice(None),) * source.axes.index("C") + (0,)]
        refuse_replacing([path], source.files)
        write_labels(
            path, labels, source.record, names=self.names, colors=self.colors, found_by=self.found_by, **control
        )
        write_teaching(path, self.teaching)


def files_shown(layers: Iterable[Any]) -> list[Path]:
    """Return the files that the image and Labels layers among ``layers`` were read from."""
    return [file for layer in layers if isinstance(layer, Image | Labels) for file in LayerState.of(layer).files]
