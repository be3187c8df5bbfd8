"""How much each feature counts, judged by the examples and by the unpainted pixels.

A few strokes cannot say which of sixty features matter: held-out strokes are too few, and corrections are by nature
unlike the strokes before them. So a first classifier, with the same weights for any image, labels a sample of the
unpainted pixels. A small network then rates each feature by how it spreads within and between the classes, among the
examples and in that sample. Its constants, in ``learned.json``, were fitted on simulated strokes by differentiating
through this module, which therefore keeps to operations that other array libraries have too.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from napari_flock.pixels.describe.described import KINDS

Constants = Mapping[str, Any]

VIEWS = list(dict.fromkeys(view for view, _ in KINDS.values()))
_VIEW_OF_KIND = np.eye(len(VIEWS), dtype=np.float32)[[VIEWS.index(view) for view, _ in KINDS.values()]]
_SETTLING_STEPS = 3
# With more freedom the fit learns to ignore typical strokes, and a map then flips whole after one correction.
_MOST_LIFT, _MOST_TRUST = 0.5, 4.0
_ABSENT = 50.0  # Taken off the scores of a class that has no examples.


class Task(NamedTuple):
    """Standardised ``examples`` (M, D) with their one-hot ``classes`` (M, K), and ``unpainted`` pixels (n, D).

    ``sizes`` are as in `Painted`.
    ``kinds`` (D,) are positions in `KINDS`, and ``shares`` are each feature's share of its kind. A feature whose
    share is 0, and a row or column of ``classes`` that is all 0, take no part.
    """

    examples: Any
    classes: Any
    sizes: Any
    unpainted: Any
    kinds: Any
    shares: Any


class Metric(NamedTuple):
    """The place of standardised features x, in which distance tells classes apart.

    It is x times the ``weights`` (D,), followed by ``pull`` times the chances of the classes under the linear rule
    ``x @ slopes + biases``. Those are the same throughout a dense group of pixels, and so hold it together.
    A ``mixing`` (D, D), whose rows have length 1, acts on the weighed features.
    """

    weights: Any
    slopes: Any
    biases: Any
    pull: Any
    mixing: Any = None

    def place(self, points: Any) -> Any:
        """Return the places of (n, D) points."""
        chances, weighed = softmax(points @ self.slopes + self.biases), points * self.weights
        weighed = weighed if self.mixing is None else weighed @ self.mixing
        return points.__array_namespace__().concat([weighed, chances * self.pull], axis=1)


@cache
def learned() -> Constants:
    """Return the fitted constants."""
    stored = json.loads(files(__package__).joinpath("learned.json").read_text(encoding="utf-8"))
    return {name: np.array(value, np.float32) for name, value in stored.items()}


def squared_distances(first: Any, second: Any) -> Any:
    """Return the (n, m) squared distances between the rows of two arrays."""
    return ((first * first).sum(1)[:, None] + (second * second).sum(1) - 2 * first @ second.T).clip(0)


def likeness(squares: Any) -> Any:
    """Return the kernel (1 + d / 4) ** -4 of squared distances: near exp(-d), and quicker."""
    root = 1 / (1 + (squares + 1e-3) ** 0.5 / 4)
    return (root * root) * (root * root)


def softmax(scores: Any) -> Any:
    """Return the chances, along the last axis, whose logarithms are the scores."""
    raised = scores.__array_namespace__().exp(scores - scores.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


def prior_weights(constants: Constants, task: Task) -> Any:
    """Return the share that each feature has in squared distances before any example is seen."""
    xp = task.shares.__array_namespace__()
    views = xp.asarray(_VIEW_OF_KIND)[task.kinds]
    lacks_tokens = 1 - (views[:, -1] * (task.shares > 0)).max()
    exponent = views @ constants["share powers"] * xp.log(task.shares + 1e-4)
    logs = constants["prior"][task.kinds] + exponent + lacks_tokens * (views @ constants["without tokens"])
    weights = xp.exp(logs) * (task.shares > 0)
    return weights / weights.sum()


def metric_for(constants: Constants, task: Task) -> Metric:
    """Return the metric in which the final classifier compares pixels."""
    xp, present = task.shares.__array_namespace__(), task.classes.max(axis=0)
    prior, plenty = prior_weights(constants, task), plenty_of(task.classes)
    scales = xp.exp(constants["scales"] + constants["scale growth"] @ plenty)
    stretch = (prior + 1e-12) ** 0.5 * scales[0]
    examples, unpainted = task.examples * stretch, task.unpainted * stretch
    squares = squared_distances(examples, examples)
    goals, trust = goals_for(constants, 0, Painted(examples, task.classes, task.sizes), unpainted)
    inverse = xp.linalg.inv(gram(constants, 0, squares, task.classes, trust))
    coefficients = inverse @ goals
    scores = (likeness(squared_distances(unpainted, examples)) + xp.exp(constants["level"])) @ coefficients
    chances = softmax(scores * xp.exp(constants["sharpness"][0]) + (present - 1) * _ABSENT)

    evidence = _evidence(task, chances, prior, squares, inverse, coefficients)
    views = xp.asarray(_VIEW_OF_KIND)[task.kinds]
    of_views = (views.T * task.shares) @ evidence / (task.shares @ views + 1e-6)[:, None]
    usual, own = prior @ evidence, xp.log(task.shares + 1e-4)[:, None] / 3
    whole = xp.broadcast_to(xp.concat([plenty, usual[3:4]]), (len(prior), 3))
    inputs = xp.concat([evidence - usual, views @ of_views - usual, views, own, whole], axis=1)
    hidden = xp.tanh(inputs @ constants["hidden"] + constants["hidden biases"])
    weights = prior * xp.exp(inputs @ constants["direct"] + hidden @ constants["output"])
    roots = (weights / weights.sum() + 1e-12) ** 0.5

    slopes, biases = _settled(constants, task.unpainted * roots, chances, scores, present)
    pull = xp.exp(constants["pull"]) * _suit_a_linear_rule(examples, task.classes)
    return Metric(roots * scales[1], slopes * roots[:, None], biases, pull)


def _suit_a_linear_rule(examples: Any, classes: Any) -> Any:
    """Tell whether each class's mean is of that class. One with two looks may have its mean in a class between them."""
    means = (classes / (classes.sum(0) + 1e-6)).T @ examples
    nearest = (squared_distances(means, examples) + (1 - classes.sum(1)) * 1e9).argmin(axis=1)
    return (classes[nearest].diagonal() == classes.max(axis=0)).all()


