"""Sampling the frames of a time series one by one, so that each can be matched as an image of its own."""

import math
from dataclasses import replace

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.image.lazy import entry
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.sampling import NoPixelsError, Sample, draw_sample, kept_of_each, real_units
from napari_flock.pixels.prepare.surround import Surround

# Each frame costs some milliseconds, and has to be read. Past these, frames between are interpolated.
_MOST_FRAMES = 100
_MOST_PIXELS = 2**27
_LEAST_FRAMES = 4


def sample_frames(record: ImageRecord, surround: Surround | None, job: Job) -> dict[int, Sample]:
    """Return a sample of each frame that has pixels, or of evenly spread ones; none if there is no series."""
    at = record.pixel_axes.find("T")
    if at < 0 or (count := record.shape[at]) < 2 or len(record.shape) < 2:
        return {}
    wanted = min(count, _MOST_FRAMES, max(_LEAST_FRAMES, _MOST_PIXELS * count // math.prod(record.shape)))
    samples, size = {}, kept_of_each(wanted, record.n_channels)
    for done, index in enumerate(np.linspace(0, count - 1, wanted).round().astype(int).tolist()):
        frame = replace(
            record,
            data=entry(record.data, record.axes.index("T"), index),
            axes=record.axes.replace("T", ""),
            valid=None if record.valid is None else entry(record.valid, at, index),
            levels=(),
        )
        try:
            stored = draw_sample(frame, job.part(done / wanted, (done + 1) / wanted), surround, size)
        except NoPixelsError:
            continue
        samples[index] = stored.scaled(*real_units(record))
    return samples
