"""Integers that depend on holes, as decision diagrams."""

from dataclasses import dataclass, field

import numpy as np

from robust_pomdp.model.arrays import Ints, Mask

NONE = np.iinfo(np.int32).max  # the leaf for "no value"


@dataclass(frozen=True, eq=False)
class Cases:
    """One diagram per item (a state, say). A reference `r >= 0` is a leaf value; `r < 0` is switch `~r`.

    Switch `w` reads hole `hole[w]` and goes on to `child[start[w] + option]`. It belongs to item
    `owner[w]` alone, not all its children are equal, and no path reads a hole twice.
    """

    root: Ints
    hole: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    owner: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    start: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    child: Ints = field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def fixed(cls, values: Ints | Mask) -> "Cases":
        """Values that no hole affects."""
        return cls(np.asarray(values, np.int32))

    @property
    def mask(self) -> Mask:
        """The truth values of a condition without holes."""
        assert not len(self.hole)
        return self.root > 0

    def resolve(self, member: Ints) -> Ints:
        """Each item's value in the member that takes option `member[h]` of hole `h`."""
        values = self.root.copy()
        pending = np.flatnonzero(values < 0)
        while len(pending):
            switch = ~values[pending]
            values[pending] = self.child[self.start[switch] + member[self.hole[switch]]]
            pending = pending[values[pending] < 0]
        return values
