"""A deterministic policy for a model whose state is visible."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robust_pomdp.model.arrays import Ints
from robust_pomdp.model.errors import InputError
from robust_pomdp.model.model import Model
from robust_pomdp.model.valuations import Valuations, Value, describe


class Switches(NamedTuple):
    """With `steps_left` or more steps left, `state` plays `action`. Sorted by `steps_left`; later ones win."""

    steps_left: Ints
    state: Ints
    action: Ints

    @classmethod
    def none(cls) -> "Switches":
        return cls(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True, eq=False)
class StatePolicy:
    """An action for each state. Names make it independent of a model.

    A policy for a step-bounded objective has `steps`. Its `action` is for the last step, and
    `switches` lists only where it does otherwise with more steps left.
    """

    states: Valuations
    actions: tuple[str, ...]
    action: Ints  # per state, into `actions`
    steps: int | None = None
    switches: Switches = field(default_factory=Switches.none)

    def act(self, state: Mapping[str, Value] | Value, steps_left: int | None = None) -> str:
        """The action in a state, given as its variables' values or, with one variable, as that value."""
        names = list(self.states.columns)
        given = dict(state) if isinstance(state, Mapping) else dict.fromkeys(names[:1], state)
        row = self._rows.get(tuple(given[name] for name in names)) if set(given) == set(names) else None
        if row is None:
            raise InputError(f"the policy has no rule for state {describe(given)}")
        steps, states, actions = self.switches
        applying = actions[(states == row) & (steps <= self._steps_left(steps_left))]
        return self.actions[applying[-1] if len(applying) else self.action[row]]

    def at(self, steps_left: int | None = None) -> Ints:
        """Every state's action with that many steps left; by default, at the start."""
        action = self.action.copy()
        count = np.searchsorted(self.switches.steps_left, self._steps_left(steps_left), "right")
        action[self.switches.state[:count]] = self.switches.action[:count]
        return action

    def rows_of(self, model: Model) -> Ints:
        """For each state of the model, its row here, or -1."""
        ours, theirs = self.states.columns, model.states.columns
        if set(ours) != set(theirs):
            raise InputError(
                f"the policy names states by {', '.join(ours) or 'nothing'}, "
                f"but the model by {', '.join(theirs) or 'nothing'}"
            )
        if self.states.count == model.state_count and all(np.array_equal(ours[n], theirs[n]) for n in ours):
            return np.arange(model.state_count)
        return np.array([self._rows.get(key, -1) for key in model.states.keys(ours)])

    def choices(self, model: Model, state: Ints, action: Ints) -> Ints:
        """The model's choice for each of its `state`s and our `action`s, or -1 if it is not offered."""
        numbers = {name: number for number, name in enumerate(model.actions)}
        wanted = np.array([numbers.get(name, -1) for name in self.actions])[action]
        choice, end = model.choice_start[state], model.choice_start[state + 1]
        searching = np.flatnonzero(model.choice_action[choice] != wanted)
        while len(searching):
            choice[searching] += 1
            searching = searching[choice[searching] < end[searching]]
            searching = searching[model.choice_action[choice[searching]] != wanted[searching]]
        return np.where(choice < end, choice, -1)

    def _steps_left(self, given: int | None) -> int:
        return self.steps or 0 if given is None else given

    @cached_property
    def _rows(self) -> dict[tuple[Value, ...], int]:
        return {key: row for row, key in enumerate(self.states.keys(self.states.columns))}
