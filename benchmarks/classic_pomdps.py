"""The classic POMDP files against SARSOP's bounds: `python benchmarks/classic_pomdps.py FOLDER [NAME ...]`.

FOLDER holds `.pomdp` files and `expected.json`, a list of {"model", "sarsop_lower", "sarsop_upper"}.
The exit status is 1 if a result contradicts SARSOP's bounds.
"""

import json
from pathlib import Path
from typing import Annotated

import typer

import robust_pomdp as rp

ROUNDING = 1e-3  # of the probabilities in the files
NEAR = 1e-2


def main(
    folder: Path, names: Annotated[list[str] | None, typer.Argument()] = None, seconds: float = 10
) -> None:
    rows = json.loads((folder / "expected.json").read_text())
    rows = [row for row in rows if not names or row["model"].removesuffix(".pomdp") in names]
    near = contradictions = 0
    print("| model | value | bound | SARSOP lower | SARSOP upper | nodes | seconds | |\n" + "|---" * 8 + "|")
    for row in rows:
        result = rp.solve(rp.load(folder / row["model"]), time_limit=seconds)
        lower, upper = row["sarsop_lower"], row["sarsop_upper"]
        wrong = result.value > upper + ROUNDING * abs(upper) or result.bound < lower - ROUNDING * abs(lower)
        reached = result.value >= lower - NEAR * abs(lower)
        near, contradictions = near + reached, contradictions + wrong
        verdict = "CONTRADICTS" if wrong else "" if reached else "short"
        print(
            f"| {row['model']} | {result.value:.6g} | {result.bound:.6g} | {lower:g} | {upper:g} "
            f"| {result.policy.nodes} | {result.seconds:.1f} | {verdict} |",
            flush=True,
        )
    print(f"\n{near} of {len(rows)} are within {NEAR:.0%} of SARSOP's lower bound, or better.")
    raise typer.Exit(int(contradictions > 0))


if __name__ == "__main__":
    typer.run(main)
