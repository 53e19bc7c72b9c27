"""The worst member for a controller, by abstraction refinement (Andriushchenko et al., CAV 2021).

A box of members is dropped once its relaxation is proved no worse than the worst member found.
Otherwise it is split at the hole where nature gains most from being inconsistent.
"""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from robust_pomdp.engine.flow import AVERAGE, DECISION, END, Flow
from robust_pomdp.model.arrays import Floats, Ints, Mask
from robust_pomdp.model.errors import InputError
from robust_pomdp.model.valuations import describe
from robust_pomdp.solvers.budget import Budget, cores
from robust_pomdp.solvers.controller.arena import Arena
from robust_pomdp.solvers.controller.boxes import Box, Relaxation
from robust_pomdp.solvers.controller.closed_loop import ClosedLoop

_ROUND_WORK = 20_000_000  # edge visits between two exchanges of the worst member among workers


@dataclass(frozen=True, eq=False)
class WorstCase:
    """Proved: `member` gains at least `lower`, and no member more than `upper`."""

    lower: float
    upper: float
    member: Ints
    finished: bool = True
    boxes: int = 0
    work: int = 0


def worst_case(
    loop: ClosedLoop, precision: float, budget: Budget, pool: Executor, *, give_up_at: float = math.inf
) -> WorstCase:
    """Ends early, with wider bounds, when the budget is spent or a member gains more than `give_up_at`."""
    _require_rules(loop, budget, pool)
    return _search(loop.arena, loop.flow, precision, budget, pool, give_up_at)


def _search(
    arena: Arena, flow: Flow, precision: float, budget: Budget, pool: Executor, give_up_at: float
) -> WorstCase:
    least, most = arena.gain_range
    found = WorstCase(least, least, np.zeros(len(arena.family.holes), np.int64))
    boxes = [Box(arena.everything, flow, np.zeros(len(flow.kind)), most)]
    # Rounds end by work done, not by time, so the outcome does not depend on how threads are scheduled.
    while boxes and not budget.spent and found.lower <= give_up_at:
        hands = [boxes[i :: cores()] for i in range(min(cores(), len(boxes)))]
        work = _ROUND_WORK if len(hands) == cores() else 0
        task = partial(_explore, arena, precision, budget, replace(found, boxes=0, work=0), work)
        boxes = []
        for outcome, rest in pool.map(task, hands) if len(hands) > 1 else map(task, hands):
            found = replace(
                outcome if outcome.lower > found.lower else found,
                upper=max(found.upper, outcome.upper),
                boxes=found.boxes + outcome.boxes,
                work=found.work + outcome.work,
            )
            boxes += rest
        boxes.sort(key=lambda box: -int(box.allowed.sum()))  # small boxes first keeps few of them open
    upper = max([found.lower, found.upper] + [box.upper for box in boxes])
    return replace(found, upper=upper, finished=not boxes)


def _explore(
    arena: Arena, precision: float, budget: Budget, found: WorstCase, work: int, stack: list[Box]
) -> tuple[WorstCase, list[Box]]:
    """Depth-first for about `work`. `upper` of the outcome covers the boxes that are not returned."""

    def enough() -> float:
        margin = 0.9 * precision * abs(arena.value(found.lower))
        return found.lower + margin if math.isfinite(margin) else found.lower

    def relax(box: Box) -> Relaxation:
        nonlocal found
        relaxation = Relaxation(arena, box, precision, budget)
        relaxation.tighten(enough())
        if relaxation.upper > enough() and not len(relaxation.holes):
            lower = relaxation.lower()
            if lower > found.lower:
                found = replace(found, lower=lower, member=_cheapest(arena, box.allowed, 0.0))
        return relaxation

    while stack and not budget.spent and found.work <= work:
        box = stack.pop()
        if box.upper <= enough():
            found = replace(found, upper=max(found.upper, box.upper))
            continue
        relaxation = relax(box)
        if relaxation.upper > enough() and len(relaxation.holes):
            losses = np.where(box.allowed, relaxation.losses(), np.inf)
            inconsistency = np.minimum.reduceat(losses, arena.option_start[:-1])
            if found.lower == arena.gain_range[0] or relaxation.upper > enough() + inconsistency.sum():
                guess = arena.box_of(_cheapest(arena, box.allowed, losses))
                relaxation.work += relax(relaxation.part(guess)).work
                if math.isclose(relaxation.upper, enough(), rel_tol=1e-2):
                    relaxation.tighten(enough())
            if relaxation.upper > enough():
                hole = relaxation.holes[np.argmax(inconsistency[relaxation.holes])]
                stack += map(relaxation.part, _split(arena, box.allowed, hole, losses))
        closed = relaxation.upper <= enough() or not len(relaxation.holes)
        upper = max(found.upper, relaxation.upper) if closed else found.upper
        found = replace(found, upper=upper, boxes=found.boxes + 1, work=found.work + relaxation.work)
    return found, stack


def _cheapest(arena: Arena, allowed: Mask, losses: Floats | float) -> Ints:
    cost = np.where(allowed, losses, np.inf)
    return np.array([cost[a:b].argmin() for a, b in pairwise(arena.option_start)], np.int64)


def _split(arena: Arena, allowed: Mask, hole: int, losses: Floats) -> list[Mask]:
    """Parts of a box, with the one that nature likes best last."""
    begin, end = arena.option_start[hole : hole + 2]
    options = begin + np.flatnonzero(allowed[begin:end])
    options = options[np.argsort(-losses[options], kind="stable")]
    parts = []
    for group in np.array_split(options, len(options) if len(options) <= 4 else 2):
        part = allowed.copy()
        part[begin:end] = False
        part[group] = True
        parts.append(part)
    return parts


def _require_rules(loop: ClosedLoop, budget: Budget, pool: Executor) -> None:
    """Refuse a controller that lacks a rule, unless only the relaxation, and no member, gets there."""
    flow = loop.flow
    if not (lacking := flow.kind == DECISION).any():
        return
    # Search again, for the chance of getting there: such edges now win, and those that ended go back.
    arrives = lacking[flow.target]
    sources = np.repeat(np.arange(len(flow.kind), dtype=np.int32), np.diff(flow.start))
    target = np.where(arrives, END, np.where(flow.target == END, sources, flow.target)).astype(np.int32)
    kind = np.where(lacking, AVERAGE, flow.kind).astype(np.int8)
    chance = flow._replace(kind=kind, target=target, reward=arrives.astype(float))
    objective = replace(loop.arena.objective, kind="reach", nature="max", discount=1.0)
    arena = replace(loop.arena, objective=objective, prize=1.0, one_sign=True)
    worst = _search(arena, chance, 0.1, budget, pool, give_up_at=0.0)
    if worst.lower > 0:
        reached = loop.arena.restrict(flow, arena.box_of(worst.member))[1]
        member = f", which member {describe(arena.family.name(worst.member))} reaches" * bool(
            len(worst.member)
        )
        raise InputError(loop.fault(reached[lacking[reached]][0]) + member)
