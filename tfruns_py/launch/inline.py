"""A run in the caller's own process, for notebooks."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from tfruns_py.launch.ending import Ending, ending_of_exception
from tfruns_py.launch.lifecycle import FlagsGiven, OpenRun, Tags, given_flags
from tfruns_py.launch.transcript import Transcript
from tfruns_py.query.run import Run
from tfruns_py.record.flag_arguments import in_notebook
from tfruns_py.record.flag_files import CONFIG_VARIABLE
from tfruns_py.record.recorder import recording
from tfruns_py.record.request import Request
from tfruns_py.rundir.store import StrPath, find_store


@contextlib.contextmanager
def start_run(
    flags: FlagsGiven = None,
    *,
    name: str | None = None,
    tags: Tags = (),
    runs_dir: StrPath | None = None,
) -> Iterator[Run]:
    """Track the code in a `with` block as a run. The run is brought up to date as the block ends.

    Example:
        with start_run({"lr": 0.01}, name="probe") as run:
            log_eval(acc=fit_and_score(run.flags["lr"]))
        run["eval_acc"]
    """
    request = Request(given_flags(flags), os.environ.get(CONFIG_VARIABLE) or None)
    is_script = not in_notebook() and os.path.isfile(sys.argv[0])
    opened = OpenRun(
        find_store(runs_dir),
        request,
        name=name,
        tags=tags,
        script=sys.argv[0] if is_script else None,
        command=[sys.executable, *sys.argv] if is_script else [],
    )
    run, ending, pid = opened.snapshot(), Ending("completed"), os.getpid()
    try:
        with (
            recording(opened.paths) as recorder,
            _exported(opened.variables),
            contextlib.closing(Transcript(opened.paths.output)) as transcript,
            contextlib.redirect_stdout(_Tee(sys.stdout, transcript)),
            contextlib.redirect_stderr(_Tee(sys.stderr, transcript)),
        ):
            with recorder.guard("the flags"):
                recorder.note_flags(request.flags)
            vars(run).update(vars(opened.snapshot()))
            yield run
    except BaseException as error:
        ending = ending_of_exception(error)
        raise
    finally:
        if os.getpid() == pid:  # a forked child that leaves the block does not end the run
            vars(run).update(vars(opened.end(ending)))


class _Tee:
    """Stands in for a stream, and saves what is written to it."""

    def __init__(self, stream: TextIO, transcript: Transcript) -> None:
        self._stream = stream
        self._transcript = transcript

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        self._transcript.write(text)
        return written

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _exported(variables: Mapping[str, str]) -> Iterator[None]:
    """So that workers started in the block log to this run."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
