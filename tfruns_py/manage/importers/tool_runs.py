"""A run as one tool logged it, and how the logs of several tools are merged into one run.

Logs are one run if they share a folder, if one lies in a folder that was made for the other, or if
they have the same numbers. Two runs of the same tool are never merged.
"""

import csv
import fnmatch
import hashlib
import os
import pickle
import re
import sqlite3
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from tfruns_py.common import EVENTS, Untyped, flatten, mask, mask_message, plain
from tfruns_py.display import warn
from tfruns_py.errors import TfrunsError
from tfruns_py.rundir import Curve
from tfruns_py.store import is_url, location_of
from tfruns_py.tracking import OWN_ENDING

#: The time of a point that has none. TensorBoard would drop a point whose time is NaN.
NO_TIME = -1.0
_UNREADABLE = (OSError, ValueError, RecursionError, TfrunsError, csv.Error, sqlite3.Error)
_MISSHAPEN = (LookupError, TypeError, AttributeError, OverflowError)
_SLACK_SECONDS = 60
# A tool's curves go in the folder where `train` puts them, and readers drop duplicate curves. The
# file's name has the number of points and a hash of the content, to tell whether it is new.
_CURVES_FILE = f"logs/{{tool}}/imported.{EVENTS}.{{length}}.{{digest}}{OWN_ENDING}"
#: If tools disagree, the first in this list wins: the script can fail after training completes.
_STATUSES = ("failed", "killed", "interrupted", "completed", "unknown")
# A value ends at a comma, or where an underscore, hyphen or space begins the next name.
_ASSIGNMENT = re.compile(
    r"([A-Za-z][\w.]*)=(\[[^]]*\]|[^,=]*?)(?:[,;] *|[-_ ](?=[A-Za-z][\w.]*=)|$)"
)


@dataclass(eq=False)
class ToolRun:
    """One run as one tool logged it. The same run may have been logged by other tools too."""

    #: The tool's name. If the tool logs curves, it must be in `REPORTING_LIBRARIES`.
    tool: str
    folder: Path
    #: The file that it was read from, unless it is a folder of events.
    source: Path | None = None
    #: The id that the tool gave the run, which holds wherever its files are moved.
    id: str | None = None
    #: If there is no id: text that distinguishes the run from others in the same folder.
    signature: str = ""
    #: A folder that was made for this run. Other tools' logs inside it belong to the run too.
    own_folder: Path | None = None
    #: The fields of `Record` that the files show, such as `start` and `status`.
    record: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    results: dict[str, float] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    #: The flags and results that the run later removed, with their kind. An earlier import may have
    #: recorded them.
    withdrawn: dict[str, str] = field(default_factory=dict)
    #: The files to copy for TensorBoard. They hold the curves, which are then not written again.
    files: list[Path] = field(default_factory=list)
    #: The event files that the tool was following, to which its folder has symlinks.
    followed: set[Path] = field(default_factory=set)

    def log(self, values: Mapping[str, Any], step: int, time: float = NO_TIME) -> None:
        for name, value in numbers_in(values).items():
            self.curves[name].add(step, time, value)

    def with_curves_in(self, scratch: Path) -> Self:
        """Move the curves to a file in `scratch`, so that memory holds only a few runs' curves."""
        if any(self.curves.values()):
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
                pickle.dump(dict(self.curves), file)
            self.curves = _CurvesOnDisk(list(self.curves), file.name)
        return self


class _CurvesOnDisk(Mapping[str, Curve]):
    def __init__(self, names: list[str], file: str) -> None:
        self._names, self._file = names, file

    def __getitem__(self, name: str) -> Curve:
        return _load_curves(self._file)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@lru_cache(maxsize=4)
def _load_curves(file: str) -> dict[str, Curve]:
    return dict(pickle.loads(Path(file).read_bytes()))


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


@contextmanager
def left_out_if_damaged(source: object) -> Iterator[None]:
    try:
        yield
    except (*_UNREADABLE, *_MISSHAPEN) as error:
        cause = f"it is not as its tool writes it ({error!r})"
        cause = str(error) if isinstance(error, _UNREADABLE) else cause
        warn(mask_message(f"Left out {source}: {' '.join(cause.split()).rstrip('.')}."))


