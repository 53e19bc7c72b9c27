"""Which descent a worker runs next. Memory grows by splitting nodes, which beats starting large."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from robust_pomdp.model.arrays import Floats
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.descent import Candidate, Descent, Schedule
from robust_pomdp.solvers.controller.logits import Softmax, lanes_for
from robust_pomdp.solvers.controller.scenarios import Member
from robust_pomdp.solvers.controller.settings import SolverSettings
from robust_pomdp.solvers.controller.working_set import Mapper, WorkingSet

POLISH = Schedule(first=1e-3, last=2e-5, pace=0.15)
GAIN = 1e-3  # a relative improvement that is worth going on for

_TABLE_ENTRIES = 4_000_000
_MOST_NODES = 64
_NOISE = 1.0
_LOOSEN = -5.0  # logits are raised to this on a split, so that settled choices can change again


@dataclass(eq=False)
class Archive:
    """What the workers share. It changes only between rounds, so runs repeat exactly."""

    softmax: Softmax
    most_nodes: int | None
    best: dict[int, Candidate] = field(default_factory=dict)  # by number of nodes
    work: Counter[int] = field(default_factory=Counter)
    members: list[Member] = field(default_factory=list)  # found worst by a certification

    @property
    def trainable_nodes(self) -> int:
        affordable = min(math.isqrt(_TABLE_ENTRIES // max(self.softmax.rows, 1)), _MOST_NODES)
        return max(min(self.most_nodes or affordable, affordable), 1)

    def advantage(self, gain: float, over: float) -> float:
        """By what part of the value the agent prefers one gain to another."""
        arena = self.softmax.ground.arena
        return (over - gain if arena.opposed else gain - over) / (abs(arena.value(over)) or 1e-300)

    def record(self, candidate: Candidate) -> None:
        held = self.best.get(candidate.nodes)
        if held is None or self.advantage(candidate.gain, held.gain) > 0:
            self.best[candidate.nodes] = candidate

    def sizes(self) -> list[int]:
        """Doubling, up to two doublings beyond the last size that paid."""
        sizes, paid, gain = [1], 1, None
        for nodes, candidate in sorted(self.best.items()):
            if gain is None or self.advantage(candidate.gain, gain) > GAIN / 10:
                paid, gain = nodes, candidate.gain
        while sizes[-1] < min(4 * paid, self.trainable_nodes):
            sizes.append(min(2 * sizes[-1], self.trainable_nodes))
        return sizes


class Lineage:
    """One worker's sequence of descents."""

    def __init__(self, archive: Archive, settings: SolverSettings, random: np.random.Generator) -> None:
        self._archive, self._settings, self._random = archive, settings, random
        self._softmax = archive.softmax
        self.finished: list[tuple[Candidate, int]] = []  # with their work, since the last round
        self.steps = 0
        self.begin(self._fresh(1 if settings.members == "working_set" else settings.nodes or 1), [])

    def begin(self, logits: Floats, members: list[Member], schedule: Schedule | None = None) -> None:
        ground, scouting = self._softmax.ground, self._settings.members == "working_set"
        members = [*self._archive.members[-8:], *members[:24]] or [(0,) * len(ground.options)]
        against = WorkingSet(ground, lanes_for(logits.shape[1]), members, self._random if scouting else None)
        self.descent = Descent(self._softmax, self._settings, logits, against, schedule or Schedule())

    def face(self, member: Member) -> None:
        """Train against this member too or, without a working set, alone."""
        if self._settings.members == "working_set":
            self.descent.against.add(member)
        else:
            self.descent.against = WorkingSet(
                self._softmax.ground, lanes_for(self.descent.nodes), [member], None
            )

    def advance(self, work: float, steps: float, budget: Budget, mapper: Mapper) -> None:
        steps += self.steps
        while work > 0 and self.steps < steps and not budget.spent:
            descent = self.descent
            before = descent.work
            descent.step(mapper)
            self.steps += 1
            if descent.done:
                candidate = descent.candidate(mapper)
                self.finished.append((candidate, descent.work))
                self._go_on(candidate)
            work -= descent.work - before

    def _go_on(self, last: Candidate) -> None:
        archive, sizes = self._archive, self._archive.sizes()
        rival = archive.best.get(last.nodes, last)
        if last.nodes < sizes[-1] and archive.advantage(last.gain, rival.gain) >= 0:
            self.begin(self._split(last.logits, min(2 * last.nodes, sizes[-1])), last.members)
            return
        # Otherwise the size that has had the least work gets another try.
        nodes = min(sizes, key=lambda size: archive.work[size] / size * self._random.uniform(1, 1.5))
        smaller = [size for size in archive.best if size < nodes]
        if not smaller or (nodes <= 2 and self._random.random() < 0.5):
            self.begin(self._fresh(nodes), last.members)
        else:
            parent = archive.best[
                nodes if nodes in archive.best and self._random.random() < 0.5 else max(smaller)
            ]
            self.begin(self._split(parent.logits, nodes), parent.members)

    def _fresh(self, nodes: int) -> Floats:
        rows, normal = self._softmax.rows, self._random.normal
        if self._settings.factored:
            by_next = self._softmax.over_actions(np.maximum, normal(size=(rows, nodes, nodes)))
            return normal(size=(rows, 1, nodes)) + by_next
        return 0.5 * normal(size=(rows, nodes, nodes))

    def _split(self, logits: Floats, nodes: int) -> Floats:
        """Copies of nodes behave like their originals and share their traffic, until noise parts them."""
        old = logits.shape[1]
        original = np.append(np.arange(old), self._random.permutation(np.arange(nodes - old) % old))
        shared = np.log(np.bincount(original))[original, None]
        grown = np.maximum(logits, _LOOSEN)[:, original][:, :, original] - shared
        return grown + _NOISE * self._random.normal(size=grown.shape)
