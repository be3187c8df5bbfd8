"""DINOv2's patch tokens at every pixel of a plane.

The network sees square tiles on a grid that follows from the image's shape. A token depends on all of its tile, so
tiles overlap and fade into each other: there is no seam, and a pixel's features do not depend on the block it is in.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from napari_flock.execution import Job
from napari_flock.features.patches import GRID, N_LAYERS, SIDE, patch_network, patch_tokens
from napari_flock.features.scale import composite
from napari_flock.io.image.record import ImageRecord, Window
from napari_flock.pixels.prepare.blocks import block_at, spatial_axes
from napari_flock.pixels.prepare.reader import BlockReader
from napari_flock.pixels.prepare.sampling import Sample

KINDS = {"tokens 9": ("DINOv2", 16), "tokens 12": ("DINOv2", 16)}
_COMPONENTS = 16
_WIDEST_PATCH = 32  # Pixels. A megapixel is then one tile, which takes about as long as its filters.
_OVERLAP = 4  # Patches at least. Those at a tile's rim know little of their surroundings, and fade out.
_MOST_TILES_KEPT = 256  # 32 MB, and three rows of tiles across 40,000 pixels.
_MOST_TILES_FITTED = 4

Tile = tuple[int, int, int]
"""A frame, and the first pixel along each axis of the plane."""


@dataclass(frozen=True, eq=False)
class TokenSpace:
    """How an image is shown to the network, and which components of the tokens are kept.

    Attributes
    ----------
    digest : str
        Of the network's weights.
    ends : ndarray of shape (2, n_channels)
        The values, on the model's scale, that are shown as black and white.
    patch : float
        The side of a patch, in pixels of the `Ruler`.
    means, bases, variances : ndarray
        For each layer: of shape (width,), (width, n_components) and (n_components,).
    """

    SHAPE = N_LAYERS, _COMPONENTS

    digest: str
    ends: np.ndarray
    patch: float
    means: np.ndarray
    bases: np.ndarray
    variances: np.ndarray

    @property
    def columns(self) -> list[tuple[str, float]]:
        """The kind of each feature, and its share of that kind's variance."""
        shares = self.variances / self.variances.sum(axis=1, keepdims=True)
        return [(kind, float(share)) for kind, row in zip(KINDS, shares, strict=True) for share in row]

    def reduced(self, tokens: np.ndarray) -> np.ndarray:
        """Return the (n_features, GRID, GRID) components of a tile's tokens."""
        components = (tokens - self.means[:, None]) @ self.bases
        return components.transpose(0, 2, 1).reshape(-1, GRID, GRID)


