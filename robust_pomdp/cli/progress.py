"""A live line on standard error, where that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from robust_pomdp.report.summary import counted, rounded
from robust_pomdp.solvers.result import Progress


@contextmanager
def live_progress() -> Iterator[Callable[[Progress], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("starting") as status:

        def show(now: Progress) -> None:
            lower, upper = rounded(now.lower, up=False), rounded(now.upper, up=True)
            line = f"{now.seconds:5.1f} s  proved [{lower}, {upper}]"
            if now.nodes is not None:
                line += f" with {counted(now.nodes, 'node')}"
            if now.estimate is not None:
                line += f", training at {now.estimate:.5g}"
            status.update(Text(line))

        yield show
