"""The compiler settings that kernels share."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _fingerprint(source: Path) -> bytes:
    """Of a module and the engine modules that it imports."""
    text = source.read_bytes()
    imported = re.findall(rb"(?m)^from robust_pomdp\.engine\.(\w+) import", text)
    parts = (_fingerprint(Path(__file__).with_name(f"{name.decode()}.py")) for name in imported)
    return hashlib.sha256(text + b"".join(parts)).digest()


def _compiler(**options: Any) -> Callable[[Function], Function]:
    compiler = partial(numba.njit, nogil=True, error_model="numpy", **options)

    def compiled(function: Function) -> Function:
        try:
            dispatcher = compiler(function)
        except RuntimeError:  # no folder for the cache is writable, as for a service user without a home
            return cast(Function, compiler(function, cache=False))
        if options.get("cache") and not numba.config.DISABLE_JIT:
            # numba looks at the kernel's own file only, so a changed callee would leave old code running.
            dispatcher._cache._cache_file._source_stamp = _fingerprint(Path(function.__code__.co_filename))
        return cast(Function, dispatcher)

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


def bare_inlined(function: Function) -> Function:
    """Merged into the kernel that calls it, since a call would copy every array's descriptor."""
    return _compiler(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
