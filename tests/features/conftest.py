import numpy as np
import pytest
from safetensors.numpy import save_file


def random_weights(seed=0, width=64, layers=12):
    """A small network of DINOv2's shape."""
    rng = np.random.default_rng(seed)

    def draw(*shape, spread=0.1, around=0.0):
        return rng.normal(around, spread, shape).astype(np.float32)

    weights = {
        "embeddings.cls_token": draw(1, 1, width),
        "embeddings.position_embeddings": draw(1, 1 + 16 * 16, width),
        "embeddings.patch_embeddings.projection.weight": draw(width, 3, 14, 14, spread=0.03),
        "embeddings.patch_embeddings.projection.bias": draw(width),
        "layernorm.weight": draw(width, around=1),
        "layernorm.bias": draw(width),
    }
    products = dict.fromkeys([f"attention.attention.{part}" for part in ("query", "key", "value")], (width, width))
    products |= {"attention.output.dense": (width, width), "mlp.fc1": (2 * width, width), "mlp.fc2": (width, 2 * width)}
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        for name, shape in products.items():
            weights |= {f"{layer}.{name}.weight": draw(*shape), f"{layer}.{name}.bias": draw(shape[0])}
        for half in "12":
            weights[f"{layer}.norm{half}.weight"] = draw(width, around=1)
            weights[f"{layer}.norm{half}.bias"] = draw(width)
            weights[f"{layer}.layer_scale{half}.lambda1"] = draw(width, around=0.4)
    return weights


@pytest.fixture(scope="session")
def weights():
    return random_weights()


@pytest.fixture(scope="session")
def weights_folder(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("weights")
    save_file(weights, folder / "model.safetensors")
    return folder
