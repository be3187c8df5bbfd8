"""The steps of Figure 6.1, on the numbers of the thesis's Example 6.1."""

import numpy as np
from sklearn.cluster import KMeans

from napari_flock.clustering.kmeans import nearest, refine, squared_distances
from napari_flock.clustering.optimizers import Swarm
from napari_flock.clustering.search import renewed_pool, search_by_index
from napari_flock.clustering.validity import bind_index

POOL = np.array([[3.0], [29], [78], [150], [200]])
# The example gives no data, so these 100 values are made to have its refined centroids.
POINTS = np.concatenate([np.linspace(3, 58, 40), np.linspace(110, 149.8, 30), np.linspace(192, 210, 30)])[None]
WEIGHTS = np.ones(100)


def test_a_particle_picks_its_centroids_and_groups_all_data_in_them():
    seen = []
    index = bind_index(lambda *given: seen.append(given) or 0.0, POINTS, WEIGHTS, 0)
    index(POOL)(np.array([[0, 1, 1, 0, 1]], bool))
    ((rows, centres, labels),) = seen
    assert centres.ravel().tolist() == [29, 78, 200]
    np.testing.assert_array_equal(labels, np.digitize(rows.ravel(), [53.5, 139]))


def test_k_means_refines_the_best_particle():
    centres, _ = refine(POINTS, WEIGHTS, POOL[[1, 3, 4]])
    np.testing.assert_allclose(centres.ravel(), [30.5, 129.9, 201])


def test_the_next_pool_is_the_refined_centroids_and_new_points():
    kept = np.array([[30.5], [129.9], [201]])
    pool = renewed_pool(kept, POINTS, WEIGHTS, 5, np.random.default_rng(0), spread=False)
    np.testing.assert_array_equal(pool[:3], kept)
    assert len(np.unique(pool)) == 5
    assert np.isin(pool[3:], POINTS).all()


def test_rounds_end_at_the_examples_centroids_and_pass_them_on():
    pools, index = [], bind_index("turi", POINTS, WEIGHTS, 0)
    found = search_by_index(
        POINTS, lambda pool: pools.append(pool) or index(pool), 5, Swarm(), np.random.default_rng(0), count=3
    )
    np.testing.assert_allclose(np.sort(found[3].centres.ravel()), [30.5, 129.9, 201])
    np.testing.assert_array_equal(pools[2][:3], pools[1])


def test_refine_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(rng.integers(4, size=(300, 1)) * 6, 1, (300, 3)), rng.random(300)
    starts = np.arange(4.0)[:, None] * np.full(3, 5)
    expected = KMeans(4, init=starts, n_init=1).fit(rows, sample_weight=weights)
    centres, error = refine(rows.T, weights, starts)
    np.testing.assert_allclose(centres, expected.cluster_centers_, atol=1e-4)
    np.testing.assert_allclose(error, expected.inertia_, rtol=1e-4)
    np.testing.assert_array_equal(nearest(squared_distances(rows.T, centres))[0], expected.labels_)
