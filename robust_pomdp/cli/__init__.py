"""The command line, a thin client of the public API."""

import io
import sys
import time

STARTED = time.perf_counter()


def main() -> None:
    from robust_pomdp.cli.app import app
    from robust_pomdp.model.errors import InputError

    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may lie outside the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="robust-pomdp")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: out of memory; try a smaller model or fewer nodes", file=sys.stderr)
        sys.exit(2)
