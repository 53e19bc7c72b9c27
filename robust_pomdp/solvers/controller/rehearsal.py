"""A run on a tiny family that calls every kernel once."""

import numpy as np

from robust_pomdp.model.builders import from_arrays
from robust_pomdp.model.cases import Cases
from robust_pomdp.model.family import Hole
from robust_pomdp.model.members import family_of
from robust_pomdp.model.objective import Objective
from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.answer import evaluate_controller


def rehearse(searching: bool, is_uncertain: bool) -> None:
    """Guess which of two doors is open, and step back after a miss."""
    members = []
    for door in (0, 1):
        moves = np.zeros((2, 3, 3))
        moves[:, 0, 1], moves[door, 0], moves[0, 1, 0] = 1.0, (0.0, 0.5, 0.5), 1.0
        upper = np.minimum(moves * (1 + is_uncertain / 10), 1.0)
        members.append(
            from_arrays(moves, upper, rewards=np.ones(3), observations=[0, 1, 2], labels={"out": [2]})
        )
    family = family_of(members, (Hole("door", (0, 1)),))
    objective = Objective("reward", "min", "max", Cases.fixed(family.quotient.labels["out"]), reward="reward")
    if searching:
        from robust_pomdp.solvers.controller.search import solve_controller
        from robust_pomdp.solvers.controller.settings import SolverSettings

        solve_controller(family, objective, SolverSettings(iterations=1), 1e-2, Budget())
    else:
        seen, node = np.repeat(np.arange(3), np.diff(family.action_start)), np.zeros(len(family.action), int)
        names = family.observation_names, family.quotient.actions
        uniform = Controller.of(1, 0, *names, seen, node, family.action, node, node + 1.0)
        evaluate_controller(family, objective, uniform, 1e-2, Budget())
