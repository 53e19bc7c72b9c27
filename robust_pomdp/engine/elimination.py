"""The linear equations of a fixed policy: state elimination, exact or as a preconditioner."""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from robust_pomdp.engine.jit import Array, fast_kernel, inlined, kernel
from robust_pomdp.engine.krylov import fixed_point


class Chain(NamedTuple):
    """The equations `leak[i] * x[i] + sum(weight * (x[i] - x[column])) = b[i]`, without self-loops."""

    start: Array
    column: Array
    weight: Array
    leak: Array


class Factors(NamedTuple):
    """Row `i` has earlier columns from `start[2 i]`, and later ones from `start[2 i + 1]`."""

    start: Array
    column: Array
    weight: Array
    inverse: Array  # of each pivot


@kernel
def assemble(
    branch_start: Array,
    successor: Array,
    discount: float,
    position: Array,
    choice: Array,
    slot: Array,
    chosen: Array,
    chain: Chain,
) -> bool:
    """Write the chosen rows over the unknowns `position[state]`; a state whose value is known has -1.

    Returns whether each row leaks or leads to an earlier one, which shows that the chain ends.
    """
    start, column, weight, leak = chain
    size = uint64(0)
    ends = True
    for k in range(uint64(len(choice))):
        first, last = uint64(branch_start[uint64(choice[k])]), uint64(branch_start[uint64(choice[k] + 1)])
        lost, descends = 1 - discount, False
        for b in range(first, last):
            p, t = discount * chosen[uint64(slot[k]) + b - first], position[uint64(successor[b])]
            if t < 0:
                lost += p
            elif p > 0 and t != np.int64(k):
                column[size], weight[size] = t, p
                size += uint64(1)
                descends |= t < np.int64(k)
        start[k + uint64(1)], leak[k] = size, lost
        ends &= descends or lost > 0
    return ends


@inlined
def _push(heap: Array, size: int, item: int) -> None:
    while size and heap[uint64((size - 1) >> 1)] > item:
        heap[uint64(size)] = heap[uint64((size - 1) >> 1)]
        size = (size - 1) >> 1
    heap[uint64(size)] = item


@inlined
def _pop(heap: Array, size: int) -> None:
    """Remove the least item, which leaves `size`."""
    item, at = heap[uint64(size)], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += heap[uint64(child + 1)] < heap[uint64(child)]
        if heap[uint64(child)] >= item:
            break
        heap[uint64(at)] = heap[uint64(child)]
        at = child
    heap[uint64(at)] = item


@fast_kernel
def eliminate(chain: Chain, drop: float, lump: float, factors: Factors, work: Array, marks: Array) -> int:
    """Eliminate the states in order. Returns the operations used, or -1 when `factors` is full.

    Pivots are sums of what leaves a state, so nothing is subtracted and the rarest exit keeps its digits
    (Grassmann, Taksar and Heyman, 1985). Flows below `drop` times their row's are left out: the share
    `lump` of them stays at the state, which keeps smooth errors right, and the rest leaks.
    """
    start, column, weight, inverse = factors
    flow, leaks = work[0], work[1]
    seen, heap, later = marks[0], marks[1], marks[2]
    for i in range(len(inverse)):
        seen[i] = -1
    size = operations = 0
    for i in range(len(inverse)):
        leak, dropped, earlier_count, later_count = chain.leak[i], 0.0, 0, 0
        least = 0.0
        first, last = uint64(chain.start[i]), uint64(chain.start[i + 1])
        for e in range(first, last):
            least += drop * chain.weight[e]
        seen[i] = i
        columns, weights, factor = chain.column, chain.weight, 1.0
        while True:
            operations += np.int64(last - first)
            for e in range(first, last):
                j, amount = uint64(columns[e]), factor * weights[e]
                if seen[j] == i:
                    flow[j] += amount
                elif amount < least:
                    dropped += amount
                else:
                    seen[j], flow[j] = i, amount
                    if np.int64(j) < i:
                        _push(heap, earlier_count, np.int64(j))
                        earlier_count += 1
                    else:
                        later[uint64(later_count)] = j
                        later_count += 1
            if size + later_count >= len(column):
                return -1
            if not earlier_count:
                break
            j = uint64(heap[0])
            earlier_count -= 1
            _pop(heap, earlier_count)
            columns, weights, factor = column, weight, flow[j]
            column[uint64(size)], weight[uint64(size)] = j, factor
            size += 1
            leak += factor * leaks[j]
            first, last = uint64(start[2 * np.int64(j) + 1]), uint64(start[2 * np.int64(j) + 2])
        leak += (1 - lump) * dropped
        pivot = leak
        for e in range(uint64(later_count)):
            pivot += flow[uint64(later[e])]
        inverse[i] = 1 / pivot if pivot > 0 else 0.0
        leaks[i] = leak * inverse[i] if pivot > 0 else 1.0
        start[2 * i + 1] = size
        for e in range(uint64(later_count)):
            column[uint64(size)], weight[uint64(size)] = later[e], flow[uint64(later[e])] * inverse[i]
            size += 1
        start[2 * i + 2] = size
    return operations


@fast_kernel
def substitute(factors: Factors, b: Array, scale: Array, x: Array) -> None:
    """Solve the eliminated equations for the right-hand side `b * scale`."""
    start, column, weight, inverse = factors
    for i in range(len(x)):
        total = b[i] * scale[i]
        for e in range(uint64(start[2 * i]), uint64(start[2 * i + 1])):
            total += weight[e] * x[uint64(column[e])]
        x[i] = total * inverse[i]
    for back in range(len(x)):
        i = uint64(len(x) - 1 - back)
        total = x[i]
        for e in range(uint64(start[i + i + uint64(1)]), uint64(start[i + i + uint64(2)])):
            total += weight[e] * x[uint64(column[e])]
        x[i] = total


@inlined
def _sweep(system: Any, y: Array, out: Array, affine: bool) -> None:
    _correct(system[0], system[1], system[2], system[3], system[4], y, out, 1.0 if affine else 0.0)


@fast_kernel
def _correct(
    chain: Chain, factors: Factors, b: Array, tolerance: Array, x: Array, y: Array, out: Array, share: float
) -> None:
    substitute(factors, y, tolerance, x)
    start, column, weight, leak = chain
    for i in range(len(x)):
        total = leak[i] * x[i]
        for e in range(uint64(start[i]), uint64(start[i + 1])):
            total += weight[e] * (x[i] - x[uint64(column[e])])
        out[i] = y[i] + (share * b[i] - total) / tolerance[i]


@fast_kernel
def refine(
    chain: Chain, factors: Factors, b: Array, tolerance: Array, y: Array, x: Array, max_sweeps: int
) -> tuple[bool, int]:
    """Find `x` that meets each equation to its tolerance. `y` starts as `b / tolerance`."""
    return fixed_point(_sweep, (chain, factors, b, tolerance, x), y, 1.0, 0.0, max_sweeps)
