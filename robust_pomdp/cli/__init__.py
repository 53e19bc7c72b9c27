"""The command line, a thin client of the public API."""

import sys
import time

STARTED = time.perf_counter()


def main() -> None:
    from robust_pomdp.cli.app import app
    from robust_pomdp.model.errors import InputError

    try:
        app(prog_name="robust-pomdp")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
