"""A policy graph as a `Controller`."""

import numpy as np

from robust_pomdp.engine.belief_graph import share_memory
from robust_pomdp.model.arrays import Floats, gather, owners
from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.belief.graph import Graph
from robust_pomdp.solvers.belief.layout import Layout
from robust_pomdp.solvers.belief.workspace import CELLS


def as_controller(layout: Layout, graph: Graph, flow: Floats, max_nodes: int) -> Controller:
    """A controller's node only has to say where each observation leads, so graph nodes can share one.

    `flow` is the visits along each link. Observations that a node does not expect get a rule too.
    """
    observations, actions = layout.names.count, len(layout.actions)
    seen = layout.dynamics.edge_observation[gather(layout.dynamics.edge_start, graph.block)[1]]
    source = owners(graph.link_start)
    order = np.argsort(-np.bincount(source, flow, graph.size), kind="stable")
    rules = np.full((min(max_nodes, graph.size, max(CELLS // observations, 1)), observations), -1)
    memory = np.zeros(graph.size, np.int64)
    rules = rules[: share_memory(order, graph.link_start, seen, graph.target, flow, rules, memory)]
    open_links = rules[memory[source], seen] < 0
    rules[memory[source[open_links]], seen[open_links]] = graph.target[open_links]
    busiest, by_flow = np.zeros(observations, np.int64), np.argsort(flow, kind="stable")
    busiest[seen[by_flow]] = graph.target[by_flow]
    target = np.where(rules < 0, busiest, rules).T.ravel()

    observation, node = np.divmod(np.arange(len(target)), len(rules))
    wanted = observation * actions + layout.move_action[graph.move[target]]
    last = np.searchsorted(layout.offers, (observation + 1) * actions) - 1
    action = layout.offers[np.minimum(np.searchsorted(layout.offers, wanted), last)] % actions
    return Controller(
        nodes=len(rules),
        initial_node=int(memory[0]),
        observations=layout.names,
        actions=layout.actions,
        observation=observation,
        node=node,
        action=action,
        next=memory[target],
        probability=np.ones(len(target)),
    )
