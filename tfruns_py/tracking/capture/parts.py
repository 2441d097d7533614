"""A script can hold several runs: Hydra's jobs, Optuna's trials, repeated calls of `wandb.init`.

Here each is a part, with a journal and logs of its own inside the script's run. The launcher makes
runs of them, in `launch/parts.py`. The first `wandb.init` may also be the only one, and is then
just the run. So such a part is tentative: it writes to the run itself, and notes what is its own.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import RunPaths
from tfruns_py.tracking.capture.output import copy_output
from tfruns_py.tracking.capture.used_flags import watch_again
from tfruns_py.tracking.flags import note_hyperparameters
from tfruns_py.tracking.ranks import is_distributed, rank
from tfruns_py.tracking.recorder import Recorder, describe_error, enter, leave

#: The kinds of note that a tentative part takes with it if it becomes a run.
_OWN_NOTES = ("evaluation", "hyperparameters", "labels", "optimizers", "properties", "withdrawn")


class Part(Recorder):
    def __init__(self, outer: Recorder, kind: str, is_certain: bool) -> None:
        whole = outer.whole
        #: Whether all ranks begin this same part. Optuna gives each that asks a trial of its own.
        self.is_shared = is_distributed() and kind != "optuna"
        super().__init__(_make_folder(whole, kind, is_certain, self.is_shared))
        self.whole, self.kind, self.taken = whole, kind, whole.taken
        self.request, self.workspace = whole.request, whole.workspace
        self.outer = whole if getattr(outer, "kind", None) == kind else outer
        self.is_tentative = self.paths.id.endswith("-0")
        #: The libraries that have begun a run of theirs in it, and how many of those are open.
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
        self.whole.at_exit(lambda _: task(self))  # no sooner, since a writer may outlive the part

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


def begin_part(
    run: Recorder,
    kind: str,
    *,
    name: str | None = None,
    identity: object = None,
    is_certain: bool = False,
) -> Part:
    """Begin a run of the library `kind`, and make it the current one in this thread.

    A known `identity` takes that part up again. `is_certain` says that it is one of several.
    """
    around = run if isinstance(run, Part) and run.kind != kind else None
    known = (around or run.whole).memory.setdefault(f"{kind} parts", {})
    part: Part | None = known.get(identity) if identity is not None else None
    if part and part.holders:
        return part
    if around and not is_certain and kind not in around.kinds:  # the same run, to another library
        around.kinds.add(kind)
        part = around
    elif not part:
        if around and not is_certain:
            around.note("part", {"is_certain": True})
        part = Part(run, kind, is_certain or bool(around))
        program = run.whole.program and run.whole.program.key
        part.note("part", {"start": time.time(), "name": name, "in": program, "pid": os.getpid()})
        if part.is_tentative:
            part.at_first_point(lambda _: run.first_point())
        else:
            part.claim(part.paths.logs())
            watch_again(part)
    if part is not around:
        part.note("part", {"status": "running", "end": None})
        enter(part)
        copy_output()
    part.holders += 1
    known[identity] = part
    return part


def end_part(part: Recorder, status: str = "completed", error: BaseException | None = None) -> None:
    """Say that a library has ended its run. The part ends once each library in it has."""
    if isinstance(part, Part) and part.holders:
        if part.holders == 1:
            part.end(status, error)
        part.holders = max(0, part.holders - 1)


def begin_hparams(run: Recorder, values: Mapping[Any, Any], logs: Path | None) -> Part:
    """TensorBoard's hyperparameters begin a part if one has another value than it had before.

    `logs` is the folder of the writer that was given them, which may have the trial's curves.
    """
    named = {getattr(key, "name", key): repr(value) for key, value in values.items()}
    is_inside = isinstance(run, Part) and run.kind != "hparams"
    trials = (run if is_inside else run.whole).memory.setdefault("hparams", [])
    fits = (
        n for n, known in enumerate(trials) if all(known.get(k, v) == v for k, v in named.items())
    )
    if (number := next(fits, len(trials))) == len(trials):
        trials.append({})
        if isinstance(run, Part) and not is_inside:
            run.end()
    trials[number].update(named)
    part = begin_part(run.left_for or run, "hparams", identity=number)
    if logs and part.kind == "hparams":
        part.claim(logs, is_sure=True)
    note_hyperparameters(part, values)
    return part


def _make_folder(whole: Recorder, kind: str, is_certain: bool, is_shared: bool) -> RunPaths:
    """The next folder that is free, or that this process has not had yet if it `is_shared`."""
    program = f"{whole.program.key}." if whole.program else ""
    prefix = f"{program}{kind}{'+' if is_certain else '-'}"
    numbers = whole.memory.setdefault(prefix, itertools.count())
    while True:
        paths = RunPaths(whole.paths.parts / f"{prefix}{next(numbers)}")
        try:
            paths.meta.mkdir(parents=True, exist_ok=is_shared)
        except FileExistsError:
            continue
        return paths
