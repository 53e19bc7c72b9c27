"""A stochastic finite-state controller."""

from dataclasses import dataclass

from robust_pomdp.model.arrays import Floats, Ints
from robust_pomdp.model.valuations import Valuations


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
