"""What runs that are launched together share, wherever each of them runs.

That is a folder with their saved source, and with the notes by which they are told to stop.
"""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfruns_py.common import RunPaths, StrPath, replacing
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.launch.job import Job, SavedSource
from tfruns_py.launch.lifecycle import run_job
from tfruns_py.query import Run
from tfruns_py.rundir import Launcher, ask_to_stop, read_journal
from tfruns_py.store import new_id
from tfruns_py.workspace import save_snapshot, snapshot_of_project


@dataclass(frozen=True)
class Batch:
    root: Path

    @property
    def mistake(self) -> str | None:
        """Why no more runs should start, if it is that a flag is mistyped or overwritten."""
        with contextlib.suppress(OSError):
            return (self.root / "mistake").read_text()
        return None

    @property
    def is_stopped(self) -> bool:
        return bool(self.mistake or self.signals()) or self._is_asked_to_stop

    @property
    def _is_asked_to_stop(self) -> bool:
        return (self.root / "stop").exists()

    def stop(self) -> None:
        """Let no more runs start. Those that have started must be stopped one by one."""
        with contextlib.suppress(FileNotFoundError):  # it is over
            (self.root / "stop").touch()

    @contextlib.contextmanager
    def launching(self) -> Iterator[None]:
        """The time for which this process may start more runs."""
        (self.root / "launcher").write_text(json.dumps(Launcher.of(os.getpid())))
        try:
            yield
        finally:
            (self.root / "launcher").unlink(missing_ok=True)

    @property
    def is_launching(self) -> bool:
        """Whether a process on this machine may start more runs."""
        with contextlib.suppress(OSError, ValueError):
            return Launcher(*json.loads((self.root / "launcher").read_bytes())).lives
        return False

    def signals(self) -> list[int]:
        with contextlib.suppress(OSError):
            return list((self.root / "signals").read_bytes())
        return []

    def send_signal(self, number: int) -> None:
        with (self.root / "signals").open("ab") as file:
            file.write(bytes([number]))

    def run(self, job: Job, echo: bool = False) -> Run | None:
        """Run a job, or return None if the batch has been stopped."""
        if self.is_stopped:
            return None

        def look_again(run_dir: Path) -> None:  # whoever stopped the batch may have missed the run
            if self._is_asked_to_stop:
                ask_to_stop(run_dir, grace=0)

        run, _ = run_job(job, echo, before_start=look_again, signals_asked=self.signals)
        if job.sweep and not self.mistake and (mistake := _mistake_in(run)):
            with replacing(self.root / "mistake") as draft:
                draft.write_text(mistake)
        return run

    def keep(self) -> None:
        """Let the saved source outlast `remove`."""
        (self.root / "keep").touch()

    def remove(self) -> None:
        if not (self.root / "keep").exists():
            shutil.rmtree(self.root, ignore_errors=True)


def start_batch(job: Job, isolate: bool, share: Iterable[StrPath] = ()) -> tuple[Batch, Job]:
    """Save the project's source as it is now. Returns the batch, and the job to run from it."""
    shared = [Path(os.path.abspath(os.path.expanduser(name))) for name in share]
    batch = Batch(job.store.work / new_id(time.time()))
    source = job.source or SavedSource(str(batch.root), isolate, list(map(str, shared)))
    from_saved = replace(job, source=source)  # first, since it may be refused
    try:
        job.store.create()
        batch.root.mkdir(parents=True)
        for folder in (folder for folder in shared if not folder.exists()):
            folder.mkdir(parents=True)
        if not job.source:  # a resumed run has its own
            RunPaths(batch.root).meta.mkdir(0o700)
            source_now = snapshot_of_project(Path(job.project), job.script_file)
            save_snapshot(source_now, RunPaths(batch.root).snapshot)
    except OSError as error:
        batch.remove()
        raise StoreError(f"Cannot save the source in {job.store.root}: {error}") from None
    try:
        if isolate:
            (batch.root / "link").symlink_to("nowhere")
    except OSError as error:
        batch.remove()
        raise TfrunsError(
            f"Runs are isolated by links, and none can be made here ({error.strerror}). Pass"
            " isolate=False."
        ) from None
    return batch, from_saved


def _mistake_in(run: Run) -> str | None:
    journal = read_journal(RunPaths(run.run_dir))
    if journal.overwritten:
        return " ".join(journal.overwritten)
    if run.status == "failed":
        return [{}, *journal.errors][-1].get("mistake")
    if run.status == "completed" and (names := run.provenance.unused_flags):
        return f"{run['script']} never read the flags {listed(names)}."
    return None
