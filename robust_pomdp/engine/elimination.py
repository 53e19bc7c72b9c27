"""The linear equations of a fixed policy: state elimination, exact or as a preconditioner."""

from typing import Any, NamedTuple

from numba import int64, uint64

from robust_pomdp.engine.jit import Array, fast_kernel, inlined, kernel
from robust_pomdp.engine.krylov import fixed_point

_LEAKING = 1e-4  # the share of a dropped flow that leaks, in case it was the only way out


class Chain(NamedTuple):
    """The equations `leak[i] * x[i] + sum(weight * (x[i] - x[column])) = b[i]`, without self-loops."""

    start: Array
    column: Array
    weight: Array
    leak: Array


class Factors(NamedTuple):
    """Rows of earlier columns fill the entries from the front, and rows of later ones from the back."""

    front: Array  # rises: row `i` is `front[i]:front[i + 1]`
    back: Array  # falls: row `i` is `back[i + 1]:back[i]`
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
    ending: Array,
) -> bool:
    """Write the chosen rows over the unknowns `position[state]`; a state whose value is known has -1.

    Returns whether a few sweeps show that the chain ends from everywhere. `ending` comes all false.
    """
    start, column, weight, leak = chain
    size = uint64(0)
    for k in range(uint64(len(choice))):
        first, last = uint64(branch_start[uint64(choice[k])]), uint64(branch_start[uint64(choice[k] + 1)])
        lost = 1 - discount
        for b in range(first, last):
            p, t = discount * chosen[uint64(slot[k]) + b - first], position[uint64(successor[b])]
            if t < 0:
                lost += p
            elif p > 0 and t != int64(k):
                column[size], weight[size] = t, p
                size += uint64(1)
        start[k + uint64(1)], leak[k] = size, lost
    left = len(choice)
    for sweep in range(16):
        for step in range(len(choice)):
            i = uint64(len(choice) - 1 - step if sweep % 2 else step)
            if not ending[i]:
                e, last = uint64(start[i]), uint64(start[i + uint64(1)])
                while leak[i] == 0 and e < last and not ending[uint64(column[e])]:
                    e += uint64(1)
                ending[i] = leak[i] > 0 or e < last
                left -= ending[i]
        if not left:
            break
    return not left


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
def eliminate(chain: Chain, drop: float, most: float, factors: Factors, work: Array, marks: Array) -> int:
    """Eliminate the states in order. Returns the operations used, or -1 past `most` or out of room.

    Pivots are sums of what leaves a state, so nothing is subtracted and the rarest exit keeps its digits
    (Grassmann, Taksar and Heyman, 1985). Flows below `drop` times their row's are left out. They stay
    at their state instead, which keeps smooth errors right.
    """
    front, back, column, weight, inverse = factors
    flow, leaks = work[0], work[1]
    seen, heap, later = marks[0], marks[1], marks[2]
    for i in range(len(inverse)):
        seen[i] = -1
    size = operations = front[0] = 0
    back[0] = len(column)
    for i in range(len(inverse)):
        leak, dropped, earlier_count, later_count = chain.leak[i], 0.0, 0, 0
        least = 0.0
        first, last = uint64(chain.start[i]), uint64(chain.start[i + 1])
        for e in range(first, last):
            least += drop * chain.weight[e]
        seen[i] = i
        columns, weights, factor = chain.column, chain.weight, 1.0
        while True:
            operations += int64(last - first)
            for e in range(first, last):
                j, amount = uint64(columns[e]), factor * weights[e]
                if seen[j] == i:
                    flow[j] += amount
                elif amount < least:
                    dropped += amount
                else:
                    seen[j], flow[j] = i, amount
                    if int64(j) < i:
                        _push(heap, earlier_count, int64(j))
                        earlier_count += 1
                    else:
                        later[uint64(later_count)] = j
                        later_count += 1
            if size + later_count >= back[i] or operations > most:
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
            first, last = uint64(back[j + uint64(1)]), uint64(back[j])
        leak += _LEAKING * dropped
        pivot = leak
        for e in range(uint64(later_count)):
            pivot += flow[uint64(later[e])]
        inverse[i] = 1 / pivot if pivot > 0 else 0.0
        leaks[i] = leak * inverse[i] if pivot > 0 else 1.0
        front[i + 1], back[i + 1] = size, back[i] - later_count
        for e in range(uint64(later_count)):
            place = uint64(back[i + 1]) + e
            column[place], weight[place] = later[e], flow[uint64(later[e])] * inverse[i]
    return operations


@fast_kernel
def substitute(factors: Factors, b: Array, scale: Array, x: Array) -> None:
    """Solve the eliminated equations for the right-hand side `b * scale`."""
    front, back, column, weight, inverse = factors
    for i in range(len(x)):
        total = b[i] * scale[i]
        for e in range(uint64(front[i]), uint64(front[i + 1])):
            total += weight[e] * x[uint64(column[e])]
        x[i] = total * inverse[i]
    for done in range(len(x)):
        i = uint64(len(x) - 1 - done)
        total = x[i]
        for e in range(uint64(back[i + uint64(1)]), uint64(back[i])):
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
