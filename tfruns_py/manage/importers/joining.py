"""Telling which traces one run left.

Traces of different tools are one run if they share a folder, if one lies in a folder that was
made for the other, or if they hold the same numbers. No run has two traces of one tool.
"""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.manage.importers.trace import Trace, numbers_in

_SLACK_SECONDS = 60


def runs_of(found: list[Trace]) -> list[list[Trace]]:
    """Each run's traces, in the order in which they were found."""
    # A trace that is there several times, as in checkpoints, counts where it is longest.
    by_size = sorted(found, key=lambda trace: sum(len(c.steps) for c in trace.curves.values()))
    longest = {(t.tool, t.id or t.folder, t.mark, t.record.get("start")): t for t in by_size}
    place = {trace: number for number, trace in enumerate(found)}
    run_of = {trace: [trace] for trace in sorted(longest.values(), key=place.__getitem__)}
    beside: dict[Path, list[Trace]] = defaultdict(list)
    inside: dict[Path | None, list[Trace]] = defaultdict(list)
    for trace in run_of:
        beside[trace.folder].append(trace)
        for folder in (trace.folder, *trace.folder.parents):
            inside[folder].append(trace)

    def unite(*traces: Trace) -> bool:
        run = sorted({part for one in traces for part in run_of[one]}, key=place.__getitem__)
        if is_one := len({trace.tool for trace in run}) == len(run):
            run_of.update(dict.fromkeys(run, run))
        return is_one

    def unite_folder(trace: Trace) -> bool:
        return unite(*beside[trace.folder], *inside[trace.home])

    innermost_first = sorted(run_of, key=lambda trace: trace.folder, reverse=True)
    crowded = [trace for trace in innermost_first if not unite_folder(trace)]
    with_file = {file: trace for trace in run_of for file in trace.files}
    for trace in list(run_of):
        for file in sorted(with_file.keys() & trace.followed):
            unite(trace, with_file[file])
    for pair in sorted(_with_the_same_numbers(list(run_of)), key=_distance):
        unite(*pair)
    runs, shared = {run[0]: run for run in run_of.values()}, set()
    # A dated Hydra folder was used once, so its config holds for each run in it, such as folds.
    for job in (t for t in crowded if t.tool == "hydra" and t.record.get("start")):
        for run in (runs[first] for first in {run_of[t][0] for t in inside[job.folder]}):
            if all(trace.tool != "hydra" for trace in run):
                run.append(replace(job, folder=run[0].folder))
        shared.add(job)
    return sorted(
        (runs[first] for first in runs.keys() - shared),
        key=lambda run: (run[0].folder, place[run[0]]),
    )


def _narrow(values: Sequence[float]) -> frozenset[int]:
    """The bits of values as float32, which is all that some tools keep."""
    return frozenset(array("I", array("f", values).tobytes()))


def _with_the_same_numbers(traces: list[Trace]) -> Iterator[tuple[Trace, Trace]]:
    """Pairs in which the second has the values of each curve of the first, under any name."""
    starting_with = defaultdict(set)
    for trace in traces:
        for curve in trace.curves.values():
            starting_with[_narrow(curve.values[:1])].add(trace)
    for one in filter(_is_telling, traces):
        rivals = min((starting_with[_narrow(c.values[:1])] for c in one.curves.values()), key=len)
        for other in (t for t in rivals if t.tool != one.tool and not _differ(one, t)):
            theirs = [_narrow(curve.values) for curve in other.curves.values()]
            ours = (_narrow(curve.values) for curve in one.curves.values())
            if all(any(values <= those for those in theirs) for values in ours):
                yield one, other


def _is_telling(trace: Trace) -> bool:
    """Whether it has more than round numbers, such as epochs and rates, which many runs share."""
    values = (value for curve in trace.curves.values() for value in curve.values)
    return any(abs(value - float(f"{value:.3g}")) > abs(value) / 1e6 for value in values)


def _differ(one: Trace, other: Trace) -> bool:
    """Whether their times or numeric flags show two runs, as when a script is seeded."""
    starts, ends = ([t.record.get(at) or 0 for t in (one, other)] for at in ("start", "end"))
    if all(starts + ends) and max(starts) > min(ends) + _SLACK_SECONDS:
        return True
    ours, theirs = numbers_in(one.flags), numbers_in(other.flags)
    return any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())


def _distance(pair: tuple[Trace, Trace]) -> tuple[Any, ...]:
    one, other = pair
    shared = Path(os.path.commonpath([one.folder, other.folder]))
    apart = abs((one.record.get("start") or 0) - (other.record.get("start") or 0))
    return -len(shared.parts), one.folder.name != other.folder.name, apart, one.folder, other.folder
