"""Solves a policy's equations with as much elimination as its progress shows that they need."""

import numpy as np

from robust_pomdp.engine import elimination, graph
from robust_pomdp.engine.elimination import Chain, Factors
from robust_pomdp.model.arrays import Floats, Ints, owners
from robust_pomdp.solvers.budget import Budget

SMALL = 100  # unknowns for which even dense elimination is quick
MEDIUM = 2000  # up to which exact elimination is tried, in case it stays sparse
_FIRST_DROP = 1 / 256
_MOST_ENTRIES = 200_000_000
_MOST_OPERATIONS = 3e10
_OPERATIONS_A_SECOND = 3e8  # roughly; keeps one elimination from long outlasting the budget
_THRIFT = 40.0  # operations an entry beyond which dropping more is tried first
_SWEEPS = 60  # after which a finer elimination is the better buy
_ENTRY_COST = 12  # of making an entry of the factors, in operations like those of a sweep


def components(start: Ints, column: Ints) -> tuple[Ints, Ints]:
    """Each node's strongly connected component, sinks first, and the nodes in depth-first post-order."""
    component, finished = np.empty((2, len(start) - 1), np.int32)
    graph.components(start, column, component, finished, np.empty((4, len(component)), np.int32))
    return component, finished


def endless(chain: Chain) -> Ints:
    """The unknowns from which the chain can never leak."""
    component, _ = components(chain.start, chain.column)
    leaking = np.zeros(len(component), bool)
    graph.mark_leaking(chain.start, chain.column, chain.leak, component, np.argsort(component), leaking)
    return np.flatnonzero(~leaking[component])


def closed_roots(chain: Chain) -> Ints:
    """For each unknown in a component that the chain cannot leave, the least one there; else itself."""
    component, _ = components(chain.start, chain.column)
    source, target = component[owners(chain.start)], component[chain.column[: chain.start[-1]]]
    has_exit, own = np.zeros(len(component), bool), np.arange(len(component))
    has_exit[source[source != target]] = has_exit[component[chain.leak > 0]] = True
    least = own.copy()
    least[component[::-1]] = own[::-1]
    return np.where(has_exit[component], own, least[component])


class LinearSolver:
    """Keeps the work of elimination and of the iterations that make up for its gaps in balance."""

    def __init__(self, unknowns: int, budget: Budget, exact: bool) -> None:
        self._drop = 0.0 if exact or unknowns <= MEDIUM else _FIRST_DROP
        self._coarsest = 0.0 if exact or unknowns <= SMALL else 1.0  # falls when a drop has failed
        self._budget = budget
        self._column, self._weight = np.empty(0, np.int32), np.empty(0)
        self._factors: Factors | None = None
        self._factors_are_exact = False
        self._price = self._sweeps = 0  # of the last elimination, and the solution after it, in sweeps

    @property
    def is_exact(self) -> bool:
        return self._drop == 0

    def solve(self, chain: Chain, b: Floats, tolerance: Floats, familiar: bool = False) -> Floats:
        """A solution that should meet each equation to its tolerance; no proof relies on that.

        A `familiar` chain is so like the last that the same factors may serve.
        """
        x = np.zeros(len(b))
        if self.is_exact and familiar and self._factors and self._factors_are_exact:
            elimination.substitute(self._factors, b, np.ones(len(b)), x)
            return x
        if not self.is_exact:
            tolerance = np.maximum(tolerance, 1e-6 * tolerance * np.abs(b / tolerance).max())
            if familiar and self._factors and len(self._factors.inverse) == len(b):
                allowed = self._sweeps + self._price
                solved, _ = elimination.refine(chain, self._factors, b, tolerance, b / tolerance, x, allowed)
                if solved:
                    return x
        while not self._budget.spent and self._eliminate(chain):
            assert self._factors
            if self.is_exact:
                elimination.substitute(self._factors, b, np.ones(len(b)), x)
                break
            allowed = _SWEEPS + 2 * self._price
            solved, self._sweeps = elimination.refine(
                chain, self._factors, b, tolerance, b / tolerance, x, allowed
            )
            if not solved:
                self._coarsest = self._drop = self._drop / 8 if self._drop > 1e-7 else 0.0
                continue
            if self._sweeps > 2 * self._price:
                self._drop /= 2
            elif self._price > 6 * self._sweeps:
                self._drop = min(3 * self._drop, self._coarsest)
            break
        return x if np.isfinite(x).all() else np.zeros(len(b))

    def _eliminate(self, chain: Chain) -> bool:
        """Where the factors grow too large, drop more; only if that has failed, make more room."""
        count, entries = len(chain.leak), int(chain.start[-1])
        room = count**2 + 1 if count <= SMALL else 12 * (entries + count)
        work, marks = np.empty((2, count)), np.empty((3, count + 1), np.int32)
        self._factors = None
        while not self._budget.spent:
            if len(self._column) < (room := min(room, _MOST_ENTRIES)):
                room = min(room + room // 4, _MOST_ENTRIES)
                self._column, self._weight = np.empty(room, np.int32), np.empty(room)
            front, back = np.empty((2, count + 1), np.int32)
            factors = Factors(front, back, self._column, self._weight, np.empty(count))
            most = min(_OPERATIONS_A_SECOND * (self._budget.remaining + 1), _MOST_OPERATIONS)
            if self._drop < self._coarsest:
                most = min(most, _THRIFT * (entries + count))
            operations = elimination.eliminate(chain, self._drop, most, factors, work, marks)
            if operations >= 0:
                fill = int(factors.front[-1] + factors.back[0] - factors.back[-1])
                self._price = (3 * operations + _ENTRY_COST * fill) // (fill + entries + 10 * count + 1)
                self._factors, self._factors_are_exact = factors, self.is_exact
                return True
            if self._drop < self._coarsest:
                self._drop = min(8 * self._drop or _FIRST_DROP, self._coarsest)
            elif len(self._column) < _MOST_ENTRIES:
                room = 4 * len(self._column)
            else:
                break
        return False
