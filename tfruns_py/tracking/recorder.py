"""Finds the run that this process belongs to, and writes to its journal and event files."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, TypeVar

from tfruns_py.common import (
    RUN_DIR_VARIABLE,
    Folder,
    LiveRunPaths,
    Request,
    RunPaths,
    earlier_attempts_time,
    flatten,
    mask,
    mask_message,
    plain,
    receive_request,
    saved_request,
    write_failed,
)
from tfruns_py.display import notice
from tfruns_py.tracking.event_writer import REPLACING, EventWriter
from tfruns_py.tracking.processes import (
    MOST_OUTPUT,
    BlockFollower,
    Program,
    is_distributed,
    output_folder,
    rank,
)

if TYPE_CHECKING:
    from tfruns_py.workspace import Workspace

_BEGAN = time.time()
#: The kinds of note that stay with the parent run if a program becomes a run of its own.
_PARENT_NOTES = ("error", "memory", "overwritten", "taken", "written")
#: The kinds that go only to a program's own journal: for every program, and for a guest. A `part`
#: note says how a program or an inner run began and ended.
_PROGRAM_NOTES = ("claims", "counted", "part")
_GUEST_NOTES = ("config", "constants", "flags", "overrides", "standing", "used")
#: The kinds of note that hold users' values, in which secrets are masked.
_USER_NOTES = ("config", "constants", "flags", "hyperparameters", "overrides", "properties", "used")
T = TypeVar("T")


class _Lazy(Generic[T]):
    """A `cached_property` without the lock that it has up to Python 3.11.

    Computing one property opens a file, whose audit hook reads the other, so locks would deadlock.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    if TYPE_CHECKING:

        def __set__(self, owner: Any, value: T) -> None: ...

    def __get__(self, owner: Any, _: Any = None) -> T:
        value: T = vars(owner).setdefault(self._compute.__name__, self._compute(owner))
        return value


