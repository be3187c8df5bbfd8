import itertools

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from napari_flock.clustering.optimizers import OPTIMIZERS, Swarm, best_subsets
from napari_flock.clustering.validity import bind_index, quantisation_error

POOL = 10
EVERY = np.array(list(itertools.product([False, True], repeat=POOL)))
ROWS = make_blobs(200, 2, centers=4, random_state=1)[0]
POINTS = np.ascontiguousarray(ROWS.T, np.float32)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("validity", ["turi", "dunn", "s_dbw"])
def test_finds_what_exhaustive_search_finds(optimizer, validity):
    fitness = bind_index(validity, POINTS, np.ones(200), 25)(ROWS[:POOL])
    swarm = Swarm(optimizer=optimizer, swarm_size=100, patience=50, p_ini=0.5)
    assert fitness(best_subsets(fitness, POOL, swarm, np.random.default_rng(0)))[0] == fitness(EVERY).min()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_swarm_for_each_count_finds_its_best_subset(optimizer):
    fitness, counts = quantisation_error(POINTS, np.ones(200), ROWS[:POOL]), np.arange(1, POOL + 1)
    best = best_subsets(
        fitness, POOL, Swarm(optimizer=optimizer, swarm_size=100, patience=30), np.random.default_rng(0), counts
    )
    assert best.sum(axis=1).tolist() == counts.tolist()
    np.testing.assert_allclose(fitness(best), [fitness(EVERY[EVERY.sum(axis=1) == k]).min() for k in counts])


@pytest.mark.parametrize("optimizer", ["pso", "pso-lbest", "ga"])
def test_learns_where_random_search_cannot(optimizer):
    target = np.arange(40) % 3 == 0

    def misses(name):
        swarm = Swarm(optimizer=name, swarm_size=50, patience=30)
        return np.sum(
            best_subsets(lambda s: (s != target).sum(axis=1) + 1.0, 40, swarm, np.random.default_rng(0)) != target
        )

    assert misses(optimizer) <= 1 < 6 <= misses("random")


def test_particles_start_with_p_ini_of_the_pool_and_stop_when_stalled():
    seen = []
    best_subsets(
        lambda s: seen.append(s) or np.ones(len(s)), 20, Swarm(swarm_size=500, patience=4), np.random.default_rng(0)
    )
    assert seen[0].mean() == pytest.approx(0.75, abs=0.02)
    assert len(seen) == 5
