"""A write that fails or is cut short leaves the old file, or else the whole new one."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from formats.examples import EXAMPLES, meaning

import robust_pomdp as rp

resource = pytest.importorskip("resource")
REACH = 'Pmax=? [ F "goal" ]'


@cache
def solved():
    model = EXAMPLES["point"]()
    return model, rp.solve(model, REACH)


def save_model(path):
    rp.save(solved()[0], path)


def export(path):
    rp.export(solved()[1].policy, path)


WRITERS = {
    **dict.fromkeys(("m.umb", "m.drn", "m.csv", "m.tra"), save_model),
    "policy.json": lambda path: rp.save_policy(solved()[1].policy, path),
    **dict.fromkeys(("policy.py", "policy.c", "policy.dot", "policy.csv"), export),
    "loop.prism": lambda path: rp.export(rp.closed_loop(solved()[0], solved()[1].policy, REACH), path),
    "report.html": lambda path: rp.save_report(solved()[1], path),
    "policy.svg": lambda path: rp.save_drawing(solved()[1], path),
}


def contents(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


@contextmanager
def disk_full_after(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_changes_nothing(tmp_path, name, monkeypatch):
    write, path = WRITERS[name], tmp_path / name
    write(path)
    largest = max(map(len, contents(tmp_path).values()))
    for file in tmp_path.iterdir():
        file.write_text(f"the old {file.name}")
    old = contents(tmp_path)

    with pytest.raises(rp.InputError, match=f"{name}.*too large"), disk_full_after(largest - 1):
        write(path)
    assert contents(tmp_path) == old

    with pytest.raises(rp.InputError, match=name):
        write(path / name)
    with monkeypatch.context() as patch, pytest.raises(rp.InputError, match="not writable"):
        path.chmod(0o444)
        patch.setattr(os, "access", lambda file, _: Path(file).stat().st_mode & 0o200)  # root may write all
        write(path)
    path.chmod(0o644)
    assert contents(tmp_path) == old

    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        write(path)
    assert contents(tmp_path) == old


@pytest.mark.parametrize("name", ["m.umb", "m.tra"])
def test_a_killed_process_leaves_the_old_model(tmp_path, name):
    old = EXAMPLES["pomdp"]()
    rp.save(old, tmp_path / name)
    code = (
        "import os, sys, robust_pomdp as rp\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "rp.save(rp.from_arrays([[1.0]]), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / name]).returncode == -signal.SIGKILL
    assert meaning(rp.load(tmp_path / name)) == meaning(old)


def old_and_new():
    """They share no file's content, and each has files that the other lacks."""
    return replace(EXAMPLES["pomdp"](), notes={"old": True}), EXAMPLES["point"]()


def before_each_step(patch, act):
    def preceded(step):
        def run(*arguments, **options):
            act()
            return step(*arguments, **options)

        return run

    for name in ("rename", "replace", "unlink", "rmdir"):
        patch.setattr(os, name, preceded(getattr(os, name)))


def test_explicit_files_are_one_model_at_every_moment(tmp_path, monkeypatch):
    (old, new), folder, moments = old_and_new(), tmp_path / "live", []
    folder.mkdir()
    rp.save(old, folder / "m.tra")
    with monkeypatch.context() as patch:  # a copy is what SIGKILL would leave
        before_each_step(patch, lambda: moments.append(shutil.copytree(folder, tmp_path / str(len(moments)))))
        rp.save(new, folder / "m.tra")
    found = [meaning(rp.load(moment / "m.tra")) for moment in moments]
    switch = found.index(meaning(new))
    assert found == [meaning(old)] * switch + [meaning(new)] * (len(found) - switch)
    for moment in moments[switch:]:
        rp.save(old, moment / "m.tra")
        assert meaning(rp.load(moment / "m.tra")) == meaning(old)
        assert not list(moment.glob(".*"))
