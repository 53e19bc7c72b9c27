"""A step of cluster.toml, which times one proof: `cluster_scaling.py HOLES WORKERS`."""

import json
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

import robust_pomdp as rp
from robust_pomdp.model.family import Family
from robust_pomdp.policies.controller import Controller
from robust_pomdp.solvers.cluster.connection import local_client

SKETCH = """pomdp
{holes}
observable "done" = x={count};
module walk
  x : [0..{count}] init 0;
  [step] x<{count} -> 0.5 : (x'=x+1) + 0.5 : true;
endmodule
rewards "toll"
{tolls}
endrewards
"""


def cuts(folder: Path, count: int) -> tuple[Family, Controller, int]:
    """A family, its only controller, and the worst value by enumeration.

    A toll is due for each pair of holes that differ. So the worst member is a maximum cut, which takes
    many boxes to prove.
    """
    pairs = list(combinations(range(count), 2))
    tolls = np.random.default_rng(0).integers(50, 150, len(pairs))
    holes = "\n".join(f"hole int h{i} in {{0, 1}};" for i in range(count))
    lines = [f"  [step] x={x} : h{i}=h{j} ? 0 : {tolls[x]};" for x, (i, j) in enumerate(pairs)]
    (folder / "sketch.templ").write_text(SKETCH.format(holes=holes, tolls="\n".join(lines), count=len(pairs)))
    (folder / "sketch.props").write_text(f'R{{"toll"}}min=? [ F x={len(pairs)} ]')
    family, members = rp.load(folder), np.arange(2**count)
    paid = sum(toll * ((members >> i ^ members >> j) & 1) for toll, (i, j) in zip(tolls, pairs, strict=True))
    return family, rp.tabulate(family, lambda _: "step"), 2 * int(paid.max())


def main(holes: int, workers: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        family, controller, worst = cuts(Path(folder), holes)
    with local_client(workers) as client:
        result = rp.evaluate(family, controller, cluster=client)
    right = result.status == "converged" and result.lower <= worst <= result.upper
    print(json.dumps({"seconds": result.seconds, "boxes": result.iterations, "right": bool(right)}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
