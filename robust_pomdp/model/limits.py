"""The stated limits. Input beyond one is refused before it can exhaust time or memory."""

from robust_pomdp.model.errors import InputError

STATES = 50_000_000
BRANCHES = 400_000_000
EXPLORED_STATES = 2_000_000  # by a successor function, unless its caller allows more
HOLE_OPTIONS = 100_000
NODES = 4096
NESTING = 200
FILE_BYTES = 16 * 2**30


def require(count: int, limit: int, what: str) -> None:
    """Refuse `count` of `what` (a plural, such as "states") when it is above the limit."""
    if count > limit:
        raise InputError(f"{count:,} {what} exceed the limit of {limit:,}")
