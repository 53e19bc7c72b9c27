"""Models from Python: from a list of transitions, from matrices, or from a successor function."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from robust_pomdp.model import limits
from robust_pomdp.model.arrays import Floats, Ints, Mask, starts
from robust_pomdp.model.errors import InputError, unknown
from robust_pomdp.model.model import Intervals, Model, Observations, Rewards, Sensor
from robust_pomdp.model.validation import SLACK, indices, validated
from robust_pomdp.model.valuations import Valuations

Matrices: TypeAlias = Any  # a matrix per action: a 3-d array, or a list or dict of dense or sparse matrices
Bounds: TypeAlias = float | tuple[float, float]
RewardFunction: TypeAlias = Callable[[Any, Any, Any], Bounds]

FIRST_OBSERVATION = "(start)"  # what a sensor shows before the first action


def from_transitions(
    state: ArrayLike,
    action: ArrayLike,
    successor: ArrayLike,
    probability: Intervals,
    *,
    states: Valuations,
    actions: Sequence[str],
    initial: int | ArrayLike = 0,
    choice: ArrayLike | None = None,
    rewards: Mapping[str, Rewards] | None = None,
    slack: float = SLACK,
    **fields: Any,
) -> Model:
    """A validated model from one entry per transition, in any order.

    `state`, `successor` and `action` number into `states` and `actions`. A state's transitions with the
    same action make one choice, unless `choice` numbers them apart. `initial` is a state, or a
    probability per state. In `rewards`, the `choice` and `branch` parts have one entry per transition,
    the former equal across each choice. `fields` are `Model`'s other fields, such as `labels`.
    """
    limits.require(states.count, limits.STATES, "states")
    source, target = indices(state, states.count, "state"), indices(successor, states.count, "state")
    named = indices(action, len(actions), "action")
    number = named if choice is None else indices(choice, limits.BRANCHES, "choice")
    if (
        len({len(column) for column in (source, target, named, number, probability.lower, probability.upper)})
        > 1
    ):
        raise InputError("states, actions, successors and probabilities must be equally many")
    keys = source.astype(np.int64) * (int(number.max(initial=0)) + 1) + number
    order: Any = slice(None) if (keys[1:] >= keys[:-1]).all() else np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) > 0
    first = np.flatnonzero(is_first)
    chances = np.ones(1) if np.ndim(initial) == 0 else np.asarray(initial, float)
    if np.ndim(initial) and chances.shape != (states.count,):
        raise InputError(f"the initial distribution has shape {chances.shape}, not one entry per state")
    model = Model(
        choice_start=starts(np.bincount(source[order][first], minlength=states.count)),
        branch_start=np.append(first, len(keys)),
        successor=target[order],
        probability=probability.take(order),
        choice_action=named[order][first],
        actions=tuple(actions),
        states=states,
        initial_states=np.arange(states.count) if np.ndim(initial) else np.array([initial]),
        initial_probabilities=chances,
        **fields,
    )

    def per_choice(values: Any, what: str) -> Any:
        values = values[order]
        differs = (values[1:] != values[:-1]) & ~is_first[1:] & (values[:-1] == values[:-1])
        if differs.any():
            at = int(first.searchsorted(differs.argmax(), "right")) - 1
            raise InputError(f"{model.describe_choice(at)}: its transitions disagree about {what}")
        return values[first]

    def ordered(name: str, reward: Rewards) -> Rewards:
        by_choice = reward.choice and reward.choice.map(lambda end: per_choice(end, f'the reward "{name}"'))
        return Rewards(reward.state, by_choice, reward.branch and reward.branch.take(order))

    if choice is not None:
        per_choice(named, "the action's name")
    rewards = {name: ordered(name, reward) for name, reward in (rewards or {}).items()}
    return validated(replace(model, rewards=rewards), slack=slack)


def from_arrays(
    transitions: Matrices,
    upper: Matrices | None = None,
    *,
    initial: int | str | ArrayLike = 0,
    rewards: Any = None,
    upper_rewards: Any = None,
    labels: Mapping[str, ArrayLike] | None = None,
    observations: Sequence[Hashable] | Ints | None = None,
    sensor: Matrices | None = None,
    upper_sensor: Matrices | None = None,
    states: Sequence[Hashable] | None = None,
    actions: Sequence[str] | None = None,
    observation_names: Sequence[str] | None = None,
) -> Model:
    """A model from numpy arrays or scipy sparse matrices, which stay sparse.

    - `transitions[action][state, successor]` are probabilities, or lower bounds if `upper` is given. A
      dict names the actions; a single matrix is a Markov chain. A row of zeros means "not available".
    - `initial` is a state's number or name, or a probability per state.
    - `rewards` has shape [state], [state, action] or [action][state, successor] (for a chain,
      [state, successor]); a dict holds several by name. `upper_rewards` makes them lower bounds.
    - `labels` give each label's states: a mask, or a list of numbers or names.
    - `observations[state]` is what each state shows. For noisy observations give instead
      `sensor[action][successor, observation]`, or one matrix for all actions; `upper_sensor` adds bounds.

    >>> from_arrays([[0.2, 0.6], [0, 1]], [[0.4, 0.8], [0, 1]], labels={"goal": [1]}).branch_count
    3
    """
    if isinstance(transitions, Mapping):
        actions = list(transitions) if actions is None else actions
    lower, (action_count, count, columns), is_chain = _stacked(transitions, actions, "transitions")
    if count != columns:
        raise InputError(f"transitions: each matrix must be square, not {count} by {columns}")
    if actions is None:
        actions = [""] if is_chain else [str(action) for action in range(action_count)]
    names = Valuations.numbered("state", count) if states is None else Valuations.of("state", states)
    if names.count != count or len(actions) != action_count:
        raise InputError(f"the names do not match the {count:,} states and {action_count:,} actions")
    shape = (action_count, count, count)
    higher = lower if upper is None else _shaped(upper, actions, shape, "upper")
    row, successor, probability = _entries(lower, higher)
    action, state = np.divmod(row, count)

    def reward_part(values: Any, what: str) -> tuple[str, Floats]:
        depth = _depth(values)
        if depth == 1:
            return "state", _numbers(values, what)
        if depth == 2 and np.shape(values) == (count, action_count):
            return "choice", _at(_sparse(values, what), state, action)
        if depth == 2 and not is_chain:
            raise InputError(f"{what}: expected shape {(count, action_count)}, found {np.shape(values)}")
        return "branch", _at(_shaped(values, actions, shape, what), row, successor)

    earned = {}
    lows, highs = _named(rewards), _named(upper_rewards)
    for name in highs.keys() - lows.keys():
        raise unknown("reward", name, lows)
    for name, values in lows.items():
        kind, low = reward_part(values, f'reward "{name}"')
        upper_kind, high = reward_part(highs[name], f'reward "{name}"') if name in highs else (kind, low)
        if kind != upper_kind:
            raise InputError(f'reward "{name}": its lower and upper bounds differ in shape')
        earned[name] = Rewards(**{kind: Intervals(low, high)})

    if observations is not None and sensor is not None:
        raise InputError("give either observations or a sensor, not both")
    seen = None if observations is None else _observed(observations)
    if sensor is not None:
        seen = _sensed(sensor, upper_sensor, actions, count, observation_names)
    places = {} if states is None else {name: place for place, name in enumerate(states)}
    return from_transitions(
        state,
        action,
        successor,
        probability,
        states=names,
        actions=[str(name) for name in actions],
        initial=_place(initial, places) if isinstance(initial, str) else initial,
        rewards=earned,
        labels={name: _mask(members, count, places) for name, members in (labels or {}).items()},
        observations=seen,
        is_chain=is_chain,
    )


def from_successors(
    initial: Hashable | Mapping[Any, float],
    successors: Callable[[Any], Mapping[Any, Any] | None],
    *,
    rewards: RewardFunction | Mapping[str, RewardFunction] | None = None,
    labels: Mapping[str, Callable[[Any], bool]] | None = None,
    observe: Callable[[Any], Hashable] | None = None,
    max_states: int = limits.EXPLORED_STATES,
) -> Model:
    """The model of the states that can be reached from `initial`: a state, or a dict of states' chances.

    - A state is any hashable value. The fields of named tuples and frozen dataclasses become variables
      that properties and policies can name.
    - `successors(state)` returns `{action: {successor: probability}}`, where a probability is a number or
      `(lower, upper)`. A list of `(successor, probability)` pairs may stand for the inner dict, and then
      repeats add up. A chain returns `{successor: probability}`. A state that returns nothing stays put.
    - `rewards(state, action, successor)` returns a number or `(lower, upper)`; a dict holds several by name.
    - `labels` are tests on a state, and `observe(state)` makes the model partially observable.

    >>> step = lambda n: {"try": {n + 1: (0.7, 0.9), n: (0.1, 0.3)}} if n < 3 else {}
    >>> from_successors(0, step, labels={"goal": lambda n: n == 3}).state_count
    4
    """
    chances = initial if isinstance(initial, Mapping) else {initial: 1.0}
    found = list(chances)
    places = {state: place for place, state in enumerate(found)}
    actions: dict[str, int] = {}
    functions = _named(rewards)
    triples, bounds = array("i"), array("d")
    kinds = set()
    for source, state in enumerate(found):  # grows as states are found
        offered = successors(state) or {}
        if not isinstance(offered, Mapping):
            raise InputError(f"state {state!r}: expected a dict of actions, found {offered!r}")
        is_chain = all(map(_is_bounds, offered.values()))
        if offered:
            kinds.add(is_chain)
        for action, outcomes in ({"": offered} if offered and is_chain else offered).items():
            number = actions.setdefault(str(action), len(actions))
            for successor, probability in _outcomes(state, action, outcomes):
                if probability in (0, (0, 0)):
                    continue
                if (target := places.setdefault(successor, len(found))) == len(found):
                    found.append(successor)
                    limits.require(len(found), max_states, "states (see `max_states`)")
                triples.extend((source, number, target))
                for value in (probability, *(earn(state, action, successor) for earn in functions.values())):
                    if not _is_bounds(value):
                        raise InputError(
                            f'state {state!r}, action "{action}": '
                            f"expected a number or (lower, upper), found {value!r}"
                        )
                    bounds.extend(value if isinstance(value, tuple | list) else (value, value))
    if len(kinds) > 1:
        raise InputError(
            "some states return actions and others bare successors; name an action in all or none"
        )
    ends = np.array(bounds).reshape(-1, 1 + len(functions), 2).transpose(1, 2, 0)
    source_of, action_of, target_of = np.array(triples).reshape(-1, 3).T
    return from_transitions(
        source_of,
        action_of,
        target_of,
        Intervals(*ends[0]),
        states=Valuations.of("state", found),
        actions=list(actions),
        initial=np.pad(_numbers(list(chances.values()), "initial"), (0, len(found) - len(chances))),
        rewards={
            name: step_rewards(source_of, action_of, Intervals(*ends[i]))
            for i, name in enumerate(functions, 1)
        },
        labels={name: np.array([bool(test(s)) for s in found]) for name, test in (labels or {}).items()},
        observations=None if observe is None else _observed([observe(state) for state in found]),
        is_chain=kinds == {True},
    )


def step_rewards(state: Ints, action: Ints, reward: Intervals) -> Rewards:
    """Rewards per transition for `from_transitions`, kept per choice if no successor affects them."""
    order = np.argsort(state.astype(np.int64) << 32 | action, kind="stable")
    lower, upper, state, action = reward.lower[order], reward.upper[order], state[order], action[order]
    within = (state[1:] == state[:-1]) & (action[1:] == action[:-1])
    varies = within & ((lower[1:] != lower[:-1]) | (upper[1:] != upper[:-1]))
    return Rewards(branch=reward) if varies.any() else Rewards(choice=reward)


def _is_bounds(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) == 2 and isinstance(value[0], Real) and isinstance(value[1], Real)
    return isinstance(value, Real)


def _outcomes(state: Any, action: Any, outcomes: Any) -> list[tuple[Any, Any]]:
    try:
        given = outcomes.items() if isinstance(outcomes, Mapping) else outcomes
        pairs = [(successor, probability) for successor, probability in given]
    except (TypeError, ValueError):
        raise InputError(
            f'state {state!r}, action "{action}": expected {{successor: probability}}, found {outcomes!r}'
        ) from None
    if all(probability in (0, (0, 0)) for _, probability in pairs):
        raise InputError(f'state {state!r}, action "{action}": the probabilities sum to 0, not 1')
    return pairs


def _named(rewards: Any) -> Mapping[str, Any]:
    return {} if rewards is None else rewards if isinstance(rewards, Mapping) else {"reward": rewards}


def _place(name: str, places: Mapping[Any, int]) -> int:
    if name not in places:
        raise unknown("state", name, map(str, places))
    return places[name]


def _mask(members: Any, count: int, places: Mapping[Any, int]) -> Mask:
    members = np.atleast_1d(list(members) if isinstance(members, set | frozenset) else members)
    if members.dtype == bool:
        return members
    if members.dtype.kind == "U":
        members = [_place(name, places) for name in members.tolist()]
    elif len(members) == count > 2 and np.isin(members, (0, 1)).all():  # too many repeats for state numbers
        return members == 1
    mask = np.zeros(count, bool)
    mask[indices(members, count, "state")] = True
    return mask


def _observed(shown: Iterable[Any]) -> Observations:
    places: dict[Hashable, int] = {}
    source = np.array([places.setdefault(value, len(places)) for value in shown], np.int32)
    return Observations(Valuations.of("observation", list(places)), source)


def _sensed(
    lower: Matrices, upper: Matrices | None, actions: Sequence[str], count: int, names: Sequence[str] | None
) -> Observations:
    low, shape, is_shared = _stacked(lower, actions, "sensor")
    names = [str(number) for number in range(shape[2])] if names is None else names
    expected = (1 if is_shared else len(actions), count, len(names))
    if shape != expected:
        raise InputError(f"sensor: expected shape {expected}, found {shape}")
    high = low if upper is None else _shaped(upper, actions, shape, "upper_sensor")
    row, observation, probability = _entries(low, high)
    row_of = np.broadcast_to(np.arange(low.shape[0]).reshape(-1, count), (len(actions), count))
    row_start = starts(np.bincount(row, minlength=low.shape[0]))
    return Observations(
        Valuations.named("observation", [*names, FIRST_OBSERVATION]),
        Sensor(row_of, row_start, observation, probability, first=len(names)),
    )


def _numbers(values: Any, what: str) -> Floats:
    try:
        return np.array(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{what}: expected numbers, in rows of equal length") from None


def _depth(values: Any) -> int:
    if isinstance(values, Mapping):
        values = list(values.values())
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        return 1 + (_depth(values[0]) if len(values) else 0)
    return int(np.ndim(values))


def _sparse(matrix: Any, what: str) -> Any:
    from scipy import sparse

    return sparse.csr_array(matrix if sparse.issparse(matrix) else _numbers(matrix, what), dtype=float)


def _stacked(
    matrices: Matrices, actions: Sequence[str] | None, what: str
) -> tuple[Any, tuple[int, ...], bool]:
    """The matrices one above another, the shape of the whole, and whether it came as a lone matrix."""
    from scipy import sparse

    if isinstance(matrices, Mapping):
        if actions is None or set(actions) != set(matrices):
            raise InputError(f"{what}: expected a matrix for each of the actions {actions}")
        matrices = [matrices[action] for action in actions]
    if (depth := _depth(matrices)) not in (2, 3):
        raise InputError(f"{what}: expected a matrix per action, found {depth} dimensions")
    blocks = [_sparse(matrix, what) for matrix in ([matrices] if depth == 2 else matrices)]
    if len({block.shape for block in blocks}) != 1:
        raise InputError(f"{what}: the actions' matrices must have one shape")
    return sparse.vstack(blocks, format="csr"), (len(blocks), *blocks[0].shape), depth == 2


def _shaped(matrices: Matrices, actions: Sequence[str], shape: tuple[int, ...], what: str) -> Any:
    stack, found, _ = _stacked(matrices, actions, what)
    if found != shape:
        raise InputError(f"{what}: expected shape {shape}, found {found}")
    return stack


def _at(matrix: Any, row: Ints, column: Ints) -> Floats:
    return matrix[row, column] if len(row) else np.zeros(0)


def _entries(lower: Any, upper: Any) -> tuple[Ints, Ints, Intervals]:
    """Row, column and bounds wherever either bound is not zero."""
    row, column = (abs(lower) + abs(upper)).sorted_indices().nonzero()
    low = _at(lower, row, column)
    return row, column, Intervals(low, low if upper is lower else _at(upper, row, column))
