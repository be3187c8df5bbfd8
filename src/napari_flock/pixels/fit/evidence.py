"""What can be measured of each partition with no truth at hand: the terms from which its score is computed.

Each term is free of units, and squashed by a root, a logarithm or asinh so that no image is far from all others.
"""

import numpy as np

from napari_flock.clustering.kmeans import nearest
from napari_flock.clustering.mixture import Mixture, one_hot
from napari_flock.pixels.fit.partitions import Partition
from napari_flock.pixels.fit.summary import Summary
from napari_flock.pixels.prepare.shading import polynomial_terms

_LEAST_POINTS = 6  # Fewer of the summary's points are outliers, and no evidence of a class.
_COMPARED_POINTS = 1024  # Agreement is a mean, which this many points give to a few hundredths.


def evidence_for(partitions: list[Partition]) -> dict[str, np.ndarray]:
    """Return each term's value for each of one summary's partitions, which run from one class to the finest."""
    summary = partitions[0].summary
    neighbours, islands = _Neighbours(summary), _Islands(partitions[-1])
    rows = [_shapes(each) | neighbours.terms(each) | islands.terms(each) for each in partitions]
    terms = {name: np.array([row[name] for row in rows], float) for name in rows[0]}

    counts = np.array([len(each) for each in partitions])
    terms |= {"log_count": np.log(counts), "is_one": counts == 1, "is_two": counts == 2, "is_three": counts == 3}
    terms["consensus"] = _consensus(partitions)
    image = _of_image(summary) | {"structure_in_all": terms["structure_inside"][0]}
    for name in ("fit", "free_fit", "density"):
        gain = terms[name] - terms[name][0]
        terms[name], terms[f"{name}_lag"] = np.arcsinh(3 * gain), np.arcsinh(10 * (gain - gain.max()))
        image[f"best_{name}"] = terms[name].max()
    return terms | {name: np.full(len(counts), float(value)) for name, value in image.items()}


def _shapes(partition: Partition) -> dict[str, float]:
    """Return how well Gaussians fit, how much they overlap, and how the points are shared among them."""
    fitter, (labels, costs) = partition.summary.clean, partition.assigned
    free = fitter.estimate(partition.memberships, own_shape=1.0)
    shares, widths = free.shares, free.covariances.trace(axis1=1, axis2=2)
    doubt = np.clip(1 - partition.overlaps.diagonal(), 0, 1)
    apart = _separations(partition.mixture)[~np.eye(len(free), dtype=bool)]
    far = np.minimum(costs - partition.mixture.base_costs[labels], 50)
    kurtosis = far**2 @ fitter.weights / max(far @ fitter.weights, 1e-3) ** 2 / (1 + 2 / len(fitter.points))
    return {
        "fit": -costs @ fitter.weights,  # The log-likelihood of a point in its own class; overlap lowers it.
        "free_fit": -shares @ free.base_costs,  # The same for classes that do not pool their shapes.
        "density": partition.density,
        "is_balanced": partition.is_balanced,
        "entropy": -shares @ np.log(shares),
        "least_share": np.log(shares.min() + 1e-4),
        "beside_the_largest": np.log(1.01 - shares.max()),
        "variance_inside": np.log(widths @ shares + 1e-4),
        "widest": np.log(widths.max() / (widths @ shares)),
        "tails": np.log(kurtosis + 1e-2),
        "doubt": np.sqrt(doubt @ shares),
        "most_doubt": np.sqrt(doubt.max()),
        "least_separation": np.log1p(apart.min(initial=50)) if apart.size else 0.0,
    }


def _separations(mixture: Mixture) -> np.ndarray:
    """Return the (K, K) distances between means, in the two classes' mean deviations along the line between them."""
    steps = mixture.means[:, None] - mixture.means
    spreads = (steps @ mixture.covariances * steps).sum(axis=2)
    return (steps**2).sum(axis=2) / np.sqrt((spreads + spreads.T) / 2 + 1e-30)


