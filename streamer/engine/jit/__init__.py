"""The two ways in which the engine's loops are compiled."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from streamer.engine.jit.linking import KernelCompiler, StepCompiler

Array = NDArray[Any]
Floats = NDArray[np.float64]
Struct = Any  # one element of a structured array; compiled code reads its fields as attributes

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code allocates nothing, so it needs no reference counts, which would cost more than the
# arithmetic. It releases the GIL so that a relearn can run beside scoring.
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# numba notices a change in a kernel's own file only, not in the steps that it calls. With this in
# its name, no kernel of an earlier release is ever loaded.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_EDITION = hashlib.blake2b(_SOURCES, digest_size=4).hexdigest()
_ENTRY_POINTS: dict[object, Callable[..., Any]] = {}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk where that is allowed."""
    function.__qualname__ += f"_{_EDITION}"
    options = _OPTIONS | {"pipeline_class": KernelCompiler}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # numba found no folder that it may write to
        return cast(Function, numba.njit(**options)(function))


def step(function: Function, inline: bool = True) -> Function:
    """Compile a function that only other compiled code calls.

    It is inlined: a call would copy each array of each tuple that it is given.
    """
    options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": inline}
    return cast(Function, numba.njit(pipeline_class=StepCompiler, **options)(function))


def long_step(function: Function) -> Function:
    """A step with several callers, whose copies would take longer to compile than they save."""
    return step(function, inline=False)


def is_cached(function: Any) -> bool:
    """Whether a kernel is compiled already, in this process or on disk."""
    folder = function.stats.cache_path
    pattern = (
        f"*{function.__name__}_{_EDITION}-*.py{sys.version_info.major}{sys.version_info.minor}*.nbc"
    )
    return bool(function.signatures or (folder and any(Path(folder).glob(pattern))))


def entry_point(function: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """A kernel for arguments of just these types. It skips their check, which is slow."""
    key = (function, _kind(arguments))
    if key not in _ENTRY_POINTS:  # numba takes milliseconds to work out the types
        _ENTRY_POINTS[key] = function.compile(tuple(map(numba.typeof, arguments)))
    return _ENTRY_POINTS[key]


def _kind(value: Any) -> object:
    """All that decides a value's type in compiled code."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_kind, value)) if isinstance(value, tuple) else type(value)
