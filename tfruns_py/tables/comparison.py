"""What differs between some runs and the first of them."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfruns_py.errors import QueryError
from tfruns_py.layout import RunPaths
from tfruns_py.query import Run, columns_of
from tfruns_py.rundir import source_texts
from tfruns_py.store import store_of
from tfruns_py.tables.better import Better, better_in
from tfruns_py.tables.short_names import differing_columns, short_ids
from tfruns_py.tables.text import brief

MOST_DIFF_LINES = 2000


@dataclass(frozen=True)
class ComparedValue:
    text: str
    change: str = ""
    #: `better` or `worse` than the first run, where the result's name tells which way is up.
    verdict: str = ""


@dataclass(frozen=True)
class Rows:
    differing: dict[str, list[ComparedValue]]
    same: dict[str, str]


@dataclass(frozen=True)
class Diff:
    label: str
    file: str
    lines: list[str]


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]
    labels: list[str]
    flags: Rows
    results: Rows
    facts: Rows
    packages: Rows
    diffs: list[Diff]
    same_files: list[str]


def make_comparison(runs: Sequence[Run]) -> Comparison:
    if len(runs) < 2:
        raise QueryError(f"A comparison needs two runs or more, and this selects {len(runs)}.")
    ids = [run.id for run in runs]
    labels, saved = short_ids(ids, among=ids), [run.provenance for run in runs]
    results = [{f"eval_{n}": v for n, v in run.evaluation.items()} | run.metrics for run in runs]
    facts = [
        {name: run[name] for name in ("status", "script", "git_commit", "host")}
        | {"Python": found.python, "GPUs": found.gpus or None}
        | {name: value for name, value in run.properties.items() if name != "model"}
        for run, found in zip(runs, saved, strict=True)
    ]
    first, *others = map(source_texts, (RunPaths(run.run_dir) for run in runs), saved)
    diffs = [
        Diff(label, file, _diff(first.get(file), other.get(file)))
        for label, other in zip(labels[1:], others, strict=True)
        for file in sorted({*first, *other})
        if first and other and first.get(file) != other.get(file)
    ]
    has_packages = all(found.packages for found in saved)
    return Comparison(
        runs,
        labels,
        _rows([run.flags for run in runs]),
        _rows(results, better_in(store_of(runs[0].run_dir))),
        _rows([{name: v for name, v in row.items() if v is not None} for row in facts]),
        _rows([found.packages for found in saved if has_packages]),
        diffs,
        sorted(file for file in first if all(other.get(file) == first[file] for other in others)),
    )


def _rows(rows: Sequence[Mapping[str, Any]], better: Better | None = None) -> Rows:
    def text(row: Mapping[str, Any], name: str) -> str:
        return "-" if name not in row else "None" if row[name] is None else brief(row[name])

    table = columns_of(rows)
    differing = differing_columns(table)
    return Rows(
        {
            name: [
                ComparedValue(
                    text(row, name),
                    *(_change(better.sign(name), table[name][0], value) if better else ()),
                )
                for row, value in zip(rows, table[name], strict=True)
            ]
            for name in differing
        },
        {name: text(rows[0], name) for name in table if name not in differing},
    )


def _change(up: int, first: float | None, value: float | None) -> tuple[str, ...]:
    if first is None or value is None or value == first or not math.isfinite(value - first):
        return ()
    verdict = "better" if up * (value - first) > 0 else "worse"
    return f"{value - first:+.3g}", verdict if up else ""


def _diff(before: str | None, after: str | None) -> list[str]:
    old, new = (before or "").splitlines(), (after or "").splitlines()
    lines = list(difflib.unified_diff(old, new, lineterm=""))[2:] or ["@@ Only line ends differ."]
    rest = len(lines) - MOST_DIFF_LINES
    return [*lines[:MOST_DIFF_LINES], f"@@ And {rest:,} more lines."] if rest > 0 else lines
