"""Compares runs with the first of them: flags, results, inputs, packages and source code."""

import difflib
import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfruns_py.common import RunPaths
from tfruns_py.errors import QueryError
from tfruns_py.lineage import stages_of
from tfruns_py.query import Run, columns_of, without_repeats
from tfruns_py.rundir import RESULT_PREFIXES, SHORT, Version, source_texts
from tfruns_py.store import store_of
from tfruns_py.tables.results import Better, best_indices, better_in, results_of, verdict
from tfruns_py.text import short_ids, shortened, size, told_apart

MOST_DIFF_LINES = 2000


@dataclass(frozen=True)
class ComparedValue:
    text: str
    change: str = ""
    #: `better` or `worse` than the first run, if we know which way is better for this result.
    verdict: str = ""
    #: Whether this is the best value among the completed runs. Set only for three runs or more.
    is_best: bool = False


@dataclass(frozen=True)
class Rows:
    differing: dict[str, list[ComparedValue]]
    same: dict[str, str]

    def texts(self, width: int) -> dict[str, list[str]]:
        """Return the differing values, each shortened to `width` characters."""
        rows = self.differing.items()
        return {name: shortened([value.text for value in row], width) for name, row in rows}


@dataclass(frozen=True)
class Diff:
    #: The short ids of the runs that have this same change.
    labels: list[str]
    file: str
    lines: list[str]


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]
    labels: list[str]
    flags: Rows
    results: Rows
    facts: Rows
    #: The version of each input that the runs read, by its path.
    data: Rows
    packages: Rows
    diffs: list[Diff]
    same_files: list[str]
    better: Better


def make_comparison(runs: Sequence[Run]) -> Comparison:
    if len(runs) < 2:
        raise QueryError(f"A comparison needs two runs or more, and this selects {len(runs)}.")
    ids = [run.id for run in runs]
    labels, saved = short_ids(ids, among=ids), [run.provenance for run in runs]
    facts = [
        {name: run[name] for name in ("status", "script", "git_commit", "host")}
        | {"Python": found.python, "GPUs": found.gpus or None}
        for run, found in zip(runs, saved, strict=True)
    ]
    flags = _rows([run.flags for run in runs])
    for run, own in zip(runs, facts, strict=True):
        if not flags.differing:  # the script may have read an argument that is not a flag
            own["arguments"] = shlex.join(run.command[1:]) or None
        apart = stages_of(run.run_dir)[0].lineage.properties()  # these are compared elsewhere
        apart["model"] = run.properties.get("model")
        own |= {"prop_" * (n in own) + n: v for n, v in run.properties.items() if apart.get(n) != v}
    first, *others = map(source_texts, (RunPaths(run.run_dir) for run in runs), saved)
    edits = defaultdict(list)
    for label, other in zip(labels[1:], others, strict=True):
        for file in sorted({*first, *other}) if first and other else ():
            if first.get(file) != other.get(file):
                edits[file, other.get(file)].append(label)
    better = better_in(store_of(runs[0].run_dir))
    has_packages = all(found.packages for found in saved)
    return Comparison(
        runs,
        labels,
        flags,
        _rows(_results(runs), better, [run.status for run in runs]),
        _rows([{name: v for name, v in row.items() if v is not None} for row in facts]),
        _rows(_data(runs)),
        _rows([found.packages for found in saved if has_packages]),
        [Diff(own, file, _diff(first.get(file), text)) for (file, text), own in edits.items()],
        sorted(file for file in first if all(other.get(file) == first[file] for other in others)),
        better,
    )


def _data(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Describe each run's inputs, by path. The same version of a file gets the same text.

    For a run whose lineage was not recorded, every input is `not recorded`.
    """
    seen: dict[str, list[tuple[Version, str]]] = defaultdict(list)
    rows = [defaultdict[str, list[str]](list) for _ in runs]
    lineages = [stages_of(run.run_dir) for run in runs]
    for row, stages in zip(rows, lineages, strict=True):
        for read in (*(stages[0].lineage.reads or ()), *(r for s in stages[1:] for r in s.reads)):
            text = "not measured"
            if version := read.version:
                own = f"{version.fingerprint[:SHORT]}, {size(version.size)}"
                if read.is_checkpoint and read.written_by:
                    own += f", from {read.written_by[-4:]}"
                text = next((text for each, text in seen[read.key] if each.is_same(version)), own)
                seen[read.key].append((version, text))
            row[read.key] += [text] if text not in row[read.key] else []
    unknown = dict.fromkeys(seen, "not recorded")
    texts = [{key: " and ".join(own) for key, own in row.items()} for row in rows]
    is_known = [stages[0].lineage.reads is not None for stages in lineages]
    return [own if known else unknown for own, known in zip(texts, is_known, strict=True)]


def _results(runs: Sequence[Run]) -> list[dict[str, float]]:
    """Return each run's results by heading. A curve's heading has no `metric_` prefix."""
    table, rows = without_repeats(results_of(runs)), [dict[str, float]() for _ in runs]
    for name, values in table.items():
        curve = name.removeprefix("metric_")
        heading = name if curve.startswith(RESULT_PREFIXES) else curve
        for row, value in zip(rows, values, strict=True):
            row |= {} if value is None else {heading: value}
    return rows


def _rows(
    rows: Sequence[Mapping[str, Any]], better: Better | None = None, statuses: Sequence[str] = ()
) -> Rows:
    differing, same = {}, {}
    for name, values in columns_of(rows).items():
        texts = [
            "-" if name not in row else "None" if row[name] is None else text or "[]"
            for row, text in zip(rows, told_apart(values), strict=True)
        ]
        if len(set(texts)) == 1:
            same[name] = texts[0]
        elif better is None:
            differing[name] = list(map(ComparedValue, texts))
        else:
            differing[name] = list(_judged(better.sign(name), texts, values, statuses))
    return Rows(differing, same)


def _judged(
    sign: int, texts: list[str], values: list[Any], statuses: Sequence[str]
) -> Iterator[ComparedValue]:
    first, best = values[0], best_indices(sign, values, statuses) if len(values) > 2 else []
    for index, (text, value) in enumerate(zip(texts, values, strict=True)):
        change = judgement = ""
        if first is not None and value is not None and value != first:
            change = f"{value - first:+.3g}" if math.isfinite(value - first) else ""
            judgement = verdict(sign, [first, value], [statuses[0], statuses[index]])
        yield ComparedValue(text, change, judgement, index in best)


def _diff(before: str | None, after: str | None) -> list[str]:
    old, new = (before or "").splitlines(), (after or "").splitlines()
    lines = list(difflib.unified_diff(old, new, lineterm=""))[2:] or ["@@ Only line ends differ."]
    rest = len(lines) - MOST_DIFF_LINES
    return [*lines[:MOST_DIFF_LINES], f"@@ And {rest:,} more lines."] if rest > 0 else lines
