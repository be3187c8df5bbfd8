"""Matching two pictures of the same ground on what did not change between them."""

from dataclasses import dataclass

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.sampling import Sample

_SIDE = 32  # Cells of 16 sampled pixels, which a shift of a few pixels hardly alters.
_MOST_VALUES = 2**16  # Keeps the file of a model with hundreds of bands small.
_LEAST_CELLS = 48  # So that the unchanged quarter is still a dozen cells.
_LEAST_LIKENESS = 0.2  # Unrelated pictures have 0 +- 0.05, and a scene that is three quarters flooded has 0.3.
_UNCHANGED = 0.25  # The least share of the ground that must have stayed as it was.
_LEAST_AGREEMENT = 0.75  # The correlation of unchanged cells; below it, no one gain and offset relate them.
_LEAST_VARIETY = 0.3  # Of the whole map's spread. Cells that vary less are one cover, and say nothing of gain.
_TRIALS = 96  # One pair in 16 is unchanged at worst, so that all trials miss once in 500 times.


@dataclass(frozen=True)
class Place:
    """Where a raster lies: its coordinate system, and the affine map (a, b, c, d, e, f) from positions of -1 to 1."""

    crs: str
    terms: tuple[float, float, float, float, float, float]

    @classmethod
    def of(cls, record: ImageRecord) -> "Place | None":
        """Return the place of a georeferenced image."""
        grid = record.geometry.map
        if grid is None or grid.crs is None or grid.control_points:
            return None
        (a, b, c, d, e, f), (down, across) = grid.transform[:6], (size / 2 for size in grid.shape)
        return cls(
            grid.crs, (b * down, a * across, c + b * down + a * across, e * down, d * across, f + e * down + d * across)
        )

    @property
    def matrix(self) -> np.ndarray:
        """The map, in homogeneous coordinates."""
        return np.reshape([*self.terms, 0, 0, 1], (3, 3))


@dataclass(frozen=True, eq=False)
class Ground:
    """A coarse map of a plane: the ``means`` (n_channels, n) of those ``cells`` (n,) of a square grid that hold any.

    It was made from ``n_pixels``, and so is any map that is compared with it: fewer pixels give more varied means.
    """

    n_pixels: int
    side: int
    cells: np.ndarray
    means: np.ndarray
    place: Place | None

    @classmethod
    def of(cls, sample: Sample, place: Place | None) -> "Ground | None":
        """Return the map of a sample, if it is of a plane."""
        if len(sample.positions) != 2:
            return None
        side = min(_SIDE, int((_MOST_VALUES / len(sample.values)) ** 0.5))
        return cls(len(sample), side, *_cell_means(sample.values, sample.positions, side), place)

    def match(self, sample: Sample, place: Place | None) -> ScaleMatch | None:
        """Return what takes a sample to this map, or None if too little of it is the same ground."""
        values, positions = sample.values[:, : self.n_pixels], sample.positions[:, : self.n_pixels]
        if len(positions) != 2:
            return None
        if place and self.place and place != self.place and place.crs == self.place.crs:
            moved = np.linalg.pinv(self.place.matrix) @ place.matrix
            positions = moved[:2, :2] @ positions + moved[:2, 2:]
        cells, means = _cell_means(values, positions, self.side)
        cells, here, there = np.intersect1d(self.cells, cells, assume_unique=True, return_indices=True)
        ours, theirs = self.means[:, here], means[:, there]
        if len(cells) < _LEAST_CELLS or _likeness(ours, theirs, cells, self.side) < _LEAST_LIKENESS:
            return None
        return _on_unchanged(ours, theirs)


def _cell_means(values: np.ndarray, positions: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    inside = (np.abs(positions) < 1).all(axis=0)
    rows, columns = ((positions[:, inside] + 1) * side / 2).astype(int)
    found = rows * side + columns
    sizes = np.bincount(found, minlength=side**2)
    (cells,) = np.nonzero(sizes)
    return cells, np.array([np.bincount(found, row[inside], side**2)[cells] for row in values]) / sizes[cells]


def _likeness(ours: np.ndarray, theirs: np.ndarray, cells: np.ndarray, side: int) -> float:
    """Return the correlation of the steps between cells, which shared lighting or a shared outline cannot raise."""
    steps = []
    for means in (ours, theirs):
        grid = np.full((len(means), side * side), np.nan)
        grid[:, cells] = means
        found = np.hstack([np.diff(grid.reshape(-1, side, side), axis=axis).reshape(len(means), -1) for axis in (1, 2)])
        found = found[:, np.isfinite(found[0])]
        steps.append(np.sign(found) * np.sqrt(np.abs(found)))  # So that no one cloud decides.
    one, other = steps
    sizes = np.sqrt((one**2).sum(axis=1) * (other**2).sum(axis=1))
    return float(np.mean((one * other).sum(axis=1)[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 0.0


def _on_unchanged(ours: np.ndarray, theirs: np.ndarray) -> ScaleMatch | None:
    """Match each channel's mean and spread on the cells that then differ least, from the best of many starts."""
    varies = (np.ptp(ours, axis=1) > 0) & (np.ptp(theirs, axis=1) > 0)
    y, x = ((means - means.mean(axis=1, keepdims=True))[varies] for means in (ours, theirs))
    y, x = y / y.std(axis=1, keepdims=True), x / x.std(axis=1, keepdims=True)
    few = slice(None, None, max(1, len(x) // 8))
    unchanged = _least_changed(y[few], x[few])
    for _ in range(8):
        gain, offset = _by_moments(y[:, unchanged], x[:, unchanged])
        squares = ((y - gain[:, None] * x - offset[:, None]) ** 2).mean(axis=0)
        unchanged = squares <= 4 * np.quantile(squares, _UNCHANGED) + 1e-12
    # Cells of one kind, such as open water or bare glass, agree under any gain.
    variety = y[:, unchanged].var(axis=1).mean()
    if variety < _LEAST_VARIETY**2 or squares[unchanged].mean() > 2 * (1 - _LEAST_AGREEMENT) * variety:
        return None
    return ScaleMatch(*_by_moments(ours[:, unchanged], theirs[:, unchanged]), "unchanged ground")


def _least_changed(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the cells that agree best, for their variety, under a line through two of them or the plain one."""
    first, second = np.random.default_rng(0).integers(y.shape[1], size=(2, _TRIALS))
    rise, run = (values[:, first] - values[:, second] for values in (y, x))
    gains = np.divide(rise, run, out=np.ones_like(run), where=(rise * run > 0) & (np.abs(run) > 0.1))
    offsets = y[:, first] - gains * x[:, first]
    gains[:, 0], offsets[:, 0] = 1, 0
    squares = ((y[:, None] - gains[:, :, None] * x[:, None] - offsets[:, :, None]) ** 2).mean(axis=0)
    size = int(_UNCHANGED * y.shape[1])
    best = np.argpartition(squares, size, axis=1)[:, :size]
    left = np.take_along_axis(squares, best, axis=1).mean(axis=1)
    return best[((left + 1e-9) / (y[:, best].var(axis=2).mean(axis=0) + 1e-12)).argmin()]


def _by_moments(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    varies = (np.ptp(ours, axis=1) > 0) & (np.ptp(theirs, axis=1) > 0)
    gain = np.divide(ours.std(axis=1), theirs.std(axis=1), out=np.ones(len(ours)), where=varies)
    return gain, ours.mean(axis=1) - gain * theirs.mean(axis=1)
