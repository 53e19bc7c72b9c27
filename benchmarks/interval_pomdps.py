"""Interval POMDPs: a robust controller beside one trained on the centre model, and `evaluate` beside Storm.

    python benchmarks/interval_pomdps.py [--seconds 20] [MODEL ...]

`check` is the time on the induced interval chain once it is in memory. `all` adds getting it there:
for us from the model and the controller, for Storm only from an uncompressed UMB file of the chain.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import robust_pomdp as rp
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.controller.answer import ControllerResult
from robust_pomdp.solvers.controller.closed_loop import ClosedLoop
from robust_pomdp.solvers.controller.worst_member import worst_case

MODELS = Path(__file__).parents[1] / "models"
T = TypeVar("T")


def fastest(job: Callable[[], T], clock: Callable[[], float]) -> tuple[T, float]:
    seconds = []
    for _ in range(3):
        began, outcome = clock(), job()
        seconds.append(clock() - began)
    return outcome, min(seconds)


def storm(result: ControllerResult, clock: Callable[[], float]) -> tuple[float, float, float]:
    """The value, and the seconds to check and to load."""
    import stormpy

    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    chain, nature = result.closed_loop, result.objective.nature
    with tempfile.TemporaryDirectory() as folder:
        rp.save(chain, path := f"{folder}/chain.umb")
        model, loading = fastest(lambda: stormpy.build_model_from_umb(path), clock)
    query = stormpy.parse_property(chain.properties.replace(f"{nature}=?", "=?"))
    modes = stormpy.UncertaintyResolutionMode
    mode = modes.MAXIMIZE if nature == "max" else modes.MINIMIZE
    values, seconds = fastest(
        lambda: stormpy.model_checking(model, query, uncertainty_resolution_mode=mode), clock
    )
    return values[model.initial_states[0]].value, seconds, loading


def row(name: str, seconds: float, clock: Callable[[], float]) -> str:
    model = rp.load(MODELS / name)
    centre = rp.centre(model)
    robust, naive = (rp.solve(m, time_limit=seconds, seed=0).policy for m in (model, centre))
    result, ours = fastest(lambda: rp.evaluate(model, robust), clock)
    loop = ClosedLoop.of(result.arena, robust)
    with ThreadPoolExecutor() as pool:
        check = fastest(lambda: worst_case(loop, 1e-6, Budget(), pool), clock)[1]
    value, theirs, loading = storm(result, clock)
    others = (
        rp.evaluate(m, policy).value for m, policy in ((model, naive), (centre, robust), (centre, naive))
    )
    cells = [
        name,
        f"{model.state_count:,}",
        robust.nodes,
        *(f"{v:.6g}" for v in (result.value, *others, value)),
    ]
    cells += [
        f"{1e3 * a:.1f} / {1e3 * b:.1f} = {a / b:.2g}" for a, b in ((theirs, check), (theirs + loading, ours))
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["leak-hunt", "ice-crossing", "collision-avoidance"])
    parser.add_argument("--seconds", type=float, default=20.0, help="for each search")
    parser.add_argument("--cpu", action="store_true", help="time evaluations by CPU, on a busy machine")
    arguments = parser.parse_args()
    heads = ["model", "states", "nodes", "worst case: robust", "centre-trained", "at the centre: robust"]
    heads += ["centre-trained", "Storm's worst case", "check, ms: Storm / ours", "all, ms: Storm / ours"]
    print(f"| {' | '.join(heads)} |\n" + "|---" * len(heads) + "|")
    for name in arguments.models:
        print(
            row(name, arguments.seconds, time.process_time if arguments.cpu else time.perf_counter),
            flush=True,
        )


if __name__ == "__main__":
    main()
