"""Our load, timed without imports and kernels, and then saved if a COPY is named.

python -m robust_pomdp.bench.drivers.load MODEL [CONSTANTS [COPY]]
"""

import json
import sys
import time

from robust_pomdp.formats.bundled import bundled
from robust_pomdp.formats.load import load, save


def main(path: str, constants: str = "", copy: str = "") -> None:
    for example in ("rock-grid", "leak-hunt"):  # with holes, and with intervals
        load(bundled("models") / example)
    began = time.perf_counter()
    model = load(path, constants)
    print(json.dumps({"seconds": time.perf_counter() - began}))
    if copy:
        save(model, copy)


if __name__ == "__main__":
    main(*sys.argv[1:])