def warn_cut_short(file: Path) -> None:
    warn(f"{file} is cut short or damaged. What comes before the fault was read.")


def group_by_run(found: list[ToolRun]) -> list[list[ToolRun]]:
    """Group the tool runs that are logs of the same real run. Each group keeps the given order."""
    # Of several copies of one log, as in checkpoints, only the longest counts.
    by_size = sorted(found, key=_count_points)
    longest = {(t.tool, t.id or t.folder, t.signature, t.record.get("start")): t for t in by_size}
    place = {tool_run: number for number, tool_run in enumerate(found)}
    run_of = {tool_run: [tool_run] for tool_run in sorted(longest.values(), key=place.__getitem__)}
    beside: dict[Path, list[ToolRun]] = defaultdict(list)
    inside: dict[Path | None, list[ToolRun]] = defaultdict(list)
    for tool_run in run_of:
        beside[tool_run.folder].append(tool_run)
        for folder in (tool_run.folder, *tool_run.folder.parents):
            inside[folder].append(tool_run)

    def unite(*tool_runs: ToolRun) -> bool:
        run = sorted({part for one in tool_runs for part in run_of[one]}, key=place.__getitem__)
        if is_one := len({tool_run.tool for tool_run in run}) == len(run):
            run_of.update(dict.fromkeys(run, run))
        return is_one

    def unite_folder(tool_run: ToolRun) -> bool:
        return unite(*beside[tool_run.folder], *inside[tool_run.own_folder])

    innermost_first = sorted(run_of, key=lambda tool_run: tool_run.folder, reverse=True)
    crowded = [tool_run for tool_run in innermost_first if not unite_folder(tool_run)]
    with_file = {file: tool_run for tool_run in run_of for file in tool_run.files}
    for tool_run in list(run_of):
        for file in sorted(with_file.keys() & tool_run.followed):
            unite(tool_run, with_file[file])
    for pair in sorted(_with_the_same_numbers(list(run_of)), key=_distance):
        unite(*pair)
    runs, shared = {run[0]: run for run in run_of.values()}, set()
    # A dated Hydra folder was used once, so its config holds for each run in it, such as folds.
    for job in (t for t in crowded if t.tool == "hydra" and t.record.get("start")):
        for run in (runs[first] for first in {run_of[t][0] for t in inside[job.folder]}):
            if all(tool_run.tool != "hydra" for tool_run in run):
                run.append(replace(job, folder=run[0].folder))
        shared.add(job)
    return sorted(
        (runs[first] for first in runs.keys() - shared),
        key=lambda run: (run[0].folder, place[run[0]]),
    )


def _as_float32(values: Sequence[float]) -> frozenset[int]:
    """The bits of values as float32, which is all that some tools keep."""
    return frozenset(array("I", array("f", values).tobytes()))


def _with_the_same_numbers(tool_runs: list[ToolRun]) -> Iterator[tuple[ToolRun, ToolRun]]:
    """Pairs in which the second has the values of each curve of the first, under any name."""
    starting_with = defaultdict(set)
    for tool_run in tool_runs:
        for curve in tool_run.curves.values():
            starting_with[_as_float32(curve.values[:1])].add(tool_run)
    for one in filter(_has_unround_numbers, tool_runs):
        firsts = (_as_float32(curve.values[:1]) for curve in one.curves.values())
        rivals = min((starting_with[first] for first in firsts), key=len)
        for other in (t for t in rivals if t.tool != one.tool and not _differ(one, t)):
            theirs = [_as_float32(curve.values) for curve in other.curves.values()]
            ours = (_as_float32(curve.values) for curve in one.curves.values())
            if all(any(values <= those for those in theirs) for values in ours):
                yield one, other


def _has_unround_numbers(tool_run: ToolRun) -> bool:
    """Whether any value has over three digits. Many runs share round ones, such as epochs."""
    values = (value for curve in tool_run.curves.values() for value in curve.values)
    return any(abs(value - float(f"{value:.3g}")) > abs(value) / 1e6 for value in values)


