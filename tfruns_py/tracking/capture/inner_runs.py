"""Tells apart the several runs inside one command. The launcher turns them into runs.

A *program* is one start of a Python script by the run's command, such as a turn of a shell loop.

An *inner run* begins inside a script: a Hydra job, an Optuna trial, a call of `wandb.init`. It has
its own journal and logs inside the script's run. The first `wandb.init` may be the only one, and
then it is not a separate run. So it is *tentative*: it writes to the script's run, and marks the
notes that are its own.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import json
import os
import re
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import CONFIG_ENDINGS, RunPaths, mask_command
from tfruns_py.tracking.flags.requested import note_hyperparameters
from tfruns_py.tracking.flags.used import watch_again
from tfruns_py.tracking.ownership import is_own, is_script
from tfruns_py.tracking.processes import RESULT_FILE, Program, is_distributed, programs_folder, rank
from tfruns_py.tracking.recorder import Recorder, current, describe_error, enter, leave, status_of

#: Tells child processes their program: its key, script, `is_guest` and process id, by run id.
_VARIABLE = "TFRUNS_PROGRAM"
#: Environment variables that differ when the same command is retried.
_INCIDENTAL = re.compile(
    r"(_|SHLVL|OLDPWD|MASTER_PORT)$|TFRUNS_|TORCHELASTIC_|SLURM|SRUN_|O?P?MP?I"
)
_RANK_OPTION = re.compile(r"\0--?[\w-]*(local|node|machine)[-_]rank[=\0]\d+")

#: The kinds of note that a tentative inner run takes with it if it becomes a run.
_OWN_NOTES = ("evaluation", "hyperparameters", "labels", "optimizers", "properties", "withdrawn")

_writing = threading.local()


# Programs


def join_program(run: Recorder) -> None:
    """As Python starts, find out if this is the run's script, another program, or a worker."""
    if not run.request.capture or not sys.argv:
        return
    words = _words()
    script, file = _script(run, words[-len(sys.argv)])
    is_ours = bool(file) and is_own(run, file)
    above = json.loads(os.environ.get(_VARIABLE, "{}")).get(run.paths.id)
    is_command = is_ours or (os.path.isfile(sys.argv[0]) and not sys.argv[0].endswith(".py"))
    is_peer = above and rank() and above[1] == script  # as Lightning starts its ranks
    is_relaunch = above and above[1] == script and above[3] == os.getpid()  # by `os.execv`
    if (above or run.request.is_block) and (is_peer or is_relaunch or not is_command):
        run.program = Program(run.paths, *above[:3]) if above and above[0] else None
        if run.program and is_relaunch:
            run.program.go_on_here()
    elif above or run.request.is_block or not _is_launched(run):
        is_guest = is_ours and run.request.script is not None and not is_script(run, file)
        key = _begin(run, script, is_guest, words)
        os.environ[_VARIABLE] = json.dumps({run.paths.id: [key, script, is_guest, os.getpid()]})
    else:
        os.environ[_VARIABLE] = json.dumps({run.paths.id: ["", script, False, os.getpid()]})
    if run.program:
        copy_output()
        if run.program.is_begun_here and run.captures("metrics") and not rank():
            run.at_exit(_keep_result_files)


def _words() -> list[str]:
    """The whole command line. Python 3.9 has no `sys.orig_argv`, so there it is read from /proc."""
    if words := getattr(sys, "orig_argv", None):
        return list(words)
    with contextlib.suppress(OSError):
        return os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    return [sys.executable, *sys.argv]


