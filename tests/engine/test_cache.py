import shutil
import subprocess
import sys
from pathlib import Path

import robust_pomdp.engine


def test_a_changed_callee_is_recompiled_into_its_callers(tmp_path):
    engine = tmp_path / "robust_pomdp" / "engine"
    engine.mkdir(parents=True)
    (engine.parent / "__init__.py").touch()
    shutil.copy(Path(robust_pomdp.engine.__file__).with_name("jit.py"), engine)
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
