"""Writes a table for people to read: Markdown, LaTeX or an HTML page, with rounded numbers.

A table for a paper gets plain headings, and a difference from the baseline shares a cell with its
confidence interval.
"""

import base64
import hashlib
import html
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from tfruns_py.common import plain
from tfruns_py.display import notice
from tfruns_py.errors import listed
from tfruns_py.query import Table, is_numeric
from tfruns_py.rundir import MISSING, RESULT_PREFIXES, cell
from tfruns_py.tables.means import averaged_in, differences_in
from tfruns_py.tables.results import Better, best_indices
from tfruns_py.tables.statistics import Difference, difference_texts, mean_texts
from tfruns_py.text import brief, column_texts

_PAGE = Path(__file__).with_name("page")
_LONGEST_UNWRAPPED = 50
# What to escape. An underscore within a word needs no escape, and column names have many.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_SIGNS = ("pm", "times", "leq", "geq", "approx", "neq", "infty", "to", "cdot")
#: Characters that pdfLaTeX cannot typeset: all except Latin letters and common punctuation.
_BEYOND_LATEX = re.compile(r"[^\0-\u017f\u2013\u2014\u2018\u2019\u201c\u201d\u2026]")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # special after a row's \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        **{sign: f"$\\{command}$" for sign, command in zip("±×≤≥≈≠∞→·", _SIGNS, strict=True)},  # noqa: RUF001
    }
)
_GREEK = re.compile("[α-ξπρσ-ωΓΔΘΛΞΠΣΥΦΨΩ]")  # noqa: RUF001 - those that LaTeX has a command for
_MINUS = re.compile(r"(?<![\w.-])-(?=\.?\d|inf)")
_GROUP = re.compile(r"(?<![\w/.])(flag|metric|prop)_")


@dataclass(frozen=True)
class ReadableColumn:
    heading: str
    values: list[Any]
    texts: list[str]
    #: The indices of the cells that are bold.
    best: Collection[int] = ()

    def cells(self, escape: Callable[[str], str], bold: str) -> list[str]:
        """Return the heading, and then a cell for each row."""
        cells = (
            bold % escape(text) if index in self.best else escape(text)
            for index, text in enumerate(self.texts)
        )
        return [escape(brief(self.heading)), *cells]


Readable = list[ReadableColumn]


def readable(
    table: Table,
    better: Better | None,
    plus_minus: bool,
    statuses: Sequence[str] | None,
    is_latex: bool,
) -> Readable:
    """`better` marks each column's best value. `plus_minus` joins means and deviations."""
    averaged, columns = averaged_in(table), []
    for name, values in table.items():
        result, _, part = name.rpartition("_")
        best = {*best_indices(better.sign(name), values, statuses)} if better else ()
        if part in Difference._fields and (differences := differences_in(table, result)):
            if part == "diff":
                heading = f"Δ {result} [95% CI]"
                columns.append(ReadableColumn(heading, values, _with_intervals(differences)))
        elif not (plus_minus and result in averaged and part in ("mean", "std")):
            columns.append(ReadableColumn(name, values, _texts(name, values), best))
        elif part == "mean":
            texts = mean_texts(values, table[f"{result}_std"])
            columns.append(ReadableColumn(result, values, texts, best))
    results = averaged or [name for name in table if name.startswith(RESULT_PREFIXES)]
    if better and (unknown := [name for name in results if not better.sign(name)]):
        notice(f"No best is marked in {listed(unknown, 5)}. See `tfruns better --help`.")
    has_our_names = any(name.startswith(("flag_", *RESULT_PREFIXES)) for name in table)
    return _for_a_paper(columns) if averaged or better or (is_latex and has_our_names) else columns


