"""Our proved solve beside Storm's default check, which proves nothing, on scalable interval MDPs.

    python benchmarks/interval_scaling.py FOLDER [--only grid queue-100] [--storm-limit 300]

FOLDER holds grid.prism, queue.prism and wide.prism. Each tool runs alone in a fresh process, and only
solving is timed. Storm refuses discounting on interval models, so that row is ours alone.
"""

import argparse
import math
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from robust_pomdp.formats.load import load, read_constants, save
from robust_pomdp.formats.properties import read_objectives
from robust_pomdp.solvers.interval.solve import solve_visible, warm_up


class Case(NamedTuple):
    model: str
    size: int
    constants: str
    text: str
    suffix: str = ""  # marks the objectives that are left out of the mean

    @property
    def name(self) -> str:
        return f"{self.model}-{self.size}{self.suffix}"


class Run(NamedTuple):
    seconds: float
    answer: str
    megabytes: float


CASES = [
    *(Case("grid", n, "eps=0.025", 'Pmax=? [ !"trap" U "goal" ]') for n in (100, 316, 1000)),
    *(Case("queue", n, "eps=0.01", 'Rmin=? [ F "empty" ]') for n in (100, 316)),
    *(Case("wide", n, "rel=0.2", 'Pmax=? [ !"crash" U "goal" ]') for n in (100, 240)),
    Case("grid", 316, "eps=0.025", 'Pmax=? [ !"trap" U<=800 "goal" ]', "-bounded"),
    Case("queue", 316, "eps=0.01", "Rmin=? [ C<=200 ]", "-cumulative"),
    Case("queue", 316, "eps=0.01", "Rmin=? [ Cdiscount=0.99 ]", "-discounted"),
]
Solver = Callable[[], str]


def ours(path: Path, text: str) -> Solver:
    model = load(path)
    objective = read_objectives(model, text)[0]
    warm_up(objective)

    def solve() -> str:
        result = solve_visible(model, objective)
        return f"[{result.lower:.9g}, {result.upper:.9g}]" + "?" * (result.status != "converged")

    return solve


def storm(path: Path, text: str) -> Solver:
    import stormpy

    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    model, query = stormpy.build_model_from_umb(str(path)), stormpy.parse_property(text)

    def solve() -> str:
        robust = stormpy.UncertaintyResolutionMode.ROBUST
        result = stormpy.model_checking(model, query, uncertainty_resolution_mode=robust)
        return f"{result[model.initial_states[0]].value:.9g}"

    return solve


def measure(tool: Callable[[Path, str], Solver], path: Path, text: str, pipe: Connection) -> None:
    solve = tool(path, text)
    pipe.send("loaded")
    began = time.perf_counter()
    answer = solve()
    pipe.send(
        Run(time.perf_counter() - began, answer, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    )


def alone(tool: Callable[[Path, str], Solver], path: Path, text: str, limit: float) -> Run:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure, args=(tool, path, text, sender))
    process.start()
    sender.close()
    receiver.recv()
    run = receiver.recv() if receiver.poll(limit) else Run(limit, "unfinished", math.nan)
    process.kill()
    process.join()
    return run


def build(source: Path, constants: str, path: Path) -> None:
    save(load(source, read_constants(constants)), path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="models, or rows of the table, by name")
    parser.add_argument(
        "--storm-limit", type=float, default=300, help="seconds; the ratio is then a lower bound"
    )
    options, ratios = parser.parse_args(), []
    print("| case | proved bounds | s | MB | Storm's answer | s | MB | ratio |\n" + "|---" * 8 + "|")
    with TemporaryDirectory() as scratch:
        for case in (c for c in CASES if not options.only or {c.name, c.model} & set(options.only)):
            path = Path(scratch, f"{case.model}-{case.size}.umb")
            if not path.exists():  # in a process of its own, since children inherit the peak of memory
                source, constants = options.folder / f"{case.model}.prism", f"N={case.size},{case.constants}"
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    pool.apply(build, (source, constants, path))
            runs = [alone(ours, path, case.text, 3600), Run(math.nan, "refused", math.nan)]
            if "discount" not in case.text:
                runs[1] = alone(storm, path, case.text, options.storm_limit)
            ratio = runs[1].seconds / runs[0].seconds
            ratios += [] if case.suffix else [ratio]
            cells = " | ".join(f"{run.answer} | {run.seconds:.3g} | {run.megabytes:.0f}" for run in runs)
            print(f"| {case.name} | {cells} | {ratio:.1f} |".replace("nan", "-"), flush=True)
    if ratios:
        print(f"\nGeometric mean of the ratios without a step bound: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
