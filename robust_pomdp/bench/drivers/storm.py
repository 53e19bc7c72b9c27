"""Storm's default check, timed: `python -m robust_pomdp.bench.drivers.storm MODEL PROPERTY [CONSTANTS]`.

An empty PROPERTY only builds the model.
"""

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from robust_pomdp.bench.drivers import NOT_INSTALLED


def main(path: str, property: str, constants: str = "") -> None:
    if not find_spec("stormpy"):
        print("stormpy is not installed", file=sys.stderr)
        sys.exit(NOT_INSTALLED)
    from robust_pomdp.formats.storm import StormModel

    began = time.perf_counter()
    model = StormModel(Path(path), constants)
    seconds = {"load": time.perf_counter() - began}
    print(json.dumps({"seconds": seconds}), flush=True)  # all there is after a timeout
    if property:
        check = model.checker(property)
        began = time.perf_counter()
        value = check()
        print(json.dumps({"value": value, "seconds": seconds | {"solve": time.perf_counter() - began}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