def _for_a_paper(columns: Readable) -> Readable:
    """Rename `flag_weight_decay` to `weight decay`. A curve named like a flag keeps its prefix."""
    headings: list[str] = []
    flags = {c.heading[5:].replace("_", " ") for c in columns if c.heading.startswith("flag_")}
    for name in (column.heading for column in columns):
        short, long = _GROUP.sub("", name).replace("_", " "), name.replace("_", " ")
        choices = [long] if short in flags and not name.startswith("flag_") else [short, long]
        headings.append(next((text for text in choices if text not in headings), name))
    return [replace(c, heading=text) for c, text in zip(columns, headings, strict=True)]


def _texts(name: str, values: list[Any]) -> list[str]:
    zoned = [f"{v:%Y-%m-%d %H:%M:%S %Z}" if isinstance(v, datetime) else v for v in values]
    return column_texts(name, zoned)


def _with_intervals(differences: list[Difference]) -> list[str]:
    """Format differences. A 0 with no interval reads `baseline`, if only one row has it."""
    is_known = differences.count(itself := Difference(0)) == 1

    def text(each: Difference, numbers: list[str]) -> str:
        if each == itself:
            return "baseline" if is_known else "0"
        ends = ", ".join(numbers[1:]) or "cannot tell"
        return f"{numbers[0]} [{ends}]" if numbers else ""

    return list(map(text, differences, difference_texts(differences)))


def _rows(columns: Readable, escape: Callable[[str], str], bold: str) -> list[Iterable[str]]:
    return [*zip(*(column.cells(escape, bold) for column in columns), strict=True)] or [()]


def to_markdown(columns: Readable) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", html.escape(text, False))

    head, *body = _rows(columns, escape, "**%s**")
    rule = ["---:" if is_numeric(column.values) else "---" for column in columns]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def to_latex(columns: Readable) -> str:
    """Return a `tabular` that uses the booktabs package."""
    rows = _rows(columns, _in_latex, r"\textbf{%s}")
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    if others := sorted({*_BEYOND_LATEX.findall("".join([head, *body]))}):
        notice(f"The table has {listed(others, 5)}. Compile it with XeLaTeX or LuaLaTeX.")
    alignment = "".join("r" if is_numeric(column.values) else "l" for column in columns)
    begin, end = rf"\begin{{tabular}}{{{alignment}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", end, ""])


def _in_latex(text: str) -> str:
    def greek(letter: re.Match[str]) -> str:
        name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if letter[0].isupper() else name}$"

    return _GREEK.sub(greek, _MINUS.sub("$-$", text.translate(_LATEX)))


def to_html(columns: Readable) -> str:
    """Return a page with sorting and search. Its security policy allows only its own script."""
    kinds = list(map(_html_class, columns))
    headings, *rows = _rows(columns, html.escape, "<strong>%s</strong>")
    head = (
        f'<th{kind} data-ranks="{_ranks(column.values)}"><button>{heading}</button></th>'
        for column, kind, heading in zip(columns, kinds, headings, strict=True)
    )
    body = (
        "".join(f"<td{kind}>{text}</td>" for kind, text in zip(kinds, row, strict=True))
        for row in rows
    )
    page, style, script = (
        (_PAGE / f"table.{ending}").read_text("utf-8") for ending in ("html", "css", "js")
    )
    return page.format(
        style=style,
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        head="".join(head),
        body="\n".join(f"<tr>{row}</tr>" for row in body),
    )


def _html_class(column: ReadableColumn) -> str:
    is_long = max(map(len, [column.heading, *column.texts])) > _LONGEST_UNWRAPPED
    names = ["number"] * is_numeric(column.values) + ["long"] * is_long
    return f' class="{" ".join(names)}"' if names else ""


def _ranks(values: list[Any]) -> list[int]:
    """Return the ranks by which the page sorts a column. They start at 1, and 0 means missing."""
    cells = [cell(value if isinstance(value, datetime) else plain(value)) for value in values]
    ranks = {each: rank for rank, each in enumerate(sorted(set(cells)), 1)}
    return [0 if each.kind == MISSING else ranks[each] for each in cells]
