"""A suite's results as a picture: a panel for each plotted column, with a dot for each run."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from robust_pomdp.bench.scores import Row, is_number
from robust_pomdp.bench.suite import Column
from robust_pomdp.report.curves import save_figure
from robust_pomdp.report.svg import BLUE, INK, ORANGE


def save_plot(title: str, columns: Sequence[Column], rows: Sequence[Row], path: Path) -> None:
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(3 + 3 * len(columns), 1.6 + 0.25 * len(rows)), layout="constrained")
        panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for axes, column in zip(panels, columns, strict=True):
            for place, score in enumerate(row.score(column) for row in rows):
                if is_number(score.value) and math.isfinite(score.value):
                    is_miss = score.has_target and not score.is_hit
                    axes.plot(score.value, place, "X" if is_miss else "o", color=ORANGE if is_miss else BLUE)
                for limit in {score.at_least, score.at_most} - {None}:
                    axes.plot(limit, place, "|", color=INK, markersize=12)
            low, high = axes.dataLim.intervalx
            if 0 < 20 * low < high:
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter(NullFormatter())
            axes.set_xlabel(column.head)
            axes.grid(alpha=0.3)
        panels[0].set_yticks(range(len(rows)), [row.label + " †" * (not row.is_current) for row in rows])
        panels[0].set_ylim(len(rows) - 0.5, -0.5)
        figure.suptitle(title)
        machines = "; ".join(dict.fromkeys(row.record.hardware for row in rows))
        figure.supxlabel(f"A bar is a target and a cross misses it. {machines}", fontsize="x-small")
        save_figure(figure, path)
