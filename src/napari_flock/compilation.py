"""The one way in which hot loops are compiled."""

import math
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and without the GIL: napari runs parallel kernels of its own, and two at once abort the
# process under numba's workqueue layer. These fast-math flags allow vectorising but keep NaN.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}
_importing = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile ``function`` on first call, and keep the result on disk where there is a place for it."""
    return cast(Function, update_wrapper(_Kernel(function), function))


def aligned(*shape: int) -> np.ndarray:
    """Return float32 room that starts on a cache line. NumPy's need not, and then each wide load takes two."""
    size = math.prod(shape)
    room = np.empty(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)


class _Kernel:
    """Imports numba when it is first called. That is half the time of a command that labels nothing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._dispatcher or self._dispatched())(*arguments, **keywords)

    @property
    def _numba_type_(self) -> Any:
        """What numba asks of a kernel that another one calls."""
        return self._dispatched()._numba_type_

    def _dispatched(self) -> Any:
        with _importing:
            import numba

            if self._dispatcher is None:
                try:
                    self._dispatcher = numba.njit(cache=True, **_OPTIONS)(self._function)
                except RuntimeError:  # Neither the install nor the home folder can be written.
                    self._dispatcher = numba.njit(**_OPTIONS)(self._function)
            return self._dispatcher

    def __reduce__(self) -> str:
        return self._function.__qualname__
