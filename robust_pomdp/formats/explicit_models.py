"""What the formats that list a model state by state have in common."""

import numpy as np

from robust_pomdp.model.arrays import Ints
from robust_pomdp.model.errors import InputError
from robust_pomdp.model.model import Intervals


def sole_start(initial: Ints) -> Ints:
    """The states that a file marks as initial. Several have no chances, so no one value would be theirs."""
    if len(initial) > 1:
        shown = ", ".join(map(str, initial[:3])) + (", ..." if len(initial) > 3 else "")
        raise InputError(f"{len(initial):,} states are initial ({shown}) with no chance for each; keep one")
    return initial


def capped(probability: Intervals) -> Intervals:
    """Storm adds up intervals with the same target, so an upper bound in its files may pass 1."""
    if probability.lower is not probability.upper:
        np.minimum(probability.upper, 1, out=probability.upper, where=probability.lower <= 1)
    return probability
