"""Fills the HTML templates, which escape every value that is not marked as safe."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from robust_pomdp.model.valuations import describe
from robust_pomdp.report import summary, words
from robust_pomdp.report.cards import percent
from robust_pomdp.report.drawing import draw_policy
from robust_pomdp.report.svg import printable


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("robust_pomdp.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else _shown(value),
    )
    environment.filters |= {
        "about": lambda number, digits=4: f"{float(f'{number:.{digits}g}') + 0.0:.{max(digits, 6)}g}",
        "counted": summary.counted,
        "percent": percent,
        "rounded": summary.rounded,
        "thousands": "{:,}".format,
        "valuation": describe,
    }
    return environment.get_template(template).render(
        summary=summary, words=words, draw_policy=draw_policy, **values
    )


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else printable(str(value))
