"""Columns of text with their places in a file, so that every complaint about a cell names its line."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from robust_pomdp.model.arrays import Floats, Ints
from robust_pomdp.model.errors import InputError


@dataclass(frozen=True, eq=False)
class Cells:
    path: Path
    frame: pl.DataFrame  # trimmed text; an empty cell is null
    line: Callable[[int], int]  # of a row, counted from 1

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}: line {self.line(int(row))}: {message}")

    def refuse(self, faulty: pl.Series, column: str, complaint: str) -> None:
        """Raise for the first faulty row, quoting its cell."""
        for row in faulty.arg_true().head(1):
            raise self.error(row, f'the {_spoken(column)} "{self.frame[column][row][:60]}" {complaint}')

    def text(self, column: str) -> pl.Series:
        """The column, refusing empty cells."""
        cells = self.frame[column]
        if cells.has_nulls():
            raise self.error(cells.is_null().arg_true()[0], f"the {_spoken(column)} is missing")
        return cells

    def numbers(self, column: str, default: float | None = None) -> Floats:
        """Finite numbers, with `default` for empty cells if one is given."""
        cells = self.text(column) if default is None else self.frame[column]
        values = self._parsed(cells)
        self.refuse(
            cells.is_not_null() & ~values.is_finite().fill_null(False), column, "is not a finite number"
        )
        return values.fill_null(default or 0).to_numpy(writable=True)

    def _parsed(self, cells: pl.Series) -> pl.Series:
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count():
            parts = cells.str.splitn("/", 2).struct.unnest().cast(pl.Float64, strict=False)
            values = values.fill_null(parts[:, 0] / parts[:, 1])
        return values

    def indices(self, column: str, count: int) -> Ints:
        """Whole numbers below `count`."""
        values = self.text(column).cast(pl.Int32, strict=False)
        faulty = ~values.is_between(0, count - 1).fill_null(False)
        self.refuse(faulty, column, f"is not a whole number from 0 to {count - 1}")
        return values.to_numpy(writable=True)

    def codes(self, *columns: str, default: str | None = None) -> tuple[list[str], list[Ints]]:
        """The names in these columns, in order of appearance column by column, and each cell's number."""
        texts = [self.text(c) if default is None else self.frame[c].fill_null(default) for c in columns]
        kind = pl.Categorical(pl.Categories.random())
        coded = pl.DataFrame(texts).cast(kind).get_columns()
        names = pl.concat([column.unique(maintain_order=True) for column in coded]).unique(
            maintain_order=True
        )
        arbitrary = names.to_physical().to_numpy()
        place = np.zeros(int(arbitrary.max(initial=0)) + 1, np.int32)
        place[arbitrary] = np.arange(len(names))
        return names.cast(pl.String).to_list(), [place[column.to_physical().to_numpy()] for column in coded]


def _spoken(column: str) -> str:
    return column.replace("_", " ")
