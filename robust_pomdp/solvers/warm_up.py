"""Loading the compiled kernels before the clock starts, by solving a tiny model."""

from functools import cache
from typing import Literal, TypeAlias

from robust_pomdp.model.family import Family
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective

Job: TypeAlias = Literal["visible", "certify", "search"]


def warm_up(model: Model | Family, objective: Objective, job: Job) -> None:
    single = model.quotient if isinstance(model, Family) else model
    is_uncertain = single.row_sets is not None or not single.is_point
    if job != "certify" or is_uncertain:
        _visible(job == "visible" and (objective.steps is not None or objective.kind == "next"))
    if job != "visible":
        _controllers(job == "search", is_uncertain)


@cache
def _visible(is_bounded: bool) -> None:
    from robust_pomdp.solvers.interval.solve import warm_up

    warm_up(Objective("reach", "max", "min", steps=1) if is_bounded else None)


@cache
def _controllers(searching: bool, is_uncertain: bool) -> None:
    from robust_pomdp.solvers.controller.rehearsal import rehearse

    rehearse(searching, is_uncertain)
