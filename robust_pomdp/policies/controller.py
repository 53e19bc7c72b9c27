"""A stochastic finite-state controller."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robust_pomdp.model.arrays import Floats, Ints
from robust_pomdp.model.errors import InputError
from robust_pomdp.model.valuations import Valuations, Value
from robust_pomdp.policies.state_policy import StatePolicy


class Choice(NamedTuple):
    action: str
    next: int
    probability: float


@dataclass(frozen=True, eq=False)
class Controller:
    """In a node, seeing an observation, draw one entry: play its action and move to its next node.

    The five arrays list the entries, sorted by observation and then node. Probabilities are positive
    and sum to 1 for each (node, observation) that has any. Names make it independent of a model.
    """

    nodes: int
    initial_node: int
    observations: Valuations
    actions: tuple[str, ...]
    observation: Ints
    node: Ints
    action: Ints
    next: Ints
    probability: Floats

    @classmethod
    def of(
        cls,
        nodes: int,
        initial_node: int,
        observations: Valuations,
        actions: tuple[str, ...],
        observation: Ints,
        node: Ints,
        action: Ints,
        next: Ints,
        weight: Floats,
    ) -> "Controller":
        """From entries in any order, with weights in place of probabilities."""
        kept = np.flatnonzero(weight > 0)
        kept = kept[np.lexsort((node[kept], observation[kept]))]
        rule = np.unique(observation[kept].astype(np.int64) * nodes + node[kept], return_inverse=True)[1]
        total = np.bincount(rule, weight[kept])[rule]
        # Rules that already sum to 1 stay as they are, so saving and loading changes no digit.
        rounding = np.bincount(rule)[rule] * 2.0**-52
        probability = np.where(abs(total - 1) <= rounding, weight[kept], weight[kept] / total)
        observation, node, action, next = (
            c[kept].astype(np.int32) for c in (observation, node, action, next)
        )
        return cls(nodes, initial_node, observations, actions, observation, node, action, next, probability)

    @classmethod
    def memoryless(cls, policy: StatePolicy) -> "Controller":
        """The one-node controller that observes the state and follows the policy."""
        if policy.steps is not None:
            raise InputError("a policy that counts steps works only on one model whose state is visible")
        states, node = np.arange(policy.states.count), np.zeros(policy.states.count, np.int32)
        return cls.of(1, 0, policy.states, policy.actions, states, node, policy.action, node, node + 1.0)

    def rules(self) -> Iterator[tuple[int, dict[str, Value], list[Choice]]]:
        """Each node and observation with its choices, node by node."""
        grouped: dict[tuple[int, int], list[Choice]] = {}
        columns = (self.node, self.observation, self.action, self.next, self.probability)
        for node, observation, action, after, chance in zip(*(c.tolist() for c in columns), strict=True):
            grouped.setdefault((node, observation), []).append(Choice(self.actions[action], after, chance))
        for node, observation in sorted(grouped):
            yield node, self.observations.row(observation), grouped[node, observation]

    def trimmed(self) -> "Controller":
        """Without the nodes that no entry leads to, numbered in the order they can be reached."""
        order = [self.initial_node]
        for node in order:
            order += [n for n in np.unique(self.next[self.node == node]).tolist() if n not in order]
        number = np.full(self.nodes, -1)
        number[order] = np.arange(len(order))
        weight = self.probability * (number[self.node] >= 0)
        return Controller.of(
            len(order),
            0,
            self.observations,
            self.actions,
            self.observation,
            number[self.node],
            self.action,
            number[self.next],
            weight,
        )
