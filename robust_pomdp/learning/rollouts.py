"""Agents that draw their actions from a table of probabilities: two evaluate it, REINFORCE improves it."""

import numpy as np

from robust_pomdp.engine import agents as kernels
from robust_pomdp.engine.sampling import accumulate
from robust_pomdp.learning.agent import Agent
from robust_pomdp.learning.settings import AgentSettings
from robust_pomdp.learning.task import Menu
from robust_pomdp.model.arrays import Floats, owners
from robust_pomdp.model.errors import InputError
from robust_pomdp.policies.controller import Controller
from robust_pomdp.policies.state_policy import StatePolicy


class Follower(Agent):
    """Plays uniformly at random until told otherwise."""

    def __init__(self, menu: Menu, settings: AgentSettings, seed: int) -> None:
        super().__init__(menu, settings, seed)
        self.situation = owners(self.start)
        self.unruled = np.zeros(len(self.table), bool)
        self.follow(1 / np.diff(self.start)[self.situation])

    def follow(self, probability: Floats) -> None:
        self.probability, self.chances = probability, accumulate(self.start, probability)

    def adopt(self, policy: StatePolicy | Controller) -> None:
        """Follow a policy by its names. Where it has no rule, `policy` complains if that ever mattered."""
        if isinstance(policy, StatePolicy):
            if len(policy.switches.state):
                raise InputError(
                    "rollouts cannot follow a policy that depends on the steps left; use `evaluate`"
                )
            rows = np.arange(policy.states.count)
            policy = Controller.of(
                1,
                0,
                policy.states,
                policy.actions,
                rows,
                0 * rows,
                policy.action,
                0 * rows,
                np.ones(len(rows)),
            )
        menu, nodes, variables = self.menu, policy.nodes, self.menu.observations.columns
        if policy.observations.columns.keys() != variables.keys():
            raise InputError(
                f"the policy sees {', '.join(policy.observations.columns)}, but the agent sees {', '.join(variables)}"
            )
        numbers = {key: number for number, key in enumerate(menu.observations.keys(variables))}
        seen = np.array([numbers.get(key, -1) for key in policy.observations.keys(variables)])[
            policy.observation
        ]
        offers = zip(owners(menu.start).tolist(), menu.action.tolist(), strict=True)
        places = {(observation, menu.actions[action]): at for at, (observation, action) in enumerate(offers)}
        wanted = zip(seen.tolist(), policy.action.tolist(), strict=True)
        place = np.array(
            [places.get((observation, policy.actions[action]), -1) for observation, action in wanted]
        )
        # Agents start in node 0.
        node, following = ((number - policy.initial_node) % nodes for number in (policy.node, policy.next))
        entry = self.start[seen * nodes + node] + (place - menu.start[seen]) * nodes + following
        given = np.bincount(entry[place >= 0], policy.probability[place >= 0], len(self.table))
        is_ruled = self.per_situation(given) > 1 - 1e-9
        self.unruled = (~is_ruled & (np.diff(self.start) > nodes))[self.situation]
        stays = (np.arange(len(given)) - self.start[self.situation]) == self.situation % nodes
        self.follow(np.where(is_ruled[self.situation], given, stays))

    def policy(self) -> Controller:
        for situation in self.situation[self.unruled & (self.table["visits"] > 0)][:1]:
            where = self.menu.observations.describe(situation // self.settings.nodes)
            raise InputError(f"the policy has no usable rule for {where}, which it reached")
        return self.controller(self.probability)

    def per_situation(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.start[:-1])

    def take_episodes(self) -> np.ndarray:
        """Remove the finished episodes from the trail, which grows if they fill less than half of it."""
        recorded = self.trail[: self.mind["recorded"]]
        cut = len(recorded) - self.mind["time"]
        finished = recorded[:cut].copy()
        if 2 * self.mind["time"] > len(self.trail):
            self.trail = np.zeros(2 * len(self.trail), kernels.TRAIL)
        self.trail[: len(recorded) - cut] = recorded[cut:]
        self.mind["recorded"], self.mind["finished"], self.mind["waiting"] = self.mind["time"], 0, False
        return finished


class TemporalDifference(Follower):
    rule = kernels.TD

    def values(self) -> Floats:
        return self.table["high"][self.start[: -1 : self.settings.nodes]]


class MonteCarlo(Follower):
    """Averages the returns of every visit. A cut episode goes on with the estimate where it stopped."""

    rule = kernels.EPISODES

    def __init__(self, menu: Menu, settings: AgentSettings, seed: int) -> None:
        super().__init__(menu, settings, seed)
        self.total, self.visits, self.mean = np.zeros((3, len(self.start) - 1))

    def attend(self) -> None:
        trail = self.take_episodes()
        situation = self.situation[trail["entry"]]
        np.add.at(self.total, situation, kernels.returns_to_go(trail, self.discount, self.mean))
        np.add.at(self.visits, situation, 1.0)
        self.mean[situation] = self.total[situation] / self.visits[situation]

    finish = attend

    def values(self) -> Floats:
        return self.mean[:: self.settings.nodes].copy()


class Reinforce(Follower):
    """Adam on the logits of (action, next node), with each situation's running mean return as baseline."""

    rule = kernels.EPISODES

    def __init__(self, menu: Menu, settings: AgentSettings, seed: int) -> None:
        super().__init__(menu, settings, seed)
        # Equal nodes have equal gradients, so the start must tell them apart.
        self.logits = np.random.default_rng([seed, 3]).normal(0, 0.5 * (settings.nodes > 1), len(self.table))
        self.momentum, self.square = np.zeros((2, len(self.table)))
        self.earned, self.weight, self.nothing = np.zeros((3, len(self.start) - 1))
        self.updates = 0
        self.mind["batch"] = settings.batch
        self._follow_logits()

    def attend(self) -> None:
        trail = self.take_episodes()
        if not len(trail):
            return
        weights = self.discount ** trail["time"]
        returns = kernels.returns_to_go(trail, self.discount, self.nothing)
        earned, weight = (
            np.bincount(trail["entry"], w, len(self.table)) for w in (weights * returns, weights)
        )
        self.earned = 0.8 * self.earned + self.per_situation(earned)
        self.weight = 0.8 * self.weight + self.per_situation(weight)
        advantage = earned - weight * (self.earned / np.maximum(self.weight, 1e-300))[self.situation]
        gradient = advantage - self.probability * self.per_situation(advantage)[self.situation]
        self.updates += 1
        self.momentum += 0.1 * (gradient - self.momentum)
        self.square += 0.01 * (gradient**2 - self.square)
        scale = np.sqrt(self.square / (1 - 0.99**self.updates)) * (1 - 0.9**self.updates)
        self.logits += (self.settings.rate or 0.05) * self.momentum / (scale + 1e-12)
        self._follow_logits()

    def _follow_logits(self) -> None:
        odds = np.exp(self.logits - np.maximum.reduceat(self.logits, self.start[:-1])[self.situation])
        self.follow(odds / self.per_situation(odds)[self.situation])
