"""An agent's trail, added up into counts."""

import numpy as np

from robust_pomdp.engine.agents import TERMINATED
from robust_pomdp.learning.counts import Counts
from robust_pomdp.learning.estimators import with_state
from robust_pomdp.learning.task import Menu
from robust_pomdp.model.arrays import Mask, owners, starts


class Experience:
    """The states are the menu's observations, and then one for an episode that has ended."""

    def __init__(self, menu: Menu) -> None:
        self.menu, self.states = menu, with_state(menu.observations, "(ended)")
        self.state = owners(menu.start)
        self.visits, self.total, self.squares = np.zeros((3, len(menu.action)))
        self.began = np.zeros(self.states.count)
        self.keys, self.count = np.zeros((2, 0), np.int64)  # entry * states + successor, rising
        self.lowest = self.highest = 0.0

    def add(self, trail: np.ndarray) -> None:
        if not len(trail):
            return
        entry, reward = trail["entry"].astype(np.int64), trail["reward"].copy()
        np.add.at(self.total, entry, reward)
        np.add.at(self.squares, entry, reward * reward)
        np.add.at(self.visits, entry, 1.0)
        np.add.at(self.began, self.state[entry[trail["time"] == 0]], 1.0)
        self.lowest, self.highest = min(self.lowest, reward.min()), max(self.highest, reward.max())
        successor = np.where(trail["event"] == TERMINATED, self.states.count - 1, trail["after"])
        keys, count = np.unique(entry * self.states.count + successor, return_counts=True)
        place = np.searchsorted(self.keys, keys)
        is_new = np.append(self.keys, -1)[place] != keys
        self.count[place[~is_new]] += count[~is_new]
        self.keys = np.insert(self.keys, place[is_new], keys[is_new])
        self.count = np.insert(self.count, place[is_new], count[is_new])

    def counts(self, kept: Mask) -> Counts:
        """Of the `kept` entries, which must all have been tried."""
        entry, successor = np.divmod(self.keys, self.states.count)
        inside, visits = kept[entry], self.visits[kept]
        mean, mean_square = self.total[kept] / visits, self.squares[kept] / visits
        return Counts(
            self.states,
            self.menu.actions,
            terminal=np.array([self.states.count - 1]),
            initial=self.began / self.began.sum(),
            state=self.state[kept],
            action=self.menu.action[kept],
            reward_mean=mean,
            # The second term covers what the subtraction loses to rounding.
            reward_variance=np.maximum(mean_square - mean**2, 0) + mean_square * visits * 2.0**-51,
            branch_start=starts(np.bincount(entry, minlength=len(kept))[kept]),
            successor=successor[inside],
            count=self.count[inside],
        )
