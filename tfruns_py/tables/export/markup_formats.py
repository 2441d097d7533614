"""Formats for reading: Markdown, HTML and LaTeX. Numbers are rounded, and text is escaped."""

import html
import re
from collections.abc import Callable

from tfruns_py.query.table import Table, is_numeric
from tfruns_py.tables.text import brief

# An underscore within a word means nothing to Markdown, and column names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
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
    }
)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Runs</title>
<style>
:root {{ color-scheme: light dark; font: 14px system-ui, sans-serif; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .3em .8em; border-bottom: 1px solid #8884; text-align: left; white-space: pre; }}
.number {{ text-align: right; }}
</style>
<table>
<thead>{head}</thead>
<tbody>
{body}
</tbody>
</table>
</html>
"""


def to_markdown(table: Table) -> str:
    head, *body = _cells(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", html.escape(text, False)))
    rule = ["---:" if is_numeric(values) else "---" for values in table.values()]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def to_html(table: Table) -> str:
    classes = [' class="number"' if is_numeric(values) else "" for values in table.values()]

    def line(tag: str, row: list[str]) -> str:
        cells = (f"<{tag}{kind}>{text}</{tag}>" for kind, text in zip(classes, row, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    head, *body = _cells(table, html.escape)
    return _PAGE.format(head=line("th", head), body="\n".join(line("td", row) for row in body))


def to_latex(table: Table) -> str:
    """A `tabular` with the rules of the booktabs package."""
    head, *body = [" & ".join(row) + r" \\" for row in _cells(table, lambda t: t.translate(_LATEX))]
    alignment = "".join("r" if is_numeric(values) else "l" for values in table.values())
    begin, end = rf"\begin{{tabular}}{{{alignment}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", end, ""])


def _cells(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    rows = [table, *zip(*table.values(), strict=True)]
    return [[escape(brief(value)) for value in row] for row in rows]
