import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from napari_flock import DCPSO, FixedCountPSO
from napari_flock.clustering.fixed_count import fitness

ROWS, TRUTH = make_blobs(600, centers=[[0, 0], [12, 0], [0, 12], [12, 12], [24, 6], [6, 24]], random_state=0)


@parametrize_with_checks([DCPSO(), DCPSO.published(swarm_size=8, patience=2), FixedCountPSO(3, max_iter=5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        DCPSO(),
        DCPSO(optimizer="ga"),
        DCPSO(optimizer="random"),
        DCPSO(6),
        DCPSO(6, validity="dunn"),
        DCPSO.published(),
        DCPSO.published(optimizer="pso", validity="dunn", patience=10),
        DCPSO(
            validity=lambda rows, centres, labels: davies_bouldin_score(rows, labels),
            max_clusters=10,
            patience=3,
            swarm_size=10,
        ),
    ],
)
def test_recovers_six_blobs(estimator):
    assert estimator.fit(ROWS).n_clusters_ == 6
    assert adjusted_rand_score(TRUTH, estimator.labels_) > 0.98
    np.testing.assert_array_equal(estimator.predict(ROWS), estimator.labels_)
    assert (np.diff(estimator.cluster_centers_.mean(axis=1)) >= 0).all()


@pytest.mark.parametrize(("count", "n_features"), [(2, 2), (2, 10), (3, 50), (8, 5)])
def test_noise_in_many_features_adds_no_clusters(count, n_features):
    assert (
        DCPSO().fit(make_blobs(900, n_features, centers=count, center_box=(-15, 15), random_state=3)[0]).n_clusters_
        == count
    )


def test_published_settings():
    settings = DCPSO.published().get_params()
    thesis = {"max_clusters": 20, "p_ini": 0.75, "swarm_size": 100, "inertia": 0.72, "cognitive": 1.49, "social": 1.49}
    assert settings == settings | thesis | {"max_velocity": 255, "turi_c": 25, "patience": 50, "round_patience": 2}


def test_own_index_sees_the_callers_units():
    seen = []
    DCPSO(validity=lambda rows, centres, labels: seen.append(rows) or 1.0, patience=1).fit(ROWS * 100 + 5)
    np.testing.assert_allclose(np.sort(seen[0], axis=0), np.sort(ROWS * 100 + 5, axis=0), atol=1e-2)


@pytest.mark.parametrize("validity", ["auto", "turi", "dunn", "s_dbw"])
def test_few_distinct_rows(validity):
    assert DCPSO(validity=validity).fit(np.ones((20, 2))).n_clusters_ == 1
    assert DCPSO(validity=validity).fit(np.repeat([[0.0], [5]], 10, axis=0)).n_clusters_ == 2


def test_a_large_offset_changes_nothing():
    np.testing.assert_array_equal(DCPSO().fit(ROWS + 1e10).labels_, DCPSO().fit(ROWS).labels_)


@pytest.mark.parametrize(
    "wrong", [{"optimizer": "ants"}, {"validity": "gap"}, {"max_clusters": 1}, {"p_ini": 2}, {"n_clusters": 601}]
)
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        DCPSO(**wrong).fit(ROWS)


def test_fixed_count_recovers_three_blobs():
    assert adjusted_rand_score(TRUTH[TRUTH < 3], FixedCountPSO(3).fit_predict(ROWS[TRUTH < 3])) == 1


def test_fixed_count_fitness_by_hand():
    # The clusters' mean distances are 1 and 3, and the centroids are 12 apart.
    value = fitness(np.array([[0.0, 2, 10, 16]]), np.array([[1.0], [13]]), (0.3, 0.3, 0.4))
    assert value == pytest.approx(0.3 * 3 - 0.3 * 12 + 0.4 * 2)
