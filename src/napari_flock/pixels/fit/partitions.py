"""Partitions of a summary for each count, from the swarm's centres and from joining finer classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_flock.clustering.kmeans import nearest, squared_distances
from napari_flock.clustering.mixture import Mixture, one_hot
from napari_flock.clustering.optimizers import Swarm
from napari_flock.clustering.search import Candidate, search_each_count
from napari_flock.execution import Job
from napari_flock.pixels.fit.summary import Summary
from napari_flock.pixels.settings import Settings

_SEARCH_POINTS = 1024  # The centres are only starts: EM then sees all the summary's points.
_SPARE = 4  # More centroids than classes, so that the pool leaves a choice, and the finest partition room for tails.
_MOST_SEARCHED = 8  # Above this count, joining finer classes nearly always gives the likelier partition.
_MOST_RIVALLED = 4  # With so few classes, the likeliest partition often spends one on a tail and joins two real ones.
_EM_STEPS = 12  # Thirty steps agree no better with true classes; five agree worse.
_EM_STEPS_IF_BALANCED = 8  # Shares are held, so there is less to settle. The score was fitted with this.
_EM_STEPS_AFTER_JOINING = 3  # All classes but one have settled already. The score was fitted with this.


@dataclass(frozen=True, eq=False)
class Partition:
    """Classes of a summary's denoised points: their Gaussians, and each point's (K, n) memberships."""

    mixture: Mixture
    memberships: np.ndarray
    summary: Summary
    is_balanced: bool = False

    def __len__(self) -> int:
        return len(self.mixture)

    @cached_property
    def assigned(self) -> tuple[np.ndarray, np.ndarray]:
        """Each point's likeliest class, and its cost there."""
        return nearest(self.mixture.costs(self.summary.clean.points))

    @cached_property
    def density(self) -> float:
        """A point's mean log-likelihood under the whole mixture, in nats."""
        return -float((self.assigned[1] + np.log(self.memberships.max(axis=0))) @ self.summary.clean.weights)

    @cached_property
    def overlaps(self) -> np.ndarray:
        """The (K, K) chances that a point of the row's class would be drawn into the column's."""
        weighted = self.memberships * self.summary.clean.weights.astype(np.float32)
        return weighted @ self.memberships.T / (weighted.sum(axis=1)[:, None] + 1e-12)

    @cached_property
    def of_pixels(self) -> Mixture:
        """The Gaussians of the same memberships, on the pixels' own features."""
        return self.summary.raw.estimate(self.memberships)

    def joined(self) -> "Partition":
        """Return the partition with one class fewer: the one that overlaps another most has joined it."""
        gone, kept = np.unravel_index((self.overlaps - 2 * np.eye(len(self))).argmax(), self.overlaps.shape)
        memberships = self.memberships.copy()
        memberships[kept] += memberships[gone]
        steps = _EM_STEPS_AFTER_JOINING if len(self) <= _MOST_SEARCHED + 1 else 1
        return Partition(*self.summary.clean.fit(np.delete(memberships, gone, axis=0), steps), self.summary)

    def for_pixels(self) -> Mixture:
        """Return the classes as single pixels show them, the darkest first."""
        summary, mixture = self.summary, self.of_pixels
        # As in remote sensing's usual classifier, a cover is no less likely for being rare.
        mixture = mixture.with_equal_shares() if summary.is_multispectral or self.is_balanced else mixture
        if not np.bincount(nearest(mixture.costs(summary.raw.points))[0], minlength=len(self)).all():
            # A class that would win no pixel at least gets those nearest to it.
            spread = mixture.shares @ mixture.covariances.trace(axis1=1, axis2=2) / mixture.means.shape[1]
            mixture = Mixture.around(mixture.means, spread)
        return summary.darkest_first(mixture)


def search(summary: Summary, counts: np.ndarray, settings: Settings, job: Job) -> dict[int, Candidate]:
    """Return DCPSO's centres for each count."""
    points, weights = summary.clean.points[:, :_SEARCH_POINTS], summary.clean.weights[:_SEARCH_POINTS]
    return search_each_count(
        np.ascontiguousarray(points),
        weights / weights.sum(),
        counts,
        max(settings.max_clusters, counts.max()) + _SPARE,
        Swarm(optimizer=settings.optimizer, swarm_size=settings.swarm_size, patience=2, tolerance=0.02),
        np.random.default_rng(settings.random_state),
        job=job,
    )


def shaped(summary: Summary, centres: np.ndarray, *, balanced: bool = False) -> Partition:
    """Return the Gaussians that EM makes of the points nearest to each centre."""
    labels, _ = nearest(squared_distances(summary.clean.points, centres))
    steps = _EM_STEPS if len(centres) <= _MOST_SEARCHED else _EM_STEPS_AFTER_JOINING
    fitted = summary.clean.fit(
        one_hot(labels, len(centres)), _EM_STEPS_IF_BALANCED if balanced else steps, balanced=balanced
    )
    return Partition(*fitted, summary, balanced)


def find_partitions(summary: Summary, settings: Settings, job: Job) -> list[Partition]:
    """Return partitions in the order of their counts, from 1 on and as far as the summary has different points.

    Least squared error tends to cut a large class and to miss a small one. Joining the classes of a fine partition
    has the opposite faults. A high count takes the likelier of the two; a low one keeps both, and a balanced one.
    """
    # The score was fitted with the default's finest partition to compare with, so a lower limit does not coarsen it.
    finest = max(settings.max_clusters, settings.n_clusters or 0, Settings.max_clusters)
    starts = search(summary, np.append(np.arange(_MOST_SEARCHED) + 1, finest), settings, job.part(0, 0.3))
    found = [likeliest := shaped(summary, starts[max(starts)].centres)]
    for count in range(max(starts) - 1, 0, -1):
        job.report(1 - 0.7 * count / max(starts), "Shaping classes")
        rivals = [likeliest.joined(), *([shaped(summary, starts[count].centres)] if count in starts else [])]
        likeliest = max(rivals, key=lambda partition: partition.density)
        if 1 < count <= _MOST_RIVALLED and count in starts:
            found += [*rivals, shaped(summary, starts[count].centres, balanced=True)]
        else:
            found.append(likeliest)
    return found[::-1]