class Painted(NamedTuple):
    """The ``places`` (n, E) of painted pixels, their one-hot ``classes``, and their strokes' ``sizes`` in dabs."""

    places: Any
    classes: Any
    sizes: Any


def goals_for(constants: Constants, stage: int, centres: Painted, unpainted: Any, rows: Painted | None = None) -> Any:
    """Return the (n, K) scores at which a classifier aims for some ``rows``, or for the ``centres``, and their weights.

    A correction is painted where a class looks least like itself. If it were given the full score, the border would
    leap halfway to the typical examples of the other class. So a second small network rates how typical each is.
    """
    xp, present, counts = unpainted.__array_namespace__(), centres.classes.max(axis=0), centres.classes.sum(0)
    members, even = centres.classes / (counts + 1e-6), present / present.sum()
    means = members.T @ centres.places
    apart = even @ squared_distances(means, means) @ even + 1e-4
    width = 2 * unpainted.var(axis=0).sum() + 1e-4

    def traits(some: Painted) -> Any:
        def lead(scores: Any) -> Any:
            return (scores * some.classes).sum(1) - (scores + (present * (1 - some.classes) - 1) * 1e4).max(axis=1)

        to_others = squared_distances(some.places, unpainted) / width
        crowds = (xp.log(likeness(to_others * narrowing).mean(axis=1) + 1e-3) / 2 for narrowing in (16, 256))
        by_means = xp.tanh(lead(-squared_distances(some.places, means) / apart) / 3)
        by_neighbours = lead(likeness(squared_distances(some.places, centres.places) / width * 16) @ members)
        return xp.stack([by_means, by_neighbours, *crowds, xp.log(some.sizes.clip(0.1, 1))], axis=1)

    usual = traits(centres)
    rows, own = (centres, usual) if rows is None else (rows, traits(rows))
    typical = members.T @ usual
    best = (usual[:, None] + (centres.classes[..., None] - 1) * 1e4).max(axis=0) * present[:, None]
    surplus = xp.log((counts + 1e-3) / (even @ counts)).clip(-1.5, 1.5)
    whole = xp.concat([xp.broadcast_to(plenty_of(centres.classes), (len(counts), 2)), surplus[:, None]], axis=1)
    inputs = [own - even @ typical, own - rows.classes @ best, own - rows.classes @ typical, rows.classes @ whole]
    inputs = xp.concat(inputs, axis=1)
    hidden = xp.tanh(inputs @ constants["goal hidden"][stage] + constants["goal hidden biases"][stage])
    rating = inputs @ constants["goal direct"][stage] + hidden @ constants["goal output"][stage]
    height, trust = xp.tanh(rating).T
    return (rows.classes - even) * (rows.classes.sum(1) * (1 + _MOST_LIFT * height))[:, None], _MOST_TRUST**trust


