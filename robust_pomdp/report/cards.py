"""A few nodes drawn as cards of rules. They stand in two columns, so that arrows run between them."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from robust_pomdp.policies.controller import Choice
from robust_pomdp.report.svg import CELL, MUTED, PAPER, RULE, Canvas, cells, clipped, colour_of

_LINE, _PAD, _HEAD, _LEGEND, _MARGIN, _GUTTER, _GAP = 20, 12, 32, 24, 14, 110, 26
_ACTION_CELLS, _CONDITION_LINES, _CHOICES = 22, 4, 4


class Rule(NamedTuple):
    condition: str
    choices: Sequence[Choice]  # the likeliest first


@dataclass(frozen=True)
class Card:
    node: int
    title: str
    rules: Iterable[Rule]  # the most important first; only those that fit are taken
    count: int  # of the rules
    is_start: bool = False


def percent(chance: float) -> str:
    """Never 0% or 100% for what is neither impossible nor certain."""
    return "<1%" if chance < 0.005 else ">99%" if 0.995 <= chance < 1 else f"{chance:.0%}"


def draw_cards(cards: Sequence[Card], label: str, *, has_memory: bool, seen: str = "if it sees") -> str:
    room = _Room(30, 30 if len(cards) <= 2 else 16) if len(cards) > 1 else _Room(72, 40)
    sheets = [_Sheet(card, room, has_memory, seen) for card in cards]
    width = max(sheet.width for sheet in sheets)
    bottom = [float(_MARGIN)] * 2
    corners = {}
    for sheet in sheets:
        column = int(bottom[1] < bottom[0])
        corners[sheet.card.node] = _MARGIN + column * (width + _GUTTER), bottom[column]
        bottom[column] += sheet.height + _GAP
    canvas = Canvas(
        2 * _MARGIN + width + (width + _GUTTER) * (len(cards) > 1), max(bottom) - _GAP + _MARGIN, label
    )

    def side(node: int) -> tuple[float, float]:
        """The card's edge at the gutter, and the direction away from the card."""
        left = corners[node][0]
        return (left + width, 1) if left == _MARGIN else (left, -1)

    for sheet in sheets:
        source = sheet.card.node
        for y, choice in sheet.draw(canvas, *corners[source], width):
            if choice.next in corners:
                (x, out), (end, into), head = (
                    side(source),
                    side(choice.next),
                    corners[choice.next][1] + _HEAD / 2,
                )
                reach, colour = 0.6 * _GUTTER, colour_of(choice.next)
                curve = (x, y), (x + out * reach, y), (end + into * reach, head), (end + into, head)
                canvas.arrow(curve, colour, choice.probability)
                canvas.add("circle", cx=x, cy=y, r=3.5, fill=colour)
    return str(canvas)


class _Room(NamedTuple):
    condition_cells: int
    lines: int


class _Block(NamedTuple):
    rule: Rule
    condition: list[str]

    @property
    def lines(self) -> int:
        return max(len(self.condition), min(len(self.rule.choices), _CHOICES + 1))


