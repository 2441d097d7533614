"""Formats reports for the terminal: means, one run, a comparison, and the importance of flags."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfruns_py.display import counted
from tfruns_py.errors import listed
from tfruns_py.query import Column, Run, without_repeats
from tfruns_py.report.facts import (
    duration_of,
    environment_facts,
    file_sizes,
    given_flags_of,
    output_ends,
    properties_of,
    sections_of,
)
from tfruns_py.report.lineage import relatives_of
from tfruns_py.report.listing import GAP, WIDEST_CELL, TextColumn, column_of, grid, headings_of
from tfruns_py.tables import (
    Better,
    ComparedValue,
    Comparison,
    Difference,
    Group,
    Importance,
    Means,
    Rows,
    averaged_in,
    differences_in,
    mean_texts,
)
from tfruns_py.text import brief, exact, shortened, size, told_apart, visible

_OUTPUT_LINES = 10
_MOST_FILES = 20
_WIDEST_COMPARED = 32
_LONGEST_BAR = 40
#: Each section's title and lines.
Sections = list[tuple[str, list[str]]]


def means_listing(means: Means, better: Better, width: int) -> list[str]:
    """List each result as its mean ± its standard deviation, for as many results as fit."""
    table = means.table
    results, names = averaged_in(without_repeats(table)), list(table)
    keys = names[: names.index("count") + 1]
    headings = headings_of([*keys, *results])
    columns = [column_of(headings[name], name, table[name]) for name in keys]
    for number, name in enumerate(results):
        cells = [
            " ± ".join(filter(None, [brief(mean, 4) or "-", brief(deviation, 2)]))
            for mean, deviation in zip(table[f"{name}_mean"], table[f"{name}_std"], strict=True)
        ]
        more = [TextColumn(headings[name], cells)]
        if means.baseline:
            heading = f"against {means.baseline_label}" if means.baseline_label else ""
            more.append(TextColumn(heading, _sentences(means, name, better)))
        if number and _total_width([*columns, *more]) + len(GAP) > width:
            return [*grid(columns), f"Not shown: {listed(results[number:], most=3)}."]
        columns += more
    return grid(columns)


def describe_means(means: Means, better: Better) -> Sections:
    """Return a section for each result, which compares each configuration with the baseline."""
    sections, results = [], averaged_in(without_repeats(means.table))
    for name, heading in headings_of(results).items():
        own, spreads = means.table[f"{name}_mean"], means.table[f"{name}_std"]
        if len(results) > 1 and len({*own}) == 1 and not any(spreads):
            continue  # it is the same in every run, as a count of epochs is
        counts = means.table.get(f"{name}_count", means.table["count"])
        columns = [
            means.labels,
            mean_texts(own, spreads),
            [counted(n * (mean is not None), "run") for n, mean in zip(counts, own, strict=True)],
            _sentences(means, name, better),
        ]
        rows = grid([TextColumn("", cells) for cells in columns])[1:]
        sections.append((f"{heading}, against {means.baseline_label}", rows))
    return sections


def _sentences(means: Means, result: str, better: Better) -> list[str]:
    def sentence(group: Group, difference: Difference) -> str:
        if not means.baseline or group is means.baseline:
            return "baseline"
        is_alone = difference.diff is not None and 1 in (len(group.runs), len(means.baseline.runs))
        return difference.sentence(better.sign(result)) + " with one seed" * is_alone

    return list(map(sentence, means.groups, differences_in(means.table, result)))


def describe_run(run: Run, width: int) -> Sections:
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
        "with flags": given_flags_of(run),
        "directory": str(run.run_dir),
        "on disk": row["disk_bytes"] and size(row["disk_bytes"]),
    }
    environment = environment_facts(run, provenance)
    if provenance.packages:
        environment["packages"] = f"{len(provenance.packages):,}, which --requirements lists"
    curves = run.metrics if provenance.was_printed else {}
    printed = {name: value for name, value in run.evaluation.items() if f"eval_{name}" in curves}
    source = brief(", ".join(provenance.source))
    sections = {
        f"Run {brief(run.id)}": _pairs({name: brief(v) for name, v in facts.items() if v}),
        "Problems": [brief(problem) for problem in run.problems],
        "Evaluation": _pairs({n: v for n, v in run.evaluation.items() if n not in printed}),
        "Evaluation, from the output": _pairs(printed),
        "Metrics, from the output" if provenance.was_printed else "Metrics": _curves(run),
        "Files": _pairs(file_sizes(provenance.file_sizes, _MOST_FILES)),
        "Files that were deleted": _pairs(file_sizes(provenance.files_deleted, _MOST_FILES)),
        "Files that were not kept": _pairs(provenance.files_left_out),
        "Flags": _pairs(run.flags),
        "Flags that the script never read": [brief(name) for name in provenance.unused_flags],
        "Properties": _pairs(properties_of(run)),
        **{title: _pairs(lines) for title, lines in sections_of(run).items()},
        "Lineage": _pairs({name: each.text for name, each in relatives_of(run).items()}),
        "Model": visible(exact(run.properties.get("model"))).splitlines(),
        "Source": textwrap.wrap(source, width, break_on_hyphens=False, break_long_words=False),
        "Environment": _pairs(environment),
        "Traceback": visible(run.traceback or "").splitlines(),
        "End of output": [] if run.traceback else output.splitlines()[-_OUTPUT_LINES:],
    }
    return [(title, lines) for title, lines in sections.items() if lines]


def describe_comparison(found: Comparison, width: int) -> Sections:
    table = partial(_compared, labels=_headings(found), width=width)
    counts = {
        "flag": len(found.flags.same),
        "result": len(found.results.same),
        "input": len(found.data.same),
        "source file": len(found.same_files),
        "package": len(found.packages.same),
    }
    same = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    sections = {
        "Flags that differ": table(found.flags) or ["None."],
        "Results": table(found.results) or ["None differ."],
        "Data that differs": table(found.data),
        "Other differences": table(found.facts),
        "Packages that differ": table(found.packages),
    }
    for diff in found.diffs:
        title = f"{brief(diff.file)}, from {found.labels[0]} to {', '.join(diff.labels)}"
        sections[title] = list(map(visible, diff.lines))
    sections["The same in all"] = [same] if same else []
    return [(title, lines) for title, lines in sections.items() if lines]


def _headings(found: Comparison) -> list[str]:
    """Return each run's short id, followed by its name unless all the runs have the same."""
    names = shortened([brief(run.name or "") for run in found.runs], WIDEST_CELL)
    if len(set(names)) == 1:
        return found.labels
    return [f"{label} {name}".strip() for label, name in zip(found.labels, names, strict=True)]


