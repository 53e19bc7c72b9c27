"""The compiler settings that kernels share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[Function], Function]:
    compiler = partial(numba.njit, nogil=True, error_model="numpy", **options)

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, compiler(function))
        except RuntimeError:  # no folder for the cache is writable, as for a service user without a home
            return cast(Function, compiler(function, cache=False))

    return compiled


def kernel(function: Function) -> Function:
    """Strict IEEE arithmetic: the only kind that a proof may use."""
    return _compiler(cache=True)(function)


def fast_kernel(function: Function) -> Function:
    """May reorder sums, so it only proposes candidates. Infinity and NaN still behave."""
    return _compiler(cache=True, fastmath={"reassoc", "contract", "nsz", "arcp"})(function)


def inner(function: Function) -> Function:
    """Strict, and called by kernels only, which saves compiling a Python entry point."""
    return _compiler(fastmath=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def inlined(function: Function) -> Function:
    """Pasted into the calling kernel, so it may take another kernel as an argument."""
    return _compiler(inline="always")(function)


def bare_kernel(function: Function) -> Function:
    """Strict, and unable to allocate, so that passing tuples of arrays around counts no references."""
    return _compiler(cache=True, _nrt=False)(function)


def bare_inner(function: Function) -> Function:
    """What a bare kernel calls."""
    return _compiler(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
