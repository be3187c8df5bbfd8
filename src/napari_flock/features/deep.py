"""Deep features: what DINOv2 sees in a picture, at several depths."""

import numpy as np
from numpy.typing import NDArray

from napari_flock.features.classic import grouped
from napari_flock.features.network import PATCH, Network
from napari_flock.features.scale import composite

# Each view of three channels is a whole pass of the network, so more channels are averaged.
_MOST_VIEWS = 3
# As a share of the side. Most of the weight then lies on the middle half; wider comes closer to the even average.
_MIDDLE_SPREAD = 0.15
# Patches that are kept of a focused picture, out of 256. The time goes with their number; 80 found nearly as much.
_FOCUS_PATCHES = 96
# As a share of the side. A patch at the middle of an edge needs 2.5 times the contrast of one in the middle to be kept.
_FOCUS_SPREAD = 0.35


def deep_blocks(network: Network, unit: NDArray[np.float32], *, focused: bool = False) -> list[NDArray[np.float32]]:
    """Describe a scaled (channels, side, side) picture, or if ``focused`` the patches of it that stand out.

    Returns
    -------
    list of ndarray
        What it shows, from the last layer, and how it looks, from the earlier ones in `loading.TAPS`. Patch tokens are
        averaged twice: evenly, and toward the middle, where the subject of a crop or a photo is.
    """
    unit, grid = grouped(unit, 3 * _MOST_VIEWS), network.side // PATCH
    places = salient_patches(unit) if focused else np.arange(grid * grid, dtype=np.int64)
    views = np.array_split(unit, -(-len(unit) // 3))  # The network takes three channels at a time.
    tokens = np.mean([network(composite(view), places) for view in views], axis=0)
    middle = _toward_middle(grid, _MIDDLE_SPREAD)[places]
    middle /= middle.sum()
    pooled = [(patches.mean(axis=0), np.einsum("p,pw->w", middle, patches)) for patches in tokens[:, 1:]]
    return [np.concatenate([tokens[-1, 0], *pooled[-1]]), np.ravel(pooled[:-1])]


def salient_patches(unit: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return the numbers of the patches that differ most from a picture's usual colour, favouring its middle."""
    merit = np.sqrt(_contrast(unit)) * _toward_middle(unit.shape[1] // PATCH, _FOCUS_SPREAD)
    return np.sort(np.argsort(-merit, kind="stable")[:_FOCUS_PATCHES]).astype(np.int64)


def middle_share(unit: NDArray[np.float32]) -> float:
    """Return the share of a picture's contrast that lies in its middle, over as many patches as a focus keeps."""
    contrast, inner = _contrast(unit), np.argsort(-_toward_middle(unit.shape[1] // PATCH, _FOCUS_SPREAD), kind="stable")
    return float(contrast[inner[:_FOCUS_PATCHES]].sum() / contrast.sum())


def _contrast(unit: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each patch's squared difference from the picture's usual colour. It is never 0, so blank ones tie."""
    grid = unit.shape[1] // PATCH
    patches = unit.reshape(len(unit), grid, PATCH, grid, PATCH).transpose(1, 3, 0, 2, 4).reshape(grid**2, len(unit), -1)
    patches = patches - np.median(patches.mean(axis=2), axis=0)[:, None]
    return np.asarray(np.einsum("pcn,pcn->p", patches, patches) + 1e-12)


def _toward_middle(grid: int, spread: float) -> NDArray[np.float32]:
    offsets = (np.arange(grid) + 0.5) / grid - 0.5
    return np.exp(-0.5 * np.add.outer(offsets**2, offsets**2) / spread**2).ravel().astype(np.float32)
