"""The controller search: rounds of gradient steps and belief exploration, with proofs in between.

Rounds end by work done, and workers share findings only between them. So only the time limit makes
one run differ from another with the same seed.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from robust_pomdp.engine.lanes import WIDTH
from robust_pomdp.model import limits
from robust_pomdp.model.arrays import Floats, Ints
from robust_pomdp.model.family import Family
from robust_pomdp.model.objective import Objective
from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.budget import Budget, cores, thread_pool
from robust_pomdp.solvers.controller.answer import ControllerResult, result_of
from robust_pomdp.solvers.controller.archive import GAIN, Archive
from robust_pomdp.solvers.controller.arena import Arena, build_arena
from robust_pomdp.solvers.controller.baseline import Baseline
from robust_pomdp.solvers.controller.ceiling import Ceiling, Mixture
from robust_pomdp.solvers.controller.certifier import Certifier
from robust_pomdp.solvers.controller.descent import MIXED_MEMBERS, Candidate, Descent, Schedule
from robust_pomdp.solvers.controller.lineage import Lineage
from robust_pomdp.solvers.controller.logits import Softmax
from robust_pomdp.solvers.controller.scenarios import Ground
from robust_pomdp.solvers.controller.settings import SolverSettings
from robust_pomdp.solvers.result import Progress, within

# A unit of work is about a nanosecond.
_FIRST_ROUND, _LONGEST_ROUND = 10_000_000, 100_000_000
_WORK_PER_PROOF = 8  # searching gets this many times the work of proving
_BOUND_SHARE = 0.1  # of one core, where beliefs give only the bound
_LARGE_SCENARIO = 15_000  # edges; from here on all cores serve one descent
_CLOSED = 2e-5  # a gap that is not worth searching for
_SAME = 0.01  # the distance at which two descents count as having found the same optimum
_POLISH = Schedule(softness=4e-3, halvings=8, decay=0.0, pace=0.15, slowing=0.35)
_RESUME = Schedule(softness=0.01, halvings=4, decay=0.0)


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
    with thread_pool() as pool:
        search = _Search(build_arena(family, objective), settings, precision, budget, pool, start)
        history, reported, going = [search.progress()], search.certifier.controller, True
        while going:
            if not (going := search.round()):
                search.wind_up()
            history.append(search.progress())
            if on_progress:
                on_progress(history[-1])
            if on_improvement and search.certifier.controller is not reported:
                on_improvement(reported := search.certifier.controller)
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
        self._ground = Ground(arena, reduce=settings.members == "working_set")
        self._softmax = softmax = Softmax(self._ground)
        self._archive = Archive(softmax, settings.nodes)
        # Without holes, a controller from beliefs is a candidate as it is, so they get a core of their own.
        self._beliefs_lead = settings.beliefs and arena.family.size == 1 and arena.opposed
        self._shares_cores = self._ground.edges >= _LARGE_SCENARIO
        random = np.random.default_rng(settings.seed)
        self._baseline = (
            None if settings.members == "working_set" else Baseline(self._archive, settings, random)
        )
        self._lineages = [self._baseline] if self._baseline else self._first_lineages(random)
        uniform = softmax.controller(softmax.chances(np.zeros((softmax.rows, 1, 1))))
        half = budget.part(budget.remaining / 2)
        self.certifier = Certifier(arena, start or uniform, precision, pool, half, thorough=start is not None)
        self._ceiling = Ceiling(arena, precision / 2, settings.beliefs)
        self._ceiling.aim(self._first_mixture())
        self._share(self.certifier.worst.member)
        if start is not None:
            self._resume(start)
        self._waiting: dict[int, Candidate] = {}  # the best of each size that is not yet proved
        self._aimed: Candidate | None = None
        self._polish: Descent | None = None
        self._polished: set[int] = set()
        self._offered_estimate = math.nan
        self._noted_gain = self.certifier.gain
        self._work = self._proved_at = self._gained_at = self._aimed_at = self._bound_work = 0
        self._fruitless = 0  # descents since the last gain
        self._ended = False

    def _first_lineages(self, random: np.random.Generator) -> list[Lineage]:
        """One node costs as much as a full register of them, so only cheap models start that small."""
        full = min(WIDTH, self._archive.trainable_nodes)
        sizes = [full] if self._shares_cores else [1, *[full] * (cores() - 1 - self._beliefs_lead)]
        generators = random.spawn(len(sizes))
        return [Lineage(self._archive, self._settings, *own) for own in zip(generators, sizes, strict=True)]

    def _first_mixture(self) -> Mixture:
        """Every member if they are few, and else the worst so far."""
        family = self._arena.family
        if family.size > MIXED_MEMBERS:
            return [(1.0, self.certifier.worst.member)]
        return [
            (1.0, np.array(m, np.int64)) for m in np.ndindex(*(len(hole.options) for hole in family.holes))
        ]

    @property
    def _steps(self) -> int:
        return sum(lineage.steps for lineage in self._lineages)

    @property
    def _largest_descent(self) -> int:
        return max(lineage.descent.nodes for lineage in self._lineages)

    def round(self) -> bool:
        """Returns whether to go on."""
        allowed = math.inf if self._settings.iterations is None else self._settings.iterations - self._steps
        searching = self._budget.part(max(self._budget.remaining - self._reserve(), 0.0))
        if allowed <= 0:
            self._ended = True
            return False
        if searching.spent:
            if self._baseline is None and self._proved_at < self._work:
                self._prove(self._fits_the_time, unfinished=True)
                self._proved_at = self._work
            # The proof may have been quicker than feared.
            return self._budget.remaining > 1.5 * self._reserve()
        work = min(_FIRST_ROUND + self._work // 4, _LONGEST_ROUND)
        self._advance(work, allowed, searching)
        self._work += work
        self._collect()
        if self._baseline:
            self._fruitless += 1
            if not self._settings.sample:
                self._share(self._offer(self._baseline.proposal, self._budget, thorough=True))
        else:
            # A descent is interrupted only now and then, so that Ctrl-C loses little of a long one.
            overdue = self._work - self._proved_at > max(self._work // 3, 10 * _LONGEST_ROUND)
            self._prove(self._is_worth_the_work, unfinished=overdue)
        if not self.certifier.worst.finished and self._meets_bound(self.certifier.worst.lower):
            self.certifier.offer(self.certifier.controller, self._budget)
        self._ended = self._gap_is_closed() or self._is_stale()
        return not self._ended

    def wind_up(self) -> None:
        if self._budget.spent or self._gap_is_closed():
            return
        if self._baseline is None:
            self._prove(self._fits_the_time, unfinished=self._settings.iterations is not None and self._ended)
        elif self._settings.sample and self._baseline.proposal is not None:
            self._offer(self._baseline.proposal, self._budget)
        if not self._budget.spent and not self.certifier.worst.finished:
            self.certifier.offer(self.certifier.controller, self._budget)

    def progress(self) -> Progress:
        worst, descent = self.certifier.worst, self._lineages[0].descent
        estimate = self._arena.value(descent.against.gain) if descent.steps else None
        bounds = self._arena.value_bounds(worst.lower, worst.upper)
        return Progress(self._budget.elapsed, *bounds, estimate, self.certifier.controller.nodes)

    def result(self) -> ControllerResult:
        best = self.certifier.controller, self.certifier.worst
        result = result_of(self._arena, *best, self._precision, self._budget, self._ended)
        return replace(result, bound=self._ceiling.bound, iterations=self._steps)

    def _advance(self, work: int, allowed: float, budget: Budget) -> None:
        """Give every core `work` to do. The bound takes its turn from the last lineage."""
        bounding = not self._ceiling.is_idle and (
            self._beliefs_lead or self._bound_work <= _BOUND_SHARE * self._work
        )
        self._bound_work += bounding * work
        jobs = [self._pool.submit(self._ceiling.advance, work, budget)] if bounding else []
        first, *others = self._lineages[: 1 if self._polish else max(cores() - bounding, 1)]
        share = allowed / (1 + len(others))
        jobs += [self._pool.submit(lineage.advance, work, np.floor(share), budget, map) for lineage in others]
        if self._shares_cores and not bounding:
            first.advance(work * cores(), share, budget, self._pool.map)
        else:
            first.advance(work, share, budget, map)
        for job in jobs:
            job.result()

    def _collect(self) -> None:
        for lineage in self._lineages:
            for candidate, work in lineage.finished:
                # Finding the same value again is better evidence of an optimum than ending badly.
                is_repeat = abs(self._archive.advantage(candidate.gain, self.certifier.gain)) < _SAME
                self._fruitless += 4 if is_repeat else 1
                self._archive.record(candidate, work)
                self._consider(candidate)
            lineage.finished.clear()
        # The members that hurt a better controller give a better bound, but a new start loses the work done.
        leader = self._archive.leader()
        has_choice = self._arena.family.size > 1 or self._arena.is_uncertain
        if leader and has_choice and leader is not self._aimed and self._work >= 2 * self._aimed_at:
            self._aimed, self._aimed_at = leader, self._work
            self._ceiling.aim([(weight, np.array(member)) for weight, member in leader.mixture], leader.rows)

    def _consider(self, candidate: Candidate) -> None:
        rival = self._waiting.get(candidate.nodes)
        if rival is None or self._archive.advantage(candidate.gain, rival.gain) > 0:
            self._waiting[candidate.nodes] = candidate

    def _prove(self, affordable: Callable[[int], bool], *, unfinished: bool) -> None:
        """Certify what promises most among the `affordable` sizes. `unfinished` descents may compete."""
        budget, certifier = self._budget, self.certifier
        if affordable(1):
            self._prove_from_beliefs(budget)
        for descent in (lineage.descent for lineage in self._lineages if unfinished):
            promising = (
                descent.steps and self._archive.advantage(descent.against.gain, certifier.gain) > -GAIN
            )
            if promising and affordable(descent.nodes) and not budget.spent:
                self._consider(descent.candidate(self._pool.map if self._shares_cores else map))
                self._proved_at = self._work
        candidate, rival = None, (certifier.gain, certifier.controller.nodes)
        for nodes, waiting in sorted(self._waiting.items()):
            # The smallest is tried whatever it costs, while there is only the stopgap to fall back on.
            fits = affordable(nodes) or not (candidate or certifier.worst.finished)
            if fits and certifier.prefers(waiting.gain, nodes, *rival):
                candidate, rival = waiting, (waiting.gain, nodes)
        if candidate is None:
            return
        del self._waiting[candidate.nodes]
        self._proved_at = self._work
        self._share(self._offer(candidate.chances, budget))
        if math.isinf(self.certifier.last.lower):  # pruning may have closed the only way out of a loop
            self._share(self._offer(self._softmax.chances(candidate.logits), budget))
        if math.isfinite(certifier.last.lower):
            self._archive.correct(candidate, certifier.last.lower)

    def _offer(self, chances: Floats | None, budget: Budget, *, thorough: bool = False) -> Ints:
        """Returns the worst member found."""
        assert chances is not None
        return self.certifier.offer(self._softmax.controller(chances), budget, thorough=thorough).member

    def _prove_from_beliefs(self, budget: Budget) -> None:
        explorer, arena, certifier = self._ceiling.explorer, self._arena, self.certifier
        if not self._beliefs_lead or explorer is None or explorer.estimate == self._offered_estimate:
            return
        if certifier.would_take((arena.prize or arena.sign) * explorer.estimate, certifier.controller.nodes):
            self._offered_estimate, self._proved_at = explorer.estimate, self._work
            most = self._settings.nodes or limits.NODES
            affordable = max(certifier.nodes_within(0.7 * budget.remaining), certifier.controller.nodes, 16)
            cutting = budget.part(budget.remaining / 4 if most <= affordable else 0)
            controller = explorer.controller(int(min(most, affordable)), cutting)
            certifier.offer(controller, budget)
            if arena.is_uncertain and certifier.controller is controller:  # it was made for one point model
                self._resume(controller)

    def _resume(self, controller: Controller) -> None:
        if controller.nodes <= self._archive.trainable_nodes:
            self._lineages[0].resume(self._softmax.logits_of(controller, -6.0), _RESUME)

    def _share(self, member: Ints) -> None:
        self._archive.members.append(scenario := self._ground.scenario_of(member))
        for lineage in self._lineages:
            lineage.face(scenario)

    def _reserve(self) -> float:
        """Seconds to keep for the last proof."""
        nodes = max(self._largest_descent, self._beliefs_lead * self.certifier.controller.nodes * 3 // 2)
        proof = 1.5 * self.certifier.seconds_for(nodes)
        return min(proof + 0.02 * self._budget.elapsed, 0.4 * self._budget.seconds)

    def _is_worth_the_work(self, nodes: int) -> bool:
        return (self._work - self._proved_at) * cores() >= _WORK_PER_PROOF * self.certifier.work_for(nodes)

    def _fits_the_time(self, nodes: int) -> bool:
        return nodes <= WIDTH or self.certifier.seconds_for(nodes) <= 1.5 * self._budget.remaining

    def _gap_is_closed(self) -> bool:
        return self.certifier.worst.finished and self._meets_bound(self.certifier.gain)

    def _meets_bound(self, gain: float) -> bool:
        lower, upper = sorted(map(self._arena.value, (gain, self._ceiling.gain)))
        return within(lower, upper, max(3 * self._precision, _CLOSED))

    def _is_stale(self) -> bool:
        """After long enough without a gain the best candidates are polished, and then the search ends."""
        archive, lineage = self._archive, self._lineages[0]
        if self._polish is lineage.descent or self._settings.iterations is not None:
            return False
        if archive.advantage(self.certifier.gain, self._noted_gain) > (
            GAIN if self._polish is None else _SAME
        ):
            self._noted_gain, self._gained_at, self._fruitless = self.certifier.gain, self._work, 0
            self._polish, self._polished = None, set()
        # Larger tables have more local optima, so they get more tries.
        patience = 300 if self._baseline else min(4 * self._softmax.rows, 100)
        untried = not self._baseline and archive.sizes()[-1] not in archive.best
        if self._fruitless < patience or self._work < 2 * self._gained_at or untried:
            return False
        for leader in (archive.leader(5 * _SAME), archive.leader(_SAME), archive.leader()):
            if leader and leader.nodes not in self._polished:
                lineage.begin(leader.logits, leader.members, _POLISH)
                self._polish = lineage.descent
                self._polished.add(leader.nodes)
                return False
        return True
