"""The details of one run that both the terminal and its page show, as labelled lines of text.

They are its corrections, attempts, later evaluations, duration, output, environment and files.
"""

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from tfruns_py.common import RunPaths, flatten, mask_message, saved_request
from tfruns_py.query import Run, corrections_of
from tfruns_py.report.lineage import inputs_of, staleness_of
from tfruns_py.rundir import (
    Provenance,
    Record,
    as_meant,
    attempts_of,
    load_record,
    read_evaluations,
    read_journal,
)
from tfruns_py.store import fetch
from tfruns_py.text import as_assignments, brief, size, span, told_apart

_MOST_VALUES = 30
_OUTPUT_HEAD, _OUTPUT_TAIL = 30_000, 120_000


def all_facts(run: Run) -> dict[str, Any]:
    """Return the run's row and all its other details, for `tfruns show --format json`."""
    saved, recorded = run.provenance, corrections_of(run)
    attributes = "flags metrics evaluation properties command exit_code traceback problems inputs"
    return {
        **run.to_dict(),
        **{name: getattr(run, name) for name in attributes.split()},
        "recorded": {name: was[0] if was else None for name, was in recorded.items()},
        "files": saved.file_sizes,
        "files_deleted": saved.files_deleted,
        "files_left_out": saved.files_left_out,
        "python": saved.python,
        "packages": saved.packages,
    }


def sections_of(run: Run) -> dict[str, dict[str, str]]:
    """Return the sections that have any lines, as a label and a text each, by their title."""
    sections = {
        "Corrected": dict(_corrected(run)),
        "Results that were logged several times": dict(_repeated(run)),
        "Attempts": dict(_attempts(run)),
        "Later evaluations": dict(_evaluations(run)),
        "Its own results that evaluations have replaced": dict(_replaced(run)),
        "Changed since it ran": staleness_of(run),
        "Inputs": inputs_of(run),
    }
    return {title: lines for title, lines in sections.items() if lines}


def given_flags_of(run: Run) -> str:
    """Return the flags that a sweep or `--flag` has set, which the run's command does not show."""
    try:
        given = flatten(saved_request(RunPaths(run.run_dir)).flags)
    except (OSError, ValueError):  # an imported run has no request
        return ""
    return " ".join(f"{name}={brief(getattr(v, 'text', v))}" for name, v in given.items())


def properties_of(run: Run) -> dict[str, Any]:
    shown_elsewhere = ("model", "files_read", "read_from")
    return {name: value for name, value in run.properties.items() if name not in shown_elsewhere}


def duration_of(run: Run) -> str:
    """Format the run's duration, if it has one. It is a lower bound if an attempt was killed."""
    if not (seconds := run["duration"]):
        return ""
    is_bound = run.status == "killed" and run.exit_code is None
    is_bound |= any(each.status == "killed" for each in _record(run).earlier_attempts)
    return f"{'at least ' * is_bound}{span(seconds)}"


def output_ends(run: Run) -> str:
    """Return the run's output, or only its start and end if it is very long.

    Secrets are masked again, since earlier releases saved the output unmasked.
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


def file_sizes(sizes: Mapping[str, int], most: int) -> dict[str, str]:
    first = {name: size(count) for name, count in islice(sizes.items(), most)}
    return first | ({f"and {len(sizes) - most:,} more": ""} if len(sizes) > most else {})


def _corrected(run: Run) -> Iterator[tuple[str, str]]:
    row = run.to_dict()
    for name, was in corrections_of(run).items():
        right, *recorded = (text or "None" for text in told_apart([row[name], *was]))
        yield name, f"{right}, recorded as {recorded[0]}" if recorded else f"{right}, added later"


def _repeated(run: Run) -> Iterator[tuple[str, str]]:
    fetch([run.run_dir])
    for name, values in read_journal(RunPaths(run.run_dir)).repeated.items():
        shown = ", ".join(brief(as_meant(value)) for value in values[-_MOST_VALUES:])
        earlier = len(values) - _MOST_VALUES
        yield f"eval_{name}", f"{earlier:,} earlier values, then {shown}" if earlier > 0 else shown


def _attempts(run: Run) -> Iterator[tuple[str, str]]:
    record = _record(run)
    attempts = attempts_of(record, run["end"] and run["end"].timestamp())
    for number, each in enumerate(attempts if record.earlier_attempts else (), start=1):
        is_past = number <= len(record.earlier_attempts)
        status, why = (each.status, each.error_message) if is_past else (run.status, None)
        bound = "at least " * (status == "killed")
        after = f" after {bound}{span(max(0, each.end - each.start))}" if each.end else ""
        ending = f": {brief(why)}" if why else ""
        yield str(number), f"{_time(each.start)} on {each.host}, {status}{after}{ending}"


def _evaluations(run: Run) -> Iterator[tuple[str, str]]:
    attempts = attempts_of(_record(run), None)
    for each in read_evaluations(RunPaths(run.run_dir)):
        finals = {n: ends[0] for n, ends in each.results.items() if not n.startswith("metric_eval")}
        results = ", ".join(f"{brief(name)}={brief(value, 4)}" for name, value in finals.items())
        later = [number for number, a in enumerate(attempts, start=1) if a.start > each.start]
        when = f", before attempt {later[0]}" if later else ""
        command = shlex.join(each.command[1:]) or "A start_run block"
        command += f", with {as_assignments(each.given)}" if each.given else ""
        yield each.id, f"{brief(command)}{when}: {results or 'no results'}"


def _replaced(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the run's own results whose values a later evaluation has replaced."""
    for name, value in read_journal(RunPaths(run.run_dir)).evaluation.items():
        own = as_meant(value)
        if repr(float(run.evaluation.get(name, own))) != repr(float(own)):
            yield f"eval_{name}", brief(own)


def _record(run: Run) -> Record:
    fetch([run.run_dir])
    with contextlib.suppress(OSError, ValueError):  # a run from R, or a damaged record
        return load_record(RunPaths(run.run_dir))
    return Record(run.status)


def _time(seconds: float) -> str:
    return brief(datetime.fromtimestamp(seconds, UTC))
