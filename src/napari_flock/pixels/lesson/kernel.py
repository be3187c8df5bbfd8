"""Kernel ridge regression of classes on described pixels. It suits a class that has several looks."""

from dataclasses import dataclass

import numpy as np

from napari_flock.compilation import kernel
from napari_flock.pixels.lesson.weighing import Metric

_STRIP = 512  # Pixels at a time, so that their likeness to every centre stays in the cache.


@dataclass(frozen=True, eq=False)
class KernelClassifier:
    """``scores = likeness(place, centres) @ coefficients + offsets``, near 1 apart between a class and the others.

    A pixel's place is that of ``(features - means) * factors`` in the ``metric``. ``centres`` are the places of
    some examples, of shape (M, D + K), and ``coefficients`` has shape (M, K).
    """

    means: np.ndarray
    factors: np.ndarray
    metric: Metric
    centres: np.ndarray
    coefficients: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets)

    def scores(self, features: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Return the float32 (K, n) scores of some ``pixels`` of the int16 ``features`` (D, n_pixels)."""
        metric, count = self.metric, len(self.means)
        stretch, lengths = self.factors * metric.weights, (self.centres**2).sum(axis=1) + np.float32(1e-3)
        slopes, centres = (metric.slopes / metric.weights[:, None]).T.copy(), self.centres * np.float32(-2)
        out, coefficients = np.empty((len(self), len(pixels)), np.float32), self.coefficients.T.copy()
        for start in range(0, len(pixels), _STRIP):
            strip = pixels[start : start + _STRIP]
            places = np.empty((count + len(self), len(strip)), np.float32)
            _gather(features, strip, self.means, stretch, places)
            np.matmul(slopes, places[:count], out=places[count:])
            if metric.mixing is not None:
                places[:count] = metric.mixing.T @ places[:count]
            own = np.empty(len(strip), np.float32)
            _finish_places(places, count, metric.biases, np.float32(metric.pull), own)
            products = centres @ places
            _to_likeness(products, lengths, own)
            out[:, start : start + _STRIP] = coefficients @ products
        return np.add(out, self.offsets[:, None], out=out)


@kernel
def _gather(features: np.ndarray, pixels: np.ndarray, means: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for d in range(len(means)):
        source, target, mean, factor = features[d], out[d], means[d], factors[d]
        for i in range(len(pixels)):
            target[i] = (np.float32(source[np.uint64(pixels[i])]) - mean) * factor


@kernel
def _finish_places(places: np.ndarray, count: int, biases: np.ndarray, pull: np.float32, lengths: np.ndarray) -> None:
    """Turn the rows from ``count`` on into ``pull`` times their softmax, and find the squared length of each column."""
    n, rest = places.shape[1], places[count:]
    for i in range(n):
        lengths[i] = -np.inf
    for k in range(len(rest)):
        for i in range(n):
            rest[k, i] += biases[k]
            lengths[i] = max(lengths[i], rest[k, i])
    total = np.zeros_like(lengths)
    for k in range(len(rest)):
        for i in range(n):
            # exp(x) as (1 + x / 4096) ** 4096, which vectorises and is within 0.0002 of it.
            raised = np.float32(1) + max(rest[k, i] - lengths[i], np.float32(-20)) * np.float32(1 / 4096)
            for _ in range(12):
                raised *= raised
            rest[k, i] = raised
            total[i] += raised
    for k in range(len(rest)):
        for i in range(n):
            rest[k, i] *= pull / total[i]
    for i in range(n):
        lengths[i] = 0
    for d in range(len(places)):
        for i in range(n):
            lengths[i] += places[d, i] * places[d, i]


@kernel
def _to_likeness(products: np.ndarray, of_centres: np.ndarray, of_pixels: np.ndarray) -> None:
    for m in range(len(products)):
        row, length = products[m], of_centres[m]
        for i in range(len(row)):
            root = np.float32(4) / (np.float32(4) + np.sqrt(max(row[i] + length + of_pixels[i], np.float32(1e-3))))
            row[i] = (root * root) * (root * root)
