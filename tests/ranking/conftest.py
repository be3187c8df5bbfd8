import numpy as np
import pytest

from napari_flock.ranking.space import Space


@pytest.fixture(scope="session")
def groups():
    """1,200 rows of 40 features in 12 clear groups, and each row's group."""
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.arange(1200) % 12)
    return (rng.normal(size=(12, 40))[truth] + 0.6 * rng.normal(size=(1200, 40))).astype(np.float32), truth


@pytest.fixture(scope="session")
def space(groups):
    return Space.build(groups[0])
