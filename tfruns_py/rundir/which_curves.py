"""Decides which curves a run has, for its row, `history`, pages, plots and the board alike.

1. A run has the curves that its script logged in event files or, if it logged none, the curves that
   it printed. Curves of inner runs are left out, and so is a printed result that was also logged.
2. A run from R also has the curves in R's history, which replace any of the same name.
3. An evaluation adds the curves whose labelled names the run does not have, and the latest
   evaluation wins. It stops counting once the run is resumed and trains further, since the model
   has then changed.
"""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic

from tfruns_py.common import RunPaths
from tfruns_py.rundir.curves.points import C, Curve, Outline
from tfruns_py.rundir.curves.printed import events_in, first_point_in, printed_files
from tfruns_py.rundir.curves.rewinding import read_curves, read_outlines
from tfruns_py.rundir.curves.scans import Scans
from tfruns_py.rundir.evaluations import Evaluation, labelled, not_replaced, read_evaluations
from tfruns_py.rundir.files import event_files
from tfruns_py.rundir.journal import Journal, read_journal
from tfruns_py.rundir.liveness import current_record
from tfruns_py.rundir.r_format import is_r_run, read_r_run
from tfruns_py.rundir.record import LIVE, Record
from tfruns_py.tracking import lent_list

#: A printed point is timed when it reaches the launcher, up to this long after it was printed.
_PRINTING_SECONDS = 0.5


@dataclass(frozen=True)
class CurveSources:
    """The files that hold the curves of a run, or of a plain log folder."""

    paths: RunPaths
    #: Whether the files may still grow. If so, a file that ends in mid-event is not damaged.
    live: bool
    files: list[Path]
    #: Whether `files` hold printed numbers.
    is_printed: bool

    @cached_property
    def notes(self) -> tuple[Journal, dict[str, Curve]]:
        """The run's journal, and its curves from R if it has any.

        Use this only after reading `files`. A script notes its flags, and which run a curve belongs
        to, before it logs a point. So the journal then covers every point that was read.
        """
        paths = self.paths
        return read_r_run(paths) if is_r_run(paths) else (read_journal(paths, self.live), {})

    @cached_property
    def left_out(self) -> set[str]:
        """The names of the curves in `files` that are not the run's."""
        journal, _ = self.notes
        names = set(journal.lent)
        for name in journal.evaluation if self.is_printed else ():
            short = name.lower().replace("accuracy", "acc")
            names |= {f"eval_{each}" for each in (name, short, short.replace("acc", "accuracy"))}
        return names


@dataclass(frozen=True)
class RunCurves(Generic[C]):
    """A run's curves, with every point or as outlines."""

    in_files: dict[str, C]
    #: The curves from R's history and from evaluations.
    added: dict[str, C]
    #: The evaluations that still count, oldest first.
    evaluations: list[Evaluation]
    #: When the run itself logged its last point, or 0.
    last_time: float
    problems: list[str]

    @property
    def by_name(self) -> dict[str, C]:
        return self.in_files | self.added


def curve_sources(paths: RunPaths, logged: list[Path], live: bool) -> CurveSources:
    """Choose the files that hold a run's curves. `logged` are the run's `event_files`."""
    printed = printed_files(paths, logged)
    with contextlib.suppress(OSError):
        of_inner_runs = set(os.fsdecode(lent_list(paths).read_bytes()).split("\0"))
        logged = [file for file in logged if str(file.relative_to(paths.root)) not in of_inner_runs]
    return CurveSources(paths, live, logged + printed, bool(printed))


def run_curves(sources: CurveSources) -> RunCurves[Curve]:
    """Read every point of a run's curves."""

    def of_evaluation(evaluation: Evaluation) -> dict[str, Curve]:
        own = RunPaths(sources.paths.evaluations / evaluation.id)
        curves = run_curves(curve_sources(own, event_files(own.root), live=False)).by_name
        return {labelled(evaluation.label, name): curve for name, curve in curves.items()}

    found, problems = read_curves(sources.paths.root, sources.files, sources.live)
    _, history = sources.notes
    return _joined(sources, _without_left_out(sources, found), history, of_evaluation, problems)