def _compared(rows: Rows, labels: list[str], width: int) -> list[str]:
    """Lay out a column for each run or, if that is too wide, a row for each in several blocks."""
    if not rows.differing:
        return []
    names, texts = list(map(brief, rows.differing)), rows.texts(_WIDEST_COMPARED)
    cells = [_cells(texts[name], values) for name, values in rows.differing.items()]
    by_run = zip(labels, zip(*cells, strict=True), strict=True)
    columns = [
        TextColumn("", names),
        *(c for label, own in by_run for c in _with_notes(label, own)),
    ]
    if len(labels) == 2 or _total_width(columns) <= width:
        return grid(columns)
    blocks = [[TextColumn("", labels)]]
    for more in map(_with_notes, names, cells):
        if len(blocks[-1]) > 1 and _total_width([*blocks[-1], *more]) > width:
            blocks.append([TextColumn("", labels)])
        blocks[-1] += more
    return [line for block in blocks for line in ("", *grid(block))][1:]


def _cells(texts: list[str], values: list[ComparedValue]) -> list[tuple[str, str]]:
    """Pair each value's text with a note on its change and verdict."""
    notes = (f"{v.change} {'★ best' if v.is_best else v.verdict}".strip() for v in values)
    return list(zip(texts, notes, strict=True))


def _with_notes(heading: str, cells: Sequence[tuple[str, str]]) -> list[TextColumn]:
    """Return a column of values, and a column of their notes if there are any."""
    texts, notes = zip(*cells, strict=True)
    return [TextColumn(heading, texts), *([TextColumn("", notes)] if any(notes) else [])]


def _total_width(columns: Sequence[TextColumn]) -> int:
    return sum(column.width + len(GAP) for column in columns) - len(GAP)


def describe_importance(found: Importance, width: int) -> Sections:
    flags, shares, best = found.table.values()
    names = TextColumn("flag", [brief(name) for name in flags])
    percents = TextColumn("importance", [f"{share:.0%}" for share in shares], True)
    values = TextColumn("best run", [told_apart([v], WIDEST_CELL)[0] or "-" for v in best])
    room = width - _total_width([names, percents, values]) - len(GAP)
    eighths = [round(8 * share * min(max(room, 5), _LONGEST_BAR)) for share in shares]
    bars = TextColumn("", ["█" * (n // 8) + " ▏▎▍▌▋▊▉"[n % 8] for n in eighths])
    title = f"What mattered to {brief(found.result)}, in {counted(found.count, 'run')}"
    return [(title, grid([names, percents, bars, values]))]


def _pairs(values: Mapping[str, Any]) -> list[str]:
    width = max(map(len, values), default=0)
    lines = []
    for name, value in values.items():
        text = visible("None" if value is None else exact(value))
        text = textwrap.indent(text, " " * (width + 2))
        lines += f"{brief(name):<{width}}  {text[width + 2 :]}".splitlines()
    return lines


def _curves(run: Run) -> list[str]:
    columns = [TextColumn("", [brief(name) for name in run.metrics])]
    for heading, statistic in {"last": "value", "min": "min", "max": "max"}.items():
        values = [brief(run[Column(f"metric_{name}", statistic)]) for name in run.metrics]
        columns.append(TextColumn(heading, values, is_right_aligned=True))
    return grid(columns) if run.metrics else []
