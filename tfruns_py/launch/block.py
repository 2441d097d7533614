"""`start_run`: records a `with` block in the caller's own process as a run, as in a notebook."""

import contextlib
import os
import shutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TextIO, cast

from tfruns_py.collect import Transcript, secret_options
from tfruns_py.common import RunPaths, StrPath
from tfruns_py.display import in_notebook, notice
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.execute import OpenAttempt, attempt, take
from tfruns_py.launch.job import Capture, FlagsGiven, Job, make_request
from tfruns_py.launch.prepare import building_on, evaluated, prepare_run, withdrawn_on_error
from tfruns_py.query import Run, Runs
from tfruns_py.rundir import Tags
from tfruns_py.store import find_store
from tfruns_py.tracking import Recorder, announce_blocks, current, recording
from tfruns_py.tracking.capture import save_loaded_modules, start_capture


def start_run(
    flags: FlagsGiven = None,
    *,
    name: str | None = None,
    tags: Tags = (),
    note: str | None = None,
    capture: Capture = True,
    runs_dir: StrPath | None = None,
    into: Runs = None,
    prefix: str | None = None,
) -> contextlib.AbstractContextManager[Run]:
    """Record the code in a `with` block as a run. The `Run` is updated when the block ends.

    Args:
        flags: The flags to record.
        into: A run to evaluate. The block then works in a private copy of the project, which has
            that run's files.
        name, tags, note, capture, prefix, runs_dir: As in `train`.

    Example:
        with start_run({"lr": 0.01}, name="probe") as run:
            log_eval(acc=fit_and_score(run.flags["lr"]))
        run["eval_acc"]
    """
    is_script = not in_notebook() and os.path.isfile(sys.argv[0])
    job = Job(
        str(find_store(runs_dir).root),
        make_request(flags, None, capture)._replace(is_block=True),
        command=[sys.executable, *sys.argv] if is_script else [],
        script=sys.argv[0] if is_script else None,
        kind="block",
        secret_options=secret_options(sys.argv, sys.argv[0]) if is_script else (),
    )
    job = building_on(job.labelled(name, tags, note), None, into, runs_dir, prefix)
    block = _tracking(job, on_entry=lambda: forgotten.detach())
    forgotten: Any = weakref.finalize(block, notice, "start_run() records only in a `with` block.")
    return block


@contextlib.contextmanager
def _tracking(job: Job, on_entry: Callable[[], object]) -> Iterator[Run]:
    on_entry()
    queued, this = prepare_run(job), None
    is_evaluation, flags = job.kind == "evaluation", job.request.flags
    try:
        with withdrawn_on_error([queued]):
            if not take(queued):
                raise TfrunsError(f"Run {queued.paths.id} was stopped before it began.")
            with attempt(job, queued.paths, {}) as this:
                run = evaluated(job) if is_evaluation else this.as_it_is()
                this.watch.follow(os.getpid())
                with (
                    recording(this.paths) as recorder,
                    _streams_and_variables(this),
                    _in_workspace(recorder),
                ):
                    with recorder.guard("the start of the run"):
                        recorder.note_flags(flags)
                        recorder.note_taken(flags)
                        start_capture(recorder)
                        save_loaded_modules(recorder)
                    if not is_evaluation:
                        vars(run).update(vars(this.as_it_is()))
                    yield run
    finally:
        if this and this.run:
            vars(run).update(vars(evaluated(job) if is_evaluation else this.run))
            if is_evaluation and this.run.status == "completed":
                shutil.rmtree(queued.run_dir, ignore_errors=True)


@contextlib.contextmanager
def _in_workspace(recorder: Recorder) -> Iterator[None]:
    """Change to the run's private copy of the project, if it has one.

    Imports keep coming from the real project, since modules outlive the private copy.
    """
    if not recorder.workspace:
        yield
        return
    relative = {os.path.abspath(entry): entry for entry in sys.path if not os.path.isabs(entry)}
    sys.path[:] = map(os.path.abspath, sys.path)
    try:
        with contextlib.chdir(recorder.request.project):
            yield
    finally:
        sys.path[:] = [relative.pop(entry, entry) for entry in sys.path]


class _Tee:
    """Wraps stdout or stderr, and also saves the text in the current thread's run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        recorder = current()
        if block := recorder and _blocks.get(recorder.whole.paths):
            block.transcript.write(text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Block(NamedTuple):
    transcript: Transcript
    variables: Mapping[str, str]
    thread: int


# Streams and environment belong to the process, while blocks in threads can end in any order.
_blocks: dict[RunPaths, _Block] = {}
_undo = contextlib.ExitStack()
_changing = threading.Lock()


@contextlib.contextmanager
def _streams_and_variables(this: OpenAttempt) -> Iterator[None]:
    """Save the block's output, and set the environment variables that join workers to its run."""
    with _changing:
        if not _blocks:
            _undo.enter_context(contextlib.redirect_stdout(cast(TextIO, _Tee(sys.stdout))))
            _undo.enter_context(contextlib.redirect_stderr(cast(TextIO, _Tee(sys.stderr))))
            _undo.callback(
                os.environ.update, {n: os.environ[n] for n in this.variables if n in os.environ}
            )
            for name in this.variables:
                _undo.callback(os.environ.pop, name, None)
        _blocks[this.paths] = _Block(this.watch.transcript, this.variables, threading.get_ident())
        os.environ.update(this.variables)
        _tell_workers()
    try:
        yield
    finally:
        with _changing:
            _blocks.pop(this.paths).transcript.close()
            _tell_workers()
            if _blocks:
                os.environ.update([*_blocks.values()][-1].variables)
            else:
                _undo.close()


def _tell_workers() -> None:
    with contextlib.suppress(OSError):
        announce_blocks({paths.root: block.thread for paths, block in _blocks.items()})
