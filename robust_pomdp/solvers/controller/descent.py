"""One run of gradient steps on a controller of fixed size."""

import math
from dataclasses import dataclass

import numpy as np

from robust_pomdp.model.arrays import Floats
from robust_pomdp.solvers.controller.logits import FLOOR, Softmax
from robust_pomdp.solvers.controller.scenarios import Member
from robust_pomdp.solvers.controller.settings import SolverSettings
from robust_pomdp.solvers.controller.working_set import Mapper, WorkingSet

_SECOND_MOMENT = 0.95
_WINDOW = 15  # steps over which progress is judged
_PROGRESS = 0.15  # least gain in a window, in temperatures, to stay at a temperature
_COOLING = 0.5
_SLOWING = 0.7
_MIXED_MEMBERS = 12
_CUTS = (0.3, 0.03, 0.002)
_STEP_WORK = 150_000
ENT = 0.0


@dataclass(frozen=True)
class Schedule:
    """The soft maximum's temperature falls from `first` to `last`, as parts of the value."""

    first: float = 0.02
    last: float = 0.002
    pace: float = 1.0  # of the rate


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trained controller. Its `gain` is that of the worst `members` met, and so only an estimate."""

    gain: float
    logits: Floats
    chances: Floats  # with unlikely choices removed
    members: list[Member]
    mixture: list[tuple[float, Member]]

    @property
    def nodes(self) -> int:
        return self.logits.shape[1]


class Descent:
    def __init__(
        self,
        softmax: Softmax,
        settings: SolverSettings,
        logits: Floats,
        against: WorkingSet,
        schedule: Schedule,
    ) -> None:
        self._softmax, self._settings, self._last = softmax, settings, schedule.last
        self._rate, self._softness = settings.rate * schedule.pace, schedule.first
        self._mean, self._square = np.zeros_like(logits), np.zeros_like(logits)
        self._recent: list[float] = []
        self._earlier = math.inf
        self._side = 1.0 if softmax.ground.arena.opposed else -1.0
        self.logits, self.nodes, self.against = logits, logits.shape[1], against
        self.steps, self.done = 0, False

    @property
    def work(self) -> int:
        return self.against.work + self.steps * (_STEP_WORK + 40 * self.logits.size)

    def step(self, mapper: Mapper) -> None:
        softmax, settings = self._softmax, self._settings
        chances = softmax.chances(self.logits)
        table = softmax.table(chances)
        soft, by_chance = self.against.gradient(table, self._softness, mapper)
        slope = self._side * softmax.pulled_back(chances, by_chance, table.lanes)
        self.steps += 1
        if np.isfinite(slope).all():
            # Factored logits are sums of an action's and a next node's, and each part has its own slope.
            parts = [slope]
            if settings.factored:
                parts = [slope.sum(axis=1, keepdims=True), softmax.over_actions(np.add, slope)]
            if settings.clip is not None:
                parts = [part.clip(-settings.clip, settings.clip) for part in parts]
            self.logits = self.logits * (
                1 - ENT * self._rate * self._softness / 0.02
            ) - self._rate * self._move(sum(parts[1:], parts[0]))
            if not settings.factored:
                self.logits = softmax.centred(self.logits)
        self._cool(self._side * soft)

    def candidate(self, mapper: Mapper) -> Candidate:
        """The controller so far, with as many unlikely choices removed as does no harm."""
        softmax, accuracy = self._softmax, self._last / 20
        mixture = self.against.mixture(self._softness, _MIXED_MEMBERS)

        def gain(chances: Floats) -> float:
            open_ended = np.maximum(chances, math.exp(FLOOR))  # the solver needs every loop to have an exit
            table = softmax.table(open_ended / softmax.over_choices(np.add, open_ended))
            return self.against.survey(table, accuracy, mapper)

        options = [softmax.chances(self.logits, cut) for cut in _CUTS]
        gains = [gain(chances) for chances in options]
        best = int(
            np.argmin(self._side * np.array(gains) + np.arange(len(gains)) * accuracy * self.against.scale())
        )
        return Candidate(gains[best], self.logits, options[best], self.against.members, mixture)

    def _move(self, slope: Floats) -> Floats:
        momentum = self._settings.momentum
        if self._settings.optimiser == "momentum":
            self._mean = momentum * self._mean + slope
            return self._mean
        slope = slope / self.against.scale()  # values fall by orders of magnitude at first
        self._mean += (1 - momentum) * (slope - self._mean)
        self._square += (1 - _SECOND_MOMENT) * (slope * slope - self._square)
        spread = np.sqrt(self._square / (1 - _SECOND_MOMENT**self.steps))
        return self._mean / (1 - momentum**self.steps) / (spread + 1e-9)

    def _cool(self, loss: float) -> None:
        self._recent.append(loss)
        if len(self._recent) < _WINDOW or self._settings.members != "working_set":
            return
        loss, self._recent = sum(self._recent) / _WINDOW, []
        if not self._earlier - loss > _PROGRESS * self._softness * self.against.scale():
            self.done = self._softness <= self._last
            self._softness *= _COOLING
            self._rate *= _SLOWING
            loss = math.inf
        self._earlier = loss
