"""Visual words as in Chiang et al.: cut a picture into regions, and count the regions nearest to each word."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from napari_flock.features.classic import grouped
from napari_flock.features.scale import composite

# A region then has about 200 pixels, enough for its texture. More pixels or regions see finer detail, more slowly.
SIDE = 96
_REGIONS = 48
# The sample has about 3,000 regions, so some 15 to a word. More words would each rest on fewer.
_WORDS = 200
# Past this, neighbouring channels are averaged: each costs time, and those of a spectrum are much alike.
_MOST_BANDS = 48


def region_features(unit: NDArray[np.float32]) -> NDArray[np.float32]:
    """Segment a scaled (channels, SIDE, SIDE) picture, and return each region's colour, texture and shape."""
    from scipy import ndimage
    from skimage.segmentation import slic

    planes = grouped(unit, _MOST_BANDS)
    regions = slic(composite(unit), _REGIONS, 0.3, 4, convert2lab=False, channel_axis=0, start_label=0).ravel()
    sizes = np.bincount(regions)

    def means(maps: Iterable[NDArray[np.floating]]) -> NDArray[np.float64]:
        return np.array([np.bincount(regions, values.ravel()) for values in maps]) / sizes

    def spreads(maps: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.sqrt(np.maximum(means(maps**2) - means(maps) ** 2, 0))

    grey = planes.mean(axis=0)
    edges = [ndimage.gaussian_gradient_magnitude(grey, sigma) for sigma in (0.7, 2)]
    spots = [np.abs(ndimage.gaussian_laplace(grey, sigma)) for sigma in (0.7, 2)]
    contrast = np.log(np.vstack([spreads(planes.astype(np.float64)), means(edges + spots)]) + 1e-3)
    extent = spreads(np.indices(grey.shape, float)).sum(axis=0) / np.sqrt(sizes)
    tints = means(planes - grey) if len(planes) > 1 else np.empty((0, len(sizes)))
    return np.vstack([means(planes), tints, contrast, extent]).T.astype(np.float32)


def fit_vocabulary(regions: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
    """Cluster the regions of a sample of pictures into words; return them with each measurement's spread."""
    from sklearn.cluster import KMeans

    spread = regions.std(axis=0) + np.float32(1e-3)
    distinct = np.unique(np.round(regions / spread, 2), axis=0)
    words = KMeans(min(_WORDS, len(distinct)), n_init=1, max_iter=20, random_state=0).fit(distinct).cluster_centers_
    return {"spread": spread, "words": words.astype(np.float32)}


def count_words(regions: NDArray[np.float32], vocabulary: dict[str, NDArray[np.float32]]) -> NDArray[np.float32]:
    """Return the square root of each word's share of ``regions``."""
    from scipy.spatial.distance import cdist

    nearest = cdist(regions / vocabulary["spread"], vocabulary["words"], "sqeuclidean").argmin(axis=1)
    return np.sqrt(np.bincount(nearest, minlength=len(vocabulary["words"])) / len(regions)).astype(np.float32)
