"""Plain facts about a model, as the `info` command shows them."""

from typing import Any

import numpy as np

from robust_pomdp.model.family import Family, expect_model
from robust_pomdp.model.model import Balls, Model, Rewards, Sensor
from robust_pomdp.model.sensor_rewards import SPANS
from robust_pomdp.model.uncertainty import is_uncertain
from robust_pomdp.model.valuations import Valuations

_LISTED = 20  # names and values beyond this many are only counted


def describe(model: Model | Family) -> dict[str, Any]:
    """JSON-ready facts. A family's sizes are those of the one model that holds all its members."""
    expect_model(model)
    single = model.quotient if isinstance(model, Family) else model
    facts: dict[str, Any] = {"type": _kind(single)}
    if isinstance(model, Family):
        facts["type"] = f"family of {facts['type']}s"
        facts["members"] = model.size
        facts["holes"] = {hole.name: _listed(list(hole.options)) for hole in model.holes}
    facts |= {
        "states": single.state_count,
        "choices": single.choice_count,
        "transitions": single.branch_count,
        "actions": _listed(
            [single.actions[action] for action in np.flatnonzero(np.bincount(single.choice_action))]
        ),
        "variables": _ranges(single.states),
    }
    if isinstance(model, Model):
        facts["initial"] = _listed([model.states.describe(state) for state in model.initial_states])
    if single.observations:
        names = model.observation_names if isinstance(model, Family) else single.observations.names
        is_noisy = isinstance(single.observations.source, Sensor)
        facts |= {
            "observations": names.count - is_noisy,
            "noisy_observations": is_noisy,
            "observables": list(names.columns),
        }
    facts |= _uncertainty(single)
    facts["labels"] = {name: int(mask.sum()) for name, mask in single.labels.items()}
    facts["rewards"] = {name: _reward_ranges(reward) for name, reward in single.rewards.items()}
    return facts | {
        key: value
        for key, value in (
            ("properties", single.properties.strip()),
            ("notes", {key: note for key, note in single.notes.items() if key != SPANS}),
        )
        if value
    }


def _kind(model: Model) -> str:
    name = "POMDP" if model.observations else "Markov chain" if model.is_chain else "MDP"
    if model.row_sets:
        return f"robust {name}"
    return f"interval {name}" if is_uncertain(model) else name


def _uncertainty(model: Model) -> dict[str, Any]:
    if isinstance(balls := model.row_sets, Balls):
        return {"uncertainty": f"{balls.distance.upper()} balls", "largest_radius": float(balls.radius.max())}
    if model.row_sets:
        return {"uncertainty": "convex sets"}
    if model.probability.is_point:
        return {}
    width = model.probability.upper - model.probability.lower
    return {
        "uncertain_transitions": int(np.count_nonzero(width)),
        "removable_transitions": int(np.count_nonzero(model.probability.lower == 0)),
        "largest_width": float(f"{width.max():.12g}"),
    }


def _listed(values: list[Any]) -> list[Any]:
    return values if len(values) <= _LISTED else [*values[:_LISTED], f"... {len(values) - _LISTED:,} more"]


def _ranges(table: Valuations) -> dict[str, Any]:
    return {
        name: [column.min().item(), column.max().item()]
        if column.dtype.kind in "iuf"
        else "bool"
        if column.dtype == bool
        else "text"
        for name, column in table.columns.items()
    }


def _reward_ranges(reward: Rewards) -> dict[str, list[float]]:
    parts = {"states": reward.state, "choices": reward.choice, "transitions": reward.branch}
    return {
        where: [float(part.lower.min()), float(part.upper.max())] for where, part in parts.items() if part
    }
