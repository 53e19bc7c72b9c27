"""Solves a policy's equations with as much elimination as its progress shows that they need."""

import numpy as np

from robust_pomdp.engine import elimination, graph
from robust_pomdp.engine.elimination import Chain, Factors
from robust_pomdp.model.arrays import Floats, Ints
from robust_pomdp.solvers.budget import Budget

_SMALL = 150  # unknowns for which even dense elimination is quick
_MOST_ENTRIES = 200_000_000
import os

DROP = float(os.environ.get("DROP", 1e-2))
LUMP = float(os.environ.get("LUMP", 0.99))
SW = int(os.environ.get("SW", 60))
DEBUG = os.environ.get("IDEBUG")


def components(start: Ints, column: Ints) -> tuple[Ints, Ints]:
    """Each node's strongly connected component, sinks first, and the nodes in depth-first post-order."""
    component, finished = np.empty((2, len(start) - 1), np.int32)
    graph.components(start, column, component, finished, np.empty((4, len(component)), np.int32))
    return component, finished


def fates(chain: Chain) -> tuple[Ints, Ints]:
    """Each unknown's component, and the one closed component it ends in: -1 if it can leak, else -2."""
    component, _ = components(chain.start, chain.column)
    fate = np.arange(component.max() + 1, dtype=np.int32)
    graph.fates(chain.start, chain.column, chain.leak, component, np.argsort(component), fate)
    return component, fate[component]


class LinearSolver:
    def __init__(self, unknowns: int, entries: int, budget: Budget) -> None:
        self._drop = 0.0 if unknowns <= _SMALL else DROP
        self._capacity = unknowns**2 + 1 if unknowns <= _SMALL else 4 * entries + 1
        self._budget = budget
        self._column, self._weight = np.empty(0, np.int32), np.empty(0)

    @property
    def is_exact(self) -> bool:
        return self._drop == 0

    def solve(self, chain: Chain, b: Floats, tolerance: Floats) -> Floats:
        """A solution that should meet each equation to its tolerance. Nothing relies on that."""
        x = np.zeros(len(b))
        while not self._budget.spent and (factors := self._eliminated(chain)):
            if self._drop == 0:
                elimination.substitute(factors, b, np.ones(len(b)), x)
                break
            solved, sweeps = elimination.refine(chain, factors, b, tolerance, b / tolerance, x, SW)
            if DEBUG:
                print(
                    "      lin",
                    self._drop,
                    solved,
                    sweeps,
                    "fill",
                    factors.start[-1] / len(b),
                    "ops",
                    self.ops / len(b),
                )
            if solved:
                break
            self._drop = self._drop / 8 if self._drop > 1e-7 else 0.0
        return x if np.isfinite(x).all() else np.zeros(len(b))

    def _eliminated(self, chain: Chain) -> Factors | None:
        count = len(chain.leak)
        while self._capacity <= _MOST_ENTRIES:
            if len(self._column) < self._capacity:
                self._column, self._weight = np.empty(self._capacity, np.int32), np.empty(self._capacity)
            factors = Factors(np.zeros(2 * count + 1, np.int32), self._column, self._weight, np.empty(count))
            work, marks = np.empty((2, count)), np.empty((3, count + 1), np.int32)
            self.ops = elimination.eliminate(chain, self._drop, LUMP, factors, work, marks)
            if self.ops >= 0:
                return factors
            self._capacity *= 4
        return None
