"""Prints a table as aligned text, and chooses the columns that fit in the terminal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import repeat, zip_longest
from typing import Any

from tfruns_py.query import Table, is_numeric, without_repeats
from tfruns_py.rundir import FIXED_COLUMNS, TIME_COLUMNS
from tfruns_py.text import brief, column_texts, differing_columns, size, span

GAP = "  "
WIDEST_CELL = 24
_SAMPLED_ROWS = 20

_MAY_DIFFER = ("flag_", "metric_", "script")
_SELDOM_MISSED = {"completed", "end", "git_commit", "host", "run_dir", "script", "sweep"}
_SELDOM_MISSED |= {"disk_bytes", "prop_code_version", "prop_data_version", "prop_files_read"}
_OMITTABLE_PREFIX = re.compile(r"^(flag|metric)_")


@dataclass(frozen=True)
class TextColumn:
    heading: str
    cells: Sequence[str]
    is_right_aligned: bool = False

    @cached_property
    def _texts(self) -> tuple[list[str], bool]:
        """The heading and cells, and whether all are ASCII, so that `len` gives their width."""
        texts = [self.heading, *self.cells]
        return texts, "".join(texts).isascii()

    @cached_property
    def width(self) -> int:
        texts, is_plain = self._texts
        return max(map(len if is_plain else _width, texts))

    def lines(self) -> Iterator[str]:
        texts, is_plain = self._texts
        more = repeat(0) if is_plain else (len(text) - _width(text) for text in texts)
        pad = str.rjust if self.is_right_aligned else str.ljust
        return map(pad, texts, map(self.width.__add__, more))


def grid(columns: Sequence[TextColumn]) -> list[str]:
    """Return a line of headings, and then a line for each row."""
    return [GAP.join(row).rstrip() for row in zip(*(c.lines() for c in columns), strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fitted_listing(table: Table, named: Table, width: int) -> tuple[list[str], list[str]]:
    """Return the lines to print, and the names of the columns that did not fit.

    `named` holds the id and the columns that the query names. They come first and are always shown.
    """
    headings = headings_of([*table, *named])
    shown = {name: column_of(headings[name], name, values, 6) for name, values in named.items()}
    room = width - sum(column.width for column in shown.values()) - len(GAP) * (len(shown) - 1)
    others = {n: v for n, v in without_repeats(table).items() if n not in named and _has_any(v)}
    for name in _by_interest(others):
        if column_of(headings[name], name, others[name][:1]).width + len(GAP) > room:
            continue
        column = column_of(headings[name], name, others[name])
        if column.width + len(GAP) <= room:
            room -= column.width + len(GAP)
            shown[name] = column
    order = [*named, *sorted(shown.keys() - named, key=lambda n: _print_order(n, list(table)))]
    left_out = [name for name in others if name not in shown and name not in _SELDOM_MISSED]
    return grid([shown[name] for name in order]), sorted(left_out, key=FIXED_COLUMNS.__contains__)


def full_listing(table: Table) -> list[str]:
    return grid(
        [
            TextColumn(brief(name), column_texts(name, values), is_numeric(values))
            for name, values in table.items()
        ]
    )


def _by_interest(table: Table) -> Iterator[str]:
    """Yield the most useful columns first. Flags and results alternate, so that both get room."""
    differing = differing_columns({n: v for n, v in table.items() if n.startswith(_MAY_DIFFER)})
    is_lone_run = len(next(iter(table.values()), [])) == 1
    flags = [name for name in (table if is_lone_run else differing) if name.startswith("flag_")]
    finals = [name for name in table if name.startswith("eval_")]
    curves = [name for name in table if name.startswith("metric_")]
    curves.sort(key=lambda name: (name not in differing, not re.search("val|test", name)))
    all_completed = all(table.get("completed", []))
    # Long texts, such as output folders, are cut to a part that says little, so they come later.
    short = [name for name in flags if not any(map(_is_long, table[name][:_SAMPLED_ROWS]))]
    flags.sort(key=lambda name: name not in short)
    first = [*short[:3], *([] if all_completed else ["status"]), *(finals + curves)[:1], "name"]
    turns = (name for pair in zip_longest(flags, finals) for name in pair)
    script = ["script"] if "script" in differing else []
    rest = ["status", "start", *curves, "duration", "tags", *script]
    yield from (name for name in dict.fromkeys([*first, *turns, *rest]) if name and name in table)


def _is_long(value: Any) -> bool:
    return isinstance(value, str) and len(value) > WIDEST_CELL


def _print_order(name: str, table_order: list[str]) -> tuple[int, int]:
    """Return a sort key for the order in which the chosen columns are printed."""
    groups = ("name", "flag_", "eval_", "metric_", "")
    group = next(number for number, prefix in enumerate(groups) if name.startswith(prefix))
    return group, table_order.index(name)


def headings_of(names: Sequence[str]) -> dict[str, str]:
    """Return each column's heading, without `flag_` or `metric_` where that is unambiguous."""
    short = {name: _OMITTABLE_PREFIX.sub("", name) for name in names}
    uses = Counter(short.values())
    return {name: brief(text if uses[text] == 1 else name) for name, text in short.items()}


def column_of(heading: str, name: str, values: list[Any], digits: int = 4) -> TextColumn:
    if name == "id" and all(map(str.isprintable, values)):
        return TextColumn(heading, values)
    if name in TIME_COLUMNS:
        cells = [value and _time(value) for value in values]
    else:
        cells = cell_texts(name, values, digits, WIDEST_CELL)
    return TextColumn(heading, [text or "-" for text in cells], is_numeric(values))


def cell_texts(name: str, values: Sequence[Any], digits: int, width: int) -> list[str]:
    """Like `column_texts`, but durations and sizes get units, and ids are never shortened."""
    if spell := {"duration": span, "disk_bytes": size}.get(name):
        return ["" if value is None else spell(value) for value in values]
    return column_texts(name, values, digits, None if name == "id" else width)


def _time(value: datetime) -> str:
    local = value.astimezone()
    return f"{local:%b %d %H:%M}" if local.year == datetime.now().year else f"{local:%Y-%m-%d}"


def _has_any(values: list[Any]) -> bool:
    return any(values) or values.count(None) + values.count([]) < len(values)
