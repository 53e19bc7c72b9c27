"""A value that no policy can beat.

Nature may always play a fixed model, or draw one of several, so the optimum of that ordinary POMDP
bounds the robust one. Belief exploration bounds it in turn, starting from the fully observed optimum.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from robust_pomdp.model.arrays import Floats, Ints, starts
from robust_pomdp.model.cases import Cases
from robust_pomdp.model.family import Family
from robust_pomdp.model.members import member_model
from robust_pomdp.model.model import ConvexSets, Intervals, Model, Rewards, Sensor
from robust_pomdp.model.normal_form import without_impossible_branches
from robust_pomdp.model.objective import Direction, Objective
from robust_pomdp.model.points import point_model
from robust_pomdp.model.union import side_by_side
from robust_pomdp.solvers.belief.explorer import Explorer
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.arena import Arena
from robust_pomdp.solvers.controller.flow_model import solve_flow
from robust_pomdp.solvers.interval.solve import solve_visible

Mixture: TypeAlias = list[tuple[float, Ints]]  # weighted members, the heaviest first
Rows: TypeAlias = tuple[Ints, Floats] | None  # uncertain branches and their chances; the rest are central

_MIXED_BRANCHES = 200_000


class Ceiling:
    def __init__(self, arena: Arena, precision: float, beliefs: bool) -> None:
        self._arena, self._precision = arena, precision
        self._beliefs = beliefs and not isinstance(arena.family.quotient.row_sets, ConvexSets)
        self._aimed: tuple[Mixture, Rows] | None = None
        self._solved: set[bytes] = set()  # members whose fully observed optimum is counted
        self.gain = arena.gain_range[0 if arena.opposed else 1]
        self.explorer: Explorer | None = None
        self.work = 0

    @property
    def bound(self) -> float:
        lower, upper = self._arena.value_bounds(self.gain, self.gain)
        return upper if self._arena.objective.agent == "max" else lower

    @property
    def is_idle(self) -> bool:
        return not self._aimed and (self.explorer is None or self.explorer.closed)

    def aim(self, members: Mixture, rows: Rows = None) -> None:
        """Start afresh against this choice of nature's."""
        self._aimed = members, rows

    def advance(self, work: int, budget: Budget) -> None:
        arena, aimed, self._aimed = self._arena, self._aimed, None
        brief = budget.part(budget.remaining / 4)
        if aimed and arena.opposed:
            self._see_the_state(aimed[0][0][1], brief)
            self.explorer = self._explorer(*aimed) if self._beliefs else None
        elif aimed and not self._solved:
            self.gain = min(self.gain, solve_flow(arena, arena.flow, self._precision, brief)[1])
            self._solved.add(b"")
        self.work += work
        if self.explorer is not None:
            until = self.explorer.work + work
            self.explorer.run(budget, work)
            self.work += max(self.explorer.work - until, 0)  # it cannot pause everywhere
            self._raise_to(self.explorer.bound)

    def _raise_to(self, bound: float) -> None:
        """`bound` is about reaching, which is how staying safe fails."""
        self.gain = max(self.gain, (self._arena.prize or self._arena.sign) * bound)

    def _see_the_state(self, member: Ints, budget: Budget) -> None:
        if member.tobytes() not in self._solved:
            self._solved.add(member.tobytes())
            model = replace(self._labelled(self._arena.family, member), observations=None)
            result = solve_visible(model, self._objective(model), precision=self._precision, budget=budget)
            self._raise_to(result.upper if result.objective.agent == "max" else result.lower)

    def _explorer(self, members: Mixture, rows: Rows) -> Explorer:
        family = replace(self._arena.family, quotient=self._fixed(rows))
        models: list[Model] = []
        chances = []
        for weight, member in members:
            if sum(model.branch_count for model in models) <= _MIXED_BRANCHES:
                models.append(without_impossible_branches(self._labelled(family, member)))
                chances.append(weight * models[-1].initial_probabilities)
        first = starts([model.state_count for model in models])
        mixture = replace(
            side_by_side(models, str) if len(models) > 1 or not models[0].observations else models[0],
            initial_states=np.concatenate(
                [m.initial_states + at for m, at in zip(models, first, strict=False)]
            ),
            initial_probabilities=np.concatenate(chances)
            / sum(weight for weight, _ in members[: len(models)]),
        )
        return Explorer(mixture, self._objective(mixture), self._precision)

    def _fixed(self, rows: Rows) -> Model:
        """The quotient with one distribution in each row, and the rewards that suit nature."""
        quotient, is_max = self._arena.family.quotient, self._arena.objective.nature == "max"

        def end(part: Intervals | None) -> Intervals | None:
            return part and Intervals.point(part.upper if is_max else part.lower)

        rewards = {
            name: Rewards(end(r.state), end(r.choice), end(r.branch)) for name, r in quotient.rewards.items()
        }
        model = replace(point_model(quotient), rewards=rewards)
        if rows is None:
            return model
        seen, count = model.observations, model.branch_count
        sensor = seen.source if seen and isinstance(seen.source, Sensor) else None
        chances = np.append(model.probability.lower, sensor.probability.lower if sensor else [])
        chances[rows[0]] = rows[1]
        if seen and sensor:
            seen = replace(seen, source=replace(sensor, probability=Intervals.point(chances[count:])))
        return replace(model, probability=Intervals.point(chances[:count]), observations=seen)

    def _labelled(self, family: Family, member: Ints) -> Model:
        """The member, with the objective's conditions as its labels."""
        objective, everywhere = self._arena.objective, np.ones(family.quotient.state_count, bool)
        safe = everywhere if objective.safe is None else objective.safe.resolve(member) > 0
        target = ~everywhere if objective.target is None else objective.target.resolve(member) > 0
        if objective.kind == "stay":
            safe, target = everywhere, ~safe
        quotient = replace(family.quotient, labels={"safe": safe, "target": target})
        return member_model(replace(family, quotient=quotient, labels={}), member)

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
