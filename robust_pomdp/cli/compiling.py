"""What the command does when numba's cache is cold."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

# What a second core compiles while this process is busy with the kernels that it needs first.
_ALONGSIDE = {"solve": ["unbounded", "beliefs"], "evaluate": ["unbounded"]}


class _FirstCompilation(event.Listener):
    def __init__(self, parts: list[str] | None) -> None:
        self._parts, self._seen = parts, False
        self.helper: subprocess.Popen[bytes] | None = None

    def on_start(self, start: event.Event) -> None:
        if self._seen:
            return
        self._seen = True
        if start.data["dispatcher"].stats.cache_path is None:
            print(
                "Compiling kernels. To keep them, set NUMBA_CACHE_DIR to a writable folder.", file=sys.stderr
            )
            return
        print("Compiling kernels. Later runs of this kind will skip that.", file=sys.stderr)
        if self._parts:
            code = f"from robust_pomdp.solvers.warm_up import warm_up; warm_up({self._parts})"
            self.helper = subprocess.Popen([sys.executable, "-P", "-c", code], stderr=subprocess.DEVNULL)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def attending_compilation(command: str | None) -> Iterator[None]:
    listener = _FirstCompilation(_ALONGSIDE.get(command or ""))
    try:
        with event.install_listener("numba:compile", listener):
            yield
    finally:
        if listener.helper:
            listener.helper.kill()  # numba writes its cache atomically
            listener.helper.wait()
