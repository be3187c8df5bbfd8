"""From painted and unpainted pixels to a classifier."""

from collections.abc import Sequence

import numpy as np

from napari_flock.execution import one_blas_thread
from napari_flock.pixels.describe.described import KINDS
from napari_flock.pixels.describe.filters import principal_axes
from napari_flock.pixels.lesson import weighing
from napari_flock.pixels.lesson.claims import Claims, with_found_classes
from napari_flock.pixels.lesson.kernel import KernelClassifier
from napari_flock.pixels.lesson.rows import DAB, Rows, at_most, evenly
from napari_flock.pixels.lesson.weighing import Metric, Painted, Task, likeness, squared_distances

MOST_ROWS = 4096
_MOST_CENTRES = 256  # Labelling takes time in proportion to them.
_ROWS_FOR_A_CENTRE = 7.5  # Neighbours say much the same: a dab of 29 pixels has four centres.
_LEAST_CENTRES = 3
_PRESUMED = 0.04  # Of a centre, for each unpainted pixel in a found class: a large class is not lightly overrun.
_DOUBTFUL = 0.4  # Of the way to a correction's border. Counting these as found too cost new classes 0.02 of Dice.
_CENTRES_IN_DOUBT = 12
_NARROWER = 1.8  # Than the kernel that suits a few dabs. Many unpainted pixels bear it, and small spots need it.
# With these three and those centres, nine dabs on MS lesions give a Dice that is about 0.1 higher.
_WHITENED, _PRIOR_POWER, _WHITENING_RIDGE = 1.44, 0.25, 0.01
_MOST_WEIGHED = 1024  # Unpainted pixels. More change no weight.
_LEAST_SPREAD = 2.0  # In the steps to which features are rounded.


def learn(
    painted: Rows, unpainted: Rows, columns: Sequence[tuple[str, float]], kept: Sequence[int]
) -> tuple[KernelClassifier, tuple[int, ...]] | None:
    """Return a classifier, and for each of its classes the code that it gives, or 0 if it leaves a pixel as found.

    ``columns`` are as in a `Description`, and ``kept`` gives the code of each found class, if those are to stay.
    There is no classifier if the examples only confirm the found classes.
    """
    if kept and (np.array([0, *kept])[painted.found] == painted.codes).all():
        return None
    painted = painted.take(at_most(painted.codes, MOST_ROWS))
    means, factors, shares = standardised(painted, unpainted, columns)
    points, others = ((rows.features[:, : len(columns)] - means) * factors for rows in (painted, unpainted))
    kinds, constants = np.array([list(KINDS).index(kind) for kind, _ in columns]), weighing.learned()
    task = Task(None, None, None, others[:_MOST_WEIGHED].astype(float), kinds, shares)
    groups, targets, claims = painted.strokes, painted.codes.astype(int), None
    with one_blas_thread:
        if kept:
            stretch = weighing.prior_weights(constants, task) ** 0.5
            claims = with_found_classes(
                painted, unpainted, np.array([0, *kept]), points * stretch, others * stretch, kinds
            )
            points, groups, targets = np.concatenate([points, others])[claims.positions], claims.groups, claims.targets
        outputs, targets = np.unique(targets, return_inverse=True)
        classes = np.eye(len(outputs))[targets]
        centres, counts, sizes = centres_among(groups * len(outputs) + targets, targets)
        task = task._replace(examples=points[centres].astype(float), classes=classes[centres], sizes=sizes[centres])
        metric = weighing.metric_for(constants, task)
        if claims is not None:
            metric = metric._replace(weights=metric.weights * _NARROWER)
            metric = metric if claims.plain else _with_small_differences(metric, others, stretch)
        rows, sample = Painted(metric.place(points), classes, sizes), metric.place(task.unpainted)
        places = rows.places[centres]
        goals, trust = weighing.goals_for(constants, 1, Painted(places, task.classes, task.sizes), sample, rows)
        if claims is None:
            coefficients = _regressed(constants, places, rows.places, goals, counts * trust)
            alike = likeness(squared_distances(sample, places))
            offsets = weighing.offsets_for(constants, task.classes, coefficients, alike)
        else:
            rest, (their_goals, their_say, nearest) = metric.place(others), _presumed(claims, outputs)
            places, every = np.concatenate([places, rest[nearest]]), np.concatenate([rows.places, rest])
            goals, say = np.concatenate([goals, their_goals]), np.concatenate([counts * trust, their_say])
            coefficients = _regressed(constants, places, every, goals, say)
            offsets = np.exp(constants["level"]) * coefficients.sum(axis=0)
    metric = Metric(*(each if each is None else np.asarray(each, np.float32) for each in metric))
    single = (np.asarray(each, np.float32) for each in (places, coefficients, offsets))
    return KernelClassifier(means, factors, metric, *single), tuple(outputs.clip(0).tolist())


