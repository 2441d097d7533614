"""One run, made of the traces that several tools left of it."""

import fnmatch
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS, Untyped, flatten, mask, plain
from tfruns_py.manage.importers.trace import Trace
from tfruns_py.rundir import Curve
from tfruns_py.tracking import OWN_ENDING

# A tool's curves go in the folder where `train` puts them, and reading drops those that repeat.
# The name has the number of points and a digest of the trace, which tell whether it is new.
_CURVES_FILE = f"logs/{{tool}}/imported.{EVENTS}.{{length}}.{{digest}}{OWN_ENDING}"
#: Where tools disagree, the earlier is taken: training can complete, and the script then fail.
_STATUSES = ("failed", "killed", "interrupted", "completed", "unknown")
# A value ends at a comma, or where an underscore, hyphen or space begins the next name.
_ASSIGNMENT = re.compile(
    r"([A-Za-z][\w.]*)=(\[[^]]*\]|[^,=]*?)(?:[,;] *|[-_ ](?=[A-Za-z][\w.]*=)|$)"
)


@dataclass(frozen=True)
class Joined:
    name: str
    folder: Path
    #: The number of curves in the trace that has the most.
    most_curves: int
    record: dict[str, Any]
    #: Its journal's lines, by kind.
    notes: dict[str, dict[str, Any]]
    #: The files to copy and the curves to write, by their paths in the run.
    copies: dict[str, Path]
    curves: dict[str, Mapping[str, Curve]]
    #: The files and folders that it was read from.
    sources: list[Path]

    def is_in(self, sizes: Mapping[str, int]) -> bool:
        """Whether a run with files of these sizes has all that this one has."""
        has_copies = all(sizes.get(c, -1) >= file.stat().st_size for c, file in self.copies.items())
        return has_copies and not self.new_curves(sizes)

    def new_curves(self, sizes: Mapping[str, int]) -> dict[str, Mapping[str, Curve]]:
        """Those that the run lacks. An old checkpoint must not replace a longer history."""

        def is_outgrown(file: str) -> bool:
            stored = fnmatch.filter(sizes, file.rsplit(".", 3)[0] + ".*")
            return any(other.rsplit(".", 2)[0] > file.rsplit(".", 2)[0] for other in stored)

        return {f: c for f, c in self.curves.items() if not (f in sizes or is_outgrown(f))}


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
    if withdrawn := {name: kind for trace in run for name, kind in trace.withdrawn.items()}:
        notes = {"withdrawn": withdrawn, **notes}

    copies = {f"logs/{_name_in(first.folder, file)}": file for file in first.files}
    curves = {_curves_file(trace): trace.curves for trace in run if not trace.files}
    most_curves = max(len(trace.curves) for trace in run)
    sources = [trace.source or trace.folder for trace in run]
    return Joined(name, first.folder, most_curves, record, notes, copies, curves, sources)


def digest(*parts: bytes) -> str:
    return hashlib.blake2b(b"".join(parts), digest_size=6).hexdigest()


def _name_in(folder: Path, file: Path) -> str:
    """A later attempt's events lie in another folder, and go beside those that they continue."""
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name


def _curves_file(trace: Trace) -> str:
    shown = ascii([trace.record, trace.flags, trace.results, list(trace.curves)]).encode()
    points = (curve.steps.tobytes() + curve.values.tobytes() for curve in trace.curves.values())
    length = sum(len(curve.steps) for curve in trace.curves.values())
    return _CURVES_FILE.format(
        tool=trace.tool, length=f"{length:012}", digest=digest(shown, *points)
    )
