"""A comparison, for a terminal."""

from tfruns_py.notices import counted
from tfruns_py.report.comparison import Comparison, Rows
from tfruns_py.report.grid import TextColumn, grid, shorten
from tfruns_py.tables.text import brief, visible

_WIDEST_CELL = 32


def describe_comparison(found: Comparison) -> list[tuple[str, list[str]]]:
    """Sections, each a title and its lines."""

    def table(rows: Rows) -> list[str]:
        columns = [TextColumn("", [brief(name) for name in rows.differing])]
        for place, label in enumerate(found.labels):
            cells = [row[place] for row in rows.differing.values()]
            columns.append(TextColumn(label, [shorten(cell.text, _WIDEST_CELL) for cell in cells]))
            if any(cell.change for cell in cells):
                columns.append(TextColumn("", [f"{c.change} {c.verdict}".strip() for c in cells]))
        return grid(columns) if rows.differing else []

    counts = {
        "flag": len(found.flags.same),
        "result": len(found.results.same),
        "source file": len(found.same_files),
        "package": len(found.packages.same),
    }
    same = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    sections = {
        "Flags that differ": table(found.flags) or ["None."],
        "Results": table(found.results) or ["None differ."],
        "Other differences": table(found.facts),
        "Packages that differ": table(found.packages),
        **{
            f"{brief(diff.file)}, from {found.labels[0]} to {diff.label}": list(
                map(visible, diff.lines)
            )
            for diff in found.diffs
        },
        "The same in all": [same] if same else [],
    }
    return [(title, lines) for title, lines in sections.items() if lines]
