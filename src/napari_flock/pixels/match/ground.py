"""Matching two pictures of the same ground on what did not change between them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.picking import columns, quantiles
from napari_flock.pixels.prepare.sampling import Sample

_SIDE = 32  # Cells of 16 sampled pixels, which a shift of a few pixels hardly alters.
_MOST_VALUES = 2**16  # Keeps the file of a model with hundreds of bands small.
_LEAST_CELLS = 48  # So that the unchanged quarter is still a dozen cells.
_LEAST_LIKENESS = 0.2  # Unrelated pictures have 0 +- 0.05, and a scene that is three quarters flooded has 0.3.
_UNCHANGED = 0.25  # The least share of the ground that must have stayed as it was.
_LEAST_AGREEMENT = 0.75  # The correlation of unchanged cells; below it, no one gain and offset relate them.
_LEAST_VARIETY = 0.3  # Of the whole map's spread. Cells that vary less are one cover, and say nothing of gain.
_FIRM = 0.05  # Of their variety. A quarter of the cells may agree so closely by chance, but not half.
_MOST_STEPS = 8  # By then only a few cells still come and go.
_DRIFT = 1.2  # If the best quarter agrees so much worse once more cells are taken in, those have changed.
_FLAT = 1e-12  # A variance, of standardised values, that is only rounding.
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
        # A fit asks about each of its images several times.
        return sample.remembered((self, place), lambda: self._match(sample, place))

    def _match(self, sample: Sample, place: Place | None) -> ScaleMatch | None:
        values, positions = sample.values[:, : self.n_pixels], sample.positions[:, : self.n_pixels]
        if len(positions) != 2:
            return None
        if place and self.place and place != self.place and place.crs == self.place.crs:
            moved = np.linalg.pinv(self.place.matrix) @ place.matrix
            positions = moved[:2, :2] @ positions + moved[:2, 2:]
        cells, means = _cell_means(values, positions, self.side)
        cells, here, there = np.intersect1d(self.cells, cells, assume_unique=True, return_indices=True)
        ours, theirs = columns(self.means, here), columns(means, there)
        if len(cells) < _LEAST_CELLS or _likeness(ours, theirs, cells, self.side) < _LEAST_LIKENESS:
            return None
        return _on_unchanged(ours, theirs)


def _cell_means(values: np.ndarray, positions: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    down, across = ((positions + 1) * side / 2).astype(int)
    found = np.where((np.abs(positions) < 1).all(axis=0), down * side + across, side**2)
    sizes = np.bincount(found, minlength=side**2)[: side**2]
    (cells,) = np.nonzero(sizes)
    return cells, np.array([np.bincount(found, row, side**2)[cells] for row in values]) / sizes[cells]


def _likeness(ours: np.ndarray, theirs: np.ndarray, cells: np.ndarray, side: int) -> float:
    """Return the correlation of the steps between cells, which shared lighting or a shared outline cannot raise."""
    steps = []
    for means in (ours, theirs):
        grid = np.full((len(means), side * side), np.nan)
        grid[:, cells] = means
        found = np.hstack([np.diff(grid.reshape(-1, side, side), axis=axis).reshape(len(means), -1) for axis in (1, 2)])
        found = columns(found, np.isfinite(found[0]))
        steps.append(np.sign(found) * np.sqrt(np.abs(found)))  # So that no one cloud decides.
    one, other = steps
    sizes = np.sqrt((one**2).sum(axis=1) * (other**2).sum(axis=1))
    return float(np.mean((one * other).sum(axis=1)[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 0.0


def _on_unchanged(ours: np.ndarray, theirs: np.ndarray) -> ScaleMatch | None:
    """Match each channel's mean and spread on the cells that then differ least, from the best of many starts."""
    varies = (np.ptp(ours, axis=1) > 0) & (np.ptp(theirs, axis=1) > 0)
    y, x = ((means - means.mean(axis=1, keepdims=True))[varies] for means in (ours, theirs))
    as_it_is = np.array([x.std(axis=1), (theirs - ours)[varies].mean(axis=1)]) / y.std(axis=1)
    y, x = y / y.std(axis=1, keepdims=True), x / x.std(axis=1, keepdims=True)
    few = slice(None, None, max(1, len(x) // 8))
    unchanged = _least_changed(y[few], x[few], as_it_is[:, few])
    powers = np.array([y, x, y**2, x**2])
    least = np.inf
    for _ in range(_MOST_STEPS):
        moments = powers @ (unchanged / np.count_nonzero(unchanged))
        above, below = moments[2:] - moments[:2] ** 2
        gain = np.sqrt(np.divide(above, below, out=np.ones(len(y)), where=np.minimum(above, below) > _FLAT))
        tried = np.square(y - gain[:, None] * x - (moments[0] - gain * moments[1])[:, None]).sum(axis=0) / len(y)
        reach = float(quantiles(tried, _UNCHANGED)) + _FLAT
        if reach > _DRIFT * least:
            break
        matched_on, squares, least, unchanged = unchanged, tried, min(least, reach), tried <= 4 * reach
        if (unchanged == matched_on).all():
            break
    # Cells of one kind, such as open water or bare glass, agree under any gain.
    variety = columns(y, unchanged).var(axis=1).mean()
    if variety < _LEAST_VARIETY**2 or squares[unchanged].mean() > 2 * (1 - _LEAST_AGREEMENT) * variety:
        return None
    # Where most has changed, a line through changed cells may be the best that was tried, and still worse than none.
    plain = np.square(y - as_it_is[0, :, None] * x - as_it_is[1, :, None]).mean(axis=0)
    same, quarter = plain <= quantiles(plain, _UNCHANGED), squares <= quantiles(squares, _UNCHANGED)
    if _DRIFT * plain[same].mean() < squares[quarter].mean() and columns(y, same).var(axis=1).mean() > variety / 4:
        return ScaleMatch(np.ones(len(ours)), np.zeros(len(ours)), "unchanged ground", is_doubtful=True)
    terms = _by_moments(columns(ours, matched_on), columns(theirs, matched_on))
    return ScaleMatch(*terms, "unchanged ground", is_doubtful=bool(quantiles(squares, 0.5) > _FIRM * variety))


def _least_changed(y: np.ndarray, x: np.ndarray, as_it_is: np.ndarray) -> np.ndarray:
    """Return True for the cells that agree best, for their variety, under some line.

    The lines go through two cells, match all of them, or have the gain and offset ``as_it_is``, which change nothing.
    """
    first, second = _pairs(y.shape[1])
    rise, run = (values[:, first] - values[:, second] for values in (y, x))
    gains = np.divide(rise, run, out=np.ones_like(run), where=(rise * run > 0) & (np.abs(run) > 0.1))
    offsets = y[:, first] - gains * x[:, first]
    gains[:, 0], offsets[:, 0] = 1, 0
    gains[:, 1], offsets[:, 1] = as_it_is
    # The squared residuals of every line at every cell, multiplied out, so that they are one product of matrices.
    factors = np.vstack([np.ones_like(gains), gains**2, -2 * gains, -2 * offsets, 2 * gains * offsets, offsets**2])
    squares = factors.T @ np.vstack([y**2, x**2, x * y, y, x, np.ones_like(x)]) / len(y)
    size = int(_UNCHANGED * y.shape[1])
    least = np.partition(squares, size - 1, axis=1)[:, :size]
    best = squares <= least[:, -1:]
    sums = np.vstack([np.ones(y.shape[1]), (y**2).mean(axis=0), y]) @ best.T.astype(float)
    variety = np.maximum(sums[1] / sums[0] - ((sums[2:] / sums[0]) ** 2).mean(axis=0), 0)
    return best[((least.mean(axis=1) + 1e-9) / (variety + _FLAT)).argmin()]


@lru_cache(maxsize=8)
def _pairs(n_cells: int) -> np.ndarray:
    return np.random.default_rng(0).integers(n_cells, size=(2, _TRIALS))


def _by_moments(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    varies = (np.ptp(ours, axis=1) > 0) & (np.ptp(theirs, axis=1) > 0)
    gain = np.divide(ours.std(axis=1), theirs.std(axis=1), out=np.ones(len(ours)), where=varies)
    return gain, ours.mean(axis=1) - gain * theirs.mean(axis=1)
