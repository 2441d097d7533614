"""Telling which traces one run left, and making one set of flags and curves of them.

Traces of different tools are one run if they share a folder, if one lies in a folder that was
made for the other, or if they hold the same numbers. No run has two traces of one tool.
"""

import fnmatch
import hashlib
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.layout import EVENTS, Untyped, flatten, mask, plain
from tfruns_py.manage.importers.trace import Trace, numbers_in
from tfruns_py.record import OWN_ENDING
from tfruns_py.rundir import Curve

_SLACK_SECONDS = 60
_CURVES_FILE = f"logs/imported.{EVENTS}.{{}}{OWN_ENDING}"
#: Where tools disagree, the earlier is taken: training can complete, and the script then fail.
_STATUSES = ("failed", "killed", "interrupted", "completed", "unknown")
# A value ends at a comma, or where an underscore, hyphen or space begins the next name.
_ASSIGNMENT = re.compile(
    r"([A-Za-z][\w.]*)=(\[[^]]*\]|[^,=]*?)(?:[,;] *|[-_ ](?=[A-Za-z][\w.]*=)|$)"
)


@dataclass(frozen=True)
class Joined:
    """A run as it is to be stored."""

    name: str
    record: dict[str, Any]
    #: Its journal's lines, by kind.
    notes: dict[str, dict[str, Any]]
    #: The files to copy, by their paths in the run.
    copies: dict[str, Path]
    #: The curves that those lack, and their file. Its name has the number of points that the
    #: other tools logged, and a digest of all that they show.
    curves: dict[str, Curve]
    curves_file: str | None
    curve_count: int

    def is_in(self, sizes: Mapping[str, int]) -> bool:
        """Whether a run with these files has all of it, or more than an old checkpoint shows."""
        if any(sizes.get(copy, -1) < file.stat().st_size for copy, file in self.copies.items()):
            return False
        if self.curves_file is None or self.curves_file in sizes:
            return True
        up_to_length = self.curves_file.rsplit(".", 2)[0]
        stored = fnmatch.filter(sizes, _CURVES_FILE.format("*"))
        return any(name.rsplit(".", 2)[0] > up_to_length for name in stored)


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


def join(run: list[Trace], top: Path, origin_of: Callable[[Path], str]) -> Joined:
    """One run of the traces that were found below `top`."""
    first = run[0]
    folder = min(t.folder for t in run if first.folder.is_relative_to(t.folder))
    path = folder.relative_to(top.parent) if folder.is_relative_to(top) else Path(folder.name)
    record = {name: v for t in run for name, v in t.record.items() if v not in (None, "", [])}
    if timed := [t.record for t in run if t.record.get("start") and t.record.get("end")]:
        record |= {"start": min(r["start"] for r in timed), "end": max(r["end"] for r in timed)}
    if statuses := {t.record.get("status") for t in run} & set(_STATUSES):
        record["status"] = min(statuses, key=_STATUSES.index)
    name = mask(record.pop("name", path.as_posix()))

    flags: dict[str, Any] = {}
    parts = first.folder.parts[len(top.parent.parts) :]
    in_names = {flag: Untyped(text) for part in parts for flag, text in _ASSIGNMENT.findall(part)}
    for given in (*(trace.flags for trace in reversed(run)), in_names):
        own = flatten(plain(given))
        flags |= {n: v for n, v in own.items() if not {n, n.replace("/", ".")} & flags.keys()}
    results = {name: value for trace in run for name, value in trace.results.items()}
    properties = {"imported_from": origin_of(folder)}
    properties |= {name: v for trace in run for name, v in trace.properties.items() if v}
    notes = {"flags": mask(flags), "evaluation": results, "properties": properties}

    curves = _curves(run)
    count = len(curves)
    if first.files:
        curves = {n: curve for n, curve in curves.items() if curve is not first.curves.get(n)}
    points = (n.encode() + c.steps.tobytes() + c.values.tobytes() for n, c in curves.items())
    shown = ascii([record, results, [trace.flags for trace in run if not trace.files]])
    length = sum(len(c.steps) for trace in run if not trace.files for c in trace.curves.values())
    version = f"{length:012}.{digest(shown.encode(), *points)}"
    copies = {f"logs/{file.relative_to(first.folder).as_posix()}": file for file in first.files}
    is_only_events = bool(copies) and len(run) == 1
    return Joined(
        name,
        record,
        notes,
        copies,
        curves,
        None if is_only_events else _CURVES_FILE.format(version),
        count,
    )


def digest(*parts: bytes) -> str:
    return hashlib.blake2b(b"".join(parts), digest_size=6).hexdigest()


def _curves(run: list[Trace]) -> dict[str, Curve]:
    """A curve that several tools logged comes once, under the first one's name."""
    curves: dict[str, Curve] = {}
    for trace in sorted(run, key=lambda trace: bool(trace.id)):  # a tracker is only handed them
        earlier = dict(curves)
        for name, curve in trace.curves.items():
            if (twin := _twin(name, curve, earlier, share=0.5)) is None:
                curves[f"{trace.tool}/{name}" if name in earlier else name] = curve
            elif len(curve.steps) > len(curves[twin].steps):
                curves[twin] = curve
    return curves


def _twin(name: str, curve: Curve, others: dict[str, Curve], share: float) -> str | None:
    """The curve with a like name, as `train/loss` is to `loss`, and a `share` of its values."""
    for other in sorted(others, key=lambda other: other != name):
        if _words(name) <= _words(other) or _words(other) <= _words(name):
            fewer, more = sorted([_narrow(curve.values), _narrow(others[other].values)], key=len)
            if len(fewer & more) >= share * len(fewer) and (other == name or fewer <= more):
                return other
    return None


@cache
def _words(name: str) -> frozenset[str]:
    return frozenset(re.split(r"[\W_]", name.lower()))


def _narrow(values: Sequence[float]) -> frozenset[int]:
    """The bits of values as float32, which is all that some tools keep."""
    return frozenset(array("I", array("f", values).tobytes()))


def _with_the_same_numbers(traces: list[Trace]) -> Iterator[tuple[Trace, Trace]]:
    """Pairs in which the second has every curve of the first, and nothing speaks against them."""
    starting_with = defaultdict(set)
    for trace in traces:
        for curve in trace.curves.values():
            starting_with[_narrow(curve.values[:1])].add(trace)
    for one in traces:
        # Round numbers, such as epochs and rates, are the same in many runs.
        if any(
            abs(v - float(f"{v:.3g}")) > abs(v) / 1e6 for c in one.curves.values() for v in c.values
        ):
            rivals = min(
                (starting_with[_narrow(c.values[:1])] for c in one.curves.values()), key=len
            )
            for other in (t for t in rivals if t.tool != one.tool and not _differ(one, t)):
                if all(
                    _twin(name, curve, other.curves, share=1) for name, curve in one.curves.items()
                ):
                    yield one, other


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