class _Neighbours:
    """What the two pixels on either side of a point say. They share the image's structure, and none of its noise."""

    def __init__(self, summary: Summary) -> None:
        pixels, around = summary.raw.points, summary.around
        if not summary.is_spatial:
            around = np.stack([np.roll(pixels, shift, axis=1) for shift in (1, 2)])
        each = np.arange(pixels.shape[1])
        sides = np.hstack([around[2 * (each % (len(around) // 2)) + side, :, each].T for side in (0, 1)])
        self._sides = np.ascontiguousarray(sides, np.float32)  # Or each partition would copy them.
        products = (around[0::2] * around[1::2]).sum(axis=1).mean(axis=0)
        columns = np.vstack([products, (pixels**2).sum(axis=0), around.mean(axis=0), pixels])
        self._columns = (columns * summary.raw.weights).T
        self._structure = max(float(products @ summary.raw.weights), 1e-2)

    def terms(self, partition: Partition) -> dict[str, float]:
        """Return how much structure is left inside the classes, and how far they form patches."""
        fitter, count = partition.summary.raw, len(partition)
        classes, sums = partition.of_pixels, partition.memberships @ self._columns
        shares, means = classes.shares + 1e-9, partition.mixture.means
        own = shares * (means**2).sum(axis=1)
        left, scatter = sums[:, :2].T - 2 * (sums[:, 2:].reshape(count, 2, -1) * means[:, None]).sum(axis=2).T + own
        inside, hidden = np.clip(left / np.maximum(scatter, 1e-4 * shares), -1, 1), left / self._structure

        before, after = nearest(classes.costs(self._sides))[0].reshape(2, -1)
        pairs = np.bincount(before * count + after, fitter.weights, count**2).reshape(count, count)
        pairs = (pairs + pairs.T) / 2
        sizes = pairs.sum(axis=1)
        return {
            "hidden": np.arcsinh(50 * hidden.sum()),
            "most_hidden": np.arcsinh(50 * hidden.max()),
            "rim": np.arcsinh(10 * (hidden / shares).min()),  # Below 0 for a class that is the step between two.
            "structure_inside": inside @ shares,
            "most_structure_inside": inside.max(),
            "coherence": (pairs.trace() - sizes @ sizes) / (1 - sizes @ sizes + 1e-5),  # Cohen's kappa.
            "least_coherence": ((pairs.diagonal() - sizes**2) / (sizes - sizes**2 + 1e-5)).min(),
            "most_mingled": np.sqrt((np.triu(pairs, 1) / (np.sqrt(np.outer(sizes, sizes)) + 1e-6)).max()),
        }


class _Islands:
    """The gaps between the finest classes. A lake adds little to any mean, but a wide gap lies around it."""

    def __init__(self, finest: Partition) -> None:
        solid = np.flatnonzero(np.bincount(finest.assigned[0], minlength=len(finest)) >= _LEAST_POINTS)
        self._members = (finest.memberships[solid] * finest.summary.clean.weights).T.astype(np.float32)
        self._gaps = _separations(finest.mixture.take(solid))
        for via in range(len(solid)):  # The widest gap that even the best path between two has to cross.
            self._gaps = np.minimum(self._gaps, np.maximum(self._gaps[:, [via]], self._gaps[via]))

    def terms(self, partition: Partition) -> dict[str, float]:
        """Return the widest gap inside a class, and the narrowest between two."""
        hosts = (partition.memberships @ self._members).argmax(axis=0)
        same = hosts[:, None] == hosts
        return {
            "gap_inside": np.log1p(min(self._gaps[same].max(initial=0), 50)),
            "gap_between": 0.0 if same.all() else np.log1p(self._gaps[~same].min(initial=50)),
        }


def _consensus(partitions: list[Partition]) -> np.ndarray:
    """Return each partition's mean adjusted Rand index with all of them, in which the coarse ones weigh most."""
    counts = np.array([len(each) for each in partitions])
    weights = partitions[0].summary.clean.weights[:_COMPARED_POINTS].astype(np.float32)
    members = np.vstack([one_hot(each.assigned[0][:_COMPARED_POINTS], len(each)) for each in partitions])
    together = ((members * (weights / weights.sum())) @ members.T) ** 2
    for axis in (0, 1):
        together = np.add.reduceat(together, np.cumsum(counts) - counts, axis)
    own, say = together.diagonal(), (counts > 1) / counts
    chance = np.outer(own, own)
    return (together - chance) / ((own[:, None] + own) / 2 - chance + 1e-6) @ say / (say.sum() + 1e-9)


def _of_image(summary: Summary) -> dict[str, float]:
    points, weights = summary.clean.points, summary.clean.weights
    light = summary.brightness - summary.brightness @ weights
    light = light / (np.abs(light).max() or 1.0)
    smooth = polynomial_terms(summary.positions) if len(summary.positions) else np.ones((1, len(weights)))
    rest = points - points @ smooth.T @ np.linalg.pinv(smooth @ smooth.T) @ smooth
    steps = summary.around - summary.raw.points if summary.is_spatial else points[None]
    return {
        "log_dimensions": np.log(len(points)),
        "is_multispectral": summary.is_multispectral,
        "is_volume": len(summary.positions) == 3,
        "is_spatial": summary.is_spatial,
        "is_rooted": summary.is_rooted,
        "skew": np.arcsinh(light**3 @ weights / ((light**2 @ weights) ** 1.5 + 1e-30)),
        "noise": np.log((steps**2).sum(axis=1).mean(axis=0) @ weights + 1e-3),
        "beside_a_gradient": np.log((rest**2).sum(axis=0) @ weights + 1e-2),
    }
