"""The scikit-learn estimator for dynamic clustering by binary particle swarm."""

from dataclasses import fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from napari_flock.clustering.estimator import CentroidClusterer
from napari_flock.clustering.optimizers import OPTIMIZERS, Swarm
from napari_flock.clustering.search import rate_counts, search_by_index, search_each_count
from napari_flock.clustering.validity import INDICES, TURI_C, OwnIndex, bind_index
from napari_flock.errors import InputError

_MOST_DUNN_SAMPLES = 8192  # Their pairwise distances are 67 million numbers.


class DCPSO(CentroidClusterer):
    """Dynamic clustering by binary particle swarm (Omran): finds the clusters and their number.

    A swarm chooses centroids from a pool, k-means refines them, and the rest of the pool is drawn again.

    Parameters
    ----------
    n_clusters : int, optional
        A fixed count. By default it is chosen.
    max_clusters : int, default=20
        The size of the pool, and so the largest count.
    validity : {"auto", "turi", "dunn", "s_dbw"} or callable, default="auto"
        What the swarm minimises. "auto" runs a swarm for each count and compares the refined partitions by
        Xie-Beni. A callable takes ``(X, centres, labels)`` and returns a value to minimise.
    optimizer : {"pso", "pso-lbest", "ga", "random"}, default="pso"
        "pso-lbest" grows a ring neighbourhood into the whole swarm.
    swarm_size : int, default=20
    p_ini : float, default=0.75
        The chance that a particle starts with a given centroid.
    inertia, cognitive, social : float, default=1.0, 1.49, 1.49
        The weights of a particle's velocity, its own best and its neighbourhood's best.
    max_velocity : float, default=4.0
    patience : int, default=10
        The iterations without gain after which a swarm stops.
    round_patience : int, default=2
        The rounds without gain after which the search stops. "auto" runs just this many.
    turi_c : float, default=25.0
        The weight of the term of Turi's index that counts against few clusters.
    max_samples : int, default=2048
        The search runs on a sample of this size.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    n_clusters_ : int
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
        In rising order of their mean.
    labels_ : ndarray of shape (n_samples,)
    validity_by_count_ : dict of int to float
        The index of the best partition found with each count; lower is better.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        max_clusters: int = 20,
        validity: str | OwnIndex = "auto",
        optimizer: str = Swarm.optimizer,
        swarm_size: int = Swarm.swarm_size,
        p_ini: float = Swarm.p_ini,
        inertia: float = Swarm.inertia,
        cognitive: float = Swarm.cognitive,
        social: float = Swarm.social,
        max_velocity: float = Swarm.max_velocity,
        patience: int = Swarm.patience,
        round_patience: int = 2,
        turi_c: float = TURI_C,
        max_samples: int = 2048,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_clusters = max_clusters
        self.validity = validity
        self.optimizer = optimizer
        self.swarm_size = swarm_size
        self.p_ini = p_ini
        self.inertia = inertia
        self.cognitive = cognitive
        self.social = social
        self.max_velocity = max_velocity
        self.patience = patience
        self.round_patience = round_patience
        self.turi_c = turi_c
        self.max_samples = max_samples
        self.random_state = random_state

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """Return the estimator with the settings of the thesis's experiments, but for ``changes``."""
        thesis: dict[str, Any] = {
            "validity": "turi",
            "optimizer": "pso-lbest",
            "swarm_size": 100,
            "inertia": 0.72,
            "max_velocity": 255.0,
            "patience": 50,
        }
        return cls(**thesis | changes)

    def _search(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._check_parameters(points.shape[1])
        swarm = Swarm(**{field.name: getattr(self, field.name) for field in fields(Swarm) if field.name != "tolerance"})
        weights, count = np.ones(points.shape[1]), self.n_clusters
        pool_size = max(self.max_clusters, 2 * (count or 0))
        if self.validity == "auto" or count == 1:
            counts = np.arange(1, pool_size + 1) if count is None else np.array([count])
            found = search_each_count(points, weights, counts, pool_size, swarm, rng, rounds=self.round_patience)
            found = rate_counts(points, found)
        else:
            index = bind_index(
                self._in_own_units(self.validity) if callable(self.validity) else self.validity,
                points,
                weights,
                self.turi_c,
            )
            found = search_by_index(
                points, index, pool_size, swarm, rng, count=count, round_patience=self.round_patience
            )
        self.validity_by_count_ = {size: found[size].value for size in sorted(found)}
        if count is not None:
            return found[max(found)].centres
        # If no count can be rated, two clusters say more than one.
        return found[min(found, key=lambda size: (found[size].value, size == 1, size))].centres

    def _in_own_units(self, index: OwnIndex) -> OwnIndex:
        return lambda rows, centres, labels: index(self._restored(rows), self._restored(centres), labels)

    def _check_parameters(self, n_points: int) -> None:
        for name, least in {"max_clusters": 2, "swarm_size": 2, "patience": 1, "round_patience": 1}.items():
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"optimizer is {self.optimizer!r}; choose from {', '.join(OPTIMIZERS)}.")
        if not callable(self.validity) and self.validity not in ("auto", *INDICES):
            raise InputError(
                f"validity is {self.validity!r}; choose from auto, {', '.join(INDICES)}, or give a function."
            )
        if not 0 < self.p_ini <= 1:
            raise InputError(f"p_ini is {self.p_ini}; it is a chance, above 0 and at most 1.")
        if self.validity == "dunn" and n_points > _MOST_DUNN_SAMPLES:
            raise InputError(
                f"Dunn's index holds every pairwise distance; lower max_samples to {_MOST_DUNN_SAMPLES} or less."
            )
