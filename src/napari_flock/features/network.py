"""DINOv2, run by onnxruntime.

The graph takes one picture at a time. Activations are quantised with a scale taken from the input, so
in a batch each picture's features would depend on its neighbours.
"""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

# Both are fixed by DINOv2's architecture.
PATCH = 14
HEAD_WIDTH = 64
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)

Weights = Mapping[str, NDArray[np.float32]]


def build_graph(weights: Weights, taps: Sequence[int], side: int = 224, *, quantized: bool = True) -> bytes:
    """Return the ONNX graph of a network.

    Parameters
    ----------
    weights : mapping
        The tensors of a ``transformers`` ``Dinov2Model``, by name.
    taps : sequence of int
        The layers to read, counted from 1.
    side : int, default 224
        The side of the pictures, a multiple of `PATCH`.
    quantized : bool, default True
        Whether the large matrix products use 8-bit integers.
    """
    command = [sys.executable, "-P", "-m", "napari_flock.features.graph", json.dumps([side // PATCH, quantized, taps])]
    built = subprocess.run(command, input=save(dict(weights)), capture_output=True, check=False)
    if built.returncode:
        raise ValueError(built.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return built.stdout


class Network:
    """A loaded ``graph`` for pictures of ``side``. Several threads may call it, and each keeps to one core."""

    def __init__(self, graph: bytes, side: int = 224) -> None:
        import onnxruntime

        self.side = side
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, rgb: NDArray[np.float32], places: NDArray[np.int64] | None = None) -> NDArray[np.float32]:
        """Map a (3, side, side) picture in 0..1 to tokens of shape (n_taps, 1 + n_patches, width).

        With ``places``, the network sees only the patches of those numbers, counted row by row.
        """
        grid = self.side // PATCH
        places = np.arange(grid * grid, dtype=np.int64) if places is None else places
        standard = (rgb - _MEAN[:, None, None]) / _SPREAD[:, None, None]
        patches = standard.reshape(3, grid, PATCH, grid, PATCH).transpose(1, 3, 0, 2, 4).reshape(1, grid * grid, -1)
        return np.concatenate(self._session.run(None, {"patches": patches[:, places], "places": places}))
