"""Find values by policy iteration, then vectors below and above them that one checked step proves.

From below: if every open state gains more than 0, the maximiser's moves end the play and earn at least
the vector. From above: if no state can gain more than 0, nothing that ends the play earns more than it.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robust_pomdp.engine.bellman import AGENT_HELD, FREE
from robust_pomdp.model.arrays import Floats, Ints
from robust_pomdp.model.model import Model
from robust_pomdp.solvers.interval import linear
from robust_pomdp.solvers.interval.iteration import Iteration
from robust_pomdp.solvers.interval.problem import LOST

DEBUG = os.environ.get("IDEBUG")
ETA = float(os.environ.get("ETA", 0.03))
SMALLEST = 1e-270  # values are not told apart below this
_RESOLUTION = 1e-30  # of a two-double value
_PATIENCE = 6


@dataclass(frozen=True, eq=False)
class Certificate:
    """Two-double values per state, and the agent's choices in the open states when they were checked."""

    side: int
    x: Floats
    choice: Ints


class Prover:
    """Aims at precision for the model's start or, with `all_states`, for every state."""

    def __init__(self, iteration: Iteration, model: Model, all_states: bool) -> None:
        self.iteration, self._model = iteration, model
        self._weights: Floats | None = None
        position = iteration.position[model.initial_states]
        if not all_states:
            chances = model.initial_probabilities[position >= 0]
            self._weights = np.bincount(position[position >= 0], chances, len(iteration.gain))
        self._careful = False

    def _start_value(self, x: Floats) -> float:
        values = x[self._model.initial_states]
        return float(self._model.initial_probabilities @ np.where(values == LOST, 0.0, values))

    def estimate(self, start: Floats | None, tolerance: float) -> None:
        it = self.iteration
        if start is not None:
            it.shift(np.where(np.abs(start) < 1e200, start - it.values, 0.0))
            it.improve(-1.0, FREE, np.full(len(start), -np.inf))
        elif it.problem.nearness is not None:
            it.head_for_the_end()
            chain = it.ending_chain()
            it.shift(
                it.linear.solve(chain, it.gain, np.full(len(it.gain), ETA * np.abs(it.gain).max() + SMALLEST))
            )
        self._settle(None, tolerance)

    def certificates(self, width: float) -> Iterator[Certificate]:
        """Try for a certificate on each side, about `width` apart in relative terms."""
        it = self.iteration
        scale = self._scale()
        effect = np.abs(it.linear.solve(it.ending_chain(), scale, scale / 8)) + scale
        if self._weights is None:
            share = width / 4 * float((scale / effect).min())
        else:
            share = (
                width
                / 4
                * (abs(self._start_value(it.x[:, 0])) + SMALLEST)
                / (self._weights @ effect + SMALLEST)
            )
        share = max(min(share, width), _RESOLUTION)
        margin, effect = share * scale, share * effect
        if DEBUG:
            print("share", share)
        if not self._settle(margin, 0.0):
            return
        below = Certificate(-1, it.x.copy(), it.choice.copy())
        yield below
        it.shift(2 * effect)
        if self._cover(margin, effect):
            yield Certificate(1, it.x.copy(), it.choice.copy())
        it.x[:], it.choice[:] = below.x, below.choice
        it.improve(-1.0, AGENT_HELD, margin)

    def _scale(self) -> Floats:
        """The size against which an error at each state counts."""
        floor = 0.0 if self._weights is None else abs(self._start_value(self.iteration.x[:, 0]))
        return np.abs(self.iteration.values) + (floor + SMALLEST)

    def _settle(self, margin: Floats | None, tolerance: float) -> bool:
        """Iterate until every state gains about its margin, or without one, until the gains are small."""
        it = self.iteration
        hold, record, stale, stuck = FREE, math.inf, 0, 0
        bar = np.zeros(len(it.gain)) if margin is None else 1.25 * margin
        while not it.budget.spent and stuck < 5 * _PATIENCE:
            changes = it.improve(-1.0, hold, bar)
            scale = self._scale()
            wanted = 0.0 if margin is None else margin + it.noise
            allowed = tolerance * scale + 2 * it.noise if margin is None else 0.9 * wanted
            miss = np.abs(it.gain - wanted)
            unsettled = ~(miss <= allowed)
            if not unsettled.any():
                if hold == FREE:
                    return True
                hold = FREE
                continue
            miss *= unsettled
            scale += miss.max()
            residual = float((miss / scale).max())
            if DEBUG:
                print(
                    "  settle",
                    changes,
                    residual,
                    int(unsettled.sum()),
                    self._start_value(it.x[:, 0]),
                    self._careful,
                    hold,
                )
            stale = 0 if residual < record / 2 else stale + 1
            stuck = 0 if stale == 0 or (changes and self._careful) else stuck + 1
            record = residual if stale == 0 else record
            self._careful |= stale > 2 * _PATIENCE
            goal = allowed / 2 + (0 if self._careful else ETA * residual) * scale
            chain = it.ending_chain()
            it.shift(it.linear.solve(chain, it.gain - wanted, goal))
            if margin is None:
                bar = goal
            if changes and stale >= _PATIENCE // 2:
                it.relax(np.zeros(len(bar)) + wanted)
            opposed = it.game.agent_maximises != it.game.nature_maximises
            hold = AGENT_HELD if self._careful and opposed else FREE
        return False

    def _cover(self, margin: Floats, effect: Floats) -> bool:
        """Raise the values until no state gains. States that can keep the play among them become level."""
        it = self.iteration
        count = len(margin)
        group, leaders, bar = np.arange(count), np.arange(count), np.zeros(count)
        position = it.position.copy()
        for _ in range(200):
            if it.budget.spent:
                break
            changes = it.improve(1.0, FREE, bar)
            if (it.gain <= 0).all():
                return True
            if DEBUG:
                print(
                    "  cover",
                    changes,
                    int((it.gain > 0).sum()),
                    (it.gain / margin).max(),
                    len(leaders),
                    self._start_value(it.x[:, 0]),
                )
            if len(leaders) < count:
                gaining = np.flatnonzero(it.gain > 0)
                gaining = gaining[np.argsort(it.gain[gaining])]
                leaders[group[gaining]] = gaining
            else:
                gaining = leaders
            chain, ends = it.chain(position, leaders)
            if not ends:
                component, fate = linear.fates(chain)
                if len(joined := self._joined(component, fate, leaders, effect)):
                    _, first, renumbered = np.unique(joined, return_index=True, return_inverse=True)
                    group, leaders = renumbered[group], leaders[first]
                    position[it.problem.open] = group
                    self._level(group, len(leaders))
                    continue
            wanted = (margin + it.noise)[leaders]
            moving = (np.diff(chain.start) > 0) | (chain.leak > 0)
            chain.leak[~moving] = 1
            excess = it.gain[leaders] + wanted
            excess *= moving & (excess > wanted / 2)
            it.shift(it.linear.solve(chain, excess, wanted / 2)[group])
        return False

    def _joined(self, component: Ints, fate: Ints, leaders: Ints, effect: Floats) -> Ints:
        """Labels that unite each closed component with the states of like value that surely end in it."""
        count = len(fate)
        closed = fate == component
        if not (np.bincount(component[closed], minlength=1) > 1).any():
            return np.zeros(0, int)
        values, first = self.iteration.values[leaders], np.zeros(count, int)
        first[component[closed]] = np.flatnonzero(closed)
        root = first[np.maximum(fate, 0)]
        alike = np.abs(values - values[root]) <= 8 * effect[leaders[fate >= 0]].max()
        return np.where(closed | ((fate >= 0) & alike), root, np.arange(count))

    def _level(self, group: Ints, groups: int) -> None:
        x, states = self.iteration.x, self.iteration.problem.open
        rising = np.lexsort((x[states, 1], x[states, 0]))
        highest = np.zeros(groups, int)
        highest[group[rising]] = states[rising]
        x[states] = x[highest[group]]
