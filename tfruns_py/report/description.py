"""One run, described for a terminal."""

import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from tfruns_py.query.expressions import Column
from tfruns_py.query.run import Run
from tfruns_py.report.grid import TextColumn, grid
from tfruns_py.tables.text import brief, exact, size, span, visible

_OUTPUT_LINES = 10
_MOST_FILES = 20


def describe_run(run: Run, width: int) -> list[tuple[str, list[str]]]:
    """Sections, each a title and its lines. There are no empty ones."""
    row, provenance = run.to_dict(), run.provenance
    memory, output = provenance.peak_memory, visible(run.output[-10_000:])
    facts = {
        "name": row["name"],
        "status": run.status,
        "error": row["error_message"],
        "start": row["start"],
        "duration": row["duration"] and span(row["duration"]),
        "tags": row["tags"],
        "command": shlex.join(run.command) or row["script"],
        "directory": str(run.run_dir),
    }
    environment = {
        "host": row["host"],
        "GPUs": provenance.gpus,
        "peak memory": memory and size(memory),
        "git commit": f"{row['git_commit']}, dirty" if provenance.git_dirty else row["git_commit"],
        "Python": provenance.python,
    }
    packages = ", ".join(f"{name}=={version}" for name, version in provenance.packages.items())
    files = {name: size(file.stat().st_size) for name, file in provenance.files.items()}
    sections = {
        f"Run {brief(run.id)}": _facts(facts),
        "Problems": [brief(problem) for problem in run.problems],
        "Flags": _pairs(run.flags),
        "Flags that the script never read": [brief(name) for name in provenance.unused_flags],
        "Evaluation": _pairs(run.evaluation),
        "Metrics": _curves(run),
        "Properties": _pairs({n: v for n, v in run.properties.items() if n != "model"}),
        "Model": visible(exact(run.properties.get("model"))).splitlines(),
        "Files": _first(_pairs(files)),
        "Files that were not kept": _pairs(provenance.files_left_out),
        "Source": _filled(", ".join(provenance.source), width),
        "Environment": _facts(environment),
        "Packages": _filled(packages, width),
        "Traceback": visible(run.traceback or "").splitlines(),
        "End of output": [] if run.traceback else output.splitlines()[-_OUTPUT_LINES:],
    }
    return [(title, lines) for title, lines in sections.items() if lines]


def _facts(values: Mapping[str, Any]) -> list[str]:
    return _pairs({name: brief(value) for name, value in values.items() if value})


def _first(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_FILES
    return [*lines[:_MOST_FILES], f"and {rest:,} more"] if rest > 1 else lines


def _filled(text: str, width: int) -> list[str]:
    return textwrap.wrap(brief(text), width, break_on_hyphens=False, break_long_words=False)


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
