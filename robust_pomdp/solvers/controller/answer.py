"""A controller with its certificate, and the result that users get."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

from robust_pomdp.model.arrays import Ints
from robust_pomdp.model.family import Family
from robust_pomdp.model.members import member_model
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective
from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.budget import Budget, cores
from robust_pomdp.solvers.controller.arena import Arena, build_arena
from robust_pomdp.solvers.controller.closed_loop import ClosedLoop
from robust_pomdp.solvers.controller.worst_member import WorstCase, worst_case
from robust_pomdp.solvers.result import Result, within


@dataclass(frozen=True, eq=False, kw_only=True)
class ControllerResult(Result):
    policy: Controller = field(repr=False)
    member: Ints = field(repr=False)  # the worst member's option for each hole
    arena: Arena = field(repr=False)

    @property
    def value(self) -> float | bool | None:
        """A threshold is about all policies, so after `solve` only the bound can make it true."""
        verdict = super().value
        if verdict is True and self.bound is not None:
            at_bound = Result(
                objective=self.objective, status=self.status, lower=self.bound, upper=self.bound
            )
            return at_bound.value or None
        return verdict

    @cached_property
    def worst_model(self) -> Model:
        """The worst member; with intervals, as they are. See `worst_closed_loop` for nature's rows."""
        return member_model(self.arena.family, self.member)

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"nodes": self.policy.nodes}


def result_of(
    arena: Arena,
    controller: Controller,
    worst: WorstCase,
    precision: float,
    budget: Budget,
    ended: bool = True,
) -> ControllerResult:
    lower, upper = arena.value_bounds(worst.lower, worst.upper)
    # Where rewards cancel, no relative precision can be reached.
    cancelled = lower <= 0 <= upper and upper - lower <= 1e-3 * precision * arena.largest_reward
    return ControllerResult(
        objective=arena.objective,
        status=budget.status(ended and worst.finished and (within(lower, upper, precision) or cancelled)),
        lower=lower,
        upper=upper,
        worst_member=arena.family.name(worst.member) or None,
        iterations=worst.boxes,
        seconds=budget.elapsed,
        policy=controller,
        member=worst.member,
        arena=arena,
    )


def evaluate_controller(
    family: Family, objective: Objective, controller: Controller, precision: float, budget: Budget
) -> ControllerResult:
    """The worst member for the controller, with proved bounds on its value."""
    arena = build_arena(family, objective)
    with ThreadPoolExecutor(cores()) as pool:
        worst = worst_case(ClosedLoop.of(arena, controller), precision, budget, pool)
    return result_of(arena, controller, worst, precision, budget)
