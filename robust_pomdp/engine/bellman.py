"""The agent's best choice against nature's best row, with every rounding error bounded."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from robust_pomdp.engine.jit import Array, inlined, kernel
from robust_pomdp.engine.rows import INTERVALS, crumb, worst_row

FREE, AGENT_HELD, BOTH_HELD = 0, 1, 2
ROUNDING = 2.0**-53
TINY = 1e-300


class Game(NamedTuple):
    """A model's rows with the rewards that nature picks. Arrays that do not apply are empty."""

    choice_start: Array
    branch_start: Array
    successor: Array
    lower: Array
    upper: Array
    kind: int
    radius: Array
    choice_reward: Array
    branch_reward: Array
    discount: float
    agent_maximises: bool
    nature_maximises: bool
    widest: int  # branches in the longest row


@inlined
def _mean(values: Array, p: Array, count: int) -> tuple[float, float]:
    """The mean of the values, and of their sizes."""
    total = size = 0.0
    for i in range(uint64(count)):
        total += p[i] * values[i]
        size += p[i] * abs(values[i])
    return total, size


@kernel
def improve(
    game: Game,
    x: Array,
    side: float,
    hold: int,
    relax: bool,
    chosen: Array,
    state: Array,
    slot: Array,
    bar: Array,
    choice: Array,
    gain: Array,
    noise: Array,
) -> int:
    """Bound from below (`side` -1) or above (+1) what one step from each `state[k]` adds to its value.

    A value is the unevaluated sum of the two doubles `x[state]`. Only differences of values are weighted,
    so errors scale with them and a step between equal values gains exactly 0. Updates `choice[k]`, and its
    distribution at `chosen[slot[k]:]`; a maximising agent changes only to gain more than `bar[k]`. With
    `relax`, values move at once so as to gain `bar[k]`. Returns the number of changed choices.
    """
    choice_start, branch_start, successor, lower, upper, kind, radius = game[:7]
    choice_reward, branch_reward, discount, agent_maximises, nature_maximises, widest = game[7:]
    values, p = np.empty(widest), np.empty(widest)
    changes = 0
    for k in range(uint64(len(state))):
        s = uint64(state[k])
        high, low = x[s, 0], x[s, 1]
        decay = (1 - discount) * (high + low)
        # The discount itself may be a rounded decimal.
        drift = side * (ROUNDING * abs(high) + 8 * ROUNDING * abs(decay)) - decay if discount < 1 else 0.0
        kept, best = choice[k], 0.0
        offset = choice_start[s] - 1
        for turn in range(1 if hold else choice_start[s + uint64(1)] - offset):
            c = offset + turn if turn else kept
            if turn and c == kept:
                continue
            first = branch_start[uint64(c)]
            count = branch_start[uint64(c + 1)] - first
            for i in range(uint64(count)):
                t = uint64(successor[uint64(first) + i])
                coarse, fine = x[t, 0] - high, x[t, 1] - low
                paid = branch_reward[uint64(first) + i] if len(branch_reward) else 0.0
                error = 8 * ROUNDING * (abs(coarse) + abs(fine) + abs(paid))
                values[i] = discount * (coarse + fine) + paid + side * error
            doubt = 0.0
            if hold == BOTH_HELD:
                for i in range(uint64(count)):
                    p[i] = chosen[uint64(slot[k]) + i]
            else:
                reach = radius[uint64(c)] if kind != INTERVALS else 0.0
                doubt = worst_row(kind, values, lower, upper, first, count, reach, nature_maximises, p)
            total, size = _mean(values, p, count)
            reward = choice_reward[uint64(c)] if len(choice_reward) else 0.0
            doubt += 3 * crumb(count) * (size + abs(reward)) + (TINY if size > 0 else 0.0)
            total = (total + reward + side * doubt) + drift
            if turn == 0 or (total > max(best, bar[k]) if agent_maximises else total < best):
                best, choice[k], noise[k] = total, c, doubt
                for i in range(uint64(count)):
                    chosen[uint64(slot[k]) + i] = p[i]
        gain[k] = best
        changes += choice[k] != kept
        if relax:
            leaving = 1 - discount
            first = branch_start[choice[k]]
            for b in range(first, branch_start[choice[k] + 1]):
                leaving += discount * chosen[slot[k] + b - first] if successor[b] != state[k] else 0.0
            x[s, 1] += (best - bar[k]) / leaving if leaving > 0 else 0.0
    return changes


@kernel
def shift(x: Array, state: Array, change: Array) -> None:
    """Add to two-double values without losing either's digits (Knuth's two-sum)."""
    for k in range(uint64(len(state))):
        s = uint64(state[k])
        high, low = x[s, 0], change[k]
        rest = x[s, 1]
        for _ in range(2):
            total = high + low
            part = total - high
            high, low, rest = total, (high - (total - part)) + (low - part) + rest, 0.0
        x[s, 0], x[s, 1] = high, low
