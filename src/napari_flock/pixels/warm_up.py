"""Getting the kernels ready before the first real image."""

import numpy as np

from napari_flock.pixels.classification import classify


def warm_up() -> None:
    """Compile, or load from the cache, all that a default classification runs; one version serves every image."""
    image = np.random.default_rng(0).normal(np.arange(32) // 16 * 8, 1, (32, 32))
    classify(image, max_clusters=2, shading="off", scheduler="threads").measure()