def _differ(one: ToolRun, other: ToolRun) -> bool:
    """Whether times or numeric flags show that these are two runs, as with a seeded repeat."""
    starts, ends = ([t.record.get(at) or 0 for t in (one, other)] for at in ("start", "end"))
    if all(starts + ends) and max(starts) > min(ends) + _SLACK_SECONDS:
        return True
    ours, theirs = numbers_in(one.flags), numbers_in(other.flags)
    return any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())


def _distance(pair: tuple[ToolRun, ToolRun]) -> tuple[Any, ...]:
    one, other = pair
    shared = Path(os.path.commonpath([one.folder, other.folder]))
    apart = abs((one.record.get("start") or 0) - (other.record.get("start") or 0))
    return -len(shared.parts), one.folder.name != other.folder.name, apart, one.folder, other.folder


@dataclass(frozen=True)
class MergedRun:
    """Everything that an import writes for one run."""

    name: str
    tool_runs: list[ToolRun]
    record: dict[str, Any]
    #: Its journal's lines, by kind.
    notes: dict[str, dict[str, Any]]
    #: The files to copy and the curves to write, by their paths in the run.
    copies: dict[str, Path]
    curves: dict[str, Mapping[str, Curve]]

    @property
    def folder(self) -> Path:
        return self.tool_runs[0].folder

    def is_in(self, sizes: Mapping[str, int]) -> bool:
        """Whether a stored run, whose files have these `sizes`, already has all of this run."""
        has_copies = all(sizes.get(c, -1) >= file.stat().st_size for c, file in self.copies.items())
        return has_copies and not self.new_curves(sizes)

    def new_curves(self, sizes: Mapping[str, int]) -> dict[str, Mapping[str, Curve]]:
        """The curve files that the stored run lacks. A shorter one never replaces a longer one."""

        def is_outgrown(file: str) -> bool:
            stored = fnmatch.filter(sizes, file.rsplit(".", 3)[0] + ".*")
            return any(other.rsplit(".", 2)[0] > file.rsplit(".", 2)[0] for other in stored)

        return {f: c for f, c in self.curves.items() if not (f in sizes or is_outgrown(f))}


def merge(run: list[ToolRun], top: Path) -> MergedRun:
    """Merge what several tools logged of one run. `top` is the folder being imported."""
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
    for given in (*(tool_run.flags for tool_run in reversed(run)), in_names):
        own = flatten(plain(given))
        flags |= {n: v for n, v in own.items() if not {n, n.replace("/", ".")} & flags.keys()}
    results = {name: value for tool_run in run for name, value in tool_run.results.items()}
    properties = {"imported_from": origin_of(folder, top)}
    properties |= {name: v for tool_run in run for name, v in tool_run.properties.items() if v}
    notes = {"flags": mask(flags), "evaluation": results, "properties": properties}
    if withdrawn := {name: kind for tool_run in run for name, kind in tool_run.withdrawn.items()}:
        notes = {"withdrawn": withdrawn, **notes}

    copies = {f"logs/{_name_in(first.folder, file)}": file for file in first.files}
    curves = {_curves_file(tool_run): tool_run.curves for tool_run in run if not tool_run.files}
    return MergedRun(name, run, record, notes, copies, curves)


def origin_of(folder: Path, top: Path) -> str:
    """A folder's path, or its URL if `top` is the local copy of one."""
    url = location_of(top)
    return url + folder.as_posix()[len(str(top)) :] if is_url(url) else str(folder)


def digest(*parts: bytes) -> str:
    return hashlib.blake2b(b"".join(parts), digest_size=6).hexdigest()


def _name_in(folder: Path, file: Path) -> str:
    """An event file's path in the run. A later attempt's files go beside the first attempt's."""
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name


def _count_points(tool_run: ToolRun) -> int:
    return sum(len(curve.steps) for curve in tool_run.curves.values())


def _curves_file(tool_run: ToolRun) -> str:
    curves, length = tool_run.curves, f"{_count_points(tool_run):012}"
    facts = ascii([tool_run.record, tool_run.flags, tool_run.results, list(curves)]).encode()
    points = (curve.steps.tobytes() + curve.values.tobytes() for curve in curves.values())
    return _CURVES_FILE.format(tool=tool_run.tool, length=length, digest=digest(facts, *points))
