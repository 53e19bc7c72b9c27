"""Proved bounds on the gain of every member in a box, under one controller."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robust_pomdp.engine.box import option_losses, settle
from robust_pomdp.engine.flow import END, SWITCH, UNCERTAIN, Flow, attractor, cut_cycles
from robust_pomdp.model.arrays import Floats, Mask
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.arena import Arena
from robust_pomdp.solvers.controller.flow_model import solve_flow

_COARSE = 1e-4  # relative accuracy of a bound that is not close to the threshold
_ATTEMPTS = 5
_GENERAL_SWEEPS = 300  # what a call of the general solver is booked as


@dataclass(frozen=True, eq=False)
class Box:
    """A set of members, with what is known from the box it was split from."""

    allowed: Mask
    flow: Flow
    values: Floats  # per vertex of `flow`: a starting guess
    upper: float
    steps: float = 100.0  # expected visits to feedback vertices
    always_ends: bool = False  # whatever the switches; true of a box's parts too


class Relaxation:
    """A box in which nature may set each switch anew at every visit. That bounds all its members."""

    def __init__(self, arena: Arena, box: Box, precision: float, budget: Budget) -> None:
        self._arena, self._precision, self._budget = arena, precision, budget
        self.allowed = box.allowed
        self.flow, origin = arena.restrict(box.flow, box.allowed)
        self._values = box.values[origin]
        self._visits: Floats | None = None
        self._steps, self._always_ends = box.steps, box.always_ends
        self._general_lower: float | None = None
        self._is_tight = False
        self.upper = box.upper
        self.work = 10 * len(self.flow.target) + 10_000
        self.holes = np.flatnonzero(np.bincount(self.flow.tag[self.flow.kind == SWITCH]))

    def part(self, allowed: Mask) -> Box:
        guess = np.where(np.isfinite(self._values), self._values, 0.0)
        return Box(allowed, self.flow, guess, self.upper, self._steps, self._always_ends)

    def tighten(self, enough: float) -> None:
        """Lower `upper` to `enough`, or far enough to tell that it cannot get there."""
        if self._is_tight or self.upper <= enough:
            return
        bound = math.inf if self._live is None else self._settle(self.flow, self._values, enough)
        if bound == math.inf:
            self._solve_generally()
        else:
            self.upper = min(self.upper, bound)

    def lower(self) -> float:
        """For a box without switches, whose members all have one gain."""
        if self._general_lower is None:
            mirrored = self.flow._replace(reward=-self.flow.reward)
            lower = -math.inf if self._live is None else -self._settle(mirrored, -self._values, -math.inf)
            if self.upper - lower <= self._precision * abs(self._arena.value(self.upper)) / 2:
                return lower
            return max(lower, self._solve_generally())
        return self._general_lower

    def losses(self) -> Floats:
        visits = np.ones(len(self._values)) if self._visits is None else self._visits
        return option_losses(self.flow, self._values, visits, self._arena.option_start)

    @cached_property
    def _cut(self) -> tuple[np.ndarray, np.ndarray]:
        return cut_cycles(self.flow)

    @cached_property
    def _live(self) -> Mask | None:
        """Vertices whose gain is not known to be 0; None if the inductive check would prove nothing."""
        flow, prize = self.flow, self._arena.prize
        if self._arena.is_uncertain and (flow.kind == UNCERTAIN).any():
            return None
        end = np.arange(len(flow.kind)) == END
        if not self._always_ends:
            ending = attractor(flow, end, True)
            self._always_ends = bool(ending.all())
            if prize and not self._always_ends:
                live = ending if prize < 0 else attractor(flow, end, False)
                return live if prize < 0 or attractor(flow, end | ~live, True).all() else None
        return ~end if self._always_ends else None

    def _settle(self, flow: Flow, values: Floats, enough: float) -> float:
        arena, (wired, feedback) = self._arena, self._cut
        mirror = 1.0 if flow is self.flow else -1.0
        if arena.prize and (self._always_ends or not self._live[-1]):  # type: ignore[index]
            return mirror * arena.prize * self._always_ends
        if not flow.reward.any():
            return 0.0
        accuracy = _COARSE if mirror > 0 else self._precision / 8
        size = abs(arena.value(mirror * values[-1])) or arena.largest_reward
        slack, best = accuracy * size / self._steps, math.inf
        for _ in range(_ATTEMPTS):
            bound, visits, sweeps = settle(
                flow, wired, feedback, self._live, values, slack, arena.reward_error, enough
            )
            self.work += sweeps * len(flow.target)
            best = min(best, bound)
            if not len(visits):
                break
            if math.isfinite(steps := visits[feedback].sum()):
                self._visits, self._steps = np.abs(visits), max(steps, 1.0)
            excess = 1.5 * slack * self._steps * (len(feedback) > 0)
            decisive = not len(self.holes) or bound - excess <= enough
            wanted = abs(arena.value(mirror * bound)) * (self._precision / 4 if decisive else 10 * _COARSE)
            if excess <= wanted or self._budget.spent:
                break
            slack = wanted / self._steps / 3
        return best

    def _solve_generally(self) -> float:
        """For intervals, end components, infinite gains and systems that are too ill-conditioned."""
        lower, upper, self._values = solve_flow(self._arena, self.flow, self._precision / 2, self._budget)
        self.work += _GENERAL_SWEEPS * len(self.flow.target) + 1_000_000
        self.upper, self._general_lower, self._is_tight = min(self.upper, upper), lower, True
        return lower
