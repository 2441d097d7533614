"""One run, described for a terminal."""

import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from tfruns_py.query.expressions import Column
from tfruns_py.query.run import Run
from tfruns_py.report.grid import TextColumn, grid, span
from tfruns_py.tables.text import brief, exact, visible

_OUTPUT_LINES = 10


def describe_run(run: Run) -> list[tuple[str, list[str]]]:
    """Sections, each a title and its lines. There are no empty ones."""
    row = run.to_dict()
    facts = {
        "name": row["name"],
        "status": run.status,
        "error": row["error_message"],
        "start": row["start"],
        "duration": row["duration"] and span(row["duration"]),
        "tags": row["tags"],
        "command": shlex.join(run.command) or row["script"],
        "host": row["host"],
        "git commit": row["git_commit"],
        "directory": str(run.run_dir),
    }
    sections = {
        f"Run {brief(run.id)}": _pairs({name: brief(v) for name, v in facts.items() if v}),
        "Problems": [brief(problem) for problem in run.problems],
        "Flags": _pairs(run.flags),
        "Evaluation": _pairs(run.evaluation),
        "Metrics": _curves(run),
        "Properties": _pairs(run.properties),
        "Traceback": visible(run.traceback or "").splitlines(),
        "End of output": []
        if run.traceback
        else visible(run.output[-10_000:]).splitlines()[-_OUTPUT_LINES:],
    }
    return [(title, lines) for title, lines in sections.items() if lines]


def _pairs(values: Mapping[str, Any]) -> list[str]:
    width = max(map(len, values), default=0)
    lines = []
    for name, value in values.items():
        text = textwrap.indent(
            visible("None" if value is None else exact(value)), " " * (width + 2)
        )
        lines += f"{brief(name):<{width}}  {text[width + 2 :]}".splitlines()
    return lines


def _curves(run: Run) -> list[str]:
    columns = [TextColumn("", [brief(name) for name in run.metrics])]
    for heading, part in {"last": "value", "min": "min", "max": "max"}.items():
        values = [brief(run[Column(f"metric_{name}", part)]) for name in run.metrics]
        columns.append(TextColumn(heading, values, is_right_aligned=True))
    return grid(columns) if run.metrics else []
