"""Wording numbers, and fitting text to a width without rendering it."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ft2font import LoadFlags

from .style import font_size

LINE = 1.25
"""The height of a line, in font sizes."""
_BREAK = re.compile(r"(?<![=<>≥≤+]) (?![=<>≥≤]|more$)")
_END_OF_ID = re.compile(r"\d{4}(\.\d+)?$")
"""The last digits, with any version."""
_END_SHARE = 0.6
"""Of the room, for the end of a name that loses its middle."""
_HINTING = 1.04
"""Text on a grid of pixels is up to this much wider."""


def p_text(p: float) -> str:
    """Write a p-value."""
    return "p < 1e-300" if p == 0 else f"p = {p:.2g}"


def entry(name: object) -> str:
    """Return a user's name as a label for the legend, which would skip one that starts with an underscore."""
    return f" {name}" if str(name).startswith("_") else str(name)


class Ruler:
    """Measures text of one size in the current font, in points."""

    def __init__(self, size: str | float, weight: str | int = "normal") -> None:
        self.size = font_size(size)
        self._font = findfont(FontProperties(family=rcParams["font.family"], weight=weight))

    def width(self, text: str) -> float:
        """Return the width of the longest line."""
        widest = max(sum(_advance(self._font, letter) for letter in line) for line in text.split("\n"))
        return _HINTING * self.size * widest

    def height(self, text: str) -> float:
        """Return the height of all lines."""
        return LINE * self.size * len(text.splitlines())

    def shorten(self, text: str, room: float) -> str:
        """Cut the end off a line that is too wide. An id keeps its last digits, which tell it from others."""
        if self.width(text) <= room:
            return text
        digits = _END_OF_ID.search(text)
        end = f"…{digits[0]}" if digits and self.width(f"{text[:2]}…{digits[0]}") <= room else "…"
        return self._cut(text, end, room)

    def shorten_apart(self, names: Iterable[str], room: float) -> dict[str, str]:
        """Map names to short ones. Those that would then read the same lose their middle instead of their end."""
        short = {name: self.shorten(name, room) for name in names}
        counts = Counter(short.values())
        for name, text in short.items():
            if counts[text] > 1 and text != name:
                end = name
                while end and self.width(f"…{end}") > _END_SHARE * room:
                    end = end[1:]
                short[name] = self._cut(name, f"…{end.lstrip()}", room)
        return short

    def _cut(self, text: str, end: str, room: float) -> str:
        """Return as much of a text's start as fits before `end`."""
        text = text[: int(4 * room / self.size)]
        while text and self.width(text + end) > room:
            text = text[:-1]
        return text.rstrip() + end

    def wrap(self, text: str, room: float, max_lines: int) -> str:
        """Break lines between words, but not within "p = 0.01"."""
        lines: list[str] = []
        for paragraph in filter(None, text.splitlines()):
            first, *words = _BREAK.split(paragraph)
            lines.append(first)
            for word in words:
                if self.width(longer := f"{lines[-1]} {word}") <= room:
                    lines[-1] = longer
                else:
                    lines.append(word)
        lines[max_lines - 1 :] = filter(None, [" ".join(lines[max_lines - 1 :])])
        return "\n".join(self.shorten(line, room) for line in lines)


@cache
def _advance(path: str, letter: str) -> float:
    font = get_font(path)
    if not font.get_char_index(ord(letter)):
        return 1.15  # of the box that matplotlib draws instead
    font.set_size(100, 72)
    return font.load_char(ord(letter), LoadFlags.NO_HINTING).linearHoriAdvance / 2**16 / 100
