"""One step of backward induction, with its rounding error bounded."""

from numba import uint64

from robust_pomdp.engine.bellman import Game, mean, outclassed
from robust_pomdp.engine.jit import Array, bare_kernel
from robust_pomdp.engine.rows import INTERVALS, crumb, worst_row

BLOCK = 64  # states that are recomputed, or skipped, together
FAINT = 1e-200  # smaller probabilities are raised to this, so that 0 means impossible


@bare_kernel
def block_spans(game: Game, moving: Array, first: Array, last: Array) -> None:
    """Widen each block's `first` and `last` to the blocks that hold its moving successors."""
    for s in range(len(moving)):
        if moving[s]:
            for b in range(
                game.branch_start[game.choice_start[s]], game.branch_start[game.choice_start[s + 1]]
            ):
                t = game.successor[b]
                if moving[t]:
                    first[s // BLOCK] = min(first[s // BLOCK], t // BLOCK)
                    last[s // BLOCK] = max(last[s // BLOCK], t // BLOCK)


@bare_kernel
def step_back(
    game: Game,
    chances: bool,
    hold: bool,
    moving: Array,
    x: Array,
    out: Array,
    choice: Array,
    changed: Array,
    scratch: Array,
    switched: Array,
    blocks: Array,
) -> tuple[float, float, int]:
    """Write the values with one more step left than `x`, for the states in `blocks`.

    Marks the blocks whose values `changed`, and lists the states whose `choice` `switched`. Returns the
    largest absolute and relative error of a row, and the length of that list. If the values are
    `chances`, they are 0 or 1 only when exactly so.
    """
    choice_start, branch_start, successor, lower, upper, kind, radius = game[:7]
    choice_reward, branch_reward, _, agent_maximises, nature_maximises = game[7:12]
    values, p = scratch[0], scratch[1]
    absolute = relative = 0.0
    switches = 0
    for block in blocks:
        differs = False
        for s in range(uint64(block * BLOCK), uint64(min(block * BLOCK + BLOCK, len(moving)))):
            if not moving[s]:
                continue
            kept, best = choice[s], 0.0
            offset = choice_start[s] - 1
            for turn in range(1 if hold else choice_start[s + uint64(1)] - offset):
                c = offset + turn if turn else kept
                if turn and c == kept:
                    continue
                first = branch_start[uint64(c)]
                count = branch_start[uint64(c + 1)] - first
                reward = choice_reward[uint64(c)] if len(choice_reward) else 0.0
                if turn and outclassed(game, x, x[s, 0], first, count, best - reward - x[s, 0]):
                    continue
                for i in range(uint64(count)):
                    paid = branch_reward[uint64(first) + i] if len(branch_reward) else 0.0
                    values[i] = x[uint64(successor[uint64(first) + i]), 0] + paid
                reach = radius[uint64(c)] if kind != INTERVALS else 0.0
                doubt = worst_row(kind, values, lower, upper, first, count, reach, nature_maximises, p)
                total, size = mean(values, p, count)
                if chances and not FAINT < total < 1 - 1e-6:
                    least, most = 1.0, 0.0
                    for i in range(uint64(count)):
                        if p[i] > 0:
                            least, most = min(least, values[i]), max(most, values[i])
                    total = least if least == most else min(max(total, FAINT), 1 - 2.0**-53)
                total += reward
                rounding = 4 * crumb(count) * (size + abs(reward))
                absolute = max(absolute, doubt + rounding)
                if doubt + rounding > relative * abs(total):
                    relative = (doubt + rounding) / abs(total)
                # Ties up to rounding keep the last choice, which keeps the policy short.
                lead = total - best if agent_maximises else best - total
                if turn == 0 or lead > (0.0 if total == 1 or best == 1 else rounding):
                    best, choice[s] = total, c
            out[s, 0] = best
            differs |= best != x[s, 0]
            if choice[s] != kept:
                switched[switches] = s
                switches += 1
        changed[block] = differs
    return absolute, relative, switches
