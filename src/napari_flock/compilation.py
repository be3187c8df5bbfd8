"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and without the GIL: napari runs parallel kernels of its own, and two at once abort the
# process under numba's workqueue layer. These fast-math flags allow vectorising but keep NaN.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}


def kernel(function: Function) -> Function:
    """Compile ``function`` on first call, and keep the result on disk where there is a place for it."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the install nor the home folder can be written.
        return cast(Function, numba.njit(**_OPTIONS)(function))
