"""What to optimise: a property, resolved against one model."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from robust_pomdp.model.cases import Cases

Direction: TypeAlias = Literal["min", "max"]


@dataclass(frozen=True)
class Threshold:
    relation: Literal["<", "<=", ">=", ">"]
    level: float


@dataclass(frozen=True, eq=False)
class Objective:
    """
    | kind         | PRISM                               | uses                          |
    |--------------|-------------------------------------|-------------------------------|
    | `reach`      | `P [ safe U<=steps target ]`, `F`   | `target`, `safe`?, `steps`?   |
    | `stay`       | `P [ G<=steps safe ]`               | `safe`, `steps`?              |
    | `next`       | `P [ X target ]`                    | `target`                      |
    | `reward`     | `R [ F target ]`                    | `reward`, `target`            |
    | `cumulative` | `R [ C<=steps ]`                    | `reward`, `steps`             |
    | `discounted` | `R [ Cdiscount=discount ]`          | `reward`, `discount`          |

    A threshold must hold for every agent and nature, so both directions work against it.
    """

    kind: Literal["reach", "stay", "next", "reward", "cumulative", "discounted"]
    agent: Direction
    nature: Direction
    target: Cases | None = None  # per state, 0 or 1
    safe: Cases | None = None
    reward: str | None = None  # a key of the model's rewards
    steps: int | None = None
    discount: float = 1.0
    threshold: Threshold | None = None
    text: str = ""  # the property as written
    name: str = ""  # its name in a property file
