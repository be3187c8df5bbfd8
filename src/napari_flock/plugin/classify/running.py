"""The work behind Classify and Apply model. It runs in a worker, and imports what is heavy only there."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.legend import default_color
from napari_flock.pixels.editing.canvas import Canvas
from napari_flock.plugin.classify.inputs import Request
from napari_flock.plugin.classify.session import View
from napari_flock.plugin.layers.display import LARGEST_TEXTURE
from napari_flock.plugin.layers.sources import Source

if TYPE_CHECKING:
    from napari_flock.pixels.classification import PixelModel

_COPIES_OF_LABELS = 4
"""An edit holds the model's labels and the layer's, old and new."""


def label(request: Request, model: PixelModel | Path | None, progress: Progress, cancel: Event) -> tuple[Source, View]:
    """Classify the layers of ``request``, or apply ``model`` to them."""
    from napari_flock.pixels.classification import PixelModel

    source, record = request.read()
    model = PixelModel.load(model) if isinstance(model, Path) else model
    view = view_of(record, model or request.settings, Job(progress, cancel))
    if view.canvas.result.record.shape != record.shape:
        raise InputError(
            "This model reads the scene on a finer grid than its layers have. Apply it with Run on folder, or on the "
            "command line."
        )
    return source, view


def blank(request: Request, progress: Progress, cancel: Event) -> tuple[Source, View]:
    """Make the layers of ``request`` ready for strokes alone: all their pixels are one class."""
    job = Job(progress, cancel)
    source, view = label(
        replace(request, settings={**request.settings, "n_clusters": None}), None, job.part(0, 0.8).report, cancel
    )
    result = view.canvas.result
    result = result.with_model(
        result.model.with_count(1).recolored(1, default_color(1)), progress=job.part(0.8, 0.9).report, cancel=cancel
    )
    return source, View.of(Canvas(result), job.part(0.9, 1))


def view_of(record: ImageRecord, rule: PixelModel | dict[str, Any], job: Job) -> View:
    """Label ``record`` with a model, or with the classes that the settings ``rule`` find in it."""
    from napari_flock.pixels.classification import classify

    options = {"lazy": laziness(record), **job.part(0, 0.85).keywords()}
    result = classify(record, **options, **rule) if isinstance(rule, dict) else rule.apply(record, **options)
    return View.of(Canvas(result), job.part(0.85, 1))


def laziness(record: ImageRecord) -> bool | None:
    """Return True for an image too large for memory or for one texture, and else None: the pixel count decides."""
    if max(record.shape[-2:]) > LARGEST_TEXTURE and math.prod(record.shape) > LARGEST_TEXTURE**2 // 4:
        return True
    per_pixel = max(record.n_channels * np.dtype(record.data.dtype).itemsize, _COPIES_OF_LABELS)
    return True if math.prod(record.shape) * per_pixel > psutil.virtual_memory().total else None
