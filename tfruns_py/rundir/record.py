"""Saves and reads a run's record, run.json, and announces changes to the store's indexes."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from tfruns_py.common import CHANGE_LOG, RunPaths, plain, replacing, saved_request

FORMAT = 1
#: `LIVE` adds `unknown`, since such a run may still be running.
UNDER_WAY = ("queued", "running")
LIVE = (*UNDER_WAY, "unknown")
UNSUCCESSFUL = ("failed", "interrupted", "killed")
#: `imported` is for another tool's logs that do not say how their run ended.
STATUSES = (*LIVE, "completed", *UNSUCCESSFUL, "pruned", "imported")

Tags = Iterable[str] | str


@dataclass(frozen=True)
class Ending:
    """How an attempt ended. Each field is also one of a `Record`."""

    status: str
    error_message: str | None = None
    traceback: str | None = None
    exit_code: int | None = None


@dataclass(frozen=True)
class Attempt:
    """One start of a run's script. A resumed or requeued run has several."""

    status: str
    start: float
    end: float | None = None
    host: str | None = None
    error_message: str | None = None
    #: The length of its command, to which a later attempt may add. None in older records.
    command_length: int | None = None


@dataclass(frozen=True)
class Record:
    """The content of run.json. `start` is the first attempt's; status and end are the last's."""

    status: str
    start: float | None = None
    end: float | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)
    note: str | None = None
    sweep: str | None = None
    #: A `script` in a process of its own, a `start_run` `block`, a `trial` (one of several runs in
    #: a script), an `evaluation` of another run, or another tool's run that was `imported`.
    kind: str = "script"
    #: When the current attempt began. None until it does.
    began: float | None = None
    earlier_attempts: list[Attempt] = field(default_factory=list)
    #: The run that this one builds on, repeats, evaluates or lies inside.
    parent: str | None = None
    #: The runs whose files it reads, the direct parent last. Ids, or paths for other stores.
    built_on: list[str] = field(default_factory=list)
    #: For an evaluation: the prefix that the user wants on the names of its results.
    prefix: str | None = None
    script: str | None = None
    command: list[str] = field(default_factory=list)
    git_commit: str | None = None
    git_dirty: bool | None = None
    host: str | None = None
    gpus: list[str] = field(default_factory=list)
    #: Which boot and container of the host the process ids belong to.
    pid_scope: str = ""
    #: The process id and start time of the launcher and of the script.
    processes: list[list[float]] = field(default_factory=list)
    #: The process, as a `Launcher`, that saves the script's files if the launcher dies.
    watchdog: list[Any] | None = None
    #: The process, as a `Launcher`, that will start the run. Only while queued outside Slurm.
    waiter: list[Any] | None = None
    #: The Slurm job, and its `user@cluster`.
    job: str | None = None
    job_owner: str | None = None
    exit_code: int | None = None
    error_message: str | None = None
    traceback: str | None = None
    peak_memory: int | None = None
    unused_flags: list[str] = field(default_factory=list)
    files_left_out: dict[str, str] = field(default_factory=dict)
    #: The final size of each journal and event file, which reveals an incomplete copy.
    sizes: dict[str, int] | None = None

    @property
    def needs(self) -> list[str]:
        """The runs whose files this run uses. An inner run's files are in its parent."""
        return [*self.built_on, *([str(self.parent)] if self.kind == "trial" else [])]

    @property
    def is_rerun(self) -> bool:
        """Whether the run repeats its parent, rather than building on it or lying inside it."""
        builds_on_it = "".join(self.built_on).endswith(str(self.parent))
        return bool(self.parent) and self.kind == "script" and not builds_on_it


def save_record(paths: RunPaths, record: Record) -> None:
    write_announced(paths, paths.record, encode_record(record))


def encode_record(record: Record) -> bytes:
    return (json.dumps({"format": FORMAT, **plain(asdict(record))}, indent=2) + "\n").encode()


def load_record(paths: RunPaths) -> Record:
    """Raises `OSError` or `ValueError` for a record that is missing, damaged or too new."""
    record = decode_record(paths.record.read_bytes())
    return record if record.kind else replace(record, kind=_inferred_kind(paths, record))


