"""From a sample to a partition for each count: DCPSO searches, EM shapes the classes, and one count is chosen."""

from dataclasses import dataclass, replace

import numpy as np

from napari_flock.clustering.kmeans import nearest, squared_distances
from napari_flock.clustering.mixture import Mixture, one_hot, posteriors
from napari_flock.clustering.optimizers import Swarm
from napari_flock.clustering.search import Candidate, score, search_by_index, search_each_count
from napari_flock.clustering.validity import TURI_C, bind_index
from napari_flock.execution import Job, one_blas_thread
from napari_flock.pixels.counting import Choice, ambiguity, choose_count, weigh
from napari_flock.pixels.sampling import Sample
from napari_flock.pixels.settings import Settings
from napari_flock.pixels.space import FeatureSpace, fit_space
from napari_flock.pixels.summary import Summary

_SEARCH_POINTS = 1024
_EM_STEPS = 12
_EM_STEPS_WHEN_FINE = 3  # A fine partition starts nearer to where EM would take it.
_FINE = 9
_ISLAND_POINTS = 8
_ISLAND_AMBIGUITY = 0.02


@dataclass(frozen=True, eq=False)
class Fit:
    """The feature space, the classes for each count from the darkest on, and the choice of count."""

    space: FeatureSpace
    partitions: dict[int, Mixture]
    choice: Choice


def fit_classes(sample: Sample, settings: Settings, job: Job) -> Fit:
    """Find the partitions of a corrected sample."""
    with one_blas_thread:
        space = fit_space(sample, plain=settings.validity != "auto")
        summary = Summary(sample, space)
        counts = np.array(sorted({*range(1, settings.max_clusters + 1), settings.n_clusters or 1}))
        starts = search(summary.clean.points, summary.clean.weights, counts, settings, job.part(0.1, 0.5))
        if settings.validity == "auto":
            partitions, choice = _by_evidence(summary, starts, space.takes_root, job.part(0.5, 1))
            if choice.count < (least := _count_beside_gaps(sample, space, settings, job.part(1, 1))) <= max(partitions):
                choice = choice.raised_to(min(count for count in partitions if count >= least))
        else:
            partitions, choice = _by_index(space.project(sample.values[:, :1024]), starts, settings, job.part(0.5, 1))
        return Fit(space, {count: _darkest_first(summary, partitions[count]) for count in choice.scores}, choice)


def _count_beside_gaps(sample: Sample, space: FeatureSpace, settings: Settings, job: Job) -> int:
    """Return one class for the pixels beyond a huge gap, and as many as the rest would have without them."""
    if space.gaps is None:
        return 1
    start, end, _ = space.gaps
    beyond = sample.patches[:, end > start] > ((start + end) / 2)[end > start, None]
    unusual = (beyond != (beyond[0].mean(axis=1, keepdims=True) > 0.5)).any(axis=1)
    usual = ~unusual.any(axis=0)  # With all their neighbours, whose steps would pass for structure.
    if usual.mean() < 0.5 or unusual.all(axis=0).sum() < _ISLAND_POINTS:
        return 1
    choice = fit_classes(sample.take(usual), settings, job).choice
    return 1 + (choice.count if choice.is_clear else 1)


def fit_halves(sample: Sample, space: FeatureSpace, settings: Settings) -> Mixture | None:
    """Return the best division of a sample in two, the darker first; None if its pixels are all the same."""
    summary = Summary(sample, space)
    starts = search(summary.clean.points, summary.clean.weights, np.array([2]), settings, Job())
    if 2 not in starts:
        return None
    _, memberships = _shaped(summary, starts[2])
    return _darkest_first(summary, _for_pixels(summary, memberships, starts[2]))


def search(
    points: np.ndarray, weights: np.ndarray, counts: np.ndarray, settings: Settings, job: Job
) -> dict[int, Candidate]:
    """Return DCPSO's centres for each count, from which every partition starts."""
    return search_each_count(
        np.ascontiguousarray(points[:, :_SEARCH_POINTS]),
        weights[:_SEARCH_POINTS] / weights[:_SEARCH_POINTS].sum(),
        counts,
        max(settings.max_clusters, counts.max()) + 4,
        Swarm(optimizer=settings.optimizer, swarm_size=settings.swarm_size, patience=2, tolerance=0.02),
        np.random.default_rng(settings.random_state),
        job=job,
    )


