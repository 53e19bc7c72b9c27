"""Nature's best distribution for one row: inside intervals, an L1 ball or a Kullback-Leibler ball."""

import math

from numba import uint64

from robust_pomdp.engine.jit import Array, inlined, inner

INTERVALS, L1, KL = 0, 1, 2
HUGE = 1e250  # a value beyond this counts as infinite


@inlined
def crumb(count: int) -> float:
    """How far rounding can move a sum of `count` probabilities. Less mass than this is no mass."""
    return (count + 1) * 2.0**-51


@inner
def _pour(values: Array, room: Array, count: int, sign: float, mass: float) -> float:
    """Pour `mass` into the branches by rising `sign * values`, and overwrite `room` with what each gets.

    A weighted selection finds the last value to get any, without sorting. Returns that value where
    rounding cannot have changed which it is, and otherwise NaN.
    """
    tolerance = crumb(count)
    floor = ceiling = math.nan  # values known to be filled, and known to get nothing
    at = count // 2
    while True:
        pivot = sign * values[uint64(at)]
        below = level = 0.0
        for i in range(uint64(count)):
            below += room[i] if sign * values[i] < pivot else 0.0
            level += room[i] if sign * values[i] == pivot else 0.0
        left = mass - below
        if left <= tolerance:
            ceiling = pivot
        elif left - level > tolerance:
            floor = pivot
        else:
            break
        if count > 16:
            at = (at * 7 + 5) % count  # jump about, so that sorted rows are no slower than others
        found = False
        for _ in range(count):
            at = at + 1 if at + 1 < count else 0
            found = not (sign * values[uint64(at)] <= floor or sign * values[uint64(at)] >= ceiling)
            if found:
                break
        if not found or math.isnan(pivot):
            break
    settled = tolerance < left < level - tolerance
    for i in range(uint64(count)):
        if sign * values[i] == pivot:
            room[i] = min(room[i], left) if left > tolerance else 0.0
            left -= room[i]
        else:
            room[i] = room[i] if sign * values[i] < pivot else 0.0
    return pivot if settled else math.nan


@inlined
def _within_intervals(
    values: Array, lower: Array, upper: Array, first: int, count: int, sign: float, out: Array
) -> float:
    mass = 1.0
    for i in range(uint64(count)):
        out[i] = upper[uint64(first) + i] - lower[uint64(first) + i]
        mass -= lower[uint64(first) + i]
    pivot = _pour(values, out, count, sign, mass)
    doubt = 0.0
    for i in range(uint64(count)):
        low = lower[uint64(first) + i]
        out[i] += low
        room = min(crumb(count), upper[uint64(first) + i] - low)
        doubt += room * abs(values[i]) if out[i] > 0 and room > 0 else 0.0
    return doubt if math.isnan(pivot) else crumb(count) * abs(pivot)


@inner
def _within_l1(values: Array, count: int, radius: float, sign: float, out: Array) -> float:
    """Half the radius moves from the worst branches to the best one. `out` comes with the centre."""
    best = 0
    for i in range(count):
        if sign * values[i] < sign * values[best]:
            best = i
    moved = min(radius / 2, 1.0)
    _pour(values, out, count, sign, 1 - moved)
    out[best] += moved
    doubt = 0.0
    for i in range(count):
        if out[i] > 0:
            doubt = max(doubt, crumb(count) * abs(values[i]))
    return doubt


@inner
def _within_kl(
    values: Array, centre: Array, first: int, count: int, radius: float, sign: float, out: Array
) -> float:
    """Tilt the centre by `exp(-tilt * value)` until its divergence is the radius (Iyengar, 2005).

    The dual bounds the optimum from one side, and a mixture with the centre from the other.
    """
    least, most = math.inf, -math.inf
    for i in range(count):
        if centre[first + i] > 0:
            least = min(least, sign * values[i])
            most = max(most, sign * values[i] if sign * values[i] < HUGE else -math.inf)
    total = finite = best = mean = 0.0
    for i in range(count):
        total += centre[first + i]
        if sign * values[i] <= most and centre[first + i] > 0:
            finite += centre[first + i]
            mean += centre[first + i] * (sign * values[i] - least)
            best += centre[first + i] if sign * values[i] == least else 0.0
    rounding = 2 * crumb(count)
    needed = math.exp(-radius) * total - crumb(count)  # the centre's mass on any support inside the ball
    if least < -HUGE or finite <= max(needed, 0.0):
        return 0.0  # infinite whatever nature does
    if best > needed:
        for i in range(count):
            out[i] = centre[first + i] / best if sign * values[i] == least else 0.0
        return 0.0
    spread, mean = most - least, mean / finite
    spare = max(radius + math.log(finite / total), rounding)
    low, high, tilt = 0.0, math.inf, math.sqrt(8 * spare)
    weight = value = miss = 0.0
    for attempt in range(200):
        weight = value = square = 0.0
        for i in range(count):
            height = (sign * values[i] - least) / spread
            out[i] = centre[first + i] * math.exp(-tilt * height) if 0 <= height <= 1 else 0.0
            if out[i] > 0:
                weight += out[i]
                value += out[i] * height
                square += out[i] * height * height
        value /= weight
        miss = -tilt * value - math.log(weight / finite) - spare
        if abs(miss) <= rounding or attempt == 199:
            break
        low, high = (low, tilt) if miss > 0 else (tilt, high)
        tilt -= miss / (tilt * (square / weight - value * value))
        if not low < tilt < min(high, 8 * low if low else high):
            tilt = (low + high) / 2 if high < math.inf else 8 * low
    for i in range(count):
        if out[i] > 0:
            out[i] = max(out[i] / weight, 1e-300)
    miss = abs(miss) + rounding * (2 + 2 * tilt * value + spare)
    return miss * (spread / tilt + (abs(mean - spread * value) + rounding * mean) / spare + spread * value)


@inner
def worst_row(
    kind: int,
    values: Array,
    lower: Array,
    upper: Array,
    first: int,
    count: int,
    radius: float,
    maximise: bool,
    out: Array,
) -> float:
    """Write to `out[:count]` the distribution that makes the mean of `values[:count]` least, or greatest.

    The row's bounds are `lower[first:first + count]` and the same of `upper`; a ball has its centre in
    `lower`. Values may be infinite, and a branch that nature can remove and wants to gets exactly 0.
    Returns a `doubt`: the exact optimum is within `doubt + 2 * crumb(count) * sum(out * abs(values))`
    of `sum(out * values)` as doubles compute it.
    """
    sign = -1.0 if maximise else 1.0
    if kind == INTERVALS:
        return _within_intervals(values, lower, upper, first, count, sign, out)
    for i in range(count):
        out[i] = lower[first + i]
    if radius == 0:
        return 0.0
    if kind == L1:
        return _within_l1(values, count, radius, sign, out)
    return _within_kl(values, lower, first, count, radius, sign, out)
