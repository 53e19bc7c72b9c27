"""numba's cache of compiled kernels, made to notice a changed callee and to load quickly."""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

# Gets a record before each compilation, whose `is_kept` says whether later runs can skip it.
_LOG = logging.getLogger(__name__)


def cache_of(function: Callable[..., Any]) -> FunctionCache | NullCache:
    try:
        return _Kept(function)
    except RuntimeError:  # no folder is writable, as for a service user without a home
        return _Unkept()


class _Kept(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba looks at the kernel's own file only, so a changed callee would leave old code running.
        self._cache_file._source_stamp = _fingerprint(Path(function.__code__.co_filename))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first set up its whole compiler, scipy.linalg included. Machine code needs only the
        # runtime, unless it hashes text, and a compilation sets up the rest by itself.
        rtsys.initialize(target_context)
        with suppress(OSError):
            if loaded := self._load_overload(sig, target_context):
                return loaded
        _LOG.info("compiling %s", self._name, extra={"is_kept": True})
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs another compilation, and not this run's answer
            super().save_overload(sig, data)


class _Unkept(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _LOG.info("compiling a kernel that cannot be kept", extra={"is_kept": False})


@cache
def _fingerprint(source: Path) -> bytes:
    """Of a module and the engine modules that it imports."""
    text = source.read_bytes()
    imported = re.findall(rb"(?m)^from robust_pomdp\.engine\.(\w+) import", text)
    parts = (_fingerprint(Path(__file__).with_name(f"{name.decode()}.py")) for name in imported)
    return hashlib.sha256(text + b"".join(parts)).digest()
