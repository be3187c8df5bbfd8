"""What the measuring stage works out, off the GUI thread: a few sentences, a table and a layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.image.pyramids import pyramid
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.sources import opened_for
from napari_flock.pixels.classes.legend import default_color
from napari_flock.plugin.classify.class_layer import ClassLayer, colormap
from napari_flock.plugin.classify.opened import OpenedLabels
from napari_flock.plugin.classify.session import LayerSession
from napari_flock.plugin.classify.teach.importing import from_file, from_layer
from napari_flock.plugin.layers.display import LARGEST_TEXTURE, levels_of

if TYPE_CHECKING:
    import pandas as pd

    from napari_flock.analysis.class_map import ClassMap
    from napari_flock.analysis.objects.finding import Objects
    from napari_flock.workflows.outputs.extras import ObjectRule

Other = Callable[["ClassMap"], Any]
"""Given the classes that are measured, it returns the labels to compare them with. It belongs in a worker."""

_LEAST_PALETTE = 255  # A shorter cycle of colours would not fill napari's texture of 8 bits.


@dataclass(frozen=True, eq=False)
class Answer:
    """One measurement.

    Attributes
    ----------
    kind : {"objects", "accuracy", "change"}
    headline, notes : str
    shown, saved : DataFrame
        The table for the panel, and the whole one for a file.
    source : Objects or ClassMap
        What its layer shows.
    layer : (data, options)
    colors : dict, optional
        The layer's colour for rows of ``shown``, by their index.
    """

    kind: str
    headline: str
    notes: str
    shown: pd.DataFrame
    saved: pd.DataFrame
    source: Objects | ClassMap
    layer: tuple[Any, dict[str, Any]]
    colors: dict[Any, str] | None = None


def classes_of(layer: Any) -> Callable[[], ClassMap]:
    """Return a function, for a worker, that gives a layer of classes as it is now, with painting and names."""
    shown = ClassLayer.of(layer)
    assert shown is not None
    labels, legend, codes, source = shown.shown(layer), shown.classes, set(shown.table["class"].tolist()), shown.source
    result = shown.result if isinstance(shown, LayerSession) else None
    labels = shown.view.lazy_labels if isinstance(shown, LayerSession) and shown.is_lazy else labels
    stored = shown.stored if isinstance(shown, OpenedLabels) else None

    def classes() -> ClassMap:
        from napari_flock.analysis.class_map import ClassMap, with_teaching

        record = source.record if result is None else result.record
        data = labels.copy() if isinstance(labels, np.ndarray) else labels  # Painting may go on.
        path, files = stored.path if stored else None, [*opened_for(record), *source.files]
        grid = ImageRecord(data, record.pixel_axes, geometry=record.geometry, path=path, sources=files)
        names, colors = ({code: part(code) for code in sorted(codes)} for part in (legend.name, legend.color))
        if stored is None:
            assert result is not None
            return replace(result.class_map, record=grid, names=names, colors=colors)
        known = {part: getattr(stored, part) for part in ("found_by", "coverage", "is_drawn")}
        own = ClassMap(grid, names, colors, image=record if stored.has_image else None, **known)
        return with_teaching(own, stored.teaching)

    return classes


def other_labels(given: Any, shown: ClassLayer) -> Other:
    """Return the reader of a layer as it is now, or of a file that is given with its field of classes."""
    if isinstance(given, tuple):
        return partial(_imported, from_file(*given), shown.source)
    if (twin := ClassLayer.of(given)) is not None:
        ours, theirs = shown.source.record, twin.source.record
        is_placed = all(each.geometry.map or each.geometry.scanner for each in (ours, theirs))
        if is_placed or ours.shape == theirs.shape:
            classes = classes_of(given)
            return lambda _: classes()
    return partial(_imported, from_layer(given), shown.source)


def _imported(read: Any, source: Any, own: ClassMap) -> ClassMap:
    from napari_flock.analysis.class_map import as_class_map

    return as_class_map(read(source, own.names), own)


def objects_answer(classes: ClassMap, rule: ObjectRule, job: Job) -> Answer:
    """Find and measure objects."""
    objects = rule.find(classes, job.part(0, 0.9))
    table = objects.table
    first = [name for name in table if name in ("object", "frame") or name.startswith(("area_", "volume_", "mean_"))]
    shown = table[[*first, *(name for name in table if name not in first and not name.endswith(("_start", "_stop")))]]
    headline = objects.summary().removesuffix(" ".join(objects.notes))
    layer = _data(objects.record, job.part(0.9, 1)), {"features": table.rename(columns={"object": "index"})}
    return Answer("objects", headline, " ".join(objects.notes), shown, table.round(6), objects, layer)


def accuracy_answer(classes: ClassMap, other: Other, job: Job) -> Answer:
    """Score the classes against a reference."""
    from napari_flock.analysis.accuracy import assess

    report = assess(classes, other(classes), **job.part(0, 0.7).keywords())
    confusion = report.confusion.set_axis([f"mapped as\n{name}" for name in report.names.values()], axis=1)
    shown = report.table[["name", "precision", "recall", "dice", "iou"]].join(confusion.reset_index(drop=True))
    notes, wrong = " ".join(report.notes), report.disagreement
    values = (code or max(wrong.names) for code in report.names)  # The background's is the highest.
    colors = {at: wrong.colors[value] for at, value in enumerate(values) if value in wrong.colors}
    layer = _named_layer(wrong, job.part(0.7, 1))
    return Answer(
        "accuracy", report.summary().removesuffix(notes), notes, shown, report.full_table, wrong, layer, colors
    )


def change_answer(classes: ClassMap, other: Other, job: Job) -> Answer:
    """Say what changed from an earlier date to these classes, on their grid."""
    from napari_flock.analysis.changes import UNCHANGED, change
    from napari_flock.analysis.class_map import as_class_map
    from napari_flock.workflows.single import without_float_noise

    moved = change(as_class_map(other(classes), classes), classes, **job.part(0, 0.7).keywords())
    table = moved.table[moved.table["pixels"] > 0].sort_values(["changed", "pixels"], ascending=False)
    sizes = [name for name in table if name.startswith(("area_", "volume_"))] or ["pixels"]
    shown = table[["from_name", "to_name", *sizes, "share_of_compared"]]
    shown = shown.rename(columns={"from_name": "from", "to_name": "to", "share_of_compared": "share"})
    notes, saved = " ".join(moved.notes), without_float_noise(moved.table)
    layer = _named_layer(moved.class_map, job.part(0.7, 1), clear=UNCHANGED)
    colors = {at: default_color(code) for at, code in table["code"].items() if code != UNCHANGED}
    return Answer("change", moved.summary().removesuffix(notes), notes, shown, saved, moved.class_map, layer, colors)


def _data(record: ImageRecord, job: Job) -> Any:
    levels = levels_of(record, job)
    if not levels[1:] and max(record.shape[-2:]) > LARGEST_TEXTURE:
        levels = pyramid(levels, record.axes, LARGEST_TEXTURE // 8)
    return levels if levels[1:] else levels[0]


def _named_layer(classes: ClassMap, job: Job, clear: int = 0) -> tuple[Any, dict[str, Any]]:
    import pandas as pd

    codes = range(1, max(*classes.names, _LEAST_PALETTE) + 1)
    palette = [(classes.colors.get(code) or default_color(code)) + ("00" if code == clear else "ff") for code in codes]
    features = pd.DataFrame({"index": list(classes.names), "name": list(classes.names.values())})
    return _data(classes.record, job), {"features": features, "colormap": colormap(palette), "opacity": 0.9}
