"""The kept parser tables are a saving only: whatever happens to them, parsing works."""

from concurrent.futures import ThreadPoolExecutor

import lark
import pytest

from robust_pomdp.formats.prism import syntax, tables


def parses():
    return str(tables.parser(syntax._Nesting()).parse("1+2*x", "expression")) == "(1 + (2 * x))"


@pytest.mark.parametrize("folder", [None, __file__])
def test_without_a_writable_folder(monkeypatch, folder):
    monkeypatch.setattr(tables, "cache_folder", lambda: folder)
    assert parses()


def test_first_runs_side_by_side_leave_one_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "cache_folder", lambda: tmp_path)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: parses(), range(3)))
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes()[:1000])
    assert parses()
    monkeypatch.delattr(lark.Lark, "__init__")  # so it cannot be built again
    assert parses()
