"""The checks that every part of a model's file has to pass."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

Positive = Annotated[float, Field(gt=0)]
Size = Annotated[float, Field(ge=0)]
Feature = Annotated[float, Field(gt=-1e15, lt=1e15)]


class Part(BaseModel):
    """A part with no unknown keys, and only finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def shaped(name: str, values: Any, *shape: int) -> np.ndarray:
    """Return an array of this shape. Kernels do not check bounds, so every shape is checked here."""
    array = np.array(values, float)
    require(array.shape == shape, f"{name} has shape {array.shape} and not {shape}")
    return array


def require(holds: bool | np.bool_, problem: str) -> None:
    """Refuse the file unless a condition holds."""
    if not holds:
        raise ValueError(problem)