@dataclass(frozen=True)
class _Sheet:
    card: Card
    room: _Room
    has_memory: bool
    seen: str

    @cached_property
    def blocks(self) -> list[_Block]:
        blocks: list[_Block] = []
        for rule in self.card.rules:
            if sum(block.lines for block in blocks) >= self.room.lines:
                break
            start, room = rule.condition[:1000], self.room.condition_cells
            room = max(room * len(start) // max(cells(start), 1), 8)
            lines = textwrap.wrap(start, room, max_lines=_CONDITION_LINES, placeholder=" …")
            blocks.append(_Block(rule, [clipped(line, self.room.condition_cells) for line in lines]))
        return blocks

    @cached_property
    def footer(self) -> str:
        hidden = self.card.count - len(self.blocks)
        return (
            f"and {hidden:,} more rule{'s' * (hidden > 1)}" if hidden else "" if self.blocks else "no rules"
        )

    @cached_property
    def columns(self) -> tuple[float, float, float]:
        """The widths of the conditions, the percentages and the actions."""
        choices = [choice for block in self.blocks for choice in block.rule.choices[:_CHOICES]]
        conditions = max(cells(line) for line in (self.seen, *(c for b in self.blocks for c in b.condition)))
        actions = max([10, *(cells(_action(choice)) for choice in choices)])
        is_random = any(len(block.rule.choices) > 1 for block in self.blocks)
        return (conditions + 2) * CELL, 5 * CELL * is_random, (actions + 1) * CELL

    @property
    def width(self) -> float:
        heading = (cells(self.card.title) + 9 * self.card.is_start) * CELL
        return 2 * _PAD + max(sum(self.columns) + 6 * CELL * self.has_memory, heading)

    @property
    def height(self) -> float:
        return (
            _HEAD + _LEGEND + sum(b.lines * _LINE + 8 for b in self.blocks) + (_LINE + 8) * bool(self.footer)
        )

    def draw(self, canvas: Canvas, x: float, top: float, width: float) -> list[tuple[float, Choice]]:
        """Returns the choices that leave the node, each with the height of its line."""
        card, colour = self.card, colour_of(self.card.node)
        left, right = x + _PAD, x + width - _PAD
        action_x = left + self.columns[0] + self.columns[1]
        canvas.add("rect", x=x, y=top, width=width, height=_HEAD + 8, rx=8, fill=colour)
        canvas.add("rect", x=x, y=top + _HEAD, width=width, height=_LEGEND, fill=PAPER)
        canvas.text(left, top + _HEAD / 2, card.title, "white", font_weight="bold")
        if card.is_start:
            canvas.add("rect", x=right - 56, y=top + 7, width=56, height=18, rx=9, fill="white")
            canvas.text(
                right - 28, top + _HEAD / 2 - 0.5, "start", colour, text_anchor="middle", font_size=12
            )
        y = top + _HEAD + _LEGEND / 2
        canvas.text(left, y, self.seen, MUTED, font_size=11)
        canvas.text(action_x, y, "it plays", MUTED, font_size=11)
        if self.has_memory:
            canvas.text(right, y, "then", MUTED, font_size=11, text_anchor="end")
        y, exits = top + _HEAD + _LEGEND, []
        for block in self.blocks:
            canvas.add("path", d=f"M{x:.1f},{y:.1f}h{width:.1f}", stroke=RULE)
            middles = [y + 4 + (line + 0.5) * _LINE for line in range(block.lines)]
            for middle, line in zip(middles, block.condition, strict=False):
                canvas.text(left, middle, line, hint=block.rule.condition[:400] * (len(block.condition) > 1))
            choices = block.rule.choices
            for middle, choice in zip(middles, choices[:_CHOICES], strict=False):
                if len(choices) > 1:
                    canvas.text(
                        action_x - CELL, middle, percent(choice.probability), MUTED, text_anchor="end"
                    )
                canvas.text(action_x, middle, _action(choice), hint=choice.action[:400], font_weight="bold")
                if choice.next != card.node:
                    canvas.text(
                        right,
                        middle,
                        f"→ {choice.next}",
                        colour_of(choice.next),
                        text_anchor="end",
                        font_weight="bold",
                    )
                    exits.append((middle, choice))
                elif self.has_memory:
                    canvas.text(right, middle, "stay", MUTED, text_anchor="end")
            if rest := choices[_CHOICES:]:
                chance = percent(sum(choice.probability for choice in rest))
                canvas.text(action_x - CELL, middles[_CHOICES], chance, MUTED, text_anchor="end")
                canvas.text(action_x, middles[_CHOICES], f"{len(rest)} more", MUTED)
            y += block.lines * _LINE + 8
        if self.footer:
            canvas.add("path", d=f"M{x:.1f},{y:.1f}h{width:.1f}", stroke=RULE)
            canvas.text(left, y + 4 + _LINE / 2, self.footer, MUTED, font_style="italic")
        frame: dict[str, Any] = {"fill": "none", "stroke": colour, "stroke_width": 1.5}
        canvas.add("rect", x=x, y=top, width=width, height=self.height, rx=8, **frame)
        return exits


def _action(choice: Choice) -> str:
    return clipped(choice.action or "(unnamed)", _ACTION_CELLS)
