"""Raw features to short rows that suit one folder, learned from its images with no marks.

A row joins several views of an image, each of length 1. The first keeps the directions in which near neighbours
agree and the folder varies, which are those that separate its natural groups. Each block of raw features has a view
of its own too, since a label may cut across those groups. Detailed pictures end with a scene view, for
broad labels such as sky or water. The marks decide how much each view counts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from napari_flock.errors import InputError
from napari_flock.execution import Job, one_blas_thread
from napari_flock.features.table import MAX_COLUMNS
from napari_flock.ranking.linear import Floats, in_chunks, some, unit

# A row is then 1 kB, and a million fit in 1 GB. Wider rows keep more detail, and every round reads them all.
WIDTH = 256
# Neighbours are found among all pairs of the sample, so more would suit rare groups at a squared cost.
SAMPLE = 6000
# The blocks share one row, and each pair of them is tried in every round. The built-in features have at most four.
MAX_BLOCKS = 8
# The group view's part of a row. It bounds how many groups are told apart; the rest is left to the blocks.
_GROUP_WIDTH = 48
# The scene view's part of a row. Half as many, or twice as many, found nearly the same on photos.
_SCENE_WIDTH = 48
# Components kept of a long block: as many as a whole row could hold.
_BLOCK_WIDTH = 256
# More give a steadier estimate of how like images differ, but reach beyond a small group.
_NEIGHBOURS = 15
# Keeps directions in which neighbours merely happen to agree from being blown up. More comes closer to plain PCA.
_SHRINKAGE = 0.3
# Images. So few span at most three directions, and later images would be seen along those alone.
_TOO_FEW = 4
# Standard deviations. It cuts next to nothing of a normal column, and one wild value cannot rule a row.
_CLIP = 4.0
# The power of its variance by which a component is divided. At 0 the first few rule; at 0.5 noise counts as much.
_WHITENING = 0.35
_STEP = "Arranging the images"
VERSION = 2
"""Of the stored formats that hold an embedding. Version 1 has no scene view."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """A fitted map from raw features to rows.

    Attributes
    ----------
    centre, spread : ndarray of shape (n_features,)
        Standardise each raw feature.
    bases : tuple of ndarray of shape (block length, n_components)
        The principal components of each block.
    mixing : ndarray of shape (all components, width)
        From the components to the views.
    lift : ndarray of shape (width,)
        A constant coordinate for each view. With it, scaling a view to length 1 loses nothing.
    views : tuple of int
        The width of each view.
    scene : slice or None
        The columns of the first block that the last view is made of, if there is a scene view.
    """

    centre: Floats
    spread: Floats
    bases: tuple[Floats, ...]
    mixing: Floats
    lift: Floats
    views: tuple[int, ...]
    scene: slice | None = None

    @classmethod
    def fit(
        cls, features: Any, blocks: Sequence[int] | None = None, job: Job | None = None, scene: slice | None = None
    ) -> "Embedding":
        """Fit to a sample of (n_images, n_features) ``features``, which may have gaps (NaN)."""
        job = job or Job()
        blocks = _checked_blocks(features.shape, blocks)
        sample = np.array(features[some(np.arange(len(features)), SAMPLE)], np.float32)
        centre, spread = _location(sample)
        sample = _standardised(sample, centre, spread)
        with one_blas_thread:
            parts = np.split(sample, np.cumsum(blocks)[:-1], axis=1)
            threads = Job(job.progress, job.cancel, "threads", job.span)
            bases = tuple(threads.part(0, 0.6).map(_principal_axes, parts, _STEP))
            scores = [part @ basis for part, basis in zip(parts, bases, strict=True)]
            joined = np.hstack([unit(score) if score.shape[1] > 16 else score for score in scores])
            groups = _group_axes(joined, joined, job.part(0.6, 0.9))
            # Neighbours found along the first answer are truer where several blocks had to agree on it. With one
            # block, a second pass mostly confirms the errors of the first.
            if len(blocks) > 1:
                groups = _group_axes(joined, _as_view(joined, groups), job.part(0.9, 1))
            last = [_scene_axes(scores, bases[0][scene])] if scene else []
            room = WIDTH - sum(width + 1 for width in (_GROUP_WIDTH, *(axes.shape[1] for axes in last)))
            maps = [groups, *_block_axes(scores, room), *last]
        mixing, lift = zip(*(_lifted(np.hstack(scores), axes) for axes in maps), strict=True)
        return cls(centre, spread, bases, np.hstack(mixing), np.concatenate(lift), tuple(map(len, lift)), scene)

    @property
    def n_features(self) -> int:
        """The length of a raw vector."""
        return len(self.centre)

    def check(self, features: Any) -> None:
        """Raise `InputError` unless ``features`` has the columns that this embedding was fitted to."""
        if len(features.shape) != 2 or features.shape[1] != self.n_features:
            raise InputError(f"Expected {self.n_features:,} features for each image, not shape {features.shape}.")

    def transform(self, features: Any, job: Job | None = None, out: Floats | None = None, start: int = 0) -> Floats:
        """Return the rows of ``features[start:]``, which are read a chunk at a time."""
        self.check(features)
        out = np.empty((len(features) - start, len(self.lift)), np.float32) if out is None else out
        size = max(256, 2**21 // self.n_features)
        return in_chunks(
            lambda part: self.rows(features[start + part.start : start + part.stop]), out, size, job, _STEP
        )

    def rows(self, chunk: NDArray[Any]) -> Floats:
        """Return the rows of a few raw vectors, in double precision if they are."""
        standard = _standardised(chunk.astype(np.result_type(chunk, np.float32)), self.centre, self.spread)
        parts = np.split(standard, np.cumsum([len(basis) for basis in self.bases])[:-1], axis=1)
        if len(self.bases) == 1 and len(chunk) > WIDTH:
            rows = standard @ (self.bases[0] @ self.mixing)
        else:
            rows = np.hstack([part @ basis for part, basis in zip(parts, self.bases, strict=True)]) @ self.mixing
        return np.hstack([unit(view) for view in np.split(rows + self.lift, np.cumsum(self.views)[:-1], axis=1)])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the embedding as plain arrays."""
        bases = {f"basis{number}": basis for number, basis in enumerate(self.bases)}
        named = {name: getattr(self, name) for name in ("centre", "spread", "mixing", "lift")}
        scene = {"scene": np.array([self.scene.start, self.scene.stop])} if self.scene else {}
        return {**named, **bases, **scene, "views": np.array(self.views)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Embedding":
        """Rebuild an embedding from `to_arrays`; raise ValueError or KeyError if they do not fit together."""
        views = tuple(map(int, arrays["views"]))
        centre, spread, mixing, lift = (
            np.asarray(arrays[n], np.float32) for n in ("centre", "spread", "mixing", "lift")
        )
        scene = slice(*map(int, arrays["scene"].reshape(2))) if "scene" in arrays else None
        n_blocks = len(views) - 1 - bool(scene)
        bases = tuple(np.asarray(arrays[f"basis{number}"], np.float32) for number in range(n_blocks))
        n_features, n_components = np.sum([basis.shape for basis in bases], axis=0)
        shapes = (centre.shape, spread.shape, mixing.shape, lift.shape)
        expected = ((n_features,), (n_features,), (n_components, sum(views)), (sum(views),))
        if shapes != expected or min(views) < 1 or sum(views) > 2 * WIDTH or (spread <= 0).any():
            raise ValueError("its arrays do not fit together")
        return cls(centre, spread, bases, mixing, lift, views, scene)


def _checked_blocks(shape: tuple[int, ...], blocks: Sequence[int] | None) -> Sequence[int]:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"Features are a table of at least one image and one column, not of shape {shape}.")
    if shape[1] > MAX_COLUMNS:
        raise InputError(f"There are {shape[1]:,} features for each image; the limit is {MAX_COLUMNS:,}.")
    if blocks is not None and (sum(blocks) != shape[1] or min(blocks) < 1 or len(blocks) > MAX_BLOCKS):
        raise InputError(f"blocks must be 1 to {MAX_BLOCKS} lengths that add up to {shape[1]}, not {blocks}.")
    return [shape[1]] if blocks is None else blocks


