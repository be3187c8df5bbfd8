import numpy as np
import pytest
from scipy.stats import multivariate_normal

from napari_flock.clustering.mixture import Mixture, MixtureFitter, one_hot


@pytest.mark.parametrize("size", range(1, 9))
def test_costs_agree_with_scipy(size):
    rng = np.random.default_rng(size)
    roots, points = rng.normal(size=(3, size, size)), rng.normal(size=(size, 700))
    mixture = Mixture(np.array([0.2, 0.3, 0.5]), rng.normal(size=(3, size)), roots @ roots.mT + np.eye(size))
    expected = [
        -np.log(share) - multivariate_normal(mean, covariance).logpdf(points.T) - size / 2 * np.log(2 * np.pi)
        for share, mean, covariance in zip(mixture.shares, mixture.means, mixture.covariances, strict=True)
    ]
    np.testing.assert_allclose(mixture.costs(points), expected, rtol=1e-4, atol=1e-4)


def test_em_recovers_shares_and_means_and_half_pools_the_shapes():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(0, 1, 3000), rng.normal(20, 2, 1000)])[None]
    mixture, _ = MixtureFitter(points, np.ones(4000), np.zeros((1, 1))).fit(one_hot(points[0] > 18, 2), 20)
    np.testing.assert_allclose(mixture.shares, [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(mixture.means.ravel(), [0, 20], atol=0.2)
    np.testing.assert_allclose(mixture.covariances.ravel(), [(1 + 1.75) / 2, (4 + 1.75) / 2], rtol=0.1)
