"""DINOv2 as an ONNX graph, assembled from its published weights.

This runs as a process of its own, from safetensors on standard input to the model on standard output: importing
onnx holds the GIL for most of a second, which would freeze the viewer.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load

from napari_flock.features.network import HEAD_WIDTH, PATCH, Weights

# x86 without VNNI adds pairs of byte products in 16 bits, which saturate unless 2 * 255 * weight < 2**15.
# Every machine keeps to that range, so that features from different machines agree.
_WEIGHT_RANGE = 64
# In these layers a few huge activations would take up all of the 8 bits, so their MLPs stay in float32.
_FLOAT_LAYERS = (0, 2)


def resample_positions(positions: NDArray[np.float32], grid: int) -> NDArray[np.float32]:
    """Resize (n * n, width) position embeddings to (grid * grid, width), as PyTorch's bicubic does."""
    stored = round(len(positions) ** 0.5)
    centres = (np.arange(grid) + 0.5) * stored / grid - 0.5
    neighbours = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(neighbours - centres[:, None]), -0.75
    cubic = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((grid, stored), np.float32)
    np.add.at(matrix, (np.arange(grid)[:, None], neighbours.clip(0, stored - 1)), cubic)
    resized = np.einsum("ya,xb,abw->yxw", matrix, matrix, positions.reshape(stored, stored, -1), optimize=True)
    return resized.reshape(grid * grid, -1)


class _Graph:
    def __init__(self, weights: Weights, grid: int, quantized: bool) -> None:
        self._grid = grid
        self._weights = weights
        self._quantized = quantized
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._width = weights["layernorm.weight"].shape[0]

    def model(self, taps: Sequence[int]) -> bytes:
        tokens, outputs = self._embed(), []
        for layer in range(max(taps)):
            tokens = self._layer(tokens, layer)
            if layer + 1 in taps:
                outputs.append(self._norm(tokens, self._weights["layernorm.weight"], self._weights["layernorm.bias"]))
        value = helper.make_tensor_value_info
        graph = helper.make_graph(
            self._nodes,
            "dinov2",
            [value("patches", TensorProto.FLOAT, [1, "n", 3 * PATCH**2]), value("places", TensorProto.INT64, ["n"])],
            [value(name, TensorProto.FLOAT, [1, "n + 1", self._width]) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()

    def _embed(self) -> str:
        weights = self._weights
        positions = weights["embeddings.position_embeddings"][0]
        projection = weights["embeddings.patch_embeddings.projection.weight"].reshape(self._width, -1)
        offsets = resample_positions(positions[1:], self._grid)
        offsets += weights["embeddings.patch_embeddings.projection.bias"]
        placed = self._node("Gather", offsets, "places")
        patches = self._node("Add", self._node("MatMul", "patches", projection.T), placed)
        return self._node("Concat", weights["embeddings.cls_token"] + positions[0], patches, axis=1)

    def _layer(self, tokens: str, layer: int) -> str:
        def pair(part: str) -> tuple[NDArray[np.float32], ...]:
            return tuple(self._weights[f"encoder.layer.{layer}.{part}.{name}"] for name in ("weight", "bias"))

        def linear(source: str, part: str, matrix: NDArray[np.float32], bias: NDArray[np.float32]) -> str:
            exact = not self._quantized or (layer in _FLOAT_LAYERS and part.startswith("mlp"))
            return self._float_product(source, matrix, bias) if exact else self._byte_product(source, matrix, bias)

        def normed(tokens: str, norm: str, parts: Sequence[str]) -> list[str]:
            # The norm's shift moves into the biases, where it takes none of the activations' 8 bits.
            gain, shift = pair(norm)
            source = self._norm(tokens, gain, np.zeros_like(shift))
            return [linear(source, part, pair(part)[0], pair(part)[1] + pair(part)[0] @ shift) for part in parts]

        def residual(tokens: str, source: str, part: str, scale: str) -> str:
            (matrix, bias), gain = pair(part), self._weights[f"encoder.layer.{layer}.{scale}.lambda1"]
            return self._node("Add", tokens, linear(source, part, matrix * gain[:, None], bias * gain))

        heads = normed(tokens, "norm1", [f"attention.attention.{part}" for part in ("query", "key", "value")])
        mixed = self._node("MultiHeadAttention", *heads, domain="com.microsoft", num_heads=self._width // HEAD_WIDTH)
        tokens = residual(tokens, mixed, "attention.output.dense", "layer_scale1")
        hidden = self._node("Gelu", *normed(tokens, "norm2", ["mlp.fc1"]), domain="com.microsoft")
        return residual(tokens, hidden, "mlp.fc2", "layer_scale2")

    def _norm(self, tokens: str, gain: NDArray[np.float32], shift: NDArray[np.float32]) -> str:
        return self._node("LayerNormalization", tokens, gain, shift, epsilon=1e-6)

    def _float_product(self, source: str, matrix: NDArray[np.float32], bias: NDArray[np.float32]) -> str:
        return self._node("Add", self._node("MatMul", source, matrix.T), bias)

    def _byte_product(self, source: str, matrix: NDArray[np.float32], bias: NDArray[np.float32]) -> str:
        steps = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / _WEIGHT_RANGE
        whole = np.rint(matrix.T / steps).astype(np.int8)
        return self._node("DynamicQuantizeMatMul", source, whole, steps, "", bias, domain="com.microsoft")

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(value, f"constant{len(self._constants)}"))
            names.append(value if isinstance(value, str) else self._constants[-1].name)
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


if __name__ == "__main__":
    grid, quantized, taps = json.loads(sys.argv[1])
    sys.stdout.buffer.write(_Graph(load(sys.stdin.buffer.read()), grid, quantized).model(taps))
