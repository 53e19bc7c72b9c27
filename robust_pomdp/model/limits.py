"""The stated limits. Input beyond one is refused before it can exhaust time or memory."""

from robust_pomdp.model.errors import InputError

STATES = 50_000_000
BRANCHES = 400_000_000
EXPLORED_STATES = 2_000_000  # by a successor function, unless its caller allows more
HOLE_OPTIONS = 100_000
HOLE_CASES = 2_000_000  # combinations of options that one state and action of a sketch tell apart
FAULT_SEARCH = 20_000  # sets of members examined to learn whether any member reaches a fault
STATE_CHOICES = 1_000_000  # enabled combinations of PRISM commands for one state and action
INSTRUCTIONS = 5_000_000  # operations in a PRISM file, with its formulas expanded
PRISM_BYTES = 2**26
NODES = 4096
NESTING = 200
FILE_BYTES = 16 * 2**30
TABLE_ENTRIES = 50_000_000  # of a learning agent: observations x actions x nodes²
EPISODES = 200_000_000
INDEX_BYTES = 2**28  # of the JSON inside a UMB file
ARCHIVE_MEMBERS = 200_000


def require(count: int, limit: int, what: str) -> None:
    """Refuse `count` of `what` (a plural, such as "states") when it is above the limit."""
    if count > limit:
        raise InputError(f"{count:,} {what} exceed the limit of {limit:,}")
