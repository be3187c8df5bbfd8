import numpy as np
import pytest
from pycvi import cvi_func
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from napari_flock.clustering.search import index_value
from napari_flock.clustering.validity import bind_index, quantisation_error


def index_of(name, rows, turi_c=0.0):
    return bind_index(name, np.ascontiguousarray(rows.T, np.float32), np.ones(len(rows)), turi_c)


@pytest.mark.parametrize(("count", "n_features"), [(2, 1), (3, 2), (5, 3)])
@pytest.mark.parametrize(
    ("name", "oracle"),
    [("turi", cvi_func.xie_beni), ("dunn", lambda *args: 1 / cvi_func.dunn(*args)), ("s_dbw", cvi_func.SDbw_index)],
)
def test_index_agrees_with_pycvi(name, oracle, count, n_features, monkeypatch):
    # pycvi calls float() on arrays of one element, which NumPy 2.4 refuses.
    monkeypatch.setattr(cvi_func, "float", lambda value: np.asarray(value, float).item(), raising=False)
    rows, _ = make_blobs(600, n_features, centers=3, cluster_std=2, random_state=count)
    means = KMeans(count, n_init=1, tol=0, random_state=0).fit(rows)
    clusters = [np.flatnonzero(means.labels_ == k).tolist() for k in range(count)]
    assert index_value(index_of(name, rows), means.cluster_centers_) == pytest.approx(oracle(rows, clusters), rel=1e-3)


@pytest.mark.parametrize(("count", "factor"), [(2, 11.0), (3, 7.0), (4, 2.35), (5, 1.11)])
def test_turi_counts_against_few_clusters(count, factor):
    rows = np.random.default_rng(0).random((50, 2))
    ratio = index_value(index_of("turi", rows, 25), rows[:count]) / index_value(index_of("turi", rows), rows[:count])
    assert ratio == pytest.approx(factor, rel=0.01)


def test_s_dbw_counts_an_empty_centre_as_density_one():
    rows = np.array([[-11.0], [-9.0], [9.0], [11.0]])  # No point lies within 0.71 of a mean or the midpoint.
    assert index_value(index_of("s_dbw", rows), np.array([[-10.0], [10.0]])) == pytest.approx(1 / 101)


@pytest.mark.parametrize("name", ["turi", "dunn", "s_dbw"])
def test_fewer_than_two_distinct_centroids_are_worst(name):
    rows = np.random.default_rng(0).random((30, 2))
    subsets = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 1]], bool)
    assert np.isfinite(index_of(name, rows)(rows[[0, 0, 1]])(subsets)).tolist() == [False, False, False, True]


def test_quantisation_error_is_the_weighted_masked_minimum():
    rng = np.random.default_rng(0)
    rows, weights, subsets = rng.random((101, 3)), rng.random(101), rng.random((9, 7)) < 0.7
    expected = [np.average(cdist(rows, rows[:7][s], "sqeuclidean").min(axis=1), weights=weights) for s in subsets]
    np.testing.assert_allclose(quantisation_error(rows.T, weights, rows[:7])(subsets), expected, rtol=1e-5)
