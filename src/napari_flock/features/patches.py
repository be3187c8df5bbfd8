"""DINOv2's token for each patch of a picture, to tell pixels apart."""

import os

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job
from napari_flock.features.loading import load_network
from napari_flock.features.network import PATCH, Network
from napari_flock.features.weights import VARIABLE, WeightsUnavailable

GRID = 32
"""Patches along each side of a picture. Attention takes half the time at this size, and ever more beyond it."""
SIDE = GRID * PATCH
N_LAYERS = 2
"""The last of the network's taps. An earlier one added nothing to what filters tell."""

_failures: dict[tuple[str | None, str | None], WeightsUnavailable] = {}
_digests: dict[str | None, str] = {}


def patch_network(job: Job, digest: str | None = None, *, retry: bool = False) -> tuple[Network, str]:
    """Return the network, and the digest of its weights.

    A failure is remembered, unless one asks to ``retry``, so that no further image waits for a dead connection.
    """
    folder = os.environ.get(VARIABLE)
    if (folder, digest) in _failures and not retry:
        raise _failures[folder, digest]
    try:
        network, found = load_network(None, SIDE, job, digest or _digests.get(folder))
    except WeightsUnavailable as error:
        _failures[folder, digest] = error
        raise
    _failures.pop((folder, digest), None)
    return network, found if digest else _digests.setdefault(folder, found)


def patch_tokens(network: Network, rgb: NDArray[np.float32]) -> NDArray[np.float32]:
    """Map a (3, SIDE, SIDE) picture in 0..1 to tokens of shape (N_LAYERS, GRID * GRID, width)."""
    return network(rgb)[-N_LAYERS:, 1:]
