"""A policy as a Python module that needs nothing installed."""

import math
from itertools import accumulate
from typing import Any

from robust_pomdp.policies.controller import Controller
from robust_pomdp.policies.state_policy import StatePolicy

_MODULE = '''"""A policy exported by robust-pomdp.

policy = Policy()
action = policy.act({{name: value for each of VARIABLES}})
"""
{imports}
VARIABLES = {variables}
{constant}

# {layout}
RULES = {{
{rules}}}


def _key(seen):
    """The variables' values, from a mapping, a named tuple or, with one variable, its value."""
    seen = seen._asdict() if hasattr(seen, "_asdict") else seen
    return tuple(seen[name] for name in VARIABLES) if hasattr(seen, "keys") else (seen,)


class Policy:{methods}'''

_CONTROLLER = '''
    def __init__(self, seed=None):
        self.generator = random.Random(seed)
        self.reset()

    def reset(self, seed=None):
        """Go back to the initial node. A seed restarts the random numbers."""
        self.node = INITIAL_NODE
        if seed is not None:
            self.generator.seed(seed)

    def act(self, observation, chance=None):
        """The action's name. `chance` is uniform in [0, 1). Raises KeyError where there is no rule."""
        choices = RULES[self.node, _key(observation)]
        chance = self.generator.random() if chance is None else chance
        _, action, self.node = next((choice for choice in choices if chance < choice[0]), choices[-1])
        return action
'''

_STATE_POLICY = '''
    def __init__(self, seed=None):
        self.reset()

    def reset(self, seed=None):
        """Start counting steps anew. The policy is deterministic, so the seed is unused."""
        self.steps_left = STEPS

    def act(self, state, steps_left=None):
        """The action's name. Without `steps_left`, the call counts as a step. Raises KeyError if no rule."""
        rules = RULES[_key(state)]
        if steps_left is None:
            steps_left, self.steps_left = self.steps_left, self.steps_left - 1
        return next(action for least, action in rules if least <= max(steps_left, 0))
'''


def python_text(policy: Controller | StatePolicy) -> str:
    rules: dict[Any, Any] = {}
    if isinstance(policy, Controller):
        names = policy.observations.columns
        for node, seen, choices in policy.rules():
            sums = accumulate(choice.probability for choice in choices)
            rules[node, tuple(seen.values())] = tuple((s, *c[:2]) for s, c in zip(sums, choices, strict=True))
        parts = {
            "imports": "\nimport random\n",
            "constant": f"INITIAL_NODE = {int(policy.initial_node)}",
            "layout": "(node, observation): choices as (running sum of probabilities, action, next node)",
            "methods": _CONTROLLER,
        }
    else:
        names, keys = policy.states.columns, policy.states.keys(policy.states.columns)
        for least, state, action in zip(*(part.tolist() for part in policy.by_state[1]), strict=True):
            rules.setdefault(keys[state], []).append((least, policy.actions[action]))
        parts = {
            "imports": "",
            "constant": f"STEPS = {int(policy.steps or 0)}",
            "layout": "state: [(least steps left, action), ...]; the first that applies is played",
            "methods": _STATE_POLICY,
        }
    lines = "".join(f"    {_literal(key)}: {_literal(rule)},\n" for key, rule in rules.items())
    return _MODULE.format(variables=_literal(tuple(names)), rules=lines, **parts)


def _literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return ascii(str(value) if isinstance(value, str) else value)
