"""The space in which pixels are compared: free of units, at most eight dimensions, and with noise played down."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_flock.clustering.mixture import MOST_FEATURES
from napari_flock.compilation import aligned, kernel
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.block_values import BlockValues
from napari_flock.pixels.prepare.sampling import Sample

_LEAST_ROOT_GAIN = 0.08  # In nats. Optical scenes and brains gain less than this from a further root.
_LEAST_GROWTH = 1.3  # How much rougher the bright part must be; a stair of flat classes is skewed too, but even.
_ROOTS_FOR_A_LOG = 3  # The eighth root is as good as a logarithm over 40 dB, and square roots vectorise.
_SPECKLE = 0.3  # Neighbours differ by this share in radar of up to 10 looks, and by under 0.2 in fluorescence.
_HOT = 100  # A squared step of this many times the variance is a hot pixel, and no measure of noise.
_WIDEST_GAP = 2.0  # Times the range of all other values: what is beyond stays apart, and the rest keep a third.
_KNEE = 0.05  # Below this share of the spread lies noise about zero, which a root would blow up.
_KNEE_SLOPE = 0.5 / _KNEE**0.5
_STRIP = 512  # Pixels at a time: their channels and features stay in the fastest cache.
_SLAB_VALUES = 2**18  # A megabyte of float32, so that the copy stays in the cache.


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """``features = basis @ f((values - origin) / width) - shift``, where f takes the square root ``roots`` times.

    ``origin`` and ``width`` have shape (n_channels,), ``basis`` (D, n_channels) and ``shift`` (D,).
    ``gaps``, of shape (3, n_channels), are narrowed in the values first: see `_find_gaps`.
    """

    origin: np.ndarray
    width: np.ndarray
    roots: int
    basis: np.ndarray
    shift: np.ndarray
    gaps: np.ndarray | None

    @property
    def n_features(self) -> int:
        """The number of features, D."""
        return len(self.shift)

    def halo(self, record: ImageRecord) -> int:
        """Return 0, for each pixel is described by its own values."""
        return 0

    def of_block(self, values: BlockValues) -> np.ndarray:
        """Return the float32 (D, n_pixels) features of a block."""
        features, start = np.empty((self.n_features, math.prod(values.shape)), np.float32), 0
        for terms in self._slabs(values):
            self._write_features(*terms, features, start)
            start += terms[0][0].size
        return features

    def in_pieces(self, values: BlockValues) -> Iterator[np.ndarray]:
        """Yield the same columns, so few at a time that they are still in the cache when they are used."""
        for terms in self._slabs(values):
            features = np.empty((self.n_features, terms[0][0].size), np.float32)
            self._write_features(*terms, features, 0)
            yield features

    @staticmethod
    def _slabs(values: BlockValues) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]]:
        """Yield the first arguments of `_write_features`, for slabs along the block's first long axis."""
        shape, lift = values.shape, values.lift
        axis = next((at for at, size in enumerate(shape) if size > 1), 0)
        step = max(1, _SLAB_VALUES // (math.prod(shape[axis + 1 :]) * len(values.stored)))
        for start in range(0, shape[axis], step):
            slab = (slice(None),) * axis + (slice(start, start + step),)
            if values.shading is None or not lift.any():
                factors = None if values.shading is None else values.shading[:, *slab]
                yield values.stored[:, *slab], values.scale, values.offset + lift, factors
            else:  # The lift comes after shading.
                yield values.corrected(slab), np.ones_like(lift), np.zeros_like(lift), None

    def of_sample(self, sample: Sample, *, denoised: bool) -> np.ndarray:
        """Return the features of sampled pixels, or of the median of each and its neighbours."""
        return self.project(sample.denoised if denoised else sample.values)

    def project(self, values: np.ndarray) -> np.ndarray:
        """Return the float32 (D, n) features of real ``values`` (n_channels, n)."""
        out = np.empty((len(self.shift), values.shape[1]), np.float32)
        self._write_features(values, np.ones(len(values)), np.zeros(len(values)), None, out, 0)
        return out

    def _write_features(
        self,
        stored: np.ndarray,
        scale: np.ndarray,
        offset: np.ndarray,
        factors: np.ndarray | None,
        out: np.ndarray,
        start: int,
    ) -> None:
        """Write the features of ``(stored * scale + offset) * factors`` into ``out`` (D, n), from column ``start``.

        ``stored`` has shape (n_channels, ...), and any dtype and layout.
        """
        slope, intercept = scale / self.width, (offset - self.origin) / self.width
        with np.errstate(all="ignore"):  # Pixels that do not count may hold anything.
            if factors is not None or self.gaps is not None or not np.can_cast(stored.dtype, np.float32):
                column = (-1,) + (1,) * (stored.ndim - 1)
                real = stored * scale.reshape(column) + offset.reshape(column)
                if factors is not None:
                    real *= factors
                if self.gaps is not None:
                    real = _narrowed(real, *(row.reshape(column) for row in self.gaps))
                real -= self.origin.reshape(column)
                stored = np.multiply(real, (1 / self.width).reshape(column), out=real)
                slope, intercept = np.ones_like(slope), np.zeros_like(slope)
            # Channels stay interleaved if they are: the kernel gathers them faster than NumPy transposes.
            interleaved = abs(stored.strides[0]) == stored.itemsize
            flat = (np.moveaxis(stored, 0, -1) if interleaved else stored).astype(np.float32, order="C").reshape(-1)
        n = len(flat) // len(stored)
        strides = (len(stored), 1) if interleaved else (1, n)
        terms = (np.ascontiguousarray(term, np.float32) for term in (slope, intercept, self.basis, self.shift))
        _project(flat, n, *strides, int(self.roots), aligned(4 + MOST_FEATURES, _STRIP), out, start, *terms)


def fit_space(sample: Sample, *, plain: bool = False) -> FeatureSpace:
    """Return the space for a sample. A ``plain`` one keeps Euclidean distances as they are, up to one factor."""
    values, patches = sample.denoised, sample.patches[..., :4096]
    if (gaps := None if plain else _find_gaps(values)) is not None:
        values, patches = (_narrowed(real, *gaps[:, :, None]) for real in (values, patches))
    origin = np.quantile(values[:, :4096], 0.001, axis=1)
    width = np.abs(values - origin[:, None]).mean(axis=1)
    varies = np.ptp(values, axis=1) > 0
    width = np.full_like(width, width.max() or 1.0) if plain else np.where(varies, width, np.abs(origin) + 1)
    origin = origin - _KNEE * width

    roots = 0
    if not plain and sample.is_spatial and varies.any():
        near, middle = patches[:3, varies], values[varies, :4096]
        if _calls_for_log(near, middle):
            roots, origin = _ROOTS_FOR_A_LOG, np.zeros_like(origin)
            width[varies] = _least_positive(middle)[:, 0] / _KNEE
        else:
            roots = int(_calls_for_root(*((x - origin[varies, None]) / width[varies, None] for x in (near, middle))))

    def scaled(real: np.ndarray) -> np.ndarray:
        unit = (real - origin[:, None]) / width[:, None]
        for _ in range(roots):
            unit = _root(unit)
        return unit

    unit = scaled(values)
    deviations = np.ones(len(unit)) if plain else np.where(varies, unit.std(axis=1), np.inf)
    variances, directions = np.linalg.eigh(_covariance(unit / deviations[:, None]))
    kept = np.clip(np.sum(variances > 1e-8 * variances[-1]), 1, MOST_FEATURES)
    basis = directions[:, : -kept - 1 : -1].T / deviations
    basis *= np.where(basis.sum(axis=1, keepdims=True) < 0, -1, 1)
    if sample.is_spatial and not plain and kept > 1:
        # Halfway to whitening the noise: weak but clean directions count, without ruling the rest.
        centre, *around = (basis @ scaled(patches[at]) for at in (0, 1, -1))
        steps = np.hstack([other - centre for other in around])
        is_hot = (steps**2).sum(axis=0) > _HOT * variances.sum()
        noise, axes = np.linalg.eigh(_covariance(np.where(is_hot, 0, steps)))
        basis = (axes * np.maximum(noise, 1e-4 * noise[-1] + 1e-12) ** -0.25) @ axes.T @ basis
    basis /= np.sqrt((basis @ unit).var(axis=1).sum()) or 1.0
    return FeatureSpace(origin, width, roots, basis, basis @ unit.mean(axis=1), gaps)


def _find_gaps(values: np.ndarray) -> np.ndarray | None:
    """Return the start and end of each channel's widest gap and the factor that narrows it, if any dwarfs the rest.

    Beside a saturated patch or an unmarked fill value, real classes would otherwise be too close to tell apart.
    """
    ordered = np.sort(values, axis=1)
    at = np.diff(ordered, axis=1, append=ordered[:, -1:]).argmax(axis=1)
    start, end = (ordered[np.arange(len(at)), np.minimum(at + step, values.shape[1] - 1)] for step in (0, 1))
    widest = _WIDEST_GAP * ((start - ordered[:, 0]) + (ordered[:, -1] - end))
    wide = (end - start > widest) & (widest > 0)
    return np.where(wide, [start, end, widest / np.where(wide, end - start, 1)], 0) if wide.any() else None


def _narrowed(real: np.ndarray, start: np.ndarray, end: np.ndarray, factor: np.ndarray) -> np.ndarray:
    inside = np.clip(real, start, end)
    return (real - inside) + (inside - start) * factor


def _root(unit: np.ndarray) -> np.ndarray:
    """Return the square root, continued as a straight line below `_KNEE` so that it never tears a gap."""
    return np.sqrt(np.maximum(unit, _KNEE)) + np.minimum(unit - _KNEE, 0) * _KNEE_SLOPE


def _calls_for_root(patches: np.ndarray, unit: np.ndarray) -> bool:
    """Return whether values trail off toward the bright, and vary more there, as light does.

    The first is the Box-Cox criterion: a root makes one Gaussian likelier, by some nats a channel.
    """
    root = np.sqrt(np.maximum(unit, _KNEE))
    ratio = (unit.std(axis=1) + 1e-12) / (root.std(axis=1) + 1e-12)
    gain = np.mean(np.log(ratio) - np.log(2 * root).mean(axis=1))
    steps, level = np.abs(patches[2] - patches[1]).mean(axis=0), unit.mean(axis=0)
    bright = level > level.mean()
    return bool(
        gain > _LEAST_ROOT_GAIN
        and 0 < bright.mean() < 1
        and np.median(steps[bright]) > _LEAST_GROWTH * np.median(steps[~bright])
    )


def _calls_for_log(patches: np.ndarray, values: np.ndarray) -> bool:
    """Return whether values are positive and span decades, as radar's do in linear power.

    A logarithm must beat the root by the Box-Cox criterion. It does so for a few bright cells on a dark ground as
    well, but there the bright part is both the smaller and smooth.
    """
    if (values <= 0).mean(axis=1).max() > 0.01:
        return False
    least = _least_positive(values)
    logs, before, after = (np.log(np.maximum(real, least)) for real in (values, patches[1], patches[2]))
    root, level = np.exp(logs / 2), logs.mean(axis=0)
    gain = np.mean(np.log((root.std(axis=1) + 1e-300) / (logs.std(axis=1) + 1e-12)) - np.log(root / 2).mean(axis=1))
    bright = level > level.mean()
    if gain < 2 * _LEAST_ROOT_GAIN or not bright.any():
        return False
    steps = np.abs(after - before).mean(axis=0)
    rough, smooth = np.median(steps[bright]), np.median(steps[~bright])
    return bool(rough > _SPECKLE or (bright.mean() > 0.5 and 2 * rough > smooth))


def _least_positive(values: np.ndarray) -> np.ndarray:
    return np.array([[np.quantile(row[row > 0], 0.001)] for row in values])


def _covariance(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=1, keepdims=True)
    return centred @ centred.T / points.shape[1]


@kernel
def _project(
    flat: np.ndarray,
    n_pixels: int,
    pixel_stride: int,
    channel_stride: int,
    roots: int,
    rows: np.ndarray,
    out: np.ndarray,
    first: int,
    slope: np.ndarray,
    intercept: np.ndarray,
    basis: np.ndarray,
    shift: np.ndarray,
) -> None:
    for start in range(0, n_pixels, _STRIP):
        n = min(_STRIP, n_pixels - start)
        for feature in range(len(shift)):
            total, value = rows[4 + feature], -shift[feature]
            for i in range(n):
                total[i] = value
        for group in range(0, len(slope), 4):  # Four channels at a time save loads and stores.
            size = min(4, len(slope) - group)
            for spare in range(size, 4):
                for i in range(n):
                    rows[spare, i] = 0
            for channel in range(group, group + size):
                row, source = rows[channel - group], flat[start * pixel_stride + channel * channel_stride :]
                a, b = slope[channel], intercept[channel]
                for i in range(n):
                    row[i] = source[np.uint64(i * pixel_stride)] * a + b
                for _ in range(roots):
                    for i in range(n):
                        above = max(row[i], np.float32(_KNEE))
                        row[i] = np.sqrt(above) + (row[i] - above) * np.float32(_KNEE_SLOPE)
            x0, x1, x2, x3 = rows[0], rows[1], rows[2], rows[3]
            for feature in range(len(shift)):
                total, w = rows[4 + feature], basis[feature, group:]
                w0, w1, w2, w3 = w[0], w[min(1, size - 1)], w[min(2, size - 1)], w[size - 1]
                if group + 4 < len(slope):
                    for i in range(n):
                        total[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]
                else:
                    target = out[feature, first + start :]
                    for i in range(n):
                        target[i] = total[i] + (w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i])
