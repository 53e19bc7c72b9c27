"""The state of policy iteration: values, both players' moves, and the steps that change them."""

from functools import cached_property

import numpy as np

from robust_pomdp.engine import bellman, elimination
from robust_pomdp.engine.bellman import AGENT_HELD, BOTH_HELD, FREE
from robust_pomdp.engine.elimination import Chain
from robust_pomdp.model.arrays import Floats, Ints, starts
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.interval import linear
from robust_pomdp.solvers.interval.game import Workers
from robust_pomdp.solvers.interval.problem import Problem


def paired(values: Floats) -> Floats:
    """Doubles as the two-double values that `bellman.improve` takes."""
    x = np.zeros((len(values), 2))
    x[:, 0] = values
    return x


class Iteration:
    """`x` has a row per state. The other arrays have an entry per open state, in the problem's order."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        game, count = problem.game, len(problem.open)
        self.problem, self.game, self.budget = problem, game, budget
        self.x = paired(problem.known)
        self.choice = problem.choice[problem.open]
        self.gain, self.noise = np.zeros((2, count))
        self.position = np.full(len(self.x), -1, np.int32)
        self.position[problem.open] = np.arange(count)
        self.passes = 0
        slots = starts(np.maximum.reduceat(np.diff(game.branch_start), game.choice_start[:-1])[problem.open])
        self._slot, self._chosen = slots[:-1], np.zeros(slots[-1])
        self._chain = Chain(
            np.zeros(count + 1, np.int32), np.empty(slots[-1], np.int32), np.empty(slots[-1]), np.empty(count)
        )
        self.linear = linear.LinearSolver(count, int(slots[-1]), budget)
        self._workers = Workers(game)

    @property
    def values(self) -> Floats:
        return self.x[:, 0][self.problem.open]

    def improve(self, side: float, hold: int, bar: Floats, x: Floats | None = None) -> int:
        """Let the players answer the values; see `bellman.improve`."""
        items = (self.problem.open, self._slot, bar, self.choice, self.gain, self.noise)
        shared = (self.game, self.x if x is None else x, side, hold, False, self._chosen)
        self.passes += 1
        return sum(self._workers.map(lambda k: bellman.improve(*shared, *(a[k] for a in items)), len(bar)))

    def relax(self, margin: Floats) -> None:
        """A sweep of value iteration, which carries a change of plan along a whole path at once."""
        self._improve_some(self._successors_first, self.x, FREE, margin, relax=True)
        self.shift(np.zeros(len(margin)))

    def shift(self, change: Floats) -> None:
        bellman.shift(self.x, self.problem.open, change)

    def head_for_the_end(self) -> None:
        """Start from the moves that come nearest to the end on average."""
        assert self.problem.nearness is not None
        bar = np.full(len(self.choice), -np.inf)
        self.improve(-1.0, FREE, bar, paired(1e60 * self.problem.nearness))
        self.improve(-1.0, BOTH_HELD, bar)

    def ending_chain(self) -> Chain:
        """The chain of the present moves, after the maximiser's are mended wherever it would never end."""
        chain, ends = self.chain(self.position, slice(None))
        if not ends and len(trapped := np.flatnonzero(linear.fates(chain)[1] != -1)):
            assert self.problem.nearness is not None
            if self.game.agent_maximises:
                self.choice[trapped] = self.problem.choice[self.problem.open[trapped]]
            bar = np.zeros(len(self.choice))
            self._improve_some(trapped, paired(1e60 * self.problem.nearness), AGENT_HELD, bar)
            self._improve_some(trapped, self.x, BOTH_HELD, bar)
            chain, _ = self.chain(self.position, slice(None))
        return chain

    def chain(self, position: Ints, rows: Ints | slice) -> tuple[Chain, bool]:
        """The chain of the moves at `rows`, and whether it is plain that it ends."""
        game, choice = self.game, self.choice[rows]
        chain = self._chain._replace(
            start=self._chain.start[: len(choice) + 1], leak=self._chain.leak[: len(choice)]
        )
        moves = (position, choice, self._slot[rows], self._chosen)
        return chain, elimination.assemble(game.branch_start, game.successor, game.discount, *moves, chain)

    def _improve_some(self, items: Ints, x: Floats, hold: int, bar: Floats, relax: bool = False) -> None:
        results = self.choice[items], self.gain[items], self.noise[items]
        given = self.problem.open[items], self._slot[items], bar[items]
        bellman.improve(self.game, x, -1.0, hold, relax, self._chosen, *given, *results)
        self.choice[items], self.gain[items], self.noise[items] = results

    @cached_property
    def _successors_first(self) -> Ints:
        start = self.game.branch_start[self.game.choice_start].astype(np.int32)
        component, finished = linear.components(start, self.game.successor)
        order = self.position[finished[np.argsort(component[finished], kind="stable")]]
        return order[order >= 0]
