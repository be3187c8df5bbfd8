"""Getting an image ready for a model that was fitted on others."""

from dataclasses import replace
from functools import partial

from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.match.format_1 import Format1Rule
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.preparation import PreparedImage, prepare


def prepare_for(model: ModelData, record: ImageRecord, job: Job) -> PreparedImage:
    """Return an image in the model's channels, with its corrections and its match to the classes."""
    if isinstance(model.standard, Format1Rule):
        return model.standard.prepared(record, model.channels, model.settings, job, zero_is_class=model.zero_is_class)
    prepared = partial(prepare, model.channels.matched(record), zero_is_class=model.zero_is_class)
    as_fitted = replace(model.settings, background=model.standard.background)
    if model.settings.background != "keep" or as_fitted == model.settings:
        return model.standard.matched(prepared(model.settings, job.part(0, 0.7)), model.found, job.part(0.7, 1))
    # A surround that is labelled after all is still no part of the classes, and must not move them.
    inner = model.standard.matched(prepared(as_fitted, job.part(0, 0.4)), model.found, job.part(0.4, 0.6))
    return replace(prepared(model.settings, job.part(0.6, 1)), shading=inner.shading, match=inner.match)
