"""Describing an image for teaching, and reading from it the pixels to learn from."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from napari_flock.execution import Job, one_blas_thread
from napari_flock.features.patches import patch_network
from napari_flock.features.weights import WeightsUnavailable
from napari_flock.pixels.apply.labelling import Labeller
from napari_flock.pixels.apply.sampled import sampled_blocks
from napari_flock.pixels.apply.taught import Memory
from napari_flock.pixels.describe.described import DescribedImage, Description
from napari_flock.pixels.describe.filters import FilterBank
from napari_flock.pixels.describe.tokens import TokenMap
from napari_flock.pixels.lesson.examples import Examples
from napari_flock.pixels.lesson.learning import MOST_ROWS
from napari_flock.pixels.lesson.lesson import N_UNPAINTED, TaughtImage
from napari_flock.pixels.lesson.rows import Rows, at_most, evenly
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.blocks import Block, block_in_cell, block_shape, spatial_axes
from napari_flock.pixels.prepare.preparation import PreparedImage
from napari_flock.pixels.prepare.reader import BlockReader

_MOST_CHANNELS_FOR_TOKENS = 4  # With more, the spectrum tells the classes, and tokens added nothing.
_LEAST_SIDE_FOR_TOKENS = 64  # Below this a patch is under two pixels.
_ROWS_BY_ROOT = 5.4  # Times the root of a stroke's area: all of a dab of 29 pixels, and a polygon does not drown it.


def describe(model: ModelData, image: PreparedImage, job: Job) -> tuple[DescribedImage, str | None]:
    """Return an image in features that are fitted to it, and why those lack tokens although they were wanted."""
    record, wish, note, token_map = image.record, model.settings.deep_features, None, None
    with one_blas_thread:
        filters = FilterBank.fit(image.corrected, model.found.space, record)
    reader, lags = BlockReader.of(image, record), filters.ruler.lags(record)
    sides = [record.shape[at] for at in spatial_axes(record)]
    earns = record.n_channels <= _MOST_CHANNELS_FOR_TOKENS and min(sides, default=0) >= _LEAST_SIDE_FOR_TOKENS
    if len(sides) == 2 and (wish == "on" or (wish == "auto" and earns and model.is_spatial)):
        try:
            digest = patch_network(job, retry=wish == "on")[1]
        except WeightsUnavailable as error:
            if wish == "on":
                raise
            note = f"DINOv2 could not be loaded, so the examples were learned from values and texture alone. {error}"
        else:
            windows = [block.core for block in sampled_blocks(image, 0)]
            with one_blas_thread:
                token_map = TokenMap.fit(record, reader, image.corrected, windows, digest, job)
    elif wish == "on":
        note = "DINOv2 takes planes only, so the examples were learned from values and texture alone."
    description = Description(filters, token_map.space if token_map else None)
    return DescribedImage(description, model.found.space, reader, lags, token_map), note


def unpainted_rows(image: PreparedImage, memory: Memory, found: Labeller | None, halo: int, job: Job) -> Rows:
    """Return an even sample of an image's pixels, in random order."""
    assert memory.described is not None
    key = memory.described, found and found.key
    if key not in memory.sampled:
        blocks = sampled_blocks(image, halo)
        parts = list(_here(job).map(partial(_sample_of, memory.described, found), blocks, "Describing pixels"))
        total = sum(count for _, count in parts)
        rows = Rows.joined([rows.take(slice(math.ceil(N_UNPAINTED * count / max(total, 1)))) for rows, count in parts])
        memory.sampled = {key: rows.take(np.random.default_rng(0).permutation(len(rows)))}
    return memory.sampled[key]


def source_of(
    image: PreparedImage, memory: Memory, examples: Examples, found: Labeller | None, halo: int, job: Job
) -> TaughtImage:
    """Return what an image has to teach. ``found`` labels it, if the found classes are to stay."""
    assert memory.described is not None
    unpainted, steps = unpainted_rows(image, memory, found, halo, job.part(0, 0.7)), block_shape(image.record, halo)
    blocks = [block_in_cell(image.record, cell, steps, halo) for cell in examples.cells(steps)]
    read, painted = partial(_painted_in, memory.described, found, examples), unpainted.take(slice(0))
    for rows in _here(job.part(0.7, 1)).map(read, blocks, "Reading examples"):
        painted = Rows.joined([painted, rows])
        if len(painted) > 64 * MOST_ROWS:
            painted = painted.take(at_most(painted.codes, 32 * MOST_ROWS))
    return TaughtImage(memory.fingerprint, examples, painted.take(at_most(painted.codes, MOST_ROWS)), unpainted)


def _here(job: Job) -> Job:
    return replace(job, scheduler="threads")  # The features are kept on this machine for the next stroke.


def _sample_of(described: DescribedImage, found: Labeller | None, block: Block) -> tuple[Rows, int]:
    part = described.of(block)
    pixels = np.flatnonzero(part.valid[part.near.inner])
    rng = np.random.default_rng([each.start for each in block.core])
    chosen = rng.choice(pixels, min(len(pixels), N_UNPAINTED), replace=False)
    none = np.zeros(len(chosen), np.uint16)
    return _rows(described, found, block, chosen, none, none.astype(int)), len(pixels)


def _painted_in(described: DescribedImage, found: Labeller | None, examples: Examples, block: Block) -> Rows:
    from skimage.measure import label

    part = described.of(block)
    codes = examples[block.core] * part.valid[part.near.inner]
    pixels = np.flatnonzero(codes)
    strokes = label(np.atleast_1d(codes.squeeze())).ravel()[pixels].astype(int)
    chosen = evenly(strokes, lambda sizes: _ROWS_BY_ROOT * np.sqrt(sizes))
    return _rows(described, found, block, pixels[chosen], codes.ravel()[pixels[chosen]], strokes[chosen])


def _rows(
    described: DescribedImage,
    found: Labeller | None,
    block: Block,
    pixels: np.ndarray,
    codes: np.ndarray,
    strokes: np.ndarray,
) -> Rows:
    """Return some ``pixels`` of the flattened core of a block."""
    features, classes = np.zeros((len(pixels), described.n_features), np.int16), np.zeros(len(pixels), np.uint8)
    if len(pixels):
        part = described.of(block)
        where = np.unravel_index(pixels, [each.stop - each.start for each in block.core])
        features = np.moveaxis(part.features, 0, -1)[part.near.inner][where]
        classes = classes if found is None else found.labels(block)[where]
    return Rows(features, codes.astype(np.uint16), strokes, classes)
