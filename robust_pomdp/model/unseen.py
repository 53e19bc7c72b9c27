"""The state of a learned model that stands for every outcome the data did not show."""

from dataclasses import replace

import numpy as np

from robust_pomdp.model.cases import Cases
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective

UNSEEN_LABEL = "__unseen__"


def settle_unseen(objective: Objective, model: Model) -> Objective:
    """Make each condition true or false in the unseen state, whichever suits nature.

    It could really be any state, so its own name says nothing about whether it is a target or safe.
    """
    unseen = model.labels.get(UNSEEN_LABEL)
    if unseen is None:
        return objective
    # Reaching the target raises a probability, but stops a reward from growing.
    holds = (objective.nature == "max") != (objective.kind == "reward")

    def settled(condition: Cases | None) -> Cases | None:
        return None if condition is None else Cases.fixed(np.where(unseen, holds, condition.mask))

    return replace(objective, target=settled(objective.target), safe=settled(objective.safe))