def _location(sample: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and spread, which a few wild values do not sway."""
    columns = np.ma.masked_invalid(some(sample, 2000).T.astype(np.float64, order="C"))
    ordered = np.sort(columns.filled(np.nan), axis=1)
    counts = columns.count(axis=1)
    tail = counts // 200
    low, high = (ordered[np.arange(len(ordered)), place][:, None] for place in (tail, counts - 1 - tail))
    columns = np.ma.array(np.where(low < high, columns.data.clip(low, high), columns.data), mask=columns.mask)
    centre, spread = columns.mean(axis=1).filled(0), columns.std(axis=1).filled(0)
    varies = spread > np.maximum(1e-7 * np.abs(centre), 1e-30)
    return centre.astype(np.float32), np.where(varies, spread, np.maximum(np.abs(centre), 1)).astype(np.float32)


def _standardised(values: Floats, centre: Floats, spread: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        values -= centre
        values /= spread
    values[np.isnan(values)] = 0
    return np.clip(values, -_CLIP, _CLIP, out=values)


def _principal_axes(block: Floats) -> Floats:
    """Return a block's leading directions, scaled so that its images have a mean squared length of 1."""
    rng = np.random.default_rng(0)
    count = width = block.shape[1]
    span = np.eye(width, dtype=np.float32) if width <= 2 * _BLOCK_WIDTH else None
    if span is None:
        count = _BLOCK_WIDTH
        span = rng.standard_normal((width, count + 16), np.float32)
        for _ in range(2):
            span = linalg.qr(block.T @ (block @ span), mode="economic", check_finite=False)[0]
        block = block @ span
    variances, axes = np.linalg.eigh((block.T @ block).astype(np.float64) / len(block))
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    if variances[0] < 1e-10 or len(block) <= _TOO_FEW:  # Nothing shows yet that one direction is better than another.
        axes = linalg.qr(rng.standard_normal((width, count), np.float32), mode="economic")[0]
        return axes / np.float32(np.sqrt(count))
    keep = variances > 1e-5 * variances[0]
    return span @ (axes[:, keep] / np.sqrt(variances[keep].sum())).astype(np.float32)


def _group_axes(points: Floats, guide: Floats, job: Job) -> Floats:
    """Return the directions in which the folder varies most, relative to how much neighbours in ``guide`` differ."""
    count = min(_NEIGHBOURS, len(points) // 8)
    total = (points.T @ points).astype(np.float64) / len(points)
    local = np.zeros_like(total)
    if count:
        halves = np.einsum("ij,ij->i", guide, guide) / 2

        def neighbours(part: slice) -> NDArray[np.intp]:
            return np.argpartition(halves - guide[part] @ guide.T, count, axis=1)[:, : count + 1]

        near = in_chunks(neighbours, np.empty((len(points), count + 1), np.intp), 500, job, _STEP)
        degrees = (np.bincount(near.ravel(), minlength=len(points)) + count + 1).astype(np.float32)
        crossed = points.T @ sum(points[column] for column in near.T)
        local += ((points.T * degrees) @ points - crossed - crossed.T) / (2 * count * len(points))
    # With few images for their dimensions, neighbours' differences are a poor estimate, and count for less.
    shrinkage = _SHRINKAGE + len(total) / len(points)
    local += np.eye(len(total)) * (
        shrinkage * np.trace(local) / len(total) + 1e-4 * np.trace(total) / len(total) + 1e-9
    )
    # SciPy solves this in one call, but holds the GIL meanwhile, which stalls a window.
    whitening = np.linalg.inv(np.linalg.cholesky(local)).T
    axes = np.linalg.eigh(whitening.T @ total @ whitening)[1]
    return (whitening @ axes[:, ::-1][:, :_GROUP_WIDTH]).astype(np.float32)


def _block_axes(scores: Sequence[Floats], room: int) -> list[Floats]:
    """Return a view of each block: its leading components, partly whitened so that minor traits are heard."""
    sizes = np.array([score.shape[1] for score in scores])
    shares = np.sqrt(sizes) * np.where(np.arange(len(sizes)) == 0, 1.5, 1)
    widths = np.minimum(sizes, np.maximum(1, (room - len(scores)) * shares / shares.sum()).astype(int))
    axes = []
    for score, start, width in zip(scores, np.cumsum(sizes) - sizes, widths, strict=True):
        variances = np.mean(score[:, :width] ** 2, axis=0)
        axes.append(
            np.eye(sizes.sum(), width, -start, np.float32) / (variances + 0.1 * variances.mean() + 1e-12) ** _WHITENING
        )
    return axes


def _scene_axes(scores: Sequence[Floats], basis: Floats) -> Floats:
    """Return the leading components of some columns of the first block, whose rows of its basis are ``basis``.

    They are not whitened: what fills much of many pictures is then what counts most.
    """
    columns = scores[0] @ basis.T
    axes = basis.T @ np.linalg.eigh((columns.T @ columns).astype(np.float64))[1][:, ::-1][:, :_SCENE_WIDTH]
    return np.pad(axes, ((0, sum(score.shape[1] for score in scores[1:])), (0, 0))).astype(np.float32)


def _as_view(components: Floats, axes: Floats) -> Floats:
    mixing, lift = _lifted(components, axes)
    return unit(components @ mixing + lift)


def _lifted(components: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Scale a view to a mean squared length of 1, and add its constant coordinate.

    In many dimensions length says little, and the constant is small. In a few, it says as much as direction.
    """
    variances = np.mean((components @ axes).astype(np.float64) ** 2, axis=0)
    if variances.sum() < 1e-10:
        axes, variances = axes / np.abs(axes).max(), np.ones(1)
    dimensions = variances.sum() ** 2 / (variances**2).sum()
    mixing = np.column_stack([axes / np.sqrt(variances.sum()), np.zeros(len(axes))])
    return mixing.astype(np.float32), np.append(np.zeros(axes.shape[1]), min(1.0, 2 / dimensions)).astype(np.float32)
