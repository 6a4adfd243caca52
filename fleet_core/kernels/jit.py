"""How every kernel is compiled: on first use, cached on disk, and without the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=np.generic)


def kernel(function: F) -> F:
    """Compiles a loop that Python calls. Floating-point operations keep their written order."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:  # Neither the install folder nor the user's cache folder can be written.
        return cast(F, numba.njit(nogil=True, error_model="numpy")(function))


def inlined(function: F) -> F:
    """Compiles a function into the kernels that call it."""
    return cast(F, numba.njit(forceinline=True, error_model="numpy")(function))


def readable(array: NDArray[Any], dtype: type[T]) -> NDArray[T]:
    """A flat read-only view, or a copy if need be. Numba would compile anew for any other kind of array."""
    view = np.asarray(array, dtype).ravel()
    if not view.flags.aligned:
        view = view.copy()
    view.setflags(write=False)
    return view


def writable(array: NDArray[Any], dtype: type[T]) -> NDArray[T]:
    """A flat view of an array that a kernel changes in place."""
    if array.dtype != dtype or not array.flags.carray:
        raise ValueError(f"expected a contiguous, writable array of {np.dtype(dtype)}")
    return array.ravel()
