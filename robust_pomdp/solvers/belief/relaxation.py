"""The values of the same model with its state in full view, which no observation-based policy beats."""

import numpy as np

from robust_pomdp.model.arrays import Floats
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective
from robust_pomdp.solvers.belief.layout import earnings
from robust_pomdp.solvers.budget import Budget


def visible_bounds(model: Model, objective: Objective, budget: Budget) -> Floats:
    """A proved upper bound for each state, on the value if maximising and on its negative if minimising."""
    sign = 1.0 if objective.agent == "max" else -1.0
    best = (sign * earnings(model, objective)[0]).max()
    if objective.kind == "discounted":
        top = best / (1 - objective.discount)
        top += abs(top) * 1e-9
    elif objective.kind == "reach":
        top = max(sign, 0)
    else:
        top = np.inf if sign > 0 or best > 0 else 0
    return np.full(model.state_count, float(top))
