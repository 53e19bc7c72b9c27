"""A policy as the columns of a spreadsheet."""

from typing import Any

import numpy as np

from robust_pomdp.policies.controller import Controller
from robust_pomdp.policies.state_policy import StatePolicy


def rule_columns(policy: Controller | StatePolicy) -> dict[str, Any]:
    """A row for each choice. A controller's rows begin with those of its initial node."""
    names, before = np.array(policy.actions, object), {}
    if isinstance(policy, Controller):
        order = np.lexsort((policy.node, policy.node != policy.initial_node))
        table, before = policy.observations.take(policy.observation[order]), {"node": policy.node[order]}
        after = {"action": names[policy.action], "next": policy.next, "probability": policy.probability}
        after = {name: column[order] for name, column in after.items()}
    else:
        least, state, action = policy.by_state[1]
        table, after = policy.states.take(state), {"action": names[action]}
        if policy.steps is not None:
            after = {"least_steps_left": least, **after}
    seen = {}
    for name, column in table.columns.items():
        while name in before | after:  # the variable gives way
            name += "_"
            name += "_" * (name in table.columns)
        seen[name] = column
    return before | seen | after
