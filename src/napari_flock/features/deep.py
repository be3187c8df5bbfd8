"""Deep features: what DINOv2 sees in a picture, at several depths."""

import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job
from napari_flock.features.classic import grouped
from napari_flock.features.network import PATCH, Network
from napari_flock.features.scale import composite
from napari_flock.features.weights import REPOSITORY, WeightsUnavailable, find_weights, read_weights

# Of the network's 12 layers: the last for what a picture shows, and two earlier ones for how it looks.
TAPS = (6, 9, 12)
# Each view of three channels is a whole pass of the network, so more channels are averaged.
_MOST_VIEWS = 3
# As a share of the side. Most of the weight then lies on the middle half; wider comes closer to the even average.
_MIDDLE_SPREAD = 0.15

_lock = threading.Lock()
_networks: dict[tuple[str, int], Network] = {}


def load_network(folder: str | None, side: int, job: Job, digest: str | None = None) -> tuple[Network, str]:
    """Return the network for pictures of ``side`` and its weights' digest, which must equal ``digest`` if given.

    A process keeps the networks that it has loaded, so the tasks that a cluster sends it share one.
    """
    if (digest, side) not in _networks:
        path = find_weights(folder, job, digest)
        with _lock:
            if (digest, side) not in _networks:
                digest = _load(path, side, digest)
    assert digest is not None
    return _networks[digest, side], digest


def _load(path: Path, side: int, expected: str | None) -> str:
    weights, digest = read_weights(path)
    if expected not in (None, digest):
        raise WeightsUnavailable(
            f"The weights in {path} are not those that made these features, and the two cannot be mixed. "
            "Name the folder with the earlier weights, or index the pictures anew."
        )
    if (digest, side) not in _networks:
        try:
            _networks[digest, side] = Network(weights, TAPS, side)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise WeightsUnavailable(f"{path} does not hold the weights of {REPOSITORY}: {error!r}") from error
    return digest


def deep_blocks(network: Network, unit: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Describe a scaled (channels, side, side) picture.

    Returns
    -------
    list of ndarray
        What it shows, from the last layer, and how it looks, from the earlier ones in `TAPS`. Patch tokens are
        averaged twice: evenly, and toward the middle, where the subject of a crop or a photo is.
    """
    tokens = np.mean([network(view) for view in _views(unit)], axis=0)
    offsets = (np.arange(network.side // PATCH) + 0.5) * PATCH / network.side - 0.5
    middle = np.exp(-0.5 * np.add.outer(offsets**2, offsets**2) / _MIDDLE_SPREAD**2).ravel().astype(np.float32)
    middle /= middle.sum()
    pooled = [(patches.mean(axis=0), np.einsum("p,pw->w", middle, patches)) for patches in tokens[:, 1:]]
    return [np.concatenate([tokens[-1, 0], *pooled[-1]]), np.ravel(pooled[:-1])]


def _views(unit: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Show every channel to a network that takes three: in threes, after averaging neighbours past nine."""
    unit = grouped(unit, 3 * _MOST_VIEWS)
    return [composite(part) for part in np.array_split(unit, -(-len(unit) // 3))]
