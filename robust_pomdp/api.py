"""`solve` and `evaluate`: check the request and hand it to the solver for the kind of model."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from robust_pomdp.formats.load import FileName
from robust_pomdp.formats.policies import Policy, load_policy
from robust_pomdp.formats.properties import read_objectives
from robust_pomdp.model.errors import InputError
from robust_pomdp.model.family import Family
from robust_pomdp.model.members import as_family
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective
from robust_pomdp.policies.controller import Controller
from robust_pomdp.policies.state_policy import StatePolicy
from robust_pomdp.policies.tabulation import tabulate
from robust_pomdp.solvers.budget import Budget
from robust_pomdp.solvers.cluster.connection import Cluster, connected
from robust_pomdp.solvers.controller.settings import SolverSettings
from robust_pomdp.solvers.result import Progress, Result
from robust_pomdp.solvers.warm_up import parts_for, warm_up

if TYPE_CHECKING:
    from robust_pomdp.solvers.controller.answer import ControllerResult
    from robust_pomdp.solvers.interval.answer import VisibleResult

Property: TypeAlias = str | Path | Objective | None

SEARCH_SECONDS = 60.0


def _notebook_html(subject: object) -> str:
    from robust_pomdp.report.notebook import notebook_html

    return notebook_html(subject)


# These classes lie below the reports and cannot import them, so they get their notebook view here.
for _shown in (Result, Controller, StatePolicy, Model, Family):
    _shown._repr_html_ = _notebook_html  # type: ignore[union-attr]


def __getattr__(name: str) -> object:
    """`learn` is handed out here, so that its model has that view too; late, as it is slow to import."""
    if name != "learn":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from robust_pomdp.learning.learn import learn

    return learn


def solve(
    model: Model | Family,
    property: Property = None,
    *,
    time_limit: float | None = None,
    precision: float = 1e-6,
    nodes: int | None = None,
    seed: int | None = None,
    iterations: int | None = None,
    solver: SolverSettings | FileName | None = None,
    start_from: Controller | FileName | None = None,
    exact: bool = False,
    cluster: "Cluster | None" = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_improvement: Callable[[Controller], None] | None = None,
) -> "ControllerResult | VisibleResult":
    """A policy with proved bounds on its worst-case value.

    Where the state is visible the policy is optimal. Otherwise it is the best controller, of at most
    `nodes` nodes, that a search finds before it stops gaining, has made `iterations` gradient steps, or
    reaches `time_limit` seconds (60 if neither is given). Ctrl-C returns the best so far.
    `on_improvement` gets each controller that is proved better than those before it.
    With `cluster` (a Dask client, an address or "local") each worker searches with a seed of its own.
    """
    objective = _objective(model, property)
    settings = solver if isinstance(solver, SolverSettings) else SolverSettings.read(solver)
    given = {"nodes": nodes, "seed": seed, "iterations": iterations}
    settings = replace(settings, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    _check(time_limit, precision)
    if isinstance(model, Model) and model.observations is None:
        from robust_pomdp.solvers.interval.solve import solve_visible

        if start_from is not None:
            raise InputError(
                "the state is visible, so the optimum is computed and needs no policy to start from"
            )
        _refuse_cluster(cluster)
        warm_up(parts_for(model, objective, "visible"))
        with (budget := Budget(time_limit or math.inf)).catching_interrupts():
            return solve_visible(
                model, objective, precision=precision, budget=budget, exact=exact, on_progress=on_progress
            )
    from robust_pomdp.solvers.controller.search import solve_controller

    family = _family(model, exact)
    start = None if start_from is None else _controller(_policy(start_from))
    if start and settings.nodes and start.nodes > settings.nodes:
        raise InputError(f"the controller to start from has {start.nodes} nodes, more than {settings.nodes}")
    warm_up(parts_for(model, objective, "search"))
    seconds = time_limit or (SEARCH_SECONDS if settings.iterations is None else math.inf)
    if cluster is not None:
        with connected(cluster) as client:
            from robust_pomdp.solvers.cluster.restarts import solve_on_cluster

            return solve_on_cluster(
                client, family, objective, settings, precision, seconds, start, on_progress, on_improvement
            )
    with (budget := Budget(seconds)).catching_interrupts():
        return solve_controller(
            family, objective, settings, precision, budget, start, on_progress, on_improvement
        )


def evaluate(
    model: Model | Family,
    policy: Policy | FileName | Callable[..., object],
    property: Property = None,
    *,
    time_limit: float | None = None,
    precision: float = 1e-6,
    exact: bool = False,
    cluster: "Cluster | None" = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> "ControllerResult | VisibleResult":
    """Proved bounds on the policy's worst-case value and, in a family, the member that has it.

    With `cluster` (a Dask client, an address or "local") the workers share the members.
    """
    objective, policy = _objective(model, property), _policy(policy, model)
    _check(time_limit, precision)
    if isinstance(model, Model) and model.observations is None and isinstance(policy, StatePolicy):
        from robust_pomdp.solvers.interval.solve import evaluate_visible

        _refuse_cluster(cluster)
        warm_up(parts_for(model, objective, "visible"))
        with (budget := Budget(time_limit or math.inf)).catching_interrupts():
            return evaluate_visible(
                model,
                objective,
                policy,
                precision=precision,
                budget=budget,
                exact=exact,
                on_progress=on_progress,
            )
    from robust_pomdp.solvers.controller.answer import evaluate_controller

    family = _family(model, exact)
    warm_up(parts_for(model, objective, "certify"))
    if cluster is not None:
        with connected(cluster) as client:
            from robust_pomdp.solvers.cluster.subtrees import evaluate_on_cluster

            return evaluate_on_cluster(
                client, family, objective, _controller(policy), precision, time_limit or math.inf
            )
    with (budget := Budget(time_limit or math.inf)).catching_interrupts():
        return evaluate_controller(family, objective, _controller(policy), precision, budget)


def _objective(model: Model | Family, property: Property) -> Objective:
    if isinstance(property, Objective):
        return property
    first, *others = read_objectives(model, property)
    if others:
        raise InputError(
            f"there are {len(others) + 1} properties; pass each of `read_objectives(...)` in turn"
        )
    return first


def _check(time_limit: float | None, precision: float) -> None:
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"the time limit must be above 0 seconds, not {time_limit}")
    if not 0 < precision < 1:
        raise InputError(f"the precision must be between 0 and 1, not {precision}")


def _refuse_cluster(cluster: "Cluster | None") -> None:
    if cluster is not None:
        raise InputError("one model whose state is visible is solved on one machine; leave the cluster out")


def _family(model: Model | Family, exact: bool) -> Family:
    if exact:
        raise InputError("exact values need one model whose state is visible, and no controller")
    return model if isinstance(model, Family) else as_family(model)


def _policy(policy: Policy | FileName | Callable[..., object], model: Model | Family | None = None) -> Policy:
    if callable(policy):
        if model is None:
            raise InputError("a function becomes a policy through `tabulate(model, function)`")
        return tabulate(model, policy)
    return policy if isinstance(policy, Controller | StatePolicy) else load_policy(policy)


def _controller(policy: Policy) -> Controller:
    return policy if isinstance(policy, Controller) else Controller.memoryless(policy)
