"""A suite's results as Markdown."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from robust_pomdp.bench.scores import Row, Score, is_number, summarised
from robust_pomdp.bench.suite import Column, Suite


def markdown(suite: Suite, rows: Sequence[Row], planned: int) -> str:
    blocks = [f"# {_text(suite.title)}", suite.about.strip(), _main_table(suite, rows)]
    blocks += [facts.get("text", "").strip() for row in rows for facts in row.record.steps.values()]
    blocks.append("\n".join(_summaries(suite, rows)))
    if len(rows) > len({row.run.case for row in rows}):
        blocks += [_comparison(column, rows) for column in suite.column if column.compare]
    if len(rows) < planned:
        blocks.append(f"Only {len(rows)} of the {planned} runs have been made.")
    if not all(row.is_current for row in rows):
        blocks.append("† Measured with other code, settings or input files than the present ones.")
    troubles = _grouped((trouble, row.label) for row in rows for trouble in row.record.troubles())
    setups = _grouped((_setup(row), row.label) for row in rows)
    blocks += [
        "\n".join(f"- {_text(note)}{_which(labels, len(rows))}" for note, labels in notes.items())
        for notes in (troubles, setups)
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _main_table(suite: Suite, rows: Sequence[Row]) -> str:
    scores = [[row.score(column) for row in rows] for column in suite.column]
    shown = [(c, s) for c, s in zip(suite.column, scores, strict=True) if any(x != Score(None) for x in s)]
    labels = [_text(row.label) + " †" * (not row.is_current) + " **FAILED**" * row.has_failed for row in rows]
    cells = ([_cell(score, column.digits) for score in scores] for column, scores in shown)
    return _table(["run", *(column.head for column, _ in shown)], zip(labels, *cells, strict=True))


def _summaries(suite: Suite, rows: Sequence[Row]) -> Iterator[str]:
    for summary in suite.summary:
        score, count = summarised(summary, rows)
        if count:
            cell = _cell(score, summary.digits)
            yield f"- {_text(summary.head)} ({summary.take} over {count} of {len(rows)} runs): {cell}"


def _comparison(column: Column, rows: Sequence[Row]) -> str:
    """Cases against settings, with the seeds pooled."""

    def setting(row: Row) -> str:
        return " ".join(
            word for word in row.label[len(row.run.case) :].split() if not word.startswith("seed=")
        )

    def pooled(values: list[Any]) -> str:
        numbers = sorted(filter(is_number, values))
        if not numbers:
            return "-"
        marks = statistics.median(numbers), numbers[0], numbers[-1]
        middle, low, high = (_number(mark, column.digits) for mark in marks)
        lacking = len(values) - len(numbers)
        return middle + f" ({low} to {high})" * (len(numbers) > 1) + f", {lacking} lacking" * (lacking > 0)

    found = _grouped(((row.run.case, setting(row)), row.score(column).value) for row in rows)
    cases, settings = (list(dict.fromkeys(part)) for part in zip(*found, strict=True))
    lines = ([_text(case), *(pooled(found.get((case, name), [])) for name in settings)] for case in cases)
    heads = ["case", *(name or column.head for name in settings)]
    return f"Median {_text(column.head)} over the seeds, and its range:\n\n{_table(heads, lines)}"


def _setup(row: Row) -> str:
    peers = [facts["tool"] for facts in row.record.steps.values() if isinstance(facts.get("tool"), str)]
    versions = [f"{name} {version}" for name, version in row.record.versions.items()]
    return f"Measured on {row.record.hardware}, with {', '.join(dict.fromkeys(versions + peers))}"


def _which(labels: list[str], total: int) -> str:
    return "." if len(labels) == total else f": {_text(', '.join(labels))}."


def _grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups


def _table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    every = [[_text(head) for head in heads], ["---"] * len(heads), *lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in every)


def _cell(score: Score, digits: int) -> str:
    if isinstance(score.value, bool):
        return "yes" if score.value else "**NO**"
    text = _number(score.value, digits) if is_number(score.value) else _text(str(score.value or "-"))
    if not score.has_target:
        return text
    limits = (("≥", score.at_least), ("≤", score.at_most))
    target = ", ".join(f"{sign} {limit:.6g}" for sign, limit in limits if limit is not None)
    return f"{text} ({target}: {'hit' if score.is_hit else '**MISS**'})"


def _number(number: float, digits: int) -> str:
    is_whole = isinstance(number, int) or 10**digits - 1 < abs(number) < 1e12
    return f"{number:,.0f}" if is_whole else f"{number:.{digits}g}"


def _text(text: str) -> str:
    return re.sub(r"([\\|*<\[`])", r"\\\1", " ".join(text.split()))
