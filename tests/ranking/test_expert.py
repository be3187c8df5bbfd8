import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import silhouette_score

from napari_flock.ranking.concepts import silhouette
from napari_flock.ranking.expert import NO, YES, Expert, weigh
from napari_flock.ranking.linear import unit


@pytest.fixture
def points():
    return 1.5 * unit(np.random.default_rng(0).standard_normal((60, 6), np.float32))


def test_an_expert_is_kernel_ridge_and_knows_its_left_out_scores(points):
    targets = np.sign(points[:, 0])
    expert, left_out = Expert.fit(points[:40], targets[:40], 0.5)
    reference = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.5)
    np.testing.assert_allclose(expert(points), reference.fit(points[:40], targets[:40]).predict(points), atol=1e-4)
    assert left_out[0] == pytest.approx(reference.fit(points[1:40], targets[1:40]).predict(points[:1])[0], abs=1e-4)


def test_tangents_are_the_derivative(points):
    expert = Expert.fit(points, np.sign(points[:, 0]), 0.5)[0]
    values, slopes = expert.tangents(points)
    step = np.float32(0.01) * points[::-1]
    np.testing.assert_allclose(values + (slopes * step).sum(axis=1), expert(points + step), atol=1e-3)


@pytest.mark.parametrize("telling", range(3))
def test_the_marks_find_the_view_that_tells_and_their_own_noise(telling):
    rng = np.random.default_rng(0)
    views = [unit(rng.standard_normal((150, 6), np.float32)) for _ in range(3)]
    weights, ridge = weigh(np.hstack(views), np.where(views[telling][:, 0] > 0, YES, NO).astype("f"), [6] * 3)
    assert weights[telling] > 0.9 * weights.sum()
    assert weigh(np.hstack(views), rng.choice([YES, NO], 150).astype("f"), [6] * 3)[1] > 2 * ridge


def test_loose_marks_fall_back_on_the_scene_view_and_clear_ones_do_not():
    rng = np.random.default_rng(0)
    views = [unit(rng.standard_normal((150, 6), np.float32)) for _ in range(4)]
    loose, clear = rng.random(150) < 0.3, views[1][:, 0] > 0.3
    weights = [
        weigh(np.hstack(views), np.where(yes, YES, NO).astype("f"), [6] * 4, scene=True)[0] for yes in (loose, clear)
    ]
    assert weights[0][-1] > 0.5 * weights[0].sum()
    assert weights[1][1] > 0.9 * weights[1].sum()


def test_silhouette_matches_scikit_learn(points):
    labels = np.append(np.arange(59) % 3, 3)
    assert silhouette(cdist(points, points), labels) == pytest.approx(silhouette_score(points, labels), abs=1e-5)