def _with_small_differences(metric: Metric, others: np.ndarray, stretch: np.ndarray) -> Metric:
    """Return the metric with a half-whitened distance added to its own.

    The features vary most between the found classes. What a correction is about, such as a lesion, varies little.
    """
    gentle = stretch**_PRIOR_POWER * (stretch > 0)
    gentle /= np.linalg.norm(gentle)
    variances, axes = principal_axes(others * gentle)
    whitening = gentle[:, None] * axes / (variances + _WHITENING_RIDGE) ** 0.25
    spread = (others @ whitening).var(axis=0).sum() + 1e-9
    added = whitening @ whitening.T * (_WHITENED * metric.weights @ metric.weights / spread)
    whole = np.linalg.cholesky(np.diag(metric.weights**2) + added)
    weights = np.linalg.norm(whole, axis=1)
    return metric._replace(weights=weights, mixing=whole / weights[:, None])


def _presumed(claims: Claims, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the goals and weights of the unpainted pixels, and some that nearly went with a correction.

    Those have no say, being in doubt, but as centres they let the border bend there.
    """
    (left,) = np.nonzero(claims.presumed < 0)
    has_say = (claims.presumed > 0) | ((claims.presumed < 0) & (claims.gains <= _DOUBTFUL))
    nearest = left[np.argsort(-claims.gains[left], kind="stable")[: 4 * _CENTRES_IN_DOUBT : 4]]
    return (claims.presumed[:, None] == outputs) - 1 / len(outputs), _PRESUMED * has_say, nearest


def standardised(
    painted: Rows, unpainted: Rows, columns: Sequence[tuple[str, float]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's mean and inverse spread in the images, and its share, or 0 if it never varies."""
    # A few examples count too, or a class that is too small to be sampled could lie infinitely far out.
    both = np.concatenate([unpainted.features, painted.features[at_most(painted.codes, 16)]])[:, : len(columns)]
    means, spreads = both.mean(axis=0, dtype=float), both.std(axis=0, dtype=float)
    varies = (spreads > _LEAST_SPREAD) | (spreads == spreads.max())
    factors = 1 / np.maximum(spreads, _LEAST_SPREAD)
    return means.astype(np.float32), factors.astype(np.float32), varies * np.array([share for _, share in columns])


def centres_among(groups: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows that stand for their groups, what each row counts for beside one, and its group's size."""
    centres = evenly(groups, lambda sizes: np.maximum(sizes / _ROWS_FOR_A_CENTRE, _LEAST_CENTRES))
    _, of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    counts = (np.bincount(of_row[centres]) / sizes)[of_row]
    return centres[at_most(targets[centres], _MOST_CENTRES)], counts, sizes[of_row] / DAB


def _regressed(
    constants: weighing.Constants, centres: np.ndarray, places: np.ndarray, targets: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return the coefficients of the centres with which kernel ridge regression fits all the rows (Nystrom's way)."""
    level, ridge = float(np.exp(constants["level"])), float(np.exp(constants["ridges"][1]))
    alike, among = (likeness(squared_distances(each, centres)) + level for each in (places, centres))
    weighted = alike.T * counts
    return np.linalg.solve(weighted @ alike + ridge * among + 1e-6 * np.eye(len(centres)), weighted @ targets)
