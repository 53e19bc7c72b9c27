"""A simulation and its traces in readable lines."""

from typing import TYPE_CHECKING

from robust_pomdp.model.valuations import describe
from robust_pomdp.report.summary import counted, rounded

if TYPE_CHECKING:
    from robust_pomdp.solvers.simulation.runs import Simulation
    from robust_pomdp.solvers.simulation.traces import Trace

_ROWS = {
    "worst": "nature's worst rows",
    "random": "random rows from the intervals",
    "centre": "the centre of the intervals",
}


def simulation_summary(simulation: "Simulation") -> str:
    s, lines = simulation, {"property": simulation.objective.text}
    parts = [f"{'worst ' * bool(s.certified)}member {describe(s.member)}"] if s.member else []
    if parts := parts + ([_ROWS[s.rows]] if s.rows else []):
        lines["model"] = ", ".join(parts)
    lines["runs"] = f"{s.runs:,}, of {s.mean_steps:,.1f} steps on average"
    if s.truncated:
        lines["cut short"] = f"{s.truncated:,} runs; the interval allows for any end to them (--max-steps)"
    lines["mean"] = f"{s.mean:.6g}" + ", with cut runs as they stood" * bool(s.truncated)
    lines[f"{100 * s.confidence:g}% interval"] = f"{_interval(s.lower, s.upper, 5)} ({s.method})"
    if s.certified:
        lines["proved"] = _interval(s.certified.lower, s.certified.upper, 7)
    head = "\n".join(f"{name:<13} {text}" for name, text in lines.items())
    return "\n\n".join([head, *(trace_text(trace, number) for number, trace in enumerate(s.traces, 1))])


def trace_text(trace: "Trace", number: int) -> str:
    rows = [
        {
            "step": str(time),
            "state": describe(step.state)[1:-1],
            "sees": step.observation and describe(step.observation)[1:-1],
            "node": None if step.node is None else str(step.node),
            "action": step.action or '""',
            "reward": None if step.reward is None else f"{step.reward:.6g}",
        }
        for time, step in enumerate(trace.steps)
    ]
    columns = [[name, *(row[name] or "" for row in rows)] for name, cell in (rows or [{}])[0].items() if cell]
    padded = ([str(cell).ljust(max(map(len, column))) for cell in column] for column in columns)
    lines = ["  " + "  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
    if trace.last_state is None:
        lines.append(f"  and {trace.length - len(rows):,} more steps")
    else:
        lines.append(f"  ends in {describe(trace.last_state)}")
    steps = counted(trace.length, "step")
    return "\n".join([f"run {number}: {trace.ending} after {steps}, worth {trace.outcome:.6g}", *lines])


def _interval(lower: float, upper: float, digits: int) -> str:
    return f"[{rounded(lower, up=False, digits=digits)}, {rounded(upper, up=True, digits=digits)}]"
