"""How a model of format 1 meets an image, so that it gives the labels that it gave when it was saved."""

import numpy as np

from napari_flock.pixels.background import fades, is_coherent, is_flat_drawing, is_one_body
from napari_flock.pixels.sampling import Sample
from napari_flock.pixels.surround import Surround


def find_zeros(sample: Sample, kind: str | None) -> Surround | None:
    """Return the only surround that format 1 knows: exact zeros, around one body or in an MRI or a scene."""
    if not is_coherent(sample.blank) or is_flat_drawing(body := sample.take(~sample.blank[0])):
        return None
    level = np.abs(body.values).mean(axis=0)
    is_cut = not fades(level, level[body.blank[1:].any(axis=0)])
    is_surround = kind is not None or (is_cut and is_one_body(sample, sample.blank[0]))
    return Surround.of_zeros(len(sample.values)) if is_surround else None
