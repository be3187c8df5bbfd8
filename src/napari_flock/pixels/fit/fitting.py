"""From a sample to classes for each count, and the choice of one count by its score."""

from dataclasses import replace
from functools import partial

import numpy as np

from napari_flock.clustering.mixture import Mixture
from napari_flock.clustering.optimizers import Swarm
from napari_flock.clustering.search import Candidate, index_value, search_by_index
from napari_flock.clustering.validity import TURI_C, bind_index
from napari_flock.execution import Job, one_blas_thread
from napari_flock.pixels.classes.choice import CLEAR_LEAD, CountChoice, Redraws
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.fit.evidence import evidence_for
from napari_flock.pixels.fit.partitions import Partition, find_partitions, search, shaped
from napari_flock.pixels.fit.score import score
from napari_flock.pixels.fit.summary import Summary
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.space import FeatureSpace, fit_space
from napari_flock.pixels.settings import Settings

_REDRAWS = 10  # Each is a whole search, and tenths are fine enough to tell a firm choice from a close one.
_INDEX_POINTS = 1024  # Dunn's index compares every pair of points.


def fit_classes(sample: Sample, settings: Settings, job: Job) -> FoundClasses:
    """Find the partitions of a corrected sample."""
    with one_blas_thread:
        space = fit_space(sample, plain=settings.validity != "auto")
        summary = Summary(sample, space)
        if settings.validity == "auto":
            found, scores = _by_score(summary, settings, job)
            mixtures = {count: found[count].for_pixels() for count in scores}
        else:
            mixtures, scores = _by_index(summary, settings, job)
    count = _best(scores, settings)
    is_clear = count > 1 and scores[count] - scores[1] >= CLEAR_LEAD
    return FoundClasses(
        space, mixtures, CountChoice(scores, count, is_clear, Redraws(partial(_redrawn, sample, space, settings)))
    )


def fit_halves(sample: Sample, space: FeatureSpace, settings: Settings) -> Mixture | None:
    """Return the best division of a sample in two, the darker first; None if its pixels are all the same."""
    summary = Summary(sample, space)
    starts = search(summary, np.array([2]), settings, Job())
    return shaped(summary, starts[2].centres).for_pixels() if 2 in starts else None


def _best(scores: dict[int, float], settings: Settings) -> int:
    return max((count for count in scores if count <= settings.max_clusters), key=scores.__getitem__)


def _redrawn(sample: Sample, space: FeatureSpace, settings: Settings) -> list[int]:
    """Return the count that the whole search chooses on each of some bootstrap samples, with another seed each."""
    rng, counts = np.random.default_rng(settings.random_state), []
    with one_blas_thread:
        for _ in range(_REDRAWS):
            summary = Summary(sample, space, rng.integers(len(sample), size=len(sample)))
            seeded = replace(settings, random_state=int(rng.integers(2**31)))
            _, scores = (_by_score if settings.validity == "auto" else _by_index)(summary, seeded, Job())
            counts.append(_best(scores, settings))
    return counts


def _offered(settings: Settings) -> list[int]:
    return sorted({*range(1, settings.max_clusters + 1), settings.n_clusters or 1})


def _by_score(summary: Summary, settings: Settings, job: Job) -> tuple[dict[int, Partition], dict[int, float]]:
    found = find_partitions(summary, settings, job)
    scores = score(evidence_for(found))
    best = {len(found[at]): at for at in scores.argsort(kind="stable")}
    counts = [count for count in _offered(settings) if count in best]
    return {count: found[best[count]] for count in counts}, {count: float(scores[best[count]]) for count in counts}


def _by_index(summary: Summary, settings: Settings, job: Job) -> tuple[dict[int, Mixture], dict[int, float]]:
    """Run the thesis's search on a validity index. A score is minus the index's logarithm."""
    starts = search(summary, np.array(_offered(settings)), settings, job.part(0, 0.4))
    points = summary.pixels(_INDEX_POINTS)
    index = bind_index(settings.validity, points, np.ones(points.shape[1]), TURI_C)
    swarm = Swarm(optimizer=settings.optimizer, swarm_size=settings.swarm_size)
    rng = np.random.default_rng(settings.random_state)
    found = search_by_index(points, index, settings.max_clusters, swarm, rng, job=job.part(0.4, 1))
    rated = {count: Candidate(start.centres, index_value(index, start.centres)) for count, start in starts.items()}
    rated |= {count: item for count, item in found.items() if count in rated and item.value < rated[count].value}
    mixtures = {
        count: summary.darkest_first(Mixture.around(item.centres, starts[count].value / len(points) + 1e-5))
        for count, item in rated.items()
    }
    return mixtures, {count: -float(np.log(item.value + 1e-9)) for count, item in rated.items()}