def _by_evidence(
    summary: Summary, starts: dict[int, Candidate], is_skewed: bool, job: Job
) -> tuple[dict[int, Mixture], Choice]:
    memberships, evidence = {}, {}
    for done, (count, start) in enumerate(starts.items()):
        job.report(done / len(starts), "Shaping classes")
        mixture, memberships[count] = _shaped(summary, start)
        evidence[count] = weigh(summary, mixture, memberships[count])
    # Least squared error may cut a large class and join two small ones, where the next count has them all.
    for count in reversed(starts):
        if count + 1 in starts and evidence[count].cuts_noise and evidence[count + 1].fit > evidence[count].fit:
            trial = summary.clean.fit(_without_a_cut(memberships[count + 1], summary.clean.weights), 1)
            if (weighed := weigh(summary, *trial)).is_resolved and weighed.fit > evidence[count].fit:
                memberships[count], evidence[count] = trial[1], weighed
    choice = choose_count(summary, evidence, is_skewed)

    # A small class adds little to any score, however distinct it is. Those that the finest partition has
    # found join the chosen one, and each finer one that lacks them.
    islands = _islands(summary, memberships[max(memberships)], evidence[max(evidence)].ambiguity)
    grown = {count: _with_islands(summary, memberships[count], islands) for count in starts if count >= choice.count}
    best = len(grown[choice.count])
    if best != choice.count and best in starts:
        memberships |= {len(item): item for item in grown.values() if len(item) in starts} | {best: grown[choice.count]}
        choice = choice.raised_to(best)
    return {count: _for_pixels(summary, memberships[count], starts[count]) for count in starts}, choice


def _shaped(summary: Summary, start: Candidate) -> tuple[Mixture, np.ndarray]:
    labels, _ = nearest(squared_distances(summary.clean.points, start.centres))
    return summary.clean.fit(
        one_hot(labels, len(start.centres)), _EM_STEPS if len(start.centres) < _FINE else _EM_STEPS_WHEN_FINE
    )


def _without_a_cut(memberships: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the memberships with the two classes joined that overlap most."""
    overlap = (memberships * weights) @ memberships.T / (memberships @ weights + 1e-12)
    kept, joined = np.unravel_index((overlap - 2 * np.eye(len(overlap))).argmax(), overlap.shape)
    memberships = memberships.copy()
    memberships[kept] += memberships[joined]
    return np.delete(memberships, joined, axis=0)


def _for_pixels(summary: Summary, memberships: np.ndarray, start: Candidate) -> Mixture:
    """Return the classes as single pixels show them, or nearest-centre ones if a class would win no pixel."""
    mixture = summary.raw.estimate(memberships)
    if summary.is_multispectral:  # As in remote sensing's usual classifier: a cover is no less likely for being rare.
        mixture = replace(mixture, shares=np.full(len(mixture), 1 / len(mixture)))
    winners, _ = nearest(mixture.costs(summary.raw.points))
    return (
        mixture if np.bincount(winners, minlength=len(mixture)).all() else _nearest_centre(start.centres, start.value)
    )


def _nearest_centre(centres: np.ndarray, squared_error: float) -> Mixture:
    return Mixture.around(centres, squared_error / centres.shape[1] + 1e-5)


def _islands(summary: Summary, finest: np.ndarray, ambiguities: np.ndarray) -> list[np.ndarray]:
    members = finest[ambiguities < _ISLAND_AMBIGUITY] > 0.5
    return list(members[members.sum(axis=1) >= _ISLAND_POINTS])


def _with_islands(summary: Summary, memberships: np.ndarray, islands: list[np.ndarray]) -> np.ndarray:
    fitter = summary.clean
    for island in islands:
        host = memberships[(memberships @ island).argmax()]
        if host @ (island * fitter.weights) < 0.5 * host @ fitter.weights:
            mixture = fitter.estimate(np.vstack([memberships * ~island, island]))
            trial, widths = posteriors(mixture.costs(fitter.points)), mixture.covariances.trace(axis1=1, axis2=2)
            # A few scattered outliers stand apart as well, but only a class is as tight as the others.
            if (
                ambiguity(trial, fitter.weights)[-1] < 5 * _ISLAND_AMBIGUITY
                and widths[-1] < 1.25 * widths @ mixture.shares
            ):
                memberships = trial
    return memberships


def _by_index(
    points: np.ndarray, starts: dict[int, Candidate], settings: Settings, job: Job
) -> tuple[dict[int, Mixture], Choice]:
    index = bind_index(settings.validity, points, np.ones(points.shape[1]), TURI_C)
    swarm = Swarm(optimizer=settings.optimizer, swarm_size=settings.swarm_size)
    found = search_by_index(
        points, index, settings.max_clusters, swarm, np.random.default_rng(settings.random_state), job=job
    )
    rated = {count: Candidate(start.centres, score(index, start.centres)) for count, start in starts.items()}
    rated |= {count: item for count, item in found.items() if count in rated and item.value < rated[count].value}
    # Scores are logarithms, so that a lead is a ratio. An index cannot rate one class, which comes last.
    scores = {count: -np.log(item.value + 1e-9) for count, item in rated.items()}
    lowest = min((value for value in scores.values() if np.isfinite(value)), default=1.0) - 1
    choice = Choice.best_of({count: max(value, lowest) for count, value in scores.items()}, 0.5, len(rated) > 1)
    return {count: _nearest_centre(item.centres, starts[count].value) for count, item in rated.items()}, choice


def _darkest_first(summary: Summary, mixture: Mixture) -> Mixture:
    labels, _ = nearest(mixture.costs(summary.clean.points))
    weights = summary.clean.weights
    sums, sizes = (np.bincount(labels, values, len(mixture)) for values in (weights * summary.brightness, weights))
    brightness = np.divide(sums, sizes, out=np.full(len(mixture), np.inf), where=sizes > 0)
    return mixture.take(np.lexsort([mixture.means[:, 0], brightness]))
