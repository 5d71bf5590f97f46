"""The two ways in which our loops are compiled, and the array types that they take."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Struct = Any  # one element of a structured array; compiled code reads its fields as attributes

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code allocates nothing, so it needs no reference counts, which would cost more than the
# arithmetic. It releases the GIL so that a relearn can run beside scoring.
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk where that is allowed."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it may write to
        return cast(Function, numba.njit(**_OPTIONS)(function))


def step(function: Function) -> Function:
    """Compile a function that only other compiled code calls."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def is_cached(function: Any) -> bool:
    """Whether a kernel is compiled already, in this process or on disk."""
    folder = function.stats.cache_path
    pattern = f"*{function.__name__}-*.py{sys.version_info.major}{sys.version_info.minor}*.nbc"
    return bool(function.signatures or (folder and any(Path(folder).glob(pattern))))
