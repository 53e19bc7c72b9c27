"""A result in a few readable lines. Every number is rounded so that the claim stays true."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from robust_pomdp.model.valuations import describe
from robust_pomdp.solvers.result import Result

_ENDINGS = {
    "converged": "finished",
    "time_limit": "stopped before it had finished; the bounds still hold",
    "interrupted": "interrupted; the bounds still hold",
}


def rounded(number: float, *, up: bool, digits: int = 7) -> str:
    if math.isinf(number):
        return str(number)
    return f"{float(Context(digits, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(number)):.{digits}g}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def gap(result: Result) -> str:
    """A finite gap in percent, rounded up."""
    if 0 < result.gap < 1e-4:
        return "under 0.01%"
    return f"{float(rounded(100 * result.gap, up=True, digits=2)):g}%"


def guarantee(result: Result) -> str:
    """Such as "at most 27.7056", or the truth of a threshold."""
    if result.objective.threshold is not None:
        return {True: "true", False: "false", None: "undecided"}[result.value]  # type: ignore[index]
    if result.objective.agent == "max":
        return f"at least {rounded(result.lower, up=False)}"
    return f"at most {rounded(result.upper, up=True)}"


def _claim(result: Result) -> str:
    objective = result.objective
    return (
        "verdict"
        if objective.threshold
        else "best case"
        if objective.agent == objective.nature
        else "guarantee"
    )


def facts(result: Result) -> dict[str, str]:
    objective = result.objective
    lower, upper = rounded(result.lower, up=False, digits=9), rounded(result.upper, up=True, digits=9)
    lines = {
        "property": f"{objective.name}: {objective.text}" if objective.name else objective.text,
        _claim(result): guarantee(result),
        "proved": f"[{lower}, {upper}]",
    }
    if result.exact is not None:
        lines["exact"] = str(result.exact)
    if result.worst_member:
        lines["worst member" if objective.agent != objective.nature else "member"] = describe(
            result.worst_member
        )
    if (nodes := result.to_json().get("nodes")) is not None:
        lines["controller"] = counted(nodes, "node")
    if result.bound is not None:
        lines["bound"] = f"no policy can beat {rounded(result.bound, up=objective.agent == 'max')}"
        if math.isfinite(result.gap):
            lines["bound"] += f" (gap {gap(result)})"
    lines["status"] = f"{_ENDINGS[result.status]} ({result.seconds:.2f} s)"
    return lines


def summary(result: Result) -> str:
    return "\n".join(f"{name:<13} {text}" for name, text in facts(result).items())


def width_table(results: Mapping[str, Result]) -> str:
    """The guarantee against the width of the intervals."""
    rows = [("width", _claim(next(iter(results.values()))), "bound", "status")]
    for width, result in results.items():
        bound = "-" if result.bound is None else rounded(result.bound, up=result.objective.agent == "max")
        rows.append((width, guarantee(result), bound, result.status))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join((result.objective.text, *lines))
