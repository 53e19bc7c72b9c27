"""Refusing what the machine cannot hold, before the system ends the process for it."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from robust_pomdp.model.errors import InputError
from robust_pomdp.model.family import Family
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective

_SOLVING_BYTES = 60  # per state, choice and transition, with the model itself
_STEPPING_BYTES = 25  # the same under a step bound, which needs no copy of the rows
_PAIR_BYTES = 4  # per state or choice, and further node
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def installed() -> float:
    """The bytes of the machine or its container. Windows gives no figure, and raises MemoryError instead."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else math.inf]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return min(sizes)


def require_memory(size: float, what: str) -> None:
    """Refuse `what` if its estimated peak of `size` bytes is more than there is."""
    if size > installed():
        raise InputError(
            f"{what} would need about {size / 1e9:,.1f} GB of memory, "
            f"but this machine has {installed() / 1e9:,.1f} GB"
        )


def require_room_to_solve(model: Model | Family, objective: Objective, nodes: int = 1) -> None:
    """Refuse a model that cannot be solved here, or not with a controller of this many nodes.

    The estimate is at the low end of measured peaks, so that what fits is not refused.
    """
    single = model.quotient if isinstance(model, Family) else model
    vertices = single.state_count + single.choice_count
    each = _STEPPING_BYTES if objective.steps is not None or objective.kind == "next" else _SOLVING_BYTES
    what = f"solving {single.state_count:,} states with {single.branch_count:,} transitions"
    require_memory(
        (vertices + single.branch_count) * each + vertices * (nodes - 1) * _PAIR_BYTES,
        what + f" and {nodes:,} nodes" * (nodes > 1),
    )
