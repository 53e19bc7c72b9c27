"""Array types, and helpers for the offset ("start") arrays of the sparse layout."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


def starts(lengths: ArrayLike) -> Ints:
    """Offsets of consecutive groups with these lengths, with the total as last entry."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def owners(start: Ints) -> Ints:
    """For each item, the group it lies in."""
    return np.repeat(np.arange(len(start) - 1, dtype=np.int32), np.diff(start))


def gather(start: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """The offsets of `groups` laid end to end, and the indices of their items."""
    lengths = start[groups + 1] - start[groups]
    packed = starts(lengths)
    return packed, np.arange(packed[-1]) + np.repeat(start[groups] - packed[:-1], lengths)
