"""PAYNT's load of a sketch, timed without imports: `PAYNT_PYTHON paynt_load.py SKETCH`."""

import json
import shutil
import sys
import time
from importlib import import_module
from importlib.metadata import version


def main(sketch: str) -> None:
    reader = import_module("paynt.parser.sketch").Sketch
    names = ("sketch.templ", "sketch.props")
    copies = [shutil.copyfile(f"{sketch}/{name}", f"paynt-{name}") for name in names]  # it writes beside them
    began = time.perf_counter()
    factory, _ = reader.load_sketch(*copies)
    factory.build()
    print(json.dumps({"seconds": time.perf_counter() - began, "tool": f"PAYNT {version('paynt')}"}))


if __name__ == "__main__":
    main(sys.argv[1])
