"""Finding classes by texture, with no examples: the same search, on what filters measure around each pixel."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from napari_flock.execution import Job
from napari_flock.pixels.apply.sampled import sampled_blocks
from napari_flock.pixels.classes.parts import Parts
from napari_flock.pixels.describe.filters import FilterBank
from napari_flock.pixels.describe.texture import TextureFeatures, measured
from napari_flock.pixels.fit.fitting import fit_classes
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.blocks import Block, spatial_axes
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.reader import BlockReader
from napari_flock.pixels.prepare.sampling import SAMPLE_SIZE, Sample, pooled
from napari_flock.pixels.prepare.space import FeatureSpace

_Model = TypeVar("_Model", bound=ModelData)


def by_texture(model: _Model, images: Iterable[PreparedImage], job: Job) -> _Model:
    """Return the model with the classes of texture of some images, which are matched to its classes of values."""
    filters, samples, space = None, [], model.found.space
    for image in images:
        record = image.record
        filters, reader = filters or FilterBank.fit(image.corrected, space, record), BlockReader.of(image, record)
        blocks = sampled_blocks(image, reader.halo + filters.texture_halo(filters.ruler.lags(record)))
        parts = list(job.part(0, 0.5).map(partial(_sampled, reader, space, filters), blocks, "Measuring texture"))
        total = sum(count for _, count in parts)
        samples.append(pooled([part.take(slice(math.ceil(SAMPLE_SIZE * count / total))) for part, count in parts]))
    assert filters is not None
    sample = pooled([each.take(slice(SAMPLE_SIZE // len(samples) + 1)) for each in samples])
    found = fit_classes(sample, model.settings, job.part(0.5, 1))
    count = max(count for count in found.partitions if count <= (model.settings.n_clusters or found.choice.count))
    features = TextureFeatures(space, filters, found.space)
    return replace(model.with_parts(Parts(features, found.partitions[count])), textures=found)


def _sampled(reader: BlockReader, space: FeatureSpace, filters: FilterBank, block: Block) -> tuple[Sample, int]:
    """Return pixels of a block, and how many count. A pixel's neighbours are those of the next patch."""
    values, axes = reader.read(block), spatial_axes(block.record)
    planes = measured(space, filters, values)
    valid = np.ones(values.shape, bool) if values.valid is None else values.valid
    pixels = np.flatnonzero(valid[block.inner])
    rng = np.random.default_rng([part.start for part in block.core])
    chosen = rng.choice(pixels, min(len(pixels), SAMPLE_SIZE), replace=False)
    where = np.array(np.unravel_index(chosen, valid[block.inner].shape)) + [[part.start] for part in block.inner]
    around = [where]
    for axis, lag in zip(axes, filters.ruler.lags(block.record), strict=True):
        for sign in (-1, 1):
            other = where.copy()
            other[axis] = (where[axis] + sign * math.ceil(2.0 ** (filters.far - lag))).clip(0, valid.shape[axis] - 1)
            around.append(np.where(valid[tuple(other)], other, where))
    patches = np.array([planes[(slice(None), *each)] for each in around], float)
    return Sample(patches, np.zeros((len(axes), len(chosen))), np.zeros((len(around), len(chosen)), bool)), len(pixels)
