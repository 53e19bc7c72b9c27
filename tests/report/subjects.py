"""Small models with known answers, and large policies, for the report's tests."""

from pathlib import Path

import numpy as np

import robust_pomdp as rp
from robust_pomdp.model.valuations import Valuations

MODELS = Path(__file__).parents[2] / "models"

# Markup, template syntax, broken mathematics, a control character and wide letters.
ODD = ["<b id=bold>x</b> & 'y'", "{{ 7*7 }} -->]]>", "$\\frac{$ 5$", "_bell\a\n", "北へ進む" * 12]

# Each try costs `price` and succeeds with chance `p`, so a member is worth price / p.
TRIES = """
pomdp
hole double p in {0.25, 0.5, 1};
hole int price in {1..PRICES};
hole int idle in {0, 1};
observables done endobservables
module m
  done : bool init false;
  [try] !done -> p : (done'=true) + 1-p : true;
endmodule
label "done" = done;
rewards "cost" true : price + 0*idle; endrewards
"""


def tries(folder, prices=2, text=TRIES):
    (folder / "sketch.templ").write_text(text.replace("PRICES", str(prices)))
    (folder / "sketch.props").write_text('R{"cost"}min=? [ F "done" ]')
    return rp.load(folder)


def two_bridges(**more):
    """The first bridge holds with [0.8, 1] and the second with [0.3, 0.7]."""
    rows = {
        "first": {"cross": {"second": (0.8, 1.0), "river": (0.0, 0.2)}},
        "second": {"cross": {"home": (0.3, 0.7), "river": (0.3, 0.7)}},
    }
    labels = {"goal": lambda state: state == "home", "wet": lambda state: state == "river"}
    return rp.from_successors("first", rows.get, labels=labels, rewards=lambda *_: 1.0, **more)


def oddly_named(**more):
    def successors(state):
        after = ODD.index(state) + 1
        return {state: {ODD[after]: (0.5, 0.9), state: (0.1, 0.5)}} if after < len(ODD) else {}

    labels = {"goal": lambda state: state == ODD[-1]}
    return rp.from_successors(ODD[0], successors, labels=labels, rewards={ODD[2]: lambda *_: 1.0}, **more)


def random_controller(nodes, observations, actions=("left", "right"), choices=1):
    """Every node can be reached. `observations` are names."""
    generator = np.random.default_rng(0)
    node, seen, _ = np.indices((nodes, len(observations), choices)).reshape(3, -1)
    after = np.where(seen == 0, (node + 1) % nodes, generator.integers(nodes, size=len(node)))
    action, weight = generator.integers(len(actions), size=len(node)), generator.random(len(node))
    names = Valuations.named("observation", observations)
    return rp.Controller.of(nodes, 0, names, tuple(actions), seen, node, action, after, weight)
