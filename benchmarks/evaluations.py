"""`evaluate` beside PAYNT, on fixed controllers whose worst values are known from enumeration.

    python benchmarks/evaluations.py FAMILIES [--paynt "PYTHON paynt_evaluate.py"]

FAMILIES holds the sketches and evaluations.json. Without --paynt, PAYNT's times are those recorded there.
Both times cover the product and the search, not loading. An unfinished PAYNT run counts as its timeout.
"""

import argparse
import json
import math
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

import robust_pomdp as rp

TIMEOUT = 90


def paynt_seconds(command: str, sketch: Path, controller: Path) -> float:
    arguments = [*shlex.split(command), str(sketch), str(controller), "--timeout", str(TIMEOUT)]
    output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    return float(json.loads(output.splitlines()[-1])["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", type=Path)
    parser.add_argument("--paynt", help="a command that takes a sketch and a controller and prints JSON")
    parser.add_argument("--cpu", action="store_true", help="count our CPU time, on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    print(
        "| controller | members | value | right | boxes | seconds | PAYNT | speed-up |\n" + "|---" * 8 + "|"
    )
    ratios, wrong = [], 0
    for case in json.loads((arguments.families / "evaluations.json").read_text()):
        sketch, path = (arguments.families / case[key] for key in ("family", "controller"))
        family, controller = rp.load(sketch), rp.load_policy(path)
        rp.evaluate(family, controller, time_limit=1e-9)  # loads the kernels
        began = clock()
        result = rp.evaluate(family, controller)
        ours = clock() - began
        theirs = (
            paynt_seconds(arguments.paynt, sketch, path)
            if arguments.paynt
            else case["paynt_seconds"] or TIMEOUT
        )
        right = result.status == "converged" and math.isclose(result.value, case["worst_value"], rel_tol=1e-5)
        ratios.append(theirs / ours)
        wrong += not right
        print(
            f"| {path.stem} | {family.size:,} | {result.value:.7g} | {'yes' if right else 'NO'} "
            f"| {result.iterations:,} | {ours:.3f} | {theirs:.2f} | {ratios[-1]:.1f} |",
            flush=True,
        )
    print(
        f"\nSpeed-up: {statistics.geometric_mean(ratios):.1f} in geometric mean, {min(ratios):.1f} at least."
    )
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
