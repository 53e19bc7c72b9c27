"""A value that no policy can beat.

Nature may always play a fixed model, or draw one of several, so the optimum of that ordinary POMDP
bounds the robust one. Belief exploration bounds it in turn, starting from the fully observed optimum.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from robust_pomdp.model.arrays import Ints, starts
from robust_pomdp.model.cases import Cases
from robust_pomdp.model.members import member_model
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Direction, Objective
from robust_pomdp.model.points import point_model
from robust_pomdp.model.union import side_by_side
from robust_pomdp.solvers.belief.explorer import Explorer
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.arena import Arena
from robust_pomdp.solvers.controller.flow_model import solve_flow
from robust_pomdp.solvers.interval.solve import solve_visible

Mixture: TypeAlias = list[tuple[float, Ints]]

_MIXED_BRANCHES = 200_000


class Ceiling:
    def __init__(self, arena: Arena, precision: float, beliefs: bool) -> None:
        self._arena, self._precision, self._beliefs = arena, precision, beliefs
        self._aimed: Mixture = []
        self.gain = arena.gain_range[0 if arena.opposed else 1]
        self.explorer: Explorer | None = None

    @property
    def bound(self) -> float:
        lower, upper = self._arena.value_bounds(self.gain, self.gain)
        return upper if self._arena.objective.agent == "max" else lower

    @property
    def is_idle(self) -> bool:
        return not self._aimed and (self.explorer is None or self.explorer.closed)

    def aim(self, members: Mixture) -> None:
        """Start afresh against these weighted members, the heaviest first."""
        self._aimed = members

    def advance(self, work: int, budget: Budget) -> None:
        arena, (members, self._aimed) = self._arena, (self._aimed, [])
        if members and not arena.opposed:
            self.gain = min(self.gain, solve_flow(arena, arena.flow, self._precision, budget)[1])
        elif members:
            self._start(members, budget)
        if self.explorer is not None:
            self.explorer.run(budget, work)
            self._raise_to(self.explorer.bound)

    def _raise_to(self, bound: float) -> None:
        """`bound` is about reaching, which is how staying safe fails."""
        self.gain = max(self.gain, (self._arena.prize or self._arena.sign) * bound)

    def _start(self, members: Mixture, budget: Budget) -> None:
        models: list[Model] = []
        for _, member in members:
            if sum(model.branch_count for model in models) > _MIXED_BRANCHES:
                break
            models.append(self._ordinary(member, budget))
        if not self._beliefs:
            return
        mixture = models[0]
        if len(models) > 1:
            chances = np.concatenate(
                [w * m.initial_probabilities for m, (w, _) in zip(models, members, strict=False)]
            )
            first = starts([model.state_count for model in models])
            mixture = replace(
                side_by_side(models, str),
                initial_states=np.concatenate(
                    [m.initial_states + at for m, at in zip(models, first, strict=False)]
                ),
                initial_probabilities=chances / chances.sum(),
            )
        if mixture.observations is not None:
            self.explorer = Explorer(mixture, self._objective(mixture), self._precision)

    def _ordinary(self, member: Ints, budget: Budget) -> Model:
        """The member, with its rows where they hurt most an agent who sees the state."""
        family, objective = self._arena.family, self._arena.objective
        everywhere = np.ones(family.quotient.state_count, bool)
        safe = everywhere if objective.safe is None else objective.safe.resolve(member) > 0
        target = ~everywhere if objective.target is None else objective.target.resolve(member) > 0
        if objective.kind == "stay":
            safe, target = everywhere, ~safe
        labels = {"safe": safe, "target": target}
        model = member_model(
            replace(family, quotient=replace(family.quotient, labels=labels), labels={}), member
        )
        visible = replace(model, observations=None)
        result = solve_visible(visible, self._objective(model), precision=self._precision, budget=budget)
        self._raise_to(result.upper if result.objective.agent == "max" else result.lower)
        observations = point_model(replace(model, row_sets=None)).observations
        return replace(result.worst_model, observations=observations)

    def _objective(self, model: Model) -> Objective:
        objective = self._arena.objective
        nature: Direction = "max" if (self._arena.prize or self._arena.sign) > 0 else "min"
        return replace(
            objective,
            kind="reach" if self._arena.prize else objective.kind,
            agent="min" if nature == "max" else "max",
            nature=nature,
            target=None if objective.kind == "discounted" else Cases.fixed(model.labels["target"]),
            safe=Cases.fixed(model.labels["safe"]) if self._arena.prize else None,
            threshold=None,
        )