def run_outlines(
    sources: CurveSources, scans: Scans, saved: dict[str, Outline] | None = None
) -> RunCurves[Outline]:
    """Like `run_curves`, but return outlines. Files are read on from `scans`, which is updated.

    `saved` is the `in_files` of an earlier call. If it is given, no event file is read.
    """
    problems: list[str] = []
    if saved is None:
        found, problems = read_outlines(sources.paths.root, sources.files, sources.live, scans)
        saved = _without_left_out(sources, found)
    history = {name: curve.outline() for name, curve in sources.notes[1].items()}
    return _joined(sources, saved, history, _outlines_of, problems)


def added_curves(sources: CurveSources) -> dict[str, Curve]:
    """Return the curves from R and from evaluations, for a board, which reads the others itself.

    Evaluations are left out until the run ends, since telling which count means reading every file.
    """
    has_curves = any(map(_outlines_of, read_evaluations(sources.paths)))
    if has_curves and _record(sources.paths).status not in LIVE:
        return run_curves(sources).added
    return sources.notes[1]


def evaluations_with_media(paths: RunPaths) -> list[Evaluation]:
    """Return the evaluations that still count and have media. Empty while a resume is live."""
    found = [each for each in not_replaced(read_evaluations(paths)) if each.media]
    if not (found and (record := _record(paths)).earlier_attempts):
        return found
    sources = curve_sources(paths, event_files(paths.root), live=False)
    counted = [] if record.status in LIVE else run_outlines(sources, {}).evaluations
    return [each for each in counted if each.media]


def first_point_time(paths: RunPaths, since: float = 0) -> float | None:
    """Return when the run logged its first point. A result that was printed once is no point.

    Event files that last changed before `since`, the start of an attempt, are ignored.
    """
    sources = curve_sources(paths, event_files(paths.root), live=True)
    no_curve = "eval_.*" if sources.is_printed else "hp_metric"
    files = (file for file in sources.files if file.stat().st_mtime >= since)
    times = [time for file in files if (time := first_point_in(file, no_curve))]
    return min(times) - _PRINTING_SECONDS * sources.is_printed if times else None


def system_folder(paths: RunPaths) -> Path:
    return paths.meta / "system"


def system_files(paths: RunPaths) -> list[Path]:
    """Return the event files of CPU, memory and GPU use. These curves are not in the run's row."""
    return events_in(system_folder(paths))


def _without_left_out(sources: CurveSources, found: Mapping[str, C]) -> dict[str, C]:
    return {name: curve for name, curve in found.items() if name not in sources.left_out}


def _joined(
    sources: CurveSources,
    in_files: dict[str, C],
    history: dict[str, C],
    of_evaluation: Callable[[Evaluation], dict[str, C]],
    problems: list[str],
) -> RunCurves[C]:
    own = in_files | history
    last_time = max((curve.last_time for curve in in_files.values()), default=0)
    evaluations = not_replaced(read_evaluations(sources.paths, problems))
    if evaluations and _record(sources.paths).earlier_attempts:
        evaluations = [each for each in evaluations if each.start >= last_time]
    later = {n: c for each in evaluations for n, c in of_evaluation(each).items() if n not in own}
    return RunCurves(in_files, history | later, evaluations, last_time, problems)


def _outlines_of(evaluation: Evaluation) -> dict[str, Outline]:
    return {
        column.removeprefix("metric_"): Outline([last], least=least, greatest=greatest)
        for column, (last, least, greatest) in evaluation.results.items()
        if column.startswith("metric_")
    }


def _record(paths: RunPaths) -> Record:
    with contextlib.suppress(OSError, ValueError, TypeError):  # a run from R, or a damaged record
        return current_record(paths)
    return Record("unknown")
