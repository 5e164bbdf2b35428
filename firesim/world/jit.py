"""Numba decorators for kernels that a trial calls hundreds of times."""

from collections.abc import Callable
from inspect import get_annotations
from typing import Annotated, Any, get_origin

import numpy as np
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros

from analysis.kernels import compile_kernel

# C-contiguous, one-dimensional arrays.
BoolArray = Annotated[np.ndarray, types.boolean[::1]]
Int16Array = Annotated[np.ndarray, types.int16[::1]]
Int32Array = Annotated[np.ndarray, types.int32[::1]]
Int64Array = Annotated[np.ndarray, types.int64[::1]]
Float32Array = Annotated[np.ndarray, types.float32[::1]]
Float64Array = Annotated[np.ndarray, types.float64[::1]]

# No kernel allocates, so none needs Numba's reference counts, which would cost more than the spread itself.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINE_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
# Numba compiles a callee once more for each integer width and literal, unless the argument is cast.
to_int64: Any = np.int64
count_trailing_zeros: Any = trailing_zeros
_SCALAR_TYPES = {int: types.int64, float: types.float64}


class Kernel:
    """Decorate a function that Python calls as `function.call(...)`, typed by its annotations.

    Numba's dispatcher infers the type of every argument on every call, which takes 2 microseconds for a tuple
    of arrays. `call` bypasses it and takes 0.2. It converts scalars, but the caller must pass arrays of
    exactly the annotated type.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        annotations = get_annotations(function)
        del annotations["return"]
        self._signature = tuple(map(_to_numba_type, annotations.values()))
        self._dispatcher = compile_kernel(function, **_OPTIONS)
        self.call: Callable[..., Any] = self._compile_and_call

    def _compile_and_call(self, *arguments: Any) -> Any:
        """Replace `call` by the entry point, compiled or loaded from the cache, and call that."""
        self.call = self._dispatcher.compile(self._signature)
        return self.call(*arguments)


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` into the kernels that call it. Python cannot call the result."""
    return njit(**_INLINE_OPTIONS)(function)


def _to_numba_type(annotation: Any) -> types.Type:
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    return types.BaseTuple.from_types(
        list(map(_to_numba_type, get_annotations(annotation).values())), annotation
    )
