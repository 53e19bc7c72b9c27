"""Policy iteration that ends in a lower bound.

If every open state gains more than 0, the maximiser's moves end the play and earn at least the values.
To get there, each step is charged a small toll, so that the solution gains the toll everywhere. While
errors are large the toll is too, which keeps them from luring the maximiser into lingering.
"""

import math
import os

import numpy as np

from robust_pomdp.engine.bellman import AGENT_HELD, BOTH_HELD, FREE
from robust_pomdp.model.arrays import Floats
from robust_pomdp.model.model import Model
from robust_pomdp.solvers.interval.iteration import SMALLEST, Certificate, Iteration
from robust_pomdp.solvers.interval.problem import LOST

DEBUG = os.environ.get("IDEBUG")
_FORCING = float(
    os.environ.get("ETA", 0.03)
)  # the error left in linear equations, relative to the mean residual
_TOLL_SHARE = 1 / 32  # of the width, which all tolls together may cost
_RESOLUTION = 1e-30  # of a two-double value
_CRAWL = 4  # slow passes after which the order of the sweep is to blame
_PATIENCE = 20  # passes that fail to halve the residual


class Settling:
    """Aims at precision for the model's start or, with `all_states`, for every state."""

    def __init__(self, iteration: Iteration, model: Model, all_states: bool, start: Floats | None) -> None:
        self.iteration, self._model, self._all_states = iteration, model, all_states
        self.toll = np.zeros(len(iteration.gain))
        self.effect = self.toll  # what the final tolls cost from each state
        self._final: Floats | None = None  # the toll that is small enough
        self._weighed_at = self.toll  # the values for which it was chosen
        self._allowed: Floats | float = math.inf  # falls as the errors do
        self._share = math.inf  # of the scale, in the final toll; it never rises
        self.fallback: Certificate | None = None  # a lower bound for when time runs out
        self._least = max(SMALLEST, iteration.problem.negligible)
        self._most = max(-iteration.problem.floor, iteration.problem.ceiling)
        self._careful = False
        self._opening: int | None = FREE
        if start is not None:
            iteration.shift(np.where(np.abs(start) < 1e200, start - iteration.values, 0.0))
        elif iteration.problem.nearness is not None:
            iteration.head_for_the_end()
            self._opening = BOTH_HELD

    def scale(self, values: Floats) -> Floats:
        """The size against which an error at each state counts."""
        return np.minimum(np.abs(values), self._most) + (
            self._least if self._all_states else self._start_size()
        )

    def settle(self, width: float, deadline: float) -> bool:
        """Iterate until the values are proved, and below the truth by a small part of the relative width.

        With less than `deadline` seconds left, settle for the toll of the moment.
        """
        it = self.iteration
        self._final, hold, foresee = None, FREE, it.is_large
        record, last, stale, slow = math.inf, math.inf, 0, 0
        strides = len(self.toll) + 100  # careful changes of plan that count as progress
        while not it.budget.spent and stale < 3 * _PATIENCE:
            opening, self._opening = self._opening, None
            if opening is not None:
                changes = it.improve(-1.0, opening, np.full(len(self.toll), -np.inf))
            elif foresee and slow >= _CRAWL and hold == FREE:
                changes = it.improve_along_paths(-1.0, self.toll)
            else:
                changes = it.improve(-1.0, hold, self.toll, foresee)
            values, wanted = it.values, self.toll + it.noise
            hurried = it.budget.remaining < deadline
            checked = opening is None and not foresee and hold in (FREE, AGENT_HELD * it.game.agent_maximises)
            if hurried and checked and (it.gain > 0).all():
                self.fallback = it.certificate()
            if self.toll is self._final and ((it.gain > 0) & (it.gain < 4 * wanted)).all():
                if hold != FREE or foresee:
                    hold, foresee = FREE, False
                    continue
                if hurried or stale > _PATIENCE // 2 or not self._moved(values, width):
                    return True
            scale, miss = self.scale(values), np.abs(it.gain - wanted)
            slight = 1e-3 * width * scale if self._final is None else self._final
            largest = miss.max(where=miss > slight + it.noise, initial=0)
            blurred = scale + largest  # small values wait until the larger errors are gone
            miss /= blurred
            residual = float(miss.max())
            if hold == FREE:
                slow = slow + 1 if changes and residual > last / 1.5 else max(slow - 1, 0)
                last = residual
            strides -= bool(changes)
            advancing = residual < record / 2 or (self._careful and changes and strides > 0)
            record, stale = (residual, 0) if advancing else (record, stale + 1)
            self._careful |= stale > _PATIENCE or it.repairs > 3
            tolerance = np.maximum(_FORCING * float(miss.mean()) * blurred, slight / 64)
            if DEBUG:
                print(
                    "  settle",
                    changes,
                    residual,
                    self._start_size(),
                    self._careful,
                    hold,
                    foresee,
                    self.toll.mean(),
                )

            chain, familiar = it.ending_chain(), changes <= len(miss) // 500 and not it.linear.is_exact
            self._allowed = 0.0 if it.linear.is_exact else np.minimum(self._allowed, 2 * tolerance)
            if it.linear.is_exact:
                due = opening is None and (not changes or not largest or stale > 2)
            else:
                due = bool((self._allowed <= slight).all()) or (hurried and self._final is None)
            if due and (self._final is None or (not hurried and self._moved(values, width))):
                effect = np.abs(it.linear.solve(chain, scale, scale / 8, familiar)) + scale
                self._choose_toll(scale, effect, width, hurried)
                self._weighed_at, familiar = values, True
            if self._final is not None and (hurried or np.all(self._allowed <= self._final)):
                self.toll, tolerance = self._final, (self._final + it.noise) / 2
            else:
                self.toll = np.maximum(
                    self._allowed, np.zeros(len(miss)) if self._final is None else self._final
                )
            it.shift(it.linear.solve(chain, it.gain - self.toll - it.noise, tolerance, familiar))
            hold = self._next_hold(hold, bool(largest)) if self._careful else FREE
            nearly_done = self.toll is self._final and changes <= len(miss) // 500
            foresee = slow >= _CRAWL if self._careful or nearly_done else True
            foresee = foresee and it.is_large and not hurried
            if hurried and self.fallback is None and it.game.agent_maximises:
                hold = AGENT_HELD
        return False

    def _next_hold(self, hold: int, unsettled: bool) -> int:
        """Improving both sides at once can cycle. Letting nature finish first, on accurate values, cannot."""
        it = self.iteration
        if not unsettled:
            return FREE if hold != BOTH_HELD else AGENT_HELD
        if it.linear.is_exact:
            return BOTH_HELD
        return AGENT_HELD if it.game.agent_maximises != it.game.nature_maximises else FREE

    def _choose_toll(self, scale: Floats, effect: Floats, width: float, hurried: bool) -> None:
        """`effect` is what a toll of `scale` would cost."""
        position = self.iteration.position[self._model.initial_states]
        if self._all_states:
            dilution = float((scale / effect).min())
        else:
            cost = (self._model.initial_probabilities * effect[position]).sum(where=position >= 0)
            dilution = min(1.0, self._start_size() / (cost + SMALLEST))
        most = _TOLL_SHARE * float((scale / effect).min())  # no value anywhere may be swamped
        share = self._share = max(min(_TOLL_SHARE * width * dilution, most, self._share), _RESOLUTION)
        if hurried:
            share = max(share, min(float((self._allowed / scale).max()), most))
        self._final, self.effect = share * scale, share * effect
        if DEBUG:
            print("share", share)

    def _moved(self, values: Floats, width: float) -> bool:
        """Whether the values that matter have changed so much that the toll may no longer suit them."""
        moved = np.abs(values - self._weighed_at)
        if self._all_states:
            return bool((moved > width / 4 * self.scale(values) + 4 * self.effect).any())
        position = self.iteration.position[self._model.initial_states]
        position = position[position >= 0]
        return bool((moved[position] > width / 4 * self._start_size() + 4 * self.effect[position]).any())

    def _start_size(self) -> float:
        values = self.iteration.x[self._model.initial_states, 0]
        mean = float((self._model.initial_probabilities * values).sum(where=values != LOST))
        return self._least + min(abs(mean), self._most)
