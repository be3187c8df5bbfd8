import numpy as np
import pytest
from scipy.special import erf, softmax

from napari_flock.features.graph import resample_positions
from napari_flock.features.network import Network, build_graph


def plain_transformer(weights, rgb, layers):
    """DINOv2 with one head, written out."""

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(len(weights[f"{name}.bias"]), -1).T + weights[f"{name}.bias"]

    standard = ((rgb.T - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).T
    patches = [standard[:, y : y + 14, x : x + 14].ravel() for y in range(0, 224, 14) for x in range(0, 224, 14)]
    x = np.vstack(
        [weights["embeddings.cls_token"][0], linear(np.array(patches), "embeddings.patch_embeddings.projection")]
    )
    x += weights["embeddings.position_embeddings"][0]
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        q, k, v = (
            linear(norm(x, f"{layer}.norm1"), f"{layer}.attention.attention.{p}") for p in ("query", "key", "value")
        )
        mixed = linear(softmax(q @ k.T / 8, axis=1) @ v, f"{layer}.attention.output.dense")
        x = x + mixed * weights[f"{layer}.layer_scale1.lambda1"]
        hidden = linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1")
        hidden = linear(hidden * (1 + erf(hidden / 2**0.5)) / 2, f"{layer}.mlp.fc2")
        x = x + hidden * weights[f"{layer}.layer_scale2.lambda1"]
    return norm(x, "layernorm")


@pytest.fixture
def rgb():
    return np.random.default_rng(0).random((3, 224, 224), np.float32)


def test_the_float_graph_is_the_transformer(weights, rgb):
    tokens = Network(build_graph(weights, [1, 4], quantized=False))(rgb)
    for found, layers in zip(tokens, [1, 4], strict=True):
        np.testing.assert_allclose(found, plain_transformer(weights, rgb, layers), atol=1e-4)


def test_chosen_patches_keep_their_positions_and_the_others_go_unseen(weights, rgb):
    network, order = Network(build_graph(weights, [4], quantized=False)), np.random.default_rng(0).permutation(256)
    np.testing.assert_allclose(network(rgb, order)[:, 1:], network(rgb)[:, 1 + order], atol=1e-4)
    changed = rgb.copy()
    changed[:, 14:] = 0
    np.testing.assert_array_equal(network(changed, np.arange(16)), network(rgb, np.arange(16)))


def test_the_byte_graph_stays_close(weights, rgb):
    exact, rough = (Network(build_graph(weights, [12], quantized=quantized))(rgb)[0] for quantized in (False, True))
    cosines = (exact * rough).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(rough, axis=1)
    assert 0.995 < cosines.min() < 1


def test_byte_products_do_not_saturate(weights, rgb):
    # Equal weights meet equal, high activations: the worst case for adding pairs of products in 16 bits.
    extreme = dict(weights)
    extreme["encoder.layer.1.mlp.fc1.bias"] = np.full(128, 30, np.float32)
    extreme["encoder.layer.1.mlp.fc2.weight"] = np.outer(np.linspace(-1, 1, 64), np.full(128, 1e-3)).astype(np.float32)
    exact, rough = (Network(build_graph(extreme, [2], quantized=quantized))(rgb) for quantized in (False, True))
    assert np.abs(exact - rough).max() < 0.05


def test_positions_are_resampled_by_the_cubic_of_pytorch():
    # Halving samples midway between cells, where a = -0.75 gives -3/32, 19/32, 19/32, -3/32; edges repeat.
    positions = np.tile(np.array([0, 32, 64, 320], np.float32), 4)[:, None]
    np.testing.assert_allclose(resample_positions(positions, 2).ravel(), [13, 195, 13, 195], rtol=1e-6)
    np.testing.assert_allclose(resample_positions(positions, 4), positions, atol=1e-4)
