"""The forms in which the public functions take their arguments, reduced to the one that a solver takes."""

from collections.abc import Callable
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from robust_pomdp.formats.load import FileName
from robust_pomdp.formats.policies import Policy, load_policy
from robust_pomdp.formats.properties import read_objectives
from robust_pomdp.model.errors import InputError, expect
from robust_pomdp.model.family import Family, expect_model
from robust_pomdp.model.members import as_family
from robust_pomdp.model.model import Model
from robust_pomdp.model.objective import Objective
from robust_pomdp.policies.controller import Controller
from robust_pomdp.policies.state_policy import StatePolicy
from robust_pomdp.policies.tabulation import tabulate

Property: TypeAlias = str | Path | Objective | None
AnyPolicy: TypeAlias = Policy | FileName | Callable[..., object]

SEARCH_SECONDS = 60.0


def objective_for(model: Model | Family, property: Property) -> Objective:
    expect_model(model)
    if isinstance(property, Objective):
        return property
    first, *others = read_objectives(model, property)
    if others:
        raise InputError(
            f"there are {len(others) + 1} properties; pass each of `read_objectives(...)` in turn"
        )
    return first


def policy_for(model: Model | Family, policy: AnyPolicy) -> Policy:
    if isinstance(policy, Controller | StatePolicy):
        return policy
    if callable(policy):
        return tabulate(model, policy)
    expect(policy, str | PathLike, "a policy, such as `result.policy`")
    return load_policy(policy)


def as_controller(policy: Policy) -> Controller:
    return policy if isinstance(policy, Controller) else Controller.memoryless(policy)


def as_members(model: Model | Family) -> Family:
    """One model is a family of one."""
    return model if isinstance(model, Family) else as_family(model)


def check_effort(time_limit: float | None, precision: float) -> None:
    expect(time_limit, Real | None, "a number of seconds as the time limit")
    expect(precision, Real, "a number as the precision")
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"the time limit must be above 0 seconds, not {time_limit}")
    if not 0 < precision < 1:
        raise InputError(f"the precision must be between 0 and 1, not {precision}")
