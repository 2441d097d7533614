"""Columns of text, lined up for a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len, set_cell_size

GAP = "  "


@dataclass(frozen=True)
class TextColumn:
    heading: str
    cells: Sequence[str]
    is_right_aligned: bool = False

    @cached_property
    def width(self) -> int:
        return max(map(cell_len, [self.heading, *self.cells]))

    def lines(self) -> list[str]:
        padded = (
            (text, " " * (self.width - cell_len(text))) for text in [self.heading, *self.cells]
        )
        return [pad + text if self.is_right_aligned else text + pad for text, pad in padded]


def grid(columns: Sequence[TextColumn]) -> list[str]:
    """The headings, then a line for each row."""
    return [GAP.join(row).rstrip() for row in zip(*(c.lines() for c in columns), strict=True)]


def shorten(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