def plenty_of(classes: Any) -> Any:
    """Return the logarithms of the examples for each class and of the number of classes, each near 0 at its usual."""
    xp, count = classes.__array_namespace__(), classes.max(axis=0).sum()
    return xp.log(xp.stack([classes.sum() / count / 11, count / 3])).clip(-1.5, 1.5)


def gram(constants: Constants, stage: int, squares: Any, classes: Any, trust: Any) -> Any:
    """Return the matrix of kernel ridge regression, for the first classifier (0) or the final one (1)."""
    xp, used = squares.__array_namespace__(), classes.sum(1)
    alike = (likeness(squares) + xp.exp(constants["level"])) * used * used[:, None]
    return alike + xp.eye(len(used), dtype=squares.dtype) * xp.exp(constants["ridges"][stage]) / trust


def offsets_for(constants: Constants, classes: Any, coefficients: Any, alike: Any) -> Any:
    """Return each class's constant score, given how ``alike`` (n, M) unpainted pixels are to the examples.

    A class that would take much of the image is held back, since each class's overlap counts the same.
    """
    xp, present = classes.__array_namespace__(), classes.max(axis=0)
    level = xp.exp(constants["level"]) * coefficients.sum(0) + (present - 1) * _ABSENT
    shares = softmax((alike @ coefficients + level) * xp.exp(constants["sharpness"][1])).mean(axis=0)
    return (
        level + (constants["balance"][0] + constants["balance"][1:] @ plenty_of(classes)) * xp.log(shares + 0.01) / 10
    )


def _evidence(task: Task, chances: Any, prior: Any, squares: Any, inverse: Any, coefficients: Any) -> Any:
    """Return six numbers for each feature.

    They are its spread between and within classes among the examples, the same among the unpainted pixels, whether
    both tell the classes apart alike, and whether more weight would make the examples likelier.
    """
    xp, present, used = squares.__array_namespace__(), task.classes.max(axis=0), task.classes.sum(1)
    even = present / present.sum()

    def spreads(points: Any, members: Any) -> tuple[Any, Any, Any]:
        parts = members / (members.sum(0) + 1e-3)
        means = parts.T @ points
        apart = means - even @ means
        return apart, even @ apart**2, xp.abs(even @ (parts.T @ points**2 - means**2))

    def growth(pairs: Any) -> Any:
        distances = (squares + 0.01) ** 0.5
        pairs = pairs * used * used[:, None] * likeness(squares) / (distances * (1 + distances / 4))
        change = xp.abs(pairs.sum(1) @ task.examples**2 - ((pairs @ task.examples) * task.examples).sum(0))
        return change / (change @ prior + 1e-6) + 0.02

    (shown, *painted), (seen, *unpainted) = spreads(task.examples, task.classes), spreads(task.unpainted, chances)
    agreement = even @ (shown * seen) / ((painted[0] + 0.01) * (unpainted[0] + 0.01)) ** 0.5
    likelier = xp.tanh(xp.log(growth(coefficients @ coefficients.T) / growth(inverse)))
    return xp.stack([*(xp.log(each + 0.03) / 2 + 0.5 for each in painted + unpainted), agreement, likelier], axis=1)


def _settled(constants: Constants, points: Any, chances: Any, scores: Any, present: Any) -> tuple[Any, Any]:
    """Return a linear rule that has moved, by a few steps of EM, from the first classifier into gaps in the data."""
    xp, centre = points.__array_namespace__(), points.mean(axis=0)
    own, anchor, ridge, final = xp.exp(constants["settling"])
    points = points - centre
    total = points.T @ points / len(points) + ridge * xp.eye(len(centre), dtype=points.dtype)
    for _ in range(_SETTLING_STEPS):
        shares = chances.mean(axis=0) + 1e-4
        means = chances.T @ points / (shares[:, None] * len(points))
        slopes = xp.linalg.solve(total - (means.T * shares) @ means, means.T)
        biases = -(means * slopes.T).sum(1) / 2
        chances = softmax((points @ slopes + biases) * own + scores * anchor + (present - 1) * _ABSENT)
    return slopes * final, (biases - centre @ slopes) * final + (present - 1) * _ABSENT
