"""A versioned container of plain arrays and a JSON header, from which nothing can be run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from napari_flock.errors import InputError

_HEADER = "__header__"


def pack(kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]], version: int = 1) -> bytes:
    """Return safetensors bytes that hold ``arrays``, and ``header`` under the name and version of its ``kind``."""
    text = json.dumps({"kind": kind, "version": version, "header": header}, sort_keys=True)
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save({**tensors, _HEADER: np.frombuffer(text.encode(), np.uint8)})


def unpack(kind: str, data: bytes, newest: int = 1) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the header and arrays given to `pack`, refusing other kinds and versions past ``newest``."""
    with reading(kind):
        arrays = safetensors.numpy.load(data)
        stamp = json.loads(arrays.pop(_HEADER).tobytes())
        if stamp["kind"] != kind:
            raise InputError(f"This is a saved {stamp['kind']}, not a saved {kind}.")
        if stamp["version"] > newest:
            raise InputError(
                f"This {kind} has format version {stamp['version']}, and this napari-flock reads version "
                f"{newest}. Update napari-flock."
            )
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds numbers that are not finite")
        return dict(stamp["header"]), arrays


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Report whatever goes wrong while a saved ``kind`` is rebuilt as damage to it."""
    try:
        yield
    except InputError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"This is not a saved {kind}, or it is damaged: {error}") from error
