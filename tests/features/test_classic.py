import numpy as np
import pytest
from scipy import ndimage
from skimage import measure

from napari_flock.features import classic


@pytest.fixture
def unit():
    return ndimage.gaussian_filter(np.random.default_rng(0).random((3, 128, 128), np.float32), (0, 1, 2))


def test_turning_and_mirroring_change_little(unit):
    original = np.concatenate(classic.classic_blocks(unit))
    for moved in (np.rot90(unit, axes=(1, 2)), unit[:, :, ::-1]):
        np.testing.assert_allclose(np.concatenate(classic.classic_blocks(moved)), original, atol=2e-3)


def test_moments_match_numpy(unit):
    plane, rings = unit[0].astype(float), classic._rings(128)[1:-1, 1:-1].ravel()
    gy, gx = (gradient[1:-1, 1:-1] for gradient in np.gradient(plane))
    yy, xx = np.diff(plane, 2, 0)[:, 1:-1], np.diff(plane, 2, 1)[1:-1]
    edge, spot = np.hypot(gx, gy), xx + yy
    maps = [edge**0, plane[1:-1, 1:-1], edge, edge**2, gx**2 - gy**2, 2 * gx * gy, abs(spot), spot * abs(spot)]
    expected = [np.bincount(rings, values.ravel()) for values in [*maps, edge**0.5, abs(xx - yy)]]
    np.testing.assert_allclose(classic._texture(unit)[0].T, expected, rtol=1e-3, atol=1e-5)


def test_patterns_of_a_pit_a_flat_and_an_edge():
    def pattern(rows):
        return classic._patterns(np.array(rows, np.float32)).sum(axis=0).argmax()

    assert pattern([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) == 8
    assert pattern(np.zeros((3, 3))) == 0
    assert pattern([[1, 1, 1], [0, 0, 0], [0, 0, 0]]) == 3
    assert pattern([[1, 0, 1], [0, 0, 0], [1, 0, 0]]) == 9


def test_corner_counts_give_the_area_and_euler_number():
    plane = np.zeros((20, 20), np.float32)
    plane[2:9, 2:9], plane[4:6, 4:6], plane[12:15, 3:6], plane[12:15, 10:18] = 1, 0, 1, 1
    (counts,) = classic._count_corners(plane, np.ones((19, 19), np.uint8), np.float32([0.5]))
    assert counts @ [1, 2, 3, 4] / 4 == plane.sum()
    assert (counts[0] - counts[2]) / 4 == measure.euler_number(plane > 0.5) == 2
