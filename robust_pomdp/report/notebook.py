"""Results, policies and models in a notebook: a quick view, without the report's analysis."""

from typing import Any

from robust_pomdp.model.family import Family
from robust_pomdp.model.model import Model
from robust_pomdp.policies.controller import Controller
from robust_pomdp.policies.state_policy import StatePolicy
from robust_pomdp.report import summary, words
from robust_pomdp.report.analysis import Analysis
from robust_pomdp.report.drawing import draw_policy
from robust_pomdp.report.info import describe
from robust_pomdp.report.rendering import render


def notebook_html(subject: Any) -> str:
    if isinstance(subject, Controller | StatePolicy):
        return _view(drawing=draw_policy(subject))
    if isinstance(subject, Model | Family):
        facts = describe(subject)
        notes = facts.pop("notes", {})
        assumptions = notes.pop("assumptions", ())
        texts = {name.replace("_", " "): _text(fact) for name, fact in (facts | notes).items() if fact}
        return _view(facts=texts, assumptions=assumptions)
    analysis = Analysis(subject, seconds=0.5)
    return _view(claim=words.claim(analysis), facts=summary.facts(subject), drawing=draw_policy(analysis))


def _view(**parts: Any) -> str:
    return render("notebook.html", **parts)


def _text(fact: Any) -> str:
    if isinstance(fact, dict):
        return "; ".join(f"{name}: {_text(part)}" for name, part in list(fact.items())[:20]) + "; …" * (
            len(fact) > 20
        )
    if isinstance(fact, list):
        return f"[{', '.join(map(str, fact))}]"
    return f"{fact:,}" if type(fact) is int else str(fact)
