"""What learners ask of the interval solver."""

from dataclasses import replace

from robust_pomdp.learning.criteria import Criterion
from robust_pomdp.model.model import Intervals, Model
from robust_pomdp.model.objective import Direction, Objective
from robust_pomdp.model.unseen import settle_unseen
from robust_pomdp.policies.state_policy import StatePolicy
from robust_pomdp.solvers.interval.solve import solve_visible


def q_intervals(model: Model, objective: Objective) -> Intervals:
    """Per choice, proved bounds on its optimal value over everything that nature may do."""
    natures: tuple[Direction, ...] = ("min", "max")
    lowest, highest = (
        solve_visible(
            model, settle_unseen(replace(objective, nature=nature), model), all_states=True
        ).q_values
        for nature in natures
    )
    return Intervals(lowest.lower, highest.upper)


def policy_by(criterion: Criterion, model: Model, objective: Objective) -> StatePolicy:
    """The policy that applies the criterion to the solved Q intervals. `evaluate` says what it guarantees."""
    choices = criterion.choose(q_intervals(model, objective), model.choice_start, objective.agent)
    return StatePolicy(model.states, model.actions, model.choice_action[choices])
