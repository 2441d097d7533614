"""Columns of text, lined up for a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

GAP = "  "


@dataclass(frozen=True)
class TextColumn:
    heading: str
    cells: Sequence[str]
    is_right_aligned: bool = False

    @cached_property
    def width(self) -> int:
        return max(map(_width, {self.heading, *self.cells}))

    def lines(self) -> list[str]:
        pad = str.rjust if self.is_right_aligned else str.ljust
        texts = [self.heading, *self.cells]
        padded = {text: pad(text, self.width - _width(text) + len(text)) for text in set(texts)}
        return [padded[text] for text in texts]


def grid(columns: Sequence[TextColumn]) -> list[str]:
    """The headings, then a line for each row."""
    return [GAP.join(row).rstrip() for row in zip(*(c.lines() for c in columns), strict=True)]


def shorten(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
