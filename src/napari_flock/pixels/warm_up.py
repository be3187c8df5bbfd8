"""Getting the kernels ready before the first real image. One version of each serves every image."""

from functools import cache

import numpy as np

from napari_flock.pixels.classification import Classification, classify


def warm_up() -> None:
    """Compile, or load from the cache, all that a default classification runs."""
    _classified().measure()


@cache
def warm_up_teaching() -> None:
    """Do the same for what a stroke runs."""
    _classified().taught(np.eye(32, dtype=np.uint8) * 3)


def _classified() -> Classification:
    image = np.random.default_rng(0).normal(np.arange(32) // 16 * 8, 1, (32, 32))
    return classify(image, max_clusters=2, shading="off", scheduler="threads")
