import json
import math

import numpy as np
import pytest
from deploy_cases import CASES, COST, DISCOUNTED, REACH, case, random_controller, walk

import robust_pomdp as rp
from robust_pomdp.report.simulation import simulation_summary


def stepping(_):
    return "step"


@pytest.mark.parametrize(("kind", "property"), CASES)
def test_the_interval_holds_the_certified_value(kind, property, tmp_path_factory):
    model, policy, proved = case(kind, property, tmp_path_factory.getbasetemp())
    found = rp.simulate(model, policy, property, runs=20_000, confidence=0.9999, traces=3, trace_steps=400)
    assert found.lower - 1e-9 <= proved.upper and proved.lower <= found.upper + 1e-9
    assert found.upper - found.lower < 0.1 * max(abs(proved.upper), 1)
    assert found.truncated == 0 and found.member == proved.worst_member
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["runs"] == 20_000
    assert "run 3" in simulation_summary(found)
    for trace in found.traces:
        if property == COST:
            assert sum(step.reward for step in trace.steps) == pytest.approx(trace.outcome)
            assert trace.length == len(trace.steps) and trace.last_state["x"] in (-1, 4)


def test_a_chosen_member_has_its_closed_form():
    family = rp.family_from(walk, {"slip": [0.1, 0.5], "observed": [True]})
    for on in ({"slip": 0.1}, "slip=0.10", "(slip=0.1, observed=true)"):
        found = rp.simulate(family, stepping, COST, on=on, confidence=0.999)
        assert found.lower < 4 * (1 + 3 * 0.1 / 0.9) < found.upper and found.certified is None
    drawn = {
        rp.simulate(family, stepping, COST, on="random", seed=s, runs=2).member["slip"] for s in range(8)
    }
    assert drawn == {0.1, 0.5}


def test_centre_and_random_rows_are_better_than_the_worst():
    model = walk(width=0.15)
    worst, centre, drawn = (rp.simulate(model, stepping, COST, on=on) for on in ("worst", "centre", "random"))
    assert centre.lower < 4 * (1.075 + 3.075 * 0.25) < centre.upper
    assert max(centre.upper, drawn.upper) < worst.lower


def test_a_seed_repeats_the_runs():
    one, same, other = (rp.simulate(walk(), stepping, COST, seed=seed).outcomes for seed in (1, 1, 2))
    assert np.array_equal(one, same) and not np.array_equal(one, other)


@pytest.mark.parametrize("property", [REACH, COST, DISCOUNTED, "Pmin=? [ G x<4 ]"])
def test_cut_runs_widen_the_interval_to_hold_the_truth(property):
    found = rp.simulate(walk(), stepping, property, max_steps=4)
    assert found.truncated > 5000
    assert found.lower <= found.certified.lower and found.certified.upper <= found.upper
    assert abs(found.mean - found.certified.lower) > 0.3


def test_runs_that_can_never_arrive_are_lost_and_not_cut():
    moves = {0: {"go": {1: 0.5, 2: 0.5}}, 1: {"wait": {1: 1}, "go": {2: 1}}, 2: {}}
    model = rp.from_successors(
        0, moves.get, rewards=lambda *_: 1, labels={"goal": lambda s: s == 2}, observe=lambda s: s
    )
    found = rp.simulate(model, lambda _: "wait", REACH)
    assert found.truncated == 0 and 0.47 < found.lower < 0.5 < found.upper < 0.53
    assert rp.simulate(model, lambda _: "wait", 'Rmin=? [ F "goal" ]').lower == math.inf


def test_no_failure_seen_is_no_certainty():
    found = rp.simulate(walk(), stepping, REACH, runs=100)
    assert (found.mean, found.lower, found.upper) == (1, pytest.approx(0.025 ** (1 / 100)), 1)


@pytest.mark.parametrize("width", [0, 0.1])
def test_traces_follow_the_controller(width):
    model = walk(width=width, observed=True)
    controller = random_controller(model, 3, sharpness=1)
    controller = rp.simplify(model, controller, COST, tolerance=0.0).policy
    rules = {(node, *seen.values()): choices for node, seen, choices in controller.rules()}
    for trace in rp.simulate(model, controller, COST, traces=30).traces:
        assert trace.steps[0].node == controller.initial_node
        for step in trace.steps:
            assert step.observation == {"observation": "wet" if step.state["wet"] else "dry"}
            assert step.action in {choice.action for choice in rules[step.node, *step.observation.values()]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "wrost"}, 'did you mean "worst"'),
        ({"on": "slop=0.1"}, 'did you mean "slip"'),
        ({"on": "slip=0.7"}, "unknown option of slip"),
        ({"on": {}}, "missing: slip"),
        ({"on": "centre"}, "no centre"),
        ({"runs": 0}, "runs must be"),
        ({"runs": 10**12}, "exceed the limit"),
        ({"seed": -1}, "seed must be"),
        ({"confidence": 95}, "between 0 and 1"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(rp.InputError, match=message):
        rp.simulate(rp.family_from(walk, {"slip": [0.1, 0.5]}), stepping, COST, **options)


@pytest.mark.parametrize("observed", [False, True])
def test_a_missing_rule_is_named(observed):
    def dry_only(seen):
        return None if seen.get("wet") or seen.get("observation") == "wet" else "step"

    with pytest.raises(rp.InputError, match=r"no rule for .*wet"):
        rp.simulate(walk(observed=observed), dry_only, REACH, on="random")


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize(
    ("property", "value"), [('Pminmax=? [ F "goal" ]', 0.5), ('Pmaxmin=? [ F "goal" ]', 0)]
)
def test_nature_s_rows_attain_the_value_where_waiting_ties(property, value, observed):
    moves = {0: {"go": {0: (0, 1), 1: (0, 1)}}, 1: {"go": {2: 0.5, 3: 0.5}}}
    model = rp.from_successors(
        0, moves.get, labels={"goal": lambda s: s == 2}, observe=(lambda s: s) if observed else None
    )
    found = rp.simulate(model, lambda _: "go", property, confidence=0.999)
    assert found.truncated == 0 and found.lower <= value <= found.upper < value + 0.03


def test_a_cut_discounted_run_on_nature_s_rows_has_a_finite_rest():
    found = rp.simulate(walk(width=0.1, observed=True), stepping, DISCOUNTED, max_steps=2)
    assert found.truncated and found.lower < found.certified.value < found.upper < 40
