"""Finding the run that an earlier import made of logs that have since been moved or renamed.

An imported run's id comes from its start and its path. The start stays the same, so the runs of
that second, or the undated ones, are compared by what they hold.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from tfruns_py.common import EVENTS, RunPaths, flatten, plain
from tfruns_py.manage.importers.joined import Joined
from tfruns_py.manage.importers.trace import Trace
from tfruns_py.rundir import Curve, read_event_file, read_journal
from tfruns_py.store import Store, fetch, new_id

UNDATED = "undated"


class EarlierImports:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_first_points = cache(self._read_first_points)

    def with_events_of(self, run: Joined, traces: Sequence[Trace]) -> list[Path]:
        """The runs that have its event files, as they were before or after they grew."""

        def has_them(run_dir: Path) -> bool:
            fetch([run_dir])
            shared = [n for n in self._store.file_sizes(run_dir) if EVENTS in n and n in run.copies]
            fetch([run_dir], lambda _: bool(shared))
            return bool(shared) and all(_begin_alike(run_dir / n, run.copies[n]) for n in shared)

        times = _times(run, traces) - {UNDATED} if run.copies else ()
        return [run_dir for time in times for run_dir in self._by_time[time] if has_them(run_dir)]

    def with_numbers_of(self, run: Joined, traces: Sequence[Trace]) -> list[Path]:
        """The runs that have its flags and the curves of one of its tools, the nearest first."""
        flags = {name for trace in traces for name in flatten(plain(trace.flags))}
        ours = {name: value for name, value in run.notes["flags"].items() if name in flags}

        def has_them(run_dir: Path, file: Path, trace: Trace) -> bool:
            theirs = read_journal(RunPaths(run_dir)).flags
            has_flags = json.dumps({name: theirs.get(name) for name in ours}) == json.dumps(ours)
            return has_flags and _agree(read_event_file(file).curves, trace.curves)

        own = [trace for trace in traces if not (trace.id or trace.files)]
        found = [
            (file.relative_to(run_dir).as_posix() not in run.curves, run_dir)
            for trace in own
            for time in _times(run, traces)
            for run_dir, file in self._by_first_points(time)[trace.tool, _first(trace.curves)]
            if has_them(run_dir, file, trace)
        ]
        return [run_dir for _, run_dir in sorted(found)]

    @cached_property
    def _by_time(self) -> dict[str, list[Path]]:
        runs = defaultdict(list)
        for archived in (False, True):
            for run_dir in sorted(self._store.folder(archived).glob("*-*")):
                runs[_time_in(run_dir.name)].append(run_dir)
        return runs

    def _read_first_points(self, time: str) -> dict[tuple[str, str], list[tuple[Path, Path]]]:
        """By tool and first point, each run of that time and the newest file of its curves."""
        runs = defaultdict(list)
        for run_dir in self._by_time[time]:
            fetch([run_dir], lambda name: "/imported." in name)
            files = sorted(run_dir.glob(f"logs/*/imported.{EVENTS}.*"))
            for tool, file in {file.parent.name: file for file in files}.items():
                runs[tool, _first(read_event_file(file).curves)].append((run_dir, file))
        return runs


def _times(run: Joined, traces: Sequence[Trace]) -> set[str]:
    """How the id of a run of these traces may begin."""
    starts = {record.get("start") for record in (run.record, *(trace.record for trace in traces))}
    return {_time_in(new_id(start)) if start else UNDATED for start in starts}


def _time_in(run_id: str) -> str:
    return UNDATED if run_id.startswith(UNDATED) else run_id.rpartition("-")[0]


def _first(curves: Mapping[str, Curve]) -> str:
    """The first point that was logged."""
    return repr(next(((name, c.steps[0], c.values[0]) for name, c in curves.items()), None))


def _agree(stored: Mapping[str, Curve], found: Mapping[str, Curve]) -> bool:
    """Whether the curves are the same as far as both go."""
    pairs = [(stored[name], found[name]) for name in stored if name in found]
    return all(
        one[: len(other)].tobytes() == other[: len(one)].tobytes()
        for a, b in pairs
        for one, other in ((a.steps, b.steps), (a.values, b.values))
    )


def _begin_alike(copy: Path, file: Path) -> bool:
    """Not by their bytes, since a copy has its secrets masked."""
    stored, found = read_event_file(copy), read_event_file(file)
    return stored.started == found.started and _agree(stored.curves, found.curves)