def _inferred_kind(paths: RunPaths, record: Record) -> str:
    """Work out the `kind` of a run from an older release, whose record has none."""
    if paths.is_hidden or (paths.root.parent.name == paths.evaluations.name and record.built_on):
        return "evaluation"
    if record.sweep and record.sweep == record.parent:
        return "trial"
    try:
        return "block" if saved_request(paths).is_block else "script"
    except (OSError, ValueError, TypeError):
        return "script" if record.pid_scope else "imported"


def decode_record(text: bytes) -> Record:
    content = json.loads(text)
    if not isinstance(content, dict) or not {"format", "status"} <= content.keys():
        raise ValueError("it is not a run's record")
    if content["format"] != FORMAT:
        raise ValueError(f"it has format {content['format']}, which needs a newer tfruns_py")
    known: dict[str, Any] = {"kind": ""} | _checked(Record, content)
    earlier = known.pop("earlier_attempts", [])
    if known.get("sizes") is not None and isinstance(printed := content.get("printed_sizes"), dict):
        known["sizes"] |= printed
    if known.get("host"):
        known.setdefault("began", known.get("start"))  # earlier releases did not save it
    try:
        return Record(**known, earlier_attempts=[Attempt(**_checked(Attempt, a)) for a in earlier])
    except TypeError:
        raise ValueError(f"its attempts cannot be {earlier!r}") from None


def _checked(kind: type, content: dict[str, Any]) -> dict[str, Any]:
    classes = _classes_of_fields(kind)
    known = {name: content[name] for name in classes if name in content}
    for name, value in known.items():
        if not isinstance(value, classes[name]):
            raise ValueError(f"its {name} cannot be {value!r}")
    return known


@cache
def _classes_of_fields(kind: Any) -> dict[str, Any]:
    return {part.name: _classes(part.type) for part in fields(kind)}


def _classes(kind: Any) -> Any:
    """Convert a type annotation to classes that `isinstance` accepts."""
    if isinstance(kind, UnionType):
        return tuple(map(_classes, get_args(kind)))
    return int | float if kind is float else get_origin(kind) or kind


def attempts_of(record: Record, end: float | None) -> list[Attempt]:
    """Return all of a run's attempts, oldest first. `end` is the end of the last one."""
    words = len(record.command)
    last = Attempt(record.status, record.began or 0, end, record.host, record.error_message, words)
    return [*record.earlier_attempts, *([last] if record.began else [])]


def attempt_starts(paths: RunPaths) -> list[float]:
    """Return the start time of each attempt. Empty for a run from R, or a damaged record."""
    with contextlib.suppress(OSError, ValueError):
        return [attempt.start for attempt in attempts_of(load_record(paths), None)]
    return []


def as_tags(tags: Tags) -> list[str]:
    return list(dict.fromkeys([tags] if isinstance(tags, str) else map(str, tags or ())))


def next_timestamp(paths: RunPaths, pattern: re.Pattern[str]) -> int:
    """Return nanoseconds for a new file's name. It sorts last, even if machines' clocks differ."""
    latest = max((int(file.name.split(".")[1]) for file in paths.in_meta(pattern)), default=0)
    return max(time.time_ns(), latest + 1)


def write_announced(paths: RunPaths, file: Path, content: bytes) -> None:
    """Write a metadata file so that no index misses the change, even if this process is killed.

    After the first announcement, an index finds either the new file or its temporary draft. A draft
    makes the index keep checking the run.
    """
    with replacing(file) as draft:
        draft.write_bytes(content)
        announce_change(paths)
    announce_change(paths)


@contextlib.contextmanager
def changing(paths: RunPaths) -> Iterator[None]:
    """Wrap a change to a finished run's files. A draft file makes indexes keep checking the run."""
    (draft := paths.meta / f".{os.urandom(4).hex()}.{paths.record.name}").touch()
    try:
        announce_change(paths)
        yield
    finally:
        draft.unlink(missing_ok=True)
        announce_change(paths)


def announce_change(paths: RunPaths, *notes: str) -> None:
    """Append `id/nanoseconds` to the store's change log, so that indexes read the run again."""
    with (paths.store_root / CHANGE_LOG).open("ab", buffering=0) as log:
        log.write(os.fsencode("/".join([paths.id, str(time.time_ns()), *notes]) + "\n"))
