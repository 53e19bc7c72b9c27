"""A canvas for drawings. Text is monospaced, so that its width is known without a font file."""

import math
import unicodedata
from typing import TypeAlias
from xml.etree.ElementTree import Element, SubElement, tostring

Point: TypeAlias = tuple[float, float]

INK, MUTED, RULE, PAPER = "#1c2733", "#5d6b7a", "#d9dfe6", "#f4f6f9"
BLUE, ORANGE, GREEN = "#1f66b0", "#c2560c", "#1b7f5c"
COLOURS = (BLUE, ORANGE, GREEN, "#8446a8", "#b3315f", "#0f7c8c", "#857010", "#55606e")
CELL = 7.9  # the width of a character
_FONTS = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


def printable(text: str) -> str:
    """With a mark in place of each character that XML forbids or that would not show."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def clipped(text: str, room: int) -> str:
    """At most `room` cells. The middle goes, since similar names often differ at the end."""
    kept = min(len(text), room)
    short = text
    while cells(short) > room:
        kept -= 1
        short = f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"
    return printable(short)


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


class Canvas:
    def __init__(self, width: float, height: float, label: str) -> None:
        self._root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._root.attrib |= {
            "viewBox": f"0 0 {width:.0f} {height:.0f}",
            "width": f"{width:.0f}",
            "height": f"{height:.0f}",
            "aria-label": printable(label),
            "font-family": _FONTS,
            "font-size": "13",
            "style": "max-width:100%;height:auto",
        }
        self.add("rect", width=width, height=height, rx=8, fill="white")

    def add(self, tag: str, hint: str = "", **attributes: float | str) -> Element:
        """`hint` shows under the pointer. An underscore in an attribute's name stands for a hyphen."""
        named = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.6g}"
            for name, value in attributes.items()
        }
        element = SubElement(self._root, tag, named)
        if hint:
            SubElement(element, "title").text = "\n".join(map(printable, hint.splitlines()))
        return element

    def text(
        self, x: float, y: float, text: str, fill: str = INK, hint: str = "", **more: float | str
    ) -> None:
        """`y` is the middle of the line."""
        element = self.add("text", hint if hint != text else "", x=x, y=y + 4.5, fill=fill, **more)
        element.text = printable(text)

    def arrow(
        self, points: tuple[Point, Point, Point, Point], colour: str, weight: float, hint: str = ""
    ) -> None:
        """A cubic curve with its head on the last point. `weight` is from 0 to 1."""
        (x, y), angle = points[3], math.atan2(points[3][1] - points[2][1], points[3][0] - points[2][0])

        def behind(distance: float, turn: float = 0.0) -> Point:
            return x - distance * math.cos(angle + turn), y - distance * math.sin(angle + turn)

        def listed(*corners: Point) -> str:
            return " ".join(f"{a:.1f},{b:.1f}" for a, b in corners)

        path = f"M{listed(points[0])} C{listed(*points[1:3], behind(8))}"
        line = {"stroke_width": 0.8 + 1.4 * weight, "stroke_opacity": 0.4 + 0.5 * weight}
        self.add("path", hint, d=path, fill="none", stroke=colour, **line)
        self.add("polygon", points=listed((x, y), behind(11, 0.4), behind(11, -0.4)), fill=colour)

    def __str__(self) -> str:
        return tostring(self._root, "unicode")
