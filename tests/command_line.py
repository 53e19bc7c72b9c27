"""Running the command inside the test process, through its real entry point."""

import io
import json
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from robust_pomdp.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def attempt(line):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["robust-pomdp", *shlex.split(line)]),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def run(line):
    outcome = attempt(line)
    assert outcome.status == 0, outcome.err
    return outcome.out


def answers(line):
    """Each line as strict JSON, which has no Infinity or NaN."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return [json.loads(text, parse_constant=refuse) for text in run(f"{line} --json").splitlines()]
