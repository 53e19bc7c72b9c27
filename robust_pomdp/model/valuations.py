"""Names of states and observations: a table with a column per variable."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robust_pomdp.model.arrays import Ints

Value: TypeAlias = bool | int | float | str


def describe(valuation: Mapping[str, Value]) -> str:
    """A valuation as PRISM writes it, such as `(x=1, goal=false)`."""
    shown = (f"{name}={str(v).lower() if isinstance(v, bool) else v}" for name, v in valuation.items())
    return f"({', '.join(shown)})"


@dataclass(frozen=True, eq=False)
class Valuations:
    """Columns of booleans, numbers or text (dtype object). Bare names make one column."""

    count: int
    columns: Mapping[str, NDArray[Any]]

    @classmethod
    def named(cls, column: str, names: Iterable[str]) -> "Valuations":
        values = np.array(list(names), dtype=object)
        return cls(len(values), {column: values})

    @classmethod
    def numbered(cls, column: str, count: int) -> "Valuations":
        return cls(count, {column: np.arange(count)})

    def row(self, index: int) -> dict[str, Value]:
        return {name: column.item(index) for name, column in self.columns.items()}

    def describe(self, index: int) -> str:
        return describe(self.row(index))

    def take(self, indices: Ints) -> "Valuations":
        return Valuations(len(indices), {name: column[indices] for name, column in self.columns.items()})

    def keys(self, names: Iterable[str]) -> list[tuple[Value, ...]]:
        """Each row as a tuple of the named columns, for matching rows between tables."""
        return list(zip(*(self.columns[name].tolist() for name in names), strict=True)) or [()] * self.count
