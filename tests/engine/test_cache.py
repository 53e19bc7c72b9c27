import shutil
import subprocess
import sys
from pathlib import Path

import robust_pomdp.engine


def test_a_changed_callee_is_recompiled_into_its_callers(tmp_path):
    engine = tmp_path / "robust_pomdp" / "engine"
    engine.mkdir(parents=True)
    (engine.parent / "__init__.py").touch()
    for name in ("jit.py", "cache.py"):
        shutil.copy(Path(robust_pomdp.engine.__file__).with_name(name), engine)
    (engine / "caller.py").write_text(
        "from robust_pomdp.engine.callee import inside\n"
        "from robust_pomdp.engine.jit import kernel\n"
        "@kernel\ndef outside(): return inside()\n"
    )
    script = "from robust_pomdp.engine.caller import outside as f; print(f(), len(f.stats.cache_hits))"
    printed = []
    for value in (1, 1, 20):
        callee = f"from robust_pomdp.engine.jit import inner\n@inner\ndef inside(): return {value}\n"
        (engine / "callee.py").write_text(callee)
        printed.append(
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
        )
    assert printed == [["1", "0"], ["1", "1"], ["20", "0"]]


def in_a_process(folder, script):
    (folder / "twice.py").write_text(
        "import numpy as np\nfrom robust_pomdp.engine.jit import kernel\n"
        "@kernel\ndef twice(n): return 2 * len(np.empty(n))\n"
    )
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split()


def test_a_cached_kernel_loads_without_the_compiler(tmp_path):
    script = "import sys, twice; print(twice.twice(3), 'numba.np.arraymath' in sys.modules)"
    assert [in_a_process(tmp_path, script) for _ in range(2)] == [["6", "True"], ["6", "False"]]


def test_a_cache_that_cannot_be_written_does_not_stop_the_run(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"
    assert in_a_process(tmp_path, f"import twice; {full}; print(twice.twice(3))") == ["6"]
