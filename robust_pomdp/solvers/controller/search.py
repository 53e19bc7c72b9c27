"""The controller search: rounds of gradient steps and belief exploration, with proofs in between.

Rounds end by work done, and workers share findings only between them. So only the time limit makes
one run differ from another with the same seed.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from robust_pomdp.model import limits
from robust_pomdp.model.family import Family
from robust_pomdp.model.objective import Objective
from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.budget import Budget, cores
from robust_pomdp.solvers.controller.answer import ControllerResult, result_of
from robust_pomdp.solvers.controller.arena import Arena, build_arena
from robust_pomdp.solvers.controller.ceiling import Ceiling
from robust_pomdp.solvers.controller.certifier import Certifier
from robust_pomdp.solvers.controller.descent import Candidate
from robust_pomdp.solvers.controller.lineage import GAIN, POLISH, Archive, Lineage
from robust_pomdp.solvers.controller.logits import Softmax
from robust_pomdp.solvers.controller.scenarios import Ground
from robust_pomdp.solvers.controller.settings import SolverSettings
from robust_pomdp.solvers.result import Progress, within

# A unit of work is about a nanosecond.
_FIRST_ROUND, _LONGEST_ROUND = 10_000_000, 150_000_000
_WORK_PER_PROOF = 8  # searching gets this many times the work of proving
_BOUND_SHARE = 0.08  # of the work, where beliefs give only the bound
_LARGE_SCENARIO = 15_000  # edges; from here on all cores serve one descent


def solve_controller(
    family: Family,
    objective: Objective,
    settings: SolverSettings,
    precision: float,
    budget: Budget,
    start: Controller | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_improvement: Callable[[Controller], None] | None = None,
) -> ControllerResult:
    """The best controller found and proved within the budget. A local search: see `bound` for the gap."""
    with ThreadPoolExecutor(cores()) as pool:
        search = _Search(build_arena(family, objective), settings, precision, budget, pool, start)
        history: list[Progress] = []
        reported = None
        while True:
            going = search.round()
            if not going:
                search.wind_up()
            history.append(search.progress())
            if on_progress:
                on_progress(history[-1])
            if on_improvement and search.certifier.controller is not reported:
                on_improvement(reported := search.certifier.controller)
            if not going:
                return replace(search.result(), history=tuple(history))


class _Search:
    def __init__(
        self,
        arena: Arena,
        settings: SolverSettings,
        precision: float,
        budget: Budget,
        pool: Executor,
        start: Controller | None,
    ) -> None:
        self._arena, self._settings, self._precision = arena, settings, precision
        self._budget, self._pool = budget, pool
        self._adaptive = settings.members == "working_set"
        self._ground = Ground(arena, reduce=self._adaptive)
        self._softmax = softmax = Softmax(self._ground)
        self._archive = Archive(softmax, settings.nodes)
        # Without holes, a controller from beliefs is a candidate as it is, so they get a core of their own.
        self._beliefs_lead = settings.beliefs and arena.family.size == 1 and arena.opposed
        self._shares_cores = self._ground.edges >= _LARGE_SCENARIO or not self._adaptive
        count = 1 if self._shares_cores else max(cores() - self._beliefs_lead, 1)
        generators = np.random.default_rng(settings.seed).spawn(count)
        self._lineages = [Lineage(self._archive, settings, random) for random in generators]
        uniform = softmax.controller(softmax.chances(np.zeros((softmax.rows, 1, 1))))
        self.certifier = Certifier(
            arena, start or uniform, precision, pool, budget.part(budget.remaining / 2)
        )
        self._ceiling = Ceiling(arena, precision / 2, settings.beliefs)
        self._ceiling.aim([self.certifier.worst.member])
        self._worst_members = [self.certifier.worst.member]
        self._share(self.certifier.worst.member)
        if start is not None:
            self._seed(start)
        self._waiting: Candidate | None = None  # better than the best proved, by its estimate
        self._offered_estimate = math.nan
        self._polished: Candidate | None = None
        self._work = self._proved_at = self._gained_at = self._aimed_at = self._bound_work = 0
        self._fruitless = 0
        self._noted_gain = self.certifier.gain
        self._ended = False

    @property
    def _steps(self) -> int:
        return sum(lineage.steps for lineage in self._lineages)

    def round(self) -> bool:
        """Returns whether to go on."""
        allowed = math.inf if self._settings.iterations is None else self._settings.iterations - self._steps
        searching = self._budget.part(max(self._budget.remaining - self._reserve(), 0.0))
        if allowed <= 0 or searching.spent:
            self._ended = allowed <= 0
            return False
        work = min(_FIRST_ROUND + self._work // 4, _LONGEST_ROUND)
        self._advance(work, allowed, searching)
        self._work += work
        self._collect()
        if not self._adaptive:
            descent = self._lineages[0].descent
            controller = self._softmax.controller(self._softmax.chances(descent.logits))
            self._share(self.certifier.offer(controller, self._budget, thorough=True).member)
        elif self._work - self._proved_at >= _WORK_PER_PROOF * self.certifier.work / cores():
            self._prove(
                self._budget.part(self._budget.remaining / 2), unfinished=self._work > 10 * _LONGEST_ROUND
            )
        self._ended = self._gap_is_closed() or self._is_stale()
        return not self._ended

    def wind_up(self) -> None:
        if not self._budget.spent and self._adaptive and not self._gap_is_closed():
            self._prove(self._budget, unfinished=not self._ended or self._settings.iterations is not None)
        if not self._budget.spent and not self.certifier.worst.finished:
            self.certifier.offer(self.certifier.controller, self._budget)

    def progress(self) -> Progress:
        worst, descent = self.certifier.worst, self._lineages[0].descent
        estimate = self._arena.value(descent.against.gain) if descent.steps else None
        bounds = self._arena.value_bounds(worst.lower, worst.upper)
        return Progress(self._budget.elapsed, *bounds, estimate, self.certifier.controller.nodes)

    def result(self) -> ControllerResult:
        certifier = self.certifier
        result = result_of(
            self._arena, certifier.controller, certifier.worst, self._precision, self._budget, self._ended
        )
        return replace(result, bound=self._ceiling.bound, iterations=self._steps)

    def _advance(self, work: int, allowed: float, budget: Budget) -> None:
        lineages, ceiling = self._lineages, self._ceiling
        if (
            self._work >= 3 * self._aimed_at + 5 * _FIRST_ROUND
            and self._arena.family.size > 1
            and self._arena.opposed
        ):
            self._aimed_at = self._work
            ceiling.aim(self._worst_members[::-1])
        bounding = not ceiling.is_idle and (
            self._beliefs_lead or self._bound_work <= _BOUND_SHARE * self._work
        )
        self._bound_work += bounding * work
        side_job = self._pool.submit(ceiling.advance, work, budget) if bounding else None
        steps = [
            (allowed + i) // len(lineages) if allowed < math.inf else allowed for i in range(len(lineages))
        ]
        if not self._adaptive:
            lineages[0].advance(math.inf, min(allowed, self._settings.steps_per_round), budget, map)
        elif self._shares_cores and not bounding:
            lineages[0].advance(work * cores(), allowed, budget, self._pool.map)
        else:
            # The last lineage gives up its core to the bound, unless one was set aside.
            active = max(min(len(lineages), cores() - bounding), 1)
            jobs = [
                partial(lineage.advance, work, count, budget, map)
                for lineage, count in zip(lineages, steps[::-1], strict=True)
            ]
            others = [self._pool.submit(job) for job in jobs[1:active]]
            jobs[0]()
            for other in others:
                other.result()
        if side_job:
            side_job.result()

    def _collect(self) -> None:
        for lineage in self._lineages:
            for candidate, work in lineage.finished:
                self._archive.work[candidate.nodes] += work
                self._archive.record(candidate)
                self._consider(candidate)
                self._fruitless += 1
            lineage.finished.clear()

    def _consider(self, candidate: Candidate) -> None:
        ahead = self._waiting is None or self._archive.advantage(candidate.gain, self._waiting.gain) > 0
        if ahead and self.certifier.would_take(candidate.gain, candidate.nodes):
            self._waiting = candidate

    def _prove(self, budget: Budget, *, unfinished: bool) -> None:
        """Certify what promises most, if it promises enough. `unfinished` descents may compete."""
        self._prove_from_beliefs(budget)
        for descent in (lineage.descent for lineage in self._lineages if unfinished):
            rival = self._waiting.gain if self._waiting else self.certifier.gain
            if descent.steps and not self._archive.advantage(descent.against.gain, rival) < 0:
                self._consider(descent.candidate(self._pool.map if self._shares_cores else map))
        candidate, self._waiting = self._waiting, None
        if candidate is None or not self.certifier.would_take(candidate.gain, candidate.nodes):
            return
        self._proved_at = self._work
        worst = self.certifier.offer(self._softmax.controller(candidate.chances), budget)
        if math.isinf(worst.lower) and self._arena.opposed:  # pruning closed the only way out of a loop
            worst = self.certifier.offer(
                self._softmax.controller(self._softmax.chances(candidate.logits)), budget
            )
        self._share(worst.member)
        if self._archive.best.get(candidate.nodes) is candidate and math.isfinite(worst.lower):
            self._archive.best[candidate.nodes] = replace(candidate, gain=max(candidate.gain, worst.lower))

    def _prove_from_beliefs(self, budget: Budget) -> None:
        explorer, arena = self._ceiling.explorer, self._arena
        if not self._beliefs_lead or explorer is None or explorer.estimate == self._offered_estimate:
            return
        if self.certifier.would_take(
            (arena.prize or arena.sign) * explorer.estimate, self.certifier.controller.nodes
        ):
            self._offered_estimate, self._proved_at = explorer.estimate, self._work
            controller = explorer.controller(self._settings.nodes or limits.NODES)
            self.certifier.offer(controller, budget)
            if arena.is_uncertain and self.certifier.controller is controller:
                self._seed(controller)

    def _seed(self, controller: Controller) -> None:
        if controller.nodes <= self._archive.trainable_nodes and not self._settings.factored:
            self._lineages[0].begin(self._softmax.logits_of(controller, -6.0), [])

    def _share(self, member: np.ndarray) -> None:
        self._worst_members = [m for m in self._worst_members if not np.array_equal(m, member)] + [member]
        self._archive.members.append(scenario := self._ground.scenario_of(member))
        for lineage in self._lineages:
            lineage.face(scenario)

    def _reserve(self) -> float:
        """Seconds to keep for the last proof."""
        nodes = max(lineage.descent.nodes for lineage in self._lineages)
        growth = max(nodes / self.certifier.controller.nodes, 1.0) if self._adaptive else 1.0
        entries = int(len(self.certifier.controller.next) * growth**1.5)
        return min(
            2 * self.certifier.seconds_for(entries) + 0.02 * self._budget.elapsed, self._budget.seconds / 3
        )

    def _gap_is_closed(self) -> bool:
        ends = sorted(map(self._arena.value, (self.certifier.gain, self._ceiling.gain)))
        return self.certifier.worst.finished and within(*ends, max(3 * self._precision, 2e-5))

    def _is_stale(self) -> bool:
        """After long enough without a gain the best candidate is polished, and then the search ends."""
        gain = self.certifier.gain
        if gain != self._noted_gain and not self._archive.advantage(gain, self._noted_gain) < GAIN:
            self._noted_gain, self._gained_at, self._fruitless = gain, self._work, 0
        if not self._adaptive:
            self._fruitless += 1
            return self._settings.iterations is None and self._fruitless > max(200, self._steps // 20)
        patience = min(4 + 2 * self._softmax.rows, 60)
        if (
            self._settings.iterations is not None
            or self._fruitless < patience
            or self._work < 2.5 * self._gained_at
        ):
            return False
        if self._polished is None:
            archive = self._archive
            self._polished = min(archive.best.values(), key=lambda c: -archive.advantage(c.gain, 1.0) * 1.0)
            self._lineages[0].begin(self._polished.logits, self._polished.members, POLISH)
            self._polishing = self._lineages[0].descent
        return self._polishing.done
