import numpy as np
import pytest

from napari_flock.pixels.prepare.picking import patches_at, quantiles

VALUES = np.random.default_rng(0).integers(0, 999, (3, 6, 7, 8)).astype(np.uint16)
FIELD = np.zeros(VALUES.shape, [("flag", "u1"), ("value", "u2")])
FIELD["value"] = VALUES


@pytest.mark.parametrize(
    "values",
    [
        VALUES,
        VALUES[::-1, ::-1, 1:, ::-2],
        np.asfortranarray(VALUES)[:, :, ::-1],
        np.broadcast_to(VALUES[:1, :, :1], VALUES.shape),
        FIELD["value"],
    ],
)
def test_patches_are_the_same_in_any_layout(values):
    where, axes, last = np.indices(values.shape[1:]).reshape(3, -1), [0, 2], np.array(values.shape[1:])[:, None] - 1
    around = [where, *((where + side * np.eye(3, dtype=int)[:, [at]]).clip(0, last) for at in axes for side in (-1, 1))]
    moves = np.array([(place != where).any(axis=0) for place in around])
    np.testing.assert_array_equal(patches_at(values, where, axes, moves), [values[:, *place] for place in around])


@pytest.mark.parametrize("shape", [(1,), (10,), (3, 11)])
@pytest.mark.parametrize("shares", [0.3, [0, 0.25, 1]])
def test_quantiles_are_those_of_numpy(shape, shares):
    values = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(quantiles(values, shares), np.quantile(values, shares, axis=-1), strict=True)