class TokenMap:
    """The tokens of one image, computed tile by tile as they are asked for. It is safe to use from several threads."""

    def __init__(self, space: TokenSpace, record: ImageRecord, reader: BlockReader, lags: tuple[int, ...]) -> None:
        self.space, self._record, self._reader = space, record, reader
        self._shape, self._axes, self._time = record.shape, spatial_axes(record), record.pixel_axes.find("T")
        self._sides = [max(round(GRID * space.patch * 2.0**-lag), 1) for lag in lags]
        self._tiles: OrderedDict[Tile, Future[np.ndarray]] = OrderedDict()
        self._lock = threading.Lock()

    @classmethod
    def fit(
        cls, record: ImageRecord, reader: BlockReader, sample: Sample, windows: Sequence[Window], digest: str, job: Job
    ) -> "TokenMap":
        """Return the map with the principal components of the tiles around some ``windows``."""
        patch = min(max(record.shape[at] for at in spatial_axes(record)) / GRID, _WIDEST_PATCH)
        ends, none = np.quantile(sample.values, [0.005, 0.995], axis=1), np.empty(0)
        made = cls(TokenSpace(digest, ends, patch, none, none, none), record, reader, (0, 0))
        tiles = list(dict.fromkeys(made._nearest(window) for window in windows))[:_MOST_TILES_FITTED]
        seen = list(replace(job, scheduler="threads").map(made._seen, tiles, "Describing pixels"))
        rows = np.concatenate([tokens[:, shown >= shown.max() / 2] for tokens, shown in seen], axis=1)
        means = rows.mean(axis=1)
        centred = rows - means[:, None]
        variances, bases = _strongest(centred.transpose(0, 2, 1) @ centred / rows.shape[1])
        bases = np.ascontiguousarray(bases / np.sqrt(variances[:, None]), np.float32)
        made.space = replace(made.space, means=means, bases=bases, variances=variances)
        for tile, (tokens, _) in zip(tiles, seen, strict=True):
            made._tiles[tile] = _done(made.space.reduced(tokens))
        return made

    def planes(self, window: Window) -> Iterator[np.ndarray]:
        """Yield the features of a window, a few (n, rows, columns) at a time."""
        frame = window[self._time].start if self._time >= 0 else 0
        (tops, down), (lefts, across) = (self._shares(along, window[at]) for along, at in enumerate(self._axes))
        tokens = np.block([[self._tile((frame, top, left)) for left in lefts] for top in tops])
        for part in np.split(tokens, 8):
            yield down @ (part @ across.T)

    def _starts(self, along: int) -> np.ndarray:
        side = self._sides[along]
        spare = max(self._shape[self._axes[along]] - side, 0)
        return np.linspace(0, spare, math.ceil(spare / (side * (1 - _OVERLAP / GRID))) + 1).round().astype(int)

    def _shares(self, along: int, part: slice) -> tuple[list[int], np.ndarray]:
        """Return the tiles under some pixels of one axis, and what each pixel takes from each of their patches."""
        side = self._sides[along]
        starts = [int(start) for start in self._starts(along) if part.start - side < start < part.stop]
        at = (np.arange(part.start, part.stop)[:, None] + 0.5 - starts) * GRID / side
        fade = np.minimum(at, GRID - at).clip(0)
        nearness = (1 - np.abs((at - 0.5).clip(0, GRID - 1)[..., None] - np.arange(GRID))).clip(0)
        shares = nearness * (fade / fade.sum(axis=1, keepdims=True))[..., None]
        return starts, shares.reshape(len(at), -1).astype(np.float32)

    def _nearest(self, window: Window) -> Tile:
        middles = ((window[at].start + window[at].stop - self._sides[n]) / 2 for n, at in enumerate(self._axes))
        top, left = (int(self._starts(n)[np.abs(self._starts(n) - at).argmin()]) for n, at in enumerate(middles))
        return window[self._time].start if self._time >= 0 else 0, top, left

    def _tile(self, tile: Tile) -> np.ndarray:
        with self._lock:
            is_new = tile not in self._tiles
            result = self._tiles.setdefault(tile, Future())
            self._tiles.move_to_end(tile)
            if is_new and len(self._tiles) > _MOST_TILES_KEPT:
                self._tiles.popitem(last=False)
        if is_new:
            try:
                result.set_result(self.space.reduced(self._seen(tile)[0]))
            except Exception as error:  # Other threads wait for this tile; a later call tries again.
                result.set_exception(error)
                self._tiles.pop(tile, None)
        return result.result()

    def _seen(self, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        """Return a tile's tokens, and the share of each patch's pixels that count."""
        window = [slice(tile[0], tile[0] + 1) if at == self._time else slice(0, 1) for at in range(len(self._shape))]
        for at, start, side in zip(self._axes, tile[1:], self._sides, strict=True):
            window[at] = slice(start, min(start + side, self._shape[at]))
        block = block_at(self._record, tuple(window), self._reader.halo)
        values, (low, high) = self._reader.read(block), self.space.ends[:, :, None, None]
        shape = [window[at].stop - window[at].start for at in self._axes]
        valid = np.ones(shape, bool) if values.valid is None else values.valid[block.inner].reshape(shape)
        real = np.where(valid, values.corrected(block.inner).reshape(-1, *shape), low)
        unit = ((real - low) / np.where(high > low, high - low, 1)).clip(0, 1).astype(np.float32)
        missing = [(0, side - size) for side, size in zip(self._sides, shape, strict=True)]
        rgb = composite(np.array([_resized(np.pad(plane, missing, "symmetric"), SIDE) for plane in unit]))
        network, _ = patch_network(Job(), self.space.digest)
        return patch_tokens(network, rgb), _resized(np.pad(valid, missing).astype(np.float32), GRID).ravel()

    def __getstate__(self) -> dict[str, Any]:
        """Send a cluster the way to read the image, or all tokens in place of an image that is in memory."""
        state: dict[str, Any] = {key: value for key, value in vars(self).items() if key != "_lock"} | {"_tiles": {}}
        if self._record is not None and isinstance(self._record.data, np.ndarray):
            frames = range(self._shape[self._time] if self._time >= 0 else 1)
            tiles: list[Any] = list(product(frames, self._starts(0).tolist(), self._starts(1).tolist()))
            if len(tiles) <= _MOST_TILES_KEPT:
                state |= {"_record": None, "_tiles": {tile: self._tile(tile) for tile in tiles}}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        tiles = OrderedDict((tile, _done(tokens)) for tile, tokens in state["_tiles"].items())
        vars(self).update(state, _tiles=tiles, _lock=threading.Lock())


def _strongest(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading variances and directions, by subspace iteration, which is far quicker than finding all."""
    basis = np.random.default_rng(0).standard_normal((N_LAYERS, covariances.shape[1], 2 * _COMPONENTS))
    for _ in range(4):
        basis = np.linalg.qr(covariances @ basis)[0]
    variances, turn = np.linalg.eigh(basis.transpose(0, 2, 1) @ covariances @ basis)
    leading = slice(None, -_COMPONENTS - 1, -1)
    return np.maximum(variances[:, leading], 1e-6), (basis @ turn)[..., leading]


def _resized(plane: np.ndarray, side: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR))


def _done(tokens: np.ndarray) -> Future[np.ndarray]:
    result: Future[np.ndarray] = Future()
    result.set_result(tokens)
    return result
