"""Keeps the best controller that has been proved, and knows what a proof costs."""

import math
import time
from concurrent.futures import Executor

from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.arena import Arena
from robust_pomdp.solvers.controller.closed_loop import ClosedLoop
from robust_pomdp.solvers.controller.worst_member import WorstCase, worst_case

_GROWTH = 1.3  # a proof's time grows about as this power of the nodes
_BOXES = 6  # a whole proof is guessed to cost this many first relaxations
_NODE_PRICE, _MOST_PRICE = 2e-5, 1e-3  # parts of the value that each further node, and all, must gain


class Certifier:
    def __init__(
        self,
        arena: Arena,
        first: Controller,
        precision: float,
        pool: Executor,
        budget: Budget,
        *,
        thorough: bool,
    ) -> None:
        """Unless `thorough`, the first controller is a stopgap and gets one relaxation's bounds."""
        self._arena, self._precision, self._pool = arena, precision, pool
        self._seconds, self._work, self._nodes = 0.0, 0, 1  # of the last complete proof
        self.controller = first
        self.worst = self.last = self._prove(first, budget, math.inf if thorough else arena.gain_range[0])

    @property
    def gain(self) -> float:
        """The end of the best controller's bounds that is safe to promise."""
        return self._safe(self.worst)

    def would_take(self, gain: float, nodes: int) -> bool:
        """Whether a controller with this gain would replace the best."""
        return self.prefers(gain, nodes, self.gain, self.controller.nodes)

    def prefers(self, gain: float, nodes: int, other_gain: float, other_nodes: int) -> bool:
        ahead = other_gain - gain if self._arena.opposed else gain - other_gain
        price = min(max((nodes - other_nodes) * _NODE_PRICE, -_MOST_PRICE), _MOST_PRICE)
        return ahead > (0.0 if math.isinf(ahead) else price * abs(self._arena.value(other_gain)))

    def seconds_for(self, nodes: int) -> float:
        """A guess at how long the proof takes for a controller of this size."""
        return self._seconds * max(nodes / self._nodes, 1.0) ** _GROWTH

    def work_for(self, nodes: int) -> float:
        return self._work * max(nodes / self._nodes, 1.0) ** _GROWTH

    def nodes_within(self, seconds: float) -> float:
        return self._nodes * (seconds / self._seconds) ** (1 / _GROWTH) if self._seconds else math.inf

    def offer(self, controller: Controller, budget: Budget, *, thorough: bool = False) -> WorstCase:
        """Unless `thorough`, the proof stops once it shows that the controller is not the best."""
        hopeless = self.gain + 1e-4 * abs(self.gain) if self._arena.opposed and not thorough else math.inf
        worst = self.last = self._prove(controller, budget, hopeless)
        ties = self._safe(worst) == self.gain and worst.finished and not self.worst.finished
        if ties or self.would_take(self._safe(worst), controller.nodes):
            self.controller, self.worst = controller, worst
        return worst

    def _safe(self, worst: WorstCase) -> float:
        return worst.upper if self._arena.opposed else worst.lower

    def _prove(self, controller: Controller, budget: Budget, hopeless: float) -> WorstCase:
        began, loop = time.perf_counter(), ClosedLoop.of(self._arena, controller)
        worst = worst_case(loop, self._precision, budget, self._pool, give_up_at=hopeless)
        if worst.finished or budget.spent or not self._work:
            rest = 1 if worst.finished or budget.spent else _BOXES
            self._seconds, self._work = rest * (time.perf_counter() - began), rest * worst.work
            self._nodes = controller.nodes
        return worst
