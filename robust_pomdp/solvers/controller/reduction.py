"""Two things that make training cheaper without ruling out any good controller."""

from collections import defaultdict

import numpy as np

from robust_pomdp.engine.flow import DECISION, SWITCH, Flow, next_observations
from robust_pomdp.model.arrays import Ints, Mask, gather, owners, starts


def quiet_observations(flow: Flow, action_start: Ints) -> Mask:
    """Observations with one action that tell the controller nothing, so it may as well keep its node.

    That is so when the step before determines the observation, or the next observation reveals it: the
    node update can then be merged into that neighbour's.
    """
    actions, count = np.diff(action_start), len(action_start) - 1
    quiet, candidates = np.zeros(count, bool), np.flatnonzero(actions == 1)
    if not len(candidates):
        return quiet
    # A *move* is an observation with one of its actions; the start counts as one more.
    decisions = np.flatnonzero(flow.kind == DECISION)
    packed, edges = gather(flow.start, decisions)
    move = action_start[flow.tag[decisions]][owners(packed)] + edges - flow.start[decisions][owners(packed)]
    begin = int(action_start[-1])
    sources = np.append(flow.target[edges][np.argsort(move, kind="stable")], flow.target[-1])
    groups = starts(np.bincount(np.append(move, begin)))
    after: dict[int, set[int]] = defaultdict(set)
    before: dict[int, set[int]] = defaultdict(set)
    for pair in next_observations(flow, groups, sources, count):
        after[pair // count].add(pair % count)
        before[pair % count].add(pair // count)
    for seen in candidates.tolist():
        own = int(action_start[seen])
        earlier, later = before[seen], after[own]
        foreseen = all(len(after[m]) == 1 for m in earlier)
        revealed = all(before[o] <= {own, begin} for o in later)
        if (foreseen or revealed) and seen not in later:
            quiet[seen] = True
            for m in earlier:
                after[m] = after[m] - {seen} | later
            for o in later:
                before[o] = before[o] - {own} | earlier
    return quiet


def entry_holes(flow: Flow, holes: int) -> Mask:
    """Holes that only choose where a run starts. One linear solve serves all their options."""
    switch, root = flow.kind == SWITCH, len(flow.kind) - 1
    tree = np.arange(root + 1) == root
    level = np.array([root])
    while len(level):
        below = np.unique(flow.target[gather(flow.start, level)[1]])
        level = below[switch[below] & ~tree[below]]
        tree[level] = True
    if tree[flow.target[~tree[owners(flow.start)]]].any():
        return np.zeros(holes, bool)
    return np.bincount(flow.tag[switch & ~tree], minlength=holes) == 0
