"""Whether a program that is still being explored will pass the limit on states."""

import numpy as np

from robust_pomdp.engine import census as kernel
from robust_pomdp.engine import interpreter as vm
from robust_pomdp.engine.explore import HIGH, LOW, Commands, Work
from robust_pomdp.model.arrays import Ints

_BITS_PER_STATE = 16
_UNDO_ROWS = 1 << 18
_STARTS = 10_000
_ROUND = 1 << 16  # outcomes tried between looks at the yield
_TRIES_PER_STATE = 8  # beyond this, counting is no longer much cheaper than exploring


def reaches_more(
    machine: vm.Machine, commands: Commands, work: Work, known: Ints, explored: int, limit: int
) -> bool:
    """True only if more than `limit` states can be reached.

    `known` has a row of values for each state found so far; the search starts from those after the first
    `explored`. Holes take their first options.
    """
    sizes = (commands.variables[:, HIGH] - commands.variables[:, LOW] + 1).tolist()
    bits = 1 << (_BITS_PER_STATE * limit).bit_length()
    stride, step = np.zeros(len(sizes), np.int64), 1
    for variable in np.argsort(sizes):  # like digits, so that near states seldom share a bit
        stride[variable], step = step, step * (sizes[variable] | 1) % 2**63
    census = kernel.Census(
        marks=np.zeros(bits // 8, np.uint8),
        stride=stride,
        habit=np.zeros(len(commands.group_start), np.int64),
        change=np.zeros((len(sizes), 2), np.int64),
        undo=np.zeros((_UNDO_ROWS, 2), np.int64),
        progress=np.zeros(kernel.CREDIT + 1, np.int64),
    )
    machine = machine._replace(memory=machine.memory.copy(), holes=machine.holes.copy())
    machine.holes[:, [vm.CHOSEN, vm.ALIKE]] = 0
    kernel.mark_all(census.marks, known @ stride)
    commands = commands._replace(
        move_start=np.arange(len(commands.group_start) - 1)
    )  # without the deadlock loop
    found, spare = len(known), _TRIES_PER_STATE * len(known)
    starts = list(known[explored:][-_STARTS:])
    while starts:
        machine.memory[: len(sizes)] = starts.pop()
        census.progress[:] = 0
        while True:
            new, tries = kernel.count_states(machine, commands, work, census, _ROUND)
            found, spare = found + new, spare + _TRIES_PER_STATE * new - tries
            if found > limit or spare < 0:
                return found > limit
            if not census.progress[kernel.DEPTH]:
                break
            starts.append(machine.memory[: len(sizes)].copy())
    return False
