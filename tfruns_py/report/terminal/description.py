"""One run, a comparison of runs, or what mattered in them, described for a terminal."""

import contextlib
import os
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from tfruns_py.common import mask_message
from tfruns_py.display import counted
from tfruns_py.query import Column, Run
from tfruns_py.report.life import duration_of, life_of
from tfruns_py.report.terminal.listing import GAP, WIDEST_CELL, TextColumn, grid
from tfruns_py.rundir import Provenance
from tfruns_py.tables import (
    ComparedValue,
    Comparison,
    Importance,
    Rows,
    brief,
    exact,
    size,
    told_apart,
    visible,
)

_OUTPUT_LINES = 10
_OUTPUT_HEAD, _OUTPUT_TAIL = 30_000, 120_000
_MOST_FILES = 20

_WIDEST_COMPARED = 32
_LONGEST_BAR = 40


def describe_run(run: Run, width: int) -> list[tuple[str, list[str]]]:
    """Sections, each a title and its lines. There are no empty ones."""
    row, provenance = run.to_dict(), run.provenance
    output = visible(output_ends(run)[-10_000:])
    facts = {
        "name": row["name"],
        "status": run.status,
        "error": row["error_message"],
        "start": row["start"],
        "duration": duration_of(run),
        "tags": row["tags"],
        "note": row["note"],
        "command": shlex.join(run.command) or row["script"],
        "directory": str(run.run_dir),
    }
    packages = ", ".join(f"{name}=={version}" for name, version in provenance.packages.items())
    curves = run.metrics if provenance.was_printed else {}
    printed = {name: value for name, value in run.evaluation.items() if f"eval_{name}" in curves}
    sections = {
        f"Run {brief(run.id)}": _facts(facts),
        "Problems": [brief(problem) for problem in run.problems],
        "Flags": _pairs(run.flags),
        "Flags that the script never read": [brief(name) for name in provenance.unused_flags],
        "Evaluation": _pairs({n: v for n, v in run.evaluation.items() if n not in printed}),
        "Evaluation, from the output": _pairs(printed),
        "Metrics, from the output" if provenance.was_printed else "Metrics": _curves(run),
        "Properties": _pairs({n: v for n, v in run.properties.items() if n != "model"}),
        **{title: _pairs(lines) for title, lines in life_of(run).items()},
        "Model": visible(exact(run.properties.get("model"))).splitlines(),
        "Files": _pairs(file_sizes(provenance, _MOST_FILES)),
        "Files that were not kept": _pairs(provenance.files_left_out),
        "Source": _filled(", ".join(provenance.source), width),
        "Environment": _pairs(environment_facts(run, provenance)),
        "Packages": _filled(packages, width),
        "Traceback": visible(run.traceback or "").splitlines(),
        "End of output": [] if run.traceback else output.splitlines()[-_OUTPUT_LINES:],
    }
    return [(title, lines) for title, lines in sections.items() if lines]


def describe_comparison(found: Comparison, width: int) -> list[tuple[str, list[str]]]:
    """Sections, each a title and its lines."""
    table = partial(_compared, labels=found.labels, width=width)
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
            f"{brief(diff.file)}, from {found.labels[0]} to {', '.join(diff.labels)}": list(
                map(visible, diff.lines)
            )
            for diff in found.diffs
        },
        "The same in all": [same] if same else [],
    }
    return [(title, lines) for title, lines in sections.items() if lines]


def _compared(rows: Rows, labels: list[str], width: int) -> list[str]:
    """A column for each run. Where that is too wide, a row for each, in blocks that fit."""
    if not rows.differing:
        return []
    names, texts = list(map(brief, rows.differing)), rows.texts(_WIDEST_COMPARED)
    cells = [_cells(texts[name], values) for name, values in rows.differing.items()]
    by_run = zip(labels, zip(*cells, strict=True), strict=True)
    columns = [TextColumn("", names), *(c for label, own in by_run for c in _noted(label, own))]
    if len(labels) == 2 or _total_width(columns) <= width:
        return grid(columns)
    blocks = [[TextColumn("", labels)]]
    for more in map(_noted, names, cells):
        if len(blocks[-1]) > 1 and _total_width([*blocks[-1], *more]) > width:
            blocks.append([TextColumn("", labels)])
        blocks[-1] += more
    return [line for block in blocks for line in ("", *grid(block))][1:]


def _cells(texts: list[str], values: list[ComparedValue]) -> list[tuple[str, str]]:
    """Each value's text, and what there is to say about it."""
    notes = (f"{v.change} {'★ best' if v.is_best else v.verdict}".strip() for v in values)
    return list(zip(texts, notes, strict=True))


def _noted(heading: str, cells: Sequence[tuple[str, str]]) -> list[TextColumn]:
    texts, notes = zip(*cells, strict=True)
    return [TextColumn(heading, texts), *([TextColumn("", notes)] if any(notes) else [])]


def _total_width(columns: Sequence[TextColumn]) -> int:
    return sum(column.width + len(GAP) for column in columns) - len(GAP)


def describe_importance(found: Importance, width: int) -> list[tuple[str, list[str]]]:
    """One section, with a bar for each flag."""
    flags, shares, best = found.table.values()
    names = TextColumn("flag", [brief(name) for name in flags])
    percents = TextColumn("importance", [f"{share:.0%}" for share in shares], True)
    values = TextColumn("best run", [told_apart([v], WIDEST_CELL)[0] or "-" for v in best])
    room = width - _total_width([names, percents, values]) - len(GAP)
    eighths = [round(8 * share * min(max(room, 5), _LONGEST_BAR)) for share in shares]
    bars = TextColumn("", ["█" * (n // 8) + " ▏▎▍▌▋▊▉"[n % 8] for n in eighths])
    title = f"What mattered to {brief(found.result)}, in {counted(found.count, 'run')}"
    return [(title, grid([names, percents, bars, values]))]


def output_ends(run: Run) -> str:
    """The start and the end of the output, which may be far too long to read.

    It is masked again, since an earlier release saved it as it was.
    """
    if (path := run.output_file).is_symlink():
        return ""
    with contextlib.suppress(OSError), path.open("rb") as file:
        left_out = file.seek(0, os.SEEK_END) - _OUTPUT_HEAD - _OUTPUT_TAIL
        file.seek(0)
        if left_out <= 0:
            return mask_message(file.read().decode(errors="replace"))
        head = file.read(_OUTPUT_HEAD)
        file.seek(left_out, os.SEEK_CUR)
        gap = f"\n\n[… {size(left_out)} more is in {path} …]\n\n".encode(errors="replace")
        return mask_message((head + gap + file.read(_OUTPUT_TAIL)).decode(errors="replace"))
    return ""


def environment_facts(run: Run, provenance: Provenance) -> dict[str, str]:
    commit, memory = run["git_commit"], provenance.peak_memory
    facts = {
        "host": run["host"],
        "GPUs": provenance.gpus,
        "peak memory": memory and size(memory),
        "git commit": f"{commit}, dirty" if provenance.git_dirty else commit,
        "Python": provenance.python,
    }
    return {name: brief(value) for name, value in facts.items() if value}


def file_sizes(provenance: Provenance, most: int) -> dict[str, str]:
    first = {name: size(count) for name, count in islice(provenance.file_sizes.items(), most)}
    rest = len(provenance.file_sizes) - most
    return first | ({f"and {rest:,} more": ""} if rest > 0 else {})


def _facts(values: Mapping[str, Any]) -> list[str]:
    return _pairs({name: brief(value) for name, value in values.items() if value})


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