def _keep_result_files(run: Recorder) -> None:
    """Copy a program's result files before the next turn of a loop overwrites them."""
    import shutil

    for name in (name for names in run.memory.get("written", {}).values() for name in [*names]):
        if run.program and RESULT_FILE.fullmatch(os.path.basename(name)):
            with contextlib.suppress(OSError):
                (copy := run.program.paths.root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(os.path.join(run.request.project, name), copy)


def _script(run: Recorder, word: str) -> tuple[str, str]:
    """The name of the script or module that Python runs, and its path if that can be found."""
    if sys.argv[0] == "-m":
        places = (word.replace(".", os.sep) + ending for ending in (".py", ""))
        return word, next(filter(os.path.exists, places), "")
    if not os.path.exists(sys.argv[0]):
        return sys.argv[0], ""
    if is_own(run, word):
        return os.path.relpath(word, run.request.project), word
    return os.path.basename(word), word


def _is_launched(run: Recorder) -> bool:
    """Whether this is the run's command itself. A shell's last command may replace the shell."""
    launcher = json.loads(run.paths.record.read_bytes())["processes"][0][0]
    return launcher == os.getppid() and not programs_folder(run.paths).exists()


def _begin(run: Recorder, script: str, is_guest: bool, words: list[str]) -> str:
    import socket

    command = _RANK_OPTION.sub("", "\0".join([script, *sys.argv[1:]]))
    variables = sorted(pair for pair in os.environ.items() if not _INCIDENTAL.match(pair[0]))
    named = [word.rpartition("=")[2] for word in sys.argv[1:] if word.endswith(CONFIG_ENDINGS)]
    edits = [os.stat(name).st_mtime_ns for name in [sys.argv[0], *named] if os.path.isfile(name)]
    program = Program(run.paths, f"program_{_digest(command)[:4]}", script, is_guest)
    is_continued = program.begin(_digest([words, variables, edits]))
    run.program = program
    said = {"pid": os.getpid(), "ppid": os.getppid(), "host": socket.gethostname()}
    if is_continued:
        run.note("restarts", {str(time.time()): True})
    else:
        said |= {"start": time.time(), "script": script, "is_guest": is_guest}
    if not rank():  # the file is private, since only the launcher knows all secret options
        opened = os.open(program.paths.meta / "command", os.O_WRONLY | os.O_CREAT, 0o600)
        with open(opened, "w") as file:
            json.dump(mask_command(words), file)
    run.note("part", said)
    return program.key


def _digest(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


# Inner runs


class InnerRun(Recorder):
    """Writes to one trial, job or tracker's run. `kind` names the library that began it."""

    def __init__(self, outer: Recorder, kind: str, is_certain: bool) -> None:
        whole = outer.whole
        #: Whether all ranks share this inner run. Optuna gives each rank a trial of its own.
        self.is_shared = is_distributed() and kind != "optuna"
        super().__init__(_make_folder(whole, kind, is_certain, self.is_shared))
        self.whole, self.kind, self.taken = whole, kind, whole.taken
        self.request, self.workspace = whole.request, whole.workspace
        self.outer = whole if getattr(outer, "kind", None) == kind else outer
        self.is_tentative = self.paths.id.endswith("-0")
        #: The libraries that have started a run inside this one, and how many of those are open.
        self.kinds, self.holders = {kind}, 0
        self.thread = threading.get_ident()

    def note(self, kind: str, values: Mapping[str, Any], of: str | None = None) -> None:
        is_own = kind in _OWN_NOTES
        if self.is_tentative and kind not in ("part", "claims"):
            self.whole.note(kind, values, of=self.paths.id if is_own else None)
        if not self.is_tentative or is_own or kind in ("part", "claims"):
            super().note(kind, values)

    def log_folder(self) -> Path:
        return self.whole.log_folder() if self.is_tentative else super().log_folder()

    def claim(self, path: Path, is_sure: bool = False) -> None:
        super().claim(path, is_sure)
        if self.is_tentative:
            self.whole.claim(path)

    def printed(self, text: str) -> None:
        if not (self.is_shared and rank()):
            self._keep_output(self.paths.id, text)
        if self.is_tentative:
            self.outer.printed(text)

    def at_exit(self, task: Callable[[Recorder], None]) -> None:
        self.whole.at_exit(lambda _: task(self))  # not at `end`: a writer may outlive this run

    def end(self, status: str = "completed", error: BaseException | None = None) -> None:
        if self.holders:
            self.holders = 0
            if not self.is_tentative:
                self.first_point()
            leave(self, self.outer)
            self.note("part", {"status": status, "end": time.time()})
            if error and status != "completed":
                self.note("part", describe_error(error))
            self.close()


def begin_inner_run(
    run: Recorder,
    kind: str,
    *,
    name: str | None = None,
    identity: object = None,
    is_certain: bool = False,
) -> InnerRun:
    """Begin an inner run for the library `kind`, and make it current in this thread.

    If `identity` was seen before, that inner run continues. `is_certain` says that the script
    surely has several, so that this one is not tentative.
    """
    around = run if isinstance(run, InnerRun) and run.kind != kind else None
    known = (around or run.whole).memory.setdefault(f"{kind} runs by identity", {})
    inner: InnerRun | None = known.get(identity) if identity is not None else None
    if inner and inner.holders:
        return inner
    if around and not is_certain and kind not in around.kinds:  # one run in two libraries
        around.kinds.add(kind)
        inner = around
    elif not inner:
        if around and not is_certain:
            around.note("part", {"is_certain": True})
        inner = InnerRun(run, kind, is_certain or bool(around))
        program = run.whole.program and run.whole.program.key
        inner.note("part", {"start": time.time(), "name": name, "in": program, "pid": os.getpid()})
        if inner.is_tentative:
            inner.at_first_point(lambda _: run.first_point())
        else:
            inner.claim(inner.paths.logs())
            watch_again(inner)
    if inner is not around:
        inner.note("part", {"status": "running", "end": None})
        enter(inner)
        copy_output()
    inner.holders += 1
    known[identity] = inner
    return inner


def end_inner_run(
    inner: Recorder, status: str = "completed", error: BaseException | None = None
) -> None:
    """Note that a library has ended its run. The inner run ends when all its libraries have."""
    if isinstance(inner, InnerRun) and inner.holders:
        if inner.holders == 1:
            inner.end(status, error)
        inner.holders = max(0, inner.holders - 1)


def begin_hparams(run: Recorder, values: Mapping[Any, Any], logs: Path | None) -> InnerRun:
    """Begin an inner run for TensorBoard's hyperparameters, unless they match an earlier one's.

    `logs` is the folder of the writer that received them, which may hold the trial's curves.
    """
    named = {getattr(key, "name", key): repr(value) for key, value in values.items()}
    is_inside = isinstance(run, InnerRun) and run.kind != "hparams"
    trials = (run if is_inside else run.whole).memory.setdefault("hparams", [])
    fits = (
        n for n, known in enumerate(trials) if all(known.get(k, v) == v for k, v in named.items())
    )
    if (number := next(fits, len(trials))) == len(trials):
        trials.append({})
        if isinstance(run, InnerRun) and not is_inside:
            run.end()
    trials[number].update(named)
    inner = begin_inner_run(run.left_for or run, "hparams", identity=number)
    if logs and inner.kind == "hparams":
        inner.claim(logs, is_sure=True)
    note_hyperparameters(inner, values)
    return inner


def _make_folder(whole: Recorder, kind: str, is_certain: bool, is_shared: bool) -> RunPaths:
    """Create the next numbered folder for an inner run. If `is_shared`, all ranks use the same."""
    program = f"{whole.program.key}." if whole.program else ""
    prefix = f"{program}{kind}{'+' if is_certain else '-'}"
    numbers = whole.memory.setdefault(prefix, itertools.count())
    while True:
        paths = whole.paths.at(whole.paths.parts / f"{prefix}{next(numbers)}")
        try:
            paths.meta.mkdir(parents=True, exist_ok=is_shared)
        except FileExistsError:
            continue
        return paths


def end_tracked(inner: Recorder, status: str) -> None:
    """End a tracker's run, unless Python is exiting. Then it gets the script's status instead."""
    error = sys.exc_info()[1] if status == "failed" else None
    main = threading.main_thread()
    if main.is_alive() or threading.current_thread() is not main:
        end_inner_run(inner, status_of(error) if error else status, error)


# Copying the output of each program and inner run, since the launcher sees it only mixed together


def copy_output() -> None:
    """Patch `write` on stdout and stderr in place, so that existing references are covered too."""
    streams: list[Any] = [sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr]
    for stream in streams:
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            is_text = isinstance(stream, io.TextIOWrapper)
            # Leave the script's own stream objects alone: it may pickle them or free them.
            is_a_blocks = type(stream).__module__.startswith("tfruns_py.")
            if is_a_blocks or (is_text and stream.fileno() in (1, 2)):
                _patch_write(stream)
                if is_text:
                    if not stream.write_through:  # or the buffer would copy the text a second time
                        stream.reconfigure(write_through=True)
                    _patch_write(stream.buffer)  # a script may wrap it in a new `sys.stdout`


def _patch_write(stream: Any) -> None:
    if not hasattr(stream.write, "copies_output"):
        stream.write = _copying(stream.write)


def _copying(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def write(*args: Any, **kwargs: Any) -> Any:
        if getattr(_writing, "now", False):  # an outer stream has copied this text already
            return original(*args, **kwargs)
        _writing.now = True
        try:
            written = original(*args, **kwargs)
            if args and not sys.is_finalizing() and (run := current()):
                with run.guard("the output"):
                    if isinstance(args[0], str):
                        run.printed(args[0])
                    elif isinstance(args[0], bytes) and b"\0" not in args[0]:
                        # Buffered bytes may be an earlier inner run's, so give them to none.
                        run.whole.printed(args[0].decode(errors="replace"))
            return written
        finally:
            _writing.now = False

    vars(write)["copies_output"] = True
    return write