class Recorder:
    """Appends to one run's journal and event file. Nothing is buffered."""

    def __init__(self, paths: RunPaths, has_secrets: bool = True) -> None:
        self.paths, self._has_secrets, self.pid = paths, has_secrets, os.getpid()
        #: The run directory with a trailing slash, to test whether a path is inside it.
        self.prefix = f"{paths.root}{os.sep}"
        self._project: Folder | None = None
        #: The run of the whole script. It is `self`, except in an inner run.
        self.whole = self
        #: Once this run has been left: the run that is current instead.
        self.left_for: Recorder | None = None
        #: The program that this process belongs to, or None in the run's own script.
        self.program: Program | None = None
        self.claimed: set[Path] = set()
        self._output: BinaryIO | None = None
        #: The requested flags that the script has taken in this process.
        self.taken: set[str] = set()
        #: State that hooks and audit handlers keep for this run, each under its own key.
        self.memory: dict[str, Any] = {}
        self._last_tasks: dict[int, list[Callable[[Recorder], None]]] = {}
        #: Tasks to do when the first point is logged.
        self.waiting: list[Callable[[Recorder], None]] = []
        self._events: dict[str, EventWriter] = {}
        self._opening = threading.Lock()
        self._next_steps: dict[tuple[str, str], int] = {}
        self._reported: set[str] = set()

    @_Lazy
    def request(self) -> Request:
        request = (receive_request if self._has_secrets else saved_request)(self.paths)
        if not request.workspace:
            return request
        from tfruns_py.workspace import ProjectPaths, Workspace

        space = Workspace(*request.workspace)
        return ProjectPaths(space).in_request(request) if space.isolates else request

    @_Lazy
    def workspace(self) -> Workspace | None:
        if not (self.paths.request.exists() and self.request.workspace):
            return None
        from tfruns_py.workspace import Workspace

        return Workspace(*self.request.workspace)

    def follow_rename(self) -> None:
        """Update the run's paths if the project's folder has been renamed."""
        self._project = folder = self._project or Folder(self.request.project)
        if (project := str(folder.path)) != self.request.project:
            script = self.request.script and str(folder.moved(Path(self.request.script)))
            self.request = self.request._replace(project=project, script=script)
            self.workspace = self.workspace and self.workspace.found_again()
            self.prefix = f"{self.paths.root}{os.sep}"

    @property
    def is_guest(self) -> bool:
        """Whether the run's script started this script. Its flags are recorded but never set."""
        program = self.whole.program
        return bool(program and program.is_guest)

    def captures(self, kind: str) -> bool:
        return kind in self.request.capture

    def note(self, kind: str, values: Mapping[str, Any], of: str | None = None) -> None:
        """Append a line to the journal. `rundir/journal.py` reads each `kind` back.

        `of` names a tentative inner run, which gets the note if it becomes a run of its own.
        """
        if kind in ("constants", "overrides", "flags"):
            self.whole.memory.setdefault("flags", {}).update(flatten(plain(values)))
        flat = flatten(mask(plain(values)) if kind in _USER_NOTES else plain(values))
        owners, journals = [of] if of else [], [self.paths]
        if self.program:
            owners += [] if kind in _PARENT_NOTES else [self.program.key]
            is_private = kind in _PROGRAM_NOTES or (self.is_guest and kind in _GUEST_NOTES)
            journals = [self.program.paths, *([] if is_private else journals)]
            if not self.program.paths.meta.exists():  # the program has outlived the run
                del journals[0]
        line = json.dumps({kind: flat, **({"of": dict.fromkeys(owners, True)} if owners else {})})
        if self.workspace:
            line = self.workspace.with_real_paths(line)
        for paths in journals:
            with open(paths.journal(rank()), "ab", buffering=0) as journal:
                # The newline comes first, so that a line torn by a kill cannot spoil the next one.
                journal.write(f"\n{line}".encode())

    def printed(self, text: str) -> None:
        """Save a program's output, in case the program becomes a run of its own."""
        if self.program and not rank():
            self._keep_output(self.program.key, text)

    def _keep_output(self, key: str, text: str) -> None:
        if not self._output:
            (folder := output_folder(self.whole.paths)).mkdir(exist_ok=True)
            opened = os.open(folder / key, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            self._output = open(opened, "ab", buffering=0)  # noqa: SIM115
        if self._output.tell() < MOST_OUTPUT:
            self._output.write(text.encode(errors="replace"))

    def note_flags(self, flags: Mapping[str, Any]) -> None:
        self.note("flags", flags)

    def as_first_run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """In a rerun, the first run's value of each flag that now differs, like a random seed."""
        saved = {} if self.is_guest else self.request.saved_flags or {}
        return {
            name: saved[name]
            for name in saved.keys() & values.keys()
            if type(values[name]) is type(saved[name]) and values[name] != saved[name]
        }

    def note_taken(self, names: Iterable[str]) -> None:
        if new := set(names) - self.taken:
            self.taken |= new
            self.whole.note("taken", dict.fromkeys(new, True))

    def log_folder(self) -> Path:
        folder = self.paths.logs(rank())
        if not (self.program and self.program.paths.meta.exists()):
            return folder
        if "own logs" not in self.memory:
            self.memory["own logs"] = own = self.program.logs() or self.paths.logs()
            self.note("logs", {})
            if own != self.paths.logs():
                self.claim(own)
        return Path(self.memory["own logs"], folder.relative_to(self.paths.logs()))

    def claim(self, path: Path, is_sure: bool = False) -> None:
        """Note that these logs belong to this inner run or program. Other runs note nothing."""
        root, is_inner = self.whole.paths.root, self.program or self is not self.whole
        if is_inner and path.is_relative_to(root) and (is_sure or path not in self.claimed):
            self.claimed.add(path)
            self.note("claims", {path.relative_to(root).as_posix(): is_sure})

    def has_curve(self, name: str) -> bool:
        return ("", name) in self._next_steps

    def scalar(self, name: str, value: float, step: int | None, library: str = "") -> None:
        """Add a point to a curve. Without a step, it goes after the curve's last point.

        Each of the `REPORTING_LIBRARIES` has its own curves, in a folder named after it.
        """
        if self.waiting:
            self.first_point()
        events = self._events.get(library) or self._open_events(library)
        if step is None:
            step = self.next_step(name, library)
        self._next_steps[library, name] = step + 1
        events.write(name, value, step)

    def media_step(self, name: str, plugin: str, step: int | None) -> tuple[EventWriter, int]:
        """Return the writer and the step for an image or table. By default, use the next step."""
        events, key = self._open_events(""), (plugin, name)
        if step is None:
            step = self._next_steps.get(key) or events.count_media_on(name, plugin)
        self._next_steps[key] = step + 1
        return events, step

    def replace_from(self, name: str, value: float, step: int, library: str = "") -> None:
        """Add a point that replaces all of the curve's points from this step on."""
        with contextlib.closing(EventWriter(self.log_folder() / library, REPLACING)) as events:
            self.claim(events.path)
            events.write(name, value, step)
        self._next_steps[library, name] = step + 1

    def next_step(self, name: str, library: str) -> int:
        """The step after a curve's last point, whichever of the run's processes logged it."""
        known = self._next_steps.get((library, name))
        if self.program and not (known or library):
            self.note("counted", {})
        if known:
            return known
        _, since = earlier_attempts_time(self.whole.paths)
        return self._open_events(library).count_on(name, since)

    def fault(self, what: str, error: Exception) -> None:
        """Warn, only once, that `what` was not recorded. Training goes on."""
        subject = "disk" if isinstance(error, OSError) else what
        if subject in self._reported:
            return
        self._reported.add(subject)
        if isinstance(error, OSError):
            write_failed(self.whole.paths, what, error)
        else:
            notice(f"Could not record {what}: {error}")

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - no fault of ours may end the training
            self.fault(what, error)

    def at_first_point(self, task: Callable[[Recorder], None]) -> None:
        """Do `task` when the script next logs a point or a result, or else at exit."""
        self.waiting.append(task)
        self.at_exit(Recorder.first_point)

    def first_point(self) -> None:
        tasks, self.waiting = self.waiting, []
        for task in tasks:
            with self.guard("the flags that training uses"):
                task(self)

    def at_exit(self, task: Callable[[Recorder], None]) -> None:
        """Do `task` when this process ends, or leaves the run. A fork does not inherit it."""
        if os.getpid() not in self._last_tasks:
            atexit.register(self._finish)
            if workers := sys.modules.get("multiprocessing.util"):  # whose forks skip `atexit`
                workers.Finalize(None, self._finish, exitpriority=20)
        self._last_tasks.setdefault(os.getpid(), []).append(task)

    def close(self) -> None:
        self._finish()
        self.close_events()
        if self._project:
            self._project.close()
        output, self._output = self._output, None
        if output:
            output.close()

    def close_events(self) -> None:
        while self._events:
            self._events.popitem()[1].close()

    def _finish(self) -> None:
        for task in self._last_tasks.pop(os.getpid(), []):
            with self.guard("the end of the run"):
                task(self)

    def _open_events(self, library: str) -> EventWriter:
        with self._opening:
            if library not in self._events:
                self._events[library] = EventWriter(self.log_folder() / library)
                self.claim(self._events[library].path)
            return self._events[library]


# A thread sees the run that it entered itself, or else the process's newest.
_entered: ContextVar[Recorder | None] = ContextVar("run", default=None)
_run_dir = os.environ.get(RUN_DIR_VARIABLE)
_inherited = Recorder(LiveRunPaths.of(Path(_run_dir))) if _run_dir else None
_open = [_inherited] if _inherited else []
#: For a `multiprocessing` worker, by process id: its `BlockFollower` and the run it works for.
_following: dict[int, tuple[BlockFollower | None, Recorder | None]] = {}


def current() -> Recorder | None:
    run = _entered.get() or (_open[-1] if _open else None)
    while run and run.left_for:
        run = run.left_for
    find_parent = getattr(sys.modules.get("multiprocessing"), "parent_process", None)
    parent = find_parent and find_parent()
    is_in_own_block = parent and run and run is not _inherited and run.pid == os.getpid()
    return _run_of_worker(parent.pid, run) if parent and not is_in_own_block else run


def _run_of_worker(parent: int, run: Recorder | None) -> Recorder | None:
    pid = os.getpid()
    if pid not in _following:
        run = _following.get(parent, (None, run))[1]
        _following[pid] = None, run  # set first, since the next lines call `current` again
        with contextlib.suppress(OSError):
            _following[pid] = BlockFollower(parent, run.whole.paths.root if run else None), run
    follower, run = _following[pid]
    with contextlib.suppress(OSError, ValueError):
        if follower and follower.has_news() and follower.run_dir != (run and run.whole.paths.root):
            left, run = run, _inherited if _inherited and not _inherited.request.is_block else None
            if follower.run_dir:
                run = Recorder(RunPaths(follower.run_dir), has_secrets=False)
                os.environ[RUN_DIR_VARIABLE] = str(follower.run_dir)  # for its own workers
            _following[pid] = follower, run
            if left and left.request.is_block:
                left.close()
    return run


@contextmanager
def recording(paths: RunPaths) -> Iterator[Recorder]:
    """Make `paths` the current run inside a `with` block."""
    recorder = Recorder(paths)
    token = _entered.set(recorder)
    _open.append(recorder)
    try:
        yield recorder
    finally:
        _open[:] = [run for run in _open if run.whole is not recorder]
        _entered.reset(token)
        recorder.close()


def enter(inner: Recorder) -> None:
    """Make an inner run current in this thread. From the main thread, do so for all threads."""
    inner.left_for = None
    _entered.set(inner)
    if threading.current_thread() is threading.main_thread():
        _open.append(inner)


def leave(inner: Recorder, outer: Recorder) -> None:
    inner.left_for = outer
    with contextlib.suppress(ValueError):
        _open.remove(inner)


def status_of(error: BaseException) -> str:
    """The status of a run that ends with this exception."""
    if isinstance(error, SystemExit) and error.code in (0, None):
        return "completed"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"


def describe_error(error: BaseException) -> dict[str, Any]:
    """The journal's entry for an error. The traceback starts at the user's first frame."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("tfruns_py."):
        frames = frames.tb_next
    text = mask_message(str(error))
    return {
        "message": f"{type(error).__name__}: {text}" if text else type(error).__name__,
        "traceback": mask_message("".join(traceback.format_exception(type(error), error, frames))),
        "is_interrupt": isinstance(error, KeyboardInterrupt),
        "time": time.time(),
        "process_began": _BEGAN,
        "is_rank": is_distributed(),
        "mistake": text if getattr(error, "is_mistake", False) else None,
    }


def record_uncaught() -> None:
    """At exit, record the exception that ended the script, whatever its `excepthook` was."""
    error, run = getattr(sys, "last_value", None), current()
    if error is not None and run:
        with run.guard("the error"):
            run.whole.note("error", describe_error(error))
    if isinstance(error, KeyboardInterrupt):
        # Python exits by SIGINT only if the last `exec` of a string was interrupted. Our imports
        # above have called `exec` since, which would turn the exit code into 1.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def print_without_traceback(error: Exception) -> None:
    """Arrange for `error` to be printed as one line if it ends the program."""
    hook = sys.excepthook
    sys.excepthook = lambda *info: (
        notice(mask_message(str(error))) if info[1] is error else hook(*info)
    )
