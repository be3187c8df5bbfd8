"""Deep features: what DINOv2 sees in a picture, at several depths."""

import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job
from napari_flock.features.classic import grouped
from napari_flock.features.network import PATCH, SIDE, Network, Weights
from napari_flock.features.scale import composite
from napari_flock.features.weights import REPOSITORY, WeightsUnavailable, find_weights, read_weights

TAPS = (6, 9, 12)
_MOST_VIEWS = 3
_MIDDLE_SPREAD = 0.15

_lock = threading.Lock()
_loaded: dict[str, Network] = {}


def load_network(folder: str | None, job: Job, digest: str | None = None) -> tuple[Network, str]:
    """Return the network and its weights' digest, which must equal ``digest`` if that is given.

    A process keeps the last network it loaded, so the tasks that a cluster sends it share one.
    """
    with _lock:
        if digest not in _loaded:
            path = find_weights(folder, job)
            weights, found = read_weights(path)
            if digest not in (None, found):
                raise WeightsUnavailable(
                    f"The weights in {path} are not those that made these features, and the two cannot be mixed. "
                    "Name the folder with the earlier weights, or index the pictures anew."
                )
            digest = found
            if digest not in _loaded:
                _loaded.clear()
                _loaded[digest] = _assembled(weights, path)
        return _loaded[digest], digest


def deep_blocks(network: Network, unit: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Describe a scaled (channels, SIDE, SIDE) picture.

    Returns
    -------
    list of ndarray
        What it shows, from the last layer, and how it looks, from the earlier ones in `TAPS`. Patch tokens are
        averaged twice: evenly, and toward the middle, where the subject of a crop or a photo is.
    """
    tokens = np.mean([network(view) for view in _views(unit)], axis=0)
    offsets = (np.arange(SIDE // PATCH) + 0.5) * PATCH / SIDE - 0.5
    middle = np.exp(-0.5 * np.add.outer(offsets**2, offsets**2) / _MIDDLE_SPREAD**2).ravel().astype(np.float32)
    middle /= middle.sum()
    pooled = [(patches.mean(axis=0), np.einsum("p,pw->w", middle, patches)) for patches in tokens[:, 1:]]
    return [np.concatenate([tokens[-1, 0], *pooled[-1]]), np.ravel(pooled[:-1])]


def _views(unit: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Show every channel to a network that takes three: in threes, after averaging neighbours past nine."""
    unit = grouped(unit, 3 * _MOST_VIEWS)
    return [composite(part) for part in np.array_split(unit, -(-len(unit) // 3))]


def _assembled(weights: Weights, path: Path) -> Network:
    try:
        return Network(weights, TAPS)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise WeightsUnavailable(f"{path} does not hold the weights of {REPOSITORY}: {error!r}") from error
